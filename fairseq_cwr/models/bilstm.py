"""`--arch bilstm`: a bidirectional LSTM with max pooling over time."""

from dataclasses import dataclass, field
from typing import override

import torch
from fairseq.models import register_model
from torch import Tensor, nn

from fairseq_cwr.models.classifier import DataSpec, PoolingClassifier, PoolingConfig


@dataclass
class BiLstmConfig(PoolingConfig):
    """The flags of `--arch bilstm`."""

    encoder_hidden_size: int = field(default=128, metadata={"help": "hidden size per direction"})


@register_model("bilstm", dataclass=BiLstmConfig)
class BiLstmClassifier(PoolingClassifier):
    """Concatenates the states of a forward LSTM (`rightward`) and a backward one (`leftward`)."""

    def __init__(self, cfg: BiLstmConfig, data_spec: DataSpec) -> None:
        super().__init__(cfg, data_spec, 2 * cfg.encoder_hidden_size)
        self.rightward = nn.LSTM(cfg.encoder_embed_dim, cfg.encoder_hidden_size, batch_first=True)
        self.leftward = nn.LSTM(cfg.encoder_embed_dim, cfg.encoder_hidden_size, batch_first=True)

    @override
    def extract_token_features(self, embeddings: Tensor, token_mask: Tensor) -> Tensor:
        # Reversing each text within its own length keeps the padding last. A PackedSequence would
        # too, but torch has no fused CPU kernel for it. Max pooling is order-invariant, so the
        # backward states are not reversed again.
        length = token_mask.size(1)
        positions = torch.arange(length, device=token_mask.device)
        reversed_positions = (token_mask.sum(1, keepdim=True) - 1 - positions) % length
        reversed_texts = embeddings.gather(1, reversed_positions[..., None].expand_as(embeddings))
        return torch.cat([self.rightward(embeddings)[0], self.leftward(reversed_texts)[0]], -1)
