"""Inputs and a parametrisation for the tests that apply to every embedding noise."""

import pytest
import torch

from fairseq_cwr.embedding import RandomPositionNoise, SaltAndPepperNoise, WordDropout

NOISE_FACTORIES = {
    "rpn": RandomPositionNoise,
    "rpn-sentence": lambda rate: RandomPositionNoise(rate, scope="sentence"),
    "sapn": SaltAndPepperNoise,
    "word-dropout": WordDropout,
}
parametrize_noise = pytest.mark.parametrize(
    "make_noise", NOISE_FACTORIES.values(), ids=NOISE_FACTORIES
)

# Each value is its flat index plus 1. The last, and largest, is padding.
VALUES = torch.arange(1.0, 1 + 64 * 20 * 32).view(64, 20, 32)
MASK = torch.arange(20) < torch.arange(64)[:, None] % 17 + 2
MASK[::2] = MASK[::2].flip(1)
