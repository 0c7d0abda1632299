"""Exporting a translation model and its text processing, for fairseq or CTranslate2.

A fairseq export is a stock `translation` model for torch's safe loader, without optimiser state or
training paths. A checkpoint of --store-ema contributes only its averaged weights. A CTranslate2
export has that library's files, and the languages and length limits in `translator.json`.
"""

import hashlib
import logging
import shutil
from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import torch
from fairseq.dataclass import configs
from fairseq.tasks.translation import TranslationConfig
from omegaconf import OmegaConf
from torch import Tensor, nn

from fairseq_cwr.atomic import create_directory_atomically
from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.existing import describe_preprocessing
from fairseq_cwr.corpus.preprocessing import Preprocessing, PreprocessingConfig
from fairseq_cwr.corpus.subwords import read_bpe_codes
from fairseq_cwr.decoding.checkpoint import BIDIRECTIONAL_KEY, Checkpoint
from fairseq_cwr.decoding.ctranslate2_backend import ExportMetadata, import_ctranslate2
from fairseq_cwr.decoding.direction import swap_languages
from fairseq_cwr.decoding.fairseq_backend import compute_output_limits
from fairseq_cwr.decoding.model_paths import EXPORTED_WEIGHTS_NAME
from fairseq_cwr.decoding.options import CTRANSLATE2_FORMAT, FAIRSEQ_FORMAT
from fairseq_cwr.errors import InputError
from fairseq_cwr.patches.identity import DATA_RECORD, DataIdentity, get_data_record
from fairseq_cwr.patches.plugin import STOCK_TRANSLATION_TASK
from fairseq_cwr.patches.run_record import is_same_run
from fairseq_cwr.tasks.config import NoiseConfig
from fairseq_cwr.textfile import write_lines

logger = logging.getLogger(__name__)


class _FairseqBpe(NamedTuple):
    #: The value of fairseq's --bpe.
    name: str
    #: The config key of the model file.
    model_key: str
    #: The name under which `from_pretrained` finds the model file.
    file_name: str


_FAIRSEQ_BPE = {
    "sentencepiece": _FairseqBpe("sentencepiece", "sentencepiece_model", "sentencepiece.bpe.model"),
    "subword-nmt": _FairseqBpe("subword_nmt", "bpe_codes", "bpecodes"),
}
_TRAINING_ONLY_CONFIGS = (
    configs.CommonConfig,
    configs.CheckpointConfig,
    configs.DistributedTrainingConfig,
    NoiseConfig,
)


class ExportResult(NamedTuple):
    """What `export_model` wrote."""

    preprocessing: Preprocessing
    #: The number of distinct checkpoints that were averaged.
    checkpoint_count: int


class _Average(NamedTuple):
    weights: dict[str, Tensor]
    checkpoint_count: int
    #: Whether every checkpoint is bidirectional.
    is_bidirectional: bool


def export_model(
    checkpoints: Sequence[Path],
    output_directory: Path,
    *,
    export_format: str = FAIRSEQ_FORMAT,
    quantization: str | None = None,
    data: Path | None = None,
    preprocessing: PreprocessingConfig | None = None,
    allow_different_runs: bool = False,
    skip_dictionary_check: bool = False,
) -> ExportResult:
    """Write the mean of the checkpoints' weights, with their dictionaries and subword models.

    Args:
        checkpoints: Paths that `Checkpoint.load` accepts. Identical files count once.
        output_directory: A directory that is empty or does not exist.
        export_format: One of `EXPORT_FORMATS`.
        quantization: One of `QUANTIZATIONS`, for CTranslate2's format. None keeps float32.
        data: The data-bin, if it has moved since training.
        preprocessing: The source's preprocessing, if the data-bin does not record it.
        allow_different_runs: Whether `checkpoints` may come from several training runs.
        skip_dictionary_check: Whether to skip the loss-based check of unrecorded dictionaries.
    """
    if export_format == CTRANSLATE2_FORMAT:
        import_ctranslate2()
    elif quantization:
        raise InputError(f"--quantization {quantization} needs --format {CTRANSLATE2_FORMAT}.")
    with create_directory_atomically(output_directory) as temp_directory:
        first = Checkpoint.load(checkpoints[0])
        model, task = first.build_translation_model(data, skip_dictionary_check)
        data_bin, identity = task.data_bin, task.describe_data()
        original = describe_preprocessing(data_bin, preprocessing)
        weights, checkpoint_count, is_bidirectional = _average_checkpoints(
            first, map(Checkpoint.load, checkpoints[1:]), identity, allow_different_runs
        )
        if is_bidirectional and preprocessing:
            try:
                original = _add_target_vocabulary(original, data_bin, preprocessing)
            except InputError as error:
                logger.warning("The export does not support --reverse. %s", error)
                is_bidirectional = False
        exported = _copy_preprocessing(original, data_bin, temp_directory)
        if export_format == CTRANSLATE2_FORMAT:
            from fairseq_cwr.decoding.ctranslate2_conversion import write_ctranslate2_model

            model.load_state_dict(weights, model_cfg=first.state["cfg"].model)
            write_ctranslate2_model(model, temp_directory, quantization)
            limits = compute_output_limits(model, task)
            metadata = ExportMetadata(data_bin.source, data_bin.target, is_bidirectional, limits)
            metadata.write(temp_directory)
        else:
            source_config = exported.languages[data_bin.source]
            record = {**identity.to_record(), "folder": None, BIDIRECTIONAL_KEY: is_bidirectional}
            state = {
                "args": None,
                "cfg": _build_export_config(first.state["cfg"], data_bin, source_config),
                "model": _tie_weights(weights, model),
                "task_state": {DATA_RECORD: record},
                # fairseq's loader requires these two keys.
                "optimizer_history": [
                    {**first.state["optimizer_history"][-1], "lr_scheduler_state": {"best": None}}
                ],
                "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
            }
            torch.save(state, temp_directory / EXPORTED_WEIGHTS_NAME)
    return ExportResult(replace(exported, directory=output_directory), checkpoint_count)


