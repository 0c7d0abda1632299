"""Detect pairs whose source and target are swapped.

`DirectionModel` finds a range that is swapped relative to the start of the corpus. A corpus that is
swapped throughout is found only by `_LANGUAGE_MARKERS`.
"""

import re
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fairseq_cwr.corpus.parallel import Pair
from fairseq_cwr.languages import get_base_language

_BIGRAM_COUNT = 256 * 256
_WINDOW_SIZE, _MIN_PAIR_COUNT = 20, 5
_MIN_SWAPPED_FRACTION = 0.8

#: Words or characters that are frequent in one language and rare in the others.
_LANGUAGE_MARKERS = {
    "en": re.compile(r"\b(?:the|and|with|that|this|you)\b", re.IGNORECASE),
    "zh": re.compile("[的了是我们們这這]"),
}
_MIN_MARKER_FRACTION, _MIN_MARKER_RATIO = 0.2, 5


class DirectionModel:
    """A naive Bayes classifier, over byte bigrams, of the two sides of `pairs`."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        source, target = (
            np.bincount(_extract_bigrams(side)[0], minlength=_BIGRAM_COUNT) + 1e-2
            for side in zip(*pairs, strict=True)
        )
        self._log_odds = np.log(source / source.sum()) - np.log(target / target.sum())
        # With one language on both sides, unseen pairs score near 0 and stay within this margin.
        self._margin = abs(np.median(self._compute_scores(pairs))) / 3

    def detect_swapped(self, pairs: Sequence[Pair]) -> NDArray[np.bool_]:
        """Return whether each pair has the opposite direction to the model's pairs."""
        return self._compute_scores(pairs) < -self._margin

    def _compute_scores(self, pairs: Sequence[Pair]) -> NDArray[np.float64]:
        source, target = (
            np.add.reduceat(self._log_odds[bigrams], starts) / np.diff(starts, append=len(bigrams))
            for bigrams, starts in map(_extract_bigrams, zip(*pairs, strict=True))
        )
        return np.asarray(source - target)


def find_swapped_start(is_swapped: NDArray[np.bool_]) -> int | None:
    """Return the index at which the first run of mostly swapped pairs starts, if there is one."""
    if len(is_swapped) < _MIN_PAIR_COUNT:
        return None
    size = min(_WINDOW_SIZE, len(is_swapped))
    fractions = sliding_window_view(is_swapped, size).mean(axis=1)
    starts = np.flatnonzero((fractions >= _MIN_SWAPPED_FRACTION) & is_swapped[: len(fractions)])
    return int(starts[0]) if starts.size else None


def find_swapped_language(pairs: Sequence[Pair], languages: tuple[str, str]) -> str | None:
    """Return the one of `languages` whose markers are on the other side of `pairs`, if any."""
    for side, language in enumerate(languages):
        marker = _LANGUAGE_MARKERS.get(get_base_language(language))
        if marker and len(pairs) >= _MIN_PAIR_COUNT:
            same_side_count, other_side_count = (
                sum(bool(marker.search(pair[index])) for pair in pairs)
                for index in (side, 1 - side)
            )
            if other_side_count >= max(
                _MIN_MARKER_FRACTION * len(pairs), _MIN_MARKER_RATIO * (same_side_count + 1)
            ):
                return language
    return None


def _extract_bigrams(lines: Sequence[str]) -> tuple[NDArray[np.uint16], NDArray[np.intp]]:
    """Return the byte bigram ids of all `lines`, and the index of each line's first bigram."""
    data = np.frombuffer("\n".join(["", *lines, ""]).encode(), np.uint8)
    return data[:-1].astype(np.uint16) << 8 | data[1:], np.flatnonzero(data[:-1] == ord("\n"))
