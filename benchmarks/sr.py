"""Time an epoch of subword regularisation against SentencePiece's sampling on one thread.

python -m benchmarks.sr DATA_BIN
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import sentencepiece

from benchmarks.measurement import measure_min_seconds, print_table
from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.tokens.ragged import Ragged
from fairseq_cwr.tokens.resegment import Resegmenter


def build_samplers(data: DataBin, alpha: float) -> tuple[dict[str, Callable[[], object]], float]:
    """Return each system's function that samples an epoch, and `Resegmenter`'s set-up time."""
    model_path, vocabulary = (
        data.find_subword_model(data.source, "sentencepiece"),
        data.build_vocabulary(data.source),
    )
    corpus = Ragged.from_blocks(data.iter_blocks("train", data.source), np.int64)
    processor = sentencepiece.SentencePieceProcessor(str(model_path))
    texts = processor.decode(corpus.tolist())
    sample_reference = partial(
        processor.encode, texts, enable_sampling=True, nbest_size=-1, alpha=alpha, num_threads=1
    )
    start = time.perf_counter()
    resegmenter = Resegmenter(model_path, vocabulary, corpus.values, corpus.lengths, alpha)
    setup_seconds = time.perf_counter() - start
    return {"reference": sample_reference, "fairseq_cwr": partial(resegmenter, 1)}, setup_seconds


def measure_rows(data: DataBin) -> Iterator[tuple[object, ...]]:
    """Yield a row for each alpha."""
    for alpha in (0.1, 0.5):
        samplers, setup_seconds = build_samplers(data, alpha)
        reference_seconds, seconds = measure_min_seconds(samplers, round_count=3).values()
        speedup = f"{reference_seconds / seconds:.0f}"
        yield alpha, f"{reference_seconds:.2f}", f"{seconds:.3f}", speedup, f"{setup_seconds:.2f}"


def main() -> None:
    """Print both epoch times and their ratio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    header = ["Alpha", "Reference, s", "fairseq_cwr, s", "Speed-up", "Set-up, s"]
    print_table(header, measure_rows(DataBin(parser.parse_args().data)))


if __name__ == "__main__":
    main()
