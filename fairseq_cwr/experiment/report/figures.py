"""Plot differences, validation score against rate, loss curves and replacement lengths."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.labelled.data import LabelledData
from fairseq_cwr.experiment.flags import get_flag_value
from fairseq_cwr.experiment.method_flags import get_rate_flag
from fairseq_cwr.experiment.report.corpus_results import CorpusResults
from fairseq_cwr.experiment.search import Search
from fairseq_cwr.experiment.study import Corpus, Setting, Study
from fairseq_cwr.methods import DEFAULT_CANDIDATE_MODE, METHODS
from fairseq_cwr.scoring import METRICS
from fairseq_cwr.scoring.plot import (
    MAX_LABEL_WIDTH,
    add_system_legend,
    draw_differences,
    get_system_style,
    wrap_label,
)
from fairseq_cwr.tokens import Perturber, Vocabulary
from fairseq_cwr.tokens.ragged import Floats, Ints

#: Maps each x coordinate to its y coordinate.
Series = dict[float, float]

_SELECTED_STYLE: dict[str, Any] = {"markersize": 7, "capsize": 3, "zorder": 3}
_TRIAL_STYLE: dict[str, Any] = {
    "alpha": 0.5,
    "linestyle": ":",
    "linewidth": 1,
    "markerfacecolor": "white",
}
_MAX_PANELS_PER_ROW = 3
#: Longer pieces are counted in the last bin.
_MAX_PIECE_LENGTH = 12
_MAX_SAMPLE_TOKENS = 500_000


def plot_score_differences(corpora: Sequence[CorpusResults]) -> Figure | None:
    """Plot the tested differences in each corpus's first metric. Return None if there are none."""
    tested = [(results, item) for results in corpora if (item := results.tested_comparison)]
    if not tested:
        return None
    height = 1 + 0.3 * max(len(comparison.systems) for _, comparison in tested)
    figure = _create_figure(len(tested), height)
    for panel, (results, comparison) in zip(figure.axes, tested, strict=True):
        draw_differences(panel, comparison, comparison.metrics[0])
        panel.set_title(wrap_label(results.title, MAX_LABEL_WIDTH))
    return figure


def plot_scores_by_rate(corpora: Sequence[CorpusResults]) -> Figure | None:
    """Plot the table of validation scores against rate, over the trials of the searches.

    Return None unless a system has several rates.
    """
    series = {results.name: _collect_series(results, _get_scores_by_rate) for results in corpora}
    plotted_corpora = [
        results
        for results in corpora
        if any(len(points) > 1 for points in series[results.name].values())
    ]
    if not plotted_corpora:
        return None
    figure = _create_figure(len(plotted_corpora))
    for panel, results in zip(figure.axes, plotted_corpora, strict=True):
        metric = METRICS[results.corpus.metrics[0]]
        for system, style in _iter_styles(results):
            if len(points := series[results.name].get(system, {})) > 1:
                panel.plot(list(points), list(points.values()), **style | _TRIAL_STYLE)
            _draw_validation_score(panel, results.searches[system], style)
        _set_labels(panel, results.name, "Rate", f"Validation {metric.title}")
    _add_legend(figure, corpora[0])
    return figure


