"""Score the test translations of a run, and write its HTML report."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from fairseq_cwr.atomic import write_text_atomically
from fairseq_cwr.autotrain.stage import get_valid_metric
from fairseq_cwr.autotrain.state import ModelRecord
from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.preprocessing import Preprocessing
from fairseq_cwr.scoring import Comparison, compare, render_json
from fairseq_cwr.scoring.html_page import render_page
from fairseq_cwr.scoring.plot import FIGURE_METADATA, use_figure_style
from fairseq_cwr.scoring.rendering import build_metric_table
from fairseq_cwr.textfile import read_lines

REPORT_FILE, SCORES_FILE = "report.html", "scores.json"
_SAMPLE_COUNT = 20


class SystemOutput(NamedTuple):
    """A trained model and its translation of the test set."""

    name: str
    translation_path: Path
    record: ModelRecord
    #: The fairseq-train commands that reproduce it.
    commands: str


@dataclass(frozen=True)
class RunResult:
    """The result of a run."""

    languages: tuple[str, str]
    #: The baseline, if any, and then the model.
    systems: Sequence[SystemOutput]
    comparison: Comparison
    #: Evenly spaced test lines: the source, the reference and each system's translation, by name.
    samples: Sequence[dict[str, str]]


def evaluate_systems(systems: Sequence[SystemOutput], data_bin: DataBin) -> RunResult:
    """Score `systems` on the test set of `data_bin`, and test the others against the first."""
    directory, source, target = data_bin.directories[0], data_bin.source, data_bin.target
    paths = {system.name: system.translation_path for system in systems}
    preprocessing = Preprocessing.read(directory)
    comparison = compare(
        paths,
        directory / f"test.{target}",
        metrics=["bleu", "chrf"],
        language=f"source-{target}",
        lowercase=bool(preprocessing and preprocessing.languages[target].lowercase),
        force=True,
    )
    comparison = replace(comparison, warnings=(*comparison.warnings, *_check_baseline(systems)))
    paths = {
        "source": directory / f"test.{source}",
        "reference": directory / f"test.{target}",
    } | paths
    rows = list(zip(*map(read_lines, paths.values()), strict=True))
    rows = rows[:: max(1, len(rows) // _SAMPLE_COUNT)][:_SAMPLE_COUNT]
    samples = [dict(zip(paths, row, strict=True)) for row in rows]
    return RunResult((source, target), systems, comparison, samples)


def write_report(result: RunResult, directory: Path) -> None:
    """Write `REPORT_FILE`, which has no external resources, and `SCORES_FILE` to `directory`."""
    comparison = result.comparison
    page = render_page(
        __package__,
        f"{' to '.join(result.languages)} translation model",
        result=result,
        tables=[build_metric_table(comparison, metric) for metric in comparison.metrics],
        curves=base64.b64encode(_plot_curves(result.systems)).decode(),
    )
    write_text_atomically(directory / REPORT_FILE, page)
    write_text_atomically(directory / SCORES_FILE, render_json(comparison))


def _check_baseline(systems: Sequence[SystemOutput]) -> list[str]:
    """Return a warning if the baseline and the model have different update counts."""
    first_count = systems[0].record.schedules[-1].total_updates
    last_count = systems[-1].record.schedules[-1].total_updates
    if first_count == last_count:
        return []
    return [
        f"--max-minutes limited the baseline to {first_count:,} of the model's {last_count:,} "
        "updates, so the comparison favours the model. Delete the baseline directory and rerun."
    ]


def _plot_curves(systems: Sequence[SystemOutput]) -> bytes:
    """Return an SVG image of the training and validation curves."""
    from matplotlib.figure import Figure  # Deferred: the import takes half a second.

    stream = io.BytesIO()
    with use_figure_style():
        figure = Figure(figsize=(10, 3.4), layout="constrained")
        train_panel, valid_panel = figure.subplots(ncols=2)
        for name, _, record, _ in reversed(systems):
            updates = [point.update for point in record.curve]
            train_panel.plot(updates, [p.train_loss for p in record.curve], ".-", label=name)
            valid_panel.plot(updates, [p.valid_score for p in record.curve], ".-", label=name)
        train_panel.set(title="Training loss", ylabel="Bits per token")
        valid_panel.set(title=f"Validation {get_valid_metric(systems[0].record)}")
        for panel in train_panel, valid_panel:
            panel.set_xlabel("Updates")
            panel.grid(color="#e5e5e5")
            panel.spines[["top", "right"]].set_visible(False)
            panel.legend(frameon=False)
        figure.savefig(stream, format="svg", metadata=FIGURE_METADATA[".svg"])
    return stream.getvalue()
