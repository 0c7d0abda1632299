"""Expand a config into the settings of each system on each corpus, and reject unused keys."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple

from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment.checksums import PathHasher, compute_key
from fairseq_cwr.experiment.config import (
    ANY_CORPUS,
    CorpusConfig,
    Grid,
    StudyConfig,
    SystemConfig,
    prefix_errors,
)
from fairseq_cwr.experiment.corpora import describe_corpus
from fairseq_cwr.experiment.flags import (
    Flags,
    get_flag_value,
    merge_flags,
    normalize_number,
    parse_flag_value,
)
from fairseq_cwr.experiment.method_flags import (
    BASELINE_FLAGS,
    METHOD_FLAGS,
    RATE_FLAGS,
    find_inapplicable_flags,
    find_translation_rate_methods,
    get_rate_flag,
)
from fairseq_cwr.experiment.study import STUDY_FILE, Entry, Setting, Study
from fairseq_cwr.methods import NO_METHOD, get_method

MAX_SETTINGS = 1000

#: The runner sets these, or depends on their defaults.
_RESERVED_FLAGS = """--seed --save-dir --user-dir --task --log-format --restore-file --no-save
    --no-last-checkpoints --no-save-optimizer-state --no-epoch-checkpoints --keep-last-epochs
    --checkpoint-suffix --reset-optimizer --reset-dataloader --reset-lr-scheduler --reset-meters
    --disable-validation --valid-subset --source-lang --target-lang -s -t
    --distributed-world-size"""
#: These cannot change a result, so they are not part of a setting's key.
_LOGGING_FLAGS = ("--tensorboard-logdir", "--wandb-project", "--log-file", "--log-interval")


class _SearchPoint(NamedTuple):
    """One setting of a search, before its key is computed."""

    flags: Flags
    #: The values that distinguish it from the system's other settings.
    varied: dict[str, str]
    #: The flags that it shares with other settings, and that have no effect on it.
    inapplicable_flags: set[str]
    uses_shared_rates: bool


def plan_study(config: StudyConfig, config_path: Path, root: Path, output_directory: Path) -> Study:
    """Expand `config` into a study. This reads the corpora to hash them, and writes nothing."""
    root, directory = root.resolve(), output_directory.resolve()
    hasher = PathHasher(root, ignored_paths=[directory, config_path.resolve()])
    pinned_tokenizers = _read_pinned_tokenizers(directory)
    corpora, entries, uses_rates = {}, [], False
    for corpus_name, corpus_config in config.corpora.items():
        with prefix_errors(f"Corpus {corpus_name}"):
            corpus = corpora[corpus_name] = describe_corpus(corpus_config, config, root, hasher)
            _check_corpus_keys(corpus_config, corpus.metrics)
        corpus.pinned_tokenizer = pinned_tokenizers.get(corpus.scores_file_name)
        points = {}
        for name, system in config.systems.items():
            with prefix_errors(f"System {name}"):
                points[name] = list(_expand_search(config, corpus_name, name, system))
        shared_key_parts = [corpus.training_key, config.average, config.resources.processes]
        hash_flags = partial(_hash_flags, shared_key_parts, hasher)
        for name, system in config.systems.items():
            # A system's flag may apply to only some of its settings, and a shared flag to only
            # some systems. One that applies nowhere is kept, so that the task's check rejects it.
            omissible_flags = _get_applied_flags(chain(*points.values())) - system.flags.keys()
            omissible_flags |= _get_applied_flags(points[name])
            with prefix_errors(f"System {name}"):
                settings = _make_settings(points[name], omissible_flags, hash_flags)
            if config.task == "translation":
                settings = [
                    _add_default_rates(setting, point, hash_flags, directory)
                    for setting, point in zip(settings, points[name], strict=True)
                ]
            entry = Entry(
                corpus=corpus_name,
                system=name,
                settings=settings,
                seeds=system.seeds or config.seeds,
                test=config.test if system.test is None else system.test,
            )
            entries.append(entry)
        uses_rates |= any(point.uses_shared_rates for point in chain(*points.values()))
    _check_study_keys(config, entries, uses_rates)
    return Study(
        directory=directory,
        title=config.title or config_path.stem,
        task=config.task,
        root=root,
        baseline=config.baseline or next(iter(config.systems)),
        choose_by=config.choose_by,
        average=config.average,
        keep_checkpoints=config.keep_checkpoints,
        processes=config.resources.processes,
        decode=config.decode,
        robustness=config.robustness,
        corpora=corpora,
        entries=entries,
    )


def _read_pinned_tokenizers(directory: Path) -> dict[str, str | None]:
    """Return the `pinned_tokenizer` of each corpus of a stored study, by `scores_file_name`."""
    corpora = Study.read(directory).corpora.values() if (directory / STUDY_FILE).exists() else []
    return {corpus.scores_file_name: corpus.pinned_tokenizer for corpus in corpora}


def _get_applied_flags(points: Iterable[_SearchPoint]) -> set[str]:
    return {name for point in points for name in point.flags.keys() - point.inapplicable_flags}


def _make_settings(
    points: list[_SearchPoint], omissible_flags: set[str], hash_flags: Callable[[Flags], str]
) -> list[Setting]:
    """Return a setting for each point, without its inapplicable flags among `omissible_flags`."""
    settings: dict[str, Setting] = {}
    for point in points:
        # The key covers the omitted flags too, as it does in stored studies.
        key = hash_flags(point.flags)
        flags = merge_flags(point.flags, dict.fromkeys(point.inapplicable_flags & omissible_flags))
        if key in settings:
            raise InputError(f"`search` has the duplicate setting `{settings[key]}`. Remove one.")
        settings[key] = Setting(key=key, flags=flags, varied=point.varied)
    return list(settings.values())


def _add_default_rates(
    setting: Setting, point: _SearchPoint, hash_flags: Callable[[Flags], str], directory: Path
) -> Setting:
    """Return `setting` with explicit flags for the default rates that are specific to translation.

    Runs in `directory` under the key without those flags predate the specific rates. They keep
    their key and the general default, so that all seeds of a setting have one rate.
    """
    has_runs = any(directory.glob(f"runs/{setting.key}-seed*"))
    rates: Flags = {
        flag: (str(method.get_default_rate(is_translation=not has_runs)),)
        for flag, method in find_translation_rate_methods(point.flags).items()
    }
    key = setting.key if has_runs else hash_flags(point.flags | rates)
    return Setting(key=key, flags=setting.flags | rates, varied=setting.varied)


def _hash_flags(shared_key_parts: object, hasher: PathHasher, flags: Flags) -> str:
    """Return the key of the flags that affect results, with numbers normalised and paths hashed."""
    normalized_flags = {
        name: hasher.replace_paths([name, *map(normalize_number, values or ())])[1:]
        for name, values in flags.items()
        if name not in _LOGGING_FLAGS
    }
    return compute_key(shared_key_parts, normalized_flags)


def _expand_search(
    config: StudyConfig, corpus_name: str, system_name: str, system: SystemConfig
) -> Iterator[_SearchPoint]:
    """Yield each setting of `system` on a corpus."""
    if system.method is not None:
        get_method(system.method)  # Raises for an unknown name.
    rates_by_corpus = system.rates or config.rates or {}
    rates = rates_by_corpus.get(corpus_name, rates_by_corpus.get(ANY_CORPUS, []))
    grid_size = sum(math.prod(map(len, grid.values())) for grid in system.search)
    if (setting_count := grid_size * max(len(rates), 1)) > MAX_SETTINGS:
        raise InputError(
            f"`search` and `rates` give {setting_count} settings, and the limit is "
            f"{MAX_SETTINGS} settings. Remove some values."
        )
    method_flags = METHOD_FLAGS.get(system.method or system_name.lower(), {})
    may_be_empty = system_name in (config.baseline, next(iter(config.systems)))
    if not (method_flags or system.model_fields_set or may_be_empty):
        raise InputError(
            "The system has no flags, and its name is not a method. Add `flags`, or use one of "
            f"{', '.join(METHOD_FLAGS)}."
        )
    _check_system_keys(config, system)
    shared_flags = config.flags | config.corpora[corpus_name].flags
    # In a search, the system's flags are shared too: among its settings.
    if setting_count > 1:
        shared_names = shared_flags.keys() | system.flags.keys()
    else:
        shared_names = shared_flags.keys() - system.flags.keys()

    for grid_values in _expand_grids(system.search):
        grid_flags = {name: parse_flag_value(value) for name, value in grid_values.items()}
        system_flags = method_flags | system.flags | grid_flags
        flags = merge_flags(BASELINE_FLAGS, shared_flags, system_flags)
        _check_training_flags(flags, system_flags)
        rate_flag = get_rate_flag(flags)
        if system.rates and (rate_flag is None or rate_flag in system_flags):
            raise InputError(
                "`rates` needs a method that has a rate, and no flag that sets it. Set `method`, "
                "or remove `rates` or the flag."
            )
        rate_grid: Grid = {}
        if rates and rate_flag and rate_flag not in system_flags:
            rate_grid[rate_flag] = list(map(str, rates))
        for rate_values in _expand_grids([rate_grid]):
            varied = grid_values | rate_values
            point_flags = merge_flags(flags, {name: (rate,) for name, rate in rate_values.items()})
            yield _SearchPoint(
                point_flags,
                varied,
                find_inapplicable_flags(point_flags, shared_names - varied.keys()),
                uses_shared_rates=bool(rate_values) and not system.rates,
            )


def _expand_grids(grids: list[Grid]) -> list[dict[str, str]]:
    """Return the Cartesian product of each grid's values, concatenated over `grids`."""
    return [
        dict(zip(grid, values, strict=True)) for grid in grids for values in product(*grid.values())
    ]


