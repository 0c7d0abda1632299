"""Define and apply the flags of `fairseq-cwr prepare-labelled`, which study configs contain too."""

import argparse
from dataclasses import fields
from pathlib import Path

from fairseq_cwr.corpus.formats.delimited import add_quotes_flag
from fairseq_cwr.corpus.labelled.examples import Columns, LabelledSplits
from fairseq_cwr.corpus.labelled.preparation import (
    DEFAULT_MAX_LENGTH,
    LabelledOptions,
    SplitSummary,
    prepare_labelled,
)
from fairseq_cwr.corpus.labelled.readers import group_by_split, read_dataset, read_file
from fairseq_cwr.corpus.pretokenize import PRETOKENIZERS
from fairseq_cwr.corpus.splits import SPLITS
from fairseq_cwr.corpus.subword_training import DEFAULT_VOCAB_SIZE
from fairseq_cwr.errors import InputError


def add_labelled_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `fairseq-cwr prepare-labelled` to `parser`."""
    parser.add_argument("--out", type=Path, required=True, help="a new or empty output directory")
    inputs = parser.add_mutually_exclusive_group(required=True)
    inputs.add_argument(
        "--dataset",
        type=Path,
        metavar="DIRECTORY",
        help="a TweetEval task, CoLA or SST-2 in its published layout. CoLA's in-domain dev set is "
        "valid and its out-of-domain one is test; GLUE's test splits have no labels",
    )
    inputs.add_argument(
        "--train",
        type=Path,
        metavar="FILE",
        help="CSV, TSV, JSON Lines or Parquet; split 8:1:1 if it is the only file",
    )
    parser.add_argument(
        "--allow-overlap",
        action="store_true",
        help="accept a valid or test split with over 20%% of its texts in train",
    )

    group = parser.add_argument_group("with --train (a column is a name or a 1-based number)")
    group.add_argument(
        "--valid", type=Path, metavar="FILE", help="validation data (default: a tenth of --train)"
    )
    group.add_argument("--test", type=Path, metavar="FILE", help="test data; labels are optional")
    group.add_argument("--text-column", metavar="COLUMN", help="default: text or sentence")
    group.add_argument(
        "--label-column", metavar="COLUMN", default=Columns.label, help="default: %(default)s"
    )
    group.add_argument(
        "--split-column", metavar="COLUMN", help="a column of train, valid (or dev) and test"
    )
    group.add_argument(
        "--header", action="store_true", help="skip a header although the columns are numbers"
    )
    group.add_argument(
        "--keep-lone-labels", action="store_true", help="accept a class with one training row"
    )
    add_quotes_flag(group)
    group.add_argument(
        "--seed",
        type=int,
        default=LabelledOptions.seed,
        help="random seed of the split (default: %(default)s)",
    )

    group = parser.add_argument_group("vocabulary")
    group.add_argument(
        "--pretrained",
        metavar="MODEL",
        help="use the tokenizer of this Hugging Face model, a name or a directory",
    )
    group.add_argument(
        "--vocab-size",
        type=int,
        help=f"number of pieces to train without --pretrained (default: {DEFAULT_VOCAB_SIZE})",
    )
    group.add_argument(
        "--language",
        default=LabelledOptions.language,
        help="language code; zh is pretokenised with Jieba, ja with MeCab (default: %(default)s)",
    )
    group.add_argument(
        "--pretokenizer", choices=PRETOKENIZERS, help="word tokeniser (default: by --language)"
    )
    group.add_argument("--lowercase", action="store_true", help="lowercase the texts")
    group.add_argument(
        "--max-length",
        type=int,
        help=f"truncate texts to this many tokens, also in predict (default: {DEFAULT_MAX_LENGTH}, "
        "or the limit of --pretrained if that is lower)",
    )


def prepare_labelled_from_flags(args: argparse.Namespace) -> list[SplitSummary]:
    """Read the examples that the parsed flags name, and write the data-bin `args.out`."""
    values = {field.name: getattr(args, field.name) for field in fields(LabelledOptions)}
    options = LabelledOptions(**values)
    return prepare_labelled(_read_splits(args), options, args.out)


def _read_splits(args: argparse.Namespace) -> LabelledSplits:
    columns = Columns(
        args.text_column, args.label_column, args.split_column, args.header, args.quotes
    )
    has_held_out_files = args.valid or args.test
    if args.dataset:
        if has_held_out_files or columns != Columns():
            raise InputError(
                f"--dataset {args.dataset} determines the files and columns: remove the flags "
                "that select them, or use --train."
            )
        return read_dataset(args.dataset)
    if args.split_column:
        if has_held_out_files:
            raise InputError(
                "With --split-column, all splits come from --train: remove --valid and --test."
            )
        return group_by_split(read_file(args.train, columns))
    return {
        split: read_file(path, columns, needs_labels=split != "test")
        for split in SPLITS
        if (path := getattr(args, split))
    }
