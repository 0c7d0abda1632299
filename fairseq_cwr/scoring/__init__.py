"""Metrics and significance tests for translations and labels. Imports neither torch nor fairseq."""

from fairseq_cwr.scoring.comparison import compare
from fairseq_cwr.scoring.confusion import LabelScores, label_scores
from fairseq_cwr.scoring.fairseq_output import read_hypotheses
from fairseq_cwr.scoring.metrics import METRICS, Metric
from fairseq_cwr.scoring.plot import plot_differences
from fairseq_cwr.scoring.rendering import (
    RENDERERS,
    render_csv,
    render_json,
    render_latex,
    render_markdown,
    render_table,
)
from fairseq_cwr.scoring.results import Comparison, Difference, Interval, Score, SystemResult
from fairseq_cwr.scoring.significance import TESTS
from fairseq_cwr.scoring.table_formats import (
    Cell,
    Table,
    csv_text,
    escape_csv,
    escape_latex,
    escape_markdown,
)

__all__ = [
    "METRICS",
    "RENDERERS",
    "TESTS",
    "Cell",
    "Comparison",
    "Difference",
    "Interval",
    "LabelScores",
    "Metric",
    "Score",
    "SystemResult",
    "Table",
    "compare",
    "csv_text",
    "escape_csv",
    "escape_latex",
    "escape_markdown",
    "label_scores",
    "plot_differences",
    "read_hypotheses",
    "render_csv",
    "render_json",
    "render_latex",
    "render_markdown",
    "render_table",
]
