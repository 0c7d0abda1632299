"""Constant-time sampling of each token's replacement, with Walker's alias method."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairseq_cwr.tokens.ragged import Floats, Ints, Ragged

#: Sampling uses this many low-order bits of a token's random number. Selection uses the rest.
DRAW_BITS = 40
#: The fixed-point precision of a slot's threshold.
SLOT_BITS = 32
_SLOT_MASS = 1 << SLOT_BITS
_DRAW_SHIFT = np.array(DRAW_BITS)
_FRACTION_SHIFT = np.array(DRAW_BITS - SLOT_BITS)
_DRAW_MASK = np.array((1 << DRAW_BITS) - 1)

Ids = NDArray[np.integer[Any]]


class AliasTable:
    """A distribution over replacements for each token id.

    Token x is replaced by an entry of `rows[row_by_token[x]]`, or is unchanged if that index is -1.
    No row may be empty. Entries are uniform unless `log_weights` has one value for each.
    """

    def __init__(self, row_by_token: Ints, rows: Ragged, log_weights: Floats | None = None) -> None:
        # An unchanged token gets a row that holds only itself, so `sample` needs no branch.
        fixed_ids = np.flatnonzero(row_by_token < 0)
        row_by_token = row_by_token.copy()
        row_by_token[fixed_ids] = len(rows) + np.arange(len(fixed_ids))
        rows = Ragged(
            np.append(rows.values, fixed_ids), np.append(rows.lengths, np.ones_like(fixed_ids))
        )
        self._starts, self._counts = rows.starts[row_by_token], rows.lengths[row_by_token]
        # Sampling is memory bound, so the narrowest dtype is the fastest.
        self._entries: Ids = rows.values.astype(np.min_scalar_type(len(row_by_token)))
        self._probabilities: Floats | None = None
        if log_weights is not None:
            log_weights = np.append(log_weights, np.zeros(len(fixed_ids)))
            self._probabilities = _compute_row_softmax(rows, log_weights)
            thresholds, aliases = build_aliases(rows, self._probabilities)
            # The threshold of a full slot overflows uint32: subtract 1, and alias it to itself.
            is_full = thresholds >> SLOT_BITS > 0
            self._thresholds = (thresholds - is_full).astype(np.uint32)
            alias_entries = np.where(is_full, self._entries, self._entries[aliases])
            self._outcomes: Ids = np.stack([self._entries, alias_entries], axis=1).ravel()

    def sample(self, tokens: Ids, bits: Ints) -> Ids:
        """Return a replacement for each of `tokens` (n,), determined by its random `bits` (n,)."""
        # A fixed-point number in [0, count). The integer part is the slot; the fractional part is
        # compared with the slot's threshold.
        scaled = bits & _DRAW_MASK
        scaled *= self._counts.take(tokens)
        slots: Ints = scaled >> _DRAW_SHIFT
        slots += self._starts.take(tokens)
        if self._probabilities is None:
            return self._entries.take(slots)
        scaled >>= _FRACTION_SHIFT
        uses_alias = scaled.astype(np.uint32) >= self._thresholds.take(slots)
        slots += slots
        slots += uses_alias
        return self._outcomes.take(slots)

    def transform_distribution(self, distribution: Floats) -> Floats:
        """Return the replacement's distribution, given the token's. Both are (vocabulary,)."""
        result = np.zeros_like(distribution)
        for token in np.flatnonzero(distribution):
            count = self._counts[token]
            row = slice(self._starts[token], self._starts[token] + count)
            probabilities = 1 / count if self._probabilities is None else self._probabilities[row]
            result[self._entries[row]] += distribution[token] * probabilities
        return result


def build_aliases(rows: Ragged, probabilities: Floats) -> tuple[Ints, Ints]:
    """Return the (thresholds, aliases) of all rows, both shaped like `rows.values`.

    Sampling picks a uniform slot i of a non-empty row, and returns entry i with probability
    `thresholds[i] / 2**SLOT_BITS`, else entry `aliases[i]`.

    The construction is vectorised with two prefix sums: of the deficits of the light entries (mass
    below one slot), and of the surpluses of the heavy ones. A light entry's alias is the heavy
    entry whose surplus interval contains the start of its deficit interval. A heavy entry that
    thereby gives more than its surplus has the next heavy entry as its alias. With integer masses,
    each row's deficit equals its surplus exactly, so no alias crosses a row boundary.
    """
    masses = _quantize_probabilities(rows, probabilities)
    light, heavy = np.flatnonzero(masses < _SLOT_MASS), np.flatnonzero(masses > _SLOT_MASS)
    deficit_offsets = np.concatenate([[0], np.cumsum(_SLOT_MASS - masses[light])])
    surplus_ends = np.cumsum(masses[heavy] - _SLOT_MASS)

    thresholds, aliases = masses, np.arange(len(masses))
    aliases[light] = heavy[np.searchsorted(surplus_ends, deficit_offsets[:-1], side="right")]
    excess = deficit_offsets[np.searchsorted(deficit_offsets, surplus_ends)] - surplus_ends
    thresholds[heavy] = _SLOT_MASS - excess
    aliases[heavy[:-1]] = heavy[1:]
    return thresholds, aliases


def _quantize_probabilities(rows: Ragged, probabilities: Floats) -> Ints:
    """Return integer masses such that a row of n entries sums to exactly n * `_SLOT_MASS`."""
    totals = rows.lengths * _SLOT_MASS
    masses: Ints = np.rint(probabilities * np.repeat(totals, rows.lengths)).astype(np.int64)
    # Add the rounding error to each row's largest entry, where the relative change is smallest.
    is_largest = masses == np.repeat(np.maximum.reduceat(masses, rows.starts), rows.lengths)
    largest = np.flatnonzero(is_largest)
    first_largest = largest[np.searchsorted(largest, rows.starts)]
    masses[first_largest] += totals - np.add.reduceat(masses, rows.starts)
    return masses


def _compute_row_softmax(rows: Ragged, log_weights: Floats) -> Floats:
    row_maxima = np.maximum.reduceat(log_weights, rows.starts)
    weights = np.exp(log_weights - np.repeat(row_maxima, rows.lengths))
    probabilities: Floats = weights / np.repeat(np.add.reduceat(weights, rows.starts), rows.lengths)
    return probabilities
