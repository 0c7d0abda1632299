"""BPE merges with dropout, vectorised over many words.

The algorithm is that of subword-nmt's `apply_bpe.py --dropout`. Each iteration drops every adjacent
pair of a word independently, with new draws. The remaining pair of lowest rank is merged at all of
its remaining positions, from left to right. A word is complete as soon as no pair remains, even if
the next iteration's draws would have kept one.
"""

import numpy as np
from numpy.typing import NDArray

from fairseq_cwr.tokens.ragged import Ints
from fairseq_cwr.tokens.randomness import Bits

Int32s = NDArray[np.int32]

_HASH_MULTIPLIER = np.array(0x9E3779B97F4A7C15, np.uint64)
# The draw for the pair after an offset is `seed * _DRAW_MULTIPLIER ** iteration` modulo 2**64: a
# multiplicative congruential generator, which can jump to any iteration.
_DRAW_MULTIPLIER = np.array(0xF1357AEA2E62A9C5, np.uint64)


class MergeTable:
    """A hash table from pairs of symbol ids to ranks, with linear probing.

    `merges` is (merges, 3): the left, right and resulting symbol id of each rank.
    """

    def __init__(self, merges: Ints) -> None:
        left, right, self._results = merges.T.astype(np.int32, order="C")
        # Two ranks above all others: a pair without a merge, and the last symbol of a word.
        self._no_merge, self._word_end = np.int32(len(merges)), np.int32(len(merges) + 1)
        keys = _encode_pairs(left, right)
        self._keys = np.append(keys, -1)
        # A load factor of at most 1/16 ends nearly all searches at the first slot.
        self._slot_bits = (16 * len(merges)).bit_length()
        self._slots = np.full(2**self._slot_bits + len(merges), self._no_merge)
        for rank, slot in enumerate(self._hash_keys(keys).tolist()):
            while self._slots[slot] != self._no_merge:
                slot += 1
            self._slots[slot] = rank

    def compute_ranks(self, symbols: Int32s, word_ends: Ints) -> Int32s:
        """Return the rank of the pair that starts at each symbol of the concatenated words."""
        ranks = self._find_ranks(symbols, np.roll(symbols, -1))
        ranks[word_ends - 1] = self._word_end
        return ranks

    def merge_symbols(self, symbols: Int32s, ranks: Int32s, bits: Bits, rate: float) -> None:
        """Merge `symbols` in place, with dropout probability `rate`.

        Each resulting symbol is at its last offset. Every other offset becomes negative: it is
        `~iteration` for the iteration that merged it with the next symbol. `ranks` comes from
        `compute_ranks` and is overwritten. `bits` has a random seed for each symbol.
        """
        threshold, iteration = _compute_threshold(rate), 0
        # These, `ranks` and `bits` have one element for each symbol of an incomplete word.
        offsets = np.arange(len(symbols))
        word_indices = np.cumsum(np.roll(ranks == self._word_end, 1))
        while len(offsets):
            is_word_end = ranks == self._word_end
            kept_ranks = np.maximum(ranks, (bits < threshold) * self._no_merge)
            min_ranks = np.full(word_indices[-1] + 1, self._no_merge)
            np.minimum.at(min_ranks, word_indices, kept_ranks)
            selected_ranks = min_ranks[word_indices]
            is_active = selected_ranks < self._no_merge
            left = _remove_overlaps(np.flatnonzero(is_active & (kept_ranks == selected_ranks)))
            previous, right = left - 1, left + 1

            # Both offsets hold the result until the pairs on either side have their new ranks.
            left_offsets = offsets[left]
            symbols[left_offsets] = symbols[offsets[right]] = self._results.take(ranks[left])
            is_first, is_last = is_word_end[previous], is_word_end[right]
            changed = np.concatenate([previous.compress(~is_first), right.compress(~is_last)])
            ranks[changed] = self._find_ranks(
                symbols[offsets[changed]], symbols[offsets[changed + 1]]
            )
            symbols[left_offsets] = ~iteration

            is_active[left] = False
            is_active[right] = ~(is_first & is_last)
            (active,) = is_active.nonzero()
            offsets, ranks, bits = offsets[active], ranks[active], bits[active]
            word_indices = word_indices[active]
            bits *= _DRAW_MULTIPLIER
            iteration += 1

    def _find_ranks(self, left: Int32s, right: Int32s) -> Int32s:
        keys = _encode_pairs(left, right)
        slots = self._hash_keys(keys)
        ranks: Int32s = self._slots[slots]
        (pending,) = ((ranks != self._no_merge) & (self._keys.take(ranks) != keys)).nonzero()
        while len(pending):
            slots[pending] += 1
            ranks[pending] = probed = self._slots.take(slots.take(pending))
            is_collision = self._keys.take(probed) != keys.take(pending)
            pending = pending.compress(is_collision & (probed != self._no_merge))
        return ranks

    def _hash_keys(self, keys: Ints) -> Ints:
        hashes = keys.view(np.uint64) * _HASH_MULTIPLIER
        return (hashes >> np.uint64(64 - self._slot_bits)).view(np.int64)


def find_dropped_merges(merged: Int32s, bits: Bits, rate: float) -> Ints:
    """Return the offsets at which `bits` drop a merge in the iteration that would apply it.

    `merged` is the result of `merge_symbols` at rate 0. A word without such an offset has the same
    result at `rate`, because no other draw can affect it.
    """
    multipliers = np.full(1 - merged.min(initial=0), _DRAW_MULTIPLIER)
    multipliers[0] = 1
    draws = bits * np.cumprod(multipliers).take(~merged, mode="clip")
    return np.flatnonzero((draws < _compute_threshold(rate)) & (merged < 0))


def _compute_threshold(rate: float) -> np.uint64:
    return np.uint64(min(int(rate * 2**64), 2**64 - 1))


def _encode_pairs(left: Int32s, right: Int32s) -> Ints:
    return (left.astype(np.int64) << 32) | right


def _remove_overlaps(indices: Ints) -> Ints:
    """Return every second index of each run of consecutive `indices`: `x x x` becomes `xx x`."""
    (overlapping,) = (np.diff(indices) == 1).nonzero()
    if not len(overlapping):
        return indices
    is_run_start = np.diff(overlapping, prepend=-2) > 1
    run_starts = np.maximum.accumulate(overlapping * is_run_start)
    return np.delete(indices, overlapping[(overlapping - run_starts) % 2 == 0] + 1)
