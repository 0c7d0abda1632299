"""The patch that locks the --save-dir, and checks and restores the state of a resumed run."""

import functools
import logging
import shutil
import sys
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from filelock import BaseFileLock, FileLock, Timeout
from torch.optim.lr_scheduler import ReduceLROnPlateau

from fairseq_cwr.atomic import write_atomically
from fairseq_cwr.errors import InputError
from fairseq_cwr.patches.fine_tuning import remap_symbol_weights
from fairseq_cwr.patches.identity import DataIdentity, get_data_identity, get_data_record
from fairseq_cwr.patches.run_record import (
    RUN_RECORD,
    TRAINING_WEIGHTS,
    ResumeChecks,
    get_run_record,
    make_run_record,
)

logger = logging.getLogger(__name__)


def guard_resume(checkpoint_utils: Any) -> None:
    """Make runs of this plugin's tasks and of `translation` resume exactly, or stop with the cause.

    Upstream defects: a checkpoint is resumed under any flags and data, and fine-tuned with any
    dictionaries. Two runs can share a --save-dir. A finished run trains further. The state of
    --patience and of `reduce_lr_on_plateau` is not saved. A resumed run composes other batches.
    """
    original = checkpoint_utils.load_checkpoint

    @functools.wraps(original)
    def load_checkpoint(cfg: Any, trainer: Any, **kwargs: Any) -> Any:
        identity = get_data_identity(trainer.task)
        if identity is None:
            return original(cfg, trainer, **kwargs)
        if hasattr(trainer.task, "begin_training"):
            trainer.task.validate_config(trainer.cfg)
            trainer.task.begin_training(trainer.get_model(), trainer.get_criterion())
        guard = _RunGuard(trainer, identity, checkpoint_utils)
        result = original(cfg, trainer, **kwargs)
        guard.restore_early_stopping()
        return result

    checkpoint_utils.load_checkpoint = load_checkpoint


