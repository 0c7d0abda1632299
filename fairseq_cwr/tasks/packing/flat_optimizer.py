"""The step of a fairseq optimizer over flat parameters, with the optimizer's own state format."""

import math
from typing import Any

import torch
from fairseq.optim.adam import Adam
from torch import Tensor

from fairseq_cwr.packed.parameters import FlatParameters, normalize_gradient, update_adam
from fairseq_cwr.packed.runtime import Compiler


class FlatOptimizer:
    """Updates `parameters` with the fairseq `optimizer`, after clipping to `max_norm`."""

    def __init__(self, optimizer: Any, parameters: FlatParameters, max_norm: float) -> None:
        self._optimizer, self._parameters, self._max_norm = optimizer, parameters, max_norm

    def step(self, gradient_scale: float) -> Tensor:
        """Update with the gradient times `gradient_scale`, clear it, and return its norm."""
        parameters = self._parameters
        scale = self._send_values(gradient_scale)[0]
        gradient, norm = normalize_gradient(parameters.gradient, scale, self._max_norm)
        parameters.gradient.copy_(gradient)
        parameters.expose_gradients()
        self._optimizer.step()
        parameters.working.copy_(parameters.values)
        parameters.gradient.zero_()
        return norm

    def _send_values(self, *values: float) -> Tensor:
        gradient = self._parameters.gradient
        tensor = torch.tensor(values, pin_memory=gradient.is_cuda)
        return tensor.to(gradient.device, non_blocking=True)


class FusedAdam(FlatOptimizer):
    """fairseq's Adam as one kernel. Each parameter's moments become views of two flat buffers."""

    def __init__(
        self, optimizer: Any, parameters: FlatParameters, max_norm: float, compiler: Compiler
    ) -> None:
        super().__init__(optimizer, parameters, max_norm)
        states = {
            parameter: optimizer.optimizer.state[parameter] for parameter in parameters.ranges
        }
        for parameter, state in states.items():
            if not state:
                zeros = torch.zeros_like(parameter)
                state.update(step=0, exp_avg=zeros, exp_avg_sq=zeros.clone())
        mean, variance = (
            parameters.flatten_state({parameter: state[key] for parameter, state in states.items()})
            for key in ("exp_avg", "exp_avg_sq")
        )
        self._moments, self._states = (mean, variance), list(states.values())
        self._update = compiler.compile(update_adam)

    def step(self, gradient_scale: float) -> Tensor:
        """Update with the gradient times `gradient_scale`, clear it, and return its norm."""
        parameters, (group,) = self._parameters, self._optimizer.param_groups
        for state in self._states:
            state["step"] += 1
        step_count, learning_rate, (beta1, beta2) = state["step"], group["lr"], group["betas"]
        step_size = learning_rate * math.sqrt(1 - beta2**step_count) / (1 - beta1**step_count)
        return self._update(
            parameters.values,
            None if parameters.working is parameters.values else parameters.working,
            parameters.gradient,
            self._moments,
            self._send_values(gradient_scale, step_size, group["weight_decay"] * learning_rate),
            (beta1, beta2),
            group["eps"],
            self._max_norm,
        )


def build_flat_optimizer(
    optimizer: Any, parameters: FlatParameters, max_norm: float, compiler: Compiler
) -> FlatOptimizer:
    """Return the fused step for fairseq's Adam, and the generic one for any other optimizer."""
    if type(optimizer.optimizer) is Adam:
        return FusedAdam(optimizer, parameters, max_norm, compiler)
    return FlatOptimizer(optimizer, parameters, max_norm)
