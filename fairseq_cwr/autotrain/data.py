"""Prepare the corpus with a vocabulary that suits it, and measure the data-bin."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from fairseq_cwr.autotrain.options import TrainOptions
from fairseq_cwr.autotrain.sizes import get_size_row
from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.parallel import Pair
from fairseq_cwr.corpus.prepare_files import format_files_report, prepare_files
from fairseq_cwr.corpus.splits import SPLITS
from fairseq_cwr.errors import InputError

#: The table's sizes suit an alphabet. Each further character, as in Chinese, adds a piece.
_MAX_ALPHABET_SIZE = 300
#: fairseq's default length limit. It skips longer pairs in training and validation.
_MAX_POSITIONS = 1024


@dataclass(frozen=True)
class CorpusSize:
    """The size of a data-bin. Token counts are those of each split's longer side."""

    pair_count: int
    train_token_count: int
    #: Of the pairs that are short enough to validate on.
    valid_token_count: int
    test_token_count: int
    vocab_size: int
    has_joint_vocabulary: bool

    @classmethod
    def measure(cls, data_bin: DataBin) -> Self:
        """Return the size of `data_bin`."""
        languages = data_bin.source, data_bin.target
        train, valid, test = (
            np.array(
                [
                    np.concatenate([block.lengths for block in data_bin.iter_blocks(split, name)])
                    for name in languages
                ]
            )
            for split in SPLITS
        )
        train, valid = (split[:, split.max(axis=0) <= _MAX_POSITIONS] for split in (train, valid))
        if not train.size:
            raise InputError(
                f"Every training pair has over {_MAX_POSITIONS} tokens: split the corpus into "
                "sentences, and pass a new --out."
            )
        train_count, valid_count, test_count = (
            int(split.sum(axis=1).max()) for split in (train, valid, test)
        )
        source_pieces, target_pieces = (data_bin.pieces[name] for name in languages)
        return cls(
            train.shape[1],
            train_count,
            valid_count,
            test_count,
            vocab_size=len(target_pieces),
            has_joint_vocabulary=source_pieces == target_pieces,
        )


def prepare_corpus(options: TrainOptions, vocab_from: Path | None, directory: Path) -> str:
    """Clean, split and binarise the corpus into `directory`, and return the report."""
    report = prepare_files(
        options.paths,
        replace(options.prepare, vocab_from=vocab_from, shrink_vocab=not vocab_from),
        directory,
        layout=options.layout,
        clean=True,
        choose_vocab_size=None if vocab_from or options.prepare.vocab_size else _choose_vocab_size,
    )
    return format_files_report(report, directory)


def _choose_vocab_size(pairs: list[Pair]) -> int:
    characters = set[str]()
    for pair in pairs:
        characters.update(*pair)
    return get_size_row(len(pairs)).vocab_size + max(0, len(characters) - _MAX_ALPHABET_SIZE)
