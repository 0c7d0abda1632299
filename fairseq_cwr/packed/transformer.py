"""The forward and backward pass of fairseq's Transformer over a packed batch."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from fairseq_cwr.embedding.dropout import apply_dropout
from fairseq_cwr.embedding.fused_loss import (
    LossWeights,
    compute_projected_loss,
    evaluate_chunk,
    get_projected_chunk_size,
)
from fairseq_cwr.packed.layers import (
    Affine,
    DropoutRates,
    Layer,
    normalize,
    project_source,
    run_layer,
)
from fairseq_cwr.packed.layout import PackedBatch
from fairseq_cwr.packed.parameters import FlatParameters
from fairseq_cwr.packed.runtime import Compiler
from fairseq_cwr.packed.view_noise import ViewNoise


def compute_attention(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, dropout_rate: Tensor | None
) -> Tensor:
    """Attend with an additive `bias` (rows, 1, query length, key length)."""
    if queries.is_cuda and dropout_rate is None:
        return functional.scaled_dot_product_attention(queries, keys, values, bias)
    # For short rows on the CPU, two products are faster than the fused kernel's backward pass.
    scores = (queries * queries.size(-1) ** -0.5) @ keys.transpose(2, 3)
    probabilities = (scores.float() + bias).softmax(-1).to(values.dtype)
    return apply_dropout(probabilities, dropout_rate) @ values


def run_packed_layer(
    layer: Layer,
    x: Tensor,
    bias: Tensor,
    dropout: DropoutRates,
    encoded: Tensor | None = None,
    source_bias: Tensor | None = None,
) -> Tensor:
    """Run an encoder layer, or a decoder layer with the encoder's output `encoded`."""

    def attend_to_self(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return compute_attention(queries, keys, values, bias, dropout.attention)

    def attend_to_source(queries: Tensor) -> Tensor:
        assert encoded is not None
        assert source_bias is not None
        keys, values = project_source(layer, encoded)
        return compute_attention(queries, keys, values, source_bias, dropout.attention)

    return run_layer(layer, x, attend_to_self, attend_to_source, dropout)


class Kernels(NamedTuple):
    """The functions that dominate a step, compiled or not. All layers share one compilation."""

    run_layer: Callable[..., Tensor] = run_packed_layer
    evaluate_chunk: Callable[..., tuple[Tensor, list[Tensor]]] = evaluate_chunk

    @classmethod
    def from_compiler(cls, compiler: Compiler) -> Self:
        """Return the kernels as `compiler` compiles them."""
        return cls(compiler.compile(run_packed_layer), compiler.compile(evaluate_chunk))


class PackedObjective(NamedTuple):
    """The loss over the views of a batch, and the embedding noise of each side."""

    loss_weights: LossWeights
    source_noise: ViewNoise | None = None
    target_noise: ViewNoise | None = None


class _Stack:
    """The parameters of fairseq's encoder or decoder `module`, and its embedding step."""

    def __init__(self, module: Any, parameters: FlatParameters) -> None:
        # Embeddings stay in float32, because their gradient accumulates over many tokens.
        join_float32 = partial(parameters.join, is_float32=True)
        self._module, self._dtype = module, parameters.working.dtype
        self._token_table = join_float32(module.embed_tokens.weight)
        self._input_projection = self._embedding_norm = self._learned_positions = None
        if projection := getattr(module, "project_in_dim", None):
            self._input_projection = join_float32(projection.weight)
        if isinstance(module.embed_positions, nn.Embedding):
            self._learned_positions = join_float32(module.embed_positions.weight)
        if module.layernorm_embedding is not None:
            self._embedding_norm = Affine.from_modules(join_float32, module.layernorm_embedding)
        self._sinusoids: dict[int, Tensor] = {}
        self.layers = [Layer.from_module(parameters.join, layer) for layer in module.layers]
        self.final_norm = None
        if module.layer_norm is not None:
            self.final_norm = Affine.from_modules(parameters.join, module.layer_norm)
        layer = module.layers[0]
        dropouts = module.dropout_module, layer.activation_dropout_module
        rates = [dropout.p for dropout in (*dropouts, layer.self_attn.dropout_module)]
        self.dropout = DropoutRates(
            *(parameters.values.new_tensor(p) if p else None for p in rates)
        )

    def embed(self, planes: Tensor, noise: ViewNoise | None) -> Tensor:
        """Map one side of a batch to the first layer's input (views x rows, length, width)."""
        tokens, positions, segments, is_zeroed = planes
        pad_id = self._module.padding_idx
        x = functional.embedding(tokens, self._token_table, pad_id)
        x = x * (1 - is_zeroed[..., None]).to(x.dtype)
        if noise is not None:
            x = noise(x, segments)
        x = self._module.embed_scale * x
        if self._input_projection is not None:
            x = functional.linear(x, self._input_projection)
        if self._module.embed_positions is not None:
            table = self._get_position_table(tokens.size(-1))
            x = x + functional.embedding(positions + (pad_id + 1), table)
        x = apply_dropout(normalize(x, self._embedding_norm), self.dropout.residual)
        return x.flatten(0, 1).to(self._dtype)

    def _get_position_table(self, row_length: int) -> Tensor:
        if self._learned_positions is not None:
            return self._learned_positions
        if row_length not in self._sinusoids:
            module, pad_id = self._module.embed_positions, self._module.padding_idx
            table = module.get_embedding(pad_id + 1 + row_length, module.embedding_dim, pad_id)
            self._sinusoids[row_length] = table.to(self._token_table.device)
        return self._sinusoids[row_length]


class PackedTransformer:
    """Computes with the parameters of the fairseq Transformer `model`, which it flattens.

    Activations are in `dtype`.
    """

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        self.parameters = parameters = FlatParameters(model, dtype)
        self._encoder, self._decoder = (
            _Stack(m, parameters) for m in (model.encoder, model.decoder)
        )
        projection = model.decoder.project_out_dim
        self._feature_projection = projection and parameters.join(projection.weight)
        self._output_projection = parameters.join(model.decoder.output_projection.weight)
        self._pad_id: int = model.decoder.padding_idx

    def compute_features(
        self, batch: PackedBatch, objective: PackedObjective, kernels: Kernels
    ) -> Tensor:
        """Return the input of the output projection (views, rows, target length, width)."""
        encoder, decoder, dtype = self._encoder, self._decoder, self.parameters.working.dtype
        source, target = (planes[2].flatten(0, 1) for planes in (batch.source, batch.target))
        encoded = encoder.embed(batch.source, objective.source_noise)
        bias = _build_attention_bias(source, source, dtype)
        for layer in encoder.layers:
            encoded = kernels.run_layer(layer, encoded, bias, encoder.dropout)
        encoded = normalize(encoded, encoder.final_norm)

        x = decoder.embed(batch.target, objective.target_noise)
        bias = _build_attention_bias(target, target, dtype, is_causal=True)
        source_bias = _build_attention_bias(target, source, dtype)
        for layer in decoder.layers:
            x = kernels.run_layer(layer, x, bias, decoder.dropout, encoded, source_bias)
        x = normalize(x, decoder.final_norm)
        if self._feature_projection is not None:
            x = functional.linear(x, self._feature_projection)
        return x.view(*batch.target.shape[1:], -1)

    def accumulate_gradient(
        self, batch: PackedBatch, objective: PackedObjective, kernels: Kernels
    ) -> Tensor:
        """Add the gradient of the summed loss to `parameters.gradient`, and return its terms."""
        features = self.compute_features(batch, objective, kernels).flatten(1, 2)
        labels = batch.labels.ravel()
        projection, leaf_gradients = self._output_projection, self.parameters.leaf_gradients
        terms, projection_gradient, feature_gradient = compute_projected_loss(
            features.detach().unbind(),
            projection,
            labels,
            labels != self._pad_id,
            objective.loss_weights,
            _choose_chunk_size(labels, projection),
            kernels.evaluate_chunk,
        )
        leaf_gradients[projection].add_(projection_gradient)
        gradients = torch.autograd.grad(
            features, list(leaf_gradients), feature_gradient, allow_unused=True
        )
        for buffer, gradient in zip(leaf_gradients.values(), gradients, strict=True):
            if gradient is not None:
                buffer.add_(gradient)
        return terms


def _build_attention_bias(
    query_segments: Tensor, key_segments: Tensor, dtype: torch.dtype, is_causal: bool = False
) -> Tensor:
    """Return 0 where a query may attend to a key, else -inf: (rows, 1, queries, keys)."""
    queries = query_segments[:, None, :, None]
    # A padding query attends to every key, because a softmax over no key is undefined.
    is_visible = (queries == key_segments[:, None, None]) | (queries == 0)
    if is_causal:
        is_visible = is_visible.tril()
    return torch.zeros_like(is_visible, dtype=dtype).masked_fill_(~is_visible, -math.inf)


def _choose_chunk_size(labels: Tensor, projection: Tensor) -> int:
    """Return a divisor of the number of cells, so that all chunks share one compilation."""
    min_size = get_projected_chunk_size(projection)
    sizes = (size for size in range(min_size, len(labels)) if len(labels) % size == 0)
    return next(sizes, len(labels))
