"""The codes file of subword-nmt or fastBPE.

A symbol is a string that merges operate on: it ends with `</w>` if it ends a word. A piece is a
dictionary entry: it ends with `@@` unless it ends a word.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import iter_lines

SEPARATOR = "@@"
END_OF_WORD = "</w>"

_VERSION_PATTERN = re.compile(r"#version:\s*0\.([12])(?:\.0+)*\s*")
_MERGE_PATTERN = re.compile(r"([^ ]+) ([^ ]+)( \d+)?")


def strip_separator(piece: str) -> str:
    """Return the text of `piece`."""
    return piece.removesuffix(SEPARATOR)


class BpeCodes:
    """The merges in the file at `path`."""

    def __init__(self, path: str | Path) -> None:
        pairs, version = _read_merges(path)
        #: The distinct pairs of symbols, by rank. The lowest rank is merged first.
        self.merges = list(dict.fromkeys(pairs))
        #: Whether `</w>` starts as its own symbol (version 0.1) or on the last character (0.2).
        self.has_end_symbol = version == "1"
        # If several pairs produce one symbol, this order selects the same pair as subword-nmt.
        self._pair_by_symbol = {"".join(pair): pair for pair in dict.fromkeys(reversed(pairs))}

    def split_characters(self, piece: str) -> list[str]:
        """Return the symbols of `piece` before any merge."""
        if piece.endswith(SEPARATOR):
            return list(strip_separator(piece))
        if self.has_end_symbol:
            return [*piece, END_OF_WORD]
        return [*piece[:-1], piece[-1:] + END_OF_WORD]

    def encode_text(self, text: str, is_final: bool, id_by_piece: Mapping[str, int]) -> list[int]:
        """Return the ids of `text`, reverting merges until every piece is in `id_by_piece`.

        `is_final` says whether `text` ends a word. The list is empty if a piece remains missing.
        """
        ids, stack = [], [(text, is_final)]
        while stack:
            text, is_final = stack.pop()
            piece = text if is_final else text + SEPARATOR
            # A final piece whose text ends with @@ would be joined to the next word.
            if piece in id_by_piece and piece.endswith(SEPARATOR) != is_final:
                ids.append(id_by_piece[piece])
            elif pair := self._revert_merge(text, is_final):
                stack += (pair[1], is_final), (pair[0], False)
            else:
                return []
        return ids

    def _revert_merge(self, text: str, is_final: bool) -> tuple[str, str] | None:
        """Return the two non-empty texts that merge into `text`, or None."""
        if is_final:
            left, right = self._pair_by_symbol.get(text + END_OF_WORD, ("", ""))
            if len(right) > len(END_OF_WORD):
                return left, right.removesuffix(END_OF_WORD)
            if not self.has_end_symbol:
                return None
            # In version 0.1, `text` can be complete before `</w>` is merged with it.
        return self._pair_by_symbol.get(text)


def _read_merges(path: str | Path) -> tuple[list[tuple[str, str]], str]:
    """Return the pairs in file order, and the minor version of the format."""
    pairs, version = [], None
    try:
        # U+FEFF inside the file is a character of the training text.
        for line_number, line in enumerate(iter_lines(path, keep_inner_boms=True), start=1):
            if line_number == 1 and line.startswith("#version:"):
                if not (header := _VERSION_PATTERN.fullmatch(line)):
                    raise InputError(f"{path} has {line[:40]!r}, not version 0.1 or 0.2.")
                version = header[1]
            elif merge := _MERGE_PATTERN.fullmatch(line.strip(" ")):
                pairs.append((merge[1], merge[2]))
                # fastBPE writes counts and no header, and attaches `</w>` as version 0.2 does.
                version = version or ("2" if merge[3] else "1")
            elif line.strip(" "):
                raise InputError(
                    f"{path}, line {line_number}, is {line[:40]!r}, not two symbols and an "
                    "optional count separated by spaces."
                )
        if not (pairs and version):
            raise InputError(f"{path} has no merges.")
    except InputError as error:
        raise InputError(
            f"BPE-dropout needs a codes file of subword-nmt or fastBPE (not a SentencePiece "
            f"model). {error}"
        ) from None
    return pairs, version
