"""The flags after `--`, which a command passes on to fairseq-train."""

import argparse


def add_override_flags(parser: argparse.ArgumentParser, description: str) -> None:
    """Add the optional last positional argument `flags` to `parser`, which sets its own `usage`."""
    # With nargs="*", Python 3.12 matches an empty list before the options, and then rejects `--`.
    action = parser.add_argument("flags", nargs="+", default=[], metavar="FLAG", help=description)
    action.required = False
