"""Export and decode a run's model, with the config's `preprocessing` and `decode` flags.

The flags are those of `fairseq-cwr export`, `translate` and `predict`, and each step logs its
equivalent command. The modules that import fairseq are imported on demand.
"""

import logging
import os
import shlex
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_cwr.atomic import write_lines_atomically
from fairseq_cwr.decoding.argument_names import keep_flag_names
from fairseq_cwr.decoding.options import (
    add_model_options,
    add_prediction_options,
    add_translation_options,
    get_preprocessing_config,
)
from fairseq_cwr.experiment.flags import StrictArgumentParser
from fairseq_cwr.experiment.robustness.conditions import (
    compute_changed_fractions,
    corrupt_source,
    translate_sources,
)
from fairseq_cwr.experiment.run import CorruptedOutputs, Run
from fairseq_cwr.experiment.study import write_record
from fairseq_cwr.textfile import iter_lines, read_lines

if TYPE_CHECKING:
    from fairseq_cwr.decoding.translator import Translator

logger = logging.getLogger(__name__)

_OPTION_DEFINITIONS = {
    "export": add_model_options,
    "translate": add_translation_options,
    "predict": add_prediction_options,
}


def parse_options(run: Run, command: str) -> Namespace:
    """Return the options of `run` for "export", "translate" or "predict".

    Raise `InputError` if the config has a flag that `command` does not accept.
    """
    parser = StrictArgumentParser(command)
    _OPTION_DEFINITIONS[command](parser)
    return parser.parse_args(_build_args(run, command))


def export_average(run: Run, checkpoints: Sequence[Path]) -> None:
    """Export the mean of `checkpoints` to `run.model_path`."""
    from fairseq_cwr.decoding.export import export_model

    _log_command("export", *checkpoints, *_build_args(run, "export"), "--out", run.model_path)
    options = parse_options(run, "export")
    result = export_model(
        checkpoints,
        run.model_path,
        data=options.data,
        preprocessing=get_preprocessing_config(options),
        skip_dictionary_check=options.skip_dictionary_check,
    )
    logger.info("Wrote %s, the average of %d checkpoints.", run.model_path, result.checkpoint_count)


@keep_flag_names()
def decode_split(run: Run, split: str) -> None:
    """Write the translations or predicted labels of `split` atomically, unless they exist."""
    output_path = run.get_output_path(split)
    if not output_path.exists():
        decode = _translate_split if run.study.task == "translation" else _predict_split
        write_lines_atomically(output_path, decode(run, split))


@keep_flag_names()
def translate_corruptions(run: Run) -> None:
    """Write `run.robustness_file` atomically, unless it exists or the study does not need it."""
    config, path, split = run.study.robustness, run.robustness_file, run.reported_split
    if config is None or path is None or path.exists():
        return
    logger.info("Translating %d corruptions of the %s set.", len(config.conditions), split)
    lines = read_lines(run.study.get_source_path(run.corpus, split))
    sources = corrupt_source(lines, config.conditions, config.seed, run.corpus.source)
    clean_translations = read_lines(run.get_output_path(split))
    translations = translate_sources(sources, _load_translator(run), clean_translations)
    fractions = compute_changed_fractions(sources)
    outputs = CorruptedOutputs(
        changed_fractions={str(key): fraction for key, fraction in fractions.items()},
        translations={str(key): translation for key, translation in translations.items()},
    )
    write_record(path, outputs)


def _load_translator(run: Run) -> "Translator":
    from fairseq_cwr.decoding.translator import Translator

    return Translator.from_args(run.model_path, parse_options(run, "translate"))


def _translate_split(run: Run, split: str) -> list[str]:
    source_path = run.study.get_source_path(run.corpus, split)
    args = [str(run.model_path), *_build_args(run, "translate")]
    _log_command("translate", *args, stdin=source_path, stdout=run.get_output_path(split))
    return _load_translator(run)(list(iter_lines(source_path)))


def _predict_split(run: Run, split: str) -> list[str]:
    from fairseq_cwr.decoding.predictor import Predictor

    args = [str(run.model_path), *_build_args(run, "predict"), "--split", split]
    _log_command("predict", *args, stdout=run.get_output_path(split))
    options = parse_options(run, "predict")
    return Predictor(run.model_path, data=options.data, cpu=options.cpu).predict_split(split)


def _build_args(run: Run, command: str) -> list[str]:
    study, corpus = run.study, run.corpus
    first_shard = study.get_data_bin(corpus).split(os.pathsep)[0]
    data_args = ["--data", first_shard, *corpus.preprocessing]
    if command == "export":
        return data_args
    # An averaged model is an exported directory, which has its dictionaries and preprocessing.
    return study.decode if study.average else [*data_args, *study.decode]


def _log_command(*args: str | Path, stdin: Path | None = None, stdout: Path | None = None) -> None:
    command = shlex.join(["fairseq-cwr", *map(str, args)])
    for operator, path in (("<", stdin), (">", stdout)):
        if path:
            command += f" {operator} {shlex.quote(str(path))}"
    logger.info("%s", command)
