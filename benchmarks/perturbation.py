"""Time building and applying the word-level methods, against the authors' reference code.

python -m benchmarks.perturbation DATA_BIN --authors CHECKOUT_OF_tatHi/cwr [--figure FILE]
"""

import argparse
import contextlib
import io
import math
import runpy
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from benchmarks.measurement import measure_min_seconds, print_table
from benchmarks.sr import build_samplers
from fairseq_cwr import Perturber, Vocabulary
from fairseq_cwr.corpus.binary import PAD, UNK
from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.scoring.plot import FIGURE_METADATA, FIGURE_STYLE
from fairseq_cwr.tokens.ragged import Ragged

MAX_BATCH_TOKENS = 4096
#: The label, colour and x offset of each series of bars.
SERIES = ("Authors' code (sr: SentencePiece)", "#999999", -0.2), ("fairseq_cwr", "#0072b2", 0.2)


def batch_by_length(sentences: list[list[int]]) -> Iterator[list[int]]:
    """Yield the sentence indices of each batch, in order of length."""
    indices: list[int] = []
    for index in sorted(range(len(sentences)), key=lambda index: len(sentences[index])):
        if (len(indices) + 1) * len(sentences[index]) > MAX_BATCH_TOKENS:
            yield indices
            indices = []
        indices.append(index)
    yield indices


def time_call(function: Callable[[], Any]) -> tuple[Any, float]:
    """Call `function` with its output suppressed, and return its result and seconds."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        start = time.perf_counter()
        return function(), time.perf_counter() - start


def plot_timings(timings: Mapping[str, tuple[float, ...]], sentence_count: int, path: Path) -> None:
    """Plot Hiraoka et al.'s Figure 3 from pairs of epoch seconds. NaN omits a bar."""
    scale = 1000 * 10_000 / sentence_count
    with matplotlib.rc_context(FIGURE_STYLE):
        figure = Figure(figsize=(7, 3), layout="constrained")
        axes = figure.add_subplot()
        for series_index, (label, colour, offset) in enumerate(SERIES):
            heights = [seconds[series_index] * scale for seconds in timings.values()]
            positions = np.arange(len(timings)) + offset
            bars = axes.bar(positions, heights, 0.4, color=colour, label=label)
            axes.bar_label(bars, [f"{ms:.0f}" if ms >= 10 else f"{ms:.1f}" for ms in heights])
        axes.set_xticks(range(len(timings)), list(timings))
        axes.set(yscale="log", ylabel="ms for 10,000 sentences")
        axes.set_ylim(1, 2 * axes.get_ylim()[1])
        axes.yaxis.set_major_formatter("{x:g}")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="upper left", ncols=2)
        figure.savefig(path, metadata=FIGURE_METADATA[path.suffix])


