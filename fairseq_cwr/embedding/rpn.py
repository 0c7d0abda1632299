"""Random position noise (RPN): elements of the embeddings overwrite other elements."""

import math
from typing import Any

import torch
from torch import Tensor

from fairseq_cwr.embedding.noise import EmbeddingNoise, sample_bernoulli_like
from fairseq_cwr.errors import InputError
from fairseq_cwr.methods import DEFAULT_EMBEDDING_RATE


class RandomPositionNoise(EmbeddingNoise):
    """Selects each element with probability `rate` and copies it to a random position.

    Args:
        rate: The probability that an element is selected.
        scope: With "batch", the destination is any element of any non-padding token. With
            "sentence", it is the same dimension of another token, given by one permutation of
            each sentence's tokens.
    """

    def __init__(self, rate: float = DEFAULT_EMBEDDING_RATE, scope: str = "batch") -> None:
        super().__init__(rate)
        if scope not in ("batch", "sentence"):
            raise InputError(f"scope must be 'batch' or 'sentence', not {scope!r}.")
        self.scope = scope

    def perturb(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        """Return the noisy embeddings, using the implementation for the scope and the device."""
        if self.scope == "sentence":
            return move_within_sentences(embeddings, mask.long(), self.rate)
        if embeddings.device.type == "cpu":
            return move_sparsely(embeddings, mask, self.rate)
        return move_densely(embeddings, mask, self.rate)

    def perturb_packed(self, embeddings: Tensor, segments: Tensor) -> Tensor:
        """Return the noisy embeddings. With sentence scope, no value leaves its segment."""
        if self.scope == "sentence":
            return move_within_sentences(embeddings, segments, self.rate)
        return super().perturb_packed(embeddings, segments)

    def extra_repr(self) -> str:
        """Return the arguments to show in `repr`."""
        return f"{super().extra_repr()}, scope={self.scope!r}"


def move_within_sentences(embeddings: Tensor, segments: Tensor, rate: float) -> Tensor:
    """Apply sentence-scope RPN. `segments` (batch, length) numbers the sentences, and 0 is padding.

    Each sentence's permutation is a random cycle, so it has no fixed points.
    """
    mask = segments > 0
    order = _shuffle_true_indices(mask)
    sorted_segments, regrouping = segments.gather(1, order).sort(dim=1, stable=True)
    order = order.gather(1, regrouping)
    starts, ends = (
        torch.searchsorted(sorted_segments, sorted_segments, side=side)
        for side in ("left", "right")
    )
    next_positions = torch.arange(1, mask.size(1) + 1, device=mask.device)
    next_positions = torch.where(next_positions < ends, next_positions, starts)
    sources = order.scatter(1, order, order.gather(1, next_positions))
    sources += torch.arange(0, mask.numel(), mask.size(1), device=mask.device)[:, None]
    permuted = embeddings.flatten(0, 1).index_select(0, sources.flatten()).view(embeddings.shape)
    return _replace_randomly(embeddings, permuted, mask, rate)


def move_densely(embeddings: Tensor, mask: Tensor, rate: float) -> Tensor:
    """Apply batch-scope RPN on an accelerator. Shapes are static, so the host never blocks."""
    element_mask = mask[..., None].expand_as(embeddings).flatten()
    ranks = (element_mask.cumsum(0) - 1).clamp(min=0)
    sources = _shuffle_true_indices(element_mask)[ranks]
    permuted = embeddings.flatten().index_select(0, sources).view(embeddings.shape)
    return _replace_randomly(embeddings, permuted, mask, rate)


def move_sparsely(embeddings: Tensor, mask: Tensor, rate: float) -> Tensor:
    """Apply batch-scope RPN on the CPU: the same distribution, sampling only the moved elements."""
    width = embeddings.size(-1)
    token_indices = mask.flatten().nonzero().squeeze(1)
    element_count = len(token_indices) * width
    destinations = _sample_bernoulli_indices(element_count, rate)
    # A shuffled and truncated Bernoulli sample is a uniform sample without replacement.
    move_count = len(destinations)
    pool = destinations[:0]
    while len(pool) < move_count:
        pool = _sample_bernoulli_indices(element_count, _add_margin(move_count) / element_count)
    if len(token_indices) < mask.numel():
        padding_offsets = (token_indices - torch.arange(len(token_indices))) * width
        destinations += padding_offsets.index_select(0, destinations // width)
        pool += padding_offsets.index_select(0, pool // width)
    sources = pool.index_select(0, torch.randperm(len(pool), dtype=torch.int32)[:move_count])
    result: Tensor = _IndexCopy.apply(embeddings.flatten(), sources, destinations)
    return result.view(embeddings.shape)


class _IndexCopy(torch.autograd.Function):
    """`values[destinations] = values[sources]`. Autograd's backward would add two full tensors."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, sources: Tensor, destinations: Tensor) -> Tensor:
        ctx.save_for_backward(sources, destinations)
        return values.scatter(0, destinations, values.index_select(0, sources))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        sources, destinations = ctx.saved_tensors
        result = gradient.scatter(0, destinations, gradient.new_zeros(1).expand(len(destinations)))
        return result.scatter_add_(0, sources, gradient.index_select(0, destinations)), None, None


def _sample_bernoulli_indices(trial_count: int, rate: float) -> Tensor:
    """Return the sorted indices of the successful trials, by sampling their geometric gaps."""
    if rate >= 1:
        return torch.arange(trial_count)
    blocks: list[Tensor] = []
    last_index = -1
    while not blocks or last_index < trial_count - 1:
        draws = torch.rand(_add_margin((trial_count - last_index) * rate), dtype=torch.float32)
        failure_counts = draws.log_().div_(math.log1p(-rate)).clamp_(max=2 * trial_count)
        gaps = failure_counts.long().add_(1)
        gaps[0] += last_index
        blocks.append(gaps.cumsum_(0))
        last_index = int(gaps[-1])
    indices = blocks[0] if len(blocks) == 1 else torch.cat(blocks)
    return indices[: int(torch.searchsorted(indices, trial_count))]


def _add_margin(count: float) -> int:
    """Return a binomial mean plus three standard deviations, so that retries are rare."""
    return math.ceil(count + 3 * math.sqrt(count))


def _shuffle_true_indices(mask: Tensor) -> Tensor:
    """Return indices along the last dimension: the true entries in random order, then the rest."""
    # With fewer bits, ties among a batch's millions of keys would be common.
    keys = torch.randint(2**62, mask.shape, device=mask.device)
    return keys.masked_fill_(~mask, 2**62).argsort()


def _replace_randomly(embeddings: Tensor, permuted: Tensor, mask: Tensor, rate: float) -> Tensor:
    weights = sample_bernoulli_like(embeddings, rate).mul_(mask[..., None].to(embeddings.dtype))
    # With weights of 0 and 1, `lerp` selects exactly. On the CPU, `where` branches per element.
    return torch.lerp(embeddings, permuted, weights)
