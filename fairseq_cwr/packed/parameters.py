"""A model's parameters in one buffer, and the optimizer step over that buffer."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


class FlatParameters:
    """Moves the float32 parameters of `model` into `values`, of which they become views.

    The forward pass reads leaves: views of `working`, which is a copy of `values` in `dtype`, or
    `values` itself. `join` lays out the parameters, so every one must pass through it.
    """

    def __init__(self, model: nn.Module, dtype: torch.dtype) -> None:
        parameters = list(model.parameters())
        self.values = parameters[0].new_empty(sum(p.numel() for p in parameters))
        self.working = self.values.to(dtype)
        self.gradient = torch.zeros_like(self.values)
        #: The range of each parameter in the buffers.
        self.ranges: dict[Tensor, slice] = {}
        #: The view of `gradient` that belongs to each leaf.
        self.leaf_gradients: dict[Tensor, Tensor] = {}
        self._leaves: dict[tuple[int, torch.dtype], Tensor] = {}
        self._size = 0

    def join(self, *parameters: Tensor, is_float32: bool = False) -> Tensor:
        """Return the leaf that holds `parameters`, concatenated along their first dimension."""
        for parameter in parameters:
            if parameter not in self.ranges:
                span = self.ranges[parameter] = slice(self._size, self._size + parameter.numel())
                self._size = span.stop
                _move_into(self.values[span], parameter)
                self.working[span] = self.values[span]
        span = slice(self.ranges[parameters[0]].start, self.ranges[parameters[-1]].stop)
        buffer, shape = self.values if is_float32 else self.working, parameters[0].shape[1:]
        key = span.start, buffer.dtype
        if key not in self._leaves:
            leaf = self._leaves[key] = buffer[span].view(-1, *shape).data.requires_grad_()
            self.leaf_gradients[leaf] = self.gradient[span].view_as(leaf)
        return self._leaves[key]

    def flatten_state(self, tensors: Mapping[Tensor, Tensor]) -> Tensor:
        """Move one tensor per parameter into a new buffer with the layout of `values`."""
        buffer = torch.empty_like(self.values)
        for parameter, span in self.ranges.items():
            _move_into(buffer[span], tensors[parameter])
        return buffer

    def expose_gradients(self) -> None:
        """Make each parameter's `grad` its view of `gradient`, for an unfused optimizer."""
        for parameter, span in self.ranges.items():
            parameter.grad = self.gradient[span].view_as(parameter)


def _move_into(buffer: Tensor, tensor: Tensor) -> None:
    tensor.data = buffer.view_as(tensor).copy_(tensor.data)


def normalize_gradient(gradient: Tensor, scale: Tensor, max_norm: float) -> tuple[Tensor, Tensor]:
    """Return `gradient * scale` clipped to `max_norm` (0: no clipping), and its unclipped norm."""
    norm = gradient.square().sum().sqrt() * scale
    if max_norm > 0:
        scale = scale * (max_norm / (norm + 1e-6)).clamp(max=1)
    return gradient * scale, norm


def update_adam(
    values: Tensor,
    working: Tensor | None,
    gradient: Tensor,
    moments: tuple[Tensor, Tensor],
    factors: Tensor,
    betas: tuple[float, float],
    epsilon: float,
    max_norm: float,
) -> Tensor:
    """Take a step of fairseq's Adam in place, clear `gradient`, and return its norm.

    `factors` (3,) holds the scale of the gradient, the step size with its bias corrections, and
    the product of the weight decay and the learning rate. `working` receives the new values.
    """
    (scale, step_size, decay), (mean, variance) = factors, moments
    normalized, norm = normalize_gradient(gradient, scale, max_norm)
    mean.lerp_(normalized, 1 - betas[0])
    variance.lerp_(normalized.square(), 1 - betas[1])
    values.sub_(decay * values + step_size * mean / (variance.sqrt() + epsilon))
    if working is not None:
        working.copy_(values)
    gradient.zero_()
    return norm
