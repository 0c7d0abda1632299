"""Measure the false positive and detection rates of `prepare`'s checks on public corpora.

python -m benchmarks.corpus_checks DATA
"""

import argparse
import random
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measurement import print_table
from fairseq_cwr.corpus.checks.findings import CHECKS, check_corpus
from fairseq_cwr.corpus.parallel import Pair, read_pairs

#: The source language of each corpus prefix. The target is English.
CORPORA = {
    "iwslt14-de-en/train.subset": "de",
    "iwslt14-de-en/valid": "de",
    "iwslt15-en-vi/train.10k": "vi",
    "ted-zh-en-21k/train": "zh",
    "multi30k/train": "de",
}
EXCERPT_SIZES = (30, 100, 1000)
TRAIN_SIZE = 1000
TRIALS_PER_CORPUS = 40


class Fault(NamedTuple):
    """A corruption, applied as `corrupt(pairs, start)`, and the check that should detect it."""

    corrupt: Callable[[list[Pair], int], list[Pair]]
    check: str | None = None
    is_mid_file: bool = False


def shift_target(pairs: list[Pair], start: int, shift: int) -> list[Pair]:
    """Delete `shift` target lines at `start`, and pad the end with blank lines."""
    sources, targets = zip(*pairs, strict=True)
    shifted_targets = [*targets[:start], *targets[start + shift :], *[""] * shift]
    return list(zip(sources, shifted_targets, strict=True))


def shuffle_target(pairs: list[Pair], start: int) -> list[Pair]:
    """Shuffle the target lines from `start` on."""
    sources, targets = zip(*pairs[start:], strict=True)
    shuffled_targets = random.Random(start).sample(targets, len(targets))
    return [*pairs[:start], *zip(sources, shuffled_targets, strict=True)]


def swap_sides(pairs: list[Pair], start: int) -> list[Pair]:
    """Swap source and target from `start` on."""
    return [*pairs[:start], *((target, source) for source, target in pairs[start:])]


FAULTS = {
    "None (false positives)": Fault(lambda pairs, _: pairs),
    "None, sorted by length (false positives)": Fault(
        lambda pairs, _: sorted(pairs, key=lambda pair: len(pair[0]))
    ),
    "Shift by 1": Fault(partial(shift_target, shift=1), "misaligned"),
    "Shift by 1, mid-file": Fault(partial(shift_target, shift=1), "misaligned", is_mid_file=True),
    "Shift by 7, mid-file": Fault(partial(shift_target, shift=7), "misaligned", is_mid_file=True),
    "Shuffled": Fault(shuffle_target, "misaligned"),
    "Shuffled, mid-file": Fault(shuffle_target, "misaligned", is_mid_file=True),
    "Swapped": Fault(swap_sides, "swapped"),
    "Swapped, mid-file": Fault(swap_sides, "swapped", is_mid_file=True),
}


def measure_fault(corpora: list[tuple[list[Pair], str]], fault: Fault) -> list[str]:
    """Return the rejection rate for each excerpt size, and the error of the reported line."""
    rng, rates, line_errors = random.Random(1), [], []
    for size in EXCERPT_SIZES:
        rejected_count = 0
        for pairs, language in corpora * TRIALS_PER_CORPUS:
            offset = rng.randrange(TRAIN_SIZE, len(pairs) - size)
            start = rng.randrange(size // 4, 3 * size // 4) if fault.is_mid_file else 0
            excerpt = fault.corrupt(pairs[offset : offset + size], start)
            splits = {"train": pairs[:TRAIN_SIZE], "test": excerpt}
            errors = [
                finding
                for finding in check_corpus(splits, (language, "en"), CHECKS)
                if finding.fix and fault.check in (None, finding.check)
            ]
            rejected_count += bool(errors)
            if fault.check and errors and (line := re.search(r"line (\d+)", errors[0].description)):
                line_errors.append(abs(int(line[1]) - 1 - start))
        rates.append(f"{rejected_count / (len(corpora) * TRIALS_PER_CORPUS):.1%}")
    error = "{:.0f}, {:.0f}".format(*np.percentile(line_errors, [50, 95])) if line_errors else ""
    return [*rates, error]


def main() -> None:
    """Print a row for each fault."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of the public corpora")
    args = parser.parse_args()
    corpora = [
        (list(read_pairs(args.data / prefix, language, "en")), language)
        for prefix, language in CORPORA.items()
    ]
    size_names = [f"{size:,} pairs" for size in EXCERPT_SIZES]
    print_table(
        ["Fault", *size_names, "Line error: median, 95th percentile"],
        [[name, *measure_fault(corpora, fault)] for name, fault in FAULTS.items()],
    )


if __name__ == "__main__":
    main()
