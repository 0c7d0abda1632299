"""Define a labelled example, and the columns of an input file that contain its fields."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from fairseq_cwr.corpus.formats.columns import normalize_name
from fairseq_cwr.corpus.pretokenize import normalize_whitespace
from fairseq_cwr.textfile import normalize_unicode

# Spreadsheets save the label 1 as "1.0" or "1,00".
_INTEGER = re.compile(r"([+-]?\d+)(?:[.,]0{1,2})?")


class Example(NamedTuple):
    """A text and its label."""

    text: str
    #: Empty for an unlabelled example.
    label: str
    #: The file and line, as the subject of error messages.
    origin: str
    #: The normalised value of the split column, if there is one.
    split: str = ""


LabelledSplits = dict[str, list[Example]]


@dataclass(frozen=True)
class Columns:
    """The layout of an input file. A column is a case-insensitive name or a 1-based number."""

    #: None selects "text" or "sentence".
    text: str | None = None
    label: str = "label"
    split: str | None = None
    #: Whether the file has a header although all columns are selected by number.
    header: bool = False
    #: "csv", "literal", or "auto" to infer the quoting from the file.
    quotes: str = "auto"

    @property
    def text_choices(self) -> tuple[str, ...]:
        """The candidates for the text column, in order of preference."""
        return (self.text,) if self.text else ("text", "sentence")

    @property
    def names(self) -> set[str]:
        """The normalised names that a header is expected to contain."""
        columns = [*self.text_choices, self.label, self.split]
        return {normalize_name(name) for name in columns if name and not name.isdecimal()}

    def count_names(self, cells: Iterable[str]) -> int:
        """Return how many of the expected column names occur in `cells`."""
        return len(self.names.intersection(map(normalize_name, cells)))


def make_example(text: str, label: str, origin: str, split: str = "") -> Example:
    """Return an example whose fields do not depend on the program that saved the cells."""
    label = normalize_cell(label)
    if match := _INTEGER.fullmatch(label):
        label = match[1].removeprefix("+")
    return Example(normalize_cell(text), label, origin, normalize_name(split))


def normalize_cell(cell: str) -> str:
    """Normalise the Unicode form and the white space of `cell`."""
    return normalize_whitespace(normalize_unicode(cell))
