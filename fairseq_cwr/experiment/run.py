"""Define a run, which is one setting with one seed, and the files that hold its state."""

import json
import logging
import math
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import override

from filelock import BaseFileLock, FileLock, Timeout
from pydantic import BaseModel, ConfigDict

from fairseq_cwr.atomic import write_text_atomically
from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment.checksums import compute_key
from fairseq_cwr.experiment.flags import to_args
from fairseq_cwr.experiment.study import Corpus, Entry, Setting, Study
from fairseq_cwr.location import PACKAGE_DIRECTORY

#: fairseq's statistics of one validation: "epoch", "num_updates", "loss" and others.
ValidationPoint = dict[str, float]


class TrainingResult(BaseModel):
    """The contents of `training.json`, which is written when training ends."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    diverged: bool
    seconds: float
    curve: list[ValidationPoint]
    #: The number of averaged checkpoints. None without `average`, and in format 1.
    averaged_count: int | None = None


class ValidationScores(BaseModel):
    """The contents of a run's `scores_file`: the score of each metric."""

    scores: dict[str, float]


class Attempt(BaseModel):
    """A line of `attempts.jsonl`. A run may resume on another machine, or after an upgrade."""

    started: datetime
    command: Sequence[str]
    directory: Path
    data_sha256: list[str]
    versions: dict[str, str]
    device: str
    threads: int


class CorruptedOutputs(BaseModel):
    """The contents of a run's `robustness_file`. Both mappings are keyed by `str(condition)`."""

    #: The fraction of source lines that each condition changed.
    changed_fractions: dict[str, float]
    translations: dict[str, list[str]]


class Submission(BaseModel):
    """The contents of `job.json`: the run's most recent job."""

    job_id: str
    #: The index among the concurrent local jobs, which selects the GPUs. None on a cluster.
    slot: int | None


