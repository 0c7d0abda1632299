"""Confidence intervals and significance tests, from resampled segment statistics.

A mean over runs has two sources of error. The bootstrap estimates the one from the test set. There
are too few runs to resample, so the one from the training seeds is drawn from Student's
distribution: a normal error with an uncertain variance, as in Welch's test.

The paired bootstrap (Koehn 2004) draws B test sets with replacement, the same for all systems. With
d the observed difference and d* a resampled one, p = (1 + #{|d* - d| ≥ |d|}) / (B + 1). The
interval is d ± the matching quantile of |d* - d|, so it excludes 0 exactly when that p is at most
alpha. A score's own interval is a percentile interval.

With several runs, d is the difference of the means, and each d* - d gets a seed error:

1. V = s₁²/n₁ + s₂²/n₂, where s² is the variance of a system's n scores, with Welch's degrees of
   freedom df.
2. L is the part of V that is sampling variance over lines, which the bootstrap already counts.
3. The error is ±Z √max(V df / χ² - L, 0), for a standard normal Z and a χ² with df degrees of
   freedom. Without test-set error, this is Welch's test.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from fairseq_cwr.errors import InputError
from fairseq_cwr.scoring.confusion import Floats
from fairseq_cwr.scoring.metrics import Metric
from fairseq_cwr.scoring.results import Difference, Interval, Score
from fairseq_cwr.scoring.segment_statistics import SegmentStatistics

TESTS = ("bootstrap", "randomisation", "mcnemar")
MAX_RESAMPLES = 1_000_000
#: Scores within this distance are equal: they differ only by floating-point rounding.
_TIE_TOLERANCE = 1e-9
_BOOTSTRAP_STREAM, _PERMUTATION_STREAM, _SEED_NOISE_STREAM = range(3)


@dataclass(frozen=True)
class SignificanceConfig:
    """The parameters of a test. `test` applies if both systems have a single run."""

    test: str
    resamples: int
    seed: int
    alpha: float

    def __post_init__(self) -> None:
        if self.test not in TESTS:
            raise InputError(f"`test` must be one of {', '.join(TESTS)}, got {self.test!r}.")
        if not 0 < self.alpha < 1:
            raise InputError(f"`alpha` must be between 0 and 1, got {self.alpha}.")
        if not 1 / self.alpha <= self.resamples <= MAX_RESAMPLES:
            raise InputError(
                f"`resamples` must be from {np.ceil(1 / self.alpha):,.0f} (1 / alpha) "
                f"to {MAX_RESAMPLES:,}, got {self.resamples:,}."
            )
        if self.seed < 0:
            raise InputError(f"`seed` must be at least 0, got {self.seed}.")

    def create_rng(self, stream: int) -> np.random.Generator:
        """Return a new generator, so that no result depends on the other systems compared."""
        return np.random.default_rng([self.seed, stream])


@dataclass(frozen=True)
class RunScores:
    """The scores of one system's runs.

    Attributes:
        observed: The scores on the complete test set, with shape (runs,).
        resampled: The scores on the bootstrap samples, with shape (resamples, runs).
    """

    observed: Floats
    resampled: Floats

    def __len__(self) -> int:
        return len(self.observed)

    @property
    def mean(self) -> float:
        """The mean of the observed scores."""
        return float(self.observed.mean())

    @property
    def variance(self) -> float:
        """The sample variance of the observed scores."""
        return float(self.observed.var(ddof=1))

    @property
    def bootstrap_errors(self) -> Floats:
        """Each bootstrap sample's mean minus the observed mean, with shape (resamples,)."""
        means: Floats = self.resampled.mean(axis=1)
        return means - self.mean

    @property
    def sampling_variance(self) -> float:
        """The part of `variance` that is due to the choice of test lines."""
        return float((self.resampled - self.observed).var(axis=1, ddof=1).mean())


