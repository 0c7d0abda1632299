"""Reading and writing the lines of text files.

LF ends a line. Python's text mode also breaks at a stray CR, and `str.splitlines` at U+0085 and
U+2028, either of which would shift one side of a parallel corpus against the other.
"""

import codecs
import importlib
import io
import json
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import Any, BinaryIO, cast

from fairseq_cwr.errors import InputError
from fairseq_cwr.limits import MAX_LINE_LENGTH

#: A file, or a member of a zip archive.
type InputPath = Path | zipfile.Path

#: For each suffix: the standard library's module, and its exception for corrupt data.
COMPRESSION_MODULES = {
    ".gz": ("gzip", "BadGzipFile"),
    ".bz2": ("bz2", None),
    ".xz": ("lzma", "LZMAError"),
    ".zst": ("compression.zstd", "ZstdError"),
}

_BOM = "\ufeff"
_LONE_CR = re.compile(r"\r[^\r\n]")
_BUFFER_SIZE = 2**17

# Python decodes whole blocks, so an exception would not give the line number of an invalid byte.
_REPLACE_WITH_NUL = "fairseq_cwr.replace_with_nul"
codecs.register_error(_REPLACE_WITH_NUL, lambda error: ("\0", cast(UnicodeDecodeError, error).end))


def decode_lines(stream: BinaryIO, name: str, *, keep_inner_boms: bool = False) -> Iterator[str]:
    """Yield the lines of a buffered UTF-8 or UTF-16 stream, without line terminators or BOMs.

    `name` is the subject of error messages. Concatenating files leaves BOMs in mid-file; with
    `keep_inner_boms` they count as text.
    """
    text = _open_text(cast(io.BufferedReader, stream))
    try:
        raw_lines = iter(partial(text.readline, MAX_LINE_LENGTH + len("\r\n")), "")
        for line_number, raw_line in enumerate(raw_lines, start=1):
            line = raw_line.rstrip("\r\n")
            if "\0" in line:
                raise InputError(
                    f"{name}, line {line_number}, is not UTF-8 or UTF-16, or has a NUL character: "
                    "save it as UTF-8 text."
                )
            if len(line) > MAX_LINE_LENGTH:
                raise InputError(
                    f"{name}, line {line_number}, is longer than the limit of {MAX_LINE_LENGTH:,} "
                    "characters: split it into several lines."
                )
            yield line if keep_inner_boms else line.replace(_BOM, "")
    finally:
        if not stream.closed:
            text.detach()  # Otherwise the wrapper closes the caller's stream.


@contextmanager
def open_binary(path: InputPath) -> Iterator[BinaryIO]:
    """Yield a buffered stream of a file, decompressed if its suffix is in `COMPRESSION_MODULES`.

    Errors in opening, reading and decompressing it are raised as `InputError`.
    """
    error_types: list[type[Exception]] = [OSError, EOFError, zlib.error, zipfile.BadZipFile]
    try:
        with ExitStack() as stack:
            try:
                stream: Any = stack.enter_context(path.open("rb"))
            except RuntimeError as error:  # A zip member is encrypted, or uses Deflate64.
                raise InputError(f"Cannot read {path} ({error}): extract the archive.") from None
            if compression := COMPRESSION_MODULES.get(PurePath(path.name).suffix.lower()):
                module_name, error_name = compression
                module = importlib.import_module(module_name)
                error_types += [getattr(module, error_name)] if error_name else []
                stream = stack.enter_context(module.open(stream))
            yield stack.enter_context(io.BufferedReader(stream, _BUFFER_SIZE))
    except tuple(error_types) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {reason}.") from None


def iter_lines(path: str | InputPath, *, keep_inner_boms: bool = False) -> Iterator[str]:
    """Yield the lines of a file, which may be compressed, as `decode_lines` does."""
    path = Path(path) if isinstance(path, str) else path
    with open_binary(path) as stream:
        yield from decode_lines(stream, str(path), keep_inner_boms=keep_inner_boms)


def read_lines(path: str | Path) -> list[str]:
    """Return the lines of a file, after `normalize_unicode`."""
    return list(map(normalize_unicode, iter_lines(path)))


def normalize_unicode(text: str) -> str:
    """Return `text` in Unicode NFC and without BOMs."""
    return unicodedata.normalize("NFC", text.replace(_BOM, ""))


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write `lines` to `path` in UTF-8, each terminated by LF."""
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(f"{line}\n" for line in lines)


def _open_text(stream: io.BufferedReader) -> io.TextIOWrapper:
    """Wrap `stream` in a decoder. CR ends a line only if it outnumbers LF in the first block."""
    head = stream.peek(_BUFFER_SIZE)
    encoding = json.detect_encoding(head)
    sample = head.decode(encoding, "ignore")
    newline = None if len(_LONE_CR.findall(sample)) > sample.count("\n") else "\n"
    return io.TextIOWrapper(stream, encoding, _REPLACE_WITH_NUL, newline)
