"""The escape sequences that the Moses tokeniser writes for special characters."""

import re

MOSES_ESCAPES = {
    "&amp;": "&",
    "&lt;": "<",
    "&gt;": ">",
    "&apos;": "'",
    "&quot;": '"',
    "&#91;": "[",
    "&#93;": "]",
    "&#124;": "|",
}
_WITH_LEGACY_ESCAPES = MOSES_ESCAPES | {"&bar;": "|", "&bra;": "[", "&ket;": "]"}
_ESCAPE_PATTERN = re.compile("|".join(_WITH_LEGACY_ESCAPES))


def unescape_moses(text: str, *, include_legacy: bool = False) -> str:
    """Replace each escape by its character; with `include_legacy`, also those of early releases."""
    if "&" not in text:
        return text
    escapes = _WITH_LEGACY_ESCAPES if include_legacy else MOSES_ESCAPES
    return _ESCAPE_PATTERN.sub(lambda match: escapes.get(match[0], match[0]), text)
