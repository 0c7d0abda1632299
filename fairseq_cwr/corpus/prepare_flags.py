"""Define and apply the flags of `fairseq-cwr prepare`, which study configs contain too."""

import argparse
from pathlib import Path

from fairseq_cwr.corpus.checks.findings import add_check_options
from fairseq_cwr.corpus.formats.delimited import add_quotes_flag
from fairseq_cwr.corpus.pair_files import TableLayout
from fairseq_cwr.corpus.prepare import MODEL_FILES, PrepareOptions
from fairseq_cwr.corpus.prepare_files import FilesReport, prepare_files
from fairseq_cwr.corpus.pretokenize import PRETOKENIZERS
from fairseq_cwr.corpus.splits import SPLITS
from fairseq_cwr.corpus.subword_training import DEFAULT_VOCAB_SIZE

_SPLIT_HELP = {
    "train": "a TSV, CSV, JSON Lines, Parquet, TMX or zip file, or the prefix of PATH.SOURCE and "
    "PATH.TARGET; plain, .gz, .bz2, .xz or .zst",
    "valid": "validation data in any of those formats (default: clean --train and split it)",
    "test": "test data in any of those formats, which is never changed",
}


def add_prepare_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `fairseq-cwr prepare` that a study accepts too."""
    for split in SPLITS:
        parser.add_argument(
            f"--{split}", metavar="PATH", required=split == "train", help=_SPLIT_HELP[split]
        )
    parser.add_argument(
        "-s", "--source-lang", required=True, metavar="SOURCE", help="source language code"
    )
    parser.add_argument(
        "-t", "--target-lang", required=True, metavar="TARGET", help="target language code"
    )
    parser.add_argument("--out", type=Path, required=True, help="a new or empty output directory")
    parser.add_argument(
        "--vocab-size",
        type=int,
        help="number of pieces, or of merges for subword-nmt "
        f"(default: {DEFAULT_VOCAB_SIZE}, or the largest smaller size that fits)",
    )
    parser.add_argument(
        "--vocab-from",
        type=Path,
        metavar="DIRECTORY",
        help="use the vocabulary and the preprocessing of this data-bin or export, in either "
        "direction; excludes the other vocabulary flags",
    )
    add_user_symbols_flag(parser)
    parser.add_argument(
        "--shrink-vocab",
        action="store_true",
        help="for SentencePiece: if --vocab-size is too large for the corpus, use the largest "
        "size that fits",
    )
    parser.add_argument(
        "--separate-vocab",
        action="store_true",
        help="train a vocabulary for each language instead of a joint one",
    )
    parser.add_argument(
        "--lowercase",
        action="store_true",
        help="lowercase the model's text; score its output with `compare --lowercase`",
    )
    parser.add_argument(
        "--pretokenizer",
        choices=PRETOKENIZERS,
        help="word tokeniser of both languages (default: jieba for Chinese, otherwise none)",
    )
    parser.add_argument(
        "--subwords",
        choices=MODEL_FILES,
        default=PrepareOptions.subwords,
        help="subword algorithm: SentencePiece's unigram model or BPE (default: %(default)s)",
    )
    add_check_options(parser)


def add_user_symbols_flag(parser: argparse.ArgumentParser) -> None:
    """Add the flag that `parse_user_symbols` reads to `parser`."""
    parser.add_argument(
        "--user-symbols",
        nargs="+",
        action="extend",
        default=[],
        metavar="SYMBOL",
        help="for SentencePiece: tags such as '<2en>', which are always one piece, are not "
        "pretokenised or lowercased, and are never selected or drawn by token noise",
    )


def add_input_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags for reading and cleaning, which a study does not accept, to `parser`."""
    parser.add_argument(
        "--clean",
        action="store_true",
        help="clean --train although --valid is given, and hold out --test if it is missing",
    )
    add_layout_flags(parser)


def add_layout_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `build_table_layout` reads to `parser`."""
    group = parser.add_argument_group("files with both languages", "These apply to every split.")
    group.add_argument(
        "--columns",
        type=_parse_columns,
        metavar="SOURCE,TARGET",
        help="case-insensitive names, 1-based numbers, or for TMX language codes (default: by "
        "the header, or the first two text columns)",
    )
    group.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether a CSV or TSV file has a header (default: inferred; unknown names count "
        "as one only above a column of numbers)",
    )
    add_quotes_flag(group)


def build_table_layout(args: argparse.Namespace) -> TableLayout:
    """Return the layout that the parsed flags select."""
    return TableLayout(args.columns, args.header, args.quotes)


def parse_user_symbols(args: argparse.Namespace) -> list[str]:
    """Return the symbols of --user-symbols, which spaces or commas may separate."""
    return " ".join(args.user_symbols).replace(",", " ").split()


def build_prepare_options(args: argparse.Namespace) -> PrepareOptions:
    """Return the options that the parsed flags select."""
    return PrepareOptions(
        args.source_lang,
        args.target_lang,
        vocab_size=args.vocab_size,
        separate_vocab=args.separate_vocab,
        lowercase=args.lowercase,
        pretokenizer=args.pretokenizer,
        subwords=args.subwords,
        shrink_vocab=args.shrink_vocab,
        allowed=args.allowed,
        vocab_from=args.vocab_from,
        user_symbols=parse_user_symbols(args),
    )


def prepare_from_flags(args: argparse.Namespace) -> FilesReport:
    """Read the text that the parsed flags name, and write the data-bin `args.out`."""
    paths = {split: path for split in SPLITS if (path := getattr(args, split)) is not None}
    options, layout = build_prepare_options(args), build_table_layout(args)
    return prepare_files(paths, options, args.out, layout=layout, clean=args.clean)


def _parse_columns(text: str) -> tuple[str, str]:
    columns = [column.strip() for column in text.split(",")]
    if len(columns) != 2 or not all(columns):
        raise argparse.ArgumentTypeError(f"expected SOURCE,TARGET such as 2,3, got {text!r}")
    return columns[0], columns[1]
