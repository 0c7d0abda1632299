"""The base class of embedding noise, and the noises that overwrite values with constants."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_cwr.errors import InputError
from fairseq_cwr.methods import DEFAULT_EMBEDDING_RATE, Method


class EmbeddingNoise(nn.Module):
    """Noise that leaves padding unchanged and, like dropout, is active in training mode only.

    Args:
        rate: The probability that an element or token is selected.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        if not 0 <= rate <= 1:
            raise InputError(f"rate must be between 0 and 1, not {rate}.")
        self.rate = rate

    def forward(self, embeddings: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the perturbed embeddings.

        Args:
            embeddings: A (batch, length, width) tensor.
            mask: True on non-padding tokens, (batch, length). By default, all true.
        """
        if embeddings.dim() != 3:
            raise InputError(
                f"embeddings must have shape (batch, length, width), not {tuple(embeddings.shape)}."
            )
        if mask is None:
            mask = embeddings.new_ones(embeddings.shape[:2], dtype=torch.bool)
        if mask.shape != embeddings.shape[:2]:
            raise InputError(
                f"mask must have shape {tuple(embeddings.shape[:2])}, the batch and length of "
                f"embeddings, not {tuple(mask.shape)}."
            )
        if not self.training or self.rate == 0 or embeddings.numel() == 0:
            return embeddings
        return self.perturb(embeddings, mask.bool())

    def perturb(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        """Return a noisy copy of `embeddings`. `forward` has validated both arguments."""
        raise NotImplementedError

    def perturb_packed(self, embeddings: Tensor, segments: Tensor) -> Tensor:
        """Perturb rows that hold several sentences each.

        `segments` (rows, length) numbers the sentences in increasing order, and is 0 on the
        trailing padding.
        """
        return self.forward(embeddings, segments > 0)

    def extra_repr(self) -> str:
        """Return the arguments to show in `repr`."""
        return f"rate={self.rate}"


class SaltAndPepperNoise(EmbeddingNoise):
    """Sets each element to 0 with probability rate / 2, and to the salt with probability rate / 2.

    Args:
        rate: The probability that an element is selected.
        salt: "max" for the largest value of the batch's non-padding tokens, or "one" for 1.
    """

    def __init__(self, rate: float = DEFAULT_EMBEDDING_RATE, salt: str = "max") -> None:
        super().__init__(rate)
        if salt not in ("max", "one"):
            raise InputError(f"salt must be 'max' or 'one', not {salt!r}.")
        self.salt = salt

    def perturb(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        """Return the embeddings with the selected elements overwritten."""
        if self.salt == "max":
            salt = embeddings.detach().amax(-1).masked_fill(~mask, -torch.inf).amax()
        else:
            salt = embeddings.new_ones(())
        draws = sample_uniform_like(embeddings)
        selected = (draws < self.rate) & mask[..., None]
        return torch.where(selected, (draws < self.rate / 2) * salt, embeddings)

    def extra_repr(self) -> str:
        """Return the arguments to show in `repr`."""
        return f"{super().extra_repr()}, salt={self.salt!r}"


class WordDropout(EmbeddingNoise):
    """Zeroes each token's embedding with probability `rate`, without rescaling the others."""

    def perturb(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        """Return the embeddings with the selected tokens zeroed."""
        dropped = (sample_uniform_like(mask) < self.rate) & mask
        return embeddings.masked_fill(dropped[..., None], 0)


def build_embedding_noise(method: Method, values: Mapping[str, Any]) -> EmbeddingNoise | None:
    """Return the noise of one of `EMBEDDING_METHODS`, or None for the baseline.

    `values` has each option's value by config key. `embed_noise_x` becomes the argument `x`.
    """
    if not method.adds_noise:
        return None
    arguments = {key.removeprefix("embed_noise_"): values[key] for key in method.option_keys}
    noise: EmbeddingNoise = method.load_class()(**arguments)
    return noise


def sample_uniform_like(tensor: Tensor) -> Tensor:
    """Return samples from [0, 1) in fp32; half precision is too coarse to compare with a rate."""
    return torch.rand(tensor.shape, dtype=torch.float32, device=tensor.device)


def sample_bernoulli_like(tensor: Tensor, rate: float) -> Tensor:
    """Return 1 with probability `rate`, and otherwise 0, in the shape and dtype of `tensor`."""
    if not tensor.is_cpu:
        return (sample_uniform_like(tensor) < rate).to(tensor.dtype)
    # torch's CPU generator is several times slower, so it only provides the seed.
    generator = np.random.SFC64(int(torch.randint(2**62, (), device="cpu")))
    draws = generator.random_raw(-(-tensor.numel() // 2)).view(np.uint32)[: tensor.numel()]
    is_selected = (draws < round(rate * 2**32)).view(np.uint8)
    return torch.from_numpy(is_selected).view(tensor.shape).to(tensor.dtype)
