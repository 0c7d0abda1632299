"""The record in a run directory from which `train` resumes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from fairseq_cwr.atomic import write_atomically
from fairseq_cwr.autotrain.schedule import Schedule
from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment.flags import Flags
from fairseq_cwr.versioned_json import read_versioned_json, write_versioned_json

STATE_FILE = "run.json"
_FORMAT_VERSION = 1


class CurvePoint(NamedTuple):
    """One validation."""

    update: int
    #: The mean of the latest updates.
    train_loss: float
    #: The value of --best-checkpoint-metric.
    valid_score: float


@dataclass
class ModelRecord:
    """What was chosen for one model, and how its training has gone."""

    #: The flags of fairseq-train, without the schedule and the paths.
    flags: Flags
    #: The planned schedule, and then each revision.
    schedules: list[Schedule]
    #: The length of the run without a time limit.
    max_updates: int
    curve: list[CurvePoint] = field(default_factory=list)

    def truncate(self, update: int) -> None:
        """Drop the revisions and validations after `update`, from which the run resumes."""
        self.schedules = [item for item in self.schedules if item.start_update <= update]
        self.curve = [point for point in self.curve if point.update <= update]


@dataclass
class RunState:
    """The contents of `STATE_FILE`."""

    #: By the name that the user knows: the inputs of the data-bin, and those of the models.
    data_settings: dict[str, str] = field(default_factory=dict)
    model_settings: dict[str, str] = field(default_factory=dict)
    #: By the name of the stage.
    models: dict[str, ModelRecord] = field(default_factory=dict)

    def write(self, directory: Path) -> None:
        """Write `STATE_FILE` in `directory` atomically."""
        with write_atomically(directory / STATE_FILE) as temp_path:
            write_versioned_json(temp_path, _FORMAT_VERSION, asdict(self))


@contextmanager
def open_run_directory(directory: Path) -> Iterator[RunState]:
    """Create and lock `directory`, and yield its state. Reject one that holds other files."""
    path = directory / STATE_FILE
    if directory.exists() and not path.exists():
        # A run that was killed before its first write leaves only hidden files.
        own_prefix = f".{STATE_FILE}."
        if directory.is_file() or any(
            not child.name.startswith(own_prefix) for child in directory.iterdir()
        ):
            raise InputError(
                f"--out {directory} exists and is neither empty nor a run of `fairseq-cwr train`: "
                "pass another directory."
            )
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / f".{STATE_FILE}.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another process is training in {directory}: pass another --out, or wait for it."
        ) from None
    with lock:
        if not path.exists():
            RunState().write(directory)
        fix = "restore it or pass a new --out"
        yield read_versioned_json(path, _FORMAT_VERSION, _build_state, fix=fix)


def check_settings(
    directory: Path, recorded: Mapping[str, str], current: Mapping[str, str]
) -> None:
    """Raise `InputError`, naming each difference, unless `current` equals `recorded`."""
    changes = [
        f"{name} was {recorded.get(name, 'not set')} and is now {current.get(name, 'not set')}"
        for name in {**recorded, **current}
        if recorded.get(name) != current.get(name)
    ]
    if changes:
        raise InputError(
            f"Cannot resume the run in {directory}: {'; '.join(changes)}. Restore the previous "
            "input, or pass a new --out."
        )


def _build_state(_format_version: int, fields: dict[str, Any]) -> RunState:
    return TypeAdapter(RunState).validate_python(fields)
