"""Detect misaligned lines from the correlation of source and target lengths.

The log lengths of true translations correlate at about 0.9, and those of unrelated lines at
about 0. Windows of low correlation are merged into ranges, and each range is tested for a shift.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fairseq_cwr.tokens.ragged import Ints

Floats = NDArray[np.floating]

_MIN_PAIR_COUNT = 20
_WINDOW_SIZE, _WINDOW_STEP = 50, 25
#: Windows below this correlation are examined.
_LOW_CORRELATION = 0.5
_MAX_SHIFT = 100
#: A shift must raise the correlation by this much, and reach this Fisher z-score.
_MIN_SHIFT_GAIN, _MIN_SHIFT_Z_SCORE = 0.3, 5.0
#: Without a shift, the median window must be below this correlation.
_UNRELATED_CORRELATION = 0.3
#: Below this, the corpus is sorted by length, and its trend would be detected as a shift.
_SORTED_LOG_LENGTH_STD = 0.1
#: Word lists have a low correlation although they are aligned.
_MIN_MEDIAN_LENGTH = 15
#: So have lines of similar length, but their log length ratio varies less than this.
_MIN_LOG_RATIO_STD = 0.32
#: Between the mean difference of standardised lengths when aligned (0.4) and when not (1.1).
_UNRELATED_DIFFERENCE = 0.65


class Misalignment(NamedTuple):
    """The misaligned pairs at indices `start` to `stop`, both approximate."""

    start: int
    stop: int
    #: Source line `i` matches target line `i + shift`. None if no shift restores the correlation.
    shift: int | None


def find_misalignments(source_lengths: Ints, target_lengths: Ints) -> Iterator[Misalignment]:
    """Yield the ranges of pairs whose lengths, in characters, show that they are misaligned."""
    count = len(source_lengths)
    if count < _MIN_PAIR_COUNT or not (source_lengths.any() and target_lengths.any()):
        return
    source, target = _compute_log_lengths(source_lengths), _compute_log_lengths(target_lengths)
    size = min(_WINDOW_SIZE, count)
    starts = np.append(np.arange(0, count - size, _WINDOW_STEP), count - size)
    windows = [sliding_window_view(side, size)[starts] for side in (source, target)]
    correlations = _compute_correlation(*windows)
    stds = np.minimum(*(side.std(axis=1) for side in windows))
    low_windows = np.flatnonzero(correlations < _LOW_CORRELATION)
    if not low_windows.size or not (source.std() and target.std()):
        return
    source, target = ((side - side.mean()) / side.std() for side in (source, target))
    shifted_targets = sliding_window_view(np.pad(target, _MAX_SHIFT, constant_values=np.nan), count)

    for group in np.split(low_windows, np.flatnonzero(np.diff(starts[low_windows]) > size) + 1):
        if np.median(stds[group]) < _SORTED_LOG_LENGTH_STD:
            continue
        start, stop = int(starts[group[0]]), int(starts[group[-1]]) + size
        # The first and the last window can be partly aligned.
        margin = _WINDOW_STEP if len(group) > 1 else 0
        inner = slice(start + margin * (start > 0), stop - margin * (stop < count))
        head = slice(inner.start, min(inner.stop, inner.start + 2 * size))
        shift = _find_shift(source[head], shifted_targets[:, head])
        median_length = max(np.median(side[inner]) for side in (source_lengths, target_lengths))
        ratio_stds = np.subtract(*(side[group] for side in windows)).std(axis=1)
        is_unrelated = (
            np.median(correlations[group]) < _UNRELATED_CORRELATION
            and np.median(ratio_stds) >= _MIN_LOG_RATIO_STD
            and median_length >= _MIN_MEDIAN_LENGTH
        )
        if shift or is_unrelated:
            context = slice(max(start - 2 * size, 0), head.stop)
            shifted_target = shifted_targets[_MAX_SHIFT + shift, context] if shift else None
            offset = _find_change_point(source[context], target[context], shifted_target)
            yield Misalignment(context.start + offset, inner.stop, shift)


def _compute_log_lengths(lengths: Ints) -> Floats:
    """Return the log of `lengths`, clipped so that blank lines and outliers do not dominate."""
    low, high = np.percentile(lengths[lengths > 0], [1, 99])
    return np.asarray(np.log(np.clip(lengths, low, high)), np.float32)


def _compute_correlation(left: Floats, right: Floats) -> Floats:
    """Return Pearson's r along the last axis, without the positions where `right` is NaN."""
    mask = ~np.isnan(right)
    counts = np.maximum(mask.sum(-1, keepdims=True, dtype=np.float32), 1)
    left, right = (np.where(mask, side, 0) for side in (left, right))
    left, right = ((side - side.sum(-1, keepdims=True) / counts) * mask for side in (left, right))
    norms = np.sqrt(np.vecdot(left, left) * np.vecdot(right, right))
    # The minimum maps constant lengths, whose deviations are rounding errors, to 0.
    return np.asarray(np.vecdot(left, right) / np.maximum(norms, 1e-3))


def _find_shift(source: Floats, shifted_targets: Floats) -> int | None:
    """Return the shift that significantly raises the correlation, if there is one.

    `source` has shape (pairs,) and `shifted_targets` (2 * _MAX_SHIFT + 1, pairs). Row
    `_MAX_SHIFT + shift` has the target lengths at that shift.
    """
    correlations = _compute_correlation(source, shifted_targets)
    counts = np.count_nonzero(~np.isnan(shifted_targets), axis=1)
    z_scores = np.arctanh(correlations.clip(-0.99, 0.99)) * np.sqrt(np.maximum(counts - 3, 0))
    best = int(np.argmax(z_scores * (counts >= _MIN_PAIR_COUNT - 1)))
    gain = correlations[best] - correlations[_MAX_SHIFT]
    is_significant = z_scores[best] >= _MIN_SHIFT_Z_SCORE and gain >= _MIN_SHIFT_GAIN
    return best - _MAX_SHIFT if is_significant else None


def _find_change_point(source: Floats, target: Floats, shifted_target: Floats | None) -> int:
    """Return the index from which `source` stops matching `target`: the CUSUM minimum."""
    reference = _UNRELATED_DIFFERENCE if shifted_target is None else abs(source - shifted_target)
    return int(np.argmin(np.nancumsum(np.insert(abs(source - target) - reference, 0, 0))))
