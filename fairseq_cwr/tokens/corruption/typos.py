"""Typos in words, as a pure function of random bits.

A word is a run of letters (a syllable in Vietnamese), a Jieba word in Chinese, a run of one kana
script, or four letters of Thai or a similar script. Swaps and deletions skip one-letter words.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import count

import numpy as np
import regex

from fairseq_cwr.languages import get_base_language
from fairseq_cwr.tokens.corruption.keyboards import list_mistypings
from fairseq_cwr.tokens.corruption.markup import convert_outside_markup
from fairseq_cwr.tokens.ragged import Ints, Mask
from fairseq_cwr.tokens.randomness import Bits, compute_stream_key, compute_token_bits, mix_bits

#: The edits that each corruption chooses from, uniformly among those that a word allows.
TYPO_CORRUPTIONS = {
    "typo": ("keyboard", "swap", "drop"),
    "keyboard": ("keyboard",),
    "swap": ("swap",),
    "drop": ("drop",),
}

_GRAPHEME = regex.compile(r"\X")
_WORD = regex.compile(
    r"(?P<han>\p{Han}+)"
    # Without a segmenter, a word is a run of kana, or four letters of Thai or a similar script.
    r"|[\p{Hiragana}ー]+|[\p{Katakana}ー]+|(?:[\p{lb=SA}&&\p{L}]\p{M}*){1,4}"
    r"|(?:[\p{L}--[\p{Han}\p{Hiragana}\p{Katakana}\p{lb=SA}]]\p{M}*)+",
    regex.V1,
)
#: Added to a word's bits, these derive two values that are independent of each other and of them.
_SELECTION_OFFSET, _DRAW_OFFSET = np.uint64(0xA0761D6478BD642F), np.uint64(0xE7037ED1A0B428DB)
_CACHE_SIZE = 2**16


def select_words(bits: Bits, rate: float) -> tuple[Mask, Ints]:
    """Return whether each word is selected, with probability `rate`, and its `draw` for a typo.

    The words that one rate selects include those of every lower rate.
    """
    uniforms = (mix_bits(bits + _SELECTION_OFFSET) >> np.uint64(11)) * 2.0**-53
    return uniforms < rate, (mix_bits(bits + _DRAW_OFFSET) >> np.uint64(24)).astype(np.int64)


class TypoGenerator:
    """Makes one typo in a word.

    Args:
        corruption: A key of `TYPO_CORRUPTIONS`.
        language: The language code, which selects the keyboard. None selects each script's default.
    """

    def __init__(self, corruption: str = "typo", language: str | None = None) -> None:
        self._edits = TYPO_CORRUPTIONS[corruption]
        self._language = language and get_base_language(language)

    def __call__(self, word: str, draw: int) -> str:
        """Return `word` with the typo that the random integer `draw` selects, if it allows any."""
        characters, options = _list_edit_positions(word, self._edits, self._language)
        if not options:
            return word
        draw, option_index = divmod(draw, len(options))
        edit, positions = options[option_index]
        draw, position_index = divmod(draw, len(positions))
        index, edited = positions[position_index], list(characters)
        if edit == "keyboard":
            mistypings = list_mistypings(edited[index], self._language)
            edited[index] = mistypings[draw % len(mistypings)]
        elif edit == "swap":
            edited[index : index + 2] = edited[index + 1], edited[index]
        else:
            del edited[index]
        return "".join(edited)

    def corrupt_words(self, text: str, draws: Iterator[int | None]) -> str:
        """Return `text` with a typo in each word whose next item of `draws` is not None."""

        def corrupt_match(match: regex.Match[str]) -> str:
            return "".join(
                word if (draw := next(draws)) is None else self(word, draw)
                for word in self._segment_match(match)
            )

        return convert_outside_markup(partial(_WORD.sub, corrupt_match), text)

    def count_words(self, text: str) -> int:
        """Return the number of items of `draws` that `corrupt_words` consumes for `text`."""
        counter = count()
        self.corrupt_words(text, (None for _ in counter))
        return next(counter)

    def _segment_match(self, match: regex.Match[str]) -> list[str]:
        if not match["han"] or self._language in ("ja", "ko"):
            return [match[0]]
        import rjieba

        return list(rjieba.cut(match[0]))


def add_typos(
    lines: Sequence[str], corruption: str, rate: float, seed: int, language: str | None
) -> list[str]:
    """Return `lines`, in NFC, with a typo in each word with probability `rate`.

    A line's result depends only on its text, its index and the arguments.
    """
    generator, key = TypoGenerator(corruption, language), compute_stream_key(seed, 0, corruption)
    corrupted_lines = []
    for index, line in enumerate(lines):
        # A line has at most one word per character.
        positions = np.arange(len(line))
        bits = compute_token_bits(key, np.full_like(positions, index), positions)
        is_selected, draws = select_words(bits, rate)
        word_draws = (
            int(draw) if is_typo else None for is_typo, draw in zip(is_selected, draws, strict=True)
        )
        corrupted_lines.append(generator.corrupt_words(line, word_draws))
    return corrupted_lines


@lru_cache(maxsize=_CACHE_SIZE)
def _list_edit_positions(
    word: str, edits: Sequence[str], language: str | None
) -> tuple[Sequence[str], list[tuple[str, Sequence[int]]]]:
    """Return the graphemes of `word`, and each of `edits` that can change it with its indices."""
    characters = word if word.isascii() else _GRAPHEME.findall(word)
    indices = range(len(characters))
    positions = {
        "keyboard": [index for index in indices if list_mistypings(characters[index], language)],
        "swap": [index for index in indices[:-1] if characters[index] != characters[index + 1]],
        "drop": indices if len(characters) > 1 else (),
    }
    return characters, [(edit, positions[edit]) for edit in edits if positions[edit]]
