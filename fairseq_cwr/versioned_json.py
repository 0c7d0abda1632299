"""JSON objects with a "format" number, so that an older release rejects a newer file."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fairseq_cwr.errors import InputError
from fairseq_cwr.limits import check_json_depth
from fairseq_cwr.textfile import iter_lines


def read_versioned_json[Result](
    path: Path,
    max_format: int,
    build: Callable[[int, dict[str, Any]], Result],
    *,
    fix: str = "restore it or prepare the data again",
) -> Result:
    """Return `build(format_number, other_fields)` for the JSON object in `path`.

    Raise `InputError` if the format number exceeds `max_format`, if the file is malformed or if
    `build` rejects the fields. `fix` ends the message for a malformed file.
    """
    text = "\n".join(iter_lines(path))
    check_json_depth(text, str(path))
    try:
        fields = json.loads(text)
        format_number = fields.pop("format")
        if format_number <= max_format:
            return build(format_number, fields)
    except InputError as error:
        raise InputError(f"Cannot use {path}: {str(error).rstrip('.')}.") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"no field {error}" if isinstance(error, KeyError) else str(error).split("\n")[0]
        raise InputError(f"{path} is damaged ({reason}): {fix}.") from None
    raise InputError(
        f"{path} was written by a newer fairseq_cwr (format {format_number}, and this release "
        f"reads up to {max_format}): upgrade to open it."
    )


def write_versioned_json(path: Path, format_number: int, fields: Mapping[str, Any]) -> None:
    """Write `format_number` and `fields` to `path` as one JSON object."""
    text = json.dumps({"format": format_number, **fields}, indent=2)
    path.write_text(text + "\n", encoding="utf-8")
