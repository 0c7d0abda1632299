"""Conversion of a Hugging Face tokenizer to a `Vocabulary`, without importing `transformers`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from fairseq_cwr.tokens.vocabulary import Vocabulary

# The tags of NLLB (deu_Latn), mBART (de_DE) and Marian (>>zh-tw<<), which a tokenizer may hold as
# normal pieces. `Vocabulary` recognises the other forms.
_LANGUAGE_TAG_PATTERN = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}|[a-z]{2}_[A-Z]{2}|>>[\w-]+<<")
_WORD_END = "</w>"


def get_tokenizer_pieces(tokenizer: Any) -> list[str]:
    """Return the tokenizer's pieces by id, with an empty string for each unused id."""
    return _list_pieces(tokenizer.get_vocab())


def build_tokenizer_vocabulary(
    tokenizer: Any,
    convention: str | None = None,
    protected: Iterable[str] = (),
    *,
    is_target: bool = False,
) -> Vocabulary:
    """Return the tokenizer's `Vocabulary`, or with `is_target` that of the decoder's input.

    Added tokens count as special, because the tokenizer never merges them with adjacent text.
    """
    # FSMT and Marian may have a vocabulary for each side. Their `get_tgt_vocab` raises TypeError.
    has_two_sides = hasattr(tokenizer, "get_tgt_vocab")
    if has_two_sides and is_target:
        id_by_piece = {piece: token_id for token_id, piece in tokenizer.decoder.items()}
        if not getattr(tokenizer, "separate_vocabs", True):
            id_by_piece |= tokenizer.get_added_vocab()
    else:
        # M2M100's vocabulary may omit its language tags.
        id_by_piece = getattr(tokenizer, "lang_token_to_id", {}) | tokenizer.get_vocab()
    special_pieces = {*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}
    special_ids = {
        token_id
        for piece, token_id in id_by_piece.items()
        if piece in special_pieces or _LANGUAGE_TAG_PATTERN.fullmatch(piece)
    }
    pieces = _list_pieces(id_by_piece)
    if has_two_sides and any(piece.endswith(_WORD_END) for piece in pieces):
        # FSMT stores subword-nmt's pieces with a marker on the last piece of a word instead.
        pieces = [
            piece if not piece or token_id in special_ids else _to_subword_nmt(piece)
            for token_id, piece in enumerate(pieces)
        ]
        convention = convention or "subword-nmt"
    return Vocabulary(
        pieces,
        special_ids,
        id_by_piece.get(tokenizer.pad_token),
        id_by_piece.get(tokenizer.unk_token),
        convention=convention,
        protected=protected,
    )


def _list_pieces(id_by_piece: Mapping[str, int]) -> list[str]:
    pieces = [""] * (max(id_by_piece.values()) + 1)
    for piece, token_id in id_by_piece.items():
        pieces[token_id] = piece
    return pieces


def _to_subword_nmt(piece: str) -> str:
    return piece.removesuffix(_WORD_END) if piece.endswith(_WORD_END) else piece + "@@"
