"""Define a fully expanded study, as stored in `study.json`.

A study's directory also has `data/KEY/` (a data-bin and its references), `runs/KEY-seedN/` (the
files of a `Run`), `jobs/` (submitit's files, including the logs of jobs that failed to start) and
`report/`. A run's key is a checksum of its data, its flags, `average` and `processes`.

A study of format 1 keeps its runs and scores, and its tokeniser (MeCab, or 13a on an unspaced
script) until the corpus sets `tokenize`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from fairseq_cwr.atomic import write_text_atomically
from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment.checksums import compute_key
from fairseq_cwr.experiment.config import KeptCheckpoints, RobustnessConfig, Task
from fairseq_cwr.experiment.flags import Flags
from fairseq_cwr.scoring import Comparison, compare
from fairseq_cwr.scoring.inputs import Document, Sources
from fairseq_cwr.scoring.text_settings import TextSettings, choose_settings
from fairseq_cwr.textfile import read_lines
from fairseq_cwr.versioned_json import read_versioned_json

STUDY_FILE = "study.json"
#: Format 2 added `keep_checkpoints` and `pinned_tokenizer`, and changed the default tokenisers.
FORMAT_VERSION = 2


class Corpus(BaseModel):
    """A corpus: its keys, its preprocessing and its scoring options."""

    #: The name of its directory under data/.
    key: str
    #: A hash of every input of training.
    training_key: str
    #: A hash of the text to decode and of the decoding flags.
    decoding_key: str
    #: The user's data-bin, if the study does not prepare one.
    data: str | None
    source: str | None
    target: str | None
    prepare: list[str]
    preprocessing: list[str]
    metrics: list[str]
    tokenize: str | None
    lowercase: bool
    #: The default tokeniser of format 1, if runs were scored with it and the current one differs.
    pinned_tokenizer: str | None = None

    @property
    def scores_file_name(self) -> str:
        """The name of each run's file of validation scores."""
        key = compute_key(self.decoding_key, self.metrics, self.tokenize, self.lowercase)
        return f"valid.{key}.json"

    def choose_settings(self, reference: Document) -> TextSettings:
        """Return the settings with which outputs are scored against `reference`."""
        return choose_settings(reference.sample, **self._get_text_options())[0]

    def compare_systems(
        self, systems: Mapping[str, Sources], reference: Path, **options: Any
    ) -> Comparison:
        """Call `scoring.compare` with this corpus's metrics and text settings, and `options`."""
        return compare(
            systems,
            reference,
            metrics=self.metrics,
            # `check_scoring` has validated the pipeline. Any remaining defect is model output.
            force=True,
            **self._get_text_options(),
            **options,
        )

    def _get_text_options(self) -> dict[str, Any]:
        tokenizer = self.tokenize or self.pinned_tokenizer
        return {
            "language": self.target and f"source-{self.target}",
            "tokenize": tokenizer if "bleu" in self.metrics else None,
            "lowercase": self.lowercase,
        }


class Setting(BaseModel):
    """One point of a search: the complete training flags."""

    #: With a seed, the name of a directory under runs/.
    key: str
    flags: Flags
    #: The values of the searched flags and of the rate.
    varied: dict[str, str]

    def __str__(self) -> str:
        return " ".join(f"{name} {value}" for name, value in self.varied.items())


class Entry(BaseModel):
    """One system on one corpus: a cell of the results table."""

    corpus: str
    system: str
    settings: list[Setting]
    #: The search uses the first seed.
    seeds: list[int]
    test: bool


class Study(BaseModel):
    """All corpora and entries of a study, and the layout of its output directory."""

    directory: Path = Field(exclude=True)
    format: int = FORMAT_VERSION
    title: str
    task: Task
    #: The directory against which relative paths in flags are resolved.
    root: Path
    baseline: str
    choose_by: Literal["score", "loss"]
    average: int | None
    keep_checkpoints: KeptCheckpoints = "none"
    processes: int
    decode: list[str]
    robustness: RobustnessConfig | None = None
    corpora: dict[str, Corpus]
    entries: list[Entry]

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read the study in `directory`, which may have any format up to `FORMAT_VERSION`."""
        path = directory / STUDY_FILE
        if not path.exists():
            raise InputError(
                f"{directory} has no {STUDY_FILE}. Pass the --out directory of an experiment."
            )
        study = read_versioned_json(
            path,
            FORMAT_VERSION,
            lambda version, fields: cls(directory=directory.resolve(), format=version, **fields),
            fix="delete it and start the study again",
        )
        if study.format == 1:
            for corpus in study.corpora.values():
                corpus.pinned_tokenizer = _find_format_1_tokenizer(study, corpus)
        return study

    def write(self) -> None:
        """Write `study.json` atomically."""
        write_record(self.directory / STUDY_FILE, self)

    @property
    def systems(self) -> list[str]:
        """The system names, in the order of the config."""
        return list(dict.fromkeys(entry.system for entry in self.entries))

    def get_data_directory(self, corpus: Corpus) -> Path:
        """Return the directory of the source text, the references and any prepared data-bin."""
        return self.directory / "data" / corpus.key

    def get_data_bin(self, corpus: Corpus) -> str:
        """Return fairseq's `data` argument, in which `os.pathsep` separates shards."""
        return corpus.data or str(self.get_data_directory(corpus))

    def get_source_path(self, corpus: Corpus, split: str) -> Path:
        """Return the path of the raw source text of `split` of a translation corpus."""
        return self.get_data_directory(corpus) / f"{split}.{corpus.source}"

    def get_reference_path(self, corpus: Corpus, split: str) -> Path:
        """Return the path of the reference translations or gold labels of `split`."""
        return self.get_data_directory(corpus) / f"{split}.{corpus.target or 'labels'}"

    def has_test(self, corpus: Corpus) -> bool:
        """Return whether `corpus` has a test set. For classification it may be unlabelled."""
        directory = self.get_data_directory(corpus) if corpus.target else self.get_data_bin(corpus)
        has_reference = self.get_reference_path(corpus, "test").exists()
        return has_reference or any(Path(directory).glob("test.*"))


def write_record(path: Path, record: BaseModel) -> None:
    """Write `record` to `path` as JSON, atomically."""
    write_text_atomically(path, record.model_dump_json(indent=1) + "\n")


def _find_format_1_tokenizer(study: Study, corpus: Corpus) -> str | None:
    """Return the default tokeniser that scored the corpus's runs, unless it is the current one."""
    path = study.get_reference_path(corpus, "valid")
    is_scored = any(study.directory.glob(f"runs/*/{corpus.scores_file_name}"))
    if not (corpus.target and corpus.tokenize is None and is_scored and path.exists()):
        return None
    script = corpus.choose_settings(Document(path.name, read_lines(path))).script
    korean_tokenizer = "13a" if corpus.target.startswith("kor") else "ko-mecab"
    return {"ja": "ja-mecab", "ko": korean_tokenizer, "other": "13a"}.get(script or "")
