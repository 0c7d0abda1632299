"""Render a comparison in each output format. Every result ends with a newline."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, fields
from statistics import fmean, stdev
from typing import Any

from fairseq_cwr.scoring.metrics import Metric
from fairseq_cwr.scoring.results import Comparison, Difference, Interval, Score
from fairseq_cwr.scoring.table_formats import Cell, Table, format_csv_records

_SCORE_COLUMNS = ("System", "Runs", "Score", "Interval")
_DIFFERENCE_COLUMNS = ("Diff.", "Diff. interval", "p", "Holm p", "Wins")
_TEST_NOTES = {
    "bootstrap": "Single runs: paired bootstrap. It counts test-set noise, not seed noise.",
    "randomisation": (
        "Single runs: approximate randomisation. It counts test-set noise, not seed noise."
    ),
    "mcnemar": "Single runs: McNemar's exact test of accuracy. It does not count seed noise.",
    "bootstrap+seeds": (
        "Several runs: mean ± standard deviation. The test counts test-set noise and seed noise."
    ),
}
_SHARED_VARIANCE_NOTE = "Against several runs, a single run is taken to vary as much as they do."
#: The renderer of each output format that consists of tables.
TABLE_FORMATS: dict[str, Callable[[Table], str]] = {
    "table": Table.render_terminal,
    "markdown": Table.render_markdown,
    "latex": Table.render_latex,
}


def render_table(comparison: Comparison) -> str:
    """Render `comparison` as one plain-text table per metric."""
    return _render_tables(comparison, Table.render_terminal)


def render_markdown(comparison: Comparison) -> str:
    """Render `comparison` as one Markdown table per metric."""
    return _render_tables(comparison, Table.render_markdown)


def render_latex(comparison: Comparison) -> str:
    """Render `comparison` as one LaTeX `tabular` per metric."""
    return _render_tables(comparison, Table.render_latex)


def render_json(comparison: Comparison) -> str:
    """Render `comparison` as JSON, at full precision."""
    systems = [
        {"name": system.name} | {key: _flatten_score(score) for key, score in system.scores.items()}
        for system in comparison.systems
    ]
    attributes = ("signatures", "lines", "resamples", "seed", "alpha", "warnings")
    document = {"systems": systems} | {key: getattr(comparison, key) for key in attributes}
    return json.dumps(document, indent=2) + "\n"


def render_csv(comparison: Comparison) -> str:
    """Render `comparison` as CSV: one row per metric and system, with the fields of the JSON."""
    return format_csv_records([record for _, _, record in iter_score_records(comparison)])


def iter_score_records(comparison: Comparison) -> Iterator[tuple[str, Metric, dict[str, object]]]:
    """Yield each system's name, each metric, and the flat record of that score."""
    for metric in comparison.metrics:
        for name, score in comparison.get_scores(metric).items():
            row: dict[str, object] = {"system": name, "metric": metric.key}
            for key, value in _flatten_score(score).items():
                if key.endswith("interval"):
                    row[f"{key}_low"], row[f"{key}_high"] = value or (None, None)
                else:
                    row[key] = len(value) if key == "runs" else value
            yield name, metric, row | {"signature": comparison.signatures[metric.key]}


RENDERERS: dict[str, Callable[[Comparison], str]] = {
    "table": render_table,
    "json": render_json,
    "csv": render_csv,
    "markdown": render_markdown,
    "latex": render_latex,
}


def build_metric_table(comparison: Comparison, metric: Metric) -> Table:
    """Return the table of one metric."""
    scores = comparison.get_scores(metric)
    columns = [*_SCORE_COLUMNS, *(_DIFFERENCE_COLUMNS if len(scores) > 1 else ())]
    if len(scores) == 2:
        columns.remove("Holm p")
    if all(score.spread is None for score in scores.values()):
        columns.remove("Runs")
    coverage = format_coverage(comparison)
    titles = {"Score": metric.title, "Interval": coverage, "Diff. interval": coverage}
    rows = [_build_row(comparison, name, metric) for name in scores]
    return Table(
        header=[titles.get(column, column) for column in columns],
        rows=[[row.get(column, Cell("")) for column in columns] for row in rows],
        notes=describe_comparison(comparison, metric),
    )


def build_score_cell(comparison: Comparison, system: str, metric: Metric) -> Cell:
    """Return "mean ± std". It is marked as the best only if it is also a significant gain."""
    score = comparison[system].scores[metric.key]
    is_gain = bool(score.difference and score.difference.significant_gain)
    is_best = is_gain and system in comparison.find_best_systems(metric)
    return Cell(format_mean(score.runs, metric), is_best, is_gain)


