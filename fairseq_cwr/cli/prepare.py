"""`fairseq-cwr prepare`: convert raw parallel text to a data-bin."""

import argparse

from fairseq_cwr.corpus.prepare_files import format_files_report
from fairseq_cwr.corpus.prepare_flags import add_input_flags, add_prepare_flags, prepare_from_flags

EXAMPLE: str = "fairseq-cwr prepare --train corpus.tsv -s de -t en --out data-bin"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_prepare_flags(parser)
    add_input_flags(parser)


def run(args: argparse.Namespace) -> None:
    """Write the data-bin and print its summary."""
    print(format_files_report(prepare_from_flags(args), args.out))
    print(f"Wrote {args.out}.")
