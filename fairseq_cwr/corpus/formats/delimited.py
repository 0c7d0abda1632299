"""Read the rows of a CSV or TSV file, inferring its delimiter, quoting and header.

The delimiter is a tab, a comma, a semicolon or `|`.
"""

import argparse
import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from fairseq_cwr.corpus.formats.columns import normalize_name
from fairseq_cwr.errors import InputError
from fairseq_cwr.limits import MAX_LINE_LENGTH
from fairseq_cwr.textfile import InputPath, iter_lines

QUOTE_MODES = ("auto", "csv", "literal")
#: The number of rows or records from which a file's layout is inferred.
SAMPLE_ROW_COUNT = 1000

#: The number of rows that are searched for the header, which a title or notes may precede.
_MAX_HEADER_ROW = 10
_QUOTED_CELL = re.compile(r'"(?:[^"]++|"")*+"')
#: Excel's declaration of the delimiter.
_SEPARATOR_DIRECTIVE = re.compile(r"sep=[,;\t|]")


class Row(NamedTuple):
    """A non-blank row."""

    #: The 1-based number of the row's first line.
    line_number: int
    cells: list[str]
    #: For a multi-line row: the cells of its first and of its last line, with quotes as text.
    literal_end_lines: tuple[list[str], ...] = ()


