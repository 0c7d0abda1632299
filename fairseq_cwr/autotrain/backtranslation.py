"""Translate target-language text into the source language, and add the pairs to a data-bin."""

import logging
import math
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from pathlib import Path

from fairseq_cwr.atomic import create_directory_atomically, write_lines_atomically
from fairseq_cwr.autotrain.listener import Listener, Progress
from fairseq_cwr.corpus.checks.findings import CHECKS
from fairseq_cwr.corpus.cleaning import clean_corpus, format_reason_counts
from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.parallel import Pair, read_pairs
from fairseq_cwr.corpus.prepare import PrepareOptions, prepare_parallel
from fairseq_cwr.corpus.prepare_files import REMOVED_PAIRS_FILE
from fairseq_cwr.corpus.preprocessing import Preprocessing
from fairseq_cwr.decoding.translator import Translator
from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import iter_lines

#: In lines. A chunk is the unit of resuming, and of checking the deadline.
_CHUNK_SIZE = 250


def read_monolingual_text(path: Path, data_bin: DataBin) -> list[str]:
    """Return the distinct non-blank lines of `path`, after checking that they can be used."""
    if data_bin.pieces[data_bin.source] != data_bin.pieces[data_bin.target]:
        raise InputError("--monolingual needs a joint vocabulary, which the --init model lacks.")
    preprocessing = Preprocessing.read(data_bin.directories[0])
    lines = list(iter_lines(path))
    if preprocessing:
        codec = preprocessing.load_codec(data_bin.target).word_codec
        for line_number, line in enumerate(lines, start=1):
            try:
                codec.check_word_length(line)
            except InputError as error:
                raise InputError(f"{path}, line {line_number}: {error}") from None
    if not (lines := list(dict.fromkeys(filter(None, map(str.strip, lines))))):
        raise InputError(f"--monolingual {path} has no text: pass one sentence on each line.")
    return lines


@contextmanager
def _suppress_translator_warnings() -> Iterator[None]:
    """Drop the warnings about single lines, whose line numbers are relative to a chunk."""
    logger = logging.getLogger(Translator.__module__)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


@_suppress_translator_warnings()
def back_translate(
    lines: Sequence[str],
    translator: Translator,
    chunk_directory: Path,
    deadline: float | None,
    listener: Listener,
) -> list[Pair]:
    """Return (translation, line) for as many of `lines` as fit, but at least for one chunk.

    The translations are cached in `chunk_directory`.
    """
    pairs: list[Pair] = []
    chunk_seconds = 0.0
    for index, chunk in enumerate(batched(lines, _CHUNK_SIZE)):
        listener.show_progress(Progress("back-translation", len(pairs), len(lines), {}))
        path, start_time = chunk_directory / f"{index}.txt", time.monotonic()
        if not path.exists():
            if pairs and start_time + chunk_seconds > (deadline or math.inf):
                break
            write_lines_atomically(path, translator(chunk))
            chunk_seconds = time.monotonic() - start_time
        pairs += zip(iter_lines(path), chunk, strict=True)
    return pairs


def write_combined_data(pairs: list[Pair], data_bin: DataBin, output_directory: Path) -> str:
    """Copy `data_bin`, add the cleaned `pairs` as its part `train1`, and return a summary."""
    languages, data_directory = (data_bin.source, data_bin.target), data_bin.directories[0]
    held_out = {
        split: list(read_pairs(data_directory / split, *languages)) for split in ("valid", "test")
    }
    with create_directory_atomically(output_directory) as directory:
        shutil.copytree(data_directory, directory, dirs_exist_ok=True)
        try:
            corpus = clean_corpus({"train": pairs, **held_out})
        except InputError:
            return f"None of the {len(pairs):,} back-translated lines is usable."
        corpus.write_removed_pairs(directory / REMOVED_PAIRS_FILE, languages)
        options = PrepareOptions(*languages, vocab_from=data_directory, allowed=CHECKS)
        part_directory = directory / "part"
        prepare_parallel({"train": corpus.splits["train"]}, options, part_directory)
        for path in list(part_directory.glob("train.*")):
            path.rename(directory / path.name.replace("train", "train1", 1))
        shutil.rmtree(part_directory)
    return (
        f"Added {len(corpus.splits['train']):,} back-translated pairs. Removed: "
        f"{format_reason_counts(corpus)}."
    )
