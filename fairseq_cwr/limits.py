"""Size limits on input. Beyond them, parsers and tokenisers take unbounded time or memory."""

import re
from itertools import accumulate

from fairseq_cwr.errors import InputError

#: In characters. Applies to a table cell too.
MAX_LINE_LENGTH = 1_000_000
#: In characters. BPE and MeCab take quadratic time in the length of a word.
MAX_WORD_LENGTH = 10_000
#: Levels of JSON, YAML or XML.
MAX_NESTING_DEPTH = 100
#: Keys and values of a YAML file, with every alias expanded.
MAX_YAML_NODES = 20_000

_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')


def check_word_length(text: str, separators: str = "") -> None:
    """Raise `InputError` if a word of `text`, ended by white space or `separators`, is too long."""
    if len(text) <= MAX_WORD_LENGTH:
        return
    word = max(re.split(rf"[\s{separators}]", text), key=len)
    if len(word) > MAX_WORD_LENGTH:
        raise InputError(
            f"The word {word[:20]!r}... has {len(word):,} characters, and the limit is "
            f"{MAX_WORD_LENGTH:,}: delete it, or split it with spaces or, for Chinese and "
            "Japanese, with --pretokenizer."
        )


def check_nesting_depth(depth: int, origin: str) -> None:
    """Raise `InputError` if `depth` exceeds the limit. `origin` is the subject of the message."""
    if depth > MAX_NESTING_DEPTH:
        raise InputError(
            f"{origin} is nested more than {MAX_NESTING_DEPTH} levels deep: flatten it."
        )


def check_json_depth(text: str, origin: str) -> None:
    """Raise `InputError` if the JSON `text` is nested too deeply, without parsing it."""
    if text.count("[") + text.count("{") > MAX_NESTING_DEPTH:
        brackets = re.findall(r"[][{}]", _JSON_STRING.sub("", text))
        depths = accumulate(1 if bracket in "[{" else -1 for bracket in brackets)
        check_nesting_depth(max(depths, default=0), origin)
