"""Classification metrics from class counts. They equal scikit-learn's, but need only NumPy.

Each `compute_` function takes three arrays of counts with shape (..., classes): the correct
predictions, all predictions, and the true labels. It returns scores with shape (...).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fairseq_cwr.errors import InputError

Floats = NDArray[np.float64]


class LabelScores(NamedTuple):
    """The classification metrics of one confusion matrix."""

    accuracy: float
    macro_f1: float
    mcc: float


def label_scores(confusion: ArrayLike) -> LabelScores:
    """Compute accuracy, macro-F1 and the Matthews correlation coefficient.

    Args:
        confusion: Shape (classes, classes). Element [i, j] is the number of examples with true
            class i and predicted class j.
    """
    matrix = np.asarray(confusion, dtype=np.float64)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"`confusion` must be a square matrix, got shape {matrix.shape}.")
    counts = matrix.diagonal(), matrix.sum(axis=0), matrix.sum(axis=1)
    formulas = compute_accuracy, compute_macro_f1, compute_mcc
    return LabelScores(*(float(formula(*counts)) for formula in formulas))


def compute_accuracy(correct: Floats, predicted: Floats, actual: Floats) -> Floats:
    """Return the fraction of correct predictions."""
    return _divide_or_zero(correct.sum(axis=-1), actual.sum(axis=-1))


def compute_macro_f1(correct: Floats, predicted: Floats, actual: Floats) -> Floats:
    """Return the mean F1 of the classes that occur in the predictions or the true labels."""
    occurrences = predicted + actual
    f1 = _divide_or_zero(2 * correct, occurrences)
    return _divide_or_zero(f1.sum(axis=-1), np.count_nonzero(occurrences, axis=-1))


def compute_mcc(correct: Floats, predicted: Floats, actual: Floats) -> Floats:
    """Return the multiclass Matthews correlation coefficient."""
    total = actual.sum(axis=-1)
    covariance = correct.sum(axis=-1) * total - (predicted * actual).sum(axis=-1)
    variances = [total**2 - (counts**2).sum(axis=-1) for counts in (predicted, actual)]
    return _divide_or_zero(covariance, np.sqrt(variances[0] * variances[1]))


def _divide_or_zero(numerator: Floats, denominator: ArrayLike) -> Floats:
    """Return the quotient, or 0 where `denominator` is 0."""
    is_defined = np.asarray(denominator) != 0
    quotient: Floats = np.where(is_defined, numerator / np.where(is_defined, denominator, 1), 0.0)
    return quotient
