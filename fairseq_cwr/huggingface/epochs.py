"""The epoch number that determines token noise under `Trainer`."""

from typing import Any

from transformers import TrainerCallback

from fairseq_cwr.huggingface.collator import PerturbingCollator

#: In `TrainerState.stateful_callbacks`, which checkpoints store: the epoch to begin or resume.
_STATE_KEY = "noise_epoch"


class NoiseEpochCallback(TrainerCallback):
    """Counts epochs from 1, as fairseq does.

    `state.epoch` cannot serve: it is fractional both in the middle of an epoch, whose noise must
    continue after resuming, and after a callback has ended an epoch, whose noise must not repeat.
    """

    def __init__(self, collator: PerturbingCollator) -> None:
        self._collator = collator

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Set the collator's epoch. A checkpoint without a count falls back to `state.epoch`."""
        default = int(state.epoch or 0) + 1
        self._collator.set_epoch(state.stateful_callbacks.setdefault(_STATE_KEY, default))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Advance the count after an epoch's last step, before that step's checkpoint."""
        if control.should_epoch_stop or float(state.epoch).is_integer():
            self._advance_epoch(state)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Advance the count, unless training stopped in an epoch that can be resumed."""
        if control.should_epoch_stop or not control.should_training_stop:
            self._advance_epoch(state)

    def _advance_epoch(self, state: Any) -> None:
        state.stateful_callbacks[_STATE_KEY] = self._collator.epoch + 1
