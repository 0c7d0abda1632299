"""Compute the keys of a config's corpora, and prepare them in the study's directory."""

import logging
import os
import shlex
import shutil
from collections.abc import Callable
from contextlib import chdir
from itertools import islice
from pathlib import Path

from fairseq_cwr.atomic import create_directory_atomically
from fairseq_cwr.corpus.checks.findings import CHECKS, format_allow_flag
from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.labelled.labelled_flags import (
    add_labelled_flags,
    prepare_labelled_from_flags,
)
from fairseq_cwr.corpus.labelled.preparation import format_summaries
from fairseq_cwr.corpus.parallel import Pair, find_language_file, read_pairs, write_pairs
from fairseq_cwr.corpus.prepare import format_report, prepare_parallel
from fairseq_cwr.corpus.prepare_flags import add_prepare_flags, build_prepare_options
from fairseq_cwr.corpus.preprocessing import Preprocessing
from fairseq_cwr.corpus.splits import SPLITS
from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment.checksums import PathHasher, compute_key
from fairseq_cwr.experiment.config import CorpusConfig, StudyConfig
from fairseq_cwr.experiment.flags import StrictArgumentParser, get_flag_value, parse_flags
from fairseq_cwr.experiment.study import Corpus, Study
from fairseq_cwr.scoring.metrics import select_metrics

logger = logging.getLogger(__name__)

_DEFAULT_METRICS = {"translation": ["bleu"], "classification": ["accuracy", "macro-f1"]}
#: The required and the optional keys of a corpus, by task and by whether `data` is set.
_CORPUS_KEYS = {
    ("translation", False): ("source target train valid", "test first prepare tokenize"),
    ("translation", True): ("data", "source target valid test preprocessing tokenize"),
    ("classification", False): ("prepare", ""),
    ("classification", True): ("data", ""),
}
#: These only turn an error into a success, so they are not part of a corpus's key.
_OVERRIDE_FLAGS = ("--shrink-vocab", *map(format_allow_flag, CHECKS))


def describe_corpus(
    corpus_config: CorpusConfig, config: StudyConfig, root: Path, hasher: PathHasher
) -> Corpus:
    """Validate `corpus_config`, and return it with its keys. Relative paths start at `root`."""
    task = config.task
    _check_keys(corpus_config, task)
    metrics = select_metrics(corpus_config.metrics or config.metrics or _DEFAULT_METRICS[task])
    if metrics[0].for_labels != (task == "classification"):
        raise InputError(f"{metrics[0].key} is not a metric for {task}. Change `metrics`.")
    shard_names = corpus_config.data.split(os.pathsep) if corpus_config.data else []
    shards = [root / name for name in shard_names]
    data = os.pathsep.join(map(str, shards)) or None
    source, target = corpus_config.source, corpus_config.target
    if data and task == "translation":
        data_bin = DataBin(data, source, target)
        source, target = data_bin.source, data_bin.target
    elif data and not (shards[0] / "valid.labels").exists():
        raise InputError(f"`data` {data} has no valid.labels. Create it with prepare-labelled.")

    text_hashes = {
        split: [hasher.hash_path(find_language_file(prefix, side)) for side in (source, target)]
        for split, prefix in _get_text_prefixes(corpus_config, root, source).items()
        if source and target
    }
    prepare_args = [arg for arg in corpus_config.prepare if arg not in _OVERRIDE_FLAGS]
    raw_inputs = text_hashes, corpus_config.first, hasher.replace_paths(prepare_args)
    training_inputs = list(map(hasher.hash_path, shards)) or raw_inputs
    training_key = compute_key(task, source, target, training_inputs)
    key = compute_key(training_key, text_hashes)
    decoding_args = hasher.replace_paths([*corpus_config.preprocessing, *config.decode])
    return Corpus(
        key=key,
        decoding_key=compute_key(key, decoding_args),
        training_key=training_key,
        data=data,
        source=source,
        target=target,
        prepare=prepare_args,
        preprocessing=corpus_config.preprocessing,
        metrics=[metric.key for metric in metrics],
        tokenize=corpus_config.tokenize,
        lowercase=task == "translation" and _is_lowercased(corpus_config, shards, target, root),
    )


def prepare_corpus(
    study: Study,
    corpus: Corpus,
    corpus_config: CorpusConfig,
    on_progress: Callable[[str], None] = logger.info,
) -> None:
    """Create the data directory of `corpus` atomically.

    `on_progress` receives the equivalent command, and then the statistics of the prepared data.
    """
    directory = study.get_data_directory(corpus)
    prefixes = _get_text_prefixes(corpus_config, study.root, corpus.source)
    languages = (corpus.source, corpus.target) if corpus.source and corpus.target else None
    if corpus.data:
        _copy_evaluation_data(Path(corpus.data), prefixes, languages, directory)
        return
    with chdir(study.root):
        if languages:
            _prepare_parallel_text(corpus_config, prefixes, languages, directory, on_progress)
        else:
            _prepare_labelled_text(corpus_config, directory, on_progress)
    on_progress(f"Wrote {directory}.")


