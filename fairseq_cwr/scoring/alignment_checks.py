"""Detect outputs that have the correct line count but are shifted, reordered or truncated.

A weak model's lines also match their references poorly, so each check needs evidence of a specific
defect: lines that match other references, or that are missing from an otherwise good output.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairseq_cwr.scoring.confusion import Floats
from fairseq_cwr.scoring.inputs import Document

Indices = NDArray[np.int64] | slice | int

_HASH_BITS = 10
_BIT_COUNT = 1 << _HASH_BITS
_HASH_MULTIPLIER = np.uint32(0x9E3779B1)
# Longer prefixes would set most of a line's bits.
_MAX_CHARACTERS = 300
_BLOCK_LINE_COUNT = 1000

_OFFSETS = (1, -1, 2, -2, 3, -3)
# The CUSUM test for a shift. Its unit is the standard deviation of chance similarity differences.
_MAX_LINE_EVIDENCE, _DRIFT, _MIN_SHIFT_EVIDENCE = 4, 0.5, 25
_MIN_CHANCE_STD = 0.05

_PROBE_COUNT, _MIN_PROBE_LENGTH, _MIN_DISPLACED_COUNT = 48, 20, 8
# The minimum difference between a probe's highest and second-highest similarity.
_MIN_MATCH_MARGIN = 0.2
# Fluent, varied lines that match their references at chance level (half of the time) are shuffled.
_MIN_FLUENT_SIMILARITY, _MIN_DISTINCT_FRACTION = 0.4, 0.95
_MAX_CHANCE_FRACTION, _MIN_CHANCE_LINE_COUNT = 0.55, 200

# An output is informative if this fraction of its lines match their own reference best.
_MIN_INFORMATIVE_FRACTION = 0.9
_MAX_DEFECT_FRACTION, _MIN_DEFECT_COUNT = 0.01, 8
_MAX_BLANK_BLOCK_PROBABILITY = 1e-4
_MAX_TRUNCATED_LENGTH_RATIO = 0.75
_SENTENCE_END = re.compile(r"""[.!?…;:。！？؟।။។።"'”’»)\]）」』]\s*$""")


class _LineSketches:
    """Each line's hashed UTF-8 4-grams as a bit vector, for a fast similarity in any script."""

    def __init__(self, lines: Sequence[str]) -> None:
        starts = range(0, len(lines), _BLOCK_LINE_COUNT)
        self.bits = np.vstack([_hash_ngrams(lines[i : i + _BLOCK_LINE_COUNT]) for i in starts])
        self.densities = _measure_density(self.bits)

    def correlate(
        self,
        other: "_LineSketches",
        indices: Indices = slice(None),
        other_indices: Indices = slice(None),
    ) -> Floats:
        """Return the correlation of the bits of each pair of lines. The indices broadcast."""
        first, second = self.densities[indices], other.densities[other_indices]
        joint = _measure_density(self.bits[indices] & other.bits[other_indices])
        variances = first * (1 - first) * second * (1 - second)
        correlations: Floats = (joint - first * second) / np.sqrt(np.maximum(variances, 1e-12))
        return correlations


def _hash_ngrams(lines: Sequence[str]) -> NDArray[np.uint64]:
    """Return the packed bit vectors of `lines`, with shape (lines, _BIT_COUNT / 64)."""
    encoded = [line[:_MAX_CHARACTERS].lower().encode(errors="replace") for line in lines]
    text = b"".join(encoded) + bytes(4)
    offsets = np.repeat(
        np.arange(len(lines), dtype=np.uint32) * _BIT_COUNT, list(map(len, encoded))
    )
    indices = np.ndarray(len(offsets), "<u4", text, strides=1)[:-3] * _HASH_MULTIPLIER
    indices >>= 32 - _HASH_BITS
    indices += offsets[:-3]
    bits = np.zeros(len(lines) * _BIT_COUNT, dtype=bool)
    bits[indices[offsets[:-3] == offsets[3:]]] = True  # Only the 4-grams within one line.
    return np.packbits(bits).view(np.uint64).reshape(len(lines), -1)


