"""FreeLB (Zhu et al. 2020): gradient ascent on an embedding offset δ during accumulation."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_cwr.embedding.noise import sample_uniform_like
from fairseq_cwr.errors import InputError


@dataclass(frozen=True)
class FreeLB:
    """The hyperparameters and the update rule of the adversarial offset δ.

    Args:
        steps: The number of forward and backward passes. δ is updated between them.
        step_size: The L2 norm of each update, per sentence.
        init_range: δ is initialised uniformly in ±`init_range`.
        max_norm: If given, δ is projected onto the L2 ball of this radius, per sentence.
    """

    steps: int = 3
    step_size: float = 1e-4
    init_range: float = 1e-2
    max_norm: float | None = None

    def __post_init__(self) -> None:
        if self.steps < 1:
            raise InputError(f"FreeLB's steps must be at least 1, not {self.steps}.")
        for name, value in ("step_size", self.step_size), ("init_range", self.init_range):
            if not 0 <= value < math.inf:
                raise InputError(f"FreeLB's {name} must be finite and 0 or more, not {value}.")
        if self.max_norm is not None and not 0 < self.max_norm < math.inf:
            raise InputError(f"FreeLB's max_norm must be finite and above 0, not {self.max_norm}.")

    def initialize_delta(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        """Return the initial δ (batch, length, width), in fp32 to keep small updates."""
        return (2 * sample_uniform_like(embeddings) - 1) * self.init_range * mask[..., None]

    def update_delta(self, delta: Tensor, gradient: Tensor, mask: Tensor) -> Tensor:
        """Return δ after one ascent step. Normalising the gradient also cancels any loss scale."""
        gradient = gradient.masked_fill(~mask[..., None], 0)
        # δ is unchanged for a sentence whose gradient is zero or has overflowed.
        direction = (gradient / _compute_sentence_norms(gradient)).nan_to_num_(0, 0, 0)
        delta = delta.add(direction, alpha=self.step_size)
        if self.max_norm is None:
            return delta
        return delta * (self.max_norm / _compute_sentence_norms(delta)).clamp(max=1)


def _compute_sentence_norms(values: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(values, dim=(1, 2), keepdim=True)
    return norms
