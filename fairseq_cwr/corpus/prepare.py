"""Convert raw parallel text to a data-bin that records its preprocessing, and summarise it."""

import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
from tqdm import tqdm

from fairseq_cwr.atomic import create_directory_atomically
from fairseq_cwr.corpus import binary
from fairseq_cwr.corpus.checks.findings import Finding, check_corpus, format_findings
from fairseq_cwr.corpus.encoding import DatasetStatistics, Encoder
from fairseq_cwr.corpus.parallel import Pair
from fairseq_cwr.corpus.preprocessing import (
    PREPROCESSING_FILE,
    Codec,
    Preprocessing,
    PreprocessingConfig,
    WordCodec,
)
from fairseq_cwr.corpus.pretokenize import get_default_pretokenizer, normalize_whitespace
from fairseq_cwr.corpus.subword_training import (
    DEFAULT_VOCAB_SIZE,
    train_sentencepiece,
    train_subword_nmt,
    validate_user_symbol,
    validate_vocab_size,
)
from fairseq_cwr.corpus.subwords import load_subwords
from fairseq_cwr.errors import InputError
from fairseq_cwr.terminal import format_table
from fairseq_cwr.textfile import normalize_unicode, read_lines

#: The file name of each kind of subword model. The field is empty, or `.LANGUAGE`.
MODEL_FILES = {"sentencepiece": "spm{}.model", "subword-nmt": "bpe{}.codes"}

#: fairseq's default for --max-source-positions and --max-target-positions.
_MAX_POSITIONS = 1024
_MAX_LISTED_LINES = 10
#: The options that `vocab_from` excludes.
_VOCABULARY_OPTIONS = (
    *("vocab_size", "shrink_vocab", "separate_vocab", "subwords", "user_symbols"),
    *("lowercase", "pretokenizer"),
)


@dataclass(frozen=True)
class PrepareOptions:
    """The options of `prepare_parallel`."""

    source: str
    target: str
    #: Pieces for SentencePiece, merges for subword-nmt. None selects `DEFAULT_VOCAB_SIZE`, or
    #: the largest smaller size that fits the corpus.
    vocab_size: int | None = None
    separate_vocab: bool = False
    lowercase: bool = False
    #: None selects each language's default.
    pretokenizer: str | None = None
    subwords: str = "sentencepiece"
    #: Reduce a `vocab_size` that is too large for the corpus to the largest that fits.
    shrink_vocab: bool = False
    #: The names of the corpus checks that must not raise.
    allowed: Collection[str] = ()
    #: A data-bin or an export whose vocabulary and preprocessing are used instead of new ones.
    vocab_from: Path | None = None
    #: Tags that become single pieces, which noise never selects or draws.
    user_symbols: Sequence[str] = ()

    def __post_init__(self) -> None:
        for language in self.languages:
            if not re.fullmatch(r"[\w-]+", language):
                raise InputError(f"{language!r} is not a language code such as de or zh-CN.")
        if self.source == self.target:
            raise InputError(f"Source and target are both {self.source!r}: they must differ.")
        if self.vocab_size is not None:
            validate_vocab_size(self.vocab_size)
        for name in _VOCABULARY_OPTIONS if self.vocab_from else ():
            if (getattr(self, name) or None) != (getattr(PrepareOptions, name) or None):
                raise InputError(
                    f"--vocab-from {self.vocab_from} determines the vocabulary and the "
                    f"preprocessing: remove --{name.replace('_', '-')}."
                )
        for symbol in self.user_symbols:
            validate_user_symbol(symbol)
        if self.user_symbols and self.subwords != "sentencepiece":
            raise InputError(
                f"--user-symbols needs --subwords sentencepiece, not {self.subwords}: remove one "
                "of the two flags."
            )
        if self.subwords not in MODEL_FILES:
            raise InputError(
                f"Unknown subwords {self.subwords!r}: choose from {', '.join(MODEL_FILES)}."
            )
        if self.shrink_vocab and self.subwords != "sentencepiece":
            raise InputError(
                f"--shrink-vocab has no effect with --subwords {self.subwords}, which always stops "
                "when no merge is left: remove the flag."
            )

    @property
    def languages(self) -> tuple[str, str]:
        """The source and the target language."""
        return self.source, self.target

    def build_config(self, language: str) -> PreprocessingConfig:
        """Return the preprocessing that these options select for `language`."""
        return PreprocessingConfig(
            self.pretokenizer or get_default_pretokenizer(language),
            self.lowercase,
            self.subwords,
            MODEL_FILES[self.subwords].format(f".{language}" if self.separate_vocab else ""),
            normalize=True,
            user_symbols=" ".join(dict.fromkeys(self.user_symbols)) or None,
        )


