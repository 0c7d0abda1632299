"""Preloaded by the fork server, so that each loader worker exits when the trainer is killed.

torch's watchdog polls the worker's parent process, which is the fork server. That in turn lives for
as long as any worker does.
"""

import multiprocessing
import multiprocessing.util
import os
import threading


def exit_with_trainer() -> None:
    """Wait until the process that started this worker has ended, and then exit."""
    if trainer := multiprocessing.parent_process():
        trainer.join()
        os._exit(1)


multiprocessing.util.register_after_fork(
    exit_with_trainer, lambda target: threading.Thread(target=target, daemon=True).start()
)
