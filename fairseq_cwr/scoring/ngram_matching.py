"""Count the n-grams that hypotheses share with their references, vectorised over lines and runs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain, count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
#: Maps a line to its token ids, as a buffer of `_ID_DTYPE`.
LineEncoder = Callable[[str], bytes]
_ID_DTYPE = np.dtype("<u4")


def encode_characters(line: str) -> bytes:
    """Return the code points of `line`, without whitespace, as token ids."""
    return "".join(line.split()).encode("utf-32-le", "surrogatepass")


def build_word_encoder(
    split_line: Callable[[str], Iterable[str]], tokenize_word: Callable[[str], str] = str
) -> LineEncoder:
    """Return an encoder that calls `tokenize_word` once for each distinct word.

    Args:
        split_line: Returns the words of a line.
        tokenize_word: Returns the tokens of a word, separated by whitespace.
    """
    ids = (index.to_bytes(_ID_DTYPE.itemsize, "little") for index in count())
    id_by_token: dict[str, bytes] = defaultdict(ids.__next__)

    @cache
    def encode_word(word: str) -> bytes:
        return b"".join([id_by_token[token] for token in tokenize_word(word).split()])

    return lambda line: b"".join(map(encode_word, split_line(line)))


class NgramCounts(NamedTuple):
    """Counts for each line. The last axis is the n-gram order, from 1.

    Attributes:
        references: The n-grams of each reference, with shape (references, lines, orders).
        hypotheses: The n-grams of each run, with shape (runs, lines, orders).
        matches: The n-grams of each run that occur in a reference, with shape (runs, lines,
            orders). An n-gram counts at most as often as it occurs in one reference.
    """

    references: Ints
    hypotheses: Ints
    matches: Ints


def count_ngrams(
    runs: Sequence[Sequence[str]],
    references: Sequence[Sequence[str]],
    encode_line: LineEncoder,
    max_order: int,
) -> NgramCounts:
    """Count the n-grams up to `max_order` of documents with equal line counts."""
    lines = list(map(encode_line, chain(*references, *runs)))
    reference_count, line_count = len(references), len(references[0])
    lengths: Ints = np.fromiter(map(len, lines), np.int64, len(lines)) // _ID_DTYPE.itemsize
    # Ids are shifted by 1, so that 0 terminates each line.
    tokens = np.insert(np.frombuffer(b"".join(lines), _ID_DTYPE) + 1, np.cumsum(lengths), 0)
    id_count = int(tokens.max()) + 1
    documents, prefixes = np.repeat(np.divmod(np.arange(len(lines)), line_count), lengths + 1, 1)
    lengths = lengths.reshape(-1, line_count)

    # An n-gram's key is (the index of its prefix among the references' distinct (n - 1)-grams, its
    # last token). The empty prefix is the line index, so sorted keys are grouped by line.
    positions, line_offsets = np.arange(len(tokens)), np.arange(line_count + 1)
    matches = np.empty((len(runs), line_count, max_order), np.int64)
    for order in range(max_order):
        last_tokens = tokens.take(positions + order)
        keys = prefixes * id_count + last_tokens
        reference_keys = keys[(documents < reference_count) & (last_tokens > 0)]
        # The sentinel keeps every `searchsorted` result in bounds.
        ngrams = _sort_unique(np.append(reference_keys, np.iinfo(np.int64).max))
        indices = ngrams.searchsorted(keys)
        # Only an n-gram that a reference contains can be the prefix of a longer match.
        (kept,) = (ngrams.take(indices) == keys).nonzero()
        positions, documents, prefixes = (x.take(kept) for x in (positions, documents, indices))
        line_offsets = ngrams.searchsorted(line_offsets * id_count)

        counts = np.bincount(
            documents * len(ngrams) + prefixes, minlength=len(lengths) * len(ngrams)
        ).reshape(len(lengths), -1)
        clipped = np.minimum(counts[reference_count:], counts[:reference_count].max(0))
        matches[:, :, order] = np.diff((clipped.cumsum(1) - clipped)[:, line_offsets])
    totals = np.maximum(lengths[:, :, None] - np.arange(max_order), 0)
    return NgramCounts(totals[:reference_count], totals[reference_count:], matches)


def _sort_unique(values: Ints) -> Ints:
    """Return the sorted distinct values. Without counts, `np.unique` hashes, which is slower."""
    return np.unique(values, return_counts=True)[0]
