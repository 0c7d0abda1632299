"""Where the encoder-decoders of `transformers` embed their inputs, and how they shift labels."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from fairseq_cwr.embedding import Site
from fairseq_cwr.errors import InputError

SOURCE, DECODER_INPUT = "input_ids", "decoder_input_ids"
#: The label of padding.
IGNORE_INDEX = -100


def is_encoder_decoder(model: Any) -> bool:
    """Return whether `model`, which may lack a config, is an encoder-decoder."""
    return bool(getattr(getattr(model, "config", None), "is_encoder_decoder", False))


def has_two_vocabularies(model: Any) -> bool:
    """Return whether `model` is an `EncoderDecoderModel` whose halves need two tokenizers."""
    config = model.config
    if config.model_type != "encoder-decoder":
        return False
    return bool(config.encoder.vocab_size != config.decoder.vocab_size)


def build_site(
    model: Any, input_name: str, find_protected: Callable[[Tensor], Tensor] | None
) -> Site:
    """Return the site at which `model` embeds `input_name`, without the protected tokens."""
    # `model.get_input_embeddings()` shares its weights with this module, but is never called.
    stack = _get_stack(model, input_name)
    embedding = (
        stack.embed_tokens if hasattr(stack, "embed_tokens") else stack.get_input_embeddings()
    )
    # An adapter may wrap the embedding that has the scale.
    scales = (
        module.embed_scale for module in embedding.modules() if hasattr(module, "embed_scale")
    )
    return Site(
        embedding,
        stack,
        find_protected=find_protected,
        scale=float(next(scales, 1)),
        # LED and BigBird then embed the padding that fills their last attention window.
        first_call_only=True,
    )


def get_config_special_ids(model: Any, input_name: str) -> list[int]:
    """Return the special ids of `input_name` that are known without a tokenizer."""
    stack_config = getattr(_get_stack(model, input_name), "config", None)
    # Each half of an EncoderDecoderModel has its own vocabulary.
    configs = [stack_config]
    if input_name == DECODER_INPUT or getattr(stack_config, "pad_token_id", None) is None:
        configs.append(model.config)
    names = ["pad_token_id", *(["decoder_start_token_id"] if input_name == DECODER_INPUT else [])]
    ids = [getattr(config, name, None) for config in configs for name in names]
    return [token_id for token_id in ids if isinstance(token_id, int)]


def build_decoder_input(model: Any, labels: Tensor) -> Tensor:
    """Return the decoder's input that `model` derives from `labels` (batch, length)."""
    if hasattr(model, "prepare_decoder_input_ids_from_labels"):
        # FSMT modifies its argument.
        return model.prepare_decoder_input_ids_from_labels(labels=labels.clone())  # type: ignore[no-any-return]
    start_id = getattr(model.config, "decoder_start_token_id", None)
    if start_id is None:
        raise InputError(
            "Noise on the decoder's input needs decoder_input_ids in the batch, or "
            f"decoder_start_token_id in the config of {type(model).__name__}."
        )
    shifted = labels.roll(1, dims=1)
    shifted[:, 0] = start_id
    return shifted.masked_fill(shifted == IGNORE_INDEX, model.config.pad_token_id)


def _get_stack(model: Any, input_name: str) -> Any:
    return model.get_encoder() if input_name == SOURCE else model.get_decoder()
