"""Derive the runs that a study needs from those that have finished.

Settings are selected on validation data only.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from fairseq_cwr.experiment.run import Run
from fairseq_cwr.experiment.study import Entry, Setting, Study
from fairseq_cwr.scoring import METRICS, Metric


@dataclass(frozen=True)
class Search:
    """The hyperparameter search of one system on one corpus."""

    entry: Entry
    #: One run per setting, with the first seed.
    trials: list[Run]
    #: None until every trial has finished, and if all have diverged.
    selected_setting: Setting | None
    #: One run per seed, with the selected setting.
    final_runs: list[Run]

    @property
    def primary_metric(self) -> Metric:
        """The first metric of the corpus."""
        return METRICS[self.trials[0].corpus.metrics[0]]

    def read_valid_scores(self) -> list[float]:
        """Return the validation score of each final run that has one, under `primary_metric`."""
        records = (run.read_valid_scores() for run in self.final_runs)
        return [scores[self.primary_metric.key] for scores in records if scores]

    def iter_runs(self) -> Iterator[Run]:
        """Yield the trials of the other settings, then the final runs."""
        yield from (trial for trial in self.trials if trial.setting is not self.selected_setting)
        yield from self.final_runs

    def is_complete(self) -> bool:
        """Return whether a setting is selected and all its runs are done."""
        return self.selected_setting is not None and all(run.is_done() for run in self.final_runs)


def build_searches(study: Study) -> list[Search]:
    """Return the current state of the search of each entry of `study`."""
    return [_build_search(study, entry) for entry in study.entries]


def _build_search(study: Study, entry: Entry) -> Search:
    trials = [Run(study, entry, setting, entry.seeds[0]) for setting in entry.settings]
    setting = entry.settings[0] if len(trials) == 1 else _select_setting(trials)
    test = entry.test and study.has_test(study.corpora[entry.corpus])
    final_runs = (
        [Run(study, entry, setting, seed, test, is_final=True) for seed in entry.seeds]
        if setting
        else []
    )
    return Search(entry, trials, setting, final_runs)


def _select_setting(trials: list[Run]) -> Setting | None:
    """Return the setting of the best trial, or of the first among equals.

    A failed trial blocks the selection, which would otherwise depend on transient failures.
    """
    if not all(trial.is_finished() for trial in trials):
        return None
    scored_trials = [trial for trial in trials if trial.is_done()]
    return max(scored_trials, key=_get_selection_score).setting if scored_trials else None


def _get_selection_score(run: Run) -> float:
    """Return the validation result of `run`, signed so that higher is better."""
    if run.study.choose_by == "loss":
        return -run.get_best_loss()
    metric = METRICS[run.corpus.metrics[0]]
    return metric.sign * run.read_valid_scores()[metric.key]