def get_difference_header(comparison: Comparison) -> list[str]:
    """Return the column titles of `build_difference_cells`."""
    return ["Diff.", format_coverage(comparison), "Holm p" if len(comparison.systems) > 2 else "p"]


def build_difference_cells(score: Score | None, metric: Metric) -> list[Cell]:
    """Return the difference, its interval and its adjusted p-value, or blanks if it is untested."""
    texts = _format_difference(score.difference if score else None, metric)
    return [Cell(texts.get(column, "")) for column in ("Diff.", "Diff. interval", "Holm p")]


def describe_comparison(comparison: Comparison, metric: Metric) -> list[str]:
    """Return the notes on the tests and settings."""
    return [
        *describe_tests(list(comparison.get_scores(metric).values())),
        *_describe_settings(comparison, metric),
    ]


def format_mean(scores: Sequence[float], metric: Metric) -> str:
    """Return the mean of `scores` and, if there are several, "± std"."""
    std = f" ± {stdev(scores):.{metric.decimals}f}" if len(scores) > 1 else ""
    return f"{fmean(scores):.{metric.decimals}f}{std}"


def format_coverage(comparison: Comparison) -> str:
    """Return the title of the confidence intervals, such as "95% CI"."""
    return f"{100 * (1 - comparison.alpha):g}% CI"


def _render_tables(comparison: Comparison, render: Callable[[Table], str]) -> str:
    tables = (build_metric_table(comparison, metric) for metric in comparison.metrics)
    return "\n".join(map(render, tables))


def _flatten_score(score: Score) -> dict[str, Any]:
    """Merge a score and its difference into one mapping. The baseline's difference is all None."""
    record = asdict(score)
    difference = record.pop("difference") or {field.name: None for field in fields(Difference)}
    return record | {
        "delta_interval" if key == "interval" else key: value for key, value in difference.items()
    }


def _build_row(comparison: Comparison, name: str, metric: Metric) -> dict[str, Cell]:
    """Return one system's cells, by column."""
    score = comparison[name].scores[metric.key]
    texts = {
        "System": name,
        "Runs": str(len(score.runs)),
        "Interval": _format_interval(score.interval, f".{metric.decimals}f"),
        **_format_difference(score.difference, metric),
    }
    score_cell = build_score_cell(comparison, name, metric)
    return {column: Cell(text) for column, text in texts.items()} | {"Score": score_cell}


def _format_difference(difference: Difference | None, metric: Metric) -> dict[str, str]:
    """Return the text of each of `_DIFFERENCE_COLUMNS`, or nothing if there is no difference."""
    if difference is None:
        return {}
    number_format = f"+.{metric.decimals}f"
    return {
        "Diff.": f"{difference.delta:{number_format}}",
        "Diff. interval": _format_interval(difference.interval, number_format),
        "p": _format_p_value(difference.p_value),
        "Holm p": _format_p_value(difference.p_holm),
        "Wins": f"{difference.wins:.1%}",
    }


def _format_interval(interval: Interval, number_format: str) -> str:
    return f"({interval.low:{number_format}}, {interval.high:{number_format}})"


def _format_p_value(p_value: float) -> str:
    return "<0.0001" if p_value < 0.00005 else f"{p_value:.4f}"


def describe_tests(scores: Sequence[Score]) -> Iterator[str]:
    """Yield a note on each test that `scores` used. The first score is the baseline's."""
    baseline, *others = scores
    tests = {score.difference.test for score in others if score.difference}
    yield from (note for test, note in _TEST_NOTES.items() if test in tests)
    if any((score.spread is None) != (baseline.spread is None) for score in others):
        yield _SHARED_VARIANCE_NOTE


def _describe_settings(comparison: Comparison, metric: Metric) -> Iterator[str]:
    baseline, *others = comparison.systems
    if others:
        criterion = f"{'Holm p' if len(others) > 1 else 'p'} ≤ {comparison.alpha:g}"
        yield f"† significantly better than {baseline.name} ({criterion})."
    yield f"{comparison.lines:,} lines, {comparison.resamples:,} resamples, seed {comparison.seed}."
    direction = "" if metric.higher_is_better else " (lower is better)"
    yield f"{metric.title}{direction}: {comparison.signatures[metric.key]}"
