"""`--arch hf_encoder`: any Hugging Face model that has a sequence classification head."""

import json
from dataclasses import dataclass, field
from typing import Any, override

import torch
from fairseq import utils
from fairseq.dataclass import FairseqDataclass
from fairseq.models import register_model
from torch import Tensor, nn

from fairseq_cwr import hf_models
from fairseq_cwr.errors import InputError
from fairseq_cwr.models.classifier import Classifier
from fairseq_cwr.tokens.hf_tokenizer import get_tokenizer_pieces

_AUTO_CLASS_NAME = "AutoModelForSequenceClassification"


@dataclass
class PretrainedConfig(FairseqDataclass):
    """The flags of `--arch hf_encoder`."""

    hf_model: str | None = field(
        default=None,
        metadata={"help": "hub name or directory (default: the --pretrained of prepare-labelled)"},
    )


@register_model("hf_encoder", dataclass=PretrainedConfig)
class PretrainedClassifier(Classifier):
    """Wraps the transformers model `network`, whose tokenizer pads on `padding_side`."""

    def __init__(self, network: Any, pad_id: int, padding_side: str) -> None:
        super().__init__()
        self.network = network
        self._pad_id = pad_id
        self._pads_left = padding_side == "left"

    @classmethod
    @override
    def build_model(cls, cfg: PretrainedConfig, task: Any) -> Any:
        data = task.data
        if not data.metadata.pretrained:
            raise InputError(
                f"--arch hf_encoder needs the encoder's vocabulary, but {data.directory} has one "
                "trained on its text: prepare the data with --pretrained MODEL."
            )
        if task.encoder_config:  # Restored from a checkpoint, which also supplies the weights.
            config_fields = json.loads(task.encoder_config)
            config = hf_models.get_auto_class("AutoConfig").for_model(**config_fields)
            network = hf_models.get_auto_class(_AUTO_CLASS_NAME).from_config(config)
        else:
            network = _load_network(cfg.hf_model or data.metadata.pretrained, data)
            task.encoder_config = network.config.to_json_string(use_diff=False)
        padding_side = data.tokenizer.tokenizer.padding_side
        return cls(network.to(torch.float32), data.tokenizer.pad_id, padding_side)

    @override
    def get_word_embedding(self) -> nn.Module:
        embedding: nn.Module = hf_models.get_word_embedding(self.network)
        return embedding

    @override
    def compute_logits(self, token_ids: Tensor) -> Tensor:
        if self._pads_left:
            token_ids = utils.convert_padding_direction(token_ids, self._pad_id, right_to_left=True)
        attention_mask = (token_ids != self._pad_id).long()
        logits: Tensor = self.network(input_ids=token_ids, attention_mask=attention_mask).logits
        return logits


def _load_network(model_name: str, data: Any) -> Any:
    """Load the pretrained weights of `model_name`, with a head for the classes of `data`."""
    tokenizer = hf_models.load_pretrained("AutoTokenizer", model_name)
    if get_tokenizer_pieces(tokenizer) != data.tokenizer.pieces:
        raise InputError(
            f"The vocabulary of {model_name} differs from that of {data.directory}: prepare the "
            f"data with --pretrained {model_name}."
        )
    config = hf_models.load_pretrained("AutoConfig", model_name)
    config.id2label = dict(enumerate(data.classes))
    config.label2id = {label: index for index, label in enumerate(data.classes)}
    # The head of a model fine-tuned for another number of classes is reinitialised.
    return hf_models.load_pretrained(
        _AUTO_CLASS_NAME, model_name, config=config, ignore_mismatched_sizes=True
    )
