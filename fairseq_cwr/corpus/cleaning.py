"""Remove unusable training pairs, and hold out the missing splits without leaking their text."""

import csv
import hashlib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex

from fairseq_cwr.corpus.parallel import Pair, ParallelSplits
from fairseq_cwr.corpus.splits import SPLITS, compute_text_key, find_missing_splits
from fairseq_cwr.errors import InputError
from fairseq_cwr.tokens.ragged import Ints, Mask

_MAX_LENGTH_RATIO = 3
#: In characters, added to both lengths, because the ratio of short texts varies widely.
_LENGTH_SMOOTHING = 10
#: A held-out split gets a twentieth of the pairs within these bounds, but at most a tenth.
_MIN_HELD_OUT_COUNT, _MAX_HELD_OUT_COUNT = 100, 1000
#: The fraction of the pairs that one held-out split and the removal of its overlap may take.
_MAX_HELD_OUT_COST = 0.2
_NON_ALPHANUMERIC = regex.compile(r"[^\p{L}\p{M}\p{N}]+")


class Reason(StrEnum):
    """Why a pair was removed. The first reason that applies is recorded."""

    EMPTY = "empty"
    COPIED_SOURCE = "copied source"
    DUPLICATE = "duplicate"
    LENGTH_RATIO = "length ratio"
    OVERLAP = "held-out overlap"


class RemovedPair(NamedTuple):
    """A pair that was removed from the training data."""

    #: The 1-based position among the training pairs that were read.
    number: int
    reason: Reason
    source: str
    target: str


@dataclass(frozen=True)
class CleanedCorpus:
    """The result of `clean_corpus`."""

    #: Train, valid and test, each in its original order.
    splits: ParallelSplits
    removed_pairs: list[RemovedPair]
    #: The splits that were taken from the training pairs.
    held_out_splits: list[str]

    def count_reasons(self) -> dict[Reason, int]:
        """Return the number of removed pairs for every reason."""
        counts = Counter(pair.reason for pair in self.removed_pairs)
        return {reason: counts[reason] for reason in Reason}

    def write_removed_pairs(self, path: Path, languages: tuple[str, str]) -> None:
        """Write the removed pairs as a TSV file with a header and CSV quoting."""
        with path.open("w", encoding="utf-8", newline="") as stream:
            writer = csv.writer(stream, delimiter="\t", lineterminator="\n")
            writer.writerows(chain([("pair", "reason", *languages)], self.removed_pairs))


def clean_corpus(splits: ParallelSplits, *, keep_copies: bool = False) -> CleanedCorpus:
    """Clean the split "train", and take "valid" and "test" from it if they are missing.

    The other splits are returned unchanged. No text of a held-out split remains on either side of
    train, ignoring case, spacing and punctuation.

    Args:
        splits: The pairs of "train", and optionally of "valid" and "test".
        keep_copies: Whether to keep the pairs whose target equals their source.
    """
    pairs, splits = splits["train"], splits.copy()
    is_kept = np.ones(len(pairs), bool)
    removed_pairs: list[RemovedPair] = []

    def remove_pairs(mask: Mask, reason: Reason) -> None:
        indices = np.flatnonzero(mask & is_kept)
        is_kept[indices] = False
        removed_pairs.extend(RemovedPair(i + 1, reason, *pairs[i]) for i in indices.tolist())

    lengths, text_hashes, overlap_hashes = _compute_features(pairs)
    remove_pairs(np.any(lengths == 0, axis=1), Reason.EMPTY)
    if not keep_copies:
        remove_pairs(text_hashes[:, 0] == text_hashes[:, 1], Reason.COPIED_SOURCE)
    remove_pairs(_find_duplicates(text_hashes), Reason.DUPLICATE)
    if is_kept.any():
        remove_pairs(_find_extreme_ratios(lengths, is_kept), Reason.LENGTH_RATIO)

    def remove_overlap(held_out_hashes: Ints) -> None:
        is_shared = np.isin(overlap_hashes, held_out_hashes.ravel(), kind="sort")
        remove_pairs(is_shared[:, 0] | is_shared[:, 1], Reason.OVERLAP)

    for split in splits.keys() - {"train"}:
        remove_overlap(_compute_features(splits[split])[2])
    missing_splits, usable_count = find_missing_splits(splits), int(is_kept.sum())
    for split in missing_splits:
        candidates = np.flatnonzero(is_kept)
        indices = candidates[_select_held_out(overlap_hashes[candidates], usable_count)]
        splits[split] = [pairs[index] for index in indices.tolist()]
        is_kept[indices] = False
        remove_overlap(overlap_hashes[indices])
    splits["train"] = [pairs[index] for index in np.flatnonzero(is_kept).tolist()]

    corpus = CleanedCorpus({s: splits[s] for s in SPLITS}, sorted(removed_pairs), missing_splits)
    if empty_splits := [split for split in ("train", *missing_splits) if not splits[split]]:
        raise InputError(
            f"Of {len(pairs):,} training pairs, {usable_count:,} are usable (removed: "
            f"{format_reason_counts(corpus)}), with too few distinct texts for a {empty_splits[0]} "
            "split: add pairs, or pass separate --valid and --test data."
        )
    return corpus


