"""Read a parallel data-bin, in one directory or several shards, created by any tool."""

import os
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import numpy as np

from fairseq_cwr.corpus import binary
from fairseq_cwr.corpus.preprocessing import Preprocessing
from fairseq_cwr.errors import InputError
from fairseq_cwr.tokens import Vocabulary
from fairseq_cwr.tokens.conventions import detect_convention
from fairseq_cwr.tokens.ragged import Ints, Ragged
from fairseq_cwr.tokens.vocabulary import find_piece_ids


class DataBin:
    """The dictionaries and binary datasets of one language pair.

    Args:
        directories: One directory, or several shards in fairseq's `a:b:c` syntax.
        source: The source language. None infers it from the file names.
        target: The target language. None infers it from the file names.
    """

    def __init__(
        self, directories: str | Path, source: str | None = None, target: str | None = None
    ) -> None:
        self.directories = [Path(directory) for directory in str(directories).split(os.pathsep)]
        for directory in self.directories:
            if not directory.is_dir():
                raise InputError(f"The data directory {directory} does not exist.")
        self.source, self.target = self._infer_language_pair(source, target)
        #: Each language's pieces, indexed by id.
        self.pieces = {
            language: self._read_pieces(language) for language in (self.source, self.target)
        }

    def build_vocabulary(
        self, language: str, convention: str | None = None, protected: Sequence[str] = ()
    ) -> Vocabulary:
        """Return the vocabulary of `language`. A `protected` piece may be in either dictionary."""
        for name in protected:
            if not any(find_piece_ids(name, pieces) for pieces in self.pieces.values()):
                raise InputError(f"Cannot protect {name!r}: it is a piece of neither dictionary.")
        pieces = self.pieces[language]
        protected_ids = [
            piece_id for name in protected for piece_id in find_piece_ids(name, pieces)
        ]
        return Vocabulary(
            pieces,
            [binary.BOS, binary.EOS, *protected_ids],
            binary.PAD,
            binary.UNK,
            convention=convention or self.detect_convention(language),
        )

    def detect_convention(self, language: str) -> str:
        """Return the subword convention of the dictionary of `language`."""
        # fairseq splits text at spaces, so pieces without boundary markers are words.
        return detect_convention(self.pieces[language]) or "words"

    def find_subword_model(self, language: str, convention: str) -> Path | None:
        """Return the subword model of `language`, if the data-bin records one of `convention`."""
        preprocessing = Preprocessing.read(self.directories[0])
        return preprocessing.get_subword_model(language, convention) if preprocessing else None

    def has_split(self, split: str) -> bool:
        """Return whether every shard has the source side of `split`."""
        return all(self._find_prefix(shard, split, self.source) for shard in self.directories)

    def find_prefixes(self, split: str, language: str) -> list[Path]:
        """Return the dataset prefixes of `split`, `split1`, ... in every shard."""
        prefixes = []
        for directory in self.directories:
            for part in count():
                prefix = self._find_prefix(directory, f"{split}{part or ''}", language)
                if prefix is None and part == 0:
                    raise InputError(
                        f"{directory} has no {split}.{self.source}-{self.target}.{language} data."
                    )
                if prefix is None:
                    break
                prefixes.append(prefix)
        return prefixes

    def iter_blocks(self, split: str, language: str) -> Iterator[Ragged]:
        """Yield all sentences of `split` in blocks."""
        for prefix in self.find_prefixes(split, language):
            if binary.is_memory_mapped(prefix):
                yield from binary.read_dataset(prefix)
            else:
                yield self._read_legacy_dataset(prefix, language)

    def iter_token_arrays(self, split: str, language: str) -> Iterator[Ints]:
        """Yield the ids of each block, of shape (tokens,), as the `corpus` of a `Perturber`.

        Every sentence ends with </s>, so a block needs no other sentence boundaries.
        """
        return (block.values for block in self.iter_blocks(split, language))

    def _find_prefix(self, directory: Path, split: str, language: str) -> Path | None:
        for pair in (f"{self.source}-{self.target}", f"{self.target}-{self.source}"):
            prefix = directory / f"{split}.{pair}.{language}"
            if prefix.exists() or Path(f"{prefix}.idx").exists():
                return prefix
        return None

    def _read_legacy_dataset(self, prefix: Path, language: str) -> Ragged:
        """Read a dataset that is not in the `mmap` format with fairseq's own reader."""
        from fairseq.data import Dictionary, data_utils, indexed_dataset

        dictionary = Dictionary.load(str(self.directories[0] / f"dict.{language}.txt"))
        dataset_format = indexed_dataset.infer_dataset_impl(str(prefix))
        dataset = data_utils.load_indexed_dataset(
            str(prefix), dictionary, "lazy" if dataset_format == "cached" else dataset_format
        )
        sentences = [dataset[index].numpy() for index in range(len(dataset))]
        return Ragged(np.concatenate(sentences), np.array(dataset.sizes, np.int64))

    def _read_pieces(self, language: str) -> list[str]:
        first_path, *other_paths = (shard / f"dict.{language}.txt" for shard in self.directories)
        pieces = binary.read_dictionary(first_path)
        # fairseq reads only the first shard's dictionary, so the others are optional.
        for path in filter(Path.exists, other_paths):
            if binary.read_dictionary(path) != pieces:
                raise InputError(
                    f"{path} differs from {first_path}: binarise every shard with the same "
                    "--srcdict and --tgtdict."
                )
        return pieces

    def _infer_language_pair(self, source: str | None, target: str | None) -> tuple[str, str]:
        if source and target:
            return source, target
        directory = self.directories[0]
        languages = [path.stem.removeprefix("dict.") for path in directory.glob("dict.*.txt")]
        pairs = [
            (first, second)
            for first in languages
            for second in languages
            if any(directory.glob(f"*.{first}-{second}.{first}*"))
        ]
        if len(pairs) != 1:
            raise InputError(
                f"Expected one language pair in {directory}, found {len(pairs)}: if it is a "
                "data-bin, pass --source-lang and --target-lang."
            )
        first, second = pairs[0]
        if source == second or target == first:
            first, second = second, first
        return source or first, target or second
