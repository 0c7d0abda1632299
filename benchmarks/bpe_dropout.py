"""Time an epoch of BPE-dropout against subword-nmt's, in CPU time.

python -m benchmarks.bpe_dropout CODES TOKENIZED_TEXT
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from subword_nmt.apply_bpe import BPE

from benchmarks.measurement import print_table
from fairseq_cwr.textfile import read_lines
from fairseq_cwr.tokens import Vocabulary
from fairseq_cwr.tokens.resegment import BpeDropout


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    """Return the CPU time of one call."""
    start = time.process_time()
    function()
    return time.process_time() - start


def measure_rows(codes_path: Path, lines: list[str]) -> Iterator[tuple[object, ...]]:
    """Yield a row for each rate. Times are the minimum of three interleaved rounds."""
    with codes_path.open(encoding="utf-8") as stream:
        reference = BPE(stream)
    sentences = [reference.segment_tokens(line.split(" ")) for line in lines]
    id_by_piece = {piece: index for index, piece in enumerate(dict.fromkeys(chain(*sentences)))}
    tokens = np.array([id_by_piece[piece] for piece in chain(*sentences)])
    vocabulary, lengths = Vocabulary(list(id_by_piece)), list(map(len, sentences))

    def sample_reference(rate: float) -> list[str]:
        return [reference.segment(line, rate) for line in lines]

    for rate in (0.1, 0.5):
        start = time.process_time()
        dropout = BpeDropout(codes_path, vocabulary, tokens, lengths, rate)
        setup_seconds = time.process_time() - start
        samplers = partial(sample_reference, rate), partial(dropout, 1)
        rounds = [list(map(measure_cpu_seconds, samplers)) for _ in range(3)]
        reference_seconds, seconds = np.min(rounds, axis=0)
        speedup = f"{reference_seconds / seconds:.0f}"
        yield rate, f"{reference_seconds:.2f}", f"{seconds:.3f}", speedup, f"{setup_seconds:.2f}"


def main() -> None:
    """Print both epoch times and their ratio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("codes", type=Path)
    parser.add_argument("text", type=Path)
    arguments = parser.parse_args()
    header = ["Rate", "Reference, s", "fairseq_cwr, s", "Speed-up", "Set-up, s"]
    print_table(header, measure_rows(arguments.codes, read_lines(arguments.text)))


if __name__ == "__main__":
    main()
