"""Select a column of a table by its name or its 1-based number."""

import re
from collections.abc import Sequence

from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import InputPath, normalize_unicode


def normalize_name(name: str) -> str:
    """Return a column or split name case-folded, without spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]+", "", normalize_unicode(name).casefold())


def find_column(
    choices: Sequence[str], header: Sequence[str], width: int, path: InputPath, flag: str
) -> int | None:
    """Return the index of the first of `choices` that exists. `header` may be empty."""
    names = list(map(normalize_name, header))
    for choice in choices:
        if choice.isdecimal() and 1 <= int(choice) <= width:
            return int(choice) - 1
        if names.count(normalize_name(choice)) > 1:
            raise InputError(f"{path} has several columns {choice!r}: pass a number to {flag}.")
        if normalize_name(choice) in names:
            return names.index(normalize_name(choice))
    return None


def require_column(
    choices: Sequence[str], header: Sequence[str], width: int, path: InputPath, flag: str
) -> int:
    """Return the result of `find_column`. Raise `InputError` if no choice exists."""
    if (index := find_column(choices, header, width, path, flag)) is None:
        available = format_columns(header) if header else f"columns 1 to {width}"
        raise InputError(
            f"{path} has {available}, but no {choices[0]!r}: pass a name or a number to {flag}."
        )
    return index


def format_columns(header: Sequence[str]) -> str:
    """Return the names in `header` as the object of an error message."""
    return f"the columns {', '.join(header)[:300]}"