def plot_loss_curves(corpora: Sequence[CorpusResults]) -> Figure | None:
    """Plot validation loss against updates. Return None if no run has been validated."""
    series = {results.name: _collect_series(results, _get_losses_by_update) for results in corpora}
    plotted_corpora = [results for results in corpora if series[results.name]]
    if not plotted_corpora:
        return None
    figure = _create_figure(len(plotted_corpora))
    for panel, results in zip(figure.axes, plotted_corpora, strict=True):
        for system, style in _iter_styles(results):
            if points := series[results.name].get(system):
                marker_interval = len(points) // 8 + 1
                panel.plot(list(points), list(points.values()), markevery=marker_interval, **style)
        # The y range ignores the first fifth of training, whose losses would compress the rest.
        curves = [list(points.values()) for points in series[results.name].values()]
        low, high = min(map(min, curves)), max(max(curve[len(curve) // 5 :]) for curve in curves)
        if high > low:
            panel.set_ylim(low - (high - low) / 20, high + (high - low) / 20)
        _set_labels(panel, results.name, "Updates", "Validation loss")
    _add_legend(figure, corpora[0])
    return figure


def plot_replacement_lengths(distributions: Mapping[str, Floats]) -> Figure | None:
    """Plot the result of `sample_replacement_lengths` as heat maps. Return None if it is empty."""
    if not distributions:
        return None
    figure = _create_figure(len(distributions))
    panels, edges = list(figure.axes), [length + 0.5 for length in range(_MAX_PIECE_LENGTH + 1)]
    ticks = range(2, _MAX_PIECE_LENGTH + 1, 2)
    labels = [f"{tick}+" if tick == _MAX_PIECE_LENGTH else str(tick) for tick in ticks]
    for panel, (method, fractions) in zip(panels, distributions.items(), strict=True):
        mesh = panel.pcolormesh(edges, edges, fractions.T, cmap="Blues", vmin=0, vmax=0.5)
        panel.set_xticks(ticks, labels)
        panel.set_yticks(ticks, labels)
        panel.set_aspect("equal")
        _set_labels(panel, method, "Length of the selected piece", "Length of its replacement")
    figure.colorbar(mesh, ax=panels, label="Fraction", extend="max", shrink=0.8)
    return figure


def sample_replacement_lengths(study: Study, results: CorpusResults) -> dict[str, Floats]:
    """Estimate the length distribution of the replacements of each method in `results`.

    Returns:
        By method and candidate mode, an array with shape (12, 12). Element [i, j] is the fraction
        of the selected pieces of length i + 1 whose replacement has length j + 1.
    """
    names = [method.name for method in METHODS.values() if method.samples_pieces]
    variants = {
        (name, get_flag_value(setting.flags, "--perturb-candidates"))
        for search in results.searches.values()
        for setting in search.entry.settings
        if (name := get_flag_value(setting.flags, "--perturb-method")) in names
    }
    if not variants:
        return {}
    vocabulary, token_arrays = _load_training_input(study, results.corpus)
    tokens = np.concatenate(token_arrays)
    tokens = tokens[vocabulary.is_perturbable[tokens]]
    sample = tokens[np.newaxis, :: len(tokens) // _MAX_SAMPLE_TOKENS + 1]
    bins = np.minimum(vocabulary.surface_forms.lengths, _MAX_PIECE_LENGTH) - 1
    distributions = {}
    for name, mode in sorted(variants, key=lambda pair: (names.index(pair[0]), pair[1])):
        candidates = mode or DEFAULT_CANDIDATE_MODE
        perturber = Perturber(name, vocabulary, token_arrays, 1, candidates=candidates)
        counts = np.zeros((_MAX_PIECE_LENGTH, _MAX_PIECE_LENGTH))
        np.add.at(counts, (bins[sample], bins[perturber(sample, epoch=1, sentence_ids=[0])]), 1)
        totals = np.maximum(counts.sum(axis=1, keepdims=True), 1)
        distributions[f"{name} {mode}".strip()] = counts / totals
    return distributions


def _load_training_input(study: Study, corpus: Corpus) -> tuple[Vocabulary, list[Ints]]:
    """Return the vocabulary and the token ids of the input side of the training split."""
    data_bin = study.get_data_bin(corpus)
    if study.task == "classification":
        labelled = LabelledData(Path(data_bin))
        vocabulary = labelled.tokenizer.build_vocabulary(None, ())
        return vocabulary, [labelled.read_sentences("train").values]
    data = DataBin(data_bin, corpus.source, corpus.target)
    return data.build_vocabulary(data.source), list(data.iter_token_arrays("train", data.source))


def _collect_series(
    results: CorpusResults, get_series: Callable[[Search], Series]
) -> dict[str, Series]:
    """Return the non-empty series by system."""
    return {
        system: points
        for system, search in results.searches.items()
        if (points := get_series(search))
    }


def _draw_validation_score(panel: Axes, search: Search, style: dict[str, Any]) -> None:
    """Draw the mean and standard deviation over seeds, as a line if the setting has no rate."""
    if not (search.selected_setting and (scores := search.read_valid_scores())):
        return
    score, std = mean(scores), stdev(scores) if len(scores) > 1 else 0
    if (rate := _get_rate(search.selected_setting)) is None:
        panel.axhline(score, color=style["color"], gid=style["gid"], linestyle="--")
        panel.axhspan(score - std, score + std, color=style["color"], alpha=0.1, linewidth=0)
    else:
        panel.errorbar([rate], [score], [std], **style | _SELECTED_STYLE)


def _get_rate(setting: Setting) -> float | None:
    rate = get_flag_value(setting.flags, get_rate_flag(setting.flags) or "")
    return float(rate) if rate else None


def _get_scores_by_rate(search: Search) -> Series:
    """Return the best validation score at each rate, over any other searched flags."""
    scores: dict[float, list[float]] = {}
    metric = search.primary_metric
    for trial in filter(lambda run: run.is_done(), search.trials):
        if (rate := _get_rate(trial.setting)) is not None:
            scores.setdefault(rate, []).append(trial.read_valid_scores()[metric.key])
    select_best = max if metric.higher_is_better else min
    return {rate: select_best(scores[rate]) for rate in sorted(scores)}


def _get_losses_by_update(search: Search) -> Series:
    """Return the mean validation loss at each update, over the seeds that have reached it."""
    losses: dict[float, list[float]] = {}
    for run in search.final_runs:
        curve = {
            point["num_updates"]: point["loss"]
            for point in run.read_curve()
            if math.isfinite(point["loss"])
        }
        for update, loss in curve.items():
            losses.setdefault(update, []).append(loss)
    return {update: mean(losses[update]) for update in sorted(losses)}


def _create_figure(panel_count: int, panel_height: float = 3.1) -> Figure:
    column_count = 2 if panel_count == 4 else min(panel_count, _MAX_PANELS_PER_ROW)
    row_count = math.ceil(panel_count / column_count)
    figure = Figure(
        figsize=(1.6 + 3.4 * column_count, panel_height * row_count), layout="constrained"
    )
    for number in range(1, panel_count + 1):
        figure.add_subplot(row_count, column_count, number)
    return figure


def _iter_styles(results: CorpusResults) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each system's name and its keyword arguments for `Axes.plot`."""
    for index, system in enumerate(results.searches):
        yield system, get_system_style(index) | {"gid": f"s{index}"}


def _set_labels(panel: Axes, title: str, x_label: str, y_label: str) -> None:
    panel.set(title=wrap_label(title, MAX_LABEL_WIDTH), xlabel=x_label, ylabel=y_label)
    panel.spines[["top", "right"]].set_visible(False)


def _add_legend(figure: Figure, results: CorpusResults) -> None:
    gids = {line.get_gid() for panel in figure.axes for line in panel.lines}
    names = [system for system, style in _iter_styles(results) if style["gid"] in gids]
    add_system_legend(figure, names, list(results.searches))