@dataclass(frozen=True, eq=False)
class Run:
    """One setting with one seed. All its state is in `directory`."""

    study: Study
    entry: Entry
    setting: Setting
    seed: int
    #: Whether the run must also decode the test set.
    test: bool = False
    #: Whether the run has its system's selected setting.
    is_final: bool = False

    def __str__(self) -> str:
        parts = self.entry.corpus, self.entry.system, str(self.setting), f"seed {self.seed}"
        return ", ".join(filter(None, parts))

    @property
    def corpus(self) -> Corpus:
        """The corpus to train on."""
        return self.study.corpora[self.entry.corpus]

    @cached_property
    def directory(self) -> Path:
        """The directory of all the run's files."""
        return self.study.directory / "runs" / f"{self.setting.key}-seed{self.seed}"

    @property
    def log_file(self) -> Path:
        """The output of all attempts."""
        return self.directory / "log.txt"

    @property
    def save_dir(self) -> Path:
        """The value of fairseq's --save-dir."""
        return self.directory / "checkpoints"

    @property
    def model_path(self) -> Path:
        """The best checkpoint, or the exported directory of the averaged checkpoints."""
        return self.directory / ("model" if self.study.average else "model.pt")

    @property
    def failure_file(self) -> Path:
        """The one-line error of the last attempt, if it failed."""
        return self.directory / "failure.txt"

    @property
    def validations_file(self) -> Path:
        """One `ValidationPoint` per line, appended during training."""
        return self.directory / "validations.jsonl"

    @property
    def training_file(self) -> Path:
        """The `TrainingResult`."""
        return self.directory / "training.json"

    @property
    def submission_file(self) -> Path:
        """The `Submission`."""
        return self.directory / "job.json"

    @property
    def scores_file(self) -> Path:
        """The `ValidationScores`."""
        return self.directory / self.corpus.scores_file_name

    @property
    def attempts_file(self) -> Path:
        """One `Attempt` per line."""
        return self.directory / "attempts.jsonl"

    @property
    def reported_split(self) -> str:
        """The split whose scores the report shows."""
        return "test" if self.test else "valid"

    @property
    def robustness_file(self) -> Path | None:
        """The `CorruptedOutputs` of `reported_split`. None unless the study needs them."""
        if not (self.is_final and (config := self.study.robustness)):
            return None
        key = compute_key(self.corpus.decoding_key, config.conditions, config.seed)
        return self.directory / f"robustness.{self.reported_split}.{key}.json"

    def get_output_path(self, split: str) -> Path:
        """Return the path of the translations or predicted labels of `split`."""
        return self.directory / f"{split}.{self.corpus.decoding_key}.txt"

    def build_train_args(self) -> list[str]:
        """Return the arguments of `fairseq-train`."""
        study, corpus = self.study, self.corpus
        args = [study.get_data_bin(corpus), "--user-dir", str(PACKAGE_DIRECTORY)]
        args += ["--task", f"{study.task}_perturb"]
        if corpus.source and corpus.target:
            args += ["-s", corpus.source, "-t", corpus.target]
        else:
            args += ["--criterion", "classification"]
        args += [*to_args(self.setting.flags), "--seed", str(self.seed)]
        args += ["--save-dir", str(self.save_dir), "--log-format", "json"]
        args += ["--distributed-world-size", str(study.processes)]
        if study.keep_checkpoints == "all":
            return args
        if study.average:
            return [*args, "--keep-last-epochs", str(study.average)]
        return [*args, "--no-epoch-checkpoints"]

    def format_train_command(self) -> str:
        """Return the `fairseq-train` command, quoted for a shell."""
        return shlex.join(["fairseq-train", *self.build_train_args()])

    def read_training(self) -> TrainingResult | None:
        """Return the result of training, or None if training has not ended."""
        return _read_optional_record(self.training_file, TrainingResult)

    def read_submission(self) -> Submission | None:
        """Return the most recent job, or None if the run was never submitted."""
        return _read_optional_record(self.submission_file, Submission)

    def read_attempts(self) -> list[Attempt]:
        """Return the recorded starts of training, without any line whose write was interrupted."""
        attempts = []
        lines = self.attempts_file.read_bytes().splitlines() if self.attempts_file.exists() else []
        for line in lines:
            with suppress(ValueError):
                attempts.append(Attempt.model_validate_json(line))
        return attempts

    def read_corrupted_outputs(self) -> CorruptedOutputs | None:
        """Return the translations of the corrupted source, or None if there are none."""
        path = self.robustness_file
        return _read_optional_record(path, CorruptedOutputs) if path else None

    def read_valid_scores(self) -> dict[str, float]:
        """Return the validation score of each metric. The result is empty before scoring."""
        record = _read_optional_record(self.scores_file, ValidationScores)
        return record.scores if record else {}

    def read_curve(self) -> list[ValidationPoint]:
        """Return the validations so far, in order of updates."""
        if training := self.read_training():
            return training.curve
        if self.validations_file.exists():
            # The text after the last newline is a line whose write is incomplete.
            records = self.validations_file.read_text(encoding="utf-8").split("\n")[:-1]
        else:
            # Earlier releases recorded the validations of an unfinished run only in its log.
            records = self._search_legacy_log(r"\| valid \| (\{.*\})$")
        # A resumed run repeats the validations since its last checkpoint. The latest one counts.
        points = {point["num_updates"]: point for point in map(_parse_validation_point, records)}
        return [points[update] for update in sorted(points)]

    def get_best_loss(self) -> float:
        """Return the lowest finite validation loss, or infinity if training has not ended."""
        training = self.read_training()
        losses = [point["loss"] for point in training.curve] if training else []
        return min(filter(math.isfinite, losses), default=math.inf)

    def get_averaged_count(self) -> int | None:
        """Return the number of averaged checkpoints, or None if there is no average or record."""
        training = self.read_training()
        if not self.study.average or training is None:
            return None
        if training.averaged_count:
            return training.averaged_count
        # Format 1 recorded the checkpoints only in the logged command.
        commands = self._search_legacy_log(r"^fairseq-cwr export .*")
        return len(re.findall(r"checkpoint\d+\.pt", commands[-1])) if commands else None

    def has_diverged(self) -> bool:
        """Return whether training ended with a non-finite loss or gradient."""
        training = self.read_training()
        return training is not None and training.diverged

    def is_done(self) -> bool:
        """Return whether the run is scorable and has any required translations of corruptions."""
        path = self.robustness_file
        return self.is_scorable() and (path is None or path.exists())

    def is_scorable(self) -> bool:
        """Return whether the validation scores and any required test output exist."""
        return self.scores_file.exists() and (
            not self.test or self.get_output_path("test").exists()
        )

    def is_finished(self) -> bool:
        """Return whether the run is done or has diverged, and so needs no further attempt."""
        return self.is_done() or self.has_diverged()

    def make_lock(self) -> BaseFileLock:
        """Return the lock that the run's worker holds. The OS releases it if the worker dies."""
        return FileLock(self.directory / ".lock")

    def is_running(self) -> bool:
        """Return whether a worker holds the run's lock."""
        if not self.submission_file.exists():
            return False
        try:
            with self.make_lock().acquire(blocking=False):
                return False
        except Timeout:
            return True

    def get_state(self) -> str:
        """Return "done", "diverged", "running", "failed" or "waiting"."""
        if self.is_finished():
            return "done" if self.is_done() else "diverged"
        if self.is_running():
            return "running"
        return "failed" if self.failure_file.exists() else "waiting"

    def _search_legacy_log(self, pattern: str) -> list[str]:
        if not self.log_file.exists():
            return []
        text = self.log_file.read_text(encoding="utf-8", errors="replace")
        return re.findall(pattern, text, re.MULTILINE)


@contextmanager
def record_validations(run: Run) -> Iterator[None]:
    """Append to `run.validations_file` the statistics of each validation in this process."""
    # Rewriting the file drops an incomplete last line, and migrates a run from an earlier release.
    lines = [json.dumps(point) + "\n" for point in run.read_curve()]
    write_text_atomically(run.validations_file, "".join(lines))
    with closing(_ValidationHandler(run.validations_file)) as handler:
        logging.root.addHandler(handler)
        try:
            yield
        finally:
            logging.root.removeHandler(handler)


class _ValidationHandler(logging.Handler):
    """Receives the JSON objects that fairseq's progress bar logs under the subset's name."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    @override
    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "valid" and (message := record.getMessage()).startswith("{"):
            with self._path.open("a", encoding="utf-8") as stream:
                stream.write(json.dumps(_parse_validation_point(message)) + "\n")


def _parse_validation_point(record: str) -> ValidationPoint:
    """Parse a JSON object of statistics. fairseq's have prefixed keys and string values."""
    return {key.removeprefix("valid_"): float(value) for key, value in json.loads(record).items()}


def _read_optional_record[Record: BaseModel](path: Path, schema: type[Record]) -> Record | None:
    try:
        return schema.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        raise InputError(f"{path} is damaged. Delete its directory to repeat the run.") from None
