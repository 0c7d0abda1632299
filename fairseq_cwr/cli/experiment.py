"""`fairseq-cwr experiment`: run a study from a config file."""

import argparse
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fairseq_cwr.cli.fairseq_import import configure_logging
from fairseq_cwr.cli.report import print_report
from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment.config import read_config
from fairseq_cwr.experiment.planning import plan_study
from fairseq_cwr.experiment.runner import check_study, run_study
from fairseq_cwr.experiment.search import build_searches
from fairseq_cwr.experiment.status import format_state_counts, list_runs

EXAMPLE: str = "fairseq-cwr experiment study.yaml --out runs/study --jobs 2"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("config", type=Path, help="a YAML file, as in docs/experiments.md")
    parser.add_argument("--out", type=Path, help="the output directory (default: runs/CONFIG)")
    parser.add_argument(
        "--root",
        type=Path,
        help="the base directory of the config's relative paths (default: the config's directory)",
    )
    add_run_options(parser)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `run_config` reads."""
    parser.add_argument("--jobs", type=int, help="concurrent runs; overrides resources.jobs")
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--dry-run", action="store_true", help="check and list the runs' commands")
    group.add_argument("--status", action="store_true", help="list the runs' states and logs")


def run(args: argparse.Namespace) -> int:
    """Run or list the study, and return the exit status."""
    output_directory = args.out or Path("runs", args.config.stem)
    return run_config(args.config, args.root or args.config.parent, output_directory, args)


def run_config(
    config_path: Path, root: Path, output_directory: Path, args: argparse.Namespace
) -> int:
    """Run or list a study. Return 1 if it is incomplete after running, and otherwise 0.

    `args` has the options of `add_run_options`.
    """
    configure_logging()
    config = read_config(config_path)
    if args.jobs is not None:
        if args.jobs < 1:
            raise InputError(f"--jobs must be 1 or more, not {args.jobs}.")
        config.resources = config.resources.model_copy(update={"jobs": args.jobs})
    study = plan_study(config, config_path, root, output_directory)
    if args.dry_run:
        check_study(study)
    if args.dry_run or args.status:
        if args.jobs:
            print(f"Runs at a time: {args.jobs}")
        print(*list_runs(study, show_commands=args.dry_run), sep="\n")
        return 0

    with _handle_interruption(output_directory):
        run_study(study, config, print_progress)
        print_report(study)
    searches = build_searches(study)
    print(format_state_counts(searches))
    return 0 if all(search.is_complete() for search in searches) else 1


def print_progress(message: str) -> None:
    """Print `message` immediately, also when standard output is a pipe or a file."""
    print(message, flush=True)


@contextmanager
def _handle_interruption(directory: Path) -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, and print how to resume after either."""
    with ExitStack() as stack:
        # SIGINT too: a shell makes background jobs ignore it, and the runs would inherit that.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            previous_handler = signal.signal(signal_number, signal.default_int_handler)
            stack.callback(signal.signal, signal_number, previous_handler)
        try:
            yield
        except KeyboardInterrupt:
            print(
                f"fairseq-cwr: stopped. Run the same command again to resume {directory}: finished "
                "runs are kept, and the others continue from their last checkpoints.",
                file=sys.stderr,
            )
            raise
