"""`fairseq-cwr report`: write the tables and figures of a finished or unfinished study."""

import argparse
import os
import sys
from pathlib import Path

from fairseq_cwr.experiment.study import Study
from fairseq_cwr.terminal import escape_unprintable

EXAMPLE: str = "fairseq-cwr report runs/study"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "directory",
        type=Path,
        help="the --out directory of `fairseq-cwr experiment`, finished or not; the report is "
        "written to its subdirectory report/",
    )


def run(args: argparse.Namespace) -> None:
    """Report on the study in `args.directory`."""
    print_report(Study.read(args.directory))


def print_report(study: Study) -> None:
    """Write the report of `study`, and print its main tables and its warnings."""
    # Imported here because `experiment --status` imports this module and needs no matplotlib.
    from fairseq_cwr.experiment.report.writer import PAGE_PATH, write_report

    tables, warnings = write_report(study)
    for item in tables:
        print(f"\n{escape_unprintable(item.title)}\n\n{item.table.render_terminal()}", flush=True)
    for warning in warnings:
        print(f"fairseq-cwr: warning: {escape_unprintable(warning)}", file=sys.stderr)
    page_path = os.path.relpath(study.directory / PAGE_PATH)
    print(f"Wrote {page_path}, with tables and figures in the same directory.")
