import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fairseq_cwr.tokens.ragged import CompactRagged, Ragged

VALUES = st.integers(0, 2**40) | st.integers(2**16 - 2, 2**16 + 1)


@given(st.lists(st.lists(VALUES)))
def test_compact_ragged_restores_rows(rows):
    values = np.array([value for row in rows for value in row], np.int64)
    lengths = np.array(list(map(len, rows)), np.int64)
    assert CompactRagged(Ragged(values, lengths)).expand_rows().tolist() == rows


def test_compact_ragged_stores_only_large_values_in_more_than_two_bytes():
    values = np.arange(70_000)
    compact = CompactRagged(Ragged(values, np.array([300, 69_700])))
    assert len(pickle.dumps(compact)) < 2.3 * len(values)
    assert compact.expand_rows().lengths.tolist() == [300, 69_700]


def test_take_widens_narrow_lengths():
    rows = Ragged.from_blocks([Ragged(np.arange(5), np.array([2, 3]))], np.uint8, np.int32)
    selected = rows.take(np.array([1, 0]))
    assert selected.tolist() == [[2, 3, 4], [0, 1]]
    assert selected.lengths.dtype == np.int64
