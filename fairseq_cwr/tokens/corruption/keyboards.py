"""The characters that a typist enters by mistake for a given one."""

import unicodedata
from collections import defaultdict
from functools import cache

#: The three letter rows of each layout. A key that is not a letter only holds its position.
_DEFAULT_LAYOUTS = (
    "qwertyuiop asdfghjkl zxcvbnm",
    "йцукенгшщзхъ фывапролджэ ячсмитьбю",
    ";ςερτυθιοπ ασδφγηξκλ ζχψωβνμ",
    "/'קראטוןםפ שדגכעיחלךף זסבהנמצתץ",
    "ضصثقفغعهخحجد شسيبلاتنمكط ئءؤر_ىةوزظ",
)
_LAYOUTS_BY_LANGUAGE = {
    language: layout
    for languages, layout in {
        "de": "qwertzuiopü asdfghjklöä yxcvbnm",
        "cs": "qwertzuiopú asdfghjklů yxcvbnm",
        "sk": "qwertzuiopúä asdfghjklô yxcvbnm",
        "hu": "qwertzuiopőú asdfghjkléáű yxcvbnm",
        "bs hr sl": "qwertzuiopšđ asdfghjklčćž yxcvbnm",
        "fr": "azertyuiop qsdfghjklmù wxcvbn",
        "es": "qwertyuiop asdfghjklñ zxcvbnm",
        "pt": "qwertyuiop asdfghjklç zxcvbnm",
        "fi sv": "qwertyuiopå asdfghjklöä zxcvbnm",
        "da": "qwertyuiopå asdfghjklæø zxcvbnm",
        "nb nn no": "qwertyuiopå asdfghjkløæ zxcvbnm",
        "tr": "qwertyuıopğü asdfghjklşi zxcvbnmöç",
        "uk": "йцукенгшщзхї фівапролджє ячсмитьбю",
    }.items()
    for language in languages.split()
}
#: As (row, column). Each row is shifted to the right of the one above it.
_NEIGHBOUR_OFFSETS = ((0, -1), (0, 1), (-1, 0), (-1, 1), (1, -1), (1, 0))
_VIETNAMESE_TONES = "\u0300\u0301\u0303\u0309\u0323"
#: For simplified and traditional Chinese: an encoding, and the codes of its frequent characters.
_FREQUENT_HAN = (("gb2312", range(0xB0A1, 0xD7FA)), ("big5", range(0xA440, 0xC67F)))


@cache
def list_mistypings(character: str, language: str | None) -> tuple[str, ...]:
    """Return the possible keyboard typos of the grapheme `character`, in the same case.

    They are the letters on adjacent keys; for a Vietnamese vowel with a tone, the other tones; and
    for a Chinese character, the frequent ones with the same pinyin. The result is empty for a
    script without a layout. `language` is a base language, or None for the default layouts.
    """
    if unicodedata.name(character[0], "").startswith("CJK UNIFIED"):
        return () if language in ("ja", "ko") else _list_homophones(character[0])
    decomposed = unicodedata.normalize("NFD", character)
    if language == "vi" and (tones := set(decomposed) & set(_VIETNAMESE_TONES)):
        return tuple(
            unicodedata.normalize("NFC", decomposed.replace(min(tones), tone))
            for tone in _VIETNAMESE_TONES
            if tone not in tones
        )
    neighbours = _find_adjacent_keys(language)
    base_letter = decomposed[0].lower().replace("đ", "d")
    letters = neighbours.get(character.lower()) or neighbours.get(base_letter, "")
    return tuple(letters.upper() if character.isupper() else letters)


@cache
def _find_adjacent_keys(language: str | None) -> dict[str, str]:
    """Return the letters around each letter. The language's layout overrides its script's."""
    neighbours = {}
    for layout in *_DEFAULT_LAYOUTS, _LAYOUTS_BY_LANGUAGE.get(language or "", ""):
        keys = {
            (row, column): letter
            for row, letters in enumerate(layout.split())
            for column, letter in enumerate(letters)
            if letter.isalpha()
        }
        for (row, column), letter in keys.items():
            neighbours[letter] = "".join(
                keys.get((row + down, column + right), "") for down, right in _NEIGHBOUR_OFFSETS
            )
    return neighbours


def _list_homophones(character: str) -> tuple[str, ...]:
    """Return the other frequent characters with the toneless pinyin of `character`."""
    encoding, codes = _FREQUENT_HAN[0 if character.encode("gb2312", "ignore") else 1]
    homophones = _group_by_pinyin(encoding, codes).get(_get_pinyin(character), [])
    return tuple(homophone for homophone in homophones if homophone != character)


@cache
def _group_by_pinyin(encoding: str, codes: range) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for code in codes:
        character = code.to_bytes(2).decode(encoding, "ignore")
        if character and not character.isascii():
            groups[_get_pinyin(character)].append(character)
    return groups


def _get_pinyin(character: str) -> str:
    from pypinyin import lazy_pinyin  # Deferred: only Chinese text needs its dictionaries.

    return str(lazy_pinyin(character)[0])
