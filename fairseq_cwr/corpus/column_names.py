"""Recognise the names of the source and the target column, such as `de`, `German` or `src_text`."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

from fairseq_cwr.errors import InputError
from fairseq_cwr.languages import get_base_language
from fairseq_cwr.textfile import InputPath, normalize_unicode

#: The indices of the source and the target column. None if no column has that side's name.
SideIndices = tuple[int | None, int | None]

_ROLES = {
    **dict.fromkeys(("source", "src", "input", "original"), 0),
    **dict.fromkeys(("target", "tgt", "trg", "output", "translation", "translated"), 1),
    **dict.fromkeys(("reference", "ref"), 1),
}
_GENERIC_WORDS = frozenset(("text", "texts", "sentence", "sentences", "segment", "phrase", "words"))
_MAX_NAME_LENGTH = 40
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD_SEPARATORS = re.compile(r"[\s_.:()\[\]-]+")
#: A script or a region, as in zh-Hans, pt-BR and es-419.
_SUBTAG = re.compile(r"[a-z]{2}|hans|hant|latn|cyrl|arab|deva|\d{3}|simplified|traditional")
_NO_MATCH, _BASE_MATCH, _EXACT_MATCH = range(3)


class ColumnNames:
    """Matches column names and language codes against a language pair."""

    def __init__(self, languages: tuple[str, str]) -> None:
        self.languages = languages

    def count_names(self, cells: Sequence[str]) -> int:
        """Return 2 if `cells` name both sides, as a header does, and otherwise 0."""
        source_indices, target_indices = self._find_candidates(cells)
        is_header = (
            source_indices and target_indices and len({*source_indices, *target_indices}) > 1
        )
        return 2 if is_header else 0

    def find_sides(self, names: Sequence[str], path: InputPath) -> SideIndices:
        """Return the index of each side in `names`. Raise `InputError` if several names match."""
        candidates = self._find_candidates(names)
        for language, indices in zip(self.languages, candidates, strict=True):
            if len(indices) > 1:
                listing = " and ".join(repr(names[index]) for index in indices)
                raise InputError(
                    f"In {path}, {listing} all match the language {language}: select the source "
                    "and the target with --columns."
                )
        source, target = (indices[0] if indices else None for indices in candidates)
        return source, None if source == target else target

    def find_languages(self, names: Sequence[str]) -> list[list[int]]:
        """Return, for each side, the indices of the `names` that match its language best."""
        candidates = []
        for language in self.languages:
            ranks = [_rank_match(name, language, self.languages) for name in names]
            best_rank = max([*ranks, _BASE_MATCH])
            candidates.append([index for index, rank in enumerate(ranks) if rank == best_rank])
        return candidates

    def _find_candidates(self, names: Sequence[str]) -> list[list[int]]:
        """Return each side's indices by language or, failing that, by a role such as `source`."""
        candidates = self.find_languages(names)
        roles = list(map(_get_role, names))
        # Beside a language, a role is relative to the file's direction, which may be the reverse.
        ignores_direction = any(candidates)
        return [
            indices
            or [
                index
                for index, role in enumerate(roles)
                if role == side or (ignores_direction and role is not None)
            ]
            for side, indices in enumerate(candidates)
        ]


def is_column_name(name: str) -> bool:
    """Return whether `name` is a role, a language, or a generic name such as `sentence1`."""
    is_generic = name.casefold().rstrip("0123456789_ ") in _GENERIC_WORDS
    return is_generic or _get_role(name) is not None or _is_language_name(name)


def contradicts_side(name: str, side: int) -> bool:
    """Return whether `name`, which is not the language of `side`, denotes anything else."""
    return _get_role(name) == 1 - side or _is_language_name(name)


def _is_language_name(name: str) -> bool:
    return not _load_language_names().isdisjoint(base for base, _ in _parse_language(name))


def _split_words(name: str) -> list[str]:
    """Return the lower-case words of `name` that are not generic, or none if it is a sentence."""
    name = normalize_unicode(name).strip()
    if len(name) > _MAX_NAME_LENGTH or name.endswith("."):
        return []
    words = _WORD_SEPARATORS.split(_CAMEL_CASE_BOUNDARY.sub(" ", name).casefold())
    return [word for word in words if word and word not in _GENERIC_WORDS]


def _get_role(name: str) -> int | None:
    words = _split_words(name)
    return _ROLES.get(words[0]) if len(words) == 1 else None


def _parse_language(name: str) -> list[tuple[str, list[str]]]:
    """Return each reading of `name` as a language and its subtags."""
    words = [word for word in _split_words(name) if word not in _ROLES]
    # "no, so" and "it is" are not language tags.
    has_spaced_subtags = len(words) > 1 and len(words[0]) <= 3 and " ".join(words) in name.lower()
    return [
        (" ".join(words[:count]), words[count:])
        for count in range(1, len(words) + 1)
        if all(map(_SUBTAG.fullmatch, words[count:])) and not has_spaced_subtags
    ]


@lru_cache(maxsize=1024)
def _rank_match(name: str, language: str, languages: tuple[str, str]) -> int:
    """Return how well `name` denotes `language`. A different script or region is no match."""
    code, *subtags = re.split("[-_]", language.casefold())
    if name.strip().casefold() == language.casefold():
        return _EXACT_MATCH
    for base, name_subtags in _parse_language(name):
        if base == code or base in _load_aliases(code, languages):
            if name_subtags == subtags:
                return _EXACT_MATCH
            if set(subtags) <= set(name_subtags) or not name_subtags:
                return _BASE_MATCH
    return _NO_MATCH


@cache
def _load_aliases(code: str, languages: tuple[str, str]) -> frozenset[str]:
    """Return the ISO 639 codes of a language, and its names in English and in `languages`."""
    from babel import Locale, localedata
    from babel.core import get_global

    replacements = get_global("language_aliases")

    def canonicalize_code(code: str) -> str:
        base = get_base_language(code)
        return get_base_language(replacements.get(base, base))

    canonical_code = canonicalize_code(code)
    aliases = {alias for alias in replacements if canonicalize_code(alias) == canonical_code}
    for locale in {"en", *filter(localedata.exists, map(canonicalize_code, languages))}:
        aliases.add(" ".join(_split_words(Locale(locale).languages.get(canonical_code, ""))))
    return frozenset({canonical_code, *aliases} - {""})


@cache
def _load_language_names() -> frozenset[str]:
    """Return the two-letter codes and the English names of all languages that have such a code."""
    from babel import Locale

    names = {code: name for code, name in Locale("en").languages.items() if len(code) == 2}
    return frozenset([*names, *map(str.casefold, names.values())])
