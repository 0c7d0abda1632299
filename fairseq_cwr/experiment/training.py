"""Run `fairseq-train` in the job's process, and record its provenance, curve and model."""

import gc
import logging
import math
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import fairseq
import torch
from fairseq import checkpoint_utils
from fairseq_cli.train import cli_main

import fairseq_cwr.tasks  # noqa: F401  (--user-dir skips a package that is already imported)
from fairseq_cwr.atomic import write_atomically
from fairseq_cwr.errors import InputError, is_divergence_error
from fairseq_cwr.experiment.checksums import PathHasher
from fairseq_cwr.experiment.inference import export_average
from fairseq_cwr.experiment.run import Attempt, Run, TrainingResult, record_validations
from fairseq_cwr.patches.run_record import TRAINING_WEIGHTS

logger = logging.getLogger(__name__)

_RECORDED_PACKAGES = ("fairseq_cwr", "torch", "numpy", "sentencepiece", "sacrebleu")


def train_model(run: Run) -> TrainingResult:
    """Train to the end, from the last checkpoint if there is one, and write `run.model_path`."""
    with _start_other_ranks(run) as args, record_validations(run):
        _record_attempt(run, ["fairseq-train", *args])
        diverged = _call_fairseq_train(args)
    gc.collect()  # Frees the trainer's memory for decoding.

    curve = run.read_curve()
    diverged |= bool(curve) and not math.isfinite(curve[-1]["loss"])
    seconds = 0
    if (last_checkpoint := run.save_dir / "checkpoint_last.pt").exists():
        seconds = _load_checkpoint(last_checkpoint)["extra_state"]["previous_training_time"]
    averaged_count = None
    if run.study.average and not diverged:
        averaged_count = _save_averaged_model(run)
    elif not diverged and not run.model_path.exists():
        _save_best_model(run)
    return TrainingResult(
        diverged=diverged, seconds=seconds, curve=curve, averaged_count=averaged_count
    )


def _record_attempt(run: Run, command: Sequence[str]) -> None:
    uses_gpu = torch.cuda.is_available() and "--cpu" not in command
    shards = run.study.get_data_bin(run.corpus).split(os.pathsep)
    hasher = PathHasher(run.study.root, ignored_paths=[run.study.directory / "runs"])
    versions = {"python": platform.python_version(), "fairseq": fairseq.__version__}
    attempt = Attempt(
        started=datetime.now(UTC),
        command=command,
        directory=run.study.root,
        data_sha256=list(map(hasher.hash_path, shards)),
        versions=versions | {name: version(name) for name in _RECORDED_PACKAGES},
        device=torch.cuda.get_device_name() if uses_gpu else "cpu",
        threads=torch.get_num_threads(),
    )
    with run.attempts_file.open("a", encoding="utf-8") as stream:
        stream.write(attempt.model_dump_json() + "\n")


def _call_fairseq_train(args: list[str]) -> bool:
    """Run fairseq's entry point with `args`, and return whether training diverged."""
    sys.argv = ["fairseq-train", *args]
    logger.info("%s", shlex.join(sys.argv))
    try:
        cli_main()
    except Exception as error:
        if not is_divergence_error(error):
            raise
        logger.info("Training diverged: the gradients are not finite.")
        return True
    except SystemExit as system_exit:
        if system_exit.code:
            raise
    return False


@contextmanager
def _start_other_ranks(run: Run) -> Iterator[list[str]]:
    """Start a process for each rank above 0, and yield the arguments of rank 0."""
    args = run.build_train_args()
    if run.study.processes == 1:
        yield args
        return
    if "--cpu" in args or not torch.cuda.is_available():
        # The config's flags come later, and so override these.
        args[1:1] = ["--ddp-backend", "legacy_ddp", "--distributed-backend", "gloo"]
    with tempfile.TemporaryDirectory() as temp_directory:
        init_method = f"file://{temp_directory}/rendezvous"
        args += ["--distributed-no-spawn", "--distributed-init-method", init_method]
        args_by_rank = [
            [*args, "--distributed-rank", str(rank), "--device-id", str(rank)]
            for rank in range(run.study.processes)
        ]
        processes = [
            subprocess.Popen([sys.executable, "-m", "fairseq_cli.train", *rank_args])
            for rank_args in args_by_rank[1:]
        ]
        try:
            yield args_by_rank[0]
        finally:
            for process in processes:
                process.kill()
                process.wait()


def _save_best_model(run: Run) -> None:
    """Copy the best checkpoint to `run.model_path`, without the state that resuming needs."""
    best_checkpoint = run.save_dir / "checkpoint_best.pt"
    if not best_checkpoint.exists():
        raise InputError("Training ended before its first validation, so it has no best model.")
    state = _load_checkpoint(best_checkpoint)
    state.pop("last_optimizer_state", None)
    state["extra_state"].pop(TRAINING_WEIGHTS, None)
    with write_atomically(run.model_path) as temp_path:
        torch.save(state, temp_path)


def _save_averaged_model(run: Run) -> int:
    """Write the mean of the last epoch checkpoints to `run.model_path`, and return their count."""
    checkpoints = checkpoint_utils.checkpoint_paths(str(run.save_dir))[: run.study.average]
    if not checkpoints:
        raise InputError("Training ended within its first epoch, so there is nothing to average.")
    if not run.model_path.exists():
        export_average(run, list(map(Path, checkpoints)))
    return len(checkpoints)


def _load_checkpoint(path: Path) -> Any:
    return torch.load(path, map_location="cpu")
