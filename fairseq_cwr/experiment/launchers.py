"""Submit jobs to the local machine or to a Slurm cluster."""

import logging
import os
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, override

import submitit

from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment.config import ResourceConfig
from fairseq_cwr.experiment.run import Run, Submission
from fairseq_cwr.experiment.worker import WORKER

logger = logging.getLogger(__name__)

#: submitit's local executor requires a timeout. This one is never reached.
_LOCAL_TIMEOUT_MINUTES = 10**7


class Launcher(ABC):
    """The interface to a job scheduler."""

    max_jobs: int
    poll_interval_seconds: float

    @abstractmethod
    def submit_run(self, run: Run, active_submissions: list[Submission]) -> Submission:
        """Start a job for `run`, on resources that `active_submissions` do not use."""

    @abstractmethod
    def get_active_job_ids(self) -> set[str]:
        """Return the ids of the jobs that are known to be queued or running."""

    @abstractmethod
    def cancel_jobs(self, submissions: list[Submission]) -> None:
        """Cancel those of `submissions` that this launcher controls."""


class LocalLauncher(Launcher):
    """Runs jobs on this machine. By default, as many as fit its GPUs, or else its cores."""

    poll_interval_seconds = 0.2

    def __init__(self, resources: ResourceConfig, log_directory: Path) -> None:
        self._resources, self._log_directory = resources, log_directory
        self._gpus = _get_visible_gpus()
        if 0 < len(self._gpus) < resources.processes:
            raise InputError(
                f"`processes: {resources.processes}` exceeds the number of visible GPUs, "
                f"{len(self._gpus)}. Reduce it."
            )
        max_processes = len(self._gpus) or (os.process_cpu_count() or 1) // resources.threads
        self.max_jobs = resources.jobs or max(max_processes // resources.processes, 1)
        self._jobs: dict[str, submitit.Job[None]] = {}

    @override
    def submit_run(self, run: Run, active_submissions: list[Submission]) -> Submission:
        slot = min(set(range(self.max_jobs)) - {active.slot for active in active_submissions})
        world_size, gpus = self._resources.processes, self._gpus
        indices = range(slot * world_size, (slot + 1) * world_size)
        job_gpus = [gpus[index % len(gpus)] for index in indices] if gpus else []
        executor = submitit.LocalExecutor(self._log_directory)
        executor.update_parameters(timeout_min=_LOCAL_TIMEOUT_MINUTES, stderr_to_stdout=True)
        environment = _build_environment(self._resources)
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(job_gpus)
        # submitit's controller inherits standard error, and prints a traceback when cancelled.
        with _redirect_stderr(self._log_directory / "controller.log"):
            job = executor.submit(WORKER, run, environment)
        self._jobs[job.job_id] = job
        return Submission(job_id=job.job_id, slot=slot)

    @override
    def get_active_job_ids(self) -> set[str]:
        self._jobs = {job_id: job for job_id, job in self._jobs.items() if not job.done()}
        return set(self._jobs)

    @override
    def cancel_jobs(self, submissions: list[Submission]) -> None:
        for job in self._jobs.values():
            job.cancel()


class SlurmLauncher(Launcher):
    """Submits each run as one Slurm job."""

    poll_interval_seconds = 10

    def __init__(self, resources: ResourceConfig, log_directory: Path) -> None:
        if not shutil.which("srun"):
            raise InputError(
                "`resources.slurm` is set, but srun is not on PATH. Remove the key, or start the "
                "study on a login node."
            )
        self._resources, self.max_jobs = resources, resources.jobs or 100
        self._executor = submitit.SlurmExecutor(log_directory, max_num_timeout=20)
        self._active_job_ids: set[str] = set()
        defaults = {
            "job_name": "fairseq-cwr",
            "time": 24 * 60,
            "cpus_per_task": resources.processes * resources.threads,
            "stderr_to_stdout": True,
        }
        options = {key: _parse_scalar(value) for key, value in (resources.slurm or {}).items()}
        self._executor.update_parameters(**defaults | options)

    @override
    def submit_run(self, run: Run, active_submissions: list[Submission]) -> Submission:
        try:
            job = self._executor.submit(WORKER, run, _build_environment(self._resources))
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm rejected a job: {' '.join(str(error).split())}") from None
        self._active_job_ids.add(job.job_id)
        return Submission(job_id=job.job_id, slot=None)

    @override
    def get_active_job_ids(self) -> set[str]:
        # submitit would query sacct, which returns nothing on a cluster without accounting.
        command = ["squeue", "--me", "--noheader", "--format", "%i"]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            logger.warning("squeue failed, and will be retried: %s", result.stderr.strip())
        else:
            self._active_job_ids = set(result.stdout.split())
        return self._active_job_ids

    @override
    def cancel_jobs(self, submissions: list[Submission]) -> None:
        if job_ids := [submission.job_id for submission in submissions if submission.slot is None]:
            subprocess.run(["scancel", *job_ids])


def make_launcher(resources: ResourceConfig, log_directory: Path) -> Launcher:
    """Return the launcher that `resources` selects."""
    return (LocalLauncher if resources.slurm is None else SlurmLauncher)(resources, log_directory)


@contextmanager
def _redirect_stderr(path: Path) -> Iterator[None]:
    """Append file descriptor 2 to `path`, for the child processes that start in the block."""
    original_descriptor = os.dup(2)
    try:
        with path.open("ab") as log:
            os.dup2(log.fileno(), 2)
        yield
    finally:
        os.dup2(original_descriptor, 2)
        os.close(original_descriptor)


def _build_environment(resources: ResourceConfig) -> dict[str, str]:
    # Floating-point sums on the CPU depend on the thread count, so it must not vary by machine.
    return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(resources.threads))


def _get_visible_gpus() -> list[str]:
    import torch

    count, devices = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return devices.split(",")[:count] if devices else list(map(str, range(count)))


def _parse_scalar(value: Any) -> Any:
    """Convert an integer or boolean that `read_yaml` left as a string."""
    if not isinstance(value, str):
        return value
    return int(value) if value.isdecimal() else {"true": True, "false": False}.get(value, value)
