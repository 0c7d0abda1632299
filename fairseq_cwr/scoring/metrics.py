"""The registry of metrics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_cwr.errors import InputError


@dataclass(frozen=True)
class Metric:
    """The properties of one metric.

    Attributes:
        key: The name in arguments and in JSON.
        title: The name in tables and plots.
        for_labels: Whether the metric scores class labels, not text.
        higher_is_better: Whether a higher score is a better one.
        bounds: The minimum and maximum score.
    """

    key: str
    title: str
    for_labels: bool = False
    higher_is_better: bool = True
    bounds: tuple[float, float] = (0.0, 100.0)

    @property
    def sign(self) -> int:
        """1 if a higher score is better, else -1."""
        return 1 if self.higher_is_better else -1

    @property
    def decimals(self) -> int:
        """The number of decimal places to display."""
        return 4 if self.for_labels else 2


METRICS = {
    metric.key: metric
    for metric in (
        Metric("bleu", "BLEU"),
        Metric("chrf", "chrF"),
        Metric("chrf++", "chrF++"),
        Metric("ter", "TER", higher_is_better=False, bounds=(0.0, math.inf)),
        Metric("accuracy", "Accuracy", for_labels=True, bounds=(0.0, 1.0)),
        Metric("macro-f1", "Macro-F1", for_labels=True, bounds=(0.0, 1.0)),
        Metric("mcc", "MCC", for_labels=True, bounds=(-1.0, 1.0)),
    )
}


def select_metrics(keys: str | Sequence[str]) -> tuple[Metric, ...]:
    """Return the metrics with `keys`, which must be all for text or all for labels."""
    unique_keys = dict.fromkeys(key.lower() for key in ([keys] if isinstance(keys, str) else keys))
    for key in unique_keys or [""]:
        if key not in METRICS:
            raise InputError(f"Unknown metric {key!r}: choose from {', '.join(METRICS)}.")
    metrics = tuple(METRICS[key] for key in unique_keys)
    if len({metric.for_labels for metric in metrics}) > 1:
        raise InputError(
            f"`metrics` must be all for text or all for labels, got {', '.join(unique_keys)}."
        )
    return metrics
