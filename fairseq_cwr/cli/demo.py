"""`fairseq-cwr demo`: a short `fairseq-cwr train`, on a synthetic corpus or the user's text."""

import argparse
import shlex
import tempfile
from pathlib import Path

from fairseq_cwr.cli import train
from fairseq_cwr.corpus.checks.findings import add_check_options, format_allow_flag
from fairseq_cwr.demo import arguments
from fairseq_cwr.errors import InputError

EXAMPLE: str = "fairseq-cwr demo --data corpus.tsv -s de -t en"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "--data",
        type=Path,
        help="a directory with train, valid and test files, the prefix of two parallel files, or "
        "with -s and -t any corpus that `train` reads (default: a synthetic corpus)",
    )
    parser.add_argument("-s", "--source-lang", help="default: detected from the file suffixes")
    parser.add_argument("-t", "--target-lang")
    parser.add_argument("--vocab-size", type=int, help="an upper bound (default: by corpus size)")
    parser.add_argument(
        "--updates",
        type=int,
        help=f"default: {arguments.SYNTHETIC_UPDATES}, or with --data as many as fit in "
        f"{arguments.DEFAULT_MINUTES} minutes",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("demo-output"),
        help="each run creates a subdirectory here (default: %(default)s)",
    )
    add_check_options(parser)


def run(args: argparse.Namespace) -> None:
    """Print the `fairseq-cwr train` command of the demo, and run it."""
    _check_arguments(args)
    languages = (args.source_lang, args.target_lang) if args.source_lang else None
    train_args = arguments.build_corpus_args(args.data, languages) if args.data else []
    args.out.mkdir(parents=True, exist_ok=True)
    directory = args.out / Path(tempfile.mkdtemp(prefix="run-", dir=args.out)).name
    if not args.data:
        train_args = arguments.write_synthetic_tsv(directory)
        print("The corpus is synthetic: a made-up language with compounds and case endings.\n")
    train_args += ["--out", str(directory / "run"), *map(format_allow_flag, args.allowed)]
    train_args += arguments.build_size_args(not args.data, args.vocab_size, args.updates)
    print(f"$ fairseq-cwr train {shlex.join(train_args)}\n", flush=True)
    parser = argparse.ArgumentParser(prog="fairseq-cwr train")
    train.add_arguments(parser)
    train.run(parser.parse_args(train_args))


def _check_arguments(args: argparse.Namespace) -> None:
    if bool(args.source_lang) != bool(args.target_lang) or (args.source_lang and not args.data):
        raise InputError("Pass both --source-lang and --target-lang, with --data, or neither.")
    if args.updates is not None and args.updates < 1:
        raise InputError(f"--updates must be 1 or more, not {args.updates}.")
