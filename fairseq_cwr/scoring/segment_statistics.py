"""Per-segment sufficient statistics of each metric, and the scores of resampled test sets.

This is the only module that uses sacrebleu's private API.
"""

# ruff: noqa: SLF001

import string
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, override

import numpy as np
from sacrebleu import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric as Scorer
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

from fairseq_cwr.errors import InputError
from fairseq_cwr.scoring.confusion import Floats, compute_accuracy, compute_macro_f1, compute_mcc
from fairseq_cwr.scoring.inputs import Document
from fairseq_cwr.scoring.metrics import Metric
from fairseq_cwr.scoring.ngram_matching import (
    Ints,
    LineEncoder,
    build_word_encoder,
    count_ngrams,
    encode_characters,
)
from fairseq_cwr.scoring.text_settings import TextSettings

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_CLASSES = 1000
_ASCII_PUNCTUATION = frozenset(string.punctuation)
_MAX_UNKNOWN_LABEL_FRACTION = 0.02
_LABEL_FORMULAS = {"accuracy": compute_accuracy, "macro-f1": compute_macro_f1, "mcc": compute_mcc}
#: Array elements per block of resamples, so that memory does not grow with the resample count.
_BLOCK_SIZE = 500_000
#: Characters of all documents per block of lines, so that the block's n-grams stay in cache.
_BLOCK_CHARACTER_COUNT = 200_000

#: For each range of lines: those of each run, and those of each reference.
_LineBlocks = Iterator[tuple[list[Sequence[str]], list[Sequence[str]]]]


