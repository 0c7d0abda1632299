"""`--arch textcnn`: one layer of convolutions with max pooling over time (Kim 2014)."""

import re
from dataclasses import dataclass, field
from typing import override

import torch
from fairseq.models import register_model
from torch import Tensor, nn

from fairseq_cwr.errors import InputError
from fairseq_cwr.models.classifier import DataSpec, PoolingClassifier, PoolingConfig


@dataclass
class TextCnnConfig(PoolingConfig):
    """The flags of `--arch textcnn`."""

    kernel_sizes: str = field(
        default="3,4,5", metadata={"help": "comma-separated kernel sizes in tokens, e.g. 10,20,30"}
    )
    filters: int = field(default=100, metadata={"help": "number of filters per kernel size"})


@register_model("textcnn", dataclass=TextCnnConfig)
class TextCnnClassifier(PoolingClassifier):
    """Centres each kernel on every token, with zero padding, so texts of any length are valid."""

    def __init__(self, cfg: TextCnnConfig, data_spec: DataSpec) -> None:
        if not re.fullmatch(r"[1-9]\d*(, ?[1-9]\d*)*", cfg.kernel_sizes):
            raise InputError(
                "--kernel-sizes must be comma-separated positive integers such as 10,20,30, "
                f"not {cfg.kernel_sizes}."
            )
        kernel_sizes = [int(size) for size in cfg.kernel_sizes.split(",")]
        super().__init__(cfg, data_spec, len(kernel_sizes) * cfg.filters)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(cfg.encoder_embed_dim, cfg.filters, size, padding=size // 2)
            for size in kernel_sizes
        )

    @override
    def extract_token_features(self, embeddings: Tensor, token_mask: Tensor) -> Tensor:
        channels, length = embeddings.transpose(1, 2), token_mask.size(1)
        # An even kernel size yields length + 1 outputs.
        feature_maps = [convolution(channels)[..., :length] for convolution in self.convolutions]
        return torch.cat(feature_maps, 1).relu().transpose(1, 2)
