"""Dropout that is fast on the CPU, where torch draws 64 bits of a slow generator per element."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_LEVEL_COUNT = 2**16


def apply_dropout(x: Tensor, rate: Tensor | None) -> Tensor:
    """Zero each element of `x` with probability `rate`, and rescale the others.

    `rate` is a scalar tensor below 1, so that compiled code serves every rate, or None for no
    dropout. On the CPU it is rounded to a multiple of 1/65,536. The mask is a function of torch's
    generator, which fairseq seeds for each update.
    """
    if rate is None:
        return x
    mask: Tensor
    if x.is_cpu:
        mask = draw_dropout_mask(x.shape, rate, torch.randint(2**62, ()))
    else:
        mask = (torch.rand(x.shape, device=x.device) >= rate) / (1 - rate)
    return (x * mask).to(x.dtype)


@torch.library.custom_op("fairseq_cwr::draw_dropout_mask", mutates_args=())
def draw_dropout_mask(shape: Sequence[int], rate: Tensor, seed: Tensor) -> Tensor:
    """Return a float32 tensor of zeros and 1 / (1 - `rate`), from 16 random bits per element."""
    threshold = min(round(float(rate) * _LEVEL_COUNT), _LEVEL_COUNT - 1)
    mask = torch.empty(shape, dtype=torch.float32)
    draws = np.random.SFC64(int(seed)).random_raw(-(-mask.numel() // 4)).view(np.uint16)
    scale = np.float32(_LEVEL_COUNT / (_LEVEL_COUNT - threshold))
    np.multiply(draws[: mask.numel()] >= threshold, scale, out=mask.numpy().ravel())
    return mask


@draw_dropout_mask.register_fake
def _describe_dropout_mask(shape: Sequence[int], rate: Tensor, seed: Tensor) -> Tensor:
    return torch.empty(shape, dtype=torch.float32)
