"""The result types of `compare`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from fairseq_cwr.scoring.metrics import Metric


class Interval(NamedTuple):
    """A confidence interval."""

    low: float
    high: float


@dataclass(frozen=True)
class Difference:
    """The test of one system against the baseline, under one metric.

    Attributes:
        delta: The system's score minus the baseline's.
        interval: The confidence interval of `delta`.
        p_value: The two-sided p-value.
        p_holm: `p_value` adjusted for the number of systems tested against the baseline.
        wins: The fraction of resampled test sets on which the system is strictly better (Koehn).
        significant: Whether `p_holm` is at most alpha, in either direction.
        improved: Whether the system is better than the baseline.
        test: "bootstrap", "randomisation", "mcnemar" or "bootstrap+seeds".
    """

    delta: float
    interval: Interval
    p_value: float
    p_holm: float
    wins: float
    significant: bool
    improved: bool
    test: str

    @property
    def significant_gain(self) -> bool:
        """Whether the system is significantly better than the baseline."""
        return self.significant and self.improved


@dataclass(frozen=True)
class Score:
    """The result of one system under one metric.

    `render_json` writes `{"systems": [{"name": ..., "bleu": {...}}, ...]}` and the other attributes
    of `Comparison`. Each metric has `score`, `interval`, `runs` and `spread`, and, null for the
    baseline, `delta`, `delta_interval`, `p_value`, `p_holm`, `wins`, `significant`, `improved` and
    `test`.

    Attributes:
        score: The mean of `runs`.
        interval: The confidence interval of `score`.
        runs: The score of each run.
        spread: The sample standard deviation of `runs`, or None for a single run.
        difference: The test against the baseline, or None for the baseline itself.
    """

    score: float
    interval: Interval
    runs: tuple[float, ...]
    spread: float | None
    difference: Difference | None


@dataclass(frozen=True)
class SystemResult:
    """The name of one system, and its scores by metric key."""

    name: str
    scores: Mapping[str, Score]


@dataclass(frozen=True)
class Comparison:
    """The results of all systems. `comparison[name]` returns one `SystemResult`.

    Attributes:
        systems: The result of each system, baseline first.
        metrics: The metrics that were computed.
        signatures: The settings of each metric, by metric key.
        lines: The number of lines in the test set.
        resamples: The number of resampled test sets.
        seed: The random seed for resampling.
        alpha: The significance level. Intervals have coverage 1 - `alpha`.
        warnings: Messages about the inputs and the reliability of the tests.
    """

    systems: tuple[SystemResult, ...]
    metrics: tuple[Metric, ...]
    signatures: Mapping[str, str]
    lines: int
    resamples: int
    seed: int
    alpha: float
    warnings: tuple[str, ...]

    def __getitem__(self, name: str) -> SystemResult:
        return {system.name: system for system in self.systems}[name]

    def get_scores(self, metric: Metric) -> dict[str, Score]:
        """Return the scores under `metric` by system name, baseline first."""
        return {system.name: system.scores[metric.key] for system in self.systems}

    def find_best_systems(self, metric: Metric) -> set[str]:
        """Return the names of the best systems, comparing scores at the displayed precision."""
        rounded_scores = {
            name: metric.sign * round(score.score, metric.decimals)
            for name, score in self.get_scores(metric).items()
        }
        best_score = max(rounded_scores.values())
        return {name for name, value in rounded_scores.items() if value == best_score}
