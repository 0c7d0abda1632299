"""Splitting of sentences at every token boundary that no piece can span.

For most vocabularies the segments are words. Words repeat, so matching pieces only in the distinct
ones avoids nearly all the work. The rule does not use boundary markers, so it is also correct for
pieces that span words: the segments are just longer.
"""

import numpy as np

from fairseq_cwr.tokens.ragged import Ints, Ragged

_CODE_POINT_BITS = 21
_NO_CHARACTER = (1 << _CODE_POINT_BITS) - 1


class WordSplitter:
    """Splits between two tokens unless some piece contains the character bigram between them.

    `surface_forms` holds each token's code points. A token without any is always its own word.
    """

    def __init__(self, surface_forms: Ragged) -> None:
        characters = np.append(surface_forms.values, _NO_CHARACTER)
        has_text = surface_forms.lengths > 0
        self._first_characters = characters[np.where(has_text, surface_forms.starts, -1)]
        self._last_characters = characters[np.where(has_text, surface_forms.ends - 1, -1)]

        has_successor = np.ones(len(surface_forms.values), bool)
        has_successor[surface_forms.ends[has_text] - 1] = False
        left, right = characters[:-1][has_successor], characters[1:][has_successor]
        self._may_join_next = np.isin(self._last_characters, left)
        self._may_join_previous = np.isin(self._first_characters, right)
        # The sentinel keeps every `searchsorted` result in bounds.
        self._bigrams = np.append(np.unique(_encode_bigrams(left, right)), np.iinfo(np.int64).max)

    def split_sentences(self, sentences: Ragged) -> Ragged:
        """Return the same tokens in the same order, with one row for each word."""
        tokens = sentences.values
        left_indices = np.flatnonzero(
            self._may_join_next[tokens[:-1]] & self._may_join_previous[tokens[1:]]
        )
        bigrams = _encode_bigrams(
            self._last_characters[tokens[left_indices]],
            self._first_characters[tokens[left_indices + 1]],
        )
        is_spanned = self._bigrams[np.searchsorted(self._bigrams, bigrams)] == bigrams

        is_boundary = np.ones(len(tokens) + 1, bool)
        is_boundary[left_indices[is_spanned] + 1] = False
        is_boundary[sentences.starts] = True
        return Ragged(tokens, np.diff(np.flatnonzero(is_boundary)))


def _encode_bigrams(left: Ints, right: Ints) -> Ints:
    return (left << _CODE_POINT_BITS) + right