class _RunGuard:
    """Locks the --save-dir of `trainer`, and wraps its methods for as long as it lives."""

    def __init__(self, trainer: Any, identity: DataIdentity, checkpoint_utils: Any) -> None:
        self._trainer, self._identity, self._checkpoint_utils = trainer, identity, checkpoint_utils
        self._cfg = trainer.cfg.checkpoint
        self._record = make_run_record(trainer, identity)
        #: The "extra_state" of the checkpoint, if the run continues one in its own --save-dir.
        self._resumed_state: Mapping[str, Any] | None = None
        self._has_train_iterator = False

        last_path = Path(self._cfg.save_dir, f"checkpoint_last{trainer.checkpoint_suffix}.pt")
        if trainer.data_parallel_rank == 0 and last_path.parent.is_dir() and not self._cfg.no_save:
            self._lock = _lock_save_directory(last_path)
            _repair_last_checkpoint(last_path)
        if trainer.data_parallel_world_size > 1:
            torch.distributed.barrier()  # Every rank reads the repaired checkpoint.
        for name in (
            "load_checkpoint",
            "save_checkpoint",
            "get_train_iterator",
            "get_valid_iterator",
        ):
            setattr(trainer, name, functools.partial(getattr(self, name), getattr(trainer, name)))

    def load_checkpoint(
        self,
        original: Callable[..., Any],
        filename: str,
        reset_optimizer: bool,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """Check or remap the checkpoint, and pass it to the trainer's `original` method."""
        module = self._checkpoint_utils
        if not module.PathManager.isfile(filename):
            return original(filename, reset_optimizer, *args, **kwargs)
        read_checkpoint = module.load_checkpoint_to_cpu
        state, path = read_checkpoint(filename), Path(filename)
        # fairseq sets reset_optimizer by itself only when it loads --finetune-from-model.
        is_fine_tuning = bool(self._cfg.finetune_from_model) and reset_optimizer
        is_in_save_dir = (
            not is_fine_tuning and path.parent.resolve() == Path(self._cfg.save_dir).resolve()
        )
        if reset_optimizer and not is_in_save_dir:
            remap_symbol_weights(state, self._identity, self._trainer.get_model())
        else:
            self._identity.check_record(get_data_record(state))
        if not is_fine_tuning:
            self._check_resume(state, path, is_in_save_dir)
        if not reset_optimizer:
            state["model"] = state["extra_state"].pop(TRAINING_WEIGHTS, state["model"])
        if self._trainer.cfg.ema.store_ema and (
            reset_optimizer or "ema" not in state["extra_state"]
        ):
            # A new average starts from the loaded weights. fairseq raises KeyError without one.
            state["extra_state"]["ema"] = dict(state["model"])
            state["extra_state"].pop("ema_fp32_params", None)
        module.load_checkpoint_to_cpu = lambda *_, **__: state
        try:
            return original(filename, reset_optimizer, *args, **kwargs)
        finally:
            module.load_checkpoint_to_cpu = read_checkpoint

    def save_checkpoint(
        self, original: Callable[..., Any], filename: str, extra_state: Mapping[str, Any]
    ) -> Any:
        """Add the run record to `extra_state`."""
        record = {**self._record, "patience": dict(_get_patience_state())}
        if plateau := self._get_plateau_scheduler():
            record["bad_epochs"] = plateau.num_bad_epochs
        return original(filename, {**extra_state, RUN_RECORD: record})

    def get_train_iterator(self, original: Callable[..., Any], epoch: int, **kwargs: Any) -> Any:
        """Give a resumed run the batches of an uninterrupted one.

        fairseq composes batches with the epoch in which it builds the iterator, and then caches
        that iterator. In an uninterrupted run that epoch is 1.
        """
        dataset_cfg = self._trainer.cfg.dataset
        is_first_call, self._has_train_iterator = not self._has_train_iterator, True
        is_cached = not (kwargs.get("disable_iterator_cache") or dataset_cfg.update_epoch_batch_itr)
        if epoch == 1 or not (is_first_call and is_cached):
            return original(epoch, **kwargs)
        original(1, **kwargs)
        self._trainer.task.dataset(dataset_cfg.train_subset).set_epoch(epoch)
        return original(epoch, **{**kwargs, "load_dataset": False})

    def get_valid_iterator(self, original: Callable[..., Any], subset: str, **kwargs: Any) -> Any:
        """Validate on the split without noise, which matters for `--valid-subset train`."""
        return original(getattr(self._trainer.task, "get_clean_split_name", str)(subset), **kwargs)

    def restore_early_stopping(self) -> None:
        """Restore the state of --patience and of `reduce_lr_on_plateau`."""
        if self._resumed_state is None or self._cfg.reset_optimizer:
            return
        record = self._resumed_state.get(RUN_RECORD, {})
        position = self._resumed_state["train_iterator"]
        if not self._cfg.reset_meters:
            _get_patience_state().update(record.get("patience", {}))
        if (plateau := self._get_plateau_scheduler()) and not self._cfg.reset_lr_scheduler:
            plateau.num_bad_epochs = record.get("bad_epochs", 0)
            # fairseq saves before it reports an epoch's loss to the scheduler.
            if position["iterations_in_epoch"] == 0:
                self._trainer.lr_step(position["epoch"] - 1, self._resumed_state.get("val_loss"))

    def _check_resume(self, state: Mapping[str, Any], path: Path, is_in_save_dir: bool) -> None:
        cfg, extra_state = self._cfg, state["extra_state"]
        checks = ResumeChecks(self._trainer, self._record, state, path)
        is_within_epoch = extra_state["train_iterator"].get("iterations_in_epoch", 0) > 0
        continues_epoch = is_within_epoch and not cfg.reset_dataloader
        if is_in_save_dir or continues_epoch:
            self._keep_recorded_rates(state)
            checks.check_noise()
        if (is_in_save_dir or is_within_epoch) and not cfg.reset_dataloader:
            checks.check_training_data()
        if continues_epoch:
            checks.check_batches()
        if not is_in_save_dir:
            return
        if "best" in extra_state and not (cfg.reset_meters or cfg.reset_optimizer):
            checks.check_validation_data()
        if limit := self._find_reached_limit(state):
            checks.check_finished_run()
            logger.info("done training: %s has reached %s already", path, limit)
            sys.exit(0)
        self._resumed_state = extra_state
        self._record["run_id"] = get_run_record(state).get("run_id", self._record["run_id"])

    def _keep_recorded_rates(self, state: Mapping[str, Any]) -> None:
        if hasattr(task := self._trainer.task, "keep_recorded_rates"):
            task.keep_recorded_rates(get_run_record(state).get("noise", {}))
            self._record["noise"] = task.settings.to_record()

    def _find_reached_limit(self, state: Mapping[str, Any]) -> str | None:
        cfg, limits = self._cfg, self._trainer.cfg.optimization
        epoch = state["extra_state"]["train_iterator"]["epoch"]
        if not cfg.reset_dataloader and 0 < limits.max_epoch < epoch:
            return "--max-epoch"
        # fairseq checks the other two only after it has trained and saved once more.
        if cfg.reset_optimizer:
            return None
        if 0 < limits.max_update <= state["optimizer_history"][-1]["num_updates"]:
            return "--max-update"
        bad_validation_count = get_run_record(state).get("patience", {}).get("num_runs", 0)
        if not cfg.reset_meters and 0 < cfg.patience <= bad_validation_count:
            return "--patience"
        return None

    def _get_plateau_scheduler(self) -> ReduceLROnPlateau | None:
        scheduler = getattr(self._trainer.lr_scheduler, "lr_scheduler", None)
        return scheduler if isinstance(scheduler, ReduceLROnPlateau) else None


def _lock_save_directory(last_checkpoint: Path) -> BaseFileLock:
    """Acquire an exclusive lock on the directory of `last_checkpoint`.

    The lock lasts until the returned object is freed or the process ends. Raise `InputError` if
    another process holds it.
    """
    # A singleton is reentrant, so a program can train twice before the first trainer is freed.
    lock = FileLock(last_checkpoint.with_name(f".{last_checkpoint.stem}.lock"), is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another run is training in {last_checkpoint.parent}. Pass another --save-dir, or "
            "wait for that run to end."
        ) from None
    return lock


def _repair_last_checkpoint(last_checkpoint: Path) -> None:
    """Replace `last_checkpoint`, if it is truncated, by the newest complete one beside it."""
    if not last_checkpoint.exists() or _is_complete_checkpoint(last_checkpoint):
        return
    suffix = last_checkpoint.name.removeprefix("checkpoint_last")
    candidates = last_checkpoint.parent.glob(f"checkpoint*{suffix}")
    complete_paths = list(filter(_is_complete_checkpoint, candidates))
    if not complete_paths:
        raise InputError(
            f"{last_checkpoint} is truncated, and its directory has no complete checkpoint. "
            "Delete it to train from the start."
        )
    newest = max(complete_paths, key=lambda path: path.stat().st_mtime_ns)
    logger.warning("%s is truncated: resuming from %s", last_checkpoint, newest.name)
    with write_atomically(last_checkpoint) as temp_path:
        shutil.copyfile(newest, temp_path)


def _is_complete_checkpoint(checkpoint: Path) -> bool:
    with checkpoint.open("rb") as stream:
        # Published pretrained models can be bare pickles, whose end cannot be checked cheaply.
        return stream.read(1) == b"\x80" or zipfile.is_zipfile(stream)


def _get_patience_state() -> dict[str, Any]:
    """Return the attributes of `should_stop_early`, where fairseq keeps the state of --patience."""
    for module in ("__main__", "fairseq_cli.train"):
        if function := getattr(sys.modules.get(module), "should_stop_early", None):
            return vars(function)  # type: ignore[no-any-return]
    return {}
