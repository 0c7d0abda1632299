"""Train and export one model of a run, from its last checkpoint if it has one."""

import math
import shlex
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from fairseq_cwr.autotrain.fairseq_train import run_fairseq_train
from fairseq_cwr.autotrain.listener import Listener, Progress
from fairseq_cwr.autotrain.options import LR_SCHEDULER
from fairseq_cwr.autotrain.schedule import (
    DeadlineController,
    Schedule,
    TimeBudget,
    list_phase_flags,
)
from fairseq_cwr.autotrain.state import CurvePoint, ModelRecord
from fairseq_cwr.decoding.checkpoint import Checkpoint
from fairseq_cwr.decoding.export import export_model
from fairseq_cwr.experiment.flags import Flags, get_flag_value, merge_flags, to_args
from fairseq_cwr.patches.plugin import TRANSLATION_TASK

MODEL_DIRECTORY, LOG_FILE, COMMAND_FILE = "model", "train.log", "command.sh"
_LAST_CHECKPOINT, _BEST_CHECKPOINT = (
    "checkpoints/checkpoint_last.pt",
    "checkpoints/checkpoint_best.pt",
)
#: The number of updates in the training loss that is shown and recorded.
_LOSS_WINDOW = 20


@dataclass(frozen=True)
class ModelStage:
    """The files of one model, which are all in `directory`."""

    name: str
    directory: Path
    data_directory: Path
    #: The checkpoint to fine-tune.
    initial_checkpoint: Path | None = None
    #: Flags that depend on this invocation or on the data, and so are not part of the record.
    extra_flags: Flags = field(default_factory=dict)
    #: Whether to export the best checkpoint instead of the last.
    exports_best: bool = False

    @property
    def model_directory(self) -> Path:
        """The export, which exists once the stage is complete."""
        return self.directory / MODEL_DIRECTORY

    def has_started(self) -> bool:
        """Return whether a checkpoint or the export exists."""
        return (self.directory / _LAST_CHECKPOINT).exists() or self.model_directory.exists()

    def format_commands(self, record: ModelRecord) -> str:
        """Return the shell commands, one on a line, that train the model of `record`."""
        return "\n".join(
            shlex.join(["fairseq-train", *self._build_args(record, flags)])
            for flags in list_phase_flags(record.schedules)
        )

    def train_model(
        self,
        record: ModelRecord,
        budget: TimeBudget | None,
        save_record: Callable[[], None],
        listener: Listener,
    ) -> None:
        """Train to the end and export. Call `save_record` after each change to `record`."""
        last_path, update = self.directory / _LAST_CHECKPOINT, 0
        if last_path.exists():
            update = Checkpoint.load(last_path).state["optimizer_history"][-1]["num_updates"]
        record.truncate(update)
        self.directory.mkdir(exist_ok=True)

        def save_progress() -> None:
            save_record()
            commands = self.format_commands(record)
            (self.directory / COMMAND_FILE).write_text(commands + "\n", encoding="utf-8")

        save_progress()
        action = f"Resuming after update {update:,} of" if update else "Training"
        log_path = self.directory / LOG_FILE
        listener.show_message(
            f"{action} the {self.name}; the log is {log_path}.\n" + self.format_commands(record)
        )
        controller = DeadlineController(budget, record.max_updates) if budget else None
        observer = _StageObserver(self.name, record, controller, save_progress, listener)
        args = self._build_args(record, record.schedules[-1].to_flags())
        listener.show_progress(Progress(self.name, update, record.schedules[-1].total_updates, {}))
        run_fairseq_train(args, log_path, observer)
        if len(record.schedules) > 1:
            listener.show_message(
                f"To fit --max-minutes, the {self.name} has {record.schedules[-1].total_updates:,} "
                f"updates. {self.directory / COMMAND_FILE} reproduces it."
            )
        best_path = self.directory / _BEST_CHECKPOINT
        path = best_path if self.exports_best and best_path.exists() else last_path
        export_model([path], self.model_directory, data=self.data_directory)

    def _build_args(self, record: ModelRecord, schedule_flags: Flags) -> list[str]:
        flags = merge_flags(record.flags, schedule_flags, self.extra_flags)
        if get_flag_value(flags, "--lr-scheduler") != LR_SCHEDULER:
            flags["--total-num-update"] = None
        if self.initial_checkpoint:
            flags["--finetune-from-model"] = (str(self.initial_checkpoint),)
        flags["--save-dir"] = (str((self.directory / _LAST_CHECKPOINT).parent),)
        plugin_args = ["--user-dir", "fairseq_cwr", "--task", TRANSLATION_TASK]
        return [str(self.data_directory), *plugin_args, *to_args(flags)]


def get_valid_metric(record: ModelRecord) -> str:
    """Return the name of the validation score in the curve of `record`."""
    return get_flag_value(record.flags, "--best-checkpoint-metric") or "loss"


@dataclass
class _StageObserver:
    """Records and shows the progress of a run, and applies its deadline."""

    name: str
    record: ModelRecord
    controller: DeadlineController | None
    save_record: Callable[[], None]
    listener: Listener
    losses: deque[float] = field(default_factory=lambda: deque(maxlen=_LOSS_WINDOW))

    def on_update(self, update: int, epoch_end_update: int, loss: float | None) -> Schedule | None:
        if loss is not None:
            self.losses.append(loss)
        revision = None
        if self.controller:
            schedule, now = self.record.schedules[-1], time.monotonic()
            revision = self.controller.revise_schedule(schedule, update, epoch_end_update, now)
        if revision:
            self.record.schedules.append(revision)
            self.save_record()
        self._show_progress(update)
        return revision

    def on_validation(self, update: int, score: float) -> None:
        self.record.curve.append(CurvePoint(update, fmean(self.losses or [math.nan]), score))
        self.save_record()
        self._show_progress(update)

    def _show_progress(self, update: int) -> None:
        values = {"loss": fmean(self.losses)} if self.losses else {}
        if self.record.curve:
            values[f"valid {get_valid_metric(self.record)}"] = self.record.curve[-1].valid_score
        total = self.record.schedules[-1].total_updates
        self.listener.show_progress(Progress(self.name, update, total, values))
