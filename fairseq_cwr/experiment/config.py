"""Define the schema of a study's config file, and read it."""

import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    model_validator,
)
from submitit import SlurmExecutor

from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment import flags
from fairseq_cwr.experiment.robustness.conditions import Condition, list_conditions
from fairseq_cwr.experiment.yamlfile import read_yaml

Item = TypeVar("Item")
#: The wildcard key in a mapping from corpus names to rates.
ANY_CORPUS = "*"


def _ensure_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _reject_duplicates[Item](values: list[Item]) -> list[Item]:
    seen = set()
    for value in values:
        if (normalized := flags.normalize_number(str(value))) in seen:
            raise ValueError(f"duplicate value {value!r}; remove one")
        seen.add(normalized)
    return values


def _reject_unknown_keys(keys: Iterable[object], valid_keys: Collection[str]) -> None:
    for key in keys:
        if key not in valid_keys:
            suggestions = difflib.get_close_matches(str(key), valid_keys, n=1)
            raise ValueError(
                f"unknown key {key!r}; use {', '.join(suggestions or sorted(valid_keys))}"
            )


def _expand_rates(rates: object) -> object:
    """Convert rates that name no corpus to a mapping with the wildcard key."""
    return rates if isinstance(rates, Mapping) else {ANY_CORPUS: rates}


def _expand_system(system: object) -> object:
    """Convert the short forms of a system, null or a string of flags, to a mapping."""
    return {"flags": system} if isinstance(system, str) else {} if system is None else system


def _expand_system_list(systems: object) -> object:
    """Convert a list of system names to a mapping."""
    is_list = isinstance(systems, Sequence) and not isinstance(systems, str)
    return dict.fromkeys(_reject_duplicates(flags.split_args(systems))) if is_list else systems


def _expand_switch(section: object) -> object:
    """Convert `true` to a section with its defaults, and `false` to None."""
    return {"true": {}, "false": None}.get(str(section).lower(), section)


#: A non-empty list without duplicates. A scalar is read as a list of one item.
UniqueList = Annotated[
    list[Item],
    Field(min_length=1),
    BeforeValidator(_ensure_list),
    AfterValidator(_reject_duplicates),
]
ParsedFlags = Annotated[flags.Flags, BeforeValidator(flags.parse_flags)]
Args = Annotated[list[str], BeforeValidator(flags.split_args)]
ExpandedPath = Annotated[str, AfterValidator(lambda path: str(Path(path).expanduser()))]
Seeds = UniqueList[Annotated[int, Field(ge=0, lt=2**31)]]
Rates = Annotated[dict[str, UniqueList[float]], BeforeValidator(_expand_rates)]
Grid = dict[Annotated[str, AfterValidator(flags.validate_flag_name)], UniqueList[str]]
Task = Literal["translation", "classification"]
KeptCheckpoints = Literal["none", "last", "all"]


