"""Run the checks of a parallel corpus, and define the flags that override them."""

import argparse
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import batched, combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairseq_cwr.corpus.checks.alignment import find_misalignments
from fairseq_cwr.corpus.checks.direction import (
    DirectionModel,
    find_swapped_language,
    find_swapped_start,
)
from fairseq_cwr.corpus.parallel import Pair
from fairseq_cwr.corpus.splits import compute_text_key
from fairseq_cwr.errors import InputError
from fairseq_cwr.tokens.ragged import Ints

#: Each check's name, with what its flag `--allow-NAME` accepts.
CHECKS = {
    "identical": "a source side that mostly equals the target side; cleaning keeps such pairs",
    "swapped": "sides that appear to be in each other's language",
    "misaligned": "lines whose lengths show that they are not translations of each other",
    "overlap": "valid or test text that is largely in another split",
}

_BLOCK_SIZE = 1000
_MAX_IDENTICAL_FRACTION, _MAX_IDENTICAL_COUNT = 0.5, 4
#: A fraction of a split's characters, since BLEU weights a line by its length.
_MAX_OVERLAP_FRACTION = 0.1
#: Published corpora have shorter misaligned ranges: IWSLT14's test set has one of about 50 lines.
_MAX_MISALIGNED_COUNT, _MAX_MISALIGNED_FRACTION = 200, 0.2
_MIN_UNPAIRED_COUNT = 20


class Finding(NamedTuple):
    """An observation about the corpus by the check named `check`."""

    check: str
    description: str
    #: How to correct the corpus. None if the finding does not stop the command.
    fix: str | None


@dataclass(frozen=True)
class _SplitProfile:
    """The per-line features of a split that the checks need."""

    #: In characters, shape (pairs, 2).
    lengths: Ints
    #: Hashes of `compute_text_key`, shape (pairs, 2).
    hashes: Ints
    #: Shape (pairs,).
    is_swapped: NDArray[np.bool_]


def format_allow_flag(check: str) -> str:
    """Return the flag that overrides `check`."""
    return f"--allow-{check}"


def add_check_options(parser: argparse.ArgumentParser) -> None:
    """Add an `--allow-NAME` flag for each check. The names are collected in `allowed`."""
    group = parser.add_argument_group("corpus checks")
    for check, accepted_input in CHECKS.items():
        group.add_argument(
            format_allow_flag(check),
            dest="allowed",
            action="append_const",
            const=check,
            default=[],
            help=f"accept {accepted_input}",
        )


def format_findings(findings: Iterable[Finding]) -> str:
    """Return one line for each finding, without a final newline."""
    return "\n".join(f"{finding.description}." for finding in findings)


def check_corpus(
    splits: Mapping[str, Iterable[Pair]],
    languages: tuple[str, str],
    allowed: Collection[str] = (),
) -> list[Finding]:
    """Return the findings to report. Raise `InputError` for a defect unless it is `allowed`.

    `splits` must have "train", and no empty split. Each is iterated once.
    """
    findings: list[Finding] = []
    profiles, model = {}, None
    for split in sorted(splits, key=lambda split: split != "train"):
        blocks = []
        for pairs in batched(splits[split], _BLOCK_SIZE):
            if model is None:
                model = DirectionModel(pairs)
                findings += _check_languages(pairs, languages)
            lines = [line for pair in pairs for line in pair]
            lengths = np.reshape(list(map(len, lines)), (-1, 2))
            hashes = np.reshape([hash(compute_text_key(line)) for line in lines], (-1, 2))
            blocks.append((lengths, hashes, model.detect_swapped(pairs)))
        profile = profiles[split] = _SplitProfile(*map(np.concatenate, zip(*blocks, strict=True)))
        findings += _check_sides(split, profile, languages)
        findings += _check_alignment(split, profile, languages)
    for earlier, later in combinations(profiles, 2):
        findings.append(_check_overlap(later, profiles[later], earlier, profiles[earlier]))
    for check, description, fix in findings:
        if fix and check not in allowed:
            raise InputError(f"{description}: {fix}, or pass {format_allow_flag(check)}.")
    return findings


def _check_languages(pairs: tuple[Pair, ...], languages: tuple[str, str]) -> Iterator[Finding]:
    if language := find_swapped_language(pairs, languages):
        other = languages[1 - languages.index(language)]
        description = f"train.{other} appears to be in {language}, and train.{language} does not"
        yield Finding("swapped", description, "swap the two files")


def _check_sides(
    split: str, profile: _SplitProfile, languages: tuple[str, str]
) -> Iterator[Finding]:
    files, count = f"{split}.{languages[0]} and {split}.{languages[1]}", len(profile.lengths)
    identical_count = np.count_nonzero(np.equal(*profile.hashes.T) & profile.lengths.all(axis=1))
    if identical_count > max(_MAX_IDENTICAL_COUNT, _MAX_IDENTICAL_FRACTION * count):
        description = f"{files} are identical in {identical_count:,} of {count:,} lines"
        yield Finding("identical", description, "check that one is not a copy of the other")
    if (start := find_swapped_start(profile.is_swapped)) is not None:
        description = f"{files} are swapped from line {start + 1}, relative to the start of train"
        yield Finding("swapped", description, "swap them back")


def _check_alignment(
    split: str, profile: _SplitProfile, languages: tuple[str, str]
) -> Iterator[Finding]:
    source, target = (f"{split}.{language}" for language in languages)
    count = len(profile.lengths)
    unpaired = np.flatnonzero(np.count_nonzero(profile.lengths, axis=1) == 1)
    if len(unpaired) >= max(_MIN_UNPAIRED_COUNT, _MAX_MISALIGNED_FRACTION * count):
        description = (
            f"{len(unpaired):,} of {count:,} lines are blank in only one of {source} and "
            f"{target}, starting with line {unpaired[0] + 1}"
        )
        yield Finding("misaligned", description, "restore or delete these lines")

    misalignments = list(find_misalignments(*profile.lengths.T))
    misaligned_count = sum(stop - start for start, stop, _ in misalignments)
    is_widespread = misaligned_count > _MAX_MISALIGNED_FRACTION * count
    for start, stop, shift in misalignments:
        end = "the end" if stop == count else f"about line {stop}"
        line = max(start + 1, 1 - (shift or 0))
        evidence = (
            f"line {line} of {source} matches line {line + shift} of {target}"
            if shift
            else "their line lengths are uncorrelated"
        )
        is_fatal = (
            is_widespread or stop - start >= _MAX_MISALIGNED_COUNT or (shift and stop == count)
        )
        yield Finding(
            "misaligned",
            f"{source} and {target} are misaligned from about line {start + 1} to {end} "
            f"({evidence})",
            "realign them" if is_fatal else None,
        )


def _check_overlap(
    split: str, profile: _SplitProfile, other_split: str, other: _SplitProfile
) -> Finding:
    is_shared = np.zeros(len(profile.lengths), bool)
    for side in range(2):
        is_in_other = np.isin(profile.hashes[:, side], other.hashes[:, side], kind="sort")
        is_shared |= is_in_other & (profile.lengths[:, side] > 0)
    fraction = profile.lengths[is_shared].sum() / max(int(profile.lengths.sum()), 1)
    description = (
        f"{is_shared.sum():,} of {len(is_shared):,} {split} pairs ({fraction:.1%} of the "
        f"characters) have their source or target in {other_split}"
    )
    if fraction <= _MAX_OVERLAP_FRACTION:
        return Finding("overlap", description, None)
    description += f", starting with line {is_shared.argmax() + 1}"
    return Finding("overlap", description, f"remove them from {other_split}")
