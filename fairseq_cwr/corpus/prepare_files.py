"""Read, check, clean and split a corpus in any supported format, and write its data-bin."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fairseq_cwr.atomic import create_directory_atomically
from fairseq_cwr.corpus.checks.findings import CHECKS, Finding, check_corpus
from fairseq_cwr.corpus.cleaning import CleanedCorpus, Reason, clean_corpus, format_reason_counts
from fairseq_cwr.corpus.pair_files import PairFile, TableLayout, read_pair_file
from fairseq_cwr.corpus.parallel import Pair, ParallelSplits
from fairseq_cwr.corpus.prepare import (
    PrepareOptions,
    PrepareReport,
    format_report,
    prepare_parallel,
)
from fairseq_cwr.errors import InputError

REMOVED_PAIRS_FILE = "removed.tsv"

_WINDOW_RADIUS = 25
#: The median absolute deviation of log length ratios is about 0.1 in aligned text.
_MAX_ALIGNED_DEVIATION = 0.25


@dataclass(frozen=True)
class FilesReport:
    """The result of `prepare_files`."""

    #: A sentence for each file with both languages, which states the columns that were read.
    descriptions: list[str]
    #: None if the corpus was not cleaned.
    corpus: CleanedCorpus | None
    data_bin: PrepareReport


def prepare_files(
    paths: Mapping[str, str | Path],
    options: PrepareOptions,
    output_directory: Path,
    *,
    layout: TableLayout | None = None,
    clean: bool = False,
    choose_vocab_size: Callable[[list[Pair]], int] | None = None,
) -> FilesReport:
    """Write a data-bin atomically from the input of each split.

    Args:
        paths: What `read_pair_file` accepts, for "train" and optionally "valid" and "test".
        options: The languages, the vocabulary and the allowed defects.
        output_directory: A directory that is empty or does not exist.
        layout: Overrides what is inferred from each file with both languages.
        clean: Whether to apply `clean_corpus`, which is always done if "valid" is missing. The
            removed pairs are written to `REMOVED_PAIRS_FILE` in the data-bin.
        choose_vocab_size: Returns `options.vocab_size` for the cleaned training pairs.
    """
    with create_directory_atomically(output_directory) as directory:
        files = read_pair_files(paths, options.languages, layout)
        descriptions = [file.description for file in files.values() if file.description]
        if "valid" in files and not clean:
            splits = {split: file.pairs for split, file in files.items()}
            return FilesReport(descriptions, None, prepare_parallel(splits, options, directory))

        corpus, findings = check_and_clean(
            {split: list(file.pairs) for split, file in files.items()},
            options.languages,
            options.allowed,
        )
        if choose_vocab_size:
            options = replace(options, vocab_size=choose_vocab_size(corpus.splits["train"]))
        # Only the overlap remains to be checked: that of the given valid and test splits.
        allowed = {*options.allowed, *CHECKS.keys() - {"overlap"}}
        report = prepare_parallel(corpus.splits, replace(options, allowed=allowed), directory)
        findings += [finding for finding in report.findings if finding.check == "overlap"]
        corpus.write_removed_pairs(directory / REMOVED_PAIRS_FILE, options.languages)
        return FilesReport(descriptions, corpus, replace(report, findings=findings))


def read_pair_files(
    paths: Mapping[str, str | Path], languages: tuple[str, str], layout: TableLayout | None = None
) -> dict[str, PairFile]:
    """Return `read_pair_file` of each split. Raise `InputError` if `layout` applies to none."""
    files = {split: read_pair_file(path, languages, layout) for split, path in paths.items()}
    if layout not in (None, TableLayout()) and not any(file.description for file in files.values()):
        raise InputError(
            f"--columns, --header and --quotes have no effect on {paths['train']}, which has a "
            "file for each language: remove them."
        )
    return files


def check_and_clean(
    splits: ParallelSplits, languages: tuple[str, str], allowed: Collection[str] = ()
) -> tuple[CleanedCorpus, list[Finding]]:
    """Return the result of `clean_corpus`, and the findings of the checks other than overlap.

    The checks see the pairs at their original positions, so that they detect a shift and report
    the input's line numbers. Allowing the check "identical" also keeps the pairs whose target
    equals their source.
    """
    corpus = clean_corpus(splits, keep_copies="identical" in allowed)
    train_pairs = _mask_removed_pairs(splits["train"], corpus)
    findings = check_corpus({**splits, "train": train_pairs}, languages, {*allowed, "overlap"})
    return corpus, [finding for finding in findings if finding.check != "overlap"]


def _mask_removed_pairs(pairs: list[Pair], corpus: CleanedCorpus) -> list[Pair]:
    """Return `pairs` with substitutes for the removed ones that would fail the alignment check."""
    log_ratios = np.log([(len(source) + 1) / (len(target) + 1) for source, target in pairs])
    pairs = pairs.copy()
    for number, reason, *_ in corpus.removed_pairs:
        if reason == Reason.EMPTY:
            pairs[number - 1] = "", ""
        elif reason == Reason.LENGTH_RATIO and number > 1:
            # Outliers are the evidence of a misaligned range, so mask them only outside one.
            window = log_ratios[max(number - _WINDOW_RADIUS, 0) : number + _WINDOW_RADIUS]
            if np.median(np.abs(window - np.median(window))) < _MAX_ALIGNED_DEVIATION:
                pairs[number - 1] = pairs[number - 2]
    return pairs


def format_files_report(report: FilesReport, output_directory: Path) -> str:
    """Return what was read, removed and written, without a final newline."""
    lines = list(report.descriptions)
    if corpus := report.corpus:
        lines.append(
            f"Removed {len(corpus.removed_pairs):,} of the training pairs, listed in "
            f"{output_directory / REMOVED_PAIRS_FILE}: {format_reason_counts(corpus)}."
        )
        if corpus.held_out_splits:
            sizes = (f"{len(corpus.splits[split]):,} {split}" for split in corpus.held_out_splits)
            lines.append(f"Held out {' and '.join(sizes)} pairs.")
    return "\n".join([*lines, format_report(report.data_bin)])