def _copy_evaluation_data(
    data_bin: Path, prefixes: dict[str, Path], languages: tuple[str, str] | None, directory: Path
) -> None:
    """Copy the raw text or the labels that are needed to score a user's data-bin."""
    with create_directory_atomically(directory) as temp_directory:
        if languages:
            for split, prefix in prefixes.items():
                write_pairs(temp_directory / split, *languages, read_pairs(prefix, *languages))
        else:
            for path in data_bin.glob("*.labels"):
                shutil.copyfile(path, temp_directory / path.name)


def _prepare_parallel_text(
    corpus_config: CorpusConfig,
    prefixes: dict[str, Path],
    languages: tuple[str, str],
    directory: Path,
    on_progress: Callable[[str], None],
) -> None:
    args = list(corpus_config.prepare)
    args += [arg for split, prefix in prefixes.items() for arg in (f"--{split}", str(prefix))]
    args += ["-s", languages[0], "-t", languages[1], "--out", str(directory)]
    first = corpus_config.first
    comment = f"  # on the first {first} training pairs" if first else ""
    on_progress(f"fairseq-cwr prepare {shlex.join(args)}{comment}")
    parser = StrictArgumentParser("prepare")
    add_prepare_flags(parser)
    options = build_prepare_options(parser.parse_args(args))
    splits = {
        split: _read_first_pairs(prefix, languages, first)
        if first and split == "train"
        else read_pairs(prefix, *languages)
        for split, prefix in prefixes.items()
    }
    on_progress(format_report(prepare_parallel(splits, options, directory)))


def _prepare_labelled_text(
    corpus_config: CorpusConfig, directory: Path, on_progress: Callable[[str], None]
) -> None:
    args = [*corpus_config.prepare, "--out", str(directory)]
    on_progress(f"fairseq-cwr prepare-labelled {shlex.join(args)}")
    parser = StrictArgumentParser("prepare-labelled")
    add_labelled_flags(parser)
    on_progress(format_summaries(prepare_labelled_from_flags(parser.parse_args(args))))


def _check_keys(corpus_config: CorpusConfig, task: str) -> None:
    has_data = corpus_config.data is not None
    required, optional = (keys.split() for keys in _CORPUS_KEYS[task, has_data])
    if missing := [key for key in required if not getattr(corpus_config, key)]:
        raise InputError(f"Missing {', '.join(missing)}. Add them, or set `data` to a data-bin.")
    if invalid := corpus_config.model_fields_set - {"flags", "metrics", *required, *optional}:
        raise InputError(
            f"`{min(invalid)}` cannot be combined with `{required[-1]}` in a {task} study. "
            "Remove it."
        )
    for flag in ("--train", "--valid", "--test", "-s", "-t") if task == "translation" else ():
        if flag in corpus_config.prepare:
            raise InputError(f"Remove {flag} from `prepare`: the corpus's keys set it.")


def _get_text_prefixes(
    corpus_config: CorpusConfig, root: Path, source: str | None
) -> dict[str, Path]:
    """Return each split's raw-text prefix. A data-bin from `prepare` has valid and test text."""
    prefixes = {
        split: root / prefix for split in SPLITS if (prefix := getattr(corpus_config, split))
    }
    if corpus_config.data and source:
        directory = root / corpus_config.data.split(os.pathsep)[0]
        has_raw_text = Preprocessing.read(directory) is not None
        for split in ("valid", "test"):
            if has_raw_text and (directory / f"{split}.{source}").exists():
                prefixes.setdefault(split, directory / split)
        if "valid" not in prefixes:
            raise InputError(
                f"`data` {directory} has no raw text to score. Set `valid` and `test`."
            )
    return prefixes


def _read_first_pairs(prefix: Path, languages: tuple[str, str], count: int) -> list[Pair]:
    reader = read_pairs(prefix, *languages)
    pairs = list(islice(reader, count))
    # The reader detects unequal line counts only at the end of the files.
    total = len(pairs) + sum(1 for _ in reader)
    if total < count:
        raise InputError(f"`first` is {count}, but {prefix} has only {total} pairs. Reduce it.")
    return pairs


def _is_lowercased(
    corpus_config: CorpusConfig, shards: list[Path], target: str | None, root: Path
) -> bool:
    if vocabulary_directory := get_flag_value(parse_flags(corpus_config.prepare), "--vocab-from"):
        shards = [root / vocabulary_directory]
    preprocessing = Preprocessing.read(shards[0]) if shards else None
    if preprocessing and target and target in preprocessing.languages:
        return preprocessing.languages[target].lowercase
    return "--lowercase" in (*corpus_config.prepare, *corpus_config.preprocessing)
