"""The rejection of what `--packed` cannot compute."""

from typing import Any

from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.models.transformer import TransformerModel
from torch import nn

from fairseq_cwr.errors import InputError
from fairseq_cwr.packed.layers import is_standard_layer
from fairseq_cwr.patches.plugin import get_config_name

PRECISIONS = ("auto", "fp32", "bf16")


def validate_packed_config(cfg: Any) -> None:
    """Raise `InputError`, naming the flag, if fairseq's root config `cfg` rules out --packed."""
    architecture = get_config_name(cfg.model)
    if ARCH_MODEL_REGISTRY[architecture] is not TransformerModel:
        raise InputError(f"--packed needs fairseq's Transformer, not --arch {architecture}.")
    if cfg.task.packed_precision not in PRECISIONS:
        raise InputError(
            f"Unknown --packed-precision {cfg.task.packed_precision!r}: choose from "
            f"{', '.join(PRECISIONS)}."
        )
    common, distributed = cfg.common, cfg.distributed_training
    for flag, is_set in ("--fp16", common.fp16), ("--bf16", common.bf16), ("--amp", common.amp):
        if is_set:
            raise InputError(
                f"--packed computes in bfloat16 where the hardware has it, so it cannot use "
                f"{flag}. Remove {flag}."
            )
    if cfg.dataset.batch_size or not cfg.dataset.max_tokens:
        raise InputError("--packed sizes its batches by --max-tokens, without --batch-size.")
    _reject_flags(
        {
            "--freelb-steps": cfg.task.freelb_steps,
            "--ignore-prefix-size": getattr(cfg.criterion, "ignore_prefix_size", 0),
            "--curriculum": cfg.dataset.curriculum,
            "--num-batch-buckets": cfg.task.num_batch_buckets,
            "--quantization-config-path": common.quantization_config_path,
            "--model-parallel-size": common.model_parallel_size > 1,
            "--tpu": common.tpu,
            "--use-bmuf": cfg.optimization.use_bmuf,
            "--zero-sharding": distributed.zero_sharding != "none",
            f"--ddp-backend {distributed.ddp_backend}": distributed.ddp_backend
            in ("fully_sharded", "slowmo"),
        }
    )


def validate_packed_model(model: Any) -> None:
    """Raise `InputError`, naming the flag, if --packed cannot compute the Transformer `model`."""
    cfg, encoder, decoder = model.decoder.cfg, model.encoder, model.decoder
    _reject_flags(
        {
            "--encoder-layerdrop": encoder.encoder_layerdrop,
            "--decoder-layerdrop": decoder.decoder_layerdrop,
            "--adaptive-softmax-cutoff": decoder.adaptive_softmax is not None,
            "--adaptive-input": not isinstance(encoder.embed_tokens, nn.Embedding),
            "--checkpoint-activations": cfg.checkpoint_activations,
            "--quant-noise-pq": cfg.quant_noise.pq,
            "--no-cross-attention": cfg.no_cross_attention,
            "--cross-self-attention": cfg.cross_self_attention,
            "--base-layers": cfg.base_layers,
            "a dropout rate of 1": max(cfg.dropout, cfg.attention_dropout, cfg.activation_dropout)
            >= 1,
            "a model without layers": not (encoder.layers and decoder.layers),
            "xFormers or NormFormer layers": not all(
                map(is_standard_layer, [*encoder.layers, *decoder.layers])
            ),
        }
    )


def _reject_flags(flags: dict[str, Any]) -> None:
    for flag, is_set in flags.items():
        if is_set:
            raise InputError(f"--packed does not support {flag}. Remove one of the two.")
