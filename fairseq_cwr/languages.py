"""Normalisation of the language codes in file names and flags."""

import re

_ALIASES = {
    **dict.fromkeys(("zho", "chi", "cmn", "cn", "yue"), "zh"),
    **dict.fromkeys(("jpn", "jp"), "ja"),
    "kor": "ko",
}


def get_base_language(code: str) -> str:
    """Return `code` without region or script, and as zh, ja or ko for any code of those three."""
    base = re.split("[-_]", code.lower())[0]
    return _ALIASES.get(base, base)


def is_chinese(code: str) -> bool:
    """Return whether `code` denotes a variety of Chinese."""
    return get_base_language(code) == "zh"
