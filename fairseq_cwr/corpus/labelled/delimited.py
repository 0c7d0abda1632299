"""Read examples from a CSV or TSV file.

Semicolons, quoted line breaks, blank rows, a title above the header and repeated headers are
accepted. `NA` and blank texts are kept, and the label `1.0` is `1`. A `"` is literal if a CSV
writer cannot have produced the file, as in CoLA.
"""

from collections.abc import Sequence

from fairseq_cwr.corpus.formats.columns import find_column, require_column
from fairseq_cwr.corpus.formats.delimited import DelimitedFile, Row, find_modal_width, get_cell
from fairseq_cwr.corpus.labelled.examples import Columns, Example, make_example
from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import InputPath


def read_delimited(path: InputPath, columns: Columns, needs_labels: bool) -> list[Example]:
    """Return one example for each non-blank row of `path` below its header."""
    table = DelimitedFile(path, columns.count_names, columns.quotes)
    header_row = table.find_header() if columns.names or columns.header else None
    rows = list(table.iter_data_rows(header_row))
    if not (rows or header_row):
        return []
    header = header_row.cells if header_row else []
    width = len(header) or find_modal_width(row.cells for row in rows)[0]

    text_index = require_column(columns.text_choices, header, width, path, "--text-column")
    find_label = require_column if needs_labels else find_column
    label_index = find_label([columns.label], header, width, path, "--label-column")
    split_index = None
    if columns.split:
        split_index = require_column([columns.split], header, width, path, "--split-column")
    if text_index == label_index:
        raise InputError(
            f"--text-column and --label-column both select column {text_index + 1} of {path}: "
            "they must differ."
        )

    examples = []
    for row in rows:
        table.check_width(row, width, min_width=text_index + 1)
        text, label, split = (
            get_cell(row.cells, i) for i in (text_index, label_index, split_index)
        )
        examples.append(make_example(text, label, f"{path}, line {row.line_number},", split))

    if label_index is not None and columns.quotes == "auto":
        # A delimiter in the text shifts the later cells, so those are indexed from the row's end.
        stable_index = label_index if label_index < text_index else label_index - width
        _reject_merged_rows(table, rows, stable_index, {example.label for example in examples})
    return examples


def _reject_merged_rows(
    table: DelimitedFile, rows: Sequence[Row], label_index: int, labels: set[str]
) -> None:
    """Raise `InputError` if a multi-line cell starts and ends in lines that parse as examples.

    Unescaped quotes in two rows merge everything between them into one valid CSV cell.
    """
    for row in rows:
        if row.literal_end_lines and all(
            len(cells) > 1 and get_cell(cells, label_index).strip() in labels
            for cells in row.literal_end_lines
        ):
            table.reject_merged_row(row)
