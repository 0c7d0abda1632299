"""Run fairseq-train in this process, with a callback after each update and its log in a file."""

import argparse
import gc
import logging
import math
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NoReturn, Protocol

from fairseq import checkpoint_utils
from fairseq.logging import metrics
from fairseq_cli import train

import fairseq_cwr.tasks  # noqa: F401  (--user-dir skips a package that is already imported)
from fairseq_cwr.autotrain.schedule import Schedule
from fairseq_cwr.errors import InputError, is_divergence_error

_LOG_FORMAT = "%(asctime)s | %(levelname)s | %(name)s | %(message)s"


class TrainingObserver(Protocol):
    """Follows a run, and may revise its schedule."""

    def on_update(self, update: int, epoch_end_update: int, loss: float | None) -> Schedule | None:
        """Return the schedule of the remaining updates, or None to keep it."""

    def on_validation(self, update: int, score: float) -> None:
        """Receive the value of --best-checkpoint-metric."""


def run_fairseq_train(args: Sequence[str], log_path: Path, observer: TrainingObserver) -> None:
    """Train as `fairseq-train` does with `args`, and append its log to `log_path`."""
    validate_and_save, validate = train.validate_and_save, train.validate

    def observe_update(cfg: Any, trainer: Any, task: Any, iterator: Any, *args: Any) -> Any:
        update, meter = trainer.get_num_updates(), metrics.get_meter("train", "loss")
        frequencies = cfg.optimization.update_freq
        frequency = frequencies[min(iterator.epoch, len(frequencies)) - 1]
        remaining_count = math.ceil((len(iterator) - iterator.iterations_in_epoch) / frequency)
        loss = None if meter is None or meter.val is None else float(meter.val)
        if schedule := observer.on_update(update, update + remaining_count, loss):
            _apply_schedule(trainer, schedule)
        return validate_and_save(cfg, trainer, task, iterator, *args)

    def observe_validation(cfg: Any, trainer: Any, *args: Any) -> Any:
        scores = validate(cfg, trainer, *args)
        observer.on_validation(trainer.get_num_updates(), float(scores[0]))
        return scores

    # fairseq keeps the best score of a run in attributes of these functions.
    vars(checkpoint_utils.save_checkpoint).pop("best", None)
    vars(train.should_stop_early).clear()
    try:
        with (
            _redirect_logging(log_path),
            _replace_attribute(sys, "argv", ["fairseq-train", *args]),
            _replace_attribute(train, "validate_and_save", observe_update),
            _replace_attribute(train, "validate", observe_validation),
        ):
            train.cli_main(_raise_parser_errors)
    except SystemExit as system_exit:
        if system_exit.code:  # It is 0 if the last checkpoint is the final one.
            raise
    except Exception as error:
        if not is_divergence_error(error):
            raise
        raise InputError(
            f"Training diverged (see {log_path}): pass a new --out, and a lower --lr after --."
        ) from None
    gc.collect()  # Frees the trainer, and with it the lock on its --save-dir.


def _apply_schedule(trainer: Any, schedule: Schedule) -> None:
    """Continue as a run would that is resumed with the flags of `schedule`."""
    cfg, scheduler = trainer.cfg, trainer.lr_scheduler
    values = {
        "max_update": schedule.total_updates,
        "total_num_update": schedule.total_updates,
        "warmup_updates": schedule.warmup_updates,
        "bidirectional_updates": schedule.bidirectional_updates,
    }
    # A checkpoint stores `cfg`, in which the model's group has a copy of every flag.
    for group in cfg.optimization, cfg.lr_scheduler, cfg.task, cfg.model, scheduler.cfg:
        for key, value in values.items():
            if key in group:
                setattr(group, key, value)
    scheduler.total_num_update = schedule.total_updates
    trainer.lr_step_update()


def _raise_parser_errors(parser: argparse.ArgumentParser) -> None:
    def raise_error(message: str) -> NoReturn:
        raise InputError(f"fairseq-train rejects the flags after --: {message.rstrip('.')}.")

    vars(parser)["error"] = raise_error


@contextmanager
def _replace_attribute(module: object, name: str, value: object) -> Iterator[None]:
    original = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, original)


@contextmanager
def _redirect_logging(log_path: Path) -> Iterator[None]:
    """Log to `log_path`. Only this package's warnings still reach the existing handlers."""

    def is_own_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING and record.name.startswith("fairseq_cwr")

    root = logging.root
    with ExitStack() as stack:
        handler = stack.enter_context(closing(logging.FileHandler(log_path, encoding="utf-8")))
        handler.setFormatter(logging.Formatter(_LOG_FORMAT))
        # torch's logger has its own handler, and does not propagate to the root.
        for logger in root, logging.getLogger("torch"):
            for existing_handler in logger.handlers:
                existing_handler.addFilter(is_own_warning)
                stack.callback(existing_handler.removeFilter, is_own_warning)
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        stack.callback(root.setLevel, root.level)
        root.setLevel(logging.INFO)
        stack.enter_context(warnings.catch_warnings())
        logging.captureWarnings(True)
        stack.callback(logging.captureWarnings, False)
        yield
