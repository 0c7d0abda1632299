"""The assignment of sentences to rows, and the packed tensors."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_cwr.packed import layout
from fairseq_cwr.packed.layout import PackedBatch, PaddedView, RowShape, plan_batches
from fairseq_cwr.tokens.ragged import Ragged

pair_lengths = st.lists(
    st.tuples(st.integers(1, 300), st.integers(1, 300)), min_size=1, max_size=60
)


@settings(max_examples=60)
@given(pair_lengths, st.integers(1, 600))
def test_plan_batches_places_each_pair_once_within_capacity(pairs, max_tokens):
    lengths, indices = np.array(pairs).T, 3 * np.arange(len(pairs))
    shape = RowShape.from_lengths(lengths, max_tokens)
    layouts = plan_batches(lengths, indices, shape, np.random.default_rng(0))
    assert sorted(index for batch in layouts for index in batch.rows.values) == indices.tolist()
    for batch in layouts:
        assert 0 < len(batch.rows) <= batch.shape.row_count
        for row in batch.rows.tolist():
            assert (lengths[:, np.array(row) // 3].sum(1) <= batch.shape[1:]).all()


def test_plan_batches_fills_rows_of_one_shape_across_chunks(monkeypatch):
    monkeypatch.setattr(layout, "_CHUNKS_PER_PASS", 2)
    generator = np.random.default_rng(0)
    source_lengths = generator.lognormal(3, 0.6, 5000)
    lengths = np.ceil([source_lengths, source_lengths * generator.normal(1.3, 0.1, 5000)])
    lengths = lengths.astype(np.int64)
    shape = RowShape.from_lengths(lengths, 2048)
    layouts = plan_batches(lengths, np.arange(5000), shape, generator)
    assert sorted(np.concatenate([batch.rows.values for batch in layouts])) == list(range(5000))
    assert np.mean([batch.shape == shape for batch in layouts]) > 0.93
    cell_counts = sum(batch.shape.row_count * np.array(batch.shape[1:]) for batch in layouts)
    assert (lengths.sum(1) / cell_counts > 0.88).all()
    assert shape.row_count * shape.target_length <= 2048


def test_from_padded_builds_tokens_positions_segments_and_zero_mask():
    batch_layout = layout.BatchLayout(RowShape(3, 5, 4), Ragged(np.arange(3), np.array([2, 1])))
    source = np.array([[1, 7, 2], [8, 9, 2], [1, 1, 2]])
    decoder_input, labels = np.array([[2, 5], [2, 1], [2, 6]]), np.array([[5, 2], [2, 1], [6, 2]])
    sources = [PaddedView(source, source != 1, source == 9)]
    batch = PackedBatch.from_padded(
        batch_layout, sources, [PaddedView(decoder_input, labels != 1)], labels, 1
    )
    assert batch.source[:, 0].tolist() == [
        [[7, 2, 8, 9, 2], [2, 1, 1, 1, 1], [1, 1, 1, 1, 1]],
        [[0, 1, 0, 1, 2], [0, 0, 0, 0, 0], [0, 0, 0, 0, 0]],
        [[1, 1, 2, 2, 2], [3, 0, 0, 0, 0], [0, 0, 0, 0, 0]],
        [[0, 0, 0, 1, 0], [0, 0, 0, 0, 0], [0, 0, 0, 0, 0]],
    ]
    assert batch.target[0, 0].tolist() == [[2, 5, 2, 1], [2, 6, 1, 1], [1, 1, 1, 1]]
    assert batch.target[2, 0].tolist() == [[1, 1, 2, 0], [3, 3, 0, 0], [0, 0, 0, 0]]
    assert batch.labels.tolist() == [[5, 2, 2, 1], [6, 2, 1, 1], [1, 1, 1, 1]]
    assert batch.shape == batch_layout.shape
