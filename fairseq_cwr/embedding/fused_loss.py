"""Cross-entropy and divergence with an analytic gradient, computed in chunks of positions.

Autograd would keep about ten tensors of shape (positions, classes). Every function here returns
its values as "terms": a tensor (4,) of the total loss, the first view's cross-entropy and negative
log-likelihood, and the unweighted divergence, each summed over the positions.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

# On the CPU a chunk's temporaries should stay in cache; on an accelerator they should saturate it.
CPU_CHUNK_ELEMENTS = 2**18
ACCELERATOR_CHUNK_ELEMENTS = 2**24
# Below 128 rows the output projection is memory-bandwidth bound.
MIN_PROJECTED_ROWS = 128


class LossWeights(NamedTuple):
    """The loss is the sum over views v of views[v] * (CE(v) + divergence * KL(v‖other view)).

    `divergence` is None unless there are two views to compare. As a tensor, it can change without
    a recompilation. CE's reference distribution puts `per_class` on every class, and `target` more
    on the target.
    """

    views: tuple[float, ...]
    divergence: float | Tensor | None
    target: float
    per_class: float

    @classmethod
    def from_label_smoothing(
        cls,
        views: tuple[float, ...],
        divergence: float | Tensor | None,
        smoothing: float,
        class_count: int,
    ) -> Self:
        """Use fairseq's label smoothing, which distributes its mass over the other classes."""
        per_class = smoothing / (class_count - 1)
        return cls(views, divergence, 1 - smoothing - per_class, per_class)


class RowStatistics(NamedTuple):
    """Reductions over the classes of each view's logits, each (views, positions, 1)."""

    maxima: Tensor
    partitions: Tensor
    #: The mean of the first view's logits minus the second's, or 0 without a divergence.
    mean_deltas: Tensor


class ChunkLoss:
    """The loss of one chunk: each view's `logits` (positions, classes) and `targets` (positions,).

    The arithmetic is in at least single precision. `statistics` are computed unless passed.
    """

    def __init__(
        self,
        logits: Sequence[Tensor],
        targets: Tensor,
        weights: LossWeights,
        statistics: RowStatistics | None = None,
    ) -> None:
        self._targets, self._weights = targets[:, None], weights
        dtype = torch.promote_types(logits[0].dtype, torch.float32)
        self._logits = [view.to(dtype) for view in logits]
        if statistics is None:
            maxima = [view.amax(1, keepdim=True) for view in self._logits]
        else:
            maxima = list(statistics.maxima)
        # Probabilities are exponentials / partitions. The division is applied to per-row factors.
        self._exponentials = [
            _exponentiate(view - maximum)
            for view, maximum in zip(self._logits, maxima, strict=True)
        ]
        if weights.divergence is not None:
            self._delta = self._logits[0] - self._logits[1]
        self.statistics = self._compute_statistics(maxima) if statistics is None else statistics
        self._maxima, self._partitions, self._mean_deltas = self.statistics

    def sum_terms(self, mask: Tensor) -> Tensor:
        """Return the terms of the positions where `mask` (positions,) is true."""
        weights, log_partitions = self._weights, self._maxima + self._partitions.log()
        target_logits = torch.stack([view.gather(1, self._targets) for view in self._logits])
        logit_sums = torch.stack([view.sum(1, keepdim=True) for view in self._logits])
        nll = log_partitions - target_logits
        class_nll = self._logits[0].size(1) * log_partitions - logit_sums
        cross_entropy = weights.target * nll + weights.per_class * class_nll
        total = sum(weight * cross_entropy[view] for view, weight in enumerate(weights.views))
        divergence = torch.zeros_like(nll[0])
        if weights.divergence is not None:
            forward, negative_reverse = self._mean_deltas - (log_partitions[0] - log_partitions[1])
            divergence = weights.views[0] * forward - weights.views[1] * negative_reverse
            total = total + weights.divergence * divergence
        terms = torch.stack([total, cross_entropy[0], nll[0], divergence])  # type: ignore[list-item]
        return terms[:, :, 0].where(mask, 0).sum(1)

    def compute_gradient(self, view: int, scales: Tensor) -> Tensor:
        """Return the gradient of one view's logits, with each row multiplied by its `scales`.

        With p the view's distribution, q the other's and y CE's:
        CE' = p - y,  KL(p‖q)' = ±p (delta - its mean under p),  KL(q‖p)' = p - q.
        """
        weights, exponentials = self._weights, self._exponentials[view]
        scales = scales[:, None].to(exponentials.dtype)
        own_scales = weights.views[view] * scales
        if weights.divergence is None:
            gradient = exponentials * (own_scales / self._partitions[view])
        else:
            outward = (1, -1)[view] * weights.divergence * own_scales
            inward = weights.divergence * weights.views[1 - view] * scales
            offset = own_scales + inward - outward * self._mean_deltas[view]
            gradient = self._delta * (outward / self._partitions[view])
            gradient.add_(offset / self._partitions[view]).mul_(exponentials)
            gradient.addcmul_(self._exponentials[1 - view], -inward / self._partitions[1 - view])
        gradient.sub_(weights.per_class * own_scales)
        if gradient.is_cpu or not torch.compiler.is_compiling():
            return gradient.scatter_add_(1, self._targets, -weights.target * own_scales)
        # On a GPU, a comparison is fused into the kernel above, whereas a scatter would end it.
        is_target = torch.arange(gradient.size(1), device=gradient.device) == self._targets
        return gradient - is_target * (weights.target * own_scales)

    def _compute_statistics(self, maxima: list[Tensor]) -> RowStatistics:
        partitions = torch.stack([view.sum(1, keepdim=True) for view in self._exponentials])
        mean_deltas = torch.zeros_like(partitions)
        if self._weights.divergence is not None:
            sums = [(view * self._delta).sum(1, keepdim=True) for view in self._exponentials]
            mean_deltas = torch.stack(sums) / partitions
        return RowStatistics(torch.stack(maxima), partitions, mean_deltas)


