"""Read labelled files by suffix, and TweetEval, CoLA and SST-2 in their published layouts."""

from collections.abc import Sequence
from pathlib import Path

from fairseq_cwr.corpus.formats.detection import FileFormat, detect_format, find_data_file
from fairseq_cwr.corpus.labelled.delimited import read_delimited
from fairseq_cwr.corpus.labelled.examples import Columns, Example, LabelledSplits, make_example
from fairseq_cwr.corpus.labelled.records import read_records
from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import iter_lines, read_lines

_SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_TWEETEVAL_NAMES = {"train": "train", "valid": "val", "test": "test"}
_COLA_FILES = {
    "train": "in_domain_train.tsv",
    "valid": "in_domain_dev.tsv",
    "test": "out_of_domain_dev.tsv",
}
_COLA_COLUMNS = Columns(text="4", label="2")


def read_file(path: Path, columns: Columns, needs_labels: bool = True) -> list[Example]:
    """Return the examples of a CSV, TSV, JSON Lines or Parquet file, which may be compressed."""
    data_file = find_data_file(path)
    file_format = detect_format(data_file)
    if file_format == FileFormat.TMX:
        raise InputError(f"{data_file} is a translation memory, without labels: use `prepare`.")
    read_examples = read_delimited if file_format == FileFormat.DELIMITED else read_records
    examples = read_examples(data_file, columns, needs_labels)
    if not examples:
        raise InputError(f"{path} contains no examples.")
    return examples


def group_by_split(examples: Sequence[Example]) -> LabelledSplits:
    """Group `examples` by the value of their split column."""
    splits: LabelledSplits = {}
    for example in examples:
        if example.split not in _SPLIT_ALIASES:
            raise InputError(
                f"{example.origin} is in the split {example.split!r}: "
                "expected train, valid (or dev) or test."
            )
        splits.setdefault(_SPLIT_ALIASES[example.split], []).append(example)
    if "train" not in splits:
        raise InputError("No row has the value train in --split-column.")
    return splits


def read_dataset(directory: Path) -> LabelledSplits:
    """Return the splits of the published dataset in `directory`, detected by its file names."""
    if (directory / "train_text.txt").exists():
        return {split: _read_tweeteval(directory, name) for split, name in _TWEETEVAL_NAMES.items()}
    for cola_directory in (directory, directory / "raw"):
        if (cola_directory / _COLA_FILES["train"]).exists():
            return {
                split: read_file(cola_directory / name, _COLA_COLUMNS)
                for split, name in _COLA_FILES.items()
            }
    if (directory / "train.tsv").exists():
        return _read_glue(directory)
    raise InputError(
        f"{directory} contains neither TweetEval (train_text.txt), CoLA (in_domain_train.tsv) nor "
        "GLUE (train.tsv): pass other files with --train, --valid and --test."
    )


def _read_glue(directory: Path) -> LabelledSplits:
    """Read SST-2, whose files all have a header, or CoLA, whose test file alone has one."""
    has_header = "sentence" in next(iter_lines(directory / "train.tsv"), "").lower().split()
    columns = Columns() if has_header else _COLA_COLUMNS
    return {
        "train": read_file(directory / "train.tsv", columns),
        "valid": read_file(directory / "dev.tsv", columns),
        "test": read_file(directory / "test.tsv", Columns(), needs_labels=False),
    }


def _read_tweeteval(directory: Path, split_name: str) -> list[Example]:
    mapping_path = directory / "mapping.txt"
    if not mapping_path.exists():
        mapping_path = directory.parent / "mapping.txt"  # The stance tasks share this one.
    labels = {cells[0]: cells[1] for cells in map(str.split, iter_lines(mapping_path)) if cells[1:]}
    text_path = directory / f"{split_name}_text.txt"
    label_path = directory / f"{split_name}_labels.txt"
    texts, label_ids = read_lines(text_path), [line.strip() for line in iter_lines(label_path)]
    while label_ids and not label_ids[-1]:
        label_ids.pop()
    while len(texts) > len(label_ids) and not texts[-1].strip():
        texts.pop()
    if len(texts) != len(label_ids) or not texts:
        raise InputError(
            f"{text_path} has {len(texts)} lines and {label_path} has {len(label_ids)}: "
            "both must have one line for each example."
        )
    examples = []
    for line_number, (text, label_id) in enumerate(zip(texts, label_ids, strict=True), start=1):
        origin = f"{label_path}, line {line_number},"
        if label_id not in labels:
            raise InputError(f"{origin} has the label {label_id!r}, which {mapping_path} lacks.")
        examples.append(make_example(text, labels[label_id], origin))
    return examples
