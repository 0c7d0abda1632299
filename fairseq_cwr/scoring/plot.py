"""Plot differences from the baseline, and define the style that all figures share."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_cwr.atomic import write_atomically
from fairseq_cwr.errors import InputError
from fairseq_cwr.scoring.metrics import Metric
from fairseq_cwr.scoring.rendering import format_coverage
from fairseq_cwr.scoring.results import Comparison
from fairseq_cwr.terminal import escape_unprintable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: By file suffix. Omitting the date makes the output reproducible.
FIGURE_METADATA: dict[str, dict[str, None]] = {
    ".pdf": {"CreationDate": None},
    ".png": {},
    ".svg": {"Date": None},
}
FIGURE_STYLE: dict[Any, object] = {
    "text.parse_math": False,  # Display $ in names literally.
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "pdf.fonttype": 42,  # Publishers reject Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "fairseq-cwr",
}
# A colour-blind-safe palette.
_GAIN_COLOR, _LOSS_COLOR, _NEUTRAL_COLOR = "#0072b2", "#d55e00", "#666666"
# The markers distinguish the systems in greyscale.
_COLORS = ["#333333", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#999999"]
_COLORS += ("#882255", "#332288")
_MARKERS = "os^vDP<>X"
_MAX_NAME_WIDTH = 40
MAX_LABEL_WIDTH = 24


@contextmanager
def use_figure_style() -> Iterator[None]:
    """Apply `FIGURE_STYLE` to the figures that the block creates and saves."""
    # Imported here because matplotlib takes longer to import than a small comparison takes to run.
    import matplotlib

    with matplotlib.rc_context(FIGURE_STYLE):
        yield


def save_figure(figure: "Figure", path: Path, **options: Any) -> None:
    """Write `figure` atomically, in the format of the suffix. `options` are those of `savefig`."""
    suffix = path.suffix.lower()
    with write_atomically(path) as temp_path:
        metadata = FIGURE_METADATA[suffix]
        figure.savefig(temp_path, format=suffix[1:], dpi=200, metadata=metadata, **options)


def get_system_style(index: int) -> dict[str, Any]:
    """Return the keyword arguments of `Axes.plot` for the system at `index`."""
    color, marker = _COLORS[index % len(_COLORS)], _MARKERS[index % len(_MARKERS)]
    return {"color": color, "marker": marker, "markersize": 4}


def add_system_legend(figure: "Figure", names: Sequence[str], systems: Sequence[str]) -> None:
    """Add a legend of `names`, each in the style of its index in `systems`."""
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], **get_system_style(systems.index(name))) for name in names]
    labels = [wrap_label(name, MAX_LABEL_WIDTH) for name in names]
    figure.legend(handles, labels, loc="outside right center", frameon=False)


def check_figure_path(path: Path) -> None:
    """Raise `InputError` unless `save_figure` supports the suffix of `path`."""
    if path.suffix.lower() not in FIGURE_METADATA:
        raise InputError(
            f"Cannot plot to {path}: its name must end in {', '.join(FIGURE_METADATA)}."
        )


def check_plot(path: Path, system_count: int) -> None:
    """Validate the arguments of `plot_differences`, which callers can do before scoring."""
    check_figure_path(path)
    if system_count < 2:
        raise InputError(
            f"A plot of differences needs at least 2 systems, got {system_count}: add one after "
            "the baseline."
        )


def plot_differences(comparison: Comparison, path: str | Path) -> None:
    """Plot the differences from the baseline, with one panel per metric.

    Args:
        comparison: The result of `compare`, with at least 2 systems.
        path: The output file. Its suffix selects the format: .pdf, .png or .svg.
    """
    path = Path(path)
    check_plot(path, len(comparison.systems))
    from matplotlib.figure import Figure

    names = [wrap_label(system.name, _MAX_NAME_WIDTH) for system in comparison.systems]
    row_height = 0.15 + 0.2 * max(name.count("\n") + 1 for name in names)
    size = 1.5 + 3.5 * len(comparison.metrics), 0.4 + row_height * len(names)
    with use_figure_style():
        figure = Figure(figsize=size)
        [panels] = figure.subplots(ncols=len(comparison.metrics), sharey=True, squeeze=False)
        for panel, metric in zip(panels, comparison.metrics, strict=True):
            draw_differences(panel, comparison, metric)
        criterion = " by Holm p" if len(names) > 2 else ""
        title = (
            f"Against {names[0]} ({format_coverage(comparison)}; filled: significant{criterion})"
        )
        panels[0].set_title(title, loc="left", fontsize="medium")
        save_figure(figure, path, bbox_inches="tight")


def draw_differences(panel: "Axes", comparison: Comparison, metric: Metric) -> None:
    """Draw each system's difference and its interval. A significant one has a filled marker."""
    names = [wrap_label(system.name, _MAX_NAME_WIDTH) for system in comparison.systems]
    panel.set_yticks(range(1, len(names)), names[1:])
    panel.set_ylim(len(names) - 0.4, 0.4)
    panel.axvline(0, color="black", linewidth=0.8)
    for row, score in enumerate(comparison.get_scores(metric).values()):
        if difference := score.difference:
            color = _GAIN_COLOR if difference.improved else _LOSS_COLOR
            color = color if difference.significant else _NEUTRAL_COLOR
            panel.plot(difference.interval, [row, row], color=color, marker="|")
            face_color = color if difference.significant else "white"
            panel.plot(difference.delta, row, "o", color=color, markerfacecolor=face_color)
    direction = "" if metric.higher_is_better else " (lower is better)"
    panel.set_xlabel(f"{metric.title} difference{direction}")
    panel.locator_params(axis="x", nbins=6)
    panel.spines[["top", "right", "left"]].set_visible(False)
    panel.tick_params(axis="y", length=0)
    panel.grid(axis="x", color="#e5e5e5")


def wrap_label(name: str, width: int) -> str:
    """Escape `name` for display in a figure, and wrap it at `width` characters."""
    return textwrap.fill(escape_unprintable(name), width)