@dataclass(frozen=True)
class SegmentStatistics:
    """One metric's statistics for every line of every run.

    The score of any multiset of lines is a function of the sum of their statistics.

    Attributes:
        matrix: Shape (lines, runs * width), where width is the number of statistics per line.
        run_count: The number of runs.
        score_sums: Maps summed statistics with shape (..., width) to scores with shape (...).
        signature: The metric's settings, in sacrebleu's format.
    """

    matrix: "Floats | csr_array"
    run_count: int
    score_sums: Callable[[Floats], Floats]
    signature: str

    @cached_property
    def observed_scores(self) -> Floats:
        """The scores on the complete test set, with shape (runs,)."""
        return self.score_sums(self._totals)

    def sample_bootstrap_scores(self, resamples: int, rng: np.random.Generator) -> Floats:
        """Score test sets drawn with replacement, the same for every run.

        Returns:
            Shape (resamples, runs).
        """
        line_count = self.matrix.shape[0]
        scores = np.empty((resamples, self.run_count))
        for block in self._split_blocks(scores):
            weights = np.empty((len(block), line_count))
            for row, line_indices in zip(
                weights, rng.integers(line_count, size=weights.shape), strict=True
            ):
                row[:] = np.bincount(line_indices, minlength=line_count)
            block[:] = self.score_sums(self._compute_sums(weights))
        return scores

    def sample_permuted_deltas(self, resamples: int, rng: np.random.Generator) -> Floats:
        """Swap random lines between the first run and each other run, and score both.

        Returns:
            The other run's score minus the first run's, with shape (resamples, runs - 1).
        """
        deltas = np.empty((resamples, self.run_count - 1))
        for block in self._split_blocks(deltas):
            is_swapped = rng.integers(2, size=(len(block), self.matrix.shape[0]), dtype=bool)
            sums = self._compute_sums(is_swapped.astype(np.float64))
            transfers = sums[:, 1:] - sums[:, :1]
            other_scores = self.score_sums(self._totals[1:] - transfers)
            block[:] = other_scores - self.score_sums(self._totals[0] + transfers)
        return deltas

    @cached_property
    def _totals(self) -> Floats:
        """The sums over all lines, with shape (runs, width)."""
        return self._compute_sums(np.ones((1, self.matrix.shape[0]))).reshape(self.run_count, -1)

    def _compute_sums(self, weights: Floats) -> Floats:
        """Map line weights (resamples, lines) to weighted sums (resamples, runs, width)."""
        return np.reshape(weights @ self.matrix, (len(weights), self.run_count, -1))

    def _split_blocks(self, output: Floats) -> Iterator[Floats]:
        """Return writable views of consecutive blocks of rows of `output`."""
        row_count = max(1, _BLOCK_SIZE // max(self.matrix.shape))
        return (output[start : start + row_count] for start in range(0, len(output), row_count))


def compute_text_statistics(
    metric: Metric, runs: Sequence[Document], references: Sequence[Document], settings: TextSettings
) -> SegmentStatistics:
    """Compute sacrebleu's statistics for BLEU, chrF or TER."""
    scorer = build_scorer(metric, settings)
    blocks = _STATISTICS_GENERATORS[metric.key](scorer, _iter_line_blocks(runs, references))
    scorer.num_refs = len(references)
    return SegmentStatistics(
        np.vstack([np.hstack(block) for block in blocks], dtype=np.float64),
        len(runs),
        partial(_score_text_sums, scorer),
        str(scorer.get_signature()),
    )


def _iter_line_blocks(runs: Sequence[Document], references: Sequence[Document]) -> _LineBlocks:
    line_count = len(references[0].lines)
    character_count = sum(sum(map(len, document.lines)) for document in (*runs, *references))
    block_line_count = 1 + _BLOCK_CHARACTER_COUNT * line_count // max(character_count, 1)
    for start in range(0, line_count, block_line_count):
        block = slice(start, start + block_line_count)
        yield [run.lines[block] for run in runs], [item.lines[block] for item in references]


def _iter_bleu_statistics(bleu: BLEU, blocks: _LineBlocks) -> Iterator[Ints]:
    """Yield each line's length, reference length, n-gram matches and n-gram totals."""
    if bleu.tokenizer_signature == "13a":  # See `_cache_by_word`.
        convert_case = str.lower if bleu.lowercase else str
        encode_line = build_word_encoder(
            lambda line: convert_case(line).rstrip().split(" "),
            partial(_tokenize_word, Tokenizer13a()),
        )
    else:
        encode_line = build_word_encoder(lambda line: bleu._preprocess_segment(line).split())
    for runs, references in blocks:
        counts = count_ngrams(runs, references, encode_line, bleu.max_ngram_order)
        lengths = counts.hypotheses[:, :, :1]
        # The reference length is the closest one, and of two equally close ones the shorter.
        candidates = np.sort(counts.references[:, :, 0].T)[None]
        closest = np.abs(candidates - lengths).argmin(2, keepdims=True)
        reference_lengths = np.take_along_axis(candidates, closest, 2)
        yield np.dstack([lengths, reference_lengths, counts.matches, counts.hypotheses])


def _iter_chrf_statistics(chrf: CHRF, blocks: _LineBlocks) -> Iterator[Ints]:
    """Yield each order's hypothesis, reference and match counts, for the best reference."""
    preprocess = chrf._preprocess_segment
    encoders: list[tuple[LineEncoder, int]] = [
        (lambda line: encode_characters(preprocess(line)), chrf.char_order)
    ]
    if chrf.word_order:
        encode_words = build_word_encoder(lambda line: chrf._remove_punctuation(preprocess(line)))
        encoders.append((encode_words, chrf.word_order))
    for runs, references in blocks:
        candidates = []
        for reference in references:
            counts = [count_ngrams(runs, [reference], *encoder) for encoder in encoders]
            reference_totals, totals, matches = map(np.dstack, zip(*counts, strict=True))
            # sacrebleu ignores the n-grams of an order that the reference is too short for.
            triples = np.broadcast_arrays(
                totals * (reference_totals > 0), reference_totals, matches
            )
            candidates.append(np.stack(triples, 3).reshape(*matches.shape[:2], -1))
        if len(candidates) == 1:
            yield candidates[0]
        else:
            best = _score_text_sums(chrf, np.array(candidates, np.float64)).argmax(0)
            yield np.take_along_axis(np.array(candidates), best[None, :, :, None], 0)[0]


def _iter_ter_statistics(ter: TER, blocks: _LineBlocks) -> Iterator[Floats]:
    """Yield each line's edit count and mean reference length."""
    for runs, references in blocks:
        rows = []
        for words, *hypotheses in zip(ter._cache_references(references), *runs, strict=True):
            # A hypothesis that several runs share is scored once.
            statistics = {
                text: ter._compute_segment_statistics(ter._preprocess_segment(text), words)
                for text in set(hypotheses)
            }
            rows.append([statistics[text] for text in hypotheses])
        yield np.swapaxes(rows, 0, 1)


#: Each yields sacrebleu's statistics of each block, with shape (runs, lines, width).
_STATISTICS_GENERATORS: dict[str, Callable[[Any, _LineBlocks], Iterator[Any]]] = {
    "bleu": _iter_bleu_statistics,
    "chrf": _iter_chrf_statistics,
    "chrf++": _iter_chrf_statistics,
    "ter": _iter_ter_statistics,
}


def _score_text_sums(scorer: Scorer, sums: Floats) -> Floats:
    rows = sums.reshape(-1, sums.shape[-1]).tolist()
    scores = [scorer._compute_score_from_stats(row).score for row in rows]
    return np.reshape(scores, sums.shape[:-1])


def build_scorer(metric: Metric, settings: TextSettings) -> Scorer:
    """Return sacrebleu's scorer for `metric`. Raise `InputError` if the tokeniser is missing."""
    if metric.key == "bleu":
        return _build_bleu(settings)
    if metric.key == "ter":
        if settings.is_unspaced and settings.tokenizer == "char":
            return _CharacterTER()
        # Unless both options are set, TER treats a Chinese sentence as one word.
        return TER(normalized=settings.is_unspaced, asian_support=settings.is_unspaced)
    return CHRF(word_order=2 if metric.key == "chrf++" else 0, lowercase=settings.lowercase)


class _CharacterTER(TER):
    """TER on characters. sacrebleu's `asian_support` splits Han characters only."""

    def __init__(self) -> None:
        super().__init__()
        self.tokenizer_signature = "char"

    @override
    def _preprocess_segment(self, sent: str) -> str:
        return super()._preprocess_segment(" ".join(sent))


def _build_bleu(settings: TextSettings) -> BLEU:
    try:
        # `force` disables sacrebleu's own warning about tokenised text.
        bleu = BLEU(tokenize=settings.tokenizer, lowercase=settings.lowercase, force=True)
    except RuntimeError:
        raise InputError(
            f"The {settings.tokenizer} tokeniser is not installed: run "
            f"`pip install 'sacrebleu[{settings.tokenizer[:2]}]'`, or use the tokeniser char."
        ) from None
    if settings.tokenizer == "13a":
        bleu.tokenizer = _cache_by_word(bleu.tokenizer)
    return bleu


def _cache_by_word(tokenize: Callable[[str], str]) -> Callable[[str], str]:
    """Wrap `tokenize` to process each distinct word once. No rule of 13a spans a space."""
    tokenize_word = cache(partial(_tokenize_word, tokenize))
    return lambda line: " ".join(map(tokenize_word, line.split(" ")))


def _tokenize_word(tokenize: Callable[[str], str], word: str) -> str:
    """Apply the tokeniser 13a, which changes only whitespace in a word without punctuation."""
    return word if _ASCII_PUNCTUATION.isdisjoint(word) else tokenize(word)


class EncodedLabels:
    """The true labels and each run's predictions, as class indices.

    Attributes:
        is_correct: Whether each prediction is correct, with shape (runs, lines).
        problems: The messages of failed checks.
        warnings: Messages about unknown labels that may be legitimate.
    """

    def __init__(self, runs: Sequence[Document], references: Sequence[Document]) -> None:
        if len(references) > 1:
            raise InputError(f"Label metrics need exactly one reference, got {len(references)}.")
        label_lists = [_parse_labels(document) for document in (references[0], *runs)]
        self._classes = sorted(set().union(*label_lists))
        if len(self._classes) > MAX_CLASSES:
            raise InputError(
                f"The files contain {len(self._classes)} distinct labels, but the limit is "
                f"{MAX_CLASSES}: write exactly one label per line."
            )
        class_indices = {label: index for index, label in enumerate(self._classes)}
        encoded = np.array([[class_indices[label] for label in labels] for labels in label_lists])
        self._actual, self._predicted = encoded[0], encoded[1:]
        self.is_correct = self._predicted == self._actual
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self._check_unknown_labels(runs, references[0])

    def compute_statistics(self, metric: Metric) -> SegmentStatistics:
        """Return three one-hot vectors per line and run: correct, predicted and true class."""
        # Imported here because SciPy takes 0.25 s to import, and text metrics do not need it.
        from scipy.sparse import csr_array, hstack

        line_indices = np.arange(len(self._actual))
        shape, ones = (len(line_indices), len(self._classes)), np.ones(len(line_indices))
        blocks = [
            csr_array((counts, (line_indices, classes)), shape=shape, dtype=np.float64)
            for predicted, correct in zip(self._predicted, self.is_correct, strict=True)
            for counts, classes in ((correct, predicted), (ones, predicted), (ones, self._actual))
        ]

        def score_sums(sums: Floats) -> Floats:
            return _LABEL_FORMULAS[metric.key](*np.split(sums, 3, axis=-1))

        signature = f"classes:{len(np.unique(self._actual))}"
        matrix = hstack(blocks, format="csr")
        return SegmentStatistics(matrix, len(self._predicted), score_sums, signature)

    def _check_unknown_labels(self, runs: Sequence[Document], reference: Document) -> None:
        """Record a problem or a warning for each run with labels that `reference` lacks.

        A small test set may lack a class. If a run also never predicts one of the reference's
        labels, the two labels may be different names of the same class.
        """
        for run, predicted in zip(runs, self._predicted, strict=True):
            unknown = predicted[~np.isin(predicted, self._actual)]
            if not len(unknown):
                continue
            is_any_label_unused = not np.isin(self._actual, predicted).all()
            is_frequent = len(unknown) > _MAX_UNKNOWN_LABEL_FRACTION * len(predicted)
            messages = self.problems if is_any_label_unused and is_frequent else self.warnings
            messages.append(
                f"{run.name} has labels that {reference.name} lacks, such as "
                f"{self._classes[unknown[0]]!r}, on {len(unknown)} of {len(predicted)} lines: "
                "check that both files use the same label names."
            )


def _parse_labels(document: Document) -> list[str]:
    labels = [line.strip() for line in document.lines]
    if "" in labels:
        raise InputError(f"{document.name}, line {labels.index('') + 1}, has no label.")
    return labels
