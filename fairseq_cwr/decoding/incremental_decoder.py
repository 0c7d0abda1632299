"""Incremental decoding with a fairseq Transformer, for all hypotheses of each sentence at once.

fairseq copies its whole key-value cache whenever the beam is reordered. Here the hypotheses of a
sentence share one append-only cache, and an attention mask selects each hypothesis's entries.

A cache has the shape (sentences, 2, heads, entries, head_dim), with keys before values.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from fairseq.models import transformer
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from fairseq_cwr.packed.layers import Layer, is_standard_layer, project_source, run_layer


def is_standard_transformer(model: Any) -> bool:
    """Return whether `IncrementalDecoder` computes the same function as the decoder of `model`."""
    # A subclass can override any part of the forward pass.
    if type(model) is not transformer.TransformerModel:
        return False
    decoder = model.decoder
    return decoder.adaptive_softmax is None and all(map(is_standard_layer, decoder.layers))


class IncrementalDecoder:
    """Encodes `source` (sentences, source_length), and then decodes one position per call.

    `layers` are those of the decoder of `model`. Each sentence has one hypothesis until the first
    call of `reorder_state`.
    """

    def __init__(
        self, model: Any, layers: Sequence[Layer], source: Tensor, lengths: Tensor
    ) -> None:
        self._decoder, self._layers = model.decoder, layers
        encoded = model.encoder(source, lengths)["encoder_out"][0].transpose(0, 1)
        is_padding = (source == model.encoder.padding_idx)[:, None, None]
        self._source_mask = encoded.new_zeros(is_padding.shape).masked_fill_(is_padding, -math.inf)
        #: Additive mask over the target cache: (sentences, hypotheses, entries).
        self._target_mask = encoded.new_zeros(len(source), 1, 0)
        self._source_caches = [torch.stack(project_source(layer, encoded), 1) for layer in layers]
        self._target_caches = [cache[:, :, :, :0] for cache in self._source_caches]
        self._position = 0

    def decode_step(self, tokens: Tensor) -> Tensor:
        """Return the input of the output projection, (sentences, hypotheses, output_dim).

        `tokens` (sentences, hypotheses) holds the last token of each hypothesis.
        """
        decoder, (sentence_count, hypothesis_count) = self._decoder, tokens.shape
        diagonal_mask = torch.eye(hypothesis_count, device=tokens.device).log()
        self._target_mask = torch.cat(
            [self._target_mask, diagonal_mask.expand(sentence_count, -1, -1)], 2
        )
        x = self._embed_tokens(tokens)
        for index, layer in enumerate(self._layers):
            attend_to_source = partial(_attend, self._source_caches[index], self._source_mask)
            x = run_layer(layer, x, partial(self._attend_to_self, index), attend_to_source)
        return _apply_optional(decoder.project_out_dim, _apply_optional(decoder.layer_norm, x))

    def reorder_state(self, rows: Tensor, parents: Tensor) -> None:
        """Keep the sentences at `rows`, and continue their hypotheses at `parents`.

        `rows` has the shape (kept_sentences,), and must be the identity if no sentence is removed.
        `parents` has the shape (kept_sentences, hypotheses).
        """
        self._target_mask = self._target_mask[rows[:, None], parents]
        if len(rows) == len(self._source_mask):
            return
        self._source_mask = self._source_mask[rows]
        moved_rows = (rows != torch.arange(len(rows), device=rows.device)).nonzero()[:, 0]
        for caches in self._source_caches, self._target_caches:
            for index, cache in enumerate(caches):
                cache[moved_rows] = cache[rows[moved_rows]]
                caches[index] = cache[: len(rows)]

    def _embed_tokens(self, tokens: Tensor) -> Tensor:
        decoder = self._decoder
        x = decoder.embed_scale * decoder.embed_tokens(tokens)
        x = _apply_optional(decoder.project_in_dim, x)
        self._position += 1
        if decoder.embed_positions is not None:
            # With an incremental state, fairseq embeds only the last position of its input.
            x += decoder.embed_positions(tokens.new_zeros(1, self._position), incremental_state={})
        return _apply_optional(decoder.layernorm_embedding, x)

    def _attend_to_self(
        self, layer_index: int, queries: Tensor, keys: Tensor, values: Tensor
    ) -> Tensor:
        cache, end = self._target_caches[layer_index], self._target_mask.size(2)
        start = end - keys.size(2)
        if end > cache.size(3):
            capacity = 2 * end + 64
            resized = cache.new_empty(*cache.shape[:3], capacity, cache.size(4))
            if start:
                resized[:, :, :, :start] = cache[:, :, :, :start]
            self._target_caches[layer_index] = cache = resized
        cache[:, 0, :, start:end], cache[:, 1, :, start:end] = keys, values
        return _attend(cache[:, :, :, :end], self._target_mask[:, None], queries)


def _attend(cache: Tensor, mask: Tensor, queries: Tensor) -> Tensor:
    return scaled_dot_product_attention(queries, cache[:, 0], cache[:, 1], mask)


def _apply_optional(module: nn.Module | None, x: Tensor) -> Tensor:
    return x if module is None else module(x)
