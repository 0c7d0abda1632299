"""The segmentation lattices of many words, and exact sampling from them.

A node is a character of a word, and an edge is a piece that starts there. An edge's probability is
its piece's weight times the total weight of the paths that complete the word, normalised at its
node. A random walk from the first character then samples each path in proportion to its weight.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairseq_cwr.tokens.ragged import Floats, Ints, Ragged
from fairseq_cwr.tokens.randomness import Bits, mix_bits
from fairseq_cwr.tokens.trie import Occurrences, Trie

_DRAW_BITS = 31


class _LatticeBlock(NamedTuple):
    """The lattices of some words. Dtypes are narrow: a large corpus has over 10**7 edges."""

    nodes_per_word: NDArray[np.int32]
    edges_per_node: NDArray[np.uint16]
    pieces: NDArray[np.int32]
    #: Cumulative probabilities. Sampling takes a node's first edge with a threshold above the draw.
    thresholds: NDArray[np.uint32]


class Lattices:
    """The lattices of the words in `blocks`, indexed in order. A word is a row of piece ids."""

    def __init__(
        self, blocks: Iterable[Ragged], surface_forms: Ragged, log_weights: Floats
    ) -> None:
        trie = Trie(surface_forms)
        lattice_blocks = [
            _build_block(surface_forms.concatenate_rows(words), trie, log_weights)
            for words in blocks
        ]
        merged = _LatticeBlock(*map(np.concatenate, zip(*lattice_blocks, strict=True)))
        del lattice_blocks
        self._node_offsets = _compute_offsets(merged.nodes_per_word)
        self._edge_offsets = _compute_offsets(merged.edges_per_node)
        self._pieces, self._thresholds = merged.pieces, merged.thresholds
        self._piece_lengths = surface_forms.lengths

    def sample_paths(self, word_indices: Ints, bits: Bits) -> tuple[Ints, Ints]:
        """Sample each word's path from its `bits`. Return all pieces and the path lengths."""
        active = np.arange(len(word_indices))
        nodes = self._node_offsets.take(word_indices).astype(np.int64)
        ends = self._node_offsets.take(word_indices + 1)
        steps, path_lengths = [], np.zeros(len(word_indices), np.int64)
        while len(active):
            pieces = self._sample_pieces(nodes, bits)
            steps.append((active, pieces))
            path_lengths[active] = len(steps)
            nodes += self._piece_lengths.take(pieces)
            (remaining,) = (nodes < ends).nonzero()
            active, nodes, ends = (array.take(remaining) for array in (active, nodes, ends))
            bits = mix_bits(bits.take(remaining))

        paths = np.empty(path_lengths.sum(), np.int64)
        starts = np.cumsum(path_lengths) - path_lengths
        for step, (active, pieces) in enumerate(steps):
            paths[starts.take(active) + step] = pieces
        return paths, path_lengths

    def _sample_pieces(self, nodes: Ints, bits: Bits) -> NDArray[np.int32]:
        """Sample one outgoing edge of each node by linear search, and return its piece."""
        draws = (bits >> np.uint64(64 - _DRAW_BITS)).astype(np.uint32)
        edges = self._edge_offsets.take(nodes).astype(np.int64)
        (pending,) = (draws >= self._thresholds.take(edges)).nonzero()
        while len(pending):
            edges[pending] = next_edges = edges.take(pending) + 1
            pending = pending.compress(draws.take(pending) >= self._thresholds.take(next_edges))
        return np.asarray(self._pieces.take(edges))


def _build_block(texts: Ragged, trie: Trie, log_weights: Floats) -> _LatticeBlock:
    edges = trie.find_all(texts)
    probabilities = _compute_edge_probabilities(texts, edges, log_weights[edges.ids])
    # The longest edge is usually the most probable, so most searches end at the first comparison.
    order = np.flatnonzero(probabilities)[::-1]
    order = order[np.argsort(edges.starts[order], kind="stable")]
    counts = np.bincount(edges.starts[order], minlength=len(texts.values))

    masses = Ragged((probabilities[order] * 2**_DRAW_BITS).astype(np.int64), counts[counts > 0])
    totals = np.cumsum(masses.values)
    thresholds = totals - np.repeat((totals - masses.values)[masses.starts], masses.lengths)
    thresholds[masses.ends - 1] = 2**_DRAW_BITS
    return _LatticeBlock(
        texts.lengths.astype(np.int32),
        counts.astype(np.uint16),
        edges.ids[order].astype(np.int32),
        thresholds.astype(np.uint32),
    )


def _compute_edge_probabilities(texts: Ragged, edges: Occurrences, log_weights: Floats) -> Floats:
    """Return each edge's probability given its start node, by the backward algorithm.

    It is 0 if no path completes the word, which happens if the vocabulary lacks a character.
    """
    word_ends = np.repeat(texts.ends, texts.lengths)[edges.starts]
    # One extra node is the final node of every word.
    log_totals = np.append(np.full(len(texts.values), -np.inf), 0)
    next_nodes = np.where(edges.ends < word_ends, edges.ends, -1)

    distances = word_ends - edges.starts
    by_distance = np.argsort(distances, kind="stable")
    for level in np.split(by_distance, np.cumsum(np.bincount(distances))):
        log_path_weights = log_weights[level] + log_totals[next_nodes[level]]
        np.logaddexp.at(log_totals, edges.starts[level], log_path_weights)

    log_path_weights = log_weights + log_totals[next_nodes]
    has_path = log_path_weights > -np.inf
    log_probabilities = log_path_weights[has_path] - log_totals[edges.starts[has_path]]
    probabilities = np.zeros(len(log_path_weights))
    probabilities[has_path] = np.exp(log_probabilities)
    return probabilities


def _compute_offsets(counts: NDArray[np.integer]) -> NDArray[np.integer]:
    """Return the prefix sums of `counts` from 0 to the total, in the narrowest signed dtype."""
    offsets = np.zeros(len(counts) + 1, np.min_scalar_type(-1 - int(counts.sum())))
    np.cumsum(counts, dtype=offsets.dtype, out=offsets[1:])
    return offsets
