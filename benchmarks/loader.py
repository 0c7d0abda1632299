"""Time the task's data loader against that of `--task translation`.

python -m benchmarks.loader DATA_BIN
"""

import argparse
import logging
import multiprocessing
import warnings
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

import fairseq_cwr.tasks  # noqa: F401
from benchmarks.measurement import measure_min_seconds, print_table

SYSTEMS = {
    "translation": "--task translation",
    "cwr-l": "--task translation_perturb",
    "cwr-l on both sides": "--task translation_perturb --perturb-target-rate 0.1",
    "wd": "--task translation_perturb --perturb-method wd",
    "sr": "--task translation_perturb --perturb-method sr",
}


def load_task(data_bin: str, flags: str) -> Any:
    """Set up the task that `flags` select, and load its training split."""
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    argv = [data_bin, "--arch", "transformer", *flags.split()]
    args = options.parse_args_and_arch(options.get_training_parser(), argv)
    task = tasks.setup_task(convert_namespace_to_omegaconf(args).task)
    task.load_dataset("train")
    return task


def make_epoch_runner(data_bin: str, flags: str, worker_count: int) -> Callable[[], None]:
    """Return a function that iterates over the next epoch's batches."""
    task, epochs = load_task(data_bin, flags), count(1)

    def run_epoch() -> None:
        iterator = task.get_batch_iterator(
            task.dataset("train"), max_tokens=4096, num_workers=worker_count, epoch=next(epochs)
        )
        for _ in iterator.next_epoch_itr():
            pass

    return run_epoch


def measure_rows(data_bin: str) -> Iterator[tuple[object, ...]]:
    """Yield a row for each system and worker count."""
    for worker_count in (0, 1):
        runners = {
            name: make_epoch_runner(data_bin, flags, worker_count)
            for name, flags in SYSTEMS.items()
        }
        timings = measure_min_seconds(runners, round_count=5)
        for name, seconds in timings.items():
            yield name, worker_count, f"{seconds:.2f}", f"{timings['translation'] / seconds:.2f}"


def main() -> None:
    """Print each loader's epoch time and relative throughput."""
    # Preload the fork server, as `patches.batches` does for fairseq-train.
    multiprocessing.set_forkserver_preload(["fairseq_cwr.tasks", "benchmarks.loader"])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    args = parser.parse_args()
    print_table(["Loader", "Workers", "Epoch, s", "Throughput"], measure_rows(args.data))


if __name__ == "__main__":
    main()
