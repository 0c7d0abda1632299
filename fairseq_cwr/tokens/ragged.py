"""Variable-length integer sequences in one flat array."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike, NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


def concatenate_ranges(starts: Ints, lengths: Ints) -> Ints:
    """Return the concatenation of `arange(start, start + length)` for each pair."""
    shifts = starts - (np.cumsum(lengths) - lengths)
    indices: Ints = np.repeat(shifts, lengths) + np.arange(lengths.sum())
    return indices


@dataclass(frozen=True)
class Ragged:
    """A ragged array: the concatenated `values` of all rows, and the rows' `lengths`."""

    values: Ints
    lengths: Ints

    @classmethod
    def from_code_points(cls, texts: Sequence[str]) -> Ragged:
        """Return one row of Unicode code points for each text."""
        encoded = "".join(texts).encode("utf-32-le", "surrogatepass")
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        return cls(np.frombuffer(encoded, "<u4").astype(np.int64), lengths)

    @classmethod
    def from_blocks(
        cls, blocks: Iterable[Ragged], dtype: DTypeLike, length_dtype: DTypeLike = np.int64
    ) -> Ragged:
        """Return the rows of `blocks`, with `dtype` values and signed `length_dtype` lengths."""
        # A bytearray grows in place; `np.concatenate` would double the peak memory.
        values, lengths = bytearray(), bytearray()
        for block in blocks:
            values += block.values.astype(dtype).data
            lengths += block.lengths.astype(length_dtype).data
        return cls(np.frombuffer(values, dtype), np.frombuffer(lengths, length_dtype))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def ends(self) -> Ints:
        """Each row's exclusive end offset in `values`."""
        return np.cumsum(self.lengths)

    @cached_property
    def starts(self) -> Ints:
        """Each row's offset in `values`. `take` and `iter_blocks` avoid it to save memory."""
        return self.ends - self.lengths

    def tolist(self) -> list[list[int]]:
        """Return the rows as lists."""
        values = self.values.tolist()
        return [values[start:end] for start, end in pairwise([0, *self.ends.tolist()])]

    def take(self, row_indices: Ints) -> Ragged:
        """Return the rows at `row_indices`."""
        lengths = self.lengths[row_indices].astype(np.int64, copy=False)
        starts = self.ends[row_indices] - lengths
        return Ragged(self.values[concatenate_ranges(starts, lengths)], lengths)

    def to_padded(self, pad_id: int, multiple: int, on_left: bool) -> Ints:
        """Return the rows as an array, padded to the smallest width that `multiple` divides."""
        width = math.ceil(self.lengths.max() / multiple) * multiple
        columns = np.arange(width)[::-1] if on_left else np.arange(width)
        padded = np.full((len(self), width), pad_id)
        padded[columns < self.lengths[:, None]] = self.values
        return padded

    def concatenate_rows(self, index_groups: Ragged) -> Ragged:
        """Return, for each non-empty group of row indices, the concatenation of those rows."""
        rows = self.take(index_groups.values)
        return Ragged(rows.values, np.add.reduceat(rows.lengths, index_groups.starts))

    def iter_blocks(self, block_size: int) -> Iterator[Ragged]:
        """Yield consecutive blocks of complete rows, each with about `block_size` values."""
        offsets = np.arange(block_size, len(self.values), block_size)
        boundaries = np.searchsorted(self.ends, offsets) + 1
        for start, stop in pairwise(np.unique([0, *boundaries, len(self)])):
            values = self.values[self.ends[start] - self.lengths[start] : self.ends[stop - 1]]
            yield Ragged(values, self.lengths[start:stop])


class CompactRagged:
    """Stores a `Ragged` of non-negative values in 16 bits each, and larger values separately."""

    _ESCAPE = np.iinfo(np.uint16).max

    def __init__(self, rows: Ragged) -> None:
        self._values = np.minimum(rows.values, self._ESCAPE).astype(np.uint16)
        self._large_values = _narrow_dtype(rows.values[self._values == self._ESCAPE])
        self._lengths = _narrow_dtype(rows.lengths)

    def expand_rows(self) -> Ragged:
        """Return the stored rows."""
        values = self._values.astype(np.int64)
        values[self._values == self._ESCAPE] = self._large_values
        return Ragged(values, self._lengths.astype(np.int64))


def _narrow_dtype(values: Ints) -> NDArray[np.unsignedinteger]:
    return values.astype(np.min_scalar_type(values.max(initial=0)))
