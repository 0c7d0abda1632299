"""The model that `train --init` fine-tunes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fairseq.models.transformer import TransformerModelBase

from fairseq_cwr.corpus.preprocessing import Preprocessing
from fairseq_cwr.decoding.checkpoint import Checkpoint
from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment.flags import Flags
from fairseq_cwr.flag_names import format_flag

#: The keys of `TransformerConfig` that determine the function of given weights.
_STACK_KEYS = (
    *("embed_dim", "ffn_embed_dim", "layers", "attention_heads", "normalize_before"),
    "learned_pos",
)
_MODEL_KEYS = (
    *("share_all_embeddings", "share_decoder_input_output_embed", "activation_fn"),
    *("layernorm_embedding", "no_scale_embedding", "no_token_positional_embeddings"),
    *("no_decoder_final_norm", "max_source_positions", "max_target_positions"),
)


@dataclass(frozen=True)
class InitialModel:
    """The weights, the vocabulary and the architecture of a trained Transformer."""

    checkpoint_path: Path
    vocabulary_directory: Path
    architecture_flags: Flags

    @classmethod
    def load(cls, path: Path, languages: tuple[str, str]) -> Self:
        """Read a run directory, an export, a --save-dir or a checkpoint that has `languages`."""
        checkpoint = Checkpoint.load(path)
        directory = checkpoint.find_data_directory()
        preprocessing = Preprocessing.read(directory)
        if preprocessing is None:
            raise InputError(
                f"--init {path} does not record its preprocessing: pass the result of "
                "`fairseq-cwr export` with --sentencepiece-model or --bpe-codes."
            )
        if not preprocessing.languages.keys() >= set(languages):
            raise InputError(
                f"--init {path} has the languages {' and '.join(preprocessing.languages)}, not "
                f"{' and '.join(languages)}: pass its codes as -s and -t."
            )
        model, _ = checkpoint.build_translation_model(directory)
        if not isinstance(model, TransformerModelBase):
            raise InputError(
                f"--init {path} must be a Transformer, not {type(model).__name__}: use "
                "`prepare --vocab-from` and `fairseq-train --finetune-from-model`."
            )
        return cls(checkpoint.path, directory, _build_architecture_flags(model.decoder.cfg))


def _build_architecture_flags(cfg: Any) -> Flags:
    values = {key: getattr(cfg, key) for key in _MODEL_KEYS}
    for stack in "encoder", "decoder":
        values |= {f"{stack}_{key}": getattr(getattr(cfg, stack), key) for key in _STACK_KEYS}
    return {
        format_flag(key): () if value is True else (str(value),)
        for key, value in values.items()
        if value
    }
