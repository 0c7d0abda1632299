"""Classification scores against scikit-learn, and McNemar's test against SciPy."""

from itertools import product

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef

from fairseq_cwr.errors import InputError
from fairseq_cwr.scoring import compare, label_scores
from fairseq_cwr.scoring.significance import compute_mcnemar_p

METRIC_KEYS = ["accuracy", "macro-f1", "mcc"]
CLASSES = np.array(["anger", "joy", "very sad", "rare"])
ACTUAL = np.random.default_rng(0).choice(CLASSES, size=300, p=[0.5, 0.3, 0.19, 0.01])


def predict_labels(error_rate, seed):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(300) < error_rate, rng.choice(CLASSES, size=300), ACTUAL)


def compute_expected_scores(actual, predicted):
    macro_f1 = f1_score(actual, predicted, average="macro")
    return accuracy_score(actual, predicted), macro_f1, matthews_corrcoef(actual, predicted)


@pytest.mark.filterwarnings("ignore:A single label")
@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=1, max_size=30))
@example([(1, 1), (1, 1)])
def test_label_scores_match_scikit_learn(pairs):
    actual, predicted = zip(*pairs, strict=True)
    confusion = np.zeros((6, 6), dtype=np.int64)
    np.add.at(confusion, (actual, predicted), 1)
    expected = pytest.approx(compute_expected_scores(actual, predicted), abs=1e-12)
    assert label_scores(confusion) == expected
    assert label_scores(confusion * 10**9) == expected


def test_label_scores_are_zero_for_empty_matrix_and_reject_non_square_matrix():
    assert label_scores(np.zeros((3, 3))) == (0, 0, 0)
    with pytest.raises(InputError, match="square"):
        label_scores(np.ones((2, 3)))


@given(st.integers(0, 400), st.integers(1, 400))
def test_mcnemar_p_matches_exact_binomial_test(only_first, only_second):
    counts = [only_first, only_second, 5, 7]
    first = np.repeat([True, False, True, False], counts)
    second = np.repeat([False, True, True, False], counts)
    expected = binomtest(only_first, only_first + only_second).pvalue
    assert compute_mcnemar_p(first, second) == pytest.approx(expected, rel=1e-10, abs=0)


def test_compare_matches_scikit_learn_and_mcnemar_for_single_runs():
    first, second = predict_labels(0.4, 1), predict_labels(0.25, 2)
    systems = {"first": [first], "second": [second], "same": [first]}
    result = compare(systems, [ACTUAL], metrics=METRIC_KEYS, resamples=100)
    scores = [result["second"].scores[key] for key in METRIC_KEYS]
    assert [score.score for score in scores] == pytest.approx(
        compute_expected_scores(ACTUAL, second)
    )
    is_discordant = (first == ACTUAL) != (second == ACTUAL)
    expected = binomtest(np.sum(is_discordant & (first == ACTUAL)), is_discordant.sum()).pvalue
    assert scores[0].difference.p_value == pytest.approx(expected)
    assert result["same"].scores["mcc"].difference.p_value == 1


def test_compare_selects_test_for_each_pair_of_systems():
    runs = [predict_labels(0.1, seed) for seed in (2, 3, 4)]
    systems = {"base": [predict_labels(0.6, 1)], "three": runs, "one": runs[:1]}
    result = compare(systems, [ACTUAL], metrics="mcc", resamples=500)
    three, one = (result[name].scores["mcc"] for name in ("three", "one"))
    assert three.runs == pytest.approx([matthews_corrcoef(ACTUAL, run) for run in runs])
    assert (three.difference.test, one.difference.test) == ("bootstrap+seeds", "randomisation")
    assert three.difference.significant_gain


def test_macro_f1_and_mcc_match_exact_permutation_test():
    actual, first, second = map(list, ["aaaaaaaaabbb", "aaaaaaaaaaaa", "aaaaaabbbbbb"])
    deltas = []
    for orders in product((1, -1), repeat=6):
        pairs = zip(first[6:], second[6:], strict=True)
        tails = zip(
            *(pair[::order] for pair, order in zip(pairs, orders, strict=True)), strict=True
        )
        scores = [compute_expected_scores(actual, [*first[:6], *tail]) for tail in tails]
        deltas.append(np.abs(np.subtract(*scores)))
    expected = np.mean(np.array(deltas) >= deltas[0] - 1e-9, axis=0)
    result = compare({"first": [first], "second": [second]}, [actual], metrics=METRIC_KEYS)
    p_values = [result["second"].scores[key].difference.p_value for key in METRIC_KEYS]
    assert p_values == pytest.approx(expected, abs=0.02)
    assert p_values[0] == 1 > 0.7 > max(p_values[1:])


def test_compare_ignores_whitespace_around_labels_and_trailing_blank_lines():
    result = compare({"a": [[" x", "y\t", "", " "]]}, [["x", "y"]], metrics="accuracy")
    assert result["a"].scores["accuracy"].score == 1


def test_compare_warns_about_class_missing_from_reference():
    result = compare({"a": [["x", "y", "z"]]}, [["x", "y", "y"]], metrics="accuracy")
    assert "such as 'z', on 1 of 3 lines" in result.warnings[0]


@pytest.mark.parametrize(
    ("predicted", "references", "message"),
    [
        (["0", "1"], [["no", "yes"]], "on 2 of 2 lines"),
        (["no", "Yes"], [["no", "yes"]], "such as 'Yes', on 1 of 2 lines"),
        (["", "yes"], [["no", "yes"]], "line 1, has no label"),
        (["no"], [["no"], ["yes"]], "one reference"),
        (["0"] * 1001, [list(map(str, range(1001)))], "limit is 1000"),
    ],
)
def test_compare_rejects_invalid_labels(predicted, references, message):
    with pytest.raises(InputError, match=message):
        compare({"a": [predicted]}, references, metrics="accuracy")


def test_compare_rejects_labels_under_default_metric():
    with pytest.raises(InputError, match=r"contains labels.*set `metrics`"):
        compare({"first": [predict_labels(0.4, 1)]}, [ACTUAL])