@dataclass(frozen=True)
class SideSummary:
    """The statistics of one language of one split."""

    split: str
    language: str
    line_count: int
    blank_line_count: int
    token_count: int
    unknown_token_count: int
    #: The 1-based numbers of the lines that exceed fairseq's default position limit.
    overlong_line_numbers: tuple[int, ...]
    #: BLEU of the text, encoded and decoded again, against itself. None for training text.
    bleu_ceiling: float | None


@dataclass(frozen=True)
class PrepareReport:
    """The result of `prepare_parallel`."""

    sides: list[SideSummary]
    findings: list[Finding]
    #: The number of pieces in each language's dictionary.
    vocabulary_sizes: dict[str, int]
    is_lowercased: bool


def prepare_parallel(
    splits: Mapping[str, Iterable[Pair]], options: PrepareOptions, output_directory: Path
) -> PrepareReport:
    """Write a data-bin atomically from the sentence pairs of each split.

    The subword model is trained on the split "train", unless `options.vocab_from` is set. The raw
    text of every other split is kept as `output_directory/SPLIT.LANGUAGE`. Raise `InputError` if
    the corpus fails `check_corpus`.
    """
    is_separate = options.separate_vocab or options.vocab_from
    language_groups: list[Sequence[str]] = (
        [[options.source], [options.target]] if is_separate else [options.languages]
    )
    with (
        create_directory_atomically(output_directory) as directory,
        tempfile.TemporaryDirectory(dir=directory) as temp_directory,
    ):
        builder = _DataBinBuilder(options, directory, Path(temp_directory))
        # Train is the largest split, so reading it last reports errors in the others sooner.
        for split in sorted(splits, key=lambda split: split == "train"):
            builder.pretokenize_split(split, splits[split])
        pretokenized = {split: builder.iter_pairs(split) for split in splits}
        findings = check_corpus(pretokenized, options.languages, options.allowed)
        summaries = [
            summary
            for languages in language_groups
            for summary in builder.binarize_languages(list(splits), languages)
        ]
        Preprocessing(directory, builder.configs).write()
    summaries.sort(key=lambda summary: list(splits).index(summary.split))
    is_lowercased = any(config.lowercase for config in builder.configs.values())
    return PrepareReport(summaries, findings, builder.vocabulary_sizes, is_lowercased)


def format_report(report: PrepareReport) -> str:
    """Return the summary table and the warnings of `report`, without a final newline."""
    header = ["", "", "lines", "blank", "tokens", "unknown", "BLEU ceiling"]
    rows = [
        [
            side.split,
            side.language,
            f"{side.line_count:,}",
            f"{side.blank_line_count:,}",
            f"{side.token_count:,}",
            f"{side.unknown_token_count / max(side.token_count, 1):.2%}",
            "" if side.bleu_ceiling is None else f"{side.bleu_ceiling:.1f}",
        ]
        for side in report.sides
    ]
    case_note = ", ignoring case" if report.is_lowercased else ""
    sizes = ", ".join(f"{size:,} for {name}" for name, size in report.vocabulary_sizes.items())
    sections = [
        format_table(header, rows, left_columns=2).removesuffix("\n"),
        f"The ceiling is the score of the text, encoded and decoded, against itself{case_note}.",
        f"Pieces in the dictionaries: {sizes}.",
        format_findings(report.findings),
        *(_format_overlong_lines(side) for side in report.sides if side.overlong_line_numbers),
    ]
    return "\n".join(filter(None, sections))


