import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fairseq_cwr.tokens.alias_table import SLOT_BITS, build_aliases
from fairseq_cwr.tokens.ragged import Ragged

WEIGHTS = st.sampled_from([1.0, 2.0, 1e-30]) | st.floats(1e-9, 1e3)


@given(st.lists(st.lists(WEIGHTS, min_size=1, max_size=12), min_size=1, max_size=8))
def test_build_aliases_reproduces_each_row_distribution(rows):
    lengths = np.array([len(row) for row in rows])
    expected = np.concatenate([np.array(row) / sum(row) for row in rows])

    thresholds, aliases = build_aliases(Ragged(np.arange(len(expected)), lengths), expected)

    row_indices = np.repeat(np.arange(len(rows)), lengths)
    fractions = thresholds / 2**SLOT_BITS
    assert np.all((fractions >= 0) & (fractions <= 1))
    assert np.all((row_indices[aliases] == row_indices) | (fractions == 1))
    masses = fractions + np.bincount(aliases, 1 - fractions, len(expected))
    np.testing.assert_allclose(masses / lengths[row_indices], expected, rtol=0, atol=2e-10)
