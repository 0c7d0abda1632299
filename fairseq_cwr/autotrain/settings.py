"""Describe the inputs of a run by their contents, so that a changed one cannot be resumed."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

from fairseq_cwr.autotrain.options import TrainOptions
from fairseq_cwr.corpus.pair_files import TableLayout
from fairseq_cwr.corpus.parallel import find_language_file, has_language_file
from fairseq_cwr.decoding.model_paths import find_model_file
from fairseq_cwr.experiment.checksums import PathHasher, compute_key
from fairseq_cwr.flag_names import format_flag


def describe_data_settings(options: TrainOptions) -> dict[str, str]:
    """Return the settings that determine the data-bin."""
    prepare, default_layout = options.prepare, asdict(TableLayout())
    settings: dict[str, object] = {
        "the corpus" if split == "train" else f"--{split}": _describe_files(
            _list_corpus_files(path, prepare.languages)
        )
        for split, path in options.paths.items()
    }
    settings |= {
        format_flag(key): str(value)
        for key, value in asdict(options.layout).items()
        if value != default_layout[key]
    }
    settings |= {
        "--source-lang": prepare.source,
        "--target-lang": prepare.target,
        "--vocab-size": prepare.vocab_size,
        "--lowercase": prepare.lowercase,
        "--user-symbols": " ".join(prepare.user_symbols),
        "--allow-identical": "identical" in prepare.allowed,
        "--init": options.init_path and _describe_files([find_model_file(options.init_path)]),
    }
    return _format_settings(settings)


def describe_model_settings(options: TrainOptions) -> dict[str, str]:
    """Return the other settings that determine the models. --max-minutes and --cpu may change."""
    settings: dict[str, object] = {
        "--seed": str(options.seed),
        "--size": options.size,
        "--monolingual": options.monolingual_path and _describe_files([options.monolingual_path]),
    }
    for name, values in options.overrides.items():
        settings[f"{name} after --"] = "false" if values is None else shlex.join(values) or True
    return _format_settings(settings)


def _list_corpus_files(path: str | Path, languages: tuple[str, str]) -> list[Path]:
    if all(has_language_file(path, language) for language in languages):
        return [find_language_file(path, language) for language in languages]
    return [Path(path)]


def _describe_files(paths: Iterable[Path]) -> str:
    """Return a checksum of the contents. The reader of a missing file reports it."""
    hashes = [PathHasher(Path()).hash_path(path) for path in paths if path.is_file()]
    return f"a file with checksum {compute_key(*hashes)}" if hashes else "missing"


def _format_settings(settings: Mapping[str, object]) -> dict[str, str]:
    return {
        name: "set" if value is True else str(value) for name, value in settings.items() if value
    }