class _DataBinBuilder:
    """The stages of `prepare_parallel`. Pretokenised text is spooled to `temp_directory`."""

    def __init__(self, options: PrepareOptions, directory: Path, temp_directory: Path) -> None:
        self.options = options
        self.directory = directory
        self.temp_directory = temp_directory
        if options.vocab_from:
            self.configs = _copy_vocabulary(options.vocab_from, options.languages, directory)
        else:
            self.configs = {name: options.build_config(name) for name in options.languages}
        self.codecs = {name: WordCodec(config, name) for name, config in self.configs.items()}
        self.pair_counts: dict[str, int] = {}
        self.vocabulary_sizes: dict[str, int] = {}

    def pretokenize_split(self, split: str, pairs: Iterable[Pair]) -> None:
        """Spool the pretokenised text of `split`, and keep its raw text unless it is train."""
        with ExitStack() as stack:
            outputs = []
            for side, (language, codec) in enumerate(self.codecs.items()):
                converters = {self.temp_directory: codec.split_words}
                if split != "train":
                    converters[self.directory] = _normalize_reference
                for directory, convert in converters.items():
                    path = directory / f"{split}.{language}"
                    stream = stack.enter_context(path.open("w", encoding="utf-8", newline="\n"))
                    outputs.append((side, convert, stream))
            line_number = 0
            for line_number, pair in enumerate(_show_progress(pairs, f"reading {split}"), start=1):
                for side, convert, stream in outputs:
                    try:
                        stream.write(convert(pair[side]) + "\n")
                    except InputError as error:
                        name = f"{split}.{self.options.languages[side]}"
                        raise InputError(f"{name}, line {line_number}: {error}") from None
        if not line_number:
            raise InputError(f"The {split} split has no sentence pairs.")
        self.pair_counts[split] = line_number
        for language in self.options.languages:
            if split == "train" and not any(self._iter_lines(split, language)):
                raise InputError(f"Every line of the {language} training text is blank.")

    def iter_pairs(self, split: str) -> Iterator[Pair]:
        """Return an iterator over the pretokenised pairs of `split`."""
        source, target = (self._iter_lines(split, language) for language in self.options.languages)
        return zip(source, target, strict=True)

    def binarize_languages(
        self, splits: Sequence[str], languages: Sequence[str]
    ) -> Iterator[SideSummary]:
        """Train or load one vocabulary for `languages`, and encode their side of every split."""
        is_copied = self.options.vocab_from is not None
        encoder = self._load_encoder(languages[0]) if is_copied else self._train_encoder(languages)
        piece_counts = np.zeros(len(encoder.pieces), np.int64)
        for split in splits:
            for language in languages:
                name = f"{split}.{self.options.source}-{self.options.target}.{language}"
                lines = self._iter_lines(split, language)
                statistics = encoder.write_dataset(
                    _show_progress(lines, name, self.pair_counts[split]), self.directory / name
                )
                if split == "train":
                    piece_counts += statistics.piece_counts
                    bleu_ceiling = None
                else:
                    bleu_ceiling = self._compute_bleu_ceiling(split, language, encoder)
                yield _summarize_side(split, language, statistics, bleu_ceiling)
        for language in languages:
            if not is_copied:
                path = self.directory / f"dict.{language}.txt"
                binary.write_dictionary(path, encoder.pieces, piece_counts)
            self.vocabulary_sizes[language] = len(encoder.pieces)

    def _load_encoder(self, language: str) -> Encoder:
        subwords = Codec(self.configs[language], language, self.directory).subwords
        return Encoder(subwords, binary.read_dictionary(self.directory / f"dict.{language}.txt"))

    def _train_encoder(self, languages: Sequence[str]) -> Encoder:
        options, config = self.options, self.configs[languages[0]]
        model_path = self.directory / str(config.model)
        vocab_size = options.vocab_size or DEFAULT_VOCAB_SIZE
        line_count = self.pair_counts["train"] * len(languages)

        def iter_lines() -> Iterator[str]:
            return chain.from_iterable(self._iter_lines("train", name) for name in languages)

        with tqdm(bar_format=f"training {model_path.name}", leave=False, disable=None):
            if options.subwords == "sentencepiece":
                pieces = train_sentencepiece(
                    iter_lines,
                    line_count,
                    vocab_size,
                    model_path,
                    shrink=options.shrink_vocab or options.vocab_size is None,
                    user_symbols=(config.user_symbols or "").split(),
                )
            else:
                pieces = train_subword_nmt(iter_lines(), vocab_size, model_path)
        return Encoder(load_subwords(options.subwords, model_path), pieces)

    def _compute_bleu_ceiling(self, split: str, language: str, encoder: Encoder) -> float:
        sentences = encoder.encode_lines(list(self._iter_lines(split, language))).tolist()
        decoded = [self.codecs[language].join_words(encoder.decode_ids(ids)) for ids in sentences]
        references = read_lines(self.directory / f"{split}.{language}")
        return _compute_bleu(decoded, references, language, self.configs[language].lowercase)

    def _iter_lines(self, split: str, language: str) -> Iterator[str]:
        """Yield the pretokenised lines of one side of `split`."""
        path = self.temp_directory / f"{split}.{language}"
        with path.open(encoding="utf-8", newline="\n") as stream:
            yield from (line[:-1] for line in stream)


