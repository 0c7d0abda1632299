"""The flags of the translation task, and their validation."""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.models.transformer import TransformerModelBase
from fairseq.tasks.translation import TranslationConfig
from torch import cuda

from fairseq_cwr.errors import InapplicableFlagError, InputError
from fairseq_cwr.flag_names import format_flag
from fairseq_cwr.patches.plugin import get_config_name
from fairseq_cwr.tasks.config import NoiseConfig, NoiseSettings, interpolate_field, make_field
from fairseq_cwr.tasks.criteria import require_cross_entropy
from fairseq_cwr.tasks.packing.checks import PRECISIONS, validate_packed_config


@dataclass
class TranslationPerturbConfig(NoiseConfig, TranslationConfig):
    """The flags of fairseq's `translation` task, the noise flags, and those of training."""

    # fairseq's default of -1 fails on a split in several parts (train, train1, ...).
    upsample_primary: int = make_field(1, "repetitions of the data's first part in each epoch")
    fast_cpu: bool = make_field(
        False, "train a Transformer faster on the CPU; rounding and dropout masks differ"
    )
    bidirectional_updates: int = make_field(
        0, "number of initial updates that train on both directions; needs a joint dictionary"
    )
    packed: bool = make_field(
        False,
        "train a Transformer on packed rows with compiled kernels; batches and dropout differ",
    )
    packed_precision: str = make_field(
        "auto", f"for --packed: {', '.join(PRECISIONS)}; auto is bf16 where the hardware has it"
    )
    packed_no_compile: bool = make_field(
        False, "for --packed: skip torch.compile, which takes about a minute the first time"
    )
    packed_cuda_graph: bool = make_field(
        False,
        "for --packed: use CUDA graphs, the default on a GPU, even with several ranks or "
        "--packed-no-compile",
    )
    max_tokens: int | None = interpolate_field("dataset.max_tokens")


def validate_translation_config(cfg: Any) -> None:
    """Raise `InputError` if the task's flags conflict with others in fairseq's root config."""
    criterion_class = CRITERION_REGISTRY[get_config_name(cfg.criterion)]
    if cfg.task.consistency_weight:
        require_cross_entropy(criterion_class, "--consistency-weight")
    if cfg.task.packed:
        require_cross_entropy(criterion_class, "--packed")
        validate_packed_config(cfg)
    elif cfg.task.fast_cpu and (cfg.common.cpu or not cuda.is_available()):
        require_cross_entropy(criterion_class, "--fast-cpu")
        architecture = get_config_name(cfg.model)
        if not issubclass(ARCH_MODEL_REGISTRY[architecture], TransformerModelBase):
            raise InputError(f"--fast-cpu needs a Transformer, not --arch {architecture}.")
    _validate_task_flags(cfg.task)


def _validate_task_flags(cfg: Any) -> None:
    if cfg.bidirectional_updates < 0:
        raise InputError(
            f"--bidirectional-updates must be 0 or more, not {cfg.bidirectional_updates}."
        )
    if cfg.bidirectional_updates and cfg.truncate_source:
        raise InputError(
            "--truncate-source would truncate the targets of the pairs that "
            "--bidirectional-updates reverses. Remove one of the two."
        )
    for key in "packed_precision", "packed_no_compile", "packed_cuda_graph":
        if not cfg.packed and getattr(cfg, key) != getattr(TranslationPerturbConfig, key):
            raise InapplicableFlagError(f"{format_flag(key)} needs --packed.", key=key)
    segmentation = NoiseSettings(cfg).chain.segmentation
    for flag, is_set in (
        (f"--perturb-method {segmentation.name}", segmentation.adds_noise),
        ("--bidirectional-updates", cfg.bidirectional_updates),
        ("--packed", cfg.packed),
    ):
        if is_set and cfg.load_alignments:
            raise InputError(
                f"{flag} changes the source positions, so it cannot use --load-alignments. "
                "Remove one of the two."
            )
