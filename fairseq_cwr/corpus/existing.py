"""Reconstruct the preprocessing of a data-bin that another tool created.

A sample of the training text is segmented again. If the result differs from the stored pieces, as
after --vocabulary-threshold, the subword model is restricted to the training source's pieces.
"""

import math
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from fairseq_cwr.corpus import binary
from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.preprocessing import PREPROCESSING_FILE, Preprocessing, PreprocessingConfig
from fairseq_cwr.corpus.subwords import SUBWORD_MODELS, Subwords
from fairseq_cwr.errors import InputError
from fairseq_cwr.languages import is_chinese
from fairseq_cwr.tokens.ragged import Ragged

_MODEL_FLAGS = {"sentencepiece": "--sentencepiece-model", "subword-nmt": "--bpe-codes"}
_SAMPLE_SIZE = 5000
#: A joint dictionary can contain the pieces of two models.
_MIN_KNOWN_FRACTION = 0.5


def describe_preprocessing(data: DataBin, config: PreprocessingConfig | None) -> Preprocessing:
    """Return the preprocessing that `data` records, or else `config` for both languages.

    Jieba applies only to Chinese. The source's config includes the vocabulary that its subword
    model was restricted to, if any.
    """
    directory = data.directories[0]
    if recorded := Preprocessing.read(directory):
        if config:
            raise InputError(
                f"{directory / PREPROCESSING_FILE} already defines the preprocessing: remove the "
                "preprocessing flags."
            )
        return recorded
    config = config or PreprocessingConfig()
    convention = data.detect_convention(data.source)
    if convention in _MODEL_FLAGS and config.subwords != convention:
        raise InputError(
            f"{directory} has {convention} pieces but no {PREPROCESSING_FILE}: name the model with "
            f"{_MODEL_FLAGS[convention]}, and pass --pretokenizer and --lowercase if they were "
            "applied to the training text."
        )
    configs = {
        language: replace(config, pretokenizer="none")
        if config.pretokenizer == "jieba" and not is_chinese(language)
        else config
        for language in data.pieces
    }
    if config.model:
        vocabulary = _infer_vocabulary(data, config.subwords, Path(config.model))
        configs[data.source] = replace(configs[data.source], vocabulary=vocabulary)
    return Preprocessing(Path(), configs)


def _infer_vocabulary(data: DataBin, kind: str, model_path: Path) -> str | None:
    """Return the source's training pieces, or None if the unrestricted model reproduces them.

    A vocabulary threshold is visible only in the segmentation. Without training data, return the
    dictionary's pieces: that changes only words that would contain <unk>.
    """
    subwords, pieces = SUBWORD_MODELS[kind](model_path), data.pieces[data.source]
    is_used = np.ones(len(pieces), bool)
    if data.has_split("train"):
        blocks = data.iter_blocks("train", data.source)
        first_block = next(blocks)
        if _can_reproduce_segmentation(subwords, first_block, pieces):
            return None
        is_used[:] = False
        for block in chain([first_block], blocks):
            is_used[block.values] = True
    is_used[: len(binary.SPECIALS)] = False
    vocabulary = [pieces[index] for index in np.flatnonzero(is_used)]

    # Restricted to any vocabulary, the wrong model would produce no <unk> and pass unnoticed.
    merged_pieces = {piece for piece in vocabulary if len(piece.removesuffix("@@")) > 1}
    known_count = len(merged_pieces.intersection(subwords.get_pieces()))
    if known_count < _MIN_KNOWN_FRACTION * len(merged_pieces):
        raise InputError(
            f"{_MODEL_FLAGS[kind]} {model_path} produces only {known_count:,} of the "
            f"{len(merged_pieces):,} {data.source} pieces in {data.directories[0]}: pass the model "
            "that segmented this data."
        )
    return " ".join(vocabulary)


def _can_reproduce_segmentation(subwords: Subwords, block: Ragged, pieces: list[str]) -> bool:
    """Return whether `subwords` segments a sample of `block` as it is stored there."""
    stride = math.ceil(len(block) / _SAMPLE_SIZE)
    sample = block.take(np.arange(0, len(block), stride)).tolist()
    sentences = [[pieces[i] for i in ids[:-1]] for ids in sample if binary.UNK not in ids]
    return bool(sentences) and subwords.encode(list(map(subwords.decode, sentences))) == sentences
