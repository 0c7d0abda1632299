"""Random bits that are a pure function of (seed, epoch, side, sentence, position).

There is no generator state, so batching, workers, ranks and resuming cannot change the noise.
"""

import hashlib
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fairseq_cwr.tokens.ragged import Ints

Bits = NDArray[np.uint64]

# 0-d arrays, because NumPy would convert a scalar on every call.
_SENTENCE_STEP = np.array(0xD1B54A32D192ED03, np.uint64)
_POSITION_STEP = np.array(0x9E3779B97F4A7C15, np.uint64)
# The shifts and multipliers of SplitMix64 (Steele, Lea and Flood 2014; Stafford's variant 13).
_ROUNDS = [
    (np.array(shift, np.uint64), np.array(multiplier, np.uint64))
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
]


@lru_cache(maxsize=64)
def compute_stream_key(seed: int, epoch: int, side: str) -> Bits:
    """Return the 64-bit key of a random stream. Changing this hash changes all token noise."""
    digest = hashlib.blake2b(f"{seed:d} {epoch:d} {side}".encode(), digest_size=8).digest()
    return np.array(int.from_bytes(digest, "little"), np.uint64)


def compute_token_bits(key: Bits, sentence_ids: Ints, positions: Ints) -> Bits:
    """Return 64 random bits for each (sentence id, position) pair."""
    return mix_bits(_compute_counters(key, sentence_ids, positions))


def compute_batch_bits(key: Bits, sentence_ids: Ints, first_columns: Ints, width: int) -> Bits:
    """Return the (sentences, width) bits of a batch whose rows start at `first_columns`."""
    row_counters = _compute_counters(key, sentence_ids, -first_columns)
    return mix_bits(row_counters[:, None] + _compute_column_offsets(width))


def mix_bits(bits: Bits) -> Bits:
    """Apply SplitMix64's mixing rounds to `bits` in place, and return them."""
    for shift, multiplier in _ROUNDS:
        bits ^= bits >> shift
        bits *= multiplier
    return bits


def _compute_counters(key: Bits, sentence_ids: Ints, positions: Ints) -> Bits:
    counters: Bits = (
        sentence_ids.view(np.uint64) * _SENTENCE_STEP + positions.view(np.uint64) * _POSITION_STEP
    )
    counters += key
    return counters


@lru_cache(maxsize=1024)
def _compute_column_offsets(width: int) -> Bits:
    return np.arange(width, dtype=np.uint64) * _POSITION_STEP
