"""Deterministic corruptions of a complete line: no accents, one case, or no punctuation."""

import unicodedata
from collections.abc import Callable
from functools import partial

import regex

from fairseq_cwr.tokens.corruption.markup import convert_outside_markup

# In other scripts a mark is a vowel or part of a letter, such as Cyrillic й or the kana が.
_OPTIONAL_MARKS = regex.compile(
    r"(?<=[\p{Latin}\p{Greek}\p{Hebrew}])\p{Mn}+"
    r"|(?<=[еЕ])\u0308|(?<=[аеиоуыэюяАЕИОУЫЭЮЯ])\u0301"
    r"|[\u064b-\u0652]"  # Arabic vowel signs.
)
#: Letters whose diacritic Unicode does not decompose.
_STROKED_LETTERS = str.maketrans("đĐłŁøØħĦı", "dDlLoOhHi")
# The separators of a number, as in 3.5 or 10:30, are not punctuation.
_PUNCTUATION = regex.compile(r"(?<=\d)[.,:](?=\d)(*SKIP)(*FAIL)|[\p{P}--[%&#@]]+", regex.V1)
_UNSPACED = r"\p{lb=ID}\p{lb=CJ}\p{lb=SA}"
_SPACED_CHARACTER = regex.compile(rf"[\w--[{_UNSPACED}]]", regex.V1)


def _strip_accents(text: str) -> str:
    stripped = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", text))
    return unicodedata.normalize("NFC", stripped).translate(_STROKED_LETTERS)


def _remove_punctuation(text: str) -> str:
    """Delete punctuation. Between two words of a spaced script, a space replaces it."""

    def get_replacement(match: regex.Match[str]) -> str:
        start, end = match.span()
        neighbours = text[max(start - 1, 0) : start] + text[end : end + 1]
        separates_words = len(_SPACED_CHARACTER.findall(neighbours)) == 2
        return " " if separates_words and match[0] not in "'’" else ""

    return str(_PUNCTUATION.sub(get_replacement, text))


def _corrupt_line(convert: Callable[[str], str], line: str) -> str:
    corrupted = convert_outside_markup(convert, line)
    return line if corrupted == line else " ".join(corrupted.split())


#: By name, a function from a line in NFC to its corrupted form.
TEXT_CORRUPTIONS: dict[str, Callable[[str], str]] = {
    "accents": partial(_corrupt_line, _strip_accents),
    "lowercase": partial(_corrupt_line, str.lower),
    "uppercase": partial(_corrupt_line, str.upper),
    "punctuation": partial(_corrupt_line, _remove_punctuation),
}
