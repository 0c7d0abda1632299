"""Sampling of a segmentation of the whole corpus for each epoch, and its unigram variant.

SentencePiece's own sampler is not used, because it is not reproducible across processes.
"""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import cast, override

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fairseq_cwr.errors import InputError
from fairseq_cwr.methods import DEFAULT_ALPHA
from fairseq_cwr.tokens.conventions import BOUNDARY
from fairseq_cwr.tokens.ragged import CompactRagged, Ints, Mask, Ragged, concatenate_ranges
from fairseq_cwr.tokens.randomness import Bits, compute_stream_key, compute_token_bits
from fairseq_cwr.tokens.resegment.bpe_codes import strip_separator
from fairseq_cwr.tokens.resegment.lattice import Lattices
from fairseq_cwr.tokens.resegment.unigram import UnigramModel
from fairseq_cwr.tokens.trie import Trie
from fairseq_cwr.tokens.vocabulary import Vocabulary
from fairseq_cwr.tokens.words import WordSplitter

# Chunks bound the memory used to find distinct words. Blocks keep the remaining work in cache.
_TOKENS_PER_CHUNK = 1_000_000
_TOKENS_PER_BLOCK = 10_000
_WORDS_PER_BLOCK = 30_000
#: Exceeds the number of characters between two boundary markers.
_WORD_STRIDE = 2**20


class SegmentationSampler(ABC):
    """Samples each word of a corpus as a pure function of (seed, epoch, sentence id, position).

    A subclass's constructor calls `_index_corpus`, and its `_sample_words` samples those words.
    """

    def __init__(self, seed: int) -> None:
        self.seed = operator.index(seed)

    def __call__(self, epoch: int) -> tuple[NDArray[np.int32], Ints]:
        """Return the sampled `tokens` and `lengths`, in the layout of the constructor's.

        Args:
            epoch: The epoch number.
        """
        sample = Ragged.from_blocks(self.iter_blocks(epoch), np.int32)
        return cast(NDArray[np.int32], sample.values), sample.lengths

    def iter_blocks(self, epoch: int) -> Iterator[Ragged]:
        """Yield the sample of `epoch` in blocks of a few thousand sentences."""
        key, start = compute_stream_key(self.seed, operator.index(epoch), "source"), 0
        chunks = (chunk.expand_rows().iter_blocks(_WORDS_PER_BLOCK) for chunk in self._chunks)
        for block in chain.from_iterable(chunks):
            ids = np.arange(start, start + len(block))
            if self._sentence_ids is not None:
                ids = self._sentence_ids[ids]
            start += len(block)
            positions = concatenate_ranges(np.zeros_like(ids), block.lengths)
            bits = compute_token_bits(key, np.repeat(ids, block.lengths), positions)
            tokens, word_lengths = self._sample_words(block.values, bits)
            word_offsets = np.append(0, np.cumsum(word_lengths))
            yield Ragged(tokens, word_offsets[block.ends] - word_offsets[block.starts])

    def _index_corpus(
        self,
        corpus: Ragged,
        sentence_ids: ArrayLike | None,
        split_sentences: Callable[[Ragged], Ragged],
    ) -> Ragged:
        """Store the sentences as word indices, and return the distinct words as rows of ids."""
        self._sentence_ids = _validate_sentence_ids(sentence_ids, len(corpus))
        self._chunks, words = _index_words(corpus, split_sentences)
        return words

    @abstractmethod
    def _sample_words(self, word_indices: Ints, bits: Bits) -> tuple[Ints, Ints]:
        """Sample each word from its `bits`. Return all token ids and each word's token count."""


class Resegmenter(SegmentationSampler):
    """Samples each sentence's segmentation with probability proportional to P(pieces) ** `alpha`.

    Special, protected, user-defined and byte pieces are unchanged. Pieces of the model that
    `vocabulary` lacks are never sampled.

    Args:
        model: The path of the unigram SentencePiece model that segmented the corpus.
        vocabulary: The pieces that the ids refer to.
        tokens: The concatenated ids of all sentences, (tokens,).
        lengths: The length of each sentence, (sentences,).
        alpha: The smoothing exponent. Smaller values give more varied segmentations.
        seed: The random seed.
        sentence_ids: Each sentence's index in the full corpus, (sentences,); by default 0, 1, ...
            A sample depends only on the seed, the epoch and this id, so a subset of the corpus
            gets the same samples as it does within the full corpus.
    """

    def __init__(
        self,
        model: str | Path,
        vocabulary: Vocabulary,
        tokens: ArrayLike,
        lengths: ArrayLike,
        alpha: float = DEFAULT_ALPHA,
        seed: int = 1,
        *,
        sentence_ids: ArrayLike | None = None,
    ) -> None:
        validate_alpha(alpha)
        self.alpha = alpha
        super().__init__(seed)
        corpus = validate_corpus(tokens, lengths, vocabulary)
        unigram = load_corpus_model(model, vocabulary, corpus)
        splitter = WordSplitter(unigram.variable_forms)
        words = self._index_corpus(corpus, sentence_ids, splitter.split_sentences)
        self._lattices = build_lattices(unigram, words, alpha)

    @override
    def _sample_words(self, word_indices: Ints, bits: Bits) -> tuple[Ints, Ints]:
        return self._lattices.sample_paths(word_indices, bits)


def validate_alpha(alpha: float) -> None:
    """Raise `InputError` unless the smoothing exponent `alpha` is finite and positive."""
    if not 0 < alpha < math.inf:
        raise InputError(f"alpha must be finite and above 0, not {alpha}.")


