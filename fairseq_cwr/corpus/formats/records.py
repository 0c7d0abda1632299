"""Read the records of a JSON Lines, JSON or Parquet file."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import chain, dropwhile
from typing import NamedTuple

from fairseq_cwr.corpus.formats.detection import FileFormat, detect_format
from fairseq_cwr.errors import InputError
from fairseq_cwr.limits import MAX_LINE_LENGTH, check_json_depth
from fairseq_cwr.textfile import InputPath, iter_lines, open_binary

_PARQUET_BATCH_SIZE = 10_000
#: The first line of a file that is one array of records.
_ARRAY_START = re.compile(r"\s*\[\s*(\{|$)")
# Python rejects the conversion of an integer with over 4,300 digits.
_JSON_DECODER = json.JSONDecoder(parse_int=str)


class Record(NamedTuple):
    """The fields of one record. The items of a JSON array are named by their 1-based position."""

    #: The file and the line or row, as the subject of error messages.
    origin: str
    fields: Mapping[str, object]


def iter_records(path: InputPath) -> Iterator[Record]:
    """Return an iterator over the records of a file whose format is JSON or Parquet."""
    is_parquet = detect_format(path) == FileFormat.PARQUET
    return _iter_parquet_records(path) if is_parquet else _iter_json_records(path)


def format_value(value: object, name: str, origin: str) -> str:
    """Return the value of the field `name` as text, which is empty for a missing value."""
    if isinstance(value, bytes):  # Some Parquet writers do not annotate their strings.
        try:
            value = value.decode()
        except UnicodeDecodeError:
            raise InputError(f"{origin} has bytes in {name!r} that are not UTF-8 text.") from None
    if isinstance(value, str):
        if len(value) > MAX_LINE_LENGTH:
            raise InputError(
                f"{origin} has {len(value):,} characters in {name!r}, and the limit is "
                f"{MAX_LINE_LENGTH:,}: split the text."
            )
        # A tweet that was truncated inside an emoji contains an unpaired surrogate.
        return value.encode(errors="replace").decode().replace("\0", "")
    if isinstance(value, list | dict):
        raise InputError(f"{origin} has several values in {name!r}, expected one.")
    if value is None or value != value:  # pandas writes NaN for a missing value.
        return ""
    return json.dumps(value) if isinstance(value, int | float) else str(value)


def _iter_json_records(path: InputPath) -> Iterator[Record]:
    lines = dropwhile(lambda item: not item[1].strip(), enumerate(iter_lines(path), start=1))
    first_number, first_line = next(lines, (1, ""))
    if _ARRAY_START.match(first_line):
        text = "\n" * (first_number - 1) + "\n".join([first_line, *(line for _, line in lines)])
        items = _parse_json(text, str(path), "array")
        assert isinstance(items, list)
        for number, item in enumerate(items, start=1):
            yield _make_record(item, f"{path}, item {number},")
        return
    for line_number, line in chain([(first_number, first_line)], lines):
        if line.strip():
            origin = f"{path}, line {line_number},"
            yield _make_record(_parse_json(line, origin, "object"), origin)


def _parse_json(text: str, origin: str, expected_type: str) -> object:
    check_json_depth(text, origin)
    try:
        return _JSON_DECODER.decode(text)
    except json.JSONDecodeError as error:
        location = f", in line {error.lineno}" if "\n" in text else ""
        raise InputError(
            f"{origin} is not one valid JSON {expected_type} ({error.msg}{location})."
        ) from None


def _make_record(value: object, origin: str) -> Record:
    if isinstance(value, list):
        value = {str(position): item for position, item in enumerate(value, start=1)}
    if not isinstance(value, dict):
        raise InputError(f"{origin} is neither a JSON object nor an array.")
    return Record(origin, value)


def _iter_parquet_records(path: InputPath) -> Iterator[Record]:
    from pyarrow import ArrowException, parquet  # type: ignore[import-untyped, unused-ignore]

    with open_binary(path) as stream:
        try:
            batches = parquet.ParquetFile(stream).iter_batches(
                _PARQUET_BATCH_SIZE, use_threads=False
            )
            rows = chain.from_iterable(batch.to_pylist() for batch in batches)
            for row_number, fields in enumerate(rows, start=1):
                yield Record(f"{path}, row {row_number},", fields)
        except (ArrowException, UnicodeDecodeError) as error:
            raise InputError(
                f"{path} is truncated or is not Parquet: {str(error).rstrip('.')}."
            ) from None
