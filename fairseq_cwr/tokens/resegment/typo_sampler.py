"""Typos as training noise: corrupt words, and segment them again with the data's model."""

from pathlib import Path
from typing import override

import numpy as np
from numpy.typing import ArrayLike

from fairseq_cwr.errors import InputError
from fairseq_cwr.tokens.conventions import BOUNDARY
from fairseq_cwr.tokens.corruption.typos import TypoGenerator, select_words
from fairseq_cwr.tokens.ragged import Ints, Ragged, concatenate_ranges
from fairseq_cwr.tokens.randomness import Bits, compute_token_bits
from fairseq_cwr.tokens.resegment.resegmenter import (
    SegmentationSampler,
    build_lattices,
    load_corpus_model,
    validate_alpha,
    validate_corpus,
)
from fairseq_cwr.tokens.resegment.unigram import UnigramEncoder
from fairseq_cwr.tokens.vocabulary import Vocabulary


class TypoSampler(SegmentationSampler):
    """Makes a keyboard typo, a swap or a deletion in each word with probability `rate`.

    Tags, and special, protected and user-defined pieces, are unchanged. A typo is discarded if its
    pieces are not in `vocabulary`. The keyboard is the default one of each script.

    The units that the base class indexes are spans between spaces and fixed pieces. A span can
    have several words, or none.

    Args:
        model: The path of the unigram SentencePiece model that segmented the corpus.
        vocabulary: The pieces that the ids refer to.
        tokens: The concatenated ids of all sentences, (tokens,).
        lengths: The length of each sentence, (sentences,).
        rate: The probability that a word gets a typo.
        seed: The random seed.
        alpha: If set, every word's segmentation is then sampled, as by `Resegmenter`.
        sentence_ids: As for `Resegmenter`.
    """

    def __init__(
        self,
        model: str | Path,
        vocabulary: Vocabulary,
        tokens: ArrayLike,
        lengths: ArrayLike,
        rate: float,
        seed: int = 1,
        *,
        alpha: float | None = None,
        sentence_ids: ArrayLike | None = None,
    ) -> None:
        if not 0 <= rate <= 1:
            raise InputError(f"rate must be between 0 and 1, not {rate}.")
        if alpha is not None:
            validate_alpha(alpha)
        self.rate, self.alpha = rate, alpha
        super().__init__(seed)
        corpus = validate_corpus(tokens, lengths, vocabulary)
        self._unigram = load_corpus_model(model, vocabulary, corpus)
        self._encoder, self._generator = UnigramEncoder(self._unigram), TypoGenerator()

        texts = self._encoder.piece_bytes
        self._is_fixed = np.array([not text for text in texts])
        self._starts_span = self._is_fixed | [text.startswith(BOUNDARY.encode()) for text in texts]
        self._spans = self._index_corpus(corpus, sentence_ids, self._split_sentences)
        self._texts = list(map(self._encoder.decode_ids, self._spans.tolist()))
        self._word_counts = np.fromiter(map(self._generator.count_words, self._texts), np.int64)
        self._lattices = build_lattices(self._unigram, self._spans, alpha) if alpha else None

    def _split_sentences(self, sentences: Ragged) -> Ragged:
        """Return the same tokens, with one row for each span."""
        is_boundary = np.append(self._starts_span[sentences.values], True)
        is_boundary[1:] |= self._is_fixed[sentences.values]
        is_boundary[sentences.starts] = True
        return Ragged(sentences.values, np.diff(np.flatnonzero(is_boundary)))

    @override
    def _sample_words(self, word_indices: Ints, bits: Bits) -> tuple[Ints, Ints]:
        if self._lattices:
            spans = Ragged(*self._lattices.sample_paths(word_indices, bits))
        else:
            spans = self._spans.take(word_indices)
        indices, typos = self._corrupt_spans(word_indices, bits)
        if self.alpha and len(typos):
            lattices = build_lattices(self._unigram, typos, self.alpha)
            typos = Ragged(*lattices.sample_paths(np.arange(len(typos)), bits[indices]))
        rows = np.arange(len(spans))
        rows[indices] = len(spans) + np.arange(len(typos))
        result = Ragged.from_blocks([spans, typos], np.int64).take(rows)
        return result.values, result.lengths

    def _corrupt_spans(self, span_indices: Ints, bits: Bits) -> tuple[Ints, Ragged]:
        """Return the positions in `span_indices` of the spans with a typo, and their new ids."""
        word_counts = self._word_counts[span_indices]
        positions = concatenate_ranges(np.zeros_like(word_counts), word_counts)
        word_bits = compute_token_bits(
            np.repeat(bits, word_counts), np.zeros_like(positions), positions
        )
        is_selected, draws = select_words(word_bits, self.rate)
        indices = np.unique(np.repeat(np.arange(len(bits)), word_counts)[is_selected])
        selected_draws = Ragged(np.where(is_selected, draws, -1), word_counts).take(indices)
        # Each span consumes one item for each of its words.
        word_draws = (draw if draw >= 0 else None for draw in selected_draws.values.tolist())
        typos = self._encoder.encode_texts(
            [
                self._generator.corrupt_words(self._texts[index], word_draws)
                for index in span_indices[indices].tolist()
            ]
        )
        (encodable,) = typos.lengths.nonzero()
        return indices[encodable], typos.take(encodable)