def _average_checkpoints(
    first: Checkpoint,
    others: Iterable[Checkpoint],
    identity: DataIdentity,
    allow_different_runs: bool,
) -> _Average:
    """Return the mean of the distinct checkpoints. Each of its tensors has its own storage."""
    first_weights = first.state["model"]
    sums = {name: torch.zeros(w.shape, dtype=torch.float64) for name, w in first_weights.items()}
    digests: set[str] = set()
    is_bidirectional = True
    for checkpoint in chain([first], others):
        with checkpoint.path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        if digest in digests:
            continue
        if digests:
            identity.check_record(get_data_record(checkpoint.state))
            _check_averageable(first, checkpoint, allow_different_runs)
        digests.add(digest)
        is_bidirectional &= checkpoint.get_forward_only_reason() is None
        for name, total in sums.items():
            total += checkpoint.state["model"][name]
    means = {name: (sums[name] / len(digests)).to(w.dtype) for name, w in first_weights.items()}
    return _Average(means, len(digests), is_bidirectional)


def _check_averageable(first: Checkpoint, other: Checkpoint, allow_different_runs: bool) -> None:
    if _get_weight_shapes(other) != _get_weight_shapes(first):
        raise InputError(
            f"{other.path} and {first.path} have different weight names or shapes. Pass "
            "checkpoints of one architecture."
        )
    if not allow_different_runs and not is_same_run(first.state, other.state):
        raise InputError(
            f"{other.path} and {first.path} are from different runs, whose average is a usable "
            "model only if they were fine-tuned from the same weights. If they were, pass "
            "--allow-different-runs."
        )


def _get_weight_shapes(checkpoint: Checkpoint) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in checkpoint.state["model"].items()}


def _tie_weights(weights: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Return `weights` with one tensor for all names of a parameter, which torch stores once.

    Only `model` shows the ties: a checkpoint from a GPU has a separate copy for each name.
    """
    parameters = dict(model.named_parameters(remove_duplicate=False))
    shared = {parameters[name]: weight for name, weight in weights.items() if name in parameters}
    return {
        name: shared[parameters[name]] if name in parameters else weight
        for name, weight in weights.items()
    }


def _add_target_vocabulary(
    forward: Preprocessing, data: DataBin, config: PreprocessingConfig
) -> Preprocessing:
    """Return `forward` with the vocabulary restriction that the target needs as an input."""
    target_config = describe_preprocessing(swap_languages(data), config).languages[data.target]
    return replace(forward, languages={**forward.languages, data.target: target_config})


def _copy_preprocessing(original: Preprocessing, data: DataBin, directory: Path) -> Preprocessing:
    """Copy the dictionaries and subword models of `data` to `directory`, and record them there."""
    languages = {}
    source_model = original.languages[data.source].model
    for language in data.pieces:
        dictionary_name = f"dict.{language}.txt"
        shutil.copyfile(data.directories[0] / dictionary_name, directory / dictionary_name)
        original.load_codec(language)  # An invalid subword model must fail at export time.
        languages[language] = config = original.languages[language]
        if config.model:
            name = _FAIRSEQ_BPE[config.subwords].file_name
            name = name if config.model == source_model else f"{language}.{name}"
            if config.subwords == "subword-nmt":  # Stock fairseq cannot read fastBPE's format.
                write_lines(directory / name, read_bpe_codes(original.directory / config.model))
            else:
                shutil.copyfile(original.directory / config.model, directory / name)
            languages[language] = replace(config, model=name)
    exported = Preprocessing(directory, languages)
    exported.write()
    return exported


def _build_export_config(
    cfg: Any, data: DataBin, source_config: PreprocessingConfig
) -> dict[str, Any]:
    """Return `cfg` in built-in types, for torch's safe loader, and without training's paths."""
    training_keys = {field.name for group in _TRAINING_ONLY_CONFIGS for field in fields(group)}
    excluded_keys = (training_keys - {"_name"}) | {"data", "task"}
    task_keys = {field.name for field in fields(TranslationConfig)}
    task = {key: value for key, value in _to_dict(cfg.task).items() if key in task_keys}
    languages = {"source_lang": data.source, "target_lang": data.target}
    config: dict[str, Any] = {
        "task": {**task, **languages, "_name": STOCK_TRANSLATION_TASK, "data": "."},
        "model": {
            key: None if key.endswith("embed_path") else value
            for key, value in _to_dict(cfg.model).items()
            if key not in excluded_keys
        },
        "criterion": {"_name": "cross_entropy", "sentence_avg": False},
        "dataset": _to_dict(cfg.dataset),
        "generation": _to_dict(cfg.generation),
        "bpe": None,
        "tokenizer": None,
    }
    if source_config.model:
        bpe = _FAIRSEQ_BPE[source_config.subwords]
        config["bpe"] = {"_name": bpe.name, bpe.model_key: bpe.file_name}
    if source_config.pretokenizer == "moses":
        config["tokenizer"] = {"_name": "moses", **languages, "moses_no_dash_splits": True}
    return config


def _to_dict(group: Any) -> dict[str, Any]:
    config = OmegaConf.create(vars(group)) if isinstance(group, Namespace) else group
    container: Any = OmegaConf.to_container(config, resolve=True, enum_to_str=True)
    return dict(container)
