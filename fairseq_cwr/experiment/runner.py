"""Run a study to completion. All state is on disk, so the runner may be killed at any time.

Ctrl-C and SIGTERM stop the jobs. SIGKILL leaves them running, and the next runner waits for them
instead of submitting them again. The study's directory is locked against a second runner.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment.checks import check_commands, check_scoring
from fairseq_cwr.experiment.config import StudyConfig, prefix_errors
from fairseq_cwr.experiment.corpora import prepare_corpus
from fairseq_cwr.experiment.launchers import Launcher, make_launcher
from fairseq_cwr.experiment.run import Run, Submission
from fairseq_cwr.experiment.search import build_searches
from fairseq_cwr.experiment.status import describe_outcome
from fairseq_cwr.experiment.study import STUDY_FILE, Study, write_record
from fairseq_cwr.terminal import escape_unprintable


def run_study(study: Study, config: StudyConfig, on_progress: Callable[[str], None]) -> None:
    """Prepare the corpora and attempt each unfinished run. The next call retries failed runs.

    `on_progress` receives a message for each prepared corpus, and for each job's start and end.
    """
    check_study(study)
    with _lock_study_directory(study.directory):
        study.write()
        for name, corpus in study.corpora.items():
            if not study.get_data_directory(corpus).exists():
                with prefix_errors(f"Corpus {name}"):
                    prepare_corpus(study, corpus, config.corpora[name], on_progress)
        if runs := _list_unfinished_runs(study):
            if study.task == "translation":
                for name, run in {run.entry.corpus: run for run in runs}.items():
                    with prefix_errors(f"Corpus {name}"):
                        check_scoring(run, config.force_scoring)
            launcher = make_launcher(config.resources, study.directory / "jobs")
            _Scheduler(study, launcher, on_progress).run_jobs()


def check_study(study: Study) -> None:
    """Raise `InputError` if an unfinished run of `study` has invalid flags."""
    check_commands(_list_unfinished_runs(study))


class _Scheduler:
    """Submits jobs, up to the launcher's limit, until every run has finished or failed."""

    def __init__(
        self, study: Study, launcher: Launcher, on_progress: Callable[[str], None]
    ) -> None:
        self._study, self._launcher, self._on_progress = study, launcher, on_progress
        # All three are keyed by run directory, since systems with equal settings share a run.
        self._active_jobs: dict[Path, tuple[Run, Submission]] = {}
        #: The runs whose jobs a previous runner submitted.
        self._adopted_runs: set[Path] = set()
        self._failed_runs: set[Path] = set()

    def run_jobs(self) -> None:
        try:
            self._adopt_jobs()
            while self._submit_jobs():
                while not self._collect_ended_jobs():
                    time.sleep(self._launcher.poll_interval_seconds)
        except KeyboardInterrupt:
            self._launcher.cancel_jobs(self._get_submissions())
            raise

    def _adopt_jobs(self) -> None:
        """Track the active jobs of a previous runner."""
        active_ids = self._launcher.get_active_job_ids()
        for run in _list_unfinished_runs(self._study):
            if (job := run.read_submission()) and (job.job_id in active_ids or run.is_running()):
                self._active_jobs[run.directory] = run, job
                self._adopted_runs.add(run.directory)
                self._report_progress(f"still running as job {job.job_id}: {run}")

    def _submit_jobs(self) -> bool:
        """Fill the free job slots, and return whether any job is active."""
        for run in _list_unfinished_runs(self._study):
            is_attempted = run.directory in self._active_jobs or run.directory in self._failed_runs
            if not is_attempted and len(self._active_jobs) < self._launcher.max_jobs:
                run.directory.mkdir(parents=True, exist_ok=True)
                run.failure_file.unlink(missing_ok=True)
                job = self._launcher.submit_run(run, self._get_submissions())
                self._active_jobs[run.directory] = run, job
                write_record(run.submission_file, job)
                self._report_progress(f"started: {run}")
                if run.read_training() is None:
                    self._report_progress(run.format_train_command())
        return bool(self._active_jobs)

    def _collect_ended_jobs(self) -> bool:
        """Record the outcome of each job that has ended, and return whether there was one."""
        active_ids = self._launcher.get_active_job_ids()
        ended_jobs = [
            (run, job)
            for run, job in self._active_jobs.values()
            if job.job_id not in active_ids and not run.is_running()
        ]
        for run, job in ended_jobs:
            del self._active_jobs[run.directory]
            list(run.directory.iterdir())  # Refreshes the NFS client's directory cache.
            # An adopted job may have had fewer steps (no test set, say), so the run is resubmitted.
            if run.directory in self._adopted_runs and not run.is_finished():
                self._adopted_runs.remove(run.directory)
                continue
            if not run.is_finished():
                self._failed_runs.add(run.directory)
                if not run.failure_file.exists():
                    reason = f"Job {job.job_id} was killed, or ran out of memory or time."
                    run.failure_file.write_text(reason, encoding="utf-8")
            self._report_progress(f"{run.get_state()}: {run}: {describe_outcome(run)}")
        return bool(ended_jobs)

    def _get_submissions(self) -> list[Submission]:
        return [job for _, job in self._active_jobs.values()]

    def _report_progress(self, message: str) -> None:
        self._on_progress(escape_unprintable(message))


def _list_unfinished_runs(study: Study) -> list[Run]:
    runs = (run for search in build_searches(study) for run in search.iter_runs())
    return [run for run in runs if not run.is_finished()]


@contextmanager
def _lock_study_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory`, which must be absent, empty or a readable study."""
    if (directory / STUDY_FILE).exists():
        Study.read(directory)
    elif directory.exists() and (not directory.is_dir() or any(directory.glob("[!.]*"))):
        raise InputError(
            f"Output directory {directory} is not empty and has no {STUDY_FILE}. "
            "Pass another --out."
        )
    try:
        lock = FileLock(directory / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another runner holds the lock on {directory}. Pass --status to see its progress."
        ) from None
    with lock:
        yield
