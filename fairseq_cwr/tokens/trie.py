"""A trie that is built and traversed breadth first, vectorised over all sequences."""

from typing import NamedTuple

import numpy as np

from fairseq_cwr.tokens.ragged import Ints, Ragged, concatenate_ranges

# An edge is (parent << _SYMBOL_BITS) + symbol, where a symbol is a code point or a token id.
_SYMBOL_BITS = 28


class Occurrences(NamedTuple):
    """Search results: sequence `ids[i]` occurs at `values[starts[i]:ends[i]]` of the texts."""

    ids: Ints
    starts: Ints
    ends: Ints


class Trie:
    """A trie of integer sequences. Sequence i ends at `end_nodes[i]`, which is 0 if it is empty."""

    def __init__(self, sequences: Ragged) -> None:
        self.end_nodes = np.zeros(len(sequences), np.int64)
        self._node_count = 1
        self._edges_by_depth: list[Ints] = []
        rows = np.flatnonzero(sequences.lengths)
        while len(rows):
            depth = len(self._edges_by_depth)
            symbols = sequences.values[sequences.starts[rows] + depth]
            edges, children = _find_unique_values((self.end_nodes[rows] << _SYMBOL_BITS) + symbols)
            self.end_nodes[rows] = self._node_count + children
            self._node_count += len(edges)
            self._edges_by_depth.append(edges)
            rows = rows[sequences.lengths[rows] > depth + 1]

    def find_unique(self) -> tuple[Ints, Ints]:
        """Return one row index for each distinct sequence, and each row's index among those."""
        row_by_node = np.full(self._node_count, -1)
        row_by_node[self.end_nodes] = np.arange(len(self.end_nodes))
        is_terminal = row_by_node >= 0
        return row_by_node[is_terminal], (np.cumsum(is_terminal) - 1)[self.end_nodes]

    def find_all(self, texts: Ragged) -> Occurrences:
        """Return every occurrence of a non-empty sequence in a row of `texts`, shortest first."""
        ids_by_node = Ragged(
            np.argsort(self.end_nodes), np.bincount(self.end_nodes, minlength=self._node_count)
        )
        text_ends = np.repeat(texts.ends, texts.lengths)
        starts = np.arange(len(texts.values))
        nodes = np.zeros_like(starts)
        occurrences = [Occurrences(starts[:0], starts[:0], starts[:0])]
        first_node = 1
        for depth, edges in enumerate(self._edges_by_depth):
            queries = (nodes << _SYMBOL_BITS) + texts.values[starts + depth]
            children = np.minimum(np.searchsorted(edges, queries), len(edges) - 1)
            has_edge = edges[children] == queries
            starts, nodes = starts[has_edge], first_node + children[has_edge]
            first_node += len(edges)

            counts = ids_by_node.lengths[nodes]
            ids = ids_by_node.values[concatenate_ranges(ids_by_node.starts[nodes], counts)]
            match_starts = np.repeat(starts, counts)
            occurrences.append(Occurrences(ids, match_starts, match_starts + depth + 1))

            has_next_symbol = starts + depth + 1 < text_ends[starts]
            starts, nodes = starts[has_next_symbol], nodes[has_next_symbol]
        return Occurrences(*map(np.concatenate, zip(*occurrences, strict=True)))


def _find_unique_values(values: Ints) -> tuple[Ints, Ints]:
    """Return the sorted distinct values, and each value's index among them."""
    if values.max() > len(values):
        return np.unique(values, return_inverse=True)
    # At the root, where most short words end, values are small and counting avoids the sort.
    is_present = np.bincount(values) > 0
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[values]
