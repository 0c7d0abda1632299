"""Tokenise lines into words before subword segmentation, and detokenise them.

After Jieba or MeCab, detokenised text has no space beside a CJK character, even if the input had.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from fairseq_cwr.errors import InputError
from fairseq_cwr.languages import is_chinese

# Han, kana, CJK and full-width punctuation, and the quotes, dashes and dots used with them.
_CJK = "\u2014\u2018\u2019\u201c\u201d\u2026\u2e80-\u9fff\uf900-\ufaff\ufe30-\ufe4f\uff00-\uffef"
_CJK += "\U00020000-\U0003ffff"
_SPACE_BESIDE_CJK = re.compile(f"(?<=[{_CJK}]) | (?=[{_CJK}])")
_BOUNDARY_BESIDE_CJK = re.compile(f"(?<=[{_CJK}])\0|\0(?=[{_CJK}])")

PRETOKENIZERS = ("none", "jieba", "mecab", "moses")


class Pretokenizer(NamedTuple):
    """A function that separates the words of a line with spaces, and its inverse."""

    split: Callable[[str], str]
    join: Callable[[str], str]
    #: The characters besides white space that always end a word.
    separators: str = ""


def normalize_whitespace(text: str) -> str:
    """Strip `text` and replace each run of Unicode white space with a space, as fairseq does."""
    return " ".join(text.split())


def get_default_pretokenizer(language: str) -> str:
    """Return the name of the pretokeniser that parallel text in `language` uses by default."""
    return "jieba" if is_chinese(language) else "none"


def load_pretokenizer(name: str, language: str) -> Pretokenizer:
    """Import and return the pretokeniser `name`, one of `PRETOKENIZERS`."""
    if name == "jieba":
        import rjieba

        return _wrap_cjk_segmenter(rjieba.cut)
    if name == "mecab":
        try:
            from fugashi import Tagger
        except ModuleNotFoundError:
            raise InputError(
                "The mecab pretokenizer is not installed: run `pip install fugashi unidic-lite`."
            ) from None
        tagger = Tagger()
        return _wrap_cjk_segmenter(
            lambda line: [word.white_space + word.surface for word in tagger(line)]
        )
    if name == "moses":
        from sacremoses import MosesDetokenizer, MosesTokenizer

        tokenizer, detokenizer = MosesTokenizer(language), MosesDetokenizer(language)
        return Pretokenizer(
            lambda line: tokenizer.tokenize(line, return_str=True),
            lambda line: detokenizer.detokenize(line.split()),
        )
    return Pretokenizer(str, str)


def _wrap_cjk_segmenter(segment: Callable[[str], list[str]]) -> Pretokenizer:
    """Return a pretokeniser that keeps only the word boundaries beside a CJK character.

    `segment` also splits "U.S." and "3,000", and detokenisation could not distinguish those spaces
    from spaces in the input.
    """

    def split_words(line: str) -> str:
        marked_line = "\0".join(segment(line))
        return normalize_whitespace(_BOUNDARY_BESIDE_CJK.sub(" ", marked_line).replace("\0", ""))

    return Pretokenizer(split_words, lambda line: _SPACE_BESIDE_CJK.sub("", line), "。，、！？")
