"""Conversion between the pieces of fairseq's dictionaries and raw text."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from fairseq_cwr.corpus.preprocessing import Codec, Preprocessing
from fairseq_cwr.corpus.subwords import SentencePiece
from fairseq_cwr.tokens.conventions import BOUNDARY, detect_convention

#: fairseq's --post-process for each subword convention.
_POST_PROCESS = {"sentencepiece": "sentencepiece", "subword-nmt": "subword_nmt"}
_BYTE_PIECES = re.compile("(?:<0x[0-9A-F]{2}>)+")


class _JoinedText(str):
    """Text whose pieces have been joined. fairseq passes both kinds to `RawTextBpe.decode`."""


class TextCodec:
    """Converts between pieces and raw text for one language of a data-bin.

    Without a preprocessing `record`, it only removes the subword markers of `convention`.
    """

    def __init__(self, language: str, record: Preprocessing | None, convention: str | None) -> None:
        self.language, self._record, self._convention = language, record, convention
        self.is_recorded = record is not None
        self.has_pieces = self.is_recorded or convention in _POST_PROCESS
        self.is_lowercased = record is not None and record.languages[language].lowercase

    def __reduce__(self) -> tuple[Any, ...]:
        # Data loader workers unpickle the dictionaries, and a `Codec` cannot be pickled.
        return TextCodec, (self.language, self._record, self._convention)

    def encode(self, line: str) -> str:
        """Return the space-separated pieces of `line`, which may be raw text or pieces.

        Only SentencePiece's marker distinguishes the two, so other lines are returned unchanged.
        """
        if isinstance(self._codec.subwords, SentencePiece) and not line.startswith(BOUNDARY):
            return " ".join(self._codec.encode([line])[0])
        return line

    def join_pieces(self, text: str) -> str:
        """Return the words of `text`, still pretokenised."""
        from fairseq.data.data_utils import post_process

        if isinstance(text, _JoinedText):
            return text
        if self.is_recorded:
            return _JoinedText(" ".join(self._codec.subwords.decode(text.split()).split()))
        words = post_process(text, _POST_PROCESS.get(self._convention or ""))
        return _JoinedText(_BYTE_PIECES.sub(_decode_byte_pieces, words))

    def decode(self, text: str) -> str:
        """Return the raw text of pieces, or of the result of `join_pieces`."""
        words = self.join_pieces(text)
        return self._codec.word_codec.join_words(words) if self.is_recorded else words

    @cached_property
    def _codec(self) -> Codec:
        assert self._record
        return self._record.load_codec(self.language)


class RawTextBpe:
    """A replacement for fairseq's --bpe that applies the steps that `prepare` recorded."""

    def __init__(self, source: TextCodec, target: TextCodec) -> None:
        self.encode, self.decode = source.encode, target.decode


def attach_codecs(task: Any, data_directory: Path) -> None:
    """Set `text_codec` on the dictionaries of a translation task, if the patches apply to it."""
    languages = task.cfg.source_lang, task.cfg.target_lang
    record = Preprocessing.read(data_directory)
    if record and not set(languages) <= set(record.languages):
        record = None
    if record or getattr(task, "decodes_unrecorded_data", False):
        for dictionary, language in zip((task.src_dict, task.tgt_dict), languages, strict=True):
            convention = None if record else detect_convention(dictionary.symbols)
            dictionary.text_codec = TextCodec(language, record, convention)


def _decode_byte_pieces(match: re.Match[str]) -> str:
    return bytes.fromhex(match[0].replace("<0x", "").replace(">", "")).decode(errors="replace")
