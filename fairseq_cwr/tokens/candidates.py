"""The candidate sets S(x): the pieces that overlap piece x somewhere in the training text.

A piece is never its own candidate, and no match crosses a special symbol. With the pieces `up da
tion d a updat at ation pan and` and the sentences `up da tion` and `pan da`, S(da) is {a, and, at,
ation, d, updat}. S(d) is empty in the mode "tokens", and {and, da, updat} in "lattice".
"""

from collections.abc import Iterable, Iterator

import numpy as np

from fairseq_cwr.tokens.ragged import Ints, Ragged, concatenate_ranges
from fairseq_cwr.tokens.trie import Occurrences, Trie
from fairseq_cwr.tokens.words import WordSplitter

#: x ranges over the corpus's tokens, or over every occurrence of a piece in its text.
CANDIDATE_MODES = ("tokens", "lattice")

# Bounds the size of temporary arrays: in lattice mode, a token yields hundreds of pairs.
_TOKENS_PER_BLOCK = 30_000


def find_candidates(surface_forms: Ragged, corpus: Iterable[Ragged], mode: str) -> Ragged:
    """Return S(x) as row x, in ascending order. `corpus` yields chunks of complete sentences."""
    piece_count = len(surface_forms)
    overlaps = _iter_overlaps(surface_forms, corpus, mode)
    pair_codes = _compute_union(x * piece_count + y for x, y in overlaps)
    pieces, candidates = np.divmod(pair_codes, piece_count)
    is_distinct = pieces != candidates
    return Ragged(candidates[is_distinct], np.bincount(pieces[is_distinct], minlength=piece_count))


def _iter_overlaps(
    surface_forms: Ragged, corpus: Iterable[Ragged], mode: str
) -> Iterator[tuple[Ints, Ints]]:
    """Yield arrays (x, y) of piece ids such that y[i] overlaps x[i]."""
    piece_trie, splitter = Trie(surface_forms), WordSplitter(surface_forms)
    for sentences in corpus:
        words = splitter.split_sentences(sentences)
        unique_indices, _ = Trie(words).find_unique()
        for block in words.take(unique_indices).iter_blocks(_TOKENS_PER_BLOCK):
            occurrences = piece_trie.find_all(surface_forms.concatenate_rows(block))
            if mode == "tokens":
                token_lengths = surface_forms.lengths[block.values]
                yield _find_token_overlaps(occurrences, block.values, token_lengths)
            else:
                earlier, later = _find_occurrence_overlaps(occurrences)
                yield earlier, later
                yield later, earlier


def _find_token_overlaps(
    occurrences: Occurrences, tokens: Ints, token_lengths: Ints
) -> tuple[Ints, Ints]:
    """Return the ids (token, piece) of each token and occurrence that overlap."""
    token_index_by_offset = np.repeat(np.arange(len(tokens)), token_lengths)
    first_indices = token_index_by_offset[occurrences.starts]
    counts = token_index_by_offset[occurrences.ends - 1] - first_indices + 1
    return tokens[concatenate_ranges(first_indices, counts)], np.repeat(occurrences.ids, counts)


def _find_occurrence_overlaps(occurrences: Occurrences) -> tuple[Ints, Ints]:
    """Return the ids (earlier, later) of each two occurrences that overlap."""
    # Sorted by start, an occurrence overlaps the subsequent ones that start before its end.
    order = np.argsort(occurrences.starts)
    ids, starts, ends = (column[order] for column in occurrences)
    next_indices = np.arange(1, len(ids) + 1)
    counts = np.searchsorted(starts, ends) - next_indices
    return np.repeat(ids, counts), ids[concatenate_ranges(next_indices, counts)]


def _compute_union(arrays: Iterable[Ints]) -> Ints:
    merged, pending = np.empty(0, np.int64), []
    for array in arrays:
        pending.append(array)
        # Merging only when the size would double keeps the amortised time linear in the input.
        if sum(map(len, pending)) > len(merged):
            merged, pending = _merge_unique([merged, *pending]), []
    return _merge_unique([merged, *pending]) if pending else merged


def _merge_unique(arrays: list[Ints]) -> Ints:
    # np.unique hashes integers in recent releases, which is many times slower than sorting.
    values = np.concatenate(arrays)
    values.sort()
    is_first = np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return values[is_first]