class DelimitedFile:
    """A CSV or TSV file. Its lines are read once, and its rows are parsed on each iteration.

    Args:
        path: The file.
        count_names: Returns how many of the expected column names a row's cells contain.
        quotes: One of `QUOTE_MODES`.
    """

    def __init__(
        self, path: InputPath, count_names: Callable[[Sequence[str]], int], quotes: str
    ) -> None:
        self.path = path
        self._count_names = count_names
        self._lines = [line.replace("\r", " ") for line in iter_lines(path)]
        if self._lines and _SEPARATOR_DIRECTIVE.fullmatch(self._lines[0]):
            self._lines[0] = ""
        self.delimiter = self._detect_delimiter()
        self._literal_widths = Counter(len(row.cells) for row in self._iter_literal_rows())
        self._is_literal = self._infer_literal_quotes() if quotes == "auto" else quotes == "literal"

    @property
    def has_equal_width_lines(self) -> bool:
        """Whether all non-blank lines have the same number of delimiters."""
        return len(self._literal_widths) <= 1

    def iter_rows(self) -> Iterator[Row]:
        """Return an iterator over the non-blank rows, including the header."""
        return self._iter_literal_rows() if self._is_literal else self._iter_quoted_rows()

    def find_header(self) -> Row | None:
        """Return the leading row with the most expected names, or else the first row, if any."""
        leading_rows = islice(self.iter_rows(), _MAX_HEADER_ROW)
        return max(leading_rows, key=lambda row: self._count_names(row.cells), default=None)

    def iter_data_rows(self, header: Row | None) -> Iterator[Row]:
        """Return an iterator over the rows below `header`. Concatenated files repeat the header."""
        if header is None:
            return self.iter_rows()
        first_name, other_cells = normalize_name(header.cells[0]), header.cells[1:]
        return (
            row
            for row in self.iter_rows()
            if row.line_number > header.line_number
            and (row.cells[1:] != other_cells or normalize_name(row.cells[0]) != first_name)
        )

    def check_width(self, row: Row, width: int, min_width: int = 1) -> None:
        """Raise `InputError` if `row` has text beyond `width` cells, or under `min_width` cells."""
        if len(row.cells) < min_width or any(map(str.strip, row.cells[width:])):
            raise InputError(
                f"{self.path}, line {row.line_number}, has {len(row.cells)} cells, not {width}: "
                "put quotes around a text that contains the delimiter or a line break."
            )

    def reject_merged_row(self, row: Row) -> None:
        """Raise `InputError` for a row that unescaped quotes may have merged from several."""
        raise InputError(
            f"{self.path}, line {row.line_number}, opens a quote that appears to span several "
            "rows: pass --quotes literal if they are rows, or --quotes csv if it is one text."
        )

    def _detect_delimiter(self) -> str:
        """Return the delimiter that yields the column names, or the most lines of equal width."""
        lines = [line for line in self._lines[:SAMPLE_ROW_COUNT] if line.strip()]
        masked_lines = [_QUOTED_CELL.sub("", line) for line in lines]

        def count_header_names(delimiter: str) -> int:
            rows = (line.replace('"', "").split(delimiter) for line in lines[:_MAX_HEADER_ROW])
            return max(map(self._count_names, rows), default=0)

        def count_equal_width_lines(delimiter: str) -> int:
            # A tab between two quotes is far more often a delimiter than text.
            rows = (
                line.split(delimiter) for line in (lines if delimiter == "\t" else masked_lines)
            )
            return find_modal_width(cells for cells in rows if len(cells) > 1)[1]

        # A tie, as in a single-column file, goes to the first delimiter. Text often contains a
        # comma, and rarely a tab.
        is_csv = ".csv" in self.path.name.lower()
        if any(map(count_header_names, delimiters := ",;\t|" if is_csv else "\t,;|")):
            return max(delimiters, key=count_header_names)
        return max("\t;,|" if is_csv else "\t,;|", key=count_equal_width_lines)

    def _infer_literal_quotes(self) -> bool:
        """Return whether quotes are text rather than CSV quoting."""
        if not any('"' in line for line in self._lines):
            return False
        may_be_literal = self.has_equal_width_lines
        if self.delimiter == "\t":
            may_be_literal = may_be_literal or not self._has_split_quoted_cell()
            # Text rarely contains a tab, so no quotes enclose a delimiter in such a file.
            if may_be_literal and self._has_quotation():
                return True
        if may_be_literal:
            try:
                for _ in self._iter_quoted_rows():
                    pass
            except InputError:
                return True
        return False

    def _has_split_quoted_cell(self) -> bool:
        """Return whether a line of unusual width has the start or the end of a quoted cell."""
        ((modal_width, _),) = self._literal_widths.most_common(1)
        return any(
            '"' in (cell[0], cell[-1])
            for row in self._iter_literal_rows()
            if len(row.cells) != modal_width
            for cell in row.cells
            if cell.count('"') % 2
        )

    def _has_quotation(self) -> bool:
        """Return whether the quotes in the lines' cells cannot all be from a CSV writer."""
        quoted_row_count, has_escape, has_needless_quotes = 0, False, False
        for row in self._iter_literal_rows():
            cells = [cell for cell in row.cells if '"' in cell]
            if not all(map(_QUOTED_CELL.fullmatch, cells)):
                return True
            quoted_row_count += bool(cells)
            has_escape = has_escape or any('""' in cell for cell in cells)
            # Excel also quotes the cells of a TSV file that contain a list separator.
            has_needless_quotes = has_needless_quotes or any(
                "," not in cell and ";" not in cell for cell in cells
            )
        quotes_all_text = 2 * quoted_row_count > self._literal_widths.total()
        return has_needless_quotes and not (has_escape or quotes_all_text)

    def _iter_literal_rows(self) -> Iterator[Row]:
        for line_number, line in enumerate(self._lines, start=1):
            if any(map(str.strip, cells := line.split(self.delimiter))):
                yield Row(line_number, cells)

    def _iter_quoted_rows(self) -> Iterator[Row]:
        lines, delimiter = self._lines, self.delimiter
        csv.field_size_limit(MAX_LINE_LENGTH)
        reader = csv.reader(
            (f"{line}\n" for line in lines), delimiter=delimiter, strict=True, skipinitialspace=True
        )
        start = 0
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    is_multi_line = reader.line_num > start + 1
                    end_lines = (lines[start], lines[reader.line_num - 1]) if is_multi_line else ()
                    yield Row(start + 1, cells, tuple(line.split(delimiter) for line in end_lines))
                start = reader.line_num
        except csv.Error as error:
            if "field limit" in str(error):
                raise InputError(
                    f"{self.path}, line {start + 1}, starts a quoted cell that is longer than the "
                    f"limit of {MAX_LINE_LENGTH:,} characters: close its quote, or shorten it."
                ) from None
            raise InputError(
                f"{self.path}, line {start + 1}, has a malformed quoted cell ({error}): double the "
                "quotes within a quoted cell, or pass --quotes literal to read quotes as text."
            ) from None


def add_quotes_flag(group: argparse._ArgumentGroup) -> None:
    """Add the flag `--quotes` to `group`."""
    group.add_argument(
        "--quotes",
        choices=QUOTE_MODES,
        default="auto",
        help="whether quotes enclose cells (csv) or are text (literal). In a TSV file, auto "
        "reads them as text unless a CSV writer could have produced all of them (default: "
        "%(default)s)",
    )


def find_modal_width(rows: Iterable[Sequence[str]]) -> tuple[int, int]:
    """Return the most common number of cells, and the number of rows that have it."""
    return max(Counter(map(len, rows)).items(), key=lambda item: item[1], default=(0, 0))


def get_cell(cells: Sequence[str], index: int | None) -> str:
    """Return `cells[index]`, or an empty string if there is no such cell."""
    return cells[index] if index is not None and -len(cells) <= index < len(cells) else ""