def _copy_vocabulary(
    source_directory: Path, languages: tuple[str, str], directory: Path
) -> dict[str, PreprocessingConfig]:
    """Copy the dictionaries and the subword models of a data-bin or an export to `directory`."""
    preprocessing = Preprocessing.read(source_directory)
    if preprocessing is None:
        raise InputError(
            f"--vocab-from {source_directory} has no {PREPROCESSING_FILE}: pass a directory that "
            "`fairseq-cwr prepare` or `fairseq-cwr export` wrote."
        )
    configs = {}
    for language in languages:
        preprocessing.load_codec(language)  # Rejects an unknown language or an invalid model.
        configs[language] = preprocessing.languages[language]
        name = f"dict.{language}.txt"
        shutil.copyfile(source_directory / name, directory / name)
    is_joint = len({config.model for config in configs.values()}) == 1
    for language, config in configs.items():
        if config.model:
            name = MODEL_FILES[config.subwords].format("" if is_joint else f".{language}")
            shutil.copyfile(source_directory / config.model, directory / name)
            configs[language] = replace(config, model=name)
    return configs


def _normalize_reference(line: str) -> str:
    """Return `line` in NFC, without the CR or U+2028 that other tools read as a line break."""
    return " ".join(normalize_unicode(line).splitlines())


def _show_progress[Item](
    items: Iterable[Item], label: str, total: int | None = None
) -> Iterable[Item]:
    return tqdm(items, label, total, leave=False, unit=" lines", delay=0.5, disable=None)


def _summarize_side(
    split: str, language: str, statistics: DatasetStatistics, bleu_ceiling: float | None
) -> SideSummary:
    lengths = statistics.lengths
    return SideSummary(
        split,
        language,
        line_count=len(lengths),
        blank_line_count=int(np.sum(lengths == 1)),
        token_count=int(np.sum(lengths - 1)),
        unknown_token_count=int(statistics.piece_counts[binary.UNK]),
        overlong_line_numbers=tuple((np.flatnonzero(lengths > _MAX_POSITIONS) + 1).tolist()),
        bleu_ceiling=bleu_ceiling,
    )


def _compute_bleu(
    hypotheses: list[str], references: Sequence[str], language: str, lowercase: bool
) -> float:
    """Return the BLEU of `hypotheses`, with the tokeniser that `compare` would choose."""
    if lowercase:  # User symbols keep their case in the hypotheses.
        hypotheses, references = list(map(str.lower, hypotheses)), list(map(str.lower, references))
    references = list(map(normalize_whitespace, references))
    if hypotheses == references:
        return 100.0  # Importing and running sacreBLEU would take a third of the command's time.
    from fairseq_cwr.scoring.inputs import get_sample_slice
    from fairseq_cwr.scoring.metrics import METRICS
    from fairseq_cwr.scoring.segment_statistics import build_scorer
    from fairseq_cwr.scoring.text_settings import choose_settings

    sample = references[get_sample_slice(len(references))]
    settings, _ = choose_settings(sample, f"source-{language}", None, lowercase)
    scorer = build_scorer(METRICS["bleu"], settings)
    return float(scorer.corpus_score(hypotheses, [references]).score)


def _format_overlong_lines(side: SideSummary) -> str:
    numbers = side.overlong_line_numbers
    listing = ", ".join(map(str, numbers[:_MAX_LISTED_LINES]))
    if len(numbers) > _MAX_LISTED_LINES:
        listing += ", ..."
    return (
        f"{side.split}.{side.language}: {len(numbers)} over-long (line {listing}), kept; fairseq "
        f"accepts {_MAX_POSITIONS} tokens unless --max-source-positions and "
        "--max-target-positions are raised."
    )
