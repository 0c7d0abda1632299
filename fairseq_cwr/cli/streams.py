"""Standard input and output of the commands that print one line for each input line."""

import sys
from collections.abc import Iterable, Iterator

from fairseq_cwr.textfile import decode_lines


def read_input_blocks() -> Iterator[list[str]]:
    """Yield the lines of standard input: one at a time from a terminal, else all at once."""
    lines = decode_lines(sys.stdin.buffer, "The input")
    if sys.stdin.isatty():
        yield from ([line] for line in lines)
    else:
        yield list(lines)


def print_lines(lines: Iterable[str]) -> None:
    """Write `lines` to standard output in UTF-8, whatever the locale, and flush it."""
    sys.stdout.buffer.writelines(f"{line}\n".encode() for line in lines)
    sys.stdout.buffer.flush()
