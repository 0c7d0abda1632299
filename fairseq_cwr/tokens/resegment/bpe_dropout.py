"""`BpeDropout`, which samples segmentations of subword-nmt (`@@`) data."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple, override

import numpy as np
from numpy.typing import ArrayLike

from fairseq_cwr.errors import InputError
from fairseq_cwr.tokens.ragged import Ints, Mask, Ragged
from fairseq_cwr.tokens.randomness import Bits, compute_token_bits
from fairseq_cwr.tokens.resegment.bpe_codes import END_OF_WORD, SEPARATOR, BpeCodes
from fairseq_cwr.tokens.resegment.merge_table import Int32s, MergeTable, find_dropped_merges
from fairseq_cwr.tokens.resegment.resegmenter import SegmentationSampler, validate_corpus
from fairseq_cwr.tokens.vocabulary import Vocabulary

_TOKENS_PER_BLOCK = 20_000
# The fraction of distinct words that may contradict the codes, as `--glossaries` entries do.
_MAX_MISMATCH_FRACTION = 0.01
# A symbol's position in its word. Only version 0.1 has a separate end symbol.
_POSITIONS = _INNER, _LAST, _BEFORE_END_SYMBOL = range(3)


class _WordBlock(NamedTuple):
    """Distinct words before any merge. `lengths` and the masks have one element for each word."""

    lengths: Ints
    is_eligible: Mask
    is_mismatch: Mask
    symbols: Int32s
    ranks: Int32s
    #: The result of `merge_symbols` without dropout.
    deterministic_symbols: Int32s


class BpeDropout(SegmentationSampler):
    """Samples each word's segmentation as subword-nmt's `apply_bpe.py --dropout` does.

    A sampled piece that `vocabulary` lacks, or that is special or protected, is split by reverting
    merges, as with subword-nmt's `--vocabulary`. A word keeps its original pieces if:

    - a piece is still missing after that;
    - dropout did not change the result of its merges, so a vocabulary filter stays in effect;
    - it contains a special or protected piece, or follows `<unk>`, which may have ended with `@@`;
    - the codes cannot have produced it. More than 1% of such distinct words is an `InputError`.

    Args:
        codes_path: The subword-nmt or fastBPE codes that segmented the corpus.
        vocabulary: The pieces that the ids refer to.
        tokens: The concatenated ids of all sentences, (tokens,).
        lengths: The length of each sentence, (sentences,).
        rate: The probability of dropping each possible merge in each iteration.
        seed: The random seed.
        sentence_ids: Each sentence's index in the full corpus, (sentences,); by default 0, 1, ...
            A subset of the corpus gets the same samples as it does within the full corpus.
    """

    def __init__(
        self,
        codes_path: str | Path,
        vocabulary: Vocabulary,
        tokens: ArrayLike,
        lengths: ArrayLike,
        rate: float = 0.1,
        seed: int = 1,
        *,
        sentence_ids: ArrayLike | None = None,
    ) -> None:
        if not 0 <= rate <= 1:
            raise InputError(f"rate must be between 0 and 1, not {rate}.")
        if vocabulary.convention != "subword-nmt":
            raise InputError(
                f"BPE-dropout needs subword-nmt data, whose pieces continue a word with "
                f"{SEPARATOR}, but the vocabulary's convention is {vocabulary.convention!r}."
            )
        self.rate = rate
        super().__init__(seed)
        corpus = validate_corpus(tokens, lengths, vocabulary)
        self._index_symbols(BpeCodes(codes_path), vocabulary)
        self._words = self._index_corpus(
            corpus, sentence_ids, partial(_split_sentences, self._continues_word)
        )

        blocks = map(self._build_word_block, self._words.iter_blocks(_TOKENS_PER_BLOCK))
        words = _WordBlock(*map(np.concatenate, zip(*blocks, strict=True)))
        self._check_mismatches(words, codes_path, vocabulary)
        self._unmerged = words
        self._symbol_starts = np.cumsum(words.lengths) - words.lengths
        self._is_variable = words.is_eligible & ~words.is_mismatch & (words.lengths > 1)

    def _index_symbols(self, codes: BpeCodes, vocabulary: Vocabulary) -> None:
        """Assign an id to each symbol, and build the tables between symbols and token ids."""
        pieces = vocabulary.pieces
        self._continues_word = np.array([piece.endswith(SEPARATOR) for piece in pieces])
        if vocabulary.unk_id is not None:
            self._continues_word[vocabulary.unk_id] = True
        self._is_fixed = ~vocabulary.is_perturbable
        self._has_end_symbol = codes.has_end_symbol

        id_by_symbol: dict[str, int] = defaultdict(count().__next__)
        self._end_symbol = id_by_symbol[END_OF_WORD]
        merges = [[id_by_symbol[s] for s in (*pair, "".join(pair))] for pair in codes.merges]
        self._merge_table = MergeTable(np.array(merges, np.int64))
        # The piece "@@" has no text. It is fixed, and the placeholder avoids an empty row.
        self._symbols_by_token = _build_ragged(
            [id_by_symbol[symbol] for symbol in codes.split_characters(piece) or [END_OF_WORD]]
            for piece in pieces
        )

        token_ids = np.flatnonzero(vocabulary.is_perturbable).tolist()
        id_by_piece = {pieces[token_id]: token_id for token_id in reversed(token_ids)}
        #: Row `symbol * len(_POSITIONS) + position`. It is empty if a piece is missing.
        self._tokens_by_symbol = _build_ragged(
            codes.encode_text(
                symbol.removesuffix(END_OF_WORD) if position == _LAST else symbol,
                position != _INNER,
                id_by_piece,
            )
            if position != _BEFORE_END_SYMBOL or codes.has_end_symbol
            else []
            for symbol in id_by_symbol
            for position in _POSITIONS
        )

    def _build_word_block(self, words: Ragged) -> _WordBlock:
        pieces = self._symbols_by_token.take(words.values)
        word_ends = pieces.ends[words.ends - 1]
        lengths = np.diff(word_ends, prepend=0)
        symbols = pieces.values.astype(np.int32)
        ranks = self._merge_table.compute_ranks(symbols, word_ends)
        merged = symbols.copy()
        self._merge_table.merge_symbols(merged, ranks.copy(), np.zeros(len(ranks), np.uint64), 0)

        # A truncated sentence can end inside a word.
        is_eligible = ~self._continues_word[words.values[words.ends - 1]]
        is_eligible &= ~np.logical_or.reduceat(self._is_fixed[words.values], words.starts)
        # A vocabulary filter only adds boundaries, so the corpus must have all those of the codes.
        is_extra_boundary = merged >= 0
        is_extra_boundary[pieces.ends - 1] = False
        if self._has_end_symbol:
            is_extra_boundary[word_ends[is_eligible] - 2] = False
        is_mismatch = is_eligible & np.logical_or.reduceat(is_extra_boundary, word_ends - lengths)
        return _WordBlock(lengths, is_eligible, is_mismatch, symbols, ranks, merged)

    def _check_mismatches(
        self, words: _WordBlock, codes_path: str | Path, vocabulary: Vocabulary
    ) -> None:
        mismatches, word_count = np.flatnonzero(words.is_mismatch), words.is_eligible.sum()
        if len(mismatches) > _MAX_MISMATCH_FRACTION * word_count:
            example = " ".join(
                vocabulary.pieces[token_id] for token_id in self._words.take(mismatches[:1]).values
            )
            raise InputError(
                f"{codes_path} is not the codes file that segmented this data: its merges cannot "
                f"produce {len(mismatches)} of the {word_count} distinct words, such as "
                f"{example!r}."
            )

    @override
    def _sample_words(self, word_indices: Ints, bits: Bits) -> tuple[Ints, Ints]:
        (variable,) = self._is_variable.take(word_indices).nonzero()
        changed, merged = self._sample_merges(word_indices.take(variable), bits.take(variable))
        is_encoded, sampled = self._encode_words(merged)

        original = self._words.take(word_indices)
        rows = np.arange(len(original))
        rows[variable[changed[is_encoded]]] = len(original) + np.flatnonzero(is_encoded)
        words = Ragged.from_blocks([original, sampled], np.int64).take(rows)
        return words.values, words.lengths

    def _sample_merges(self, word_indices: Ints, bits: Bits) -> tuple[Ints, Ragged]:
        """Return the indices of the words whose result dropout changed, and their symbols."""
        lengths = self._unmerged.lengths[word_indices]
        starts = np.cumsum(lengths) - lengths
        rows = np.arange(len(lengths)).repeat(lengths)
        positions = np.arange(len(rows)) - starts[rows]
        indices = self._symbol_starts[word_indices][rows] + positions
        # Each word's bits are the key of a stream over its symbols.
        bits = compute_token_bits(bits[rows], np.zeros(1, np.int64), positions)
        deterministic = self._unmerged.deterministic_symbols[indices]

        # At usual rates most words lose none of their merges, and need no further work.
        is_affected = np.zeros(len(lengths), bool)
        is_affected[rows[find_dropped_merges(deterministic, bits, self.rate)]] = True
        (selected,) = is_affected[rows].nonzero()
        indices, rows = indices[selected], rows[selected]
        symbols, ranks = self._unmerged.symbols[indices], self._unmerged.ranks[indices]
        self._merge_table.merge_symbols(symbols, ranks, bits[selected], self.rate)

        (offsets,) = (symbols >= 0).nonzero()
        symbols, rows = symbols[offsets], rows[offsets]
        is_changed = np.zeros(len(lengths), bool)
        is_changed[rows.compress(symbols != deterministic[selected[offsets]])] = True
        (changed,) = is_changed.nonzero()
        symbols = symbols.compress(is_changed[rows])
        return changed, Ragged(symbols.astype(np.int64), np.bincount(rows)[changed])

    def _encode_words(self, words: Ragged) -> tuple[Mask, Ragged]:
        """Return whether each row of symbols is complete in the vocabulary, and its token ids."""
        has_end_symbol = words.values[words.ends - 1] == self._end_symbol
        if self._has_end_symbol:
            is_text = np.ones(len(words.values), bool)
            is_text[words.ends - 1] = ~has_end_symbol
            words = Ragged(words.values[is_text], words.lengths - has_end_symbol)
        rows = words.values * len(_POSITIONS)
        rows[words.ends - 1] += np.where(has_end_symbol, _BEFORE_END_SYMBOL, _LAST)
        pieces = self._tokens_by_symbol.take(rows)
        is_encoded = np.logical_and.reduceat(pieces.lengths > 0, words.starts)
        return is_encoded, Ragged(pieces.values, np.add.reduceat(pieces.lengths, words.starts))


def _split_sentences(continues_word: Mask, sentences: Ragged) -> Ragged:
    """Return the same tokens with one row for each word. `continues_word` is indexed by id."""
    is_boundary = np.append(True, ~continues_word[sentences.values])
    is_boundary[sentences.ends] = True
    return Ragged(sentences.values, np.diff(np.flatnonzero(is_boundary)))


def _build_ragged(rows: Iterable[list[int]]) -> Ragged:
    lists = list(rows)
    values = np.fromiter(chain.from_iterable(lists), np.int64)
    return Ragged(values, np.fromiter(map(len, lists), np.int64))