def load_corpus_model(path: str | Path, vocabulary: Vocabulary, corpus: Ragged) -> UnigramModel:
    """Return the model at `path`. Raise `InputError` if it cannot have segmented `corpus`."""
    unigram = UnigramModel(path, vocabulary)
    is_used = np.zeros(len(vocabulary), bool)
    for chunk in corpus.iter_blocks(_TOKENS_PER_CHUNK):
        is_used[chunk.values] = True
    unigram.check_corpus_pieces(is_used)
    return unigram


def build_lattices(unigram: UnigramModel, words: Ragged, alpha: float) -> Lattices:
    """Return the lattices of `words`, which are rows of ids, with the exponent `alpha`."""
    blocks = words.iter_blocks(_TOKENS_PER_BLOCK)
    return Lattices(blocks, unigram.surface_forms, alpha * unigram.scores)


def find_new_pieces(before: Ints, after: Ints, vocabulary: Vocabulary) -> Mask:
    """Return a mask of the tokens in `after` that `before` lacks at the same character offset.

    `before` and `after` are segmentations of texts with the same number of boundary markers.
    Offsets count from the last marker, so a typo does not shift those of the following words.
    """
    text_lengths = _compute_text_lengths(vocabulary)
    marker_counts, tail_lengths = _locate_markers(vocabulary)

    def encode_occurrences(tokens: Ints) -> Ints:
        ends: Ints = np.cumsum(text_lengths[tokens])
        counts = marker_counts[tokens]
        ends -= np.maximum.accumulate((ends - tail_lengths[tokens]) * (counts > 0))
        codes: Ints = (np.cumsum(counts) * _WORD_STRIDE + ends) * len(vocabulary) + tokens
        return codes

    old_codes, new_codes = np.append(encode_occurrences(before), -1), encode_occurrences(after)
    is_new: Mask = old_codes[old_codes[:-1].searchsorted(new_codes)] != new_codes
    return is_new


@lru_cache(maxsize=4)
def _compute_text_lengths(vocabulary: Vocabulary) -> Ints:
    """Return each piece's length without `@@`, whose count varies between segmentations."""
    if vocabulary.convention != "subword-nmt":
        return vocabulary.piece_lengths
    # The minimum of 1 keeps offsets strictly increasing if a piece is only the separator.
    return np.array([max(len(strip_separator(piece)), 1) for piece in vocabulary.pieces], np.int64)


@lru_cache(maxsize=4)
def _locate_markers(vocabulary: Vocabulary) -> tuple[Ints, Ints]:
    """Return each piece's number of boundary markers, and its length after the last one."""
    parts = [piece.split(BOUNDARY) for piece in vocabulary.pieces]
    return np.array([len(part) - 1 for part in parts]), np.array([len(part[-1]) for part in parts])


def _index_words(
    corpus: Ragged, split_sentences: Callable[[Ragged], Ragged]
) -> tuple[list[CompactRagged], Ragged]:
    """Return chunks of sentences as rows of word indices, and the distinct words as rows of ids.

    Frequent words occur in the first chunks, so most indices fit in 16 bits.
    """
    index_by_word: dict[bytes, int] = {}

    def index_chunk(chunk: Ragged) -> Ragged:
        words = split_sentences(Ragged(chunk.values.astype(np.int64), chunk.lengths))
        unique_indices, inverse = Trie(words).find_unique()
        word_indices = [
            index_by_word.setdefault(word, len(index_by_word))
            for word in _iter_row_bytes(words.take(unique_indices))
        ]
        word_counts = np.diff(np.searchsorted(words.ends, chunk.ends, side="right"), prepend=0)
        return Ragged(np.array(word_indices, np.int64)[inverse], word_counts)

    chunks = corpus.iter_blocks(_TOKENS_PER_CHUNK)
    sentences = [CompactRagged(index_chunk(chunk)) for chunk in chunks]
    ids = np.frombuffer(b"".join(index_by_word), np.int64)
    word_lengths = np.fromiter(map(len, index_by_word), np.int64) // ids.itemsize
    return sentences, Ragged(ids, word_lengths)


def _iter_row_bytes(rows: Ragged) -> Iterator[bytes]:
    buffer, item_size = rows.values.tobytes(), rows.values.itemsize
    starts, ends = (rows.starts * item_size).tolist(), (rows.ends * item_size).tolist()
    for start, end in zip(starts, ends, strict=True):
        yield buffer[start:end]


def validate_corpus(tokens: ArrayLike, lengths: ArrayLike, vocabulary: Vocabulary) -> Ragged:
    """Return the sentences as rows of ids. Raise `InputError` if the arrays are invalid."""
    ids, row_lengths = np.asarray(tokens), np.asarray(lengths)
    if not ids.size:
        raise InputError("tokens is empty: pass the ids of the corpus to resegment.")
    for name, array in ("tokens", ids), ("lengths", row_lengths):
        if array.ndim != 1 or array.dtype.kind not in "iu":
            raise InputError(
                f"{name} must be a 1-D array of integers, not {array.ndim}-D of {array.dtype}."
            )
    if row_lengths.sum() != len(ids) or row_lengths.min() < 0:
        raise InputError(f"lengths must be 0 or more and add up to {len(ids)}, the size of tokens.")
    vocabulary.check_id(ids.min())
    vocabulary.check_id(ids.max())
    # The ids are cast chunk by chunk later, so a memory-mapped corpus is not copied.
    return Ragged(ids, row_lengths.astype(np.int64, copy=False))


def _validate_sentence_ids(sentence_ids: ArrayLike | None, sentence_count: int) -> Ints | None:
    if sentence_ids is None:
        return None
    ids = np.asarray(sentence_ids)
    if ids.shape != (sentence_count,) or ids.dtype.kind not in "iu":
        raise InputError(
            f"sentence_ids must be {sentence_count} integers, one for each sentence, not shape "
            f"{ids.shape} of {ids.dtype}."
        )
    return ids.astype(np.int64)
