"""Format the states of a study's runs for the terminal."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence

from fairseq_cwr.experiment.run import Run
from fairseq_cwr.experiment.search import Search, build_searches
from fairseq_cwr.experiment.study import Study
from fairseq_cwr.scoring import METRICS
from fairseq_cwr.terminal import escape_unprintable

_STATE_WIDTH = 9


def list_runs(study: Study, show_commands: bool) -> Iterator[str]:
    """Yield each run's state, followed by its command or by its outcome, and then the totals."""
    searches = build_searches(study)
    for search in searches:
        for run in search.iter_runs():
            state = run.get_state()
            yield _format_line(state, str(run))
            if show_commands:
                yield _format_line("", run.format_train_command())
            elif state != "waiting":
                yield _format_line("", describe_outcome(run))
        corpus, system = search.entry.corpus, search.entry.system
        for seed in _get_pending_seeds(search):
            yield _format_line("waiting", f"{corpus}, {system}, best setting, seed {seed}")
    yield format_state_counts(searches)


def format_state_counts(searches: Sequence[Search]) -> str:
    """Return a summary such as "4 runs: 3 done, 1 failed."."""
    # Systems with equal settings share a run.
    runs = {run.directory: run for search in searches for run in search.iter_runs()}
    counts = Counter(run.get_state() for run in runs.values())
    counts += Counter(waiting=sum(len(_get_pending_seeds(search)) for search in searches))
    summary = ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))
    return f"{counts.total()} {'run' if counts.total() == 1 else 'runs'}: {summary}."


def describe_outcome(run: Run) -> str:
    """Return the scores, error or progress of `run`, followed by the path of its log."""
    state, details = run.get_state(), ""
    if state == "done":
        details = "validation " + ", ".join(
            f"{METRICS[key].title} {score:.{METRICS[key].decimals}f}"
            for key, score in run.read_valid_scores().items()
        )
        if (count := run.get_averaged_count()) and count != run.study.average:
            details += f", average of only {count} of {run.study.average} checkpoints"
    elif state == "diverged" and any(run.save_dir.glob("*.pt")):
        details = f"its checkpoints are in {os.path.relpath(run.save_dir)}"
    elif state == "failed":
        details = run.failure_file.read_text(encoding="utf-8")
    elif state == "running" and (submission := run.read_submission()):
        last_epoch = max((point["epoch"] for point in run.read_curve()), default=0)
        details = f"job {submission.job_id}, validated to epoch {last_epoch:.0f}"
    return f"{details} ({os.path.relpath(run.log_file)})".lstrip()


def _format_line(state: str, text: str) -> str:
    return escape_unprintable(f"{state:{_STATE_WIDTH}}{text}")


def _get_pending_seeds(search: Search) -> list[int]:
    """Return the seeds whose runs cannot start until a setting is selected."""
    if search.selected_setting or all(trial.is_finished() for trial in search.trials):
        return []
    return search.entry.seeds[1:]
