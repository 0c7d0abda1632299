"""Convert between pretokenised text and pieces with each kind of subword model."""

import io
from collections.abc import Sequence, Set
from pathlib import Path
from typing import Protocol, override

import sentencepiece

from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import iter_lines
from fairseq_cwr.tokens.conventions import BOUNDARY


class Subwords(Protocol):
    """The interface of a subword model."""

    def encode(self, lines: list[str]) -> list[list[str]]:
        """Return the pieces of each pretokenised line."""

    def decode(self, pieces: Sequence[str]) -> str:
        """Return the pretokenised text of one sentence's `pieces`."""


class WordLevel(Subwords):
    """The identity model, in which every word is one piece."""

    @override
    def encode(self, lines: list[str]) -> list[list[str]]:
        return [line.split() for line in lines]

    @override
    def decode(self, pieces: Sequence[str]) -> str:
        return " ".join(pieces)


class SentencePiece(Subwords):
    """A SentencePiece model. Pieces outside `vocabulary` are split, as by `spm_encode`."""

    def __init__(self, model_path: Path, vocabulary: Set[str] | None = None) -> None:
        try:
            self._processor = sentencepiece.SentencePieceProcessor(
                model_proto=model_path.read_bytes()
            )
        except RuntimeError:
            raise InputError(f"{model_path} is not a SentencePiece model.") from None
        if vocabulary:
            self._restrict_vocabulary(vocabulary)

    def get_pieces(self) -> list[str]:
        """Return the model's pieces, indexed by id."""
        return list(self._processor.id_to_piece(list(range(len(self._processor)))))

    @override
    def encode(self, lines: list[str]) -> list[list[str]]:
        return list(self._processor.encode(lines, out_type=str))

    @override
    def decode(self, pieces: Sequence[str]) -> str:
        # Joining the pieces would leave byte-fallback pieces as <0xE4>.
        text = str(self._processor.decode_pieces(list(pieces))) if pieces else ""
        # A piece of the other language's model is copied with its boundary marker.
        return text.replace(BOUNDARY, " ")

    def _restrict_vocabulary(self, vocabulary: Set[str]) -> None:
        from sentencepiece.sentencepiece_model_pb2 import ModelProto

        model = ModelProto.FromString(self._processor.serialized_model_proto())
        for entry in model.pieces:
            if (
                entry.type == entry.NORMAL
                and len(entry.piece) > 1
                and entry.piece not in vocabulary
            ):
                entry.type = entry.UNUSED
        self._processor.load_from_serialized_proto(model.SerializeToString())


class SubwordNmt(Subwords):
    """A BPE model. Pieces outside `vocabulary` are split, as by `subword-nmt apply-bpe`."""

    def __init__(self, codes_path: Path, vocabulary: Set[str] | None = None) -> None:
        from subword_nmt.apply_bpe import BPE

        self._bpe = BPE(io.StringIO("\n".join(read_bpe_codes(codes_path))), vocab=vocabulary)

    def get_pieces(self) -> list[str]:
        """Return the piece that each merge produces."""
        merged = map("".join, self._bpe.bpe_codes)
        return [text[:-4] if text.endswith("</w>") else f"{text}@@" for text in merged]

    @override
    def encode(self, lines: list[str]) -> list[list[str]]:
        return [self._bpe.segment_tokens(line.split()) for line in lines]

    @override
    def decode(self, pieces: Sequence[str]) -> str:
        return "".join(f"{piece} " for piece in pieces).replace("@@ ", "").rstrip()


SUBWORD_MODELS: dict[str, type[SentencePiece | SubwordNmt]] = {
    "sentencepiece": SentencePiece,
    "subword-nmt": SubwordNmt,
}


def load_subwords(
    kind: str, model_path: Path | None, vocabulary: Set[str] | None = None
) -> Subwords:
    """Return the subword model of `kind` at `model_path`, restricted to `vocabulary`."""
    return SUBWORD_MODELS[kind](model_path, vocabulary) if model_path else WordLevel()


def read_bpe_codes(path: Path) -> list[str]:
    """Return the lines of a subword-nmt or fastBPE codes file, in subword-nmt's format."""
    lines = enumerate(iter_lines(path, keep_inner_boms=True), start=1)
    rows = {number: line.strip(" ").split(" ") for number, line in lines if line.strip(" ")}
    version = rows.pop(1)[-1] if rows.get(1, [""])[0] == "#version:" else None
    if not rows or version not in (None, "0.1", "0.2"):
        raise InputError(f"{path} has no BPE merges of version 0.1 or 0.2: pass the codes file.")
    has_counts = all(len(row) == 3 and row[2].isdecimal() for row in rows.values())
    for number, row in rows.items():
        if len(row) != 2 and not has_counts:
            raise InputError(
                f"{path}, line {number}, has {len(row)} fields, but a BPE merge has 2, or 3 in "
                "every line of fastBPE's format: pass the codes file."
            )
    # fastBPE has no header, and attaches </w> to the last character as version 0.2 does.
    version = version or ("0.2" if has_counts else "0.1")
    return [f"#version: {version}", *(" ".join(row[:2]) for row in rows.values())]
