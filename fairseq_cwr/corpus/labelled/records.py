"""Read examples from the records of a JSON Lines or Parquet file."""

from collections.abc import Sequence

from fairseq_cwr.corpus.formats.columns import normalize_name
from fairseq_cwr.corpus.formats.records import Record, format_value, iter_records
from fairseq_cwr.corpus.labelled.examples import Columns, Example, make_example
from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import InputPath


def read_records(path: InputPath, columns: Columns, needs_labels: bool) -> list[Example]:
    """Return one example for each record of `path`."""
    label_flag = "--label-column" if needs_labels else None
    examples = []
    for record in iter_records(path):
        text = _get_field(record, columns.text_choices, "--text-column")
        label = _get_field(record, [columns.label], label_flag)
        split = _get_field(record, [columns.split], "--split-column") if columns.split else ""
        examples.append(make_example(text, label, record.origin, split))
    return examples


def _get_field(record: Record, choices: Sequence[str], flag: str | None) -> str:
    """Return the first of `choices` in `record` as text, preferring an exact match of its name.

    `flag` is the flag that the error for a missing field suggests. None makes the field optional.
    """
    origin, fields = record
    names = [name for name in choices if name in fields] or [
        name
        for choice in choices
        for name in fields
        if normalize_name(name) == normalize_name(choice)
    ]
    if not names and flag:
        raise InputError(
            f"{origin} has the fields {', '.join(fields)[:300]}, but no {choices[0]!r}: "
            f"select one with {flag}."
        )
    return format_value(fields[names[0]], names[0], origin) if names else ""
