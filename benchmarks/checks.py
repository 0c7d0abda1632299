"""Measure the false positive and detection rates of `compare`'s checks on real system outputs."""

import argparse
import random
from collections import Counter

from benchmarks.measurement import print_table
from fairseq_cwr.scoring.inputs import Document
from fairseq_cwr.scoring.text_checks import find_text_problems
from fairseq_cwr.scoring.text_settings import choose_settings
from fairseq_cwr.textfile import read_lines
from tests.support.mt_outputs import OUTPUTS, TEST_SETS
from tests.support.output_defects import DEFECTS

EXCERPT_LINE_COUNTS = (30, 100, 300)


def read_real_pairs():
    """Yield (output lines, reference lines) for each real output and each of its references."""
    for directory, reference_pattern, output_pattern, _ in TEST_SETS:
        for reference in sorted((OUTPUTS / directory).glob(reference_pattern)):
            for output in sorted((OUTPUTS / directory).glob(output_pattern)):
                yield read_lines(output), read_lines(reference)


def is_rejected(output_lines, reference_lines):
    """Return whether any check fails on `output_lines`."""
    output, reference = Document("output", output_lines), Document("reference", reference_lines)
    settings, _ = choose_settings(reference.sample, None, None, False)
    return any(find_text_problems([output], [reference], settings, ["bleu"]))


def generate_cases(output, reference, trial_count, rng):
    """Yield (case name, output, reference) for the intact text, its excerpts and each defect."""
    yield "intact", output, reference
    for line_count in EXCERPT_LINE_COUNTS:
        for start in range(0, len(output) - line_count, line_count):
            excerpt = slice(start, start + line_count)
            yield f"intact, {line_count} lines", output[excerpt], reference[excerpt]
    for defect in DEFECTS:
        for corrupted in {tuple(defect(output, rng)) for _ in range(trial_count)}:
            yield defect.__name__.replace("_", " "), corrupted, reference


def main():
    """Print the number of rejected cases of each kind."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3, help="trials per output and defect")
    parser.add_argument(
        "--files", nargs=2, metavar=("OUTPUT", "REFERENCE"), help="use these files instead"
    )
    args = parser.parse_args()
    pairs = [map(read_lines, args.files)] if args.files else read_real_pairs()
    rng, case_counts, rejected_counts = random.Random(0), Counter(), Counter()
    for pair in pairs:
        for name, *texts in generate_cases(*pair, args.trials, rng):
            case_counts[name] += 1
            rejected_counts[name] += is_rejected(*texts)
    rows = [(name, count, rejected_counts[name]) for name, count in case_counts.items()]
    print_table(["Output", "Cases", "Rejected"], rows)


if __name__ == "__main__":
    main()
