"""The scores of several systems under each corruption, as tables and as records."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from fairseq_cwr.experiment.robustness.conditions import CLEAN, Condition
from fairseq_cwr.scoring import Cell, Comparison, Metric, Table
from fairseq_cwr.scoring.rendering import (
    build_difference_cells,
    build_score_cell,
    describe_comparison,
    get_difference_header,
    iter_score_records,
)

DEFAULT_METRICS = ("bleu", "chrf")


@dataclass(frozen=True)
class RobustnessResults:
    """The comparisons of the same systems on a clean test set and on its corrupted copies.

    Attributes:
        comparisons: By condition, `CLEAN` first. A condition that changed no line has none.
        changed_fractions: For every condition, the fraction of lines that it changed.
    """

    comparisons: Mapping[Condition, Comparison]
    changed_fractions: Mapping[Condition, float]

    @classmethod
    def compute(
        cls,
        changed_fractions: Mapping[Condition, float],
        compare_outputs: Callable[[Condition], Comparison],
    ) -> Self:
        """Call `compare_outputs` for the clean text and for each condition that changed it."""
        conditions = [CLEAN, *filter(changed_fractions.__getitem__, changed_fractions)]
        comparisons = {condition: compare_outputs(condition) for condition in conditions}
        return cls(comparisons, changed_fractions)

    @property
    def clean(self) -> Comparison:
        """The comparison on the clean text."""
        return self.comparisons[CLEAN]

    def compute_loss(self, condition: Condition, system: str, metric: Metric) -> float:
        """Return by how much the score under `condition` is worse than that on the clean text."""
        clean, corrupted = (
            self.comparisons[key][system].scores[metric.key].score for key in (CLEAN, condition)
        )
        return metric.sign * (clean - corrupted)

    def build_table(self, metric: Metric, score_title: str) -> Table:
        """Return one row per condition and system."""
        has_tests = len(self.clean.systems) > 1
        header = ["Corruption", "System", "Lines changed", score_title, "Loss", "Loss %"]
        header += get_difference_header(self.clean) if has_tests else []
        rows = []
        for condition, comparison in self.comparisons.items():
            for system, score in comparison.get_scores(metric).items():
                row = [Cell(str(condition)), Cell(system)]
                row += [Cell(f"{self.changed_fractions[condition]:.0%}")]
                row += [build_score_cell(comparison, system, metric)]
                row += map(Cell, self._format_loss(condition, system, metric))
                rows.append(row + (build_difference_cells(score, metric) if has_tests else []))
        notes = [
            "A rate is the fraction of words selected for a typo. Loss: against the same system "
            "on the clean text."
            + f" Diff.: against the baseline ({self.clean.systems[0].name}) on the same text."
            * has_tests
        ]
        if unchanged := [str(key) for key in self.changed_fractions if key not in self.comparisons]:
            notes.append(f"Omitted, since they change no line: {', '.join(unchanged)}.")
        notes += describe_comparison(self.clean, metric)
        return Table(header, rows, notes, left_columns=2, is_grouped=True)

    def iter_records(self) -> Iterator[dict[str, object]]:
        """Yield one flat record per condition, metric and system, at full precision."""
        for condition, comparison in self.comparisons.items():
            for system, metric, record in iter_score_records(comparison):
                yield {
                    **condition._asdict(),
                    "changed_lines": self.changed_fractions[condition],
                    **record,
                    "loss": self.compute_loss(condition, system, metric),
                }

    def _format_loss(self, condition: Condition, system: str, metric: Metric) -> tuple[str, str]:
        if condition == CLEAN:
            return "", ""
        loss = self.compute_loss(condition, system, metric)
        clean_score = self.clean[system].scores[metric.key].score
        return f"{loss:z.{metric.decimals}f}", f"{loss / clean_score:z.1%}" if clean_score else ""
