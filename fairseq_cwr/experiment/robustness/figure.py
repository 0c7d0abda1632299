"""Plot each system's score against the rate of each typo, and under the other corruptions."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairseq_cwr.experiment.robustness.conditions import CLEAN, Condition
from fairseq_cwr.experiment.robustness.results import RobustnessResults
from fairseq_cwr.scoring import Metric
from fairseq_cwr.scoring.plot import add_system_legend, get_system_style

#: The width over which the systems' markers of one condition are spread, in x units.
_GROUP_WIDTH = 0.5


def plot_robustness(
    results: RobustnessResults, systems: Sequence[str], split_title: str = ""
) -> Figure:
    """Plot one row of panels per metric. The index of a name in `systems` selects its style."""
    groups: dict[str, list[Condition]] = {}
    for condition in list(results.comparisons)[1:]:
        title = condition.corruption if condition.rate else ""
        groups.setdefault(title, [CLEAN]).append(condition)
    groups = groups or {"": [CLEAN]}
    metrics = results.clean.metrics
    widths = [2 if title else 0.5 * len(conditions) + 0.5 for title, conditions in groups.items()]
    figure = Figure(figsize=(2.4 + sum(widths), 0.6 + 2.3 * len(metrics)), layout="constrained")
    panel_rows = figure.subplots(
        len(metrics), len(groups), sharex="col", sharey="row", squeeze=False, width_ratios=widths
    )
    for panels, metric in zip(panel_rows, metrics, strict=True):
        panels[0].set_ylabel(f"{split_title} {metric.title}".strip())
        for panel, conditions in zip(panels, groups.values(), strict=True):
            _draw_panel(panel, results, metric, conditions, systems)
    for top, bottom, title in zip(panel_rows[0], panel_rows[-1], groups, strict=True):
        top.set_title(title or "whole text", fontsize="medium")
        bottom.set_xlabel("Words (%)" if title else "")
    add_system_legend(figure, [system.name for system in results.clean.systems], systems)
    return figure


def _draw_panel(
    panel: Axes,
    results: RobustnessResults,
    metric: Metric,
    conditions: Sequence[Condition],
    systems: Sequence[str],
) -> None:
    has_rates = conditions[-1].rate is not None
    names = [system.name for system in results.clean.systems]
    for index, name in enumerate(names):
        scores = [results.comparisons[key][name].scores[metric.key] for key in conditions]
        style: dict[str, Any] = get_system_style(systems.index(name))
        if has_rates:
            positions = [100 * (condition.rate or 0) for condition in conditions]
        else:
            offset = _GROUP_WIDTH * ((index + 0.5) / len(names) - 0.5)
            positions = [position + offset for position in range(len(conditions))]
            style["linestyle"] = "none"
        stds = [score.spread or 0 for score in scores]
        panel.errorbar(positions, [score.score for score in scores], stds, **style)
    if not has_rates:
        labels = list(map(str, conditions))
        panel.set_xticks(range(len(labels)), labels, rotation=30, ha="right")
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(axis="y", color="#e5e5e5")
