"""`fairseq-cwr prepare-labelled`: convert labelled text to a data-bin for classification."""

import argparse

from fairseq_cwr.corpus.labelled.labelled_flags import (
    add_labelled_flags,
    prepare_labelled_from_flags,
)
from fairseq_cwr.corpus.labelled.preparation import format_summaries

EXAMPLE: str = (
    "fairseq-cwr prepare-labelled --train reviews.csv --out data \\\n"
    "    --text-column review --label-column sentiment"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_labelled_flags(parser)


def run(args: argparse.Namespace) -> None:
    """Write the data-bin and print its summary."""
    print(format_summaries(prepare_labelled_from_flags(args)))
    print(f"Wrote {args.out}.")
