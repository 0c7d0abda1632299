"""Convert labelled examples to a data-bin that records its preprocessing, and summarise it."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched, chain
from pathlib import Path

import numpy as np

from fairseq_cwr.atomic import create_directory_atomically
from fairseq_cwr.corpus import binary
from fairseq_cwr.corpus.encoding import LINES_PER_BLOCK
from fairseq_cwr.corpus.labelled.data import (
    CLASSES_FILE,
    SENTENCEPIECE_FILE,
    TOKENIZER_DIRECTORY,
    LabelledData,
    Metadata,
)
from fairseq_cwr.corpus.labelled.examples import Example, LabelledSplits
from fairseq_cwr.corpus.labelled.validation import count_overlap, find_classes
from fairseq_cwr.corpus.pretokenize import get_default_pretokenizer
from fairseq_cwr.corpus.splits import SPLITS, assign_stratified_splits
from fairseq_cwr.corpus.subword_training import (
    DEFAULT_VOCAB_SIZE,
    train_sentencepiece,
    validate_vocab_size,
)
from fairseq_cwr.errors import InputError
from fairseq_cwr.hf_models import load_pretrained
from fairseq_cwr.languages import get_base_language
from fairseq_cwr.terminal import format_table
from fairseq_cwr.textfile import write_lines

DEFAULT_MAX_LENGTH = 512

_MIN_MAX_LENGTH = 4
_MAX_LISTED_CLASSES = 20
_OVERLAP_TITLE = "texts also in train"


@dataclass(frozen=True)
class LabelledOptions:
    """The options of `prepare_labelled`. None selects the default for the language or model."""

    pretrained: str | None = None
    vocab_size: int | None = None
    language: str = "en"
    pretokenizer: str | None = None
    lowercase: bool = False
    max_length: int | None = None
    seed: int = 1
    keep_lone_labels: bool = False
    allow_overlap: bool = False

    def __post_init__(self) -> None:
        if self.pretrained and (self.vocab_size or self.pretokenizer or self.lowercase):
            raise InputError(
                f"--pretrained {self.pretrained} has its own tokenizer: remove --vocab-size, "
                "--pretokenizer and --lowercase."
            )
        if self.vocab_size is not None:
            validate_vocab_size(self.vocab_size)
        if self.max_length is not None and self.max_length < _MIN_MAX_LENGTH:
            raise InputError(
                f"--max-length must be at least {_MIN_MAX_LENGTH}, not {self.max_length}."
            )


@dataclass(frozen=True)
class SplitSummary:
    """The statistics of one labelled split."""

    split: str
    text_count: int
    blank_count: int
    token_count: int
    #: Texts of exactly `max_length` tokens, nearly all of which were truncated.
    truncated_count: int
    #: Texts that are also in the training split.
    overlap_count: int
    #: Empty for a split without labels.
    label_counts: Counter[str]


def prepare_labelled(
    splits: LabelledSplits, options: LabelledOptions, output_directory: Path
) -> list[SplitSummary]:
    """Write a labelled data-bin atomically. See `hold_out_examples` for missing splits."""
    classes = find_classes(splits, options.keep_lone_labels)
    if not any(example.text for example in splits["train"]):
        raise InputError("Every training text is blank: check --text-column.")
    splits = hold_out_examples(splits, options.seed)
    overlap_counts = count_overlap(splits, options.allow_overlap)
    with create_directory_atomically(output_directory) as directory:
        if options.pretrained:
            metadata = _copy_tokenizer(options.pretrained, options.max_length, directory)
        else:
            metadata = _train_tokenizer(splits, options, directory)
        metadata.write(directory)
        label_counts = Counter(example.label for example in splits["train"])
        entries = [*binary.SPECIALS, *classes]
        entry_counts = np.array([label_counts[entry] for entry in entries])
        binary.write_dictionary(directory / CLASSES_FILE, entries, entry_counts)
        data = LabelledData(directory)
        return [
            _write_split(data, split, splits[split], overlap_counts.get(split, 0))
            for split in SPLITS
            if split in splits
        ]


def hold_out_examples(splits: LabelledSplits, seed: int) -> LabelledSplits:
    """If valid is missing, move a stratified tenth of train to each missing split.

    Examples keep their order.
    """
    if "valid" in splits:
        return splits
    examples = splits["train"]
    texts, labels = [example.text for example in examples], [example.label for example in examples]
    assignments = assign_stratified_splits(texts, labels, splits.keys(), seed)
    return splits | {
        split: [example for row, example in enumerate(examples) if assignments[row] == split]
        for split in SPLITS
        if split in assignments
    }


def format_summaries(summaries: Sequence[SplitSummary]) -> str:
    """Return a table with a column for each split, train first, without a final newline."""
    classes = [label for label, _ in summaries[0].label_counts.most_common()]
    counts_by_title = {
        "texts": [summary.text_count for summary in summaries],
        "tokens": [summary.token_count for summary in summaries],
        "blank texts, kept": [summary.blank_count for summary in summaries],
        "texts truncated to --max-length": [summary.truncated_count for summary in summaries],
        _OVERLAP_TITLE: [summary.overlap_count for summary in summaries],
        "texts without a label": [
            summary.text_count - summary.label_counts.total() for summary in summaries
        ],
        **{
            f"label {label}": [summary.label_counts[label] for summary in summaries]
            for label in classes[:_MAX_LISTED_CLASSES]
        },
    }
    rows = [
        [title, *(f"{count:,}" for count in counts)]
        for title, counts in counts_by_title.items()
        if any(counts) or title == _OVERLAP_TITLE
    ]
    table = format_table(["", *(summary.split for summary in summaries)], rows)
    if len(classes) > _MAX_LISTED_CLASSES:
        return f"{table}... and {len(classes) - _MAX_LISTED_CLASSES} rarer labels"
    return table.removesuffix("\n")


def _copy_tokenizer(name: str, max_length: int | None, directory: Path) -> Metadata:
    """Save the tokenizer of the pretrained model `name` in `directory`."""
    tokenizer = load_pretrained("AutoTokenizer", name)
    max_positions = getattr(load_pretrained("AutoConfig", name), "max_position_embeddings", 0)
    limit = min(tokenizer.model_max_length, max_positions if max_positions > 0 else sys.maxsize)
    if max_length and max_length > limit:
        raise InputError(f"--max-length must be at most {limit} for {name}, not {max_length}.")
    tokenizer.save_pretrained(directory / TOKENIZER_DIRECTORY)
    # Training may run in another working directory.
    resolved_name = str(Path(name).resolve()) if Path(name).is_dir() else name
    return Metadata(max_length or min(limit, DEFAULT_MAX_LENGTH), resolved_name)


def _train_tokenizer(splits: LabelledSplits, options: LabelledOptions, directory: Path) -> Metadata:
    """Train a SentencePiece model on the training texts, and save it in `directory`."""
    is_japanese = get_base_language(options.language) == "ja"
    default_pretokenizer = "mecab" if is_japanese else get_default_pretokenizer(options.language)
    metadata = Metadata(
        options.max_length or DEFAULT_MAX_LENGTH,
        language=options.language,
        pretokenizer=options.pretokenizer or default_pretokenizer,
        lowercase=options.lowercase,
    )
    word_codec = metadata.load_word_codec()
    for example in chain.from_iterable(splits.values()):
        try:
            word_codec.check_word_length(example.text)
        except InputError as error:
            raise InputError(f"{example.origin.rstrip(',')}: {error}") from None
    lines = [word_codec.split_words(example.text) for example in splits["train"]]
    vocab_size = options.vocab_size or DEFAULT_VOCAB_SIZE
    train_sentencepiece(lambda: lines, len(lines), vocab_size, directory / SENTENCEPIECE_FILE)
    return metadata


def _write_split(
    data: LabelledData, split: str, examples: Sequence[Example], overlap_count: int
) -> SplitSummary:
    texts = [example.text for example in examples]
    labels = [example.label for example in examples if example.label]
    blocks = list(map(data.tokenizer.encode_texts, batched(texts, LINES_PER_BLOCK)))
    binary.write_dataset(data.directory / split, blocks, len(data.tokenizer.pieces))
    write_lines(data.directory / f"{split}.text", texts)
    if labels:
        write_lines(data.directory / f"{split}.labels", labels)
    lengths = np.concatenate([block.lengths for block in blocks])
    return SplitSummary(
        split,
        text_count=len(texts),
        blank_count=texts.count(""),
        token_count=int(lengths.sum()),
        truncated_count=int(np.sum(lengths == data.metadata.max_length)),
        overlap_count=overlap_count,
        label_counts=Counter(labels),
    )
