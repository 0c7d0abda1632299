"""Represent command-line flags as mappings, so that a system can override the shared flags."""

import argparse
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NoReturn, override

from fairseq_cwr.errors import InputError

#: The values of each flag. None removes the flag when mappings are merged.
Flags = dict[str, tuple[str, ...] | None]

_FLAG_NAME = re.compile(r"--?[A-Za-z][\w-]*")
_BOOLEAN_VALUES: Flags = {"true": (), "false": None}


class StrictArgumentParser(argparse.ArgumentParser):
    """A parser that accepts no abbreviations, and raises `InputError` instead of exiting."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog=prog, allow_abbrev=False)

    @override
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{self.prog}: {message.rstrip('.')}.")


def parse_flags(value: object) -> Flags:
    """Parse `--lr 0.1 --fp16`, its list of arguments, or `{--lr: 0.1, --fp16: true}`."""
    if isinstance(value, Mapping):
        return {validate_flag_name(name): parse_flag_value(item) for name, item in value.items()}
    flags: Flags = {}
    name = None
    for arg in split_args(value):
        prefix, separator, inline_value = arg.partition("=")
        if _FLAG_NAME.fullmatch(prefix):
            name = prefix
            flags[name] = (inline_value,) if separator else ()
        elif name is None:
            raise ValueError(f"{arg!r} is not a flag such as --dropout")
        else:
            flags[name] = (*(flags[name] or ()), arg)
    return flags


def split_args(value: object) -> list[str]:
    """Split a string as a shell does, or copy a sequence of strings."""
    if isinstance(value, str):
        # A pasted command may contain line continuations or no-break spaces.
        return shlex.split(re.sub(r"\\\s|\xa0", " ", value))
    if isinstance(value, Sequence) and all(isinstance(arg, str) for arg in value):
        return list(value)
    raise ValueError("expected command-line arguments, as a string or a list of strings")


def validate_flag_name(name: object) -> str:
    """Return `name`, or raise `ValueError` if it is not a flag."""
    if not isinstance(name, str) or not _FLAG_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not a flag such as --dropout")
    return name


def parse_flag_value(value: object) -> tuple[str, ...] | None:
    """Convert a flag's YAML value: "true" and null set a switch, and "false" removes the flag."""
    if isinstance(value, str):
        return _BOOLEAN_VALUES.get(value.lower(), (value,))
    return () if value is None else tuple(split_args(value))


def merge_flags(*layers: Flags) -> Flags:
    """Merge `layers`, with later ones taking precedence, and drop the removed flags."""
    merged = {name: values for layer in layers for name, values in layer.items()}
    return {name: values for name, values in merged.items() if values is not None}


def to_args(flags: Flags) -> list[str]:
    """Convert `flags` to command-line arguments."""
    return [arg for name, values in flags.items() if values is not None for arg in (name, *values)]


def get_flag_value(flags: Flags, name: str) -> str:
    """Return the values of the flag `name` joined by spaces, or "" if it is absent."""
    return " ".join(flags.get(name) or ())


def normalize_number(arg: str) -> str:
    """Return the same string for 0.0005 and 5e-4. A non-numeric `arg` is returned unchanged."""
    return repr(float(arg)) if re.fullmatch(r"\d*\.?\d+([eE]-?\d+)?", arg) else arg
