"""Converting a loaded fairseq Transformer to CTranslate2's format.

CTranslate2's `FairseqConverter` reads a checkpoint file and needs a pickled `Namespace` in it, so
it can convert neither an export nor an average. This module uses its functions on modules instead.
"""

from pathlib import Path
from typing import Any

import torch
from ctranslate2.converters.fairseq import set_transformer_decoder, set_transformer_encoder
from ctranslate2.specs import (
    Activation,
    TransformerDecoderSpec,
    TransformerEncoderSpec,
    TransformerSpec,
)
from ctranslate2.specs.model_spec import OPTIONAL

from fairseq_cwr.decoding.backend import DIVERGED_MODEL_MESSAGE
from fairseq_cwr.decoding.incremental_decoder import is_standard_transformer
from fairseq_cwr.errors import InputError
from fairseq_cwr.packed.layers import is_standard_layer

_ACTIVATIONS = {
    "relu": Activation.RELU,
    "gelu": Activation.GELU,
    "gelu_accurate": Activation.GELUTanh,
    "gelu_fast": Activation.GELUTanh,
}


@torch.no_grad()
def write_ctranslate2_model(model: Any, directory: Path, quantization: str | None) -> None:
    """Write `model` and its vocabularies to `directory`. Quantisation overwrites its weights."""
    if feature := _find_unsupported_feature(model):
        raise InputError(f"--format ctranslate2 does not support {feature}. Pass --format fairseq.")
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise InputError(DIVERGED_MODEL_MESSAGE)
    encoder, decoder = model.encoder, model.decoder
    activation = _ACTIVATIONS[str(model.cfg.activation_fn)]
    spec = TransformerSpec(
        TransformerEncoderSpec(**_describe_stack(encoder), activation=activation),
        TransformerDecoderSpec(
            **_describe_stack(decoder), activation=activation, project_in_out=True
        ),
    )
    set_transformer_encoder(spec.encoder, encoder)
    set_transformer_decoder(spec.decoder, decoder)
    for name in "project_in", "project_out":
        if getattr(decoder, f"{name}_dim") is None:
            setattr(spec.decoder, name, OPTIONAL)
    spec.register_source_vocabulary(encoder.dictionary.symbols)
    spec.register_target_vocabulary(decoder.dictionary.symbols)
    spec.config.decoder_start_token, spec.config.add_source_eos = spec.config.eos_token, True
    spec.validate()
    spec.optimize(quantization)  # Also stores equal tensors, such as tied embeddings, once.
    spec.save(str(directory))


def _find_unsupported_feature(model: Any) -> str | None:
    if not is_standard_transformer(model) or not all(map(is_standard_layer, model.encoder.layers)):
        return (
            f"this {type(model).__name__}, only a Transformer with standard layers and no "
            "adaptive softmax"
        )
    if str(model.cfg.activation_fn) not in _ACTIVATIONS:
        return f"--activation-fn {model.cfg.activation_fn}, only {', '.join(_ACTIVATIONS)}"
    if model.encoder.embed_positions is None or model.decoder.embed_positions is None:
        return "--no-token-positional-embeddings"
    return None


def _describe_stack(stack: Any) -> dict[str, Any]:
    """Return the arguments of the specification of a fairseq encoder or decoder."""
    return {
        "num_layers": len(stack.layers),
        "num_heads": stack.layers[0].self_attn.num_heads,
        "pre_norm": stack.layers[0].normalize_before,
        "no_final_norm": stack.layer_norm is None,
        "layernorm_embedding": stack.layernorm_embedding is not None,
    }
