"""The corrupted copies of a source text, and their translations."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from fairseq_cwr.errors import InputError
from fairseq_cwr.tokens.corruption import TEXT_CORRUPTIONS, TYPO_CORRUPTIONS, add_typos

CORRUPTIONS = (*TYPO_CORRUPTIONS, *TEXT_CORRUPTIONS)
DEFAULT_RATES = (0.05, 0.1, 0.2)


class Condition(NamedTuple):
    """A corruption and, for a typo, the fraction of words that it selects."""

    corruption: str
    rate: float | None = None

    def __str__(self) -> str:
        return self.corruption if self.rate is None else f"{self.corruption} {100 * self.rate:g}%"


CLEAN = Condition("clean")


def list_conditions(
    corruptions: Sequence[str] | None, rates: Sequence[float] | None
) -> list[Condition]:
    """Return each typo at each of `rates`, and each other corruption once. None is the default."""
    for name in corruptions or ():
        if name not in CORRUPTIONS:
            raise InputError(f"Unknown corruption {name!r}: choose from {', '.join(CORRUPTIONS)}.")
    for rate in rates or ():
        if not 0 < rate <= 1:
            raise InputError(f"A rate must be above 0 and at most 1, got {rate:g}: 10% is 0.1.")
    if rates and corruptions and TYPO_CORRUPTIONS.keys().isdisjoint(corruptions):
        raise InputError(
            f"Rates apply only to {', '.join(TYPO_CORRUPTIONS)}, not to {', '.join(corruptions)}: "
            "remove the rates."
        )
    return [
        Condition(name, rate)
        for name in dict.fromkeys(corruptions or CORRUPTIONS)
        for rate in (sorted(set(rates or DEFAULT_RATES)) if name in TYPO_CORRUPTIONS else [None])
    ]


def corrupt_source(
    lines: Sequence[str], conditions: Sequence[Condition], seed: int, language: str | None
) -> dict[Condition, list[str]]:
    """Return `lines`, which are in NFC, under `CLEAN` and under each of `conditions`."""
    return {CLEAN: list(lines)} | {
        Condition(name, rate): list(map(TEXT_CORRUPTIONS[name], lines))
        if rate is None
        else add_typos(lines, name, rate, seed, language)
        for name, rate in conditions
    }


def compute_changed_fractions(sources: Mapping[Condition, Sequence[str]]) -> dict[Condition, float]:
    """Return the fraction of lines that each condition of `corrupt_source` changed."""
    return {
        condition: sum(map(str.__ne__, lines, sources[CLEAN])) / len(lines)
        for condition, lines in sources.items()
    }


def translate_sources(
    sources: Mapping[Condition, Sequence[str]],
    translate: Callable[[list[str]], Sequence[str]],
    clean_translations: Sequence[str] | None = None,
) -> dict[Condition, list[str]]:
    """Return the translation of each of `sources`, with one call of `translate`.

    It receives each distinct line once, and no line that `clean_translations` covers.
    """
    known = dict(zip(sources[CLEAN], clean_translations, strict=True)) if clean_translations else {}
    lines = [line for line in dict.fromkeys(chain(*sources.values())) if line not in known]
    known.update(zip(lines, translate(lines) if lines else (), strict=True))
    return {condition: [known[line] for line in source] for condition, source in sources.items()}
