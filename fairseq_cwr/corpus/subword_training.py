"""Train a SentencePiece or subword-nmt model on pretokenised text."""

import contextlib
import io
import math
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import islice
from pathlib import Path
from typing import Any

import sentencepiece

from fairseq_cwr.corpus import binary
from fairseq_cwr.corpus.subwords import SentencePiece, SubwordNmt
from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import normalize_unicode
from fairseq_cwr.tokens.conventions import BOUNDARY
from fairseq_cwr.tokens.vocabulary import list_user_symbol_pieces

DEFAULT_VOCAB_SIZE = 8000

_MAX_VOCAB_SIZE = 1_000_000
# SentencePiece needs several GB for this many lines, and more would hardly change the model.
_MAX_TRAINING_LINES = 2_000_000
# The trained model depends on the thread count, so the count is the same on every machine.
_THREAD_COUNT = 8
# The trainer skips a line that is longer than this, or that contains U+2585.
_MAX_LINE_BYTES, _RESERVED_CHARACTER = 4192, "\u2585"
# At most 1,000 characters of up to 4 bytes, ending with a word if possible.
_CHUNK = re.compile(r"\S.{0,999}(?!\S)|\S{1000}")


def validate_vocab_size(vocab_size: int) -> None:
    """Raise `InputError` if `vocab_size` is out of range."""
    if not 0 < vocab_size <= _MAX_VOCAB_SIZE:
        raise InputError(f"--vocab-size must be 1 to {_MAX_VOCAB_SIZE}, not {vocab_size}.")


def validate_user_symbol(symbol: str) -> None:
    """Raise `InputError` if `symbol` cannot be a user-defined piece."""
    if symbol in binary.SPECIALS or re.fullmatch("<0x[0-9A-F]{2}>", symbol):
        raise InputError(f"--user-symbols {symbol} is a reserved piece: use another symbol.")
    if not re.fullmatch(rf'[^\s,"{BOUNDARY}]+', symbol) or symbol != normalize_unicode(symbol):
        raise InputError(
            f"--user-symbols {symbol!r} must be in Unicode NFC, without white space, commas, "
            f"double quotes and {BOUNDARY}: use another symbol."
        )


def train_sentencepiece(
    get_lines: Callable[[], Iterable[str]],
    line_count: int,
    vocab_size: int,
    model_path: Path,
    *,
    shrink: bool = False,
    user_symbols: Sequence[str] = (),
) -> list[str]:
    """Write a unigram model whose ids equal fairseq's, and return its pieces.

    With `shrink`, a `vocab_size` that is too large for the text is reduced to the largest that
    fits, and `get_lines` is called a second time. Each of `user_symbols` is always one piece.
    """
    lines = islice(get_lines(), 0, None, math.ceil(line_count / _MAX_TRAINING_LINES))
    try:
        model = _call_interruptibly(
            lambda: _run_sentencepiece_trainer(lines, vocab_size, user_symbols)
        )
    except (RuntimeError, ValueError) as error:
        if match := re.search(r"too high.*<= (\d+)", str(error)):
            if shrink:
                return train_sentencepiece(
                    get_lines, line_count, int(match[1]), model_path, user_symbols=user_symbols
                )
            raise InputError(
                f"--vocab-size {vocab_size} is too large for this corpus: the maximum is "
                f"{match[1]}."
            ) from None
        if match := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise InputError(
                f"--vocab-size {vocab_size} is too small for this corpus: the minimum is "
                f"{match[1]}, for its characters and the 256 bytes."
            ) from None
        raise InputError(f"SentencePiece cannot train --vocab-size {vocab_size}: {error}") from None
    model_path.write_bytes(model)
    return SentencePiece(model_path).get_pieces()


def train_subword_nmt(lines: Iterable[str], merge_count: int, codes_path: Path) -> list[str]:
    """Write BPE codes, and return the special symbols and the text's pieces by frequency."""
    from subword_nmt.learn_bpe import learn_bpe

    word_counts = Counter(word for line in lines for word in line.split())
    entries = (f"{word} {count}" for word, count in word_counts.items())
    with (
        codes_path.open("w", encoding="utf-8") as stream,
        contextlib.redirect_stderr(io.StringIO()),
    ):
        learn_bpe(entries, stream, merge_count, is_dict=True)
    segmentations = SubwordNmt(codes_path).encode(list(word_counts))
    piece_counts: Counter[str] = Counter()
    for word_pieces, count in zip(segmentations, word_counts.values(), strict=True):
        for piece in word_pieces:
            piece_counts[piece] += count
    pieces = [piece for piece, _ in piece_counts.most_common() if piece not in binary.SPECIALS]
    return [*binary.SPECIALS, *pieces]


def _run_sentencepiece_trainer(
    lines: Iterable[str], vocab_size: int, user_symbols: Sequence[str]
) -> bytes:
    """Return the serialised model, which unlike a model file does not embed a file name."""
    model_buffer = io.BytesIO()
    # The model stores its options, so even an empty list would change its bytes.
    user_pieces = list_user_symbol_pieces(user_symbols)
    symbol_options: dict[str, Any] = {"user_defined_symbols": user_pieces} if user_pieces else {}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=_split_long_lines(lines),
        model_writer=model_buffer,
        vocab_size=vocab_size,
        # Identity normalisation and byte fallback make encoding lossless.
        normalization_rule_name="identity",
        byte_fallback=True,
        character_coverage=0.9999,
        bos_id=binary.BOS,
        pad_id=binary.PAD,
        eos_id=binary.EOS,
        unk_id=binary.UNK,
        num_threads=_THREAD_COUNT,
        minloglevel=2,
        **symbol_options,
    )
    return model_buffer.getvalue()


def _split_long_lines(lines: Iterable[str]) -> Iterator[str]:
    """Yield `lines` in chunks that the trainer does not skip. No piece spans a space."""
    for line in lines:
        line = line.replace(_RESERVED_CHARACTER, " ")
        yield from _CHUNK.findall(line) if len(line.encode()) > _MAX_LINE_BYTES else [line]


def _call_interruptibly[Result](function: Callable[[], Result]) -> Result:
    """Return `function()`, called in a daemon thread.

    Python runs no signal handler while the main thread is in native code, so Ctrl-C and SIGTERM
    would wait for minutes.
    """
    future = Future[Result]()

    def resolve_future() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=resolve_future, daemon=True).start()
    return future.result()