def _check_training_flags(flags: Flags, system_flags: Flags) -> None:
    """Raise `InputError` for a reserved flag, or a token rate without a token method."""
    for flag in _RESERVED_FLAGS.split():
        if flag in flags:
            raise InputError(f"Remove {flag}: the runner controls it.")
    if get_flag_value(flags, "--perturb-method") == NO_METHOD.name:
        for flag in RATE_FLAGS:
            if system_flags.get(flag) and flag.startswith("--perturb"):
                raise InputError(f"{flag} needs a `method`. Set one, or remove the flag.")


def _check_study_keys(config: StudyConfig, entries: Sequence[Entry], uses_rates: bool) -> None:
    """Raise `InputError` for a top-level key without effect on `entries`."""
    if config.rates and not uses_rates:
        raise InputError("No system takes its rate from the study's `rates`: remove that key.")
    if config.choose_by == "loss" and all(len(entry.settings) == 1 for entry in entries):
        raise InputError("`choose_by: loss` needs a system with several settings: remove it.")
    _reject_flags("decode", config.decode, ["--data", "--split"])


def _check_corpus_keys(corpus: CorpusConfig, metric_keys: Sequence[str]) -> None:
    """Raise `InputError` for a corpus's key without effect, or a flag that the runner overrides."""
    if corpus.tokenize and "bleu" not in metric_keys:
        raise InputError(f"`tokenize: {corpus.tokenize}` needs bleu among the `metrics`.")
    _reject_flags("prepare", corpus.prepare, ["--out", "--source-lang", "--target-lang"])
    _reject_flags("preprocessing", corpus.preprocessing, ["--data"])


def _check_system_keys(config: StudyConfig, system: SystemConfig) -> None:
    """Raise `InputError` for a system's `method` or flag that reaches none of its commands."""
    shared_names = set(config.flags).union(*(corpus.flags for corpus in config.corpora.values()))
    method_flags = METHOD_FLAGS.get(system.method or "", {})
    for name, values in system.flags.items():
        if method_flags.get(name, values) != values:
            raise InputError(f"Its {name} overrides `method: {system.method}`: remove one.")
        if all(name in grid for grid in system.search):
            raise InputError(f"Its `search` overrides its flag {name}: remove the flag.")
        if values is None and name not in shared_names:
            raise InputError(f"`{name}: false` removes no shared flag: check its spelling.")


def _reject_flags(key: str, args: Sequence[str], reserved_flags: Sequence[str]) -> None:
    for arg in args:
        if arg.partition("=")[0] in reserved_flags:
            raise InputError(f"Remove {arg} from `{key}`: the runner sets it.")