def format_reason_counts(corpus: CleanedCorpus) -> str:
    """Return the count of each reason, as in "3 empty, 0 copied source, ..."."""
    return ", ".join(f"{count:,} {reason}" for reason, count in corpus.count_reasons().items())


def _compute_features(pairs: Sequence[Pair]) -> tuple[Ints, Ints, Ints]:
    """Return three arrays of shape (pairs, 2).

    They are each text's length without white space, its hash ignoring case and spacing, and its
    hash ignoring punctuation, symbols and character width too.
    """

    def iter_features() -> Iterable[int]:
        for text in chain.from_iterable(pairs):
            key = compute_text_key(text)
            overlap_key = _NON_ALPHANUMERIC.sub("", unicodedata.normalize("NFKC", key).casefold())
            yield from (len(key), _hash_text(key), _hash_text(overlap_key or key))

    features = np.fromiter(iter_features(), np.int64, 6 * len(pairs)).reshape(-1, 2, 3)
    return features[..., 0], features[..., 1], features[..., 2]


def _hash_text(text: str) -> int:
    """Return a 64-bit hash that, unlike `hash`, is the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def _find_duplicates(hashes: Ints) -> Mask:
    """Return a mask of the rows that equal an earlier row."""
    order = np.lexsort(hashes.T)  # Stable, so the first occurrence is first.
    is_duplicate = np.zeros(len(hashes), bool)
    is_duplicate[order[1:]] = np.all(hashes[order[1:]] == hashes[order[:-1]], axis=1)
    return is_duplicate


def _find_extreme_ratios(lengths: Ints, is_usable: Mask) -> Mask:
    """Return a mask of the pairs whose length ratio is far from the usable pairs' median."""
    median_ratio = np.median(lengths[is_usable, 0] / lengths[is_usable, 1])
    # Scale up the more compact language, such as Chinese against English.
    scaled = lengths * np.maximum([1 / median_ratio, median_ratio], 1) + _LENGTH_SMOOTHING
    is_extreme: Mask = scaled.max(axis=1) > _MAX_LENGTH_RATIO * scaled.min(axis=1)
    return is_extreme


def _select_held_out(hashes: Ints, usable_count: int) -> Ints:
    """Return the sorted row indices of one held-out split, in which no text occurs twice.

    Rows are taken in the order of their hashes, so the split does not depend on the order of the
    pairs or on the direction, and changes little when pairs are added.
    """
    size = int(np.clip(usable_count // 20, _MIN_HELD_OUT_COUNT, _MAX_HELD_OUT_COUNT))
    size, budget = min(size, usable_count // 10), _MAX_HELD_OUT_COST * usable_count
    _, inverse, counts = np.unique(hashes.ravel(), return_inverse=True, return_counts=True)
    # An upper bound on the number of rows that leave train if a row is held out.
    costs = counts[inverse].reshape(-1, 2).sum(axis=1) - 1
    indices: list[int] = []
    selected_hashes: set[int] = set()
    for index in np.argsort(hashes.sum(axis=1), kind="stable"):
        if len(indices) == size:
            break
        if costs[index] <= budget and selected_hashes.isdisjoint(row := hashes[index].tolist()):
            indices.append(int(index))
            selected_hashes.update(row)
            budget -= costs[index]
    return np.array(sorted(indices), np.int64)
