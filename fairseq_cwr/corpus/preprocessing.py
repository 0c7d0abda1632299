"""Store how raw text was converted to pieces, and apply the same conversion to new text.

`preprocessing.json` is `{"format": 2, "languages": {LANGUAGE: CONFIG, ...}}`, where each CONFIG has
the fields of `PreprocessingConfig`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fairseq_cwr.corpus.pretokenize import PRETOKENIZERS, load_pretokenizer, normalize_whitespace
from fairseq_cwr.corpus.subwords import load_subwords
from fairseq_cwr.errors import InputError
from fairseq_cwr.limits import check_word_length
from fairseq_cwr.textfile import normalize_unicode
from fairseq_cwr.tokens.conventions import BOUNDARY
from fairseq_cwr.versioned_json import read_versioned_json, write_versioned_json

PREPROCESSING_FILE = "preprocessing.json"
#: Format 2 added `normalize` and `vocabulary`, whose defaults are the behaviour of format 1.
FORMAT_VERSION = 2

# SentencePiece reads a literal U+2581 as a space. U+FDD0 is reserved for internal use.
_ESCAPED_BOUNDARY = "\ufdd0"
# Stands for a user symbol: a word that no pretokeniser splits and that lower-casing keeps.
_PLACEHOLDER = "zqxj"


@dataclass(frozen=True)
class PreprocessingConfig:
    """The preprocessing of one language. The field names are stored in `preprocessing.json`."""

    pretokenizer: str = "none"
    lowercase: bool = False
    #: "sentencepiece", "subword-nmt" or "none".
    subwords: str = "none"
    #: The subword model's path, relative to the directory of `preprocessing.json`.
    model: str | None = None
    #: Apply NFC, remove BOMs and escape U+2581.
    normalize: bool = False
    #: The space-separated pieces that the subword model is restricted to. None allows all.
    vocabulary: str | None = None
    #: Space-separated symbols that are neither pretokenised nor lower-cased. Stored only if set.
    user_symbols: str | None = None

    def __post_init__(self) -> None:
        if self.pretokenizer not in PRETOKENIZERS:
            raise InputError(
                f"Unknown pretokenizer {self.pretokenizer!r}: "
                f"choose from {', '.join(PRETOKENIZERS)}."
            )


class WordCodec:
    """A converter between raw text and pretokenised text, whose words are separated by spaces."""

    def __init__(self, config: PreprocessingConfig, language: str) -> None:
        self._pretokenizer = load_pretokenizer(config.pretokenizer, language)
        self._config = config
        symbols = sorted((config.user_symbols or "").split(), key=len, reverse=True)
        self._symbol_pattern = re.compile("|".join(map(re.escape, symbols))) if symbols else None

    def check_word_length(self, line: str) -> None:
        """Raise `InputError` if a word of `line` exceeds the length limit."""
        check_word_length(line, self._pretokenizer.separators)

    def split_leading_symbols(self, line: str) -> tuple[str, str]:
        """Return the user symbols that start `line`, with their spaces, and the rest of `line`."""
        pattern = self._symbol_pattern
        match = pattern and re.match(rf"(\s*(?:{pattern.pattern}))+\s*", line)
        return (match[0], line[match.end() :]) if match else ("", line)

    def split_words(self, line: str) -> str:
        """Return the words of `line`, separated by spaces."""
        self.check_word_length(line)
        if self._config.normalize:
            line = normalize_unicode(line)
        return self._convert_around_symbols(self._pretokenize, normalize_whitespace(line))

    def join_words(self, words: str) -> str:
        """Return the raw text of `words`."""
        if self._config.normalize:
            words = words.replace(_ESCAPED_BOUNDARY, BOUNDARY)
        # With byte fallback, a model can output a line break or NUL.
        words = normalize_whitespace(words.replace("\0", ""))
        return self._convert_around_symbols(self._pretokenizer.join, words)

    def _pretokenize(self, line: str) -> str:
        words = self._pretokenizer.split(line)
        if self._config.normalize:
            words = words.replace(BOUNDARY, _ESCAPED_BOUNDARY)
        return words.lower() if self._config.lowercase else words

    def _convert_around_symbols(self, convert: Callable[[str], str], text: str) -> str:
        """Return `convert(text)`, with the user symbols in `text` unchanged."""
        if not (self._symbol_pattern and (symbols := self._symbol_pattern.findall(text))):
            return convert(text)
        placeholder = _PLACEHOLDER
        while placeholder in text.lower():
            placeholder += _PLACEHOLDER[-1]
        parts = convert(self._symbol_pattern.sub(placeholder, text)).split(placeholder)
        return "".join(part + symbol for part, symbol in zip(parts, [*symbols, ""], strict=True))


class Codec:
    """A converter between raw text and pieces. `config.model` is relative to `directory`."""

    def __init__(self, config: PreprocessingConfig, language: str, directory: Path) -> None:
        self.word_codec = WordCodec(config, language)
        model_path = directory / config.model if config.model else None
        vocabulary = frozenset(config.vocabulary.split(" ")) if config.vocabulary else None
        self.subwords = load_subwords(config.subwords, model_path, vocabulary)

    def encode(self, lines: Sequence[str]) -> list[list[str]]:
        """Return the pieces of each raw line."""
        return self.subwords.encode([self.word_codec.split_words(line) for line in lines])

    def decode(self, pieces: Sequence[str]) -> str:
        """Return the raw text of one sentence's `pieces`."""
        return self.word_codec.join_words(self.subwords.decode(pieces))


@dataclass(frozen=True)
class Preprocessing:
    """The contents of the `preprocessing.json` in `directory`: a config for each language."""

    directory: Path
    languages: Mapping[str, PreprocessingConfig]

    @classmethod
    def read(cls, directory: Path) -> Preprocessing | None:
        """Read the file in `directory`. Return None if it is absent, as for fairseq-preprocess."""
        path = directory / PREPROCESSING_FILE
        if not path.exists():
            return None

        def build_preprocessing(_format_version: int, fields: Mapping[str, Any]) -> Preprocessing:
            configs = {
                language: PreprocessingConfig(**values)
                for language, values in fields["languages"].items()
            }
            return cls(directory, configs)

        return read_versioned_json(path, FORMAT_VERSION, build_preprocessing)

    def write(self) -> None:
        """Write `preprocessing.json` to `self.directory`."""
        languages = {name: asdict(config) for name, config in self.languages.items()}
        for fields in languages.values():
            if not fields["user_symbols"]:  # Studies hash this file, so it must not change.
                del fields["user_symbols"]
        path = self.directory / PREPROCESSING_FILE
        write_versioned_json(path, FORMAT_VERSION, {"languages": languages})

    def load_codec(self, language: str) -> Codec:
        """Load the pretokeniser and the subword model of `language`."""
        if language not in self.languages:
            raise InputError(
                f"{self.directory / PREPROCESSING_FILE} has no language {language!r}: "
                f"choose from {', '.join(self.languages)}."
            )
        return Codec(self.languages[language], language, self.directory)

    def get_subword_model(self, language: str, convention: str) -> Path | None:
        """Return the path of the subword model of `language`, if it has one of `convention`."""
        config = self.languages.get(language, PreprocessingConfig())
        is_match = config.subwords == convention
        return self.directory / config.model if is_match and config.model else None
