"""Patches to fairseq's batching and loader workers."""

import functools
import multiprocessing
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np


def keep_last_batch(data_utils: Any) -> None:
    """Make `batch_by_size` return every index.

    Upstream defect: it drops the last batch unless --required-batch-size-multiple divides its size,
    so training, validation and generation skip up to 7 sentences without a message.
    """
    original = data_utils.batch_by_size

    @functools.wraps(original)
    def batch_by_size(indices: Iterable[int], *args: Any, **kwargs: Any) -> list[Any]:
        if not isinstance(indices, np.ndarray):
            indices = np.fromiter(indices, np.int64)
        if not len(indices):
            return []
        batches = list(original(indices, *args, **kwargs))
        remainder = indices[sum(map(len, batches)) :]
        return [*batches, remainder] if len(remainder) else batches

    data_utils.batch_by_size = batch_by_size


def preload_loader_workers(distributed_utils: Any) -> None:
    """Start the fork server of the loader workers early, with fairseq and the tasks imported.

    Upstream defect: fairseq assumes the `fork` start method. Under `forkserver`, the default from
    Python 3.14, each new worker can spend seconds on imports, and `sr` starts one in each epoch.
    Workers also outlive a killed trainer.
    """
    original = distributed_utils.call_main

    @functools.wraps(original)
    def call_main(cfg: Any, main: Any, **kwargs: Any) -> Any:
        if cfg.dataset.num_workers and multiprocessing.get_start_method() == "forkserver":
            from multiprocessing import forkserver

            modules = ("__main__", "fairseq", "fairseq_cwr.tasks")
            imported = [name for name in modules if name in sys.modules]
            forkserver.set_forkserver_preload([*imported, "fairseq_cwr.patches.worker_exit"])
            forkserver.ensure_running()
        return original(cfg, main, **kwargs)

    distributed_utils.call_main = call_main
