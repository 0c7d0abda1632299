"""The running average of the weights, as fairseq's EMA with a decay that suits any run length."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, override

import torch
from fairseq.models.ema import EMA
from torch import nn

#: After t updates the average spans about the last t / 20, until --ema-decay limits the span.
SPAN_DIVISOR = 20


class WeightAverage(EMA):
    """Averages the parameters of `model`.

    Upstream defects: the default decay keeps a short run's average near its initial weights, a tied
    embedding is decayed once for each of its names, the position within --ema-update-freq is not
    saved, and without --ema-fp32 a half-precision average underflows.
    """

    def __init__(self, model: nn.Module, config: Any, device: torch.device) -> None:
        super().__init__(model, config, device)
        self._names, self._parameters = zip(*model.named_parameters(), strict=True)
        self._averages = list(self.model.parameters())

    @override
    @torch.no_grad()
    def step(self, new_model: nn.Module, updates: int) -> None:
        """Move the average towards the parameters, which have had `updates` updates."""
        config = self.config
        frequency, elapsed = max(1, config.ema_update_freq), updates - config.ema_start_update
        if updates % frequency:
            return
        step_count = max(1, elapsed // frequency)
        warm_up_decay = 1 - SPAN_DIVISOR / (step_count + SPAN_DIVISOR - 1)
        # A seeded average needs no warm-up, which would overwrite it.
        self.decay = min(config.ema_decay, 1 if config.ema_seed_model else warm_up_decay)
        averages, parameters = self._averages, list(self._parameters)
        if is_half := parameters[0].dtype != torch.float32:
            averages = [self.fp32_params[name] for name in self._names]
            parameters = [parameter.float() for parameter in parameters]
        torch._foreach_lerp_(averages, parameters, 1 - self.decay)
        if is_half:
            torch._foreach_copy_(self._averages, averages)

    @contextmanager
    def apply_to_model(self) -> Iterator[None]:
        """Give the trained model the averaged weights for the duration of a block."""
        self._swap_weights()
        try:
            yield
        finally:
            self._swap_weights()

    def _swap_weights(self) -> None:
        for parameter, average in zip(self._parameters, self._averages, strict=True):
            parameter.data, average.data = average.data, parameter.data
