"""Cross-entropy plus the divergence between the outputs for a clean and a noisy input."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_cwr.embedding.fused_loss import FusedLogitLoss, LossWeights
from fairseq_cwr.errors import InputError


class ConsistencyTerms(NamedTuple):
    """The loss terms in nats, summed over non-padding positions. Only `total` has a gradient.

    `cross_entropy` (smoothed) and `nll` are the clean view's, as a baseline run would log them.
    `divergence` is not multiplied by the weight.
    """

    total: Tensor
    cross_entropy: Tensor
    nll: Tensor
    divergence: Tensor


@dataclass(frozen=True)
class ConsistencyLoss:
    """Computes the consistency loss of a clean distribution P and a noisy distribution Q.

    Gradients flow through both.

    symmetric: (CE(P) + CE(Q)) / 2 + weight * (KL(P‖Q) + KL(Q‖P)) / 2
    one-way:   CE(P) + weight * KL(P‖Q)

    Args:
        weight: The weight of the divergence.
        form: "symmetric" or "one-way".
        label_smoothing: The mass that is distributed over the non-target classes, as in fairseq.
        ignore_index: The target value of positions to exclude, such as padding.
    """

    weight: float
    form: str = "symmetric"
    label_smoothing: float = 0.0
    ignore_index: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.weight < math.inf:
            raise InputError(
                f"The consistency weight must be finite and 0 or more, not {self.weight}."
            )
        if self.form not in ("symmetric", "one-way"):
            raise InputError(
                f"The consistency form must be 'symmetric' or 'one-way', not {self.form!r}."
            )
        if not 0 <= self.label_smoothing <= 1:
            raise InputError(
                f"label_smoothing must be between 0 and 1, not {self.label_smoothing}."
            )

    @property
    def view_weights(self) -> tuple[float, float]:
        """The weights of the clean and the noisy view."""
        return (0.5, 0.5) if self.form == "symmetric" else (1.0, 0.0)

    def __call__(self, clean: Tensor, noisy: Tensor, targets: Tensor) -> ConsistencyTerms:
        """Return the loss terms.

        Args:
            clean: Finite logits for the clean input, (..., classes).
            noisy: Finite logits for the noisy input, (..., classes).
            targets: Class indices, (...).
        """
        if not clean.shape == noisy.shape == (*targets.shape, *clean.shape[-1:]):
            raise InputError(
                f"Clean logits {tuple(clean.shape)} and noisy logits {tuple(noisy.shape)} must "
                f"both have the targets' shape {tuple(targets.shape)} plus a class dimension."
            )
        class_count = clean.size(-1)
        if class_count < 2:
            raise InputError(f"The consistency loss needs at least 2 classes, not {class_count}.")
        targets = targets.flatten()
        token_mask = torch.ones_like(targets, dtype=torch.bool)
        if self.ignore_index is not None:
            token_mask = targets != self.ignore_index
        weights = LossWeights.from_label_smoothing(
            self.view_weights, self.weight, self.label_smoothing, class_count
        )
        logits = clean.reshape(-1, class_count), noisy.reshape(-1, class_count)
        terms = FusedLogitLoss.apply(weights, targets * token_mask, token_mask, *logits)
        return ConsistencyTerms(*terms)