class SignificanceTester:
    """Tests each system against the baseline under one metric, on shared resamples.

    Args:
        metric: The metric of `statistics`.
        statistics: The statistics of all runs, ordered by system.
        run_counts: The number of runs of each system, baseline first.
        config: The parameters of the test.
        is_correct: For McNemar's test, whether each label is correct, with shape (runs, lines).
    """

    def __init__(
        self,
        metric: Metric,
        statistics: SegmentStatistics,
        run_counts: Sequence[int],
        config: SignificanceConfig,
        is_correct: NDArray[np.bool_] | None = None,
    ) -> None:
        self._metric, self._config, self._is_correct = metric, config, is_correct
        rng = config.create_rng(_BOOTSTRAP_STREAM)
        resampled = statistics.sample_bootstrap_scores(config.resamples, rng)
        self._run_offsets = [0, *accumulate(run_counts)]
        self._systems = [
            RunScores(statistics.observed_scores[start:stop], resampled[:, start:stop])
            for start, stop in pairwise(self._run_offsets)
        ]
        if config.test == "randomisation" and run_counts[0] == 1 and 1 in run_counts[1:]:
            rng = config.create_rng(_PERMUTATION_STREAM)
            self._permuted_deltas = statistics.sample_permuted_deltas(config.resamples, rng)

    def compute_scores(self) -> list[Score]:
        """Return each system's score, interval and Holm-adjusted test, baseline first."""
        differences = [self._compute_difference(index) for index in range(1, len(self._systems))]
        adjusted_p_values = adjust_holm([difference.p_value for difference in differences])
        adjusted_differences = [
            replace(
                difference,
                p_holm=p_holm,
                significant=difference.significant and p_holm <= self._config.alpha,
            )
            for difference, p_holm in zip(differences, adjusted_p_values, strict=True)
        ]
        return list(map(self._build_score, self._systems, [None, *adjusted_differences]))

    def _build_score(self, runs: RunScores, difference: Difference | None) -> Score:
        rng = self._config.create_rng(_SEED_NOISE_STREAM)
        errors = add_seed_noise(runs.bootstrap_errors, [runs], rng)
        tail = self._config.alpha / 2
        bounds = np.clip(runs.mean + np.quantile(errors, [tail, 1 - tail]), *self._metric.bounds)
        return Score(
            score=runs.mean,
            interval=Interval(*bounds.tolist()),
            runs=tuple(runs.observed.tolist()),
            spread=runs.variance**0.5 if len(runs) > 1 else None,
            difference=difference,
        )

    def _compute_difference(self, system_index: int) -> Difference:
        """Test one system against the baseline, without Holm's adjustment."""
        config, sign = self._config, self._metric.sign
        baseline, system = self._systems[0], self._systems[system_index]
        delta = system.mean - baseline.mean
        bootstrap_errors = system.bootstrap_errors - baseline.bootstrap_errors
        rng = config.create_rng(_SEED_NOISE_STREAM)
        errors = add_seed_noise(bootstrap_errors, [baseline, system], rng)
        test = config.test if len(baseline) == len(system) == 1 else "bootstrap+seeds"
        run_index = self._run_offsets[system_index]
        if test == "mcnemar":
            assert self._is_correct is not None
            p_value = compute_mcnemar_p(self._is_correct[0], self._is_correct[run_index])
        elif test == "randomisation":
            null_deltas = self._permuted_deltas[:, run_index - 1]
            p_value = compute_two_sided_p(delta, null_deltas, config.resamples)
        else:
            p_value = compute_two_sided_p(delta, errors, config.resamples)
        half_width = compute_critical_value(errors, config.resamples, config.alpha)
        return Difference(
            delta=delta,
            interval=Interval(delta - half_width, delta + half_width),
            p_value=p_value,
            p_holm=p_value,
            wins=float(np.mean(sign * (delta + bootstrap_errors) > _TIE_TOLERANCE)),
            significant=p_value <= config.alpha,
            improved=sign * delta > _TIE_TOLERANCE,
            test=test,
        )


def add_seed_noise(
    bootstrap_errors: Floats, systems: Sequence[RunScores], rng: np.random.Generator
) -> Floats:
    """Add seed variance to the errors of one system's mean, or of a difference of two means.

    Args:
        bootstrap_errors: Shape (resamples,).
        systems: The one or two systems that the errors belong to.
        rng: The source of the noise.

    Returns:
        Shape (2 * resamples,), or `bootstrap_errors` if no system's runs differ in score.
    """
    multi_run_systems = [runs for runs in systems if len(runs) > 1]
    if not multi_run_systems:
        return bootstrap_errors
    # A single run has no variance estimate, so it is assigned that of the other system's runs.
    single_run_count = len(systems) - len(multi_run_systems)
    weights = np.array([1 / len(runs) + single_run_count for runs in multi_run_systems])
    components = weights * [runs.variance for runs in multi_run_systems]
    if not components.any():
        return bootstrap_errors
    # The Welch-Satterthwaite equation.
    degrees_of_freedom = components.sum() ** 2 / np.sum(
        components**2 / [len(runs) - 1 for runs in multi_run_systems]
    )
    # Draw the normals first: the number of values that `chisquare` consumes depends on its input.
    normals = rng.standard_normal(len(bootstrap_errors))
    chi_squares = rng.chisquare(degrees_of_freedom, len(bootstrap_errors))
    variances = components.sum() * degrees_of_freedom / chi_squares
    # `bootstrap_errors` already include the sampling variance.
    sampling_variance = weights @ [runs.sampling_variance for runs in multi_run_systems]
    noise = normals * np.sqrt(np.maximum(variances - sampling_variance, 0))
    # Using both signs makes the result independent of which system is the baseline.
    return np.concatenate([bootstrap_errors + noise, bootstrap_errors - noise])


def compute_two_sided_p(delta: float, errors: Floats, resamples: int) -> float:
    """Return (1 + #{|error| ≥ |delta|}) / (resamples + 1).

    If `errors` has k values per resample, each counts 1 / k.
    """
    is_extreme = np.abs(errors) >= abs(delta) - _TIE_TOLERANCE
    extreme_count = np.count_nonzero(is_extreme) * resamples / len(errors)
    return float((1 + extreme_count) / (resamples + 1))


def compute_critical_value(errors: Floats, resamples: int, alpha: float) -> float:
    """Return the value that |delta| must exceed for `compute_two_sided_p` to be at most `alpha`."""
    max_count = int((alpha * (resamples + 1) - 1) * len(errors) / resamples + _TIE_TOLERANCE)
    return float(np.sort(np.abs(errors))[-1 - max_count])


def compute_mcnemar_p(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> float:
    """Return the two-sided p-value of McNemar's exact test.

    `first` and `second` have shape (examples,), and are true where that classifier is correct.
    """
    # Imported here because SciPy takes 0.25 s to import, and text metrics do not need it.
    from scipy.special import betainc

    min_count, max_count = sorted(map(np.count_nonzero, (first & ~second, second & ~first)))
    if max_count - min_count <= 1:
        return 1.0
    return float(2 * betainc(max_count, min_count + 1, 0.5))  # Twice the binomial lower tail.


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's step-down adjustment, preserving the order of `p_values`."""
    order = np.argsort(p_values)
    scaled = np.take(p_values, order) * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return [float(p) for p in adjusted]
