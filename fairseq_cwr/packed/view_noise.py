"""Embedding noise on the stacked views of a packed batch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_cwr.embedding import EmbeddingNoise


@dataclass(frozen=True)
class ViewNoise:
    """Applies `noise` to each view after the first `clean_view_count`.

    With `is_chained`, a noisy view is derived from the previous noisy view.
    """

    noise: EmbeddingNoise
    clean_view_count: int
    is_chained: bool = False

    def __call__(self, embeddings: Tensor, segments: Tensor) -> Tensor:
        """Perturb `embeddings` (views, rows, length, width), given their cells' `segments`."""
        views = list(embeddings.unbind())
        for index in range(self.clean_view_count, len(views)):
            is_derived = self.is_chained and index > self.clean_view_count
            views[index] = self.noise.perturb_packed(views[index - is_derived], segments[index])
        return torch.stack(views)
