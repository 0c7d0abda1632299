"""Splitting a line into inputs that a model trained on sentences translates completely."""

import re
from collections.abc import Iterator
from itertools import pairwise

import sentencex

from fairseq_cwr.languages import get_base_language

# sentencex never splits inside a quotation, and does split after an ordinal number
# ("im 19. Jahrhundert"). Both are masked.
_OPENING_QUOTE_OR_ORDINAL = re.compile(r'(?<!\S)["„“«](?=\w)|[“「]|(?<!\S)\d\d?\.')
_LOWER_CASE_INITIAL = re.compile(r"\b[^\W\d_]")
_CLOSING_QUOTE = re.compile(r'(?<=\S)["“”»](\s+|$)')


def split_sentences(line: str, language: str) -> list[str]:
    """Return the sentences of `line`, whose concatenation is `line`."""
    # Every replacement keeps the length, so the boundaries apply to the original.
    masked = _OPENING_QUOTE_OR_ORDINAL.sub(lambda match: "A" * len(match[0]), line)
    if line.islower():  # sentencex needs a capital letter after a period.
        masked = _LOWER_CASE_INITIAL.sub(lambda match: match[0].upper()[0], masked)
    boundaries = sentencex.get_sentence_boundaries(get_base_language(language), masked)
    starts = {0}
    for boundary in boundaries[1:]:
        quote = _CLOSING_QUOTE.match(line, boundary["start_index"])
        starts.add(quote.end() if quote else boundary["start_index"])
    return [line[start:end] for start, end in pairwise(sorted({*starts, len(line)}))]


def split_pieces(pieces: list[str], max_length: int) -> Iterator[list[str]]:
    """Yield `pieces` in parts of at most `max_length`, split between words where possible."""
    start = 0
    while len(pieces) - start > max_length:
        candidates = range(start + max_length, start, -1)
        end = next((end for end in candidates if _is_word_start(pieces, end)), start + max_length)
        yield pieces[start:end]
        start = end
    if pieces:
        yield pieces[start:]


def _is_word_start(pieces: list[str], index: int) -> bool:
    if pieces[0].startswith("▁"):
        return pieces[index].startswith("▁")
    return not pieces[index - 1].endswith("@@")
