"""The assignment of sentence pairs to rows and batches, and the tensors of a packed batch.

A pair's source and target are in the same row of two arrays. Pairs that exceed the standard row
are packed into rows of 2, 4, ... times its length, in batches of proportionally fewer rows.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from fairseq_cwr.tokens.ragged import Ints, Mask, Ragged, concatenate_ranges

#: Row lengths are multiples of this, as vector instructions and CUDA's attention kernels require.
ROW_ALIGNMENT = 8
#: The standard row holds at least this many sentences of mean length, so that it can be filled.
MIN_SENTENCES_PER_ROW = 3
#: The fraction of tokens that may be in sentences longer than the standard row.
MAX_OVERFLOW_FRACTION = 0.03
#: Sentences are packed in independent chunks of this size. Larger chunks fill the rows better.
CHUNK_SIZE = 1024
_CHUNKS_PER_PASS = 256


class RowShape(NamedTuple):
    """The shape of one view of a batch."""

    row_count: int
    source_length: int
    target_length: int

    @classmethod
    def from_lengths(cls, lengths: Ints, max_tokens: int) -> Self:
        """Choose the standard shape for sentence pairs of `lengths` (2, pairs).

        Rows are as short as the sentences allow, because attention is quadratic in their length.
        The two lengths have the ratio of the corpus, so that both sides fill at the same rate.
        """
        means = lengths.mean(1)
        relative_lengths = (lengths / means[:, None]).max(0)
        bound = np.quantile(
            relative_lengths,
            1 - MAX_OVERFLOW_FRACTION,
            weights=lengths.sum(0),
            method="inverted_cdf",
        )
        width = min(max(bound, MIN_SENTENCES_PER_ROW) * means.max(), max_tokens)
        width = math.ceil(width / ROW_ALIGNMENT) * ROW_ALIGNMENT
        multiples = np.rint(width * means / means.max() / ROW_ALIGNMENT).clip(min=1).astype(int)
        return cls(max(1, max_tokens // width), *(multiples * ROW_ALIGNMENT).tolist())

    def widen(self, factor: int) -> "RowShape":
        """Return the shape with `factor` times the row length, and proportionally fewer rows."""
        row_count = max(1, self.row_count // factor)
        return RowShape(row_count, self.source_length * factor, self.target_length * factor)


class BatchLayout(NamedTuple):
    """The sentences of one batch: `rows` holds the sentence indices of each non-empty row."""

    shape: RowShape
    rows: Ragged


def plan_batches(
    lengths: Ints, indices: Ints, shape: RowShape, generator: np.random.Generator
) -> list[BatchLayout]:
    """Place each of the pairs `indices` of `lengths` (2, len(indices)) in one row of one batch."""
    order = generator.permutation(len(indices))
    overflows = (lengths[:, order] / np.array(shape[1:])[:, None]).max(0)
    exponents = np.ceil(np.log2(np.maximum(overflows, 1))).astype(np.int64)
    layouts = []
    for exponent in np.unique(exponents).tolist():
        selected, wide_shape = order[exponents == exponent], shape.widen(2**exponent)
        row_indices = _assign_rows(lengths[:, selected], np.array(wide_shape[1:]))
        # First-fit decreasing orders rows by sentence length.
        row_indices = generator.permutation(row_indices.max() + 1)[row_indices]
        sizes = np.bincount(row_indices)
        sentences = indices[selected[np.argsort(row_indices, kind="stable")]]
        rows = Ragged(sentences, sizes[sizes > 0])
        # An even split, since a last batch of few rows would give a noisy update.
        batch_count = math.ceil(len(rows) / wide_shape.row_count)
        bounds = np.arange(batch_count + 1) * len(rows) // batch_count
        offsets = np.append(0, rows.ends)
        layouts += [
            BatchLayout(
                wide_shape,
                Ragged(sentences[offsets[start] : offsets[end]], rows.lengths[start:end]),
            )
            for start, end in pairwise(bounds.tolist())
        ]
    return layouts


def _assign_rows(lengths: Ints, capacities: Ints) -> Ints:
    """Return a row index for each pair of `lengths` (2, pairs). Some indices may be unused."""
    pair_count = lengths.shape[1]
    chunk_count = math.ceil(pair_count / CHUNK_SIZE)
    chunk_size = math.ceil(pair_count / chunk_count)
    padded = np.zeros((2, chunk_count * chunk_size), np.int32)
    padded[:, :pair_count] = lengths
    chunks = padded.reshape(2, chunk_count, chunk_size)
    rows = [
        _pack_chunks(chunks[:, start : start + _CHUNKS_PER_PASS], capacities)
        for start in range(0, chunk_count, _CHUNKS_PER_PASS)
    ]
    row_indices: Ints = np.concatenate(rows) + chunk_size * np.arange(chunk_count)[:, None]
    return row_indices.ravel()[:pair_count]


def _pack_chunks(lengths: Ints, capacities: Ints) -> Ints:
    """Run first-fit decreasing on all chunks of `lengths` (2, chunks, pairs) at once."""
    _, chunk_count, pair_count = lengths.shape
    order = np.argsort(-(lengths / capacities[:, None, None]).max(0), axis=1, kind="stable")
    ordered = np.take_along_axis(lengths, order[None], 2)
    free = np.empty(lengths.shape, np.int32)
    free[:] = capacities[:, None, None]
    chunk_indices, rows, used_count = np.arange(chunk_count), np.empty_like(order), 0
    for rank in range(pair_count):
        fits = free[:, :, : used_count + 1] >= ordered[:, :, rank, None]
        row = (fits[0] & fits[1]).argmax(1)
        free[:, chunk_indices, row] -= ordered[:, :, rank]
        rows[chunk_indices, order[:, rank]] = row
        used_count = max(used_count, row.max() + 1)
    return rows


class PaddedView(NamedTuple):
    """One view of one side of a batch, with a row for each sentence of its layout, in order."""

    tokens: Ints
    #: False on padding.
    mask: Mask
    #: True where the embedding is replaced by zeros.
    is_zeroed: Mask | None = None


class PackedBatch(NamedTuple):
    """A batch in packed rows.

    `source` and `target` are (4, views, rows, length). Their four planes hold each cell's token,
    position in its sentence, segment number (0 on padding), and whether its embedding is zeroed.
    `labels` (rows, length) is common to the views.
    """

    source: Tensor
    target: Tensor
    labels: Tensor

    @property
    def shape(self) -> RowShape:
        """The shape of one view."""
        return RowShape(len(self.labels), self.source.size(3), self.target.size(3))

    def to(self, device: torch.device) -> "PackedBatch":
        """Return the batch on `device`, without blocking the host."""
        return PackedBatch(*(tensor.to(device, non_blocking=True) for tensor in self))

    @classmethod
    def from_padded(
        cls,
        layout: BatchLayout,
        sources: Sequence[PaddedView],
        targets: Sequence[PaddedView],
        labels: Ints,
        pad_id: int,
    ) -> Self:
        """Pack the views of the source and of the decoder's input, and the padded `labels`."""
        shape, label_view = layout.shape, PaddedView(labels, targets[0].mask)
        return cls(
            _pack_views(layout, shape.source_length, sources, pad_id),
            _pack_views(layout, shape.target_length, targets, pad_id),
            _pack_views(layout, shape.target_length, [label_view], pad_id)[0, 0],
        )


def _pack_views(
    layout: BatchLayout, row_length: int, views: Sequence[PaddedView], pad_id: int
) -> Tensor:
    rows, row_count = layout.rows, layout.shape.row_count
    row_indices = np.repeat(np.arange(len(rows)), rows.lengths)
    planes = np.zeros((4, len(views), row_count * row_length), np.int64)
    planes[0] = pad_id
    for index, view in enumerate(views):
        tokens, positions, segments, is_zeroed = planes[:, index]
        lengths = view.mask.sum(1)
        offsets = np.cumsum(lengths) - lengths
        starts = row_indices * row_length + offsets - offsets[rows.starts][row_indices]
        cells = concatenate_ranges(starts, lengths)
        tokens[cells] = view.tokens[view.mask]
        positions[cells] = cells - np.repeat(starts, lengths)
        segments[cells] = np.repeat(np.arange(1, len(lengths) + 1), lengths)
        if view.is_zeroed is not None:
            is_zeroed[cells] = view.is_zeroed[view.mask]
    return torch.from_numpy(planes.reshape(4, len(views), row_count, row_length))
