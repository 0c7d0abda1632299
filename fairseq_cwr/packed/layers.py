"""The arithmetic of a layer of fairseq's Transformer, for packed training and for beam search.

Activations are (rows, length, width). The caller supplies the attention, so it decides which keys
a query sees: those of its segment in training, or a cache in decoding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from fairseq_cwr.embedding.dropout import apply_dropout

#: Returns the concatenation of some parameters along their first dimension.
JoinParameters = Callable[..., Tensor]
#: Maps queries, keys and values (rows, heads, length, head width) to the queries' outputs.
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]

_NORMFORMER_MODULES = "attn_ln", "c_attn", "ffn_layernorm", "w_resid"


class Affine(NamedTuple):
    """The parameters of a layer norm, or of linear layers that share their input."""

    weight: Tensor
    bias: Tensor

    @classmethod
    def from_modules(cls, join: JoinParameters, *modules: nn.Module) -> Self:
        """Join the weights and the biases of `modules`."""
        return cls(join(*(m.weight for m in modules)), join(*(m.bias for m in modules)))


class SourceAttentionWeights(NamedTuple):
    """The parameters of a decoder layer's attention to the encoder's output."""

    norm: Affine
    query: Affine
    key_value: Affine
    output: Affine


class Layer(NamedTuple):
    """An encoder or decoder layer: its parameters and its structure."""

    attention_norm: Affine
    query_key_value: Affine
    attention_output: Affine
    source_attention: SourceAttentionWeights | None
    feed_forward_norm: Affine
    feed_forward_input: Affine
    feed_forward_output: Affine
    head_count: int
    is_pre_norm: bool
    activation: Callable[[Tensor], Tensor]

    @classmethod
    def from_module(cls, join: JoinParameters, layer: Any) -> Self:
        """Read a fairseq layer for which `is_standard_layer` holds."""

        def read(*modules: nn.Module) -> Affine:
            return Affine.from_modules(join, *modules)

        attention, source_attention = layer.self_attn, None
        if cross := getattr(layer, "encoder_attn", None):
            source_attention = SourceAttentionWeights(
                read(layer.encoder_attn_layer_norm),
                read(cross.q_proj),
                read(cross.k_proj, cross.v_proj),
                read(cross.out_proj),
            )
        return cls(
            read(layer.self_attn_layer_norm),
            read(attention.q_proj, attention.k_proj, attention.v_proj),
            read(attention.out_proj),
            source_attention,
            read(layer.final_layer_norm),
            read(layer.fc1),
            read(layer.fc2),
            attention.num_heads,
            layer.normalize_before,
            layer.activation_fn,
        )


class DropoutRates(NamedTuple):
    """Scalar tensors, or None where there is no dropout."""

    residual: Tensor | None = None
    activation: Tensor | None = None
    attention: Tensor | None = None


NO_DROPOUT = DropoutRates()


def is_standard_layer(layer: Any) -> bool:
    """Return whether `run_layer` computes what the fairseq `layer` does."""
    return (
        hasattr(layer, "self_attn")
        and getattr(layer, "encoder_attn", True) is not None
        and not getattr(layer, "cross_self_attention", False)
        and not getattr(layer.self_attn, "use_xformers", False)
        and all(getattr(layer, name, None) is None for name in _NORMFORMER_MODULES)
    )


def run_layer(
    layer: Layer,
    x: Tensor,
    attend_to_self: Attend,
    attend_to_source: Callable[[Tensor], Tensor] | None = None,
    dropout: DropoutRates = NO_DROPOUT,
) -> Tensor:
    """Return the layer's output. `attend_to_source` maps a decoder layer's queries to outputs."""

    def add_block(x: Tensor, norm: Affine, block: Callable[[Tensor], Tensor]) -> Tensor:
        if layer.is_pre_norm:
            return x + apply_dropout(block(normalize(x, norm)), dropout.residual)
        return normalize(x + apply_dropout(block(x), dropout.residual), norm)

    def run_self_attention(x: Tensor) -> Tensor:
        heads = attend_to_self(*project_heads(x, layer.query_key_value, 3, layer.head_count))
        return _merge_heads(heads, layer.attention_output)

    def run_source_attention(x: Tensor) -> Tensor:
        assert layer.source_attention is not None
        assert attend_to_source is not None
        (queries,) = project_heads(x, layer.source_attention.query, 1, layer.head_count)
        return _merge_heads(attend_to_source(queries), layer.source_attention.output)

    def run_feed_forward(x: Tensor) -> Tensor:
        # Unless ReLU's output is the next product's operand, the compiler saves it as a boolean
        # mask, which is slow. So the operand is 2-D, and dropout, which commutes, precedes ReLU.
        hidden = functional.linear(x.flatten(0, 1), *layer.feed_forward_input)
        if layer.activation is functional.relu:
            hidden = apply_dropout(hidden, dropout.activation).relu()
        else:
            hidden = apply_dropout(layer.activation(hidden), dropout.activation)
        return functional.linear(hidden, *layer.feed_forward_output).view_as(x)

    x = add_block(x, layer.attention_norm, run_self_attention)
    if layer.source_attention is not None:
        x = add_block(x, layer.source_attention.norm, run_source_attention)
    return add_block(x, layer.feed_forward_norm, run_feed_forward)


def project_source(layer: Layer, encoded: Tensor) -> tuple[Tensor, ...]:
    """Return the keys and the values of a decoder layer for the encoder's output."""
    assert layer.source_attention is not None
    return project_heads(encoded, layer.source_attention.key_value, 2, layer.head_count)


def project_heads(x: Tensor, linear: Affine, count: int, head_count: int) -> tuple[Tensor, ...]:
    """Apply `count` joined projections. Each result is (rows, heads, length, head width)."""
    parts = functional.linear(x, *linear).unflatten(2, (count, head_count, -1)).unbind(2)
    return tuple(part.transpose(1, 2) for part in parts)


def normalize(x: Tensor, norm: Affine | None) -> Tensor:
    """Apply a layer norm, if there is one."""
    return x if norm is None else functional.layer_norm(x, x.shape[-1:], *norm)


def _merge_heads(heads: Tensor, linear: Affine) -> Tensor:
    return functional.linear(heads.transpose(1, 2).flatten(2), *linear)


def concatenate_parameters(*parameters: Tensor) -> Tensor:
    """Join parameters for inference."""
    return torch.cat(parameters).detach() if len(parameters) > 1 else parameters[0].detach()
