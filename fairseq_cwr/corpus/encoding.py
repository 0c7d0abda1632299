"""Convert between pretokenised lines and the ids of a fairseq dictionary."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain, repeat
from pathlib import Path

import numpy as np

from fairseq_cwr.corpus import binary
from fairseq_cwr.corpus.subwords import Subwords
from fairseq_cwr.tokens.ragged import Ints, Ragged

#: The number of lines that are encoded at once, which bounds memory use.
LINES_PER_BLOCK = 10_000


@dataclass(frozen=True)
class DatasetStatistics:
    """The sentence lengths and piece frequencies of a binary dataset."""

    #: Shape (sentences,), including </s>.
    lengths: Ints
    #: Shape (vocabulary size,).
    piece_counts: Ints


class Encoder:
    """A subword model combined with a dictionary, whose `pieces` are indexed by id."""

    def __init__(self, subwords: Subwords, pieces: Sequence[str]) -> None:
        self.pieces = pieces
        self._subwords = subwords
        # A literal "</s>" or "<pad>" in the text must not map to the special symbol.
        self._piece_ids = {
            piece: index for index, piece in enumerate(pieces) if index >= len(binary.SPECIALS)
        }

    def encode_lines(self, lines: list[str]) -> Ragged:
        """Return the ids of each pretokenised line, terminated by </s>."""
        return self.encode_pieces(self._subwords.encode(lines))

    def encode_pieces(self, sentences: Sequence[Sequence[str]]) -> Ragged:
        """Return the ids of each sequence of pieces, terminated by </s>."""
        lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
        ids = map(self._piece_ids.get, chain.from_iterable(sentences), repeat(binary.UNK))
        tokens = np.fromiter(ids, np.int64, lengths.sum())
        return Ragged(np.insert(tokens, np.cumsum(lengths), binary.EOS), lengths + 1)

    def decode_ids(self, ids: Iterable[int]) -> str:
        """Return the pretokenised text of `ids`, without special symbols such as <unk>."""
        return self._subwords.decode([self.pieces[i] for i in ids if i >= len(binary.SPECIALS)])

    def write_dataset(self, lines: Iterable[str], prefix: Path) -> DatasetStatistics:
        """Encode `lines` and write them to `prefix.bin` and `prefix.idx`."""
        block_lengths, piece_counts = [], np.zeros(len(self.pieces), np.int64)

        def iter_blocks() -> Iterator[Ragged]:
            for block_lines in batched(lines, LINES_PER_BLOCK):
                block = self.encode_lines(list(block_lines))
                block_lengths.append(block.lengths)
                piece_counts[:] += np.bincount(block.values, minlength=len(piece_counts))
                yield block

        binary.write_dataset(prefix, iter_blocks(), len(self.pieces))
        return DatasetStatistics(np.concatenate(block_lengths), piece_counts)
