"""The two kinds of section in a report: a table and a figure."""

from dataclasses import dataclass

from matplotlib.figure import Figure

from fairseq_cwr.scoring import Table

MISSING_VALUE = "–"


@dataclass(frozen=True)
class ReportTable:
    """A table with its title and the stem of its LaTeX file's name."""

    file_stem: str
    title: str
    table: Table


@dataclass(frozen=True)
class ReportFigure:
    """A figure with its title and caption, and the stem of its files' names."""

    file_stem: str
    title: str
    caption: str
    #: None if there is nothing to plot.
    figure: Figure | None
