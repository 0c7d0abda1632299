"""fairseq's trainer with averaged weights and the switch from bidirectional training."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, override

from fairseq.logging import metrics
from fairseq.trainer import Trainer

from fairseq_cwr.patches.run_record import TRAINING_WEIGHTS
from fairseq_cwr.tasks.averaging import WeightAverage
from fairseq_cwr.tasks.warmup import warn_if_run_ends_in_warmup


class NoiseTrainer(Trainer):
    """The trainer of both tasks.

    With --store-ema, validation uses the averaged weights, and a checkpoint's "model" holds them,
    so every reader of the checkpoint uses them too. The weights under training are stored apart.
    """

    _has_begun = False

    @override
    def _build_ema(self) -> None:
        if self.cfg.ema.store_ema:
            self.cfg.ema.ema_fp32 |= self.cfg.common.fp16
            self._ema = WeightAverage(self.get_model(), self.cfg.ema, self.device)

    def update_average(self) -> None:
        """Update the averaged weights, as fairseq's `train_step` does after an update."""
        if average := self.ema:
            average.step(self.get_model(), self.get_num_updates())
            metrics.log_scalar("ema_decay", average.get_decay(), priority=10000, round=5, weight=0)

    @override
    def begin_epoch(self, epoch: int) -> None:
        super().begin_epoch(epoch)
        if not self._has_begun:
            self._has_begun = True
            warn_if_run_ends_in_warmup(self.cfg, self._train_iterator, self.get_num_updates())

    @override
    def valid_step(self, sample: Any, raise_oom: bool = False) -> Any:
        # fairseq retries with raise_oom inside this block, where the weights are swapped already.
        with self.ema.apply_to_model() if self.ema and not raise_oom else nullcontext():
            return super().valid_step(sample, raise_oom)

    @override
    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = super().state_dict()
        if self.ema:
            extra_state = state["extra_state"]
            extra_state[TRAINING_WEIGHTS], state["model"] = state["model"], extra_state["ema"]
        return state

    @override
    def get_train_iterator(self, epoch: int, *args: Any, **kwargs: Any) -> Any:
        """Return the iterator of `epoch`, which ends early at --bidirectional-updates."""
        update_limit = getattr(self.cfg.task, "bidirectional_updates", 0)
        remaining_updates = update_limit - self.get_num_updates()
        if update_limit:
            self.task.set_bidirectional(remaining_updates > 0)
        iterator = self._train_iterator = super().get_train_iterator(epoch, *args, **kwargs)
        frequencies = self.cfg.optimization.update_freq
        batch_count = remaining_updates * frequencies[min(epoch, len(frequencies)) - 1]
        if 0 < batch_count < len(iterator):
            # The workers of a loader that is not exhausted would outlive the epoch.
            iterator.num_workers = 0
            iterator.next_epoch_itr = partial(_limit_epoch, iterator.next_epoch_itr, batch_count)
        return iterator


def _limit_epoch(start_epoch: Callable[..., Any], batch_count: int, **kwargs: Any) -> Any:
    batches = start_epoch(**kwargs)
    batches.take(batches.n + batch_count)
    return batches
