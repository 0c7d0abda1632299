"""Measure the time and memory to the first batch, on a data-bin repeated to increasing sizes.

python -m benchmarks.scaling DATA_BIN
"""

import argparse
import math
import multiprocessing
import shutil
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.measurement import get_peak_megabytes, print_table
from fairseq_cwr.corpus import binary
from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.preprocessing import PREPROCESSING_FILE

LARGE_SENTENCE_COUNT = 5_000_000
SYSTEMS = {
    "translation": "--task translation",
    "cwr-l": "--task translation_perturb",
    "sr": "--task translation_perturb --perturb-method sr",
}


def write_repeated_data(data: DataBin, repeat_count: int, output_directory: Path) -> None:
    """Write a data-bin with `repeat_count` copies of the training split of `data`."""
    for path in (
        data.directories[0] / PREPROCESSING_FILE,
        data.find_subword_model(data.source, "sentencepiece"),
    ):
        shutil.copy(path, output_directory)
    for language, pieces in data.pieces.items():
        shutil.copy(data.directories[0] / f"dict.{language}.txt", output_directory)
        blocks = list(data.iter_blocks("train", language)) * repeat_count
        prefix = output_directory / f"train.{data.source}-{data.target}.{language}"
        binary.write_dataset(prefix, blocks, len(pieces))


def measure_first_batch(data_bin: str, flags: str) -> tuple[float, float]:
    """Return the seconds to the first batch, excluding imports, and the peak megabytes."""
    # Only the worker imports torch, since a child inherits its parent's peak memory.
    from benchmarks.loader import load_task

    start = time.perf_counter()
    task = load_task(data_bin, flags)
    next(task.get_batch_iterator(task.dataset("train"), max_tokens=4096).next_epoch_itr())
    return time.perf_counter() - start, get_peak_megabytes()


def measure_rows(data: DataBin) -> Iterator[list[str]]:
    """Yield a row for each corpus size."""
    sentence_count = sum(map(len, data.iter_blocks("train", data.source)))
    for repeat_count in (1, 10, math.ceil(LARGE_SENTENCE_COUNT / sentence_count)):
        row = [f"{sentence_count * repeat_count:,}"]
        with tempfile.TemporaryDirectory() as temp_directory:
            write_repeated_data(data, repeat_count, Path(temp_directory))
            for flags in SYSTEMS.values():
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                    future = executor.submit(measure_first_batch, temp_directory, flags)
                    seconds, megabytes = future.result()
                row += [f"{seconds:.1f}", f"{megabytes:.0f}"]
        yield row


def main() -> None:
    """Print each system's time and memory at each size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    header = ["Sentences", *(f"{name}, {unit}" for name in SYSTEMS for unit in ("s", "MB"))]
    print_table(header, measure_rows(DataBin(parser.parse_args().data)))


if __name__ == "__main__":
    main()
