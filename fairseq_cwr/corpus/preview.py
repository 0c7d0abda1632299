"""Apply each token method to a data-bin's sentences, as training would."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fairseq_cwr.errors import InputError
from fairseq_cwr.methods import Method, MethodChain
from fairseq_cwr.tokens import Perturber, Vocabulary
from fairseq_cwr.tokens.ragged import Ints, Ragged
from fairseq_cwr.tokens.resegment import find_new_pieces
from fairseq_cwr.tokens.vocabulary import find_piece_ids

#: Displayed for a token whose embedding is zeroed.
ZERO_EMBEDDING = "∅"


class MarkedPiece(NamedTuple):
    """A piece of a perturbed sentence, and whether the method changed it."""

    piece: str
    is_changed: bool


@dataclass(frozen=True)
class Preview:
    """The source side of a training split, with the noise options of a run."""

    #: Returns the training sentences in blocks. Called once for each pass over them.
    iter_blocks: Callable[[], Iterable[Ragged]]
    vocabulary: Vocabulary
    #: The rate of each method that does not use its default.
    rates: Mapping[Method, float]
    is_translation: bool
    candidate_mode: str
    seed: int
    epoch: int
    #: The subword model of each resegmentation method that has one.
    model_paths: Mapping[Method, Path]
    #: The further keyword arguments of each resegmentation method's class.
    extra_arguments: Mapping[Method, Mapping[str, Any]]

    def perturb_sentences(
        self, chain: MethodChain, indices: Sequence[int]
    ) -> list[list[MarkedPiece]]:
        """Return the training sentences at the 0-based `indices`, perturbed by `chain`."""
        sentences = samples = self._read_sentences(indices)
        if chain.segmentation.adds_noise:
            samples = self._resegment_sentences(chain.segmentation, sentences, indices)
        perturber, results = self._build_perturber(chain.selection), []
        for index, clean, sample in zip(indices, sentences, samples, strict=True):
            (noisy,) = perturber(sample[None], epoch=self.epoch, sentence_ids=[index])
            is_zeroed = np.zeros(len(sample), bool)
            if chain.selection.zeroes_tokens:
                (is_zeroed,) = perturber.selection(
                    sample[None], epoch=self.epoch, sentence_ids=[index]
                )
            is_changed = is_zeroed | (noisy != sample)
            if chain.segmentation.adds_noise:
                is_changed |= find_new_pieces(clean, sample, self.vocabulary)
            pieces = (
                ZERO_EMBEDDING if is_zero else self.vocabulary.pieces[token]
                for token, is_zero in zip(noisy, is_zeroed, strict=True)
            )
            # The last token is the end of the sentence.
            results.append(list(map(MarkedPiece, pieces, is_changed[:-1].tolist())))
        return results

    def list_candidates(self, name: str, method: Method) -> dict[str, list[tuple[str, float]]]:
        """Return the replacements of each piece that matches `name`, by descending probability."""
        pieces = self.vocabulary.pieces
        piece_ids = [pieces.index(name)] if name in pieces else find_piece_ids(name, pieces)
        if not piece_ids:
            raise InputError(f"{name!r} is not a piece of the source's dictionary.")
        perturber, candidates = self._build_perturber(method), {}
        for piece_id in piece_ids:
            probabilities = perturber.distribution(piece_id)
            order = np.argsort(-probabilities, kind="stable")[: np.count_nonzero(probabilities)]
            candidates[pieces[piece_id]] = [(pieces[i], float(probabilities[i])) for i in order]
        return candidates

    def _read_sentences(self, indices: Sequence[int]) -> list[Ints]:
        sentences, block_start = {}, 0
        for block in self.iter_blocks():
            for index in indices:
                if block_start <= index < block_start + len(block):
                    sentences[index] = block.take(np.array([index - block_start])).values
            block_start += len(block)
            if len(sentences) == len(set(indices)):
                return [sentences[index] for index in indices]
        line_number = next(index + 1 for index in indices if index not in sentences)
        raise InputError(
            f"Line {line_number} is out of range: the training data has lines 1 to {block_start}."
        )

    def _get_rate(self, method: Method) -> float:
        return self.rates.get(method, method.get_default_rate(self.is_translation) or 0)

    def _build_perturber(self, method: Method) -> Perturber:
        corpus = (block.values for block in self.iter_blocks())
        return Perturber(
            method.perturber_method,
            self.vocabulary,
            corpus,
            self._get_rate(method),
            self.seed,
            candidates=self.candidate_mode,
        )

    def _resegment_sentences(
        self, method: Method, sentences: list[Ints], indices: Sequence[int]
    ) -> list[Ints]:
        if method not in self.model_paths:
            raise InputError(method.describe_missing_model())
        resegmenter = method.load_class()(
            self.model_paths[method],
            self.vocabulary,
            np.concatenate(sentences),
            [len(sentence) for sentence in sentences],
            self._get_rate(method),
            self.seed,
            sentence_ids=indices,
            **self.extra_arguments[method],
        )
        tokens, lengths = resegmenter(self.epoch)
        return list(map(np.array, Ragged(tokens.astype(np.int64), lengths).tolist()))
