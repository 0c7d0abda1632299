"""Word-level perturbation of one input of a Hugging Face model."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from fairseq_cwr.huggingface.protection import ProtectedTokens
from fairseq_cwr.methods import Method
from fairseq_cwr.tokens import Perturber, Vocabulary


class TokenNoise:
    """A `Perturber` that neither changes task prefixes nor counts them in corpus statistics.

    Args:
        method: A method that selects tokens.
        vocabulary: As in `Perturber`.
        corpus: The training rows, with their prefixes.
        protection: Finds the prefixes.
        rate: As in `Perturber`.
        seed: As in `Perturber`.
        candidates: As in `Perturber`.
        side: As in `Perturber`.
    """

    def __init__(
        self,
        method: Method,
        vocabulary: Vocabulary,
        corpus: Iterable[Sequence[int]],
        protection: ProtectedTokens,
        rate: float,
        seed: int,
        *,
        candidates: str,
        side: str = "source",
    ) -> None:
        self._is_zeroing = method.zeroes_tokens
        self._protection = protection
        sentences = (row[protection.find_prefix_end(row) :] for row in corpus)
        self.perturber = Perturber(
            method.perturber_method,
            vocabulary,
            sentences,
            rate,
            seed,
            candidates=candidates,
            side=side,
        )

    def sample_noise(self, ids: Tensor, epoch: int, sentence_ids: Tensor) -> Tensor:
        """Return the perturbed `ids` (batch, length) or, for zeroing, the selection mask."""
        perturb = self.perturber.selection if self._is_zeroing else self.perturber
        noise: Tensor = perturb(ids, epoch=epoch, sentence_ids=sentence_ids)
        if not self._protection.has_prefixes:
            return noise
        is_prefix = self._protection.find_prefixes(ids)
        return noise & ~is_prefix if self._is_zeroing else torch.where(is_prefix, ids, noise)
