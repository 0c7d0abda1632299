"""Subword conventions, and each piece's surface form: its text with `▁` as the word boundary."""

from collections.abc import Callable, Sequence

from fairseq_cwr.moses import unescape_moses

BOUNDARY = "▁"

# Byte-level BPE maps printable bytes to themselves, and the others, in order, to U+0100 onwards.
_UNPRINTABLE_BYTES = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_TO_LATIN_1 = {0x100 + index: byte for index, byte in enumerate(_UNPRINTABLE_BYTES)}


def _decode_byte_level(piece: str) -> str:
    try:
        return piece.translate(_TO_LATIN_1).encode("latin-1").decode().replace(" ", BOUNDARY)
    except UnicodeError:
        return ""  # An incomplete UTF-8 sequence is special, like a byte-fallback piece.


CONVENTIONS: dict[str, Callable[[str], str]] = {
    "sentencepiece": lambda piece: piece,
    # @@ shows whether a piece ends a word, not whether it starts one.
    "subword-nmt": lambda piece: piece[:-2] if piece.endswith("@@") else piece + BOUNDARY,
    "wordpiece": lambda piece: piece[2:] if piece.startswith("##") else BOUNDARY + piece,
    "byte-level": _decode_byte_level,
    "words": lambda piece: BOUNDARY + piece,
}


def to_surface_form(piece: str, convention: str) -> str:
    """Return `piece` with `BOUNDARY` as its only marker, and with Moses escapes decoded."""
    return unescape_moses(CONVENTIONS[convention](piece), include_legacy=True)


def detect_convention(pieces: Sequence[str]) -> str | None:
    """Return the convention whose marker occurs in `pieces`, or None."""
    text = "\n" + "\n".join(pieces) + "\n"
    marker_counts = {
        "sentencepiece": text.count("\n" + BOUNDARY) + text.count(BOUNDARY + "\n"),
        "subword-nmt": text.count("@@\n"),
        "wordpiece": text.count("\n##"),
        "byte-level": text.count("\nĠ"),
    }
    convention = max(marker_counts, key=marker_counts.__getitem__)
    # A word-level vocabulary can contain "##tag"; true markers are on far more than 1% of pieces.
    if marker_counts[convention] * 100 > len(pieces):
        return convention
    # In a character-level model, the marker is a single piece.
    return "sentencepiece" if BOUNDARY in pieces else None
