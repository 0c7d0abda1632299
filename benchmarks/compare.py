"""Time `fairseq-cwr compare` against `sacrebleu --paired-bs`, as whole processes."""

import argparse
import sys
import tempfile
from itertools import batched
from pathlib import Path

from benchmarks.measurement import measure_process, print_table
from fairseq_cwr.textfile import read_lines, write_lines
from tests.support.mt_outputs import OUTPUTS, TED_SYSTEMS, WMT_SYSTEMS

# Three test sets are concatenated to 5,289 lines; repeating one would inflate cache hit rates.
# The second reference of each WMT set serves as its sixth system.
TEST_SETS = [
    ("wmt22-de-en", ["ref.A.en", *(f"hyp.{name}.en" for name in WMT_SYSTEMS), "ref.B.en"]),
    ("wmt22-en-zh", ["ref.A.zh", *(f"hyp.{name}.zh" for name in WMT_SYSTEMS), "ref.B.zh"]),
    ("iwslt15-en-vi-dynet", ["ref.vi", *(f"{name}.vi" for name in TED_SYSTEMS)]),
]


def segment_into_bigrams(line):
    """Insert a space after every second character, so that 13a can tokenise Chinese."""
    return " ".join(map("".join, batched(line, 2)))


def write_test_set(directory):
    """Write the reference and six system outputs, and return their paths in that order."""
    paths = [directory / f"{index}.txt" for index in range(7)]
    for index, path in enumerate(paths):
        all_lines = []
        for test_set, file_names in TEST_SETS:
            lines = read_lines(OUTPUTS / test_set / file_names[index])
            all_lines += map(segment_into_bigrams, lines) if test_set.endswith("zh") else lines
        write_lines(path, all_lines)
    return paths


def format_usage(usage):
    """Format a `ProcessUsage`, including its CPU time."""
    return "{:.2f} s (CPU {:.2f} s), {:,.0f} MB".format(*usage)


def measure_rows(reference, systems, round_count):
    """Yield a row for each resample count, with each command's fastest round."""
    python = [sys.executable, "-m"]
    compare = [*python, "fairseq_cwr", "compare", "--tokenize", "13a", "--ref", reference, *systems]
    sacrebleu = [*python, "sacrebleu", reference, "-i", *systems, "-f", "text", "--paired-bs"]
    for resamples in (1_000, 10_000):
        commands = [*sacrebleu, "--paired-bs-n", resamples], [*compare, "--resamples", resamples]
        rounds = [list(map(measure_process, commands)) for _ in range(round_count)]
        sacrebleu_usage, usage = map(min, zip(*rounds, strict=True))
        wall_ratio = sacrebleu_usage.wall_seconds / usage.wall_seconds
        cpu_ratio = sacrebleu_usage.cpu_seconds / usage.cpu_seconds
        speedup = f"{wall_ratio:.1f}× (CPU {cpu_ratio:.1f}×)"
        yield f"{resamples:,}", format_usage(sacrebleu_usage), format_usage(usage), speedup
    yield "100,000", "", format_usage(measure_process([*compare, "--resamples", 100_000])), ""


def main():
    """Print the time and memory of both commands."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2, help="report the fastest of this many")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        reference, *systems = write_test_set(Path(temp_directory))
        header = ["Resamples", "sacrebleu --paired-bs", "fairseq-cwr compare", "Speed-up"]
        print_table(header, measure_rows(reference, systems, args.rounds))


if __name__ == "__main__":
    main()
