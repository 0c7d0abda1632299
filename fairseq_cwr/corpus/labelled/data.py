"""Read the data-bin that `prepare-labelled` writes, and its metadata.

- `labelled.json`: the `Metadata` and the format number.
- `SPLIT.text`, `SPLIT.labels`: one text or label per line. An unlabelled split has no `.labels`.
- `SPLIT.bin`, `SPLIT.idx`: the token ids.
- `dict.labels.txt`: the classes in the model's order, with their training counts.
- `spm.model` or `tokenizer/`: the vocabulary.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from fairseq_cwr.corpus import binary
from fairseq_cwr.corpus.labelled.tokenizers import PretrainedTokenizer, SentencePieceTokenizer
from fairseq_cwr.corpus.preprocessing import PreprocessingConfig, WordCodec
from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import read_lines
from fairseq_cwr.tokens.ragged import Ints, Ragged
from fairseq_cwr.versioned_json import read_versioned_json, write_versioned_json

METADATA_FILE = "labelled.json"
FORMAT_VERSION = 1
CLASSES_FILE = "dict.labels.txt"
SENTENCEPIECE_FILE = "spm.model"
TOKENIZER_DIRECTORY = "tokenizer"


@dataclass(frozen=True)
class Metadata:
    """The preprocessing of a labelled data-bin. The field names are stored in `labelled.json`."""

    #: In tokens, including special tokens. Longer texts are truncated.
    max_length: int
    #: The name or directory of the model whose tokenizer is used, if any.
    pretrained: str | None = None
    language: str = "en"
    pretokenizer: str = "none"
    lowercase: bool = False

    def load_word_codec(self) -> WordCodec:
        """Load the pretokenisation that precedes SentencePiece."""
        return WordCodec(PreprocessingConfig(self.pretokenizer, self.lowercase), self.language)

    def write(self, directory: Path) -> None:
        """Write `labelled.json` to `directory`."""
        write_versioned_json(directory / METADATA_FILE, FORMAT_VERSION, asdict(self))

    @classmethod
    def read(cls, directory: Path) -> Metadata:
        """Read the `labelled.json` in `directory`."""
        path = directory / METADATA_FILE
        if not path.exists():
            raise InputError(
                f"{directory} has no {METADATA_FILE}: create it with "
                "`fairseq-cwr prepare-labelled`."
            )
        return read_versioned_json(path, FORMAT_VERSION, lambda _, fields: cls(**fields))


class LabelledData:
    """The classes, tokenizer and splits of the labelled data-bin in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.metadata = Metadata.read(directory)
        self.classes = binary.read_dictionary(directory / CLASSES_FILE)[len(binary.SPECIALS) :]

    @cached_property
    def tokenizer(self) -> SentencePieceTokenizer | PretrainedTokenizer:
        """The tokenizer that encoded the splits, loaded on first use."""
        max_length = self.metadata.max_length
        if model_path := self.find_subword_model("sentencepiece"):
            return SentencePieceTokenizer(model_path, self.metadata.load_word_codec(), max_length)
        return PretrainedTokenizer(str(self.directory / TOKENIZER_DIRECTORY), max_length)

    def find_subword_model(self, convention: str) -> Path | None:
        """Return the path of the trained subword model, if it is one of `convention`."""
        is_match = convention == "sentencepiece" and not self.metadata.pretrained
        return self.directory / SENTENCEPIECE_FILE if is_match else None

    def compute_fingerprint(self) -> str:
        """Return a SHA-256 digest of the mappings from ids to pieces and to classes."""
        mappings = json.dumps([self.tokenizer.pieces, self.classes])
        return hashlib.sha256(mappings.encode()).hexdigest()

    def read_sentences(self, split: str) -> Ragged:
        """Return the token ids of each text of `split`."""
        if not binary.is_memory_mapped(self.directory / split):
            raise InputError(f"{self.directory} has no split {split!r}.")
        return Ragged.from_blocks(binary.read_dataset(self.directory / split), np.int64)

    def read_labelled(self, split: str) -> tuple[Ragged, Ints]:
        """Return the sentences of `split` and their indices into `classes`, shape (sentences,)."""
        sentences, path = self.read_sentences(split), self.directory / f"{split}.labels"
        if not path.exists():
            raise InputError(
                f"The {split} split of {self.directory} has no labels to score against."
            )
        class_ids = {label: index for index, label in enumerate(self.classes)}
        targets = np.array([class_ids.get(label, -1) for label in read_lines(path)], np.int64)
        if len(targets) != len(sentences) or targets.min() < 0:
            raise InputError(
                f"{path} does not match the {len(sentences):,} texts of {split} and the classes in "
                f"{CLASSES_FILE}: prepare the data again."
            )
        return sentences, targets
