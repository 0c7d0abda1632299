"""p-values and intervals, against direct computations and SciPy."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu import BLEU
from scipy import stats

from fairseq_cwr.scoring import compare
from fairseq_cwr.scoring.significance import (
    RunScores,
    add_seed_noise,
    adjust_holm,
    compute_critical_value,
    compute_two_sided_p,
)
from tests.support.synthetic_outputs import BASELINE, BETTER, REFERENCE, SIMILAR, WORSE, make_output

RUNS = [make_output(REFERENCE, seed=seed) for seed in range(10, 16)]


def compute_difference(
    baseline, system, reference=REFERENCE, metric="bleu", resamples=500, **options
):
    systems = {"baseline": baseline, "system": system}
    result = compare(systems, [reference], metrics=metric, resamples=resamples, **options)
    return result["system"].scores[metric].difference


def compute_bleu(hypotheses, reference):
    return BLEU().corpus_score(hypotheses, [reference]).score


@pytest.mark.parametrize(
    ("baseline", "system", "test"),
    [
        ([BASELINE], [BASELINE], "bootstrap"),
        ([BASELINE], [BASELINE], "randomisation"),
        (RUNS[:3], RUNS[:3][::-1], None),
        ([BASELINE] * 2, [BASELINE] * 3, None),
    ],
)
def test_p_value_is_one_for_identical_outputs(baseline, system, test):
    difference = compute_difference(baseline, system, test=test, force=True)
    assert (difference.p_value, difference.wins, difference.significant, difference.improved) == (
        1,
        0,
        False,
        False,
    )


@pytest.mark.parametrize(
    ("first", "second", "test"),
    [
        ([BASELINE], [SIMILAR], "bootstrap"),
        ([BASELINE], [SIMILAR], "randomisation"),
        (RUNS[:3], RUNS[3:], None),
        (RUNS[:1], RUNS[3:], None),
    ],
)
def test_p_value_is_symmetric_in_systems(first, second, test):
    forward, backward = (
        compute_difference(first, second, test=test),
        compute_difference(second, first, test=test),
    )
    assert 0.01 < forward.p_value == backward.p_value < 1
    assert forward.interval == pytest.approx((-backward.interval.high, -backward.interval.low))
    assert forward.wins + backward.wins == pytest.approx(1)


def test_bootstrap_matches_direct_resampling_of_text():
    reference, first, second = (np.array(lines[:15]) for lines in (REFERENCE, BASELINE, SIMILAR))

    def compute_delta(indices):
        target = reference[indices].tolist()
        return compute_bleu(second[indices].tolist(), target) - compute_bleu(
            first[indices].tolist(), target
        )

    observed = compute_delta(np.arange(15))
    draws = np.random.default_rng([7, 0]).integers(15, size=(99, 15))
    deltas = np.array([compute_delta(indices) for indices in draws])
    difference = compute_difference(
        [first], [second], reference, resamples=99, seed=7, test="bootstrap"
    )
    assert difference.delta == pytest.approx(observed)
    assert difference.p_value == (1 + np.sum(abs(deltas - observed) >= abs(observed))) / 100
    assert difference.wins == np.mean(deltas > 0)
    assert difference.interval.high == pytest.approx(observed + np.sort(abs(deltas - observed))[94])


def test_randomisation_approximates_exact_permutation_test():
    reference, pairs = REFERENCE[:6], list(zip(BASELINE[:6], BETTER[:6], strict=True))
    deltas = []
    for orders in product((1, -1), repeat=6):
        swapped = [pair[::order] for pair, order in zip(pairs, orders, strict=True)]
        first, second = zip(*swapped, strict=True)
        deltas.append(abs(compute_bleu(second, reference) - compute_bleu(first, reference)))
    difference = compute_difference(
        [BASELINE[:6]], [BETTER[:6]], reference, resamples=10_000, test="randomisation"
    )
    assert difference.p_value == pytest.approx(np.mean(np.array(deltas) >= deltas[0]), abs=0.015)


def test_score_interval_matches_scipy_bootstrap():
    correct = np.random.default_rng(0).random(400) < 0.8
    result = compare({"a": [correct.astype(int)]}, [["1"] * 400], metrics="accuracy")
    expected = stats.bootstrap([correct], np.mean, method="percentile", random_state=0)
    interval = result["a"].scores["accuracy"].interval
    assert interval == pytest.approx(tuple(expected.confidence_interval), abs=0.003)


@pytest.mark.parametrize(
    ("first", "second"),
    [([30.0, 30.4, 30.9], [31.0, 31.2, 32.1]), ([30.0, 30.1], [30.2, 30.9, 31.0, 31.8, 32.0])],
)
def test_multi_run_test_matches_welch_without_sampling_variance(first, second):
    systems = [RunScores(np.array(runs), np.tile(runs, (200_000, 1))) for runs in (first, second)]
    errors = add_seed_noise(np.zeros(200_000), systems, np.random.default_rng(0))
    p_value = compute_two_sided_p(np.mean(second) - np.mean(first), errors, 200_000)
    assert p_value == pytest.approx(stats.ttest_ind(first, second, equal_var=False)[1], abs=0.002)


def test_single_against_multi_run_test_matches_student_without_sampling_variance():
    one, several = [31.5], [30.0, 30.4, 30.9]
    systems = [RunScores(np.array(runs), np.tile(runs, (200_000, 1))) for runs in (one, several)]
    errors = add_seed_noise(np.zeros(200_000), systems, np.random.default_rng(0))
    p_value = compute_two_sided_p(one[0] - np.mean(several), errors, 200_000)
    assert p_value == pytest.approx(stats.ttest_ind(one, several)[1], abs=0.003)


def test_multi_run_test_does_not_reject_for_one_outlier_seed():
    assert compute_difference([BASELINE], [BETTER]).significant_gain
    assert not compute_difference(RUNS[:3], [*RUNS[3:5], BETTER]).significant


def test_score_reports_mean_and_std_of_runs():
    score = compare({"a": RUNS[:3]}, [REFERENCE], resamples=100)["a"].scores["bleu"]
    expected = [compute_bleu(run, REFERENCE) for run in RUNS[:3]]
    assert score.runs == pytest.approx(expected)
    assert (score.score, score.spread) == pytest.approx((np.mean(expected), stats.tstd(expected)))


def test_lower_ter_is_a_gain():
    difference = compute_difference([BASELINE[:40]], [BETTER[:40]], REFERENCE[:40], metric="ter")
    assert difference.delta < 0
    assert difference.significant_gain
    assert difference.wins > 0.99


def test_results_depend_on_seed_but_not_on_other_systems():
    pairwise_difference = compute_difference([BASELINE], [SIMILAR])
    systems = {"baseline": [BASELINE], "runs": RUNS[:2], "system": [SIMILAR], "worse": [WORSE]}
    result = compare(systems, [REFERENCE], resamples=500)
    difference = result["system"].scores["bleu"].difference
    assert (difference.p_value, difference.wins) == (
        pairwise_difference.p_value,
        pairwise_difference.wins,
    )
    assert result == compare(systems, [REFERENCE], resamples=500)
    assert (
        compute_difference([BASELINE], [SIMILAR], seed=2).interval != pairwise_difference.interval
    )


def test_significance_uses_holm_adjusted_p():
    systems = {"baseline": [BASELINE], "better": [BETTER], "worse": [WORSE], "same": [BASELINE]}
    result = compare(systems, [REFERENCE], resamples=39)
    difference = result["better"].scores["bleu"].difference
    assert (difference.p_value, difference.p_holm) == pytest.approx((0.025, 0.075))
    assert not difference.significant
    assert "increase `resamples`" in result.warnings[0]


@given(st.lists(st.floats(0, 1), max_size=8))
def test_adjust_holm_matches_definition(p_values):
    def scale_p_value(p):
        return min(1, p * sum(other >= p for other in p_values))

    expected = [max(scale_p_value(other) for other in p_values if other <= p) for p in p_values]
    assert adjust_holm(p_values) == pytest.approx(expected)


@given(st.integers(20, 300), st.integers(1, 2), st.sampled_from([0.05, 0.1, 0.29]))
def test_critical_value_is_threshold_of_significance(resamples, copies, alpha):
    errors = np.random.default_rng(resamples).normal(size=resamples * copies)
    critical_value = compute_critical_value(errors, resamples, alpha)
    assert compute_two_sided_p(critical_value + 1e-7, errors, resamples) <= alpha
    assert compute_two_sided_p(critical_value, errors, resamples) > alpha
