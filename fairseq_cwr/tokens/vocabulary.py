"""`Vocabulary`: the pieces by id, their surface forms, and which of them are special."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from fairseq_cwr.errors import InputError
from fairseq_cwr.tokens.conventions import (
    BOUNDARY,
    CONVENTIONS,
    detect_convention,
    to_surface_form,
)
from fairseq_cwr.tokens.ragged import Ints, Mask, Ragged

# <mask>, <2de>, <0xE4>, [de_DE], [CLS], __de__, >>de<< and fairseq's dictionary padding.
SPECIAL_PATTERN = re.compile(
    r"▁?(<[\w/|:.-]+>|\[[A-Za-z][\w-]+\]|__[^\W_][\w-]*__|>>\w+<<|madeupword\d+)"
)
#: In a model that `prepare` trained, the user symbols follow fairseq's four, and precede the bytes.
_FIRST_USER_SYMBOL_ID, _FIRST_BYTE_PIECE = 4, "<0x00>"


class Vocabulary:
    """A list of pieces, indexed by id.

    Special pieces are never selected or sampled. They are those that the arguments name, those
    that have the form of a control symbol, a language tag or a byte, and those of
    `prepare --user-symbols`.

    Args:
        pieces: The piece of each id.
        special_ids: The ids of special pieces.
        pad_id: The padding id. With it, left padding does not affect a sentence's noise.
        unk_id: The id of the unknown token, which the method "utr" requires.
        convention: How pieces mark word boundaries: "sentencepiece", "subword-nmt", "wordpiece",
            "byte-level" or "words". Detected from the markers by default. Pieces without markers
            are concatenated as they are, so a word-level vocabulary needs "words".
        protected: Further special pieces, with or without their boundary marker.
    """

    def __init__(
        self,
        pieces: Sequence[str],
        special_ids: Iterable[int] = (),
        pad_id: int | None = None,
        unk_id: int | None = None,
        *,
        convention: str | None = None,
        protected: Iterable[str] = (),
    ) -> None:
        self.pieces = list(pieces)
        self.pad_id = pad_id
        self.unk_id = unk_id
        self.convention = convention or detect_convention(self.pieces) or "sentencepiece"
        if self.convention not in CONVENTIONS:
            raise InputError(
                f"Unknown subword convention {convention!r}: choose from {', '.join(CONVENTIONS)}."
            )

        surface_forms = [
            "" if SPECIAL_PATTERN.fullmatch(piece) else to_surface_form(piece, self.convention)
            for piece in self.pieces
        ]
        reserved_ids = [token_id for token_id in (pad_id, unk_id) if token_id is not None]
        reserved_ids += _find_user_symbol_ids(self.pieces)
        for token_id in [*special_ids, *reserved_ids, *self._iter_protected_ids(protected)]:
            self.check_id(token_id)
            surface_forms[token_id] = ""
        #: Each piece's code points, including the boundary marker. Empty for a special piece.
        self.surface_forms = Ragged.from_code_points(surface_forms)
        self.is_perturbable: Mask = self.surface_forms.lengths > 0
        if not np.any(self.is_perturbable):
            raise InputError(
                f"All {len(self)} pieces of the vocabulary are special, so none can be perturbed."
            )

    def __len__(self) -> int:
        return len(self.pieces)

    @cached_property
    def piece_lengths(self) -> Ints:
        """The length of each string in `pieces`, special ones included."""
        return np.fromiter(map(len, self.pieces), np.int64, len(self))

    def check_id(self, token_id: int) -> None:
        """Raise `InputError` if `token_id` is out of range."""
        if not 0 <= token_id < len(self):
            raise InputError(f"Id {token_id} is outside the vocabulary of {len(self)} pieces.")

    def _iter_protected_ids(self, protected: Iterable[str]) -> Iterator[int]:
        for text in [protected] if isinstance(protected, str) else protected:
            ids = find_piece_ids(text, self.pieces)
            if not ids:
                raise InputError(f"Cannot protect {text!r}: it is not a piece of the vocabulary.")
            yield from ids


def list_user_symbol_pieces(symbols: Iterable[str]) -> list[str]:
    """Return each symbol without and with the boundary marker, which noise could otherwise select.

    This sequence identifies user symbols in a dictionary, which has no other record of them.
    """
    return [piece for symbol in symbols for piece in (symbol, BOUNDARY + symbol)]


def _find_user_symbol_ids(pieces: list[str]) -> range:
    stop = pieces.index(_FIRST_BYTE_PIECE) if _FIRST_BYTE_PIECE in pieces else 0
    candidates = pieces[_FIRST_USER_SYMBOL_ID:stop]
    is_match = candidates == list_user_symbol_pieces(candidates[::2])
    return range(_FIRST_USER_SYMBOL_ID, stop if is_match else 0)


def find_piece_ids(text: str, pieces: Sequence[str]) -> list[int]:
    """Return the ids of the pieces that equal `text`, with or without a leading boundary marker."""
    variants = {text, BOUNDARY + text, "Ġ" + text}
    return [token_id for token_id, piece in enumerate(pieces) if piece in variants]
