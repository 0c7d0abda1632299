"""The parts of a line that no corruption changes: tags, and escapes such as `&apos;`."""

import re
from collections.abc import Callable

from fairseq_cwr.tokens.vocabulary import SPECIAL_PATTERN

_MARKUP = re.compile(rf"{SPECIAL_PATTERN.pattern}|&#?\w+;")


def convert_outside_markup(convert: Callable[[str], str], line: str) -> str:
    """Return `line` with `convert` applied to each span between its tags and escapes, in order."""
    parts: list[str] = []
    start = 0
    for match in _MARKUP.finditer(line):
        parts += convert(line[start : match.start()]), match[0]
        start = match.end()
    return "".join(parts) + convert(line[start:])
