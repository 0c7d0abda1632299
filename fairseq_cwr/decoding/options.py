"""The flags of `translate`, `predict` and `export`, which a study's config also holds.

This module imports neither torch nor fairseq, so that flags can be checked without either.
"""

import argparse
import os
from numbers import Integral
from pathlib import Path

from fairseq_cwr.corpus.preprocessing import PreprocessingConfig
from fairseq_cwr.corpus.pretokenize import PRETOKENIZERS
from fairseq_cwr.errors import InputError

DEFAULT_BEAM = 5
DEFAULT_LENGTH_PENALTY = 1.0
FAIRSEQ_FORMAT, CTRANSLATE2_FORMAT = EXPORT_FORMATS = "fairseq", "ctranslate2"
QUANTIZATIONS = ("int8",)

StrPath = str | os.PathLike[str]


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags that locate a translation model's data-bin and describe its preprocessing."""
    parser.add_argument("--data", type=Path, help="the data-bin, if it has moved since training")
    parser.add_argument(
        "--skip-dictionary-check",
        action="store_true",
        help="skip the loss-based dictionary check of a checkpoint that records no dictionaries",
    )
    group = parser.add_argument_group("preprocessing of a data-bin that `prepare` did not create")
    subwords = group.add_mutually_exclusive_group()
    subwords.add_argument(
        "--sentencepiece-model", metavar="FILE", help="the source language's SentencePiece model"
    )
    subwords.add_argument(
        "--bpe-codes", metavar="FILE", help="the source language's subword-nmt or fastBPE codes"
    )
    group.add_argument(
        "--pretokenizer",
        choices=PRETOKENIZERS,
        default="none",
        help="the source language's word tokeniser (default: %(default)s)",
    )
    group.add_argument("--lowercase", action="store_true", help="lower-case the source text")


def add_translation_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `Translator.from_args` reads."""
    parser.add_argument(
        "--beam", type=int, default=DEFAULT_BEAM, help="beam size (default: %(default)s)"
    )
    parser.add_argument(
        "--lenpen",
        type=float,
        default=DEFAULT_LENGTH_PENALTY,
        help="length penalty (default: %(default)s)",
    )
    parser.add_argument(
        "--batch-size",
        type=int,
        metavar="N",
        help="maximum number of sentences in a batch (default: a limit on its tokens)",
    )
    _add_cpu_option(parser)
    parser.add_argument(
        "--no-sentence-split",
        action="store_true",
        help="translate each line as one input, as fairseq-generate does",
    )
    add_model_options(parser)


def add_prediction_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `predict`."""
    parser.add_argument("--split", help="train, valid or test (default: read standard input)")
    parser.add_argument(
        "--data", type=Path, help="the data directory, if it has moved since training"
    )
    _add_cpu_option(parser)


def get_preprocessing_config(args: argparse.Namespace) -> PreprocessingConfig | None:
    """Return the preprocessing that the flags of `add_model_options` describe, if any is set."""
    return build_preprocessing_config(
        args.sentencepiece_model, args.bpe_codes, args.pretokenizer, args.lowercase
    )


def build_preprocessing_config(
    sentencepiece_model: StrPath | None,
    bpe_codes: StrPath | None,
    pretokenizer: str,
    lowercase: bool,
) -> PreprocessingConfig | None:
    """Return the preprocessing that the arguments describe, or None if all have their defaults."""
    if sentencepiece_model and bpe_codes:
        raise InputError("--sentencepiece-model and --bpe-codes are exclusive: pass one of them.")
    model = sentencepiece_model or bpe_codes
    subwords = "sentencepiece" if sentencepiece_model else "subword-nmt" if model else "none"
    model_path = os.fspath(model) if model else None
    config = PreprocessingConfig(pretokenizer, lowercase, subwords, model_path)
    return None if config == PreprocessingConfig() else config


def check_positive_integer(flag: str, value: object) -> None:
    """Raise `InputError` unless the `value` of `flag` is an integer of at least 1."""
    if not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{flag} must be an integer of at least 1, got {value!r}.")


def check_nbest(nbest: int, beam: int) -> None:
    """Raise `InputError` unless `nbest` is between 1 and `beam`."""
    check_positive_integer("--beam", beam)
    check_positive_integer("--nbest", nbest)
    if nbest > beam:
        raise InputError(f"--nbest must be at most --beam ({beam}), got {nbest}: raise --beam.")


def _add_cpu_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cpu", action="store_true", help="use the CPU even if a GPU is available")
