"""Choose the tokeniser from the target language and the script of the references."""

from collections.abc import Sequence
from dataclasses import dataclass

import regex
from sacrebleu import BLEU

from fairseq_cwr.errors import InputError
from fairseq_cwr.languages import get_base_language

_HAN = regex.compile(r"\p{Han}+")
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]+")
_HANGUL = regex.compile(r"\p{Hangul}+")
# Unicode's line-breaking classes identify the scripts without word spaces: ideographs, kana and
# Yi (ID, CJ), Thai, Lao, Khmer, Myanmar and Tai (SA), and Javanese, Balinese and others (AK, AS).
_IDEOGRAPHIC = regex.compile(r"[[\p{lb=ID}\p{lb=CJ}]&&\p{L}]+", regex.V1)
_UNSPACED_ALPHABETIC = regex.compile(
    r"(?:[\p{lb=SA}\p{lb=AK}\p{lb=AS}\p{Tibetan}\p{Buginese}]\p{M}*)+"
    # Ethiopic, where U+1361 replaces the space.
    r"|\b(?:[\p{Ethiopic}&&\p{L}]++፡)++",
    regex.V1,
)
#: For each kind of script, a length in code points between that of a word and that of a clause.
_MAX_MEAN_WORD_LENGTHS = {_IDEOGRAPHIC: 3, _UNSPACED_ALPHABETIC: 8}

_LANGUAGES = {
    "zh": ("Chinese", _HAN),
    "ja": ("Japanese", _IDEOGRAPHIC),
    "ko": ("Korean", _HANGUL),
}
_OTHER_UNSPACED = "other"
_WHITESPACE_TOKENIZERS = ("13a", "intl", "none")
# Fractions of the letters. One ideograph corresponds to several Latin letters.
_MIN_DETECTED_FRACTION, _MIN_NAMED_FRACTION = 0.2, 0.02


@dataclass(frozen=True)
class TextSettings:
    """The settings of the text metrics for one set of references."""

    tokenizer: str
    lowercase: bool
    #: "zh", "ja", "ko", "other" for another script without word spaces, or None.
    script: str | None = None

    @property
    def is_unspaced(self) -> bool:
        """Whether the script is written without spaces between words."""
        return self.script not in (None, "ko")

    @property
    def needs_segmented_text(self) -> bool:
        """Whether the tokeniser cannot split this script without spaces between its words."""
        is_other_script = self.tokenizer == "zh" and self.script != "zh"
        return self.is_unspaced and (self.tokenizer in _WHITESPACE_TOKENIZERS or is_other_script)


def choose_settings(
    sample: Sequence[str], language: str | None, tokenize: str | None, lowercase: bool
) -> tuple[TextSettings, list[str]]:
    """Return the settings for references like `sample`, and warnings about `language`.

    No default tokeniser needs an optional package, so the choice is the same in every environment.
    """
    if tokenize is not None and tokenize not in BLEU.TOKENIZERS:
        raise InputError(
            f"`tokenize` must be one of {', '.join(BLEU.TOKENIZERS)}, got {tokenize!r}."
        )
    text, target = "\n".join(sample), _parse_target(language)
    letter_count = sum(map(str.isalpha, text))
    script = _detect_script(text, letter_count)
    warnings = []
    if target in _LANGUAGES:
        name, pattern = _LANGUAGES[target]
        if _count_characters(pattern, text) > _MIN_NAMED_FRACTION * letter_count:
            script = target
        else:
            warnings.append(f"The references are not detected as {name}")
    elif target and script in _LANGUAGES:
        warnings.append(f"The references are detected as {_LANGUAGES[script][0]}")
    default_tokenizer = {None: BLEU.TOKENIZER_DEFAULT, "zh": "zh"}.get(script, "char")
    return TextSettings(tokenize or default_tokenizer, lowercase, script), [
        f"{warning}, so their script selects the default tokeniser, not the language {target!r}: "
        "check that the pair names the source first and the target second."
        for warning in warnings
    ]


def is_segmented(line: str) -> bool | None:
    """Return whether spaces split an unspaced script into words, or None if undecidable."""
    for pattern, max_length in _MAX_MEAN_WORD_LENGTHS.items():
        lengths = list(map(len, pattern.findall(line)))
        if sum(lengths) > 2 * max_length:
            return sum(lengths) <= max_length * len(lengths)
    return None


def _parse_target(language: str | None) -> str:
    """Return `zh` for `en-zh`, `zh`, `zh-Hans` and `en_XX-zh_CN`."""
    without_scripts = regex.sub(r"-[A-Z][a-z]{3}\b", "", language or "")
    return get_base_language(without_scripts.split("-", 1)[-1])


def _detect_script(text: str, letter_count: int) -> str | None:
    unspaced_count = sum(_count_characters(pattern, text) for pattern in _MAX_MEAN_WORD_LENGTHS)
    if unspaced_count <= _MIN_DETECTED_FRACTION * letter_count:
        return None
    han_count, kana_count = _count_characters(_HAN, text), _count_characters(_KANA, text)
    if 2 * (han_count + kana_count) < unspaced_count:
        return _OTHER_UNSPACED
    return "ja" if 5 * kana_count > han_count else "zh"


def _count_characters(pattern: regex.Pattern[str], text: str) -> int:
    return sum(map(len, pattern.findall(text)))