class ConfigSection(BaseModel):
    """A mapping in the config file. An unknown key is an error that suggests a valid one."""

    model_config = ConfigDict(allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            raise ValueError(f"expected a mapping with keys such as {next(iter(cls.model_fields))}")
        _reject_unknown_keys(values, cls.model_fields)
        return values


class CorpusConfig(ConfigSection):
    """An item of `corpora`.

    Attributes:
        source: The source language. With `data`, it and `target` can select the reverse direction.
        target: The target language.
        train: The file prefix of raw parallel text, as for `prepare`.
        valid: The prefix of the raw validation text. Also needed with another tool's data-bin.
        test: Likewise, and optional. Without it, the report has validation scores.
        first: Train on this many pairs from the start of `train`.
        prepare: Further flags of `prepare`, or all flags of `prepare-labelled` except --out.
            With --lowercase, translations are scored case-insensitively.
        data: An existing data-bin, instead of `train`.
        preprocessing: For another tool's data-bin, flags of `translate` such as `--bpe-codes code`.
        flags: Overrides the study's `flags`.
        metrics: Overrides the study's `metrics`.
        tokenize: sacrebleu's tokeniser for BLEU. The default depends on the references' script.
    """

    source: str | None = None
    target: str | None = None
    train: ExpandedPath | None = None
    valid: ExpandedPath | None = None
    test: ExpandedPath | None = None
    first: PositiveInt | None = None
    prepare: Args = []
    data: ExpandedPath | None = None
    preprocessing: Args = []
    flags: ParsedFlags = {}
    metrics: UniqueList[str] | None = None
    tokenize: str | None = None


class SystemConfig(ConfigSection):
    """An item of `systems`.

    `NAME: FLAGS` is short for `NAME: {flags: FLAGS}`, and `systems` may be a list of methods.

    Attributes:
        method: One value of --perturb-method or --embed-noise; a chain belongs in `flags`. The
            default is the system's name if that is a method, ignoring case, and otherwise "none".
        rates: A list, or one per corpus, as in `{de-en: 0.4, en-de: [0.1, 0.2]}`. It sets the
            method's rate flag, such as --perturb-rate or --perturb-alpha; in a chain, the second
            method's.
        search: A grid such as `{--dropout: [0.1, 0.3], --fp16: [true, false]}`, or a list of grids.
            Each combination is trained with each rate.
        flags: Overrides the flags of the study and the corpus.
        seeds: Overrides the study's `seeds`.
        test: Overrides the study's `test`.
    """

    method: str | None = None
    rates: Rates | None = None
    search: Annotated[list[Grid], Field(min_length=1), BeforeValidator(_ensure_list)] = [{}]
    flags: ParsedFlags = {}
    seeds: Seeds | None = None
    test: bool | None = None


class ResourceConfig(ConfigSection):
    """The `resources` section.

    `jobs` defaults to what fits the visible GPUs, or else the cores, and to 100 on Slurm. `threads`
    affects the last digits of CPU results. Slurm's `time` is in minutes, and defaults to one day.
    submitit ignores SIGTERM, so a cancelled job ends only after the cluster's `KillWait`.
    """

    #: The maximum number of concurrent runs.
    jobs: PositiveInt | None = None
    #: The number of data-parallel processes per run. Each gets one GPU, if there are GPUs.
    processes: PositiveInt = 1
    threads: PositiveInt = 1
    #: sbatch options, by their submitit names. None selects the local machine.
    slurm: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _check_slurm_options(self) -> Self:
        options = self.slurm or {}
        valid_keys = SlurmExecutor._valid_parameters()  # noqa: SLF001
        # A run is one task on one node, and starts its other ranks itself.
        _reject_unknown_keys(options, valid_keys - {"nodes", "ntasks_per_node"})
        if not str(options.get("time", 0)).isdecimal():
            raise ValueError(f"Slurm's `time` must be a number of minutes, got {options['time']}")
        return self


class RobustnessConfig(ConfigSection):
    """The `robustness` section, whose keys are options of the `robustness` command."""

    corruptions: UniqueList[str] | None = None
    rates: UniqueList[float] | None = None
    seed: int = 1

    @property
    def conditions(self) -> list[Condition]:
        """Each corruption at each of its rates."""
        return list_conditions(self.corruptions, self.rates)

    @model_validator(mode="after")
    def _check_conditions(self) -> Self:
        list_conditions(self.corruptions, self.rates)
        return self


class StudyConfig(ConfigSection):
    """The top level of the config file. docs/experiments.md describes the keys.

    Flags are an unabbreviated command line, or a mapping in which `false` removes a shared flag:
    `{--share-all-embeddings: false}`. A noise flag reaches only the systems and settings that use
    it. The runner reserves --seed, --save-dir, --task, --valid-subset and the flags for resuming.

    The study's `rates` override a rate in its `flags`. `metrics` defaults to BLEU, or to accuracy
    and macro-F1. The best checkpoint has the lowest validation loss, unless `flags` has
    --best-checkpoint-metric. `keep_checkpoints: last` keeps the best, last and averaged
    checkpoints, and `all` every epoch's. It is not retroactive, and a diverged run keeps its own.
    """

    corpora: Annotated[dict[str, CorpusConfig], Field(min_length=1)]
    systems: Annotated[
        dict[str, Annotated[SystemConfig, BeforeValidator(_expand_system)]],
        Field(min_length=1),
        BeforeValidator(_expand_system_list),
    ]
    title: str | None = None
    task: Task = "translation"
    baseline: str | None = None
    flags: ParsedFlags = {}
    rates: Rates | None = None
    seeds: Seeds = [1]
    metrics: UniqueList[str] | None = None
    choose_by: Literal["score", "loss"] = "score"
    test: bool = True
    average: PositiveInt | None = None
    keep_checkpoints: KeptCheckpoints = "none"
    decode: Args = []
    force_scoring: bool = False
    robustness: Annotated[RobustnessConfig | None, BeforeValidator(_expand_switch)] = None
    resources: ResourceConfig = ResourceConfig()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.baseline not in (None, *self.systems):
            raise ValueError(
                f"unknown `baseline` {self.baseline!r}; use one of {', '.join(self.systems)}"
            )
        for key in ("average", "force_scoring", "robustness"):
            if getattr(self, key) and self.task != "translation":
                raise ValueError(f"`{key}` requires `task: translation`, got {self.task}")
        expected = set(self.corpora)
        for rates in (self.rates, *(system.rates for system in self.systems.values())):
            if rates is None:
                continue
            actual = set(rates) - {ANY_CORPUS}
            if not (actual <= expected if ANY_CORPUS in rates else actual == expected):
                raise ValueError(
                    f"the keys of `rates` must be the corpus names {', '.join(self.corpora)}; "
                    f"got {', '.join(rates) or 'none'}"
                )
        return self


def read_config(path: Path) -> StudyConfig:
    """Read and validate a config file. Raise `InputError` for its first invalid key."""
    try:
        return StudyConfig.model_validate(read_yaml(path))
    except ValidationError as error:
        details = error.errors()[0]
        key = ".".join(str(part) for part in details["loc"] if part not in (ANY_CORPUS, "[key]"))
        reason = details["msg"].removeprefix("Value error, ").rstrip(".")
        if details["type"].endswith("_parsing"):
            reason = f"cannot parse {details['input']!r} ({reason.split(',')[0].lower()})"
        raise InputError(f"{path}{key and f', {key}'}: {reason}.") from None


@contextmanager
def prefix_errors(section: str) -> Iterator[None]:
    """Prefix an `InputError` from the block with the config `section` that caused it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{section}: {error}") from None
