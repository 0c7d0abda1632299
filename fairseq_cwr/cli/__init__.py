"""The `fairseq-cwr` command.

Each subcommand is a module with `add_arguments`, `run` and `EXAMPLE`.
"""

import argparse
import importlib
import os
import sys
import textwrap
from collections.abc import Sequence
from typing import override

from fairseq_cwr.errors import InputError

COMMANDS = {
    "train": "train, export and evaluate a translation model from one corpus",
    "prepare": "convert raw parallel text to a fairseq data-bin",
    "preview": "show sample output of each perturbation method",
    "translate": "translate raw lines from standard input",
    "compare": "score systems and test their differences from a baseline",
    "robustness": "score models on a test set with typos and other corruptions",
    "export": "write a model directory that fairseq loads without this plugin",
    "prepare-labelled": "convert labelled text to a data-bin for classification",
    "predict": "label a split, or raw lines from standard input",
    "experiment": "run a study from a config file",
    "report": "write a study's tables and figures",
    "recipe": "fetch an IWSLT corpus and run the paper's setup on it",
    "demo": "run a short `train` on a synthetic corpus or on your text",
}

_VERSIONED_PACKAGES = ("fairseq_cwr", "torch", "fairseq-fixed")


class _VersionAction(argparse.Action):
    @override
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        for name in _VERSIONED_PACKAGES:
            print(name, version(name))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand in `argv` (default: `sys.argv[1:]`), and return its exit status."""
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="fairseq-cwr", description="Data, decoding and evaluation around fairseq-train."
    )
    parser.add_argument(
        "--version",
        action=_VersionAction,
        nargs=0,
        help="print the versions of fairseq_cwr, torch and fairseq, and exit",
    )
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            help=summary,
            description=summary,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        # Importing only the requested command keeps start-up short.
        if argv[:1] == [name]:
            command = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
            command.add_arguments(subparser)
            subparser.epilog = "example:\n" + textwrap.indent(command.EXAMPLE.strip(), "  ")
            subparser.set_defaults(run=command.run)
    args = parser.parse_args(argv)
    try:
        return int(args.run(args) or 0)
    except BrokenPipeError:
        # Python flushes standard output again at exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        print(f"fairseq-cwr: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