def evaluate_chunk(
    logits: Sequence[Tensor], targets: Tensor, mask: Tensor, weights: LossWeights
) -> tuple[Tensor, list[Tensor]]:
    """Return the terms of a chunk, and the gradient of each view's logits in their dtype."""
    loss = ChunkLoss(logits, targets, weights)
    gradients = [loss.compute_gradient(view, mask).to(x.dtype) for view, x in enumerate(logits)]
    return loss.sum_terms(mask), gradients


def get_projected_chunk_size(projection: Tensor) -> int:
    """Return the number of positions in a chunk of `compute_projected_loss`."""
    return max(MIN_PROJECTED_ROWS, _get_chunk_size(projection.device, len(projection)))


def _get_chunk_size(device: torch.device, class_count: int) -> int:
    element_count = ACCELERATOR_CHUNK_ELEMENTS
    if device.type == "cpu":
        element_count = CPU_CHUNK_ELEMENTS * torch.get_num_threads()
    return max(1, element_count // class_count)


@torch.no_grad()
def compute_projected_loss(
    views: Sequence[Tensor],
    projection: Tensor,
    targets: Tensor,
    mask: Tensor,
    weights: LossWeights,
    chunk_size: int,
    evaluate: Callable[..., tuple[Tensor, list[Tensor]]] = evaluate_chunk,
) -> tuple[Tensor, Tensor, Tensor]:
    """Compute the loss of the logits `view @ projection.T` without materializing them.

    Each view is (positions, width), and `evaluate` may be a compiled `evaluate_chunk`. Returns the
    terms and the total's gradients: for `projection`, and for the views (views, positions, width).
    """
    projection_gradient = torch.zeros_like(projection)
    view_gradients = projection.new_empty(len(views), *views[0].shape)
    terms = []
    for start in range(0, len(targets), chunk_size):
        rows = slice(start, start + chunk_size)
        logits = [view[rows] @ projection.T for view in views]
        chunk_terms, gradients = evaluate(logits, targets[rows], mask[rows], weights)
        terms.append(chunk_terms)
        for index, (view, gradient) in enumerate(zip(views, gradients, strict=True)):
            torch.mm(gradient, projection, out=view_gradients[index, rows])
            projection_gradient.addmm_(gradient.T, view[rows])
    return torch.stack(terms).sum(0), projection_gradient, view_gradients


class FusedFeatureLoss(torch.autograd.Function):
    """`compute_projected_loss` for autograd, over positions without padding.

    Returns the four terms as scalars. Only the total has a gradient.
    """

    @staticmethod
    def forward(
        ctx: Any, weights: LossWeights, targets: Tensor, projection: Tensor, *views: Tensor
    ) -> tuple[Tensor, ...]:
        """Compute the terms, and save the gradients."""
        mask = torch.ones_like(targets, dtype=torch.bool)
        chunk_size = get_projected_chunk_size(projection)
        terms, projection_gradient, view_gradients = compute_projected_loss(
            views, projection, targets, mask, weights, chunk_size
        )
        ctx.save_for_backward(projection_gradient, *view_gradients)
        return _split_terms(ctx, terms)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        """Scale the saved gradients."""
        return None, None, *(gradient * scale for gradient in ctx.saved_tensors)


class FusedLogitLoss(torch.autograd.Function):
    """The loss of each view's logits (positions, classes), over the positions in `mask`.

    Returns the four terms as scalars. Only the total has a gradient.
    """

    @staticmethod
    def forward(
        ctx: Any, weights: LossWeights, targets: Tensor, mask: Tensor, *views: Tensor
    ) -> tuple[Tensor, ...]:
        """Compute the terms, and save the logits and each chunk's row statistics."""
        ctx.weights, ctx.statistics, terms = weights, [], []
        ctx.save_for_backward(targets, mask, *views)
        for rows in _slice_chunks(views[0]):
            loss = ChunkLoss([view[rows] for view in views], targets[rows], weights)
            terms.append(loss.sum_terms(mask[rows]))
            ctx.statistics.append((rows, loss.statistics))
        return _split_terms(ctx, torch.stack(terms).sum(0))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        """Compute the gradients of the logits."""
        targets, mask, *views = ctx.saved_tensors
        gradients = [view.new_empty(view.shape) for view in views]
        # Scaled before the rounding to half precision, in which small values would underflow.
        scales = scale * mask
        for rows, statistics in ctx.statistics:
            loss = ChunkLoss([view[rows] for view in views], targets[rows], ctx.weights, statistics)
            for view, gradient in enumerate(gradients):
                gradient[rows] = loss.compute_gradient(view, scales[rows])
        return None, None, None, *gradients


def _exponentiate(x: Tensor) -> Tensor:
    """Apply exp in place. Uncompiled on the CPU, exp2 is up to three times faster than exp."""
    return x.exp_() if torch.compiler.is_compiling() else x.mul_(math.log2(math.e)).exp2_()


def _slice_chunks(logits: Tensor) -> list[slice]:
    size = _get_chunk_size(logits.device, logits.size(1))
    return [slice(start, start + size) for start in range(0, max(1, len(logits)), size)]


def _split_terms(ctx: Any, terms: Tensor) -> tuple[Tensor, ...]:
    # Copies, because autograd forbids in-place changes to the views that a Function returns.
    scalars = tuple(term.clone() for term in terms)
    ctx.mark_non_differentiable(*scalars[1:])
    return scalars
