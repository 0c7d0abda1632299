"""The dropout modules of --fast-cpu."""

from typing import override

import torch
from fairseq.modules import FairseqDropout
from torch import Tensor, nn

from fairseq_cwr.embedding.dropout import apply_dropout


class FastCpuDropout(FairseqDropout):
    """fairseq's dropout module with the masks of `apply_dropout`."""

    @override
    def forward(self, x: Tensor, inplace: bool = False) -> Tensor:
        if self.training and 0 < self.p < 1:
            return apply_dropout(x, torch.tensor(self.p))
        return super().forward(x, inplace)  # type: ignore[no-any-return]


def replace_dropout_modules(model: nn.Module) -> None:
    """Replace each `FairseqDropout` in `model` with a `FastCpuDropout` of the same rate."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is FairseqDropout:
                parent.add_module(name, FastCpuDropout(child.p, child.module_name))
