"""Config keys and values as command-line flags, for logs and error messages."""

import shlex
from collections.abc import Mapping


def format_flag(key: str) -> str:
    """Return the flag of a config key: `--max-tokens` for `max_tokens`."""
    return "--" + key.replace("_", "-")


def format_flags(values: Mapping[str, object]) -> str:
    """Return the command-line text that sets each key of `values`."""
    return " ".join(
        format_flag(key) if value is True else f"{format_flag(key)} {shlex.quote(str(value))}"
        for key, value in values.items()
    )
