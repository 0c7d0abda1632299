"""A faster equivalent of fairseq's default beam search."""

import math
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from fairseq_cwr.decoding.backend import DIVERGED_MODEL_MESSAGE, Hypothesis
from fairseq_cwr.decoding.incremental_decoder import IncrementalDecoder
from fairseq_cwr.errors import InputError
from fairseq_cwr.packed.layers import Layer, concatenate_parameters

#: The number of vocabulary entries that share one maximum in `_find_top_k`.
_GROUP_SIZE = 64
# On a CPU, a chunk of logits should fit in the cache but have enough rows for an efficient matmul.
_MAX_CPU_CHUNK_LOGITS = 2**20
_MIN_CHUNK_SENTENCES = 32


class BeamSearch:
    """Beam search for a model that satisfies `is_standard_transformer`."""

    def __init__(self, model: Any, beam: int, length_penalty: float) -> None:
        self._model, dictionary = model, model.decoder.dictionary
        self._vocab_size, self._pad, self._eos = len(dictionary), dictionary.pad(), dictionary.eos()
        self._beam, self._length_penalty = min(beam, self._vocab_size - 1), length_penalty
        layers = model.decoder.layers
        self._layers = [Layer.from_module(concatenate_parameters, layer) for layer in layers]
        padding_row_count = -self._vocab_size % _GROUP_SIZE
        weight = model.decoder.output_projection.weight.detach()
        self._output_weight = pad(weight, (0, 0, 0, padding_row_count))

    @torch.inference_mode()
    def __call__(self, net_input: dict[str, Tensor], max_length: int) -> list[list[Hypothesis]]:
        """Return the finished hypotheses, best first, for each row of `net_input["src_tokens"]`.

        The search for a sentence stops when `beam` hypotheses have finished among the top `beam`
        candidates of a step, or at `max_length` tokens.
        """
        source = net_input["src_tokens"]
        decoder = IncrementalDecoder(self._model, self._layers, source, net_input["src_lengths"])
        beam, device, sentence_count = self._beam, self._output_weight.device, len(source)
        max_length = min(max_length, self._model.max_decoder_positions() - 1)
        hypotheses: list[list[Hypothesis]] = [[] for _ in range(sentence_count)]
        active_sentences = list(range(sentence_count))
        # (active sentences, hypotheses, step + 1), starting with </s> as in fairseq.
        prefixes = torch.full((sentence_count, 1, 1), self._eos, device=device)
        scores = self._output_weight.new_zeros(sentence_count, 1)
        for step in range(max_length + 1):
            features = decoder.decode_step(prefixes[:, :, -1])
            scores, parents, tokens = self._select_candidates(features, scores, step, max_length)
            is_finished = (tokens == self._eos) & (scores > -math.inf)
            rows, ranks = is_finished[:, :beam].nonzero().T
            final_scores = scores[rows, ranks] / (step + 1) ** self._length_penalty
            outputs = prefixes[rows, parents[rows, ranks], 1:]
            for row, score, output in zip(
                rows.tolist(), final_scores.tolist(), outputs.tolist(), strict=True
            ):
                finished = hypotheses[active_sentences[row]]
                if len(finished) < beam:
                    finished.append(Hypothesis(output, score, step == max_length))

            kept_rows = _compact_rows([len(hypotheses[index]) < beam for index in active_sentences])
            if not kept_rows:
                break
            active_sentences = [active_sentences[row] for row in kept_rows]
            rows = torch.tensor(kept_rows, device=device)
            ranks = is_finished[rows].byte().argsort(dim=1, stable=True)[:, :beam]
            scores, parents, tokens = (x[rows[:, None], ranks] for x in (scores, parents, tokens))
            prefixes = torch.cat([prefixes[rows[:, None], parents], tokens[:, :, None]], 2)
            decoder.reorder_state(rows, parents)
        if not all(hypotheses):
            raise InputError(DIVERGED_MODEL_MESSAGE)
        return [sorted(finished, key=attrgetter("score"), reverse=True) for finished in hypotheses]

    def _select_candidates(
        self, features: Tensor, prefix_scores: Tensor, step: int, max_length: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the scores, parent hypotheses and tokens of the best continuations, best first.

        `features` is (sentences, hypotheses, output_dim), `prefix_scores` is (sentences,
        hypotheses), and each result is (sentences, 2 * beam).
        """
        padded_size = len(self._output_weight)
        chunk_size = len(features)
        if features.is_cpu:
            cached_sentences = _MAX_CPU_CHUNK_LOGITS // (padded_size * self._beam)
            chunk_size = min(chunk_size, max(cached_sentences, _MIN_CHUNK_SENTENCES))
        buffer = features.new_empty(chunk_size, features.size(1), padded_size)
        results = []
        for chunk, chunk_scores in zip(
            features.split(chunk_size), prefix_scores.split(chunk_size), strict=True
        ):
            log_probs = torch.matmul(chunk, self._output_weight.T, out=buffer[: len(chunk)])
            log_probs[:, :, self._vocab_size :] = -math.inf
            torch.log_softmax(log_probs, 2, out=log_probs)
            log_probs[:, :, self._pad] = -math.inf
            if step == max_length:
                log_probs[:, :, : self._eos] = log_probs[:, :, self._eos + 1 :] = -math.inf
            elif step == 0:
                log_probs[:, :, self._eos] = -math.inf
            results.append(_find_top_k(log_probs, chunk_scores, 2 * self._beam))
        scores, indices = (torch.cat(chunks) for chunks in zip(*results, strict=True))
        # A padding column has the score -inf, so its clamped id never reaches the output.
        tokens = (indices % padded_size).clamp(max=self._vocab_size - 1)
        return scores, indices // padded_size, tokens


def _find_top_k(log_probs: Tensor, prefix_scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the `k` largest sums of a prefix score and a log-probability, with their indices.

    `log_probs` is (sentences, hypotheses, padded_vocab_size), and the indices refer to its last two
    dimensions, flattened. `amax` is much faster than `topk`, and the top `k` entries lie in the `k`
    groups with the largest maxima, so `topk` searches only those groups.
    """
    groups = log_probs.unflatten(2, (-1, _GROUP_SIZE))
    maxima = (groups.amax(3) + prefix_scores[:, :, None]).flatten(1)
    top_groups = maxima.topk(min(k, maxima.size(1)), sorted=False).indices
    rows = torch.arange(len(groups), device=groups.device)[:, None]
    parents = top_groups // groups.size(2)
    sums = (groups.flatten(1, 2)[rows, top_groups] + prefix_scores[rows, parents, None]).flatten(1)
    values, indices = sums.topk(min(k, sums.size(1)))
    return values, top_groups[rows, indices // _GROUP_SIZE] * _GROUP_SIZE + indices % _GROUP_SIZE


def _compact_rows(is_kept: list[bool]) -> list[int]:
    """Return the indices of the kept rows, ordered so that as few as possible change index."""
    kept_count = sum(is_kept)
    tail_rows = (row for row in range(kept_count, len(is_kept)) if is_kept[row])
    return [row if is_kept[row] else next(tail_rows) for row in range(kept_count)]