def _measure_density(bits: NDArray[np.uint64]) -> Floats:
    # `sum` is several times slower over a short last axis.
    counts: NDArray[np.uint16] = np.einsum("...i->...", np.bitwise_count(bits).astype(np.uint16))
    return counts / _BIT_COUNT


class _Match(NamedTuple):
    """A line of a run, and the line of the reference that is most similar to it."""

    index_in_run: int
    index_in_reference: int
    similarity: float
    #: The similarity minus that of the second most similar line.
    margin: float

    @property
    def offset(self) -> int:
        return self.index_in_reference - self.index_in_run


def find_alignment_problems(runs: Sequence[Document], reference: Document) -> Iterator[str]:
    """Yield a message for each run that is shifted, reordered or truncated."""
    sketches = _LineSketches(reference.lines)
    for run in runs:
        checker = _AlignmentChecker(run, reference, sketches)
        checks = (
            checker.find_shift,
            checker.find_missing_lines,
            checker.find_reordering,
            checker.find_truncation,
        )
        if message := next(filter(None, (check() for check in checks)), None):
            yield f"{run.name} {message}."


class _AlignmentChecker:
    """Compares a run with the reference. Each `find_` method describes a defect or returns None."""

    def __init__(self, run: Document, reference: Document, reference_sketches: _LineSketches):
        self._lines, self._reference = run.lines, reference
        self._sketches, self._reference_sketches = _LineSketches(run.lines), reference_sketches
        self._line_count = len(run.lines)
        self._similarities = self._correlate_at(0)
        self._chance_similarities = self._correlate_at(self._line_count // 3)
        self._matches = self._search_reference()

    def find_shift(self) -> str | None:
        """Describe a range of lines that matches the reference at a nonzero offset."""
        differences = self._chance_similarities - self._correlate_at(self._line_count // 2)
        chance_std = max(differences.std(), _MIN_CHANCE_STD)
        offset_counts = Counter(match.offset for match in self._matches)
        segments = {}
        for offset in {*_OFFSETS, *(key for key, count in offset_counts.items() if count > 2)}:
            gains = (self._correlate_at(offset) - self._similarities) / chance_std
            evidence = np.clip(gains, -_MAX_LINE_EVIDENCE, _MAX_LINE_EVIDENCE) - _DRIFT
            segments[offset] = _find_max_segment(evidence)
        offset, (total, start, stop) = max(segments.items(), key=lambda item: item[1])
        if total < _MIN_SHIFT_EVIDENCE:
            return None
        return (
            f"is shifted from about line {start + 1} to line {stop}, where line n matches line "
            f"n{offset:+} of {self._reference.name}: look for a dropped or added line"
        )

    def find_missing_lines(self) -> str | None:
        """Describe lines that are blank, or repeat the previous line, unlike the reference's."""
        is_blank, is_repeated = _mask_blank_and_repeated(self._lines) & ~_mask_blank_and_repeated(
            self._reference.lines
        )
        length, start, stop = _find_max_segment(np.where(is_blank, 1.0, -self._line_count))
        blank_rate = (is_blank.sum() - length + 1) / (self._line_count - length + 2)
        if self._line_count * blank_rate**length < _MAX_BLANK_BLOCK_PROBABILITY:
            return f"is blank from line {start + 1} to line {stop}: translate those lines"
        if defects := self._describe_defects(is_blank | is_repeated):
            return f"is blank or repeats the previous line on {defects}: translate those lines"
        return None

    def find_reordering(self) -> str | None:
        """Describe lines that match other lines of the reference, or match at chance level."""
        problem = f"is not in the order of {self._reference.name}"
        fix = "sort it, or pass the unedited output of fairseq-generate"
        displaced = {
            match.index_in_reference: match.index_in_run
            for match in self._matches
            if match.offset and match.margin > _MIN_MATCH_MARGIN
        }
        if len(displaced) >= _MIN_DISPLACED_COUNT:
            expected, actual = next(iter(displaced.items()))
            return f"{problem}, whose line {expected + 1} matches its line {actual + 1}: {fix}"
        if (
            self._line_count >= _MIN_CHANCE_LINE_COUNT
            and np.mean(self._similarities >= self._chance_similarities) < _MAX_CHANCE_FRACTION
            and len(set(self._lines)) > _MIN_DISTINCT_FRACTION * self._line_count
            and sum(match.similarity for match in self._matches)
            > _MIN_FLUENT_SIMILARITY * _PROBE_COUNT
        ):
            return f"{problem}, or translates another split: {fix}"
        return None

    def find_truncation(self) -> str | None:
        """Describe short lines that lack the final punctuation of their reference."""
        references = self._reference.lines
        max_lengths = _MAX_TRUNCATED_LENGTH_RATIO * _measure_lengths(references)
        is_truncated = _measure_lengths(self._lines) < max_lengths
        for index in np.flatnonzero(is_truncated).tolist():
            has_end = _SENTENCE_END.search(references[index][-8:])
            is_truncated[index] = has_end and not _SENTENCE_END.search(self._lines[index][-8:])
        if defects := self._describe_defects(is_truncated):
            return f"ends in mid-sentence on {defects}: increase the maximum output length"
        return None

    def _search_reference(self) -> list[_Match]:
        """Return the best reference match of the lines least similar to their own reference."""
        candidates = np.flatnonzero(_measure_lengths(self._lines) >= _MIN_PROBE_LENGTH)
        if len(candidates) < _MIN_DISPLACED_COUNT:
            return []
        probes = candidates[np.argsort(self._similarities[candidates], kind="stable")]
        matches = []
        for index in np.sort(probes[:_PROBE_COUNT]).tolist():
            similarities = self._sketches.correlate(self._reference_sketches, index)
            second, best = np.argpartition(similarities, -2)[-2:].tolist()
            margin = similarities[best] - similarities[second]
            matches.append(_Match(index, best, similarities[best], margin))
        return matches

    def _describe_defects(self, is_defective: NDArray[np.bool_]) -> str | None:
        """Describe the defective lines, unless they are rare or the output is uninformative."""
        count = int(is_defective.sum())
        if count < max(_MIN_DEFECT_COUNT, _MAX_DEFECT_FRACTION * self._line_count):
            return None
        matches = (self._similarities > self._chance_similarities)[~is_defective]
        if len(matches) < _PROBE_COUNT or matches.mean() < _MIN_INFORMATIVE_FRACTION:
            return None
        return f"{count} of {self._line_count} lines, first on line {is_defective.argmax() + 1}"

    def _correlate_at(self, offset: int) -> Floats:
        """Return the similarity of each line i to reference line i + `offset`, cyclically."""
        indices = np.roll(np.arange(self._line_count), -offset)
        return self._sketches.correlate(self._reference_sketches, other_indices=indices)


def _find_max_segment(values: Floats) -> tuple[float, int, int]:
    """Return the sum, start and stop of the slice of `values` with the largest sum."""
    sums = np.concatenate([[0], np.cumsum(values)])
    stop = int(np.argmax(sums - np.minimum.accumulate(sums)))
    start = int(np.argmin(sums[: stop + 1]))
    return float(sums[stop] - sums[start]), start, stop


def _mask_blank_and_repeated(lines: Sequence[str]) -> NDArray[np.bool_]:
    """Return shape (2, lines): whether each line is blank, and whether it repeats the previous."""
    is_repeated = [False, *map(str.__eq__, lines, lines[1:])]
    return np.array([[not line.strip() for line in lines], is_repeated])


def _measure_lengths(lines: Sequence[str]) -> NDArray[np.int64]:
    return np.fromiter(map(len, lines), np.int64)