class PerturbationBenchmark:
    """The source side of a data-bin's training split, with builders for both implementations."""

    def __init__(self, data: DataBin, checkout: Path) -> None:
        self.checkout = checkout
        self.pieces = data.pieces[data.source]
        self.piece_ids = {piece: token_id for token_id, piece in enumerate(self.pieces)}
        corpus = Ragged.from_blocks(data.iter_blocks("train", data.source), np.int64)
        self.sentences = corpus.tolist()
        batch_indices = list(batch_by_length(self.sentences))
        self.list_batches = [[self.sentences[i] for i in indices] for indices in batch_indices]
        self.array_batches = [
            (corpus.take(ids).to_padded(PAD, 1, on_left=True), ids)
            for ids in map(np.array, batch_indices)
        ]

    def build_perturber(self, method: str, rate: float = 0.1) -> Perturber:
        """Build a `Perturber`, including its vocabulary."""
        return Perturber(method, Vocabulary(self.pieces, range(4), PAD, UNK), self.sentences, rate)

    def build_reference_cwr(self) -> tuple[Any, float]:
        """Return the authors' cwr-l replacer and its build time in seconds."""
        text = [[self.pieces[token] for token in sentence[:-1]] for sentence in self.sentences]
        module = runpy.run_path(str(self.checkout / "compositWordReplacer.py"))
        return time_call(
            partial(module["CompositWordReplacer"], self.piece_ids, text, usePoisson=True)
        )

    def build_references(self, cwr: Any) -> dict[str, Any]:
        """Return the authors' replacer for each method, given their `cwr` replacer."""
        replacer_class = runpy.run_path(str(self.checkout / "wordReplacer.py"))["WordReplacer"]
        build_replacer = partial(replacer_class, self.piece_ids, ignoreFirst=4)
        wr = build_replacer()
        wr_l, _ = time_call(partial(build_replacer, usePoisson=True, useCache=True))
        # Their cwr and cwr-l share the sampling code. They lack lm and utr, so wr is used.
        return {"wr": wr, "wr-l": wr_l, "cwr": cwr, "cwr-l": cwr, "lm": wr, "utr": wr}

    def run_epoch(self, perturb: Callable[..., object]) -> None:
        """Apply `perturb` to every batch."""
        for batch, sentence_ids in self.array_batches:
            perturb(batch, epoch=1, sentence_ids=sentence_ids)

    def time_epochs(self, method: str, rate: float, reference: Any) -> tuple[float, ...]:
        """Return the epoch seconds of `reference` and of `Perturber`."""

        def run_reference_epoch() -> None:
            for batch in self.list_batches:
                reference.perturb(batch, rate)

        run_epoch = partial(self.run_epoch, self.build_perturber(method, rate))
        runners = {"reference": run_reference_epoch, "fairseq_cwr": run_epoch}
        return tuple(measure_min_seconds(runners, round_count=5).values())


def main() -> None:
    """Print the build times and throughputs, and optionally plot the epoch times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--authors", type=Path, required=True)
    parser.add_argument("--figure", type=Path, help="plot the times at rate 0.1 to this file")
    parser.add_argument("--build-only", action="store_true")
    args = parser.parse_args()
    data = DataBin(args.data)
    benchmark = PerturbationBenchmark(data, args.authors)

    _, seconds = time_call(partial(benchmark.build_perturber, "cwr-l"))
    reference_cwr, reference_seconds = benchmark.build_reference_cwr()
    row = f"{reference_seconds:.1f}", f"{seconds:.2f}", f"{reference_seconds / seconds:.0f}"
    print_table(["Building cwr-l: reference, s", "fairseq_cwr, s", "Speed-up"], [row])
    if args.build_only:
        return

    references = benchmark.build_references(reference_cwr)
    timings = {
        (method, rate): benchmark.time_epochs(method, rate, reference)
        for method, reference in references.items()
        for rate in (0.1, 0.4)
    }
    million_tokens = sum(map(len, benchmark.sentences)) / 1e6
    rows = []
    for setting, (reference_seconds, seconds) in timings.items():
        throughputs = f"{million_tokens / reference_seconds:.1f}", f"{million_tokens / seconds:.0f}"
        rows.append([*setting, *throughputs, f"{reference_seconds / seconds:.1f}"])
    print()
    print_table(["Method", "Rate", "Reference, M tokens/s", "fairseq_cwr", "Speed-up"], rows)

    if args.figure:
        plotted_timings = {method: timings[method, 0.1] for method in references}
        # The reference lacks wd. Only selection is timed, because the model zeroes the embeddings.
        select_tokens = partial(benchmark.run_epoch, benchmark.build_perturber("none").selection)
        plotted_timings["wd"] = math.nan, measure_min_seconds({"wd": select_tokens}, 5)["wd"]
        samplers, _ = build_samplers(data, alpha=0.5)
        plotted_timings["sr"] = tuple(measure_min_seconds(samplers, round_count=3).values())
        plot_timings(plotted_timings, len(benchmark.sentences), args.figure)


if __name__ == "__main__":
    main()
