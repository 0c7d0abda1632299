"""A SentencePiece unigram model, indexed by the ids of a `Vocabulary`."""

import sys
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2

from fairseq_cwr.errors import InputError
from fairseq_cwr.tokens.conventions import BOUNDARY
from fairseq_cwr.tokens.ragged import Floats, Mask, Ragged, concatenate_ranges
from fairseq_cwr.tokens.vocabulary import Vocabulary


class UnigramModel:
    """The model's scores and surface forms for each id of `vocabulary`.

    Pieces are matched by text, because a dictionary's ids differ from the model's. A piece is
    variable (it can be resegmented) if it has the type NORMAL in the model and is perturbable in
    the vocabulary. All other pieces are fixed.
    """

    def __init__(self, path: str | Path, vocabulary: Vocabulary) -> None:
        self.path, self.vocabulary = path, vocabulary
        entries = _read_unigram_model(Path(path)).pieces
        self._model_pieces = {entry.piece for entry in entries}
        scores = {entry.piece: entry.score for entry in entries if entry.type == entry.NORMAL}

        self.scores: Floats = np.zeros(len(vocabulary))
        texts = [""] * len(vocabulary)
        for token_id in np.flatnonzero(vocabulary.is_perturbable).tolist():
            piece = vocabulary.pieces[token_id]
            if piece in scores:
                # Pop it, so that a duplicate in the vocabulary does not add a second edge.
                texts[token_id], self.scores[token_id] = piece, scores.pop(piece)
        #: The raw text of each variable piece. The model does not decode Moses escapes.
        self.variable_texts = texts
        #: The same, as code points.
        self.variable_forms = Ragged.from_code_points(texts)
        #: The same, with a unique pseudo-character for each fixed piece, so only it can match.
        self.surface_forms = _fill_empty_rows(self.variable_forms)

    def check_corpus_pieces(self, is_used: Mask) -> None:
        """Raise `InputError` if the model cannot have produced the ids in the mask `is_used`."""
        is_perturbable = is_used & self.vocabulary.is_perturbable
        is_fixed = is_perturbable & (self.variable_forms.lengths == 0)
        pieces = [self.vocabulary.pieces[token_id] for token_id in np.flatnonzero(is_fixed)]
        missing_pieces = [piece for piece in pieces if piece not in self._model_pieces]
        if len(missing_pieces) < is_perturbable.sum():
            # SentencePiece emits a run of unknown characters as one piece.
            missing_pieces = [
                piece for piece in missing_pieces if not self._model_pieces.isdisjoint(piece)
            ]
        if missing_pieces:
            raise InputError(
                f"{self.path} is not the model that segmented this data: it lacks "
                f"{len(missing_pieces)} of the data's pieces, such as {missing_pieces[0]!r}."
            )


class UnigramEncoder:
    """Segments text with SentencePiece, into the variable and the byte pieces of `unigram`."""

    def __init__(self, unigram: UnigramModel) -> None:
        model = _read_unigram_model(Path(unigram.path))
        ids = {piece: token_id for token_id, piece in enumerate(unigram.vocabulary.pieces)}
        variable_texts = set(unigram.variable_texts)
        #: The vocabulary's id for each of the model's, or -1 if the piece must not be emitted.
        self._ids = np.full(len(model.pieces), -1)
        #: By the vocabulary's id, the UTF-8 of a variable or a byte piece. Empty for any other.
        self.piece_bytes = [text.encode() for text in unigram.variable_texts]
        for index, entry in enumerate(model.pieces):
            if entry.type == entry.BYTE and entry.piece in ids:
                self.piece_bytes[ids[entry.piece]] = bytes.fromhex(entry.piece[len("<0x") : -1])
            if entry.piece in variable_texts or entry.type == entry.BYTE:
                self._ids[index] = ids.get(entry.piece, -1)
            elif entry.type == entry.NORMAL and len(entry.piece) > 1:
                entry.type = entry.UNUSED
        # A text is part of a sentence, and has its own boundary marker if it starts a word.
        model.normalizer_spec.add_dummy_prefix = False
        model.normalizer_spec.remove_extra_whitespaces = False
        self._processor = SentencePieceProcessor(model_proto=model.SerializeToString())

    def decode_ids(self, ids: Sequence[int]) -> str:
        """Return the text of variable and byte pieces, with its boundary markers."""
        return b"".join(map(self.piece_bytes.__getitem__, ids)).decode(errors="replace")

    def encode_texts(self, texts: Sequence[str]) -> Ragged:
        """Return the ids of each text's best segmentation, or none if it needs another piece."""
        rows = self._processor.encode(
            [text.replace(BOUNDARY, " ") for text in texts], num_threads=1
        )
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        ids = self._ids[np.fromiter(chain.from_iterable(rows), np.int64)]
        row_indices = np.repeat(np.arange(len(rows)), lengths)
        lengths[row_indices[ids < 0]] = 0
        return Ragged(ids[lengths[row_indices] > 0], lengths)


def _read_unigram_model(path: Path) -> Any:
    try:
        model = sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except DecodeError:
        model = None
    if model is None or not model.pieces:
        raise InputError(f"{path} is not a SentencePiece model.")
    trainer_spec = model.trainer_spec
    if trainer_spec.model_type != trainer_spec.UNIGRAM:
        type_name = trainer_spec.ModelType.Name(trainer_spec.model_type)
        raise InputError(f"{path} is a {type_name} model, but the method needs a unigram model.")
    return model


def _fill_empty_rows(surface_forms: Ragged) -> Ragged:
    """Give each empty row one unique code point beyond the Unicode range."""
    lengths = np.maximum(surface_forms.lengths, 1)
    filled = Ragged(np.repeat(sys.maxunicode + 1 + np.arange(len(lengths)), lengths), lengths)
    filled.values[concatenate_ranges(filled.starts, surface_forms.lengths)] = surface_forms.values
    return filled
