"""The interface of all classifiers, and the base class of those trained from scratch."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, override

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel
from torch import Tensor, nn

from fairseq_cwr.errors import InputError


class Classifier(BaseFairseqModel):
    """A text classifier whose logits depend neither on padding nor on the rest of the batch."""

    def get_word_embedding(self) -> nn.Module:
        """Return the module that maps ids (batch, length) to embeddings (batch, length, width)."""
        raise NotImplementedError

    def compute_logits(self, token_ids: Tensor) -> Tensor:
        """Return the logits (batch, classes) of right-padded `token_ids` (batch, length)."""
        raise NotImplementedError

    @override
    def forward(self, src_tokens: Tensor, **_: Tensor) -> tuple[Tensor, None]:
        return self.compute_logits(src_tokens), None


class DataSpec(NamedTuple):
    """The properties of the data that determine a classifier's input and output layers."""

    vocabulary_size: int
    pad_id: int
    class_count: int


@dataclass
class PoolingConfig(FairseqDataclass):
    """The flags of every `PoolingClassifier`."""

    encoder_embed_dim: int = field(default=128, metadata={"help": "word embedding dimension"})
    dropout: float = field(
        default=0.3, metadata={"help": "dropout rate of embeddings and pooled features"}
    )


class PoolingClassifier(Classifier):
    """Embeds the tokens, extracts `feature_count` features per token, and max-pools over time."""

    def __init__(self, cfg: PoolingConfig, data_spec: DataSpec, feature_count: int) -> None:
        super().__init__()
        if min(cfg.encoder_embed_dim, feature_count) < 1:
            raise InputError(
                "--encoder-embed-dim and the feature count (from --encoder-hidden-size or "
                f"--filters) must be at least 1, not {cfg.encoder_embed_dim} and {feature_count}."
            )
        if not 0 <= cfg.dropout < 1:
            raise InputError(f"--dropout must be at least 0 and below 1, not {cfg.dropout}.")
        self.pad_id = data_spec.pad_id
        weights = torch.randn(data_spec.vocabulary_size, cfg.encoder_embed_dim)
        weights[self.pad_id] = 0
        self.embed_tokens = nn.Embedding.from_pretrained(
            weights * cfg.encoder_embed_dim**-0.5, freeze=False, padding_idx=self.pad_id
        )
        self.dropout = nn.Dropout(cfg.dropout)
        self.output = nn.Linear(feature_count, data_spec.class_count)

    @classmethod
    @override
    def build_model(cls, cfg: Any, task: Any) -> Any:
        tokenizer = task.data.tokenizer
        data_spec = DataSpec(len(tokenizer.pieces), tokenizer.pad_id, len(task.data.classes))
        return cls(cfg, data_spec)  # type: ignore[call-arg]

    def extract_token_features(self, embeddings: Tensor, token_mask: Tensor) -> Tensor:
        """Map `embeddings` (batch, length, width) to features (batch, length, feature_count).

        `token_mask` (batch, length) is false at padding, where the embeddings are zero.
        """
        raise NotImplementedError

    @override
    def get_word_embedding(self) -> nn.Module:
        embedding: nn.Module = self.embed_tokens
        return embedding

    @override
    def compute_logits(self, token_ids: Tensor) -> Tensor:
        token_mask = token_ids != self.pad_id
        embeddings = self.dropout(self.embed_tokens(token_ids))
        features = self.extract_token_features(embeddings, token_mask)
        pooled = features.masked_fill(~token_mask[..., None], -torch.inf).max(1).values
        logits: Tensor = self.output(self.dropout(pooled))
        return logits
