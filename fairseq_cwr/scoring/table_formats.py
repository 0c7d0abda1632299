"""Write tables as plain text, Markdown, LaTeX or CSV, escaping text so that it displays as is."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby

from fairseq_cwr.terminal import escape_unprintable, format_table

_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After the \\ that ends a row, LaTeX would parse [ or * as its argument.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "≤": r"$\leq$",
    "α": r"$\alpha$",
    "†": r"\dag{}",
}
#: The sign of a negative number, which LaTeX would set as a hyphen.
_MINUS_SIGN = re.compile(r"(?<![^\s(])-(?=\d)")


@dataclass(frozen=True)
class Cell:
    """One cell of a `Table`.

    Args:
        text: The unescaped content.
        best: Whether to set the cell in bold, in the formats that support it.
        significant: Whether to underline the cell in LaTeX, and append † in other formats.
    """

    text: str
    best: bool = False
    significant: bool = False


@dataclass(frozen=True)
class Table:
    """A table whose leading columns are left-aligned and whose other columns are right-aligned.

    Args:
        header: The unescaped column titles.
        rows: The cells of each row.
        notes: Unescaped lines to display below the table. One that starts with † explains the
            significant cells.
        left_columns: The number of left-aligned columns.
        is_grouped: Whether consecutive rows with the same first cell form a group, which displays
            that cell once.
        wraps_last_column: Whether the last column is running text, which LaTeX and HTML wrap.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()
    left_columns: int = 1
    is_grouped: bool = False
    wraps_last_column: bool = False

    @property
    def alignments(self) -> str:
        """The alignment of each column: "l" for left, "r" for right and "p" for wrapped."""
        alignments = ("l" * self.left_columns).ljust(len(self.header), "r")
        return alignments[:-1] + "p" if self.wraps_last_column else alignments

    def group_rows(self) -> list[list[Sequence[Cell]]]:
        """Return the groups of rows. The first cell is blank after a group's first row."""
        if not self.is_grouped:
            return [list(self.rows)]
        return [
            [first_row, *([Cell(""), *row[1:]] for row in other_rows)]
            for _, (first_row, *other_rows) in groupby(self.rows, key=lambda row: row[0])
        ]

    def format_notes(self, marker: str = "†") -> list[str]:
        """Return the notes for a format that has bold, and that shows significance as `marker`."""
        return [re.sub("^†", f"{marker}, and bold if the best:", note) for note in self.notes]

    def render_terminal(self) -> str:
        """Return the table as aligned plain text."""
        rows = [list(map(Cell, self.header)), *chain(*self.group_rows())]
        # In a column with a †, pad the other cells so that the digits stay aligned.
        paddings = [
            " " if any(cell.significant for cell in column) else ""
            for column in zip(*rows, strict=True)
        ]
        header, *body = (
            [
                cell.text + ("†" if cell.significant else padding)
                for cell, padding in zip(row, paddings, strict=True)
            ]
            for row in rows
        )
        notes = _format_notes(list(map(escape_unprintable, self.notes)))
        return format_table(header, body, left_columns=self.left_columns) + notes

    def render_markdown(self) -> str:
        """Return the table in GitHub Flavored Markdown, with the notes as a list."""
        rows = [
            list(map(escape_markdown, self.header)),
            ["---:" if alignment == "r" else ":---" for alignment in self.alignments],
            *(list(map(_format_markdown_cell, row)) for row in chain(*self.group_rows())),
        ]
        notes = [f"- {escape_markdown(note)}" for note in self.format_notes()]
        return _join_lines(f"| {' | '.join(row)} |" for row in rows) + _format_notes(notes)

    def render_latex(self) -> str:
        """Return a `tabular` that needs no package, with the notes as comments."""
        columns = self.alignments.replace("p", r"p{0.6\linewidth}")
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline"]
        header_rows: list[Sequence[Cell]] = [list(map(Cell, self.header))]
        for rows in [header_rows, *self.group_rows()]:
            for row in rows:
                lines.append(" & ".join(map(_format_latex_cell, row, self.alignments)) + r" \\")
            lines.append(r"\hline")
        comments = (f"% {escape_unprintable(note)}" for note in self.format_notes("Underlined"))
        return _join_lines([*lines, r"\end{tabular}", *comments])

    def render_latex_float(self, title: str, label: str) -> str:
        """Return a `table*` that needs no package. Its caption is `title` and the notes."""
        caption = " ".join(map(escape_latex, [f"{title}.", *self.format_notes("Underlined")]))
        # A signature has no spaces, and is longer than a line.
        caption = caption.replace(r"\textbar{}", r"\textbar{}\allowbreak{}")
        return _join_lines(
            [
                r"\begin{table*}[tp]",
                r"\centering\small\setlength{\tabcolsep}{4pt}",
                replace(self, notes=()).render_latex().rstrip(),
                rf"\caption{{{caption}}}",
                rf"\label{{{label}}}",
                r"\end{table*}",
            ]
        )


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Format `rows` as CSV.

    Args:
        rows: The values of each row. Numbers keep full precision, None becomes an empty field,
            and strings pass through `escape_csv`.
    """
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(
        [escape_csv(value) if isinstance(value, str) else value for value in row] for row in rows
    )
    return stream.getvalue()


def format_csv_records(records: Sequence[Mapping[str, object]]) -> str:
    """Format `records`, which all have the same keys, as CSV with a header row."""
    return csv_text([records[0].keys(), *(record.values() for record in records)])


def escape_markdown(text: str) -> str:
    """Escape the characters of `text` that Markdown would interpret."""
    return re.sub(r"[\\`*_\[\]<>|~&$]", r"\\\g<0>", escape_unprintable(text))


def escape_latex(text: str) -> str:
    """Escape the characters of `text` that LaTeX would interpret."""
    escaped = escape_unprintable(text).translate(str.maketrans(_LATEX_ESCAPES))
    return re.sub(r"([-'])(?=\1)", r"\1{}", escaped)  # Prevent the ligatures -- and ''.


def escape_csv(text: str) -> str:
    """Prefix `text` with ' if a spreadsheet would evaluate it. The CSV writer adds any quotes."""
    text = escape_unprintable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _format_markdown_cell(cell: Cell) -> str:
    text = escape_markdown(cell.text)
    return (f"**{text}**" if cell.best else text) + (" †" if cell.significant else "")


def _format_latex_cell(cell: Cell, alignment: str) -> str:
    text = escape_latex(cell.text)
    text = _MINUS_SIGN.sub("$-$", text) if alignment == "r" else text
    text = rf"\textbf{{{text}}}" if cell.best else text
    return rf"\underline{{{text}}}" if cell.significant else text


def _format_notes(notes: Sequence[str]) -> str:
    return _join_lines(["", *notes]) if notes else ""


def _join_lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
