"""Encode texts for a classifier, with SentencePiece or with a pretrained model's tokenizer."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from fairseq_cwr.corpus import binary
from fairseq_cwr.corpus.encoding import Encoder
from fairseq_cwr.corpus.preprocessing import WordCodec
from fairseq_cwr.corpus.subwords import SentencePiece
from fairseq_cwr.errors import InputError
from fairseq_cwr.hf_models import load_pretrained
from fairseq_cwr.tokens import Vocabulary
from fairseq_cwr.tokens.hf_tokenizer import build_tokenizer_vocabulary, get_tokenizer_pieces
from fairseq_cwr.tokens.ragged import Ragged, concatenate_ranges


class SentencePieceTokenizer:
    """The tokenizer that `prepare-labelled` trains on the training texts."""

    pad_id = binary.PAD

    def __init__(self, model_path: Path, word_codec: WordCodec, max_length: int) -> None:
        subwords = SentencePiece(model_path)
        self.pieces = subwords.get_pieces()
        self._encoder = Encoder(subwords, self.pieces)
        self._word_codec = word_codec
        self._max_length = max_length

    def encode_texts(self, texts: Sequence[str]) -> Ragged:
        """Return the ids of each text, truncated to `max_length` and terminated by </s>."""
        encoded = self._encoder.encode_lines([self._word_codec.split_words(text) for text in texts])
        lengths = np.minimum(encoded.lengths, self._max_length)
        truncated = Ragged(encoded.values[concatenate_ranges(encoded.starts, lengths)], lengths)
        truncated.values[truncated.ends - 1] = binary.EOS
        return truncated

    def build_vocabulary(self, convention: str | None, protected: Sequence[str]) -> Vocabulary:
        """Return the vocabulary for a `Perturber`."""
        return Vocabulary(
            self.pieces,
            [binary.BOS, binary.EOS],
            binary.PAD,
            binary.UNK,
            convention=convention or "sentencepiece",
            protected=protected,
        )


class PretrainedTokenizer:
    """The tokenizer of the Hugging Face model `name`, which may be a directory."""

    def __init__(self, name: str, max_length: int) -> None:
        self.tokenizer = load_pretrained("AutoTokenizer", name)
        self.pieces = get_tokenizer_pieces(self.tokenizer)
        self.pad_id: int = self.tokenizer.pad_token_id
        self._max_length = max_length
        if self.pad_id is None:
            raise InputError(f"The tokenizer of {name} has no padding token: use an encoder model.")

    def encode_texts(self, texts: Sequence[str]) -> Ragged:
        """Return the ids of each text with its special tokens, truncated to `max_length`."""
        sentences = self.tokenizer(
            list(texts),
            truncation=True,
            max_length=self._max_length,
            # A literal "[SEP]" or "<pad>" in the text must not map to the special token.
            split_special_tokens=True,
        )["input_ids"]
        lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
        return Ragged(np.fromiter(chain.from_iterable(sentences), np.int64), lengths)

    def build_vocabulary(self, convention: str | None, protected: Sequence[str]) -> Vocabulary:
        """Return the vocabulary for a `Perturber`."""
        return build_tokenizer_vocabulary(self.tokenizer, convention, protected)
