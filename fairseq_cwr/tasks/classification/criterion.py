"""`--criterion classification`: cross-entropy, with metrics over each logging interval."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, override

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fairseq_cwr.embedding import ConsistencyLoss
from fairseq_cwr.errors import InputError
from fairseq_cwr.scoring.confusion import compute_accuracy, compute_macro_f1, compute_mcc
from fairseq_cwr.tasks.config import make_field
from fairseq_cwr.tasks.datasets import Sample
from fairseq_cwr.tasks.step import CriterionOutput, LoggingOutput, sum_logged_values

#: The logged metrics by key. Higher is better for each.
METRIC_FUNCTIONS = {"accuracy": compute_accuracy, "macro_f1": compute_macro_f1, "mcc": compute_mcc}


@dataclass
class ClassificationCriterionConfig(FairseqDataclass):
    """The flags of `--criterion classification`."""

    label_smoothing: float = make_field(
        0.0, "probability mass moved from the target to the other classes"
    )


@register_criterion("classification", dataclass=ClassificationCriterionConfig)
class ClassificationCriterion(FairseqCriterion):
    """Summed cross-entropy with fairseq's definition of label smoothing."""

    def __init__(self, task: Any, label_smoothing: float = 0.0) -> None:
        super().__init__(task)
        class_count = len(task.data.classes)
        # torch distributes the smoothing mass over all classes; fairseq excludes the target.
        self._torch_label_smoothing = label_smoothing * class_count / (class_count - 1)
        self._label_smoothing = label_smoothing
        if not 0 <= self._torch_label_smoothing < 1:
            raise InputError(
                f"With {class_count} classes, --label-smoothing must be at least 0 and below "
                f"{1 - 1 / class_count:.3g}, not {label_smoothing}."
            )

    @override
    def forward(self, model: nn.Module, sample: Sample, reduce: bool = True) -> CriterionOutput:
        logits, _ = model(**sample["net_input"])
        loss = cross_entropy(
            logits.float(),
            sample["target"],
            reduction="sum",
            label_smoothing=self._torch_label_smoothing,
        )
        return loss, len(logits), _build_logging_output(sample, logits, loss.detach())

    def compute_consistency_loss(
        self,
        consistency: ConsistencyLoss,
        sample: Sample,
        clean_logits: Tensor,
        noisy_logits: Tensor,
    ) -> CriterionOutput:
        """Apply `consistency` to two views' logits (batch, classes), logging the clean metrics."""
        consistency = replace(consistency, label_smoothing=self._label_smoothing)
        terms = consistency(clean_logits, noisy_logits, sample["target"])
        logging_output = _build_logging_output(sample, clean_logits, terms.cross_entropy)
        return terms.total, len(clean_logits), logging_output | {"divergence": terms.divergence}

    @classmethod
    @override
    def reduce_metrics(cls, logging_outputs: Sequence[Mapping[str, Any]]) -> None:
        sample_size, loss, counts = (
            sum_logged_values(logging_outputs, key) for key in ("sample_size", "loss", "counts")
        )
        if not sample_size:
            return
        # In bits, like fairseq's own losses.
        metrics.log_scalar("loss", loss / sample_size / math.log(2), sample_size, round=4)
        # F1 and MCC are not averages over batches, so accumulate the counts and derive them.
        metrics.log_scalar_sum("_counts", torch.as_tensor(counts).cpu().double())
        for name, compute_metric in METRIC_FUNCTIONS.items():
            metrics.log_derived(name, partial(_compute_derived_metric, compute_metric))

    @staticmethod
    @override
    def logging_outputs_can_be_summed() -> bool:
        return True


def _build_logging_output(sample: Sample, logits: Tensor, loss: Tensor) -> LoggingOutput:
    """Return the values to log. "counts" is (3, classes): correct, predicted and actual labels."""
    batch_size, class_count = logits.shape
    predicted, actual = logits.argmax(-1), sample["target"]
    label_groups = actual[predicted == actual], predicted, actual
    return {
        "loss": loss,
        "counts": torch.stack([labels.bincount(minlength=class_count) for labels in label_groups]),
        "ntokens": sample["ntokens"],
        "nsentences": batch_size,
        "sample_size": batch_size,
    }


def _compute_derived_metric(compute_metric: Callable[..., Any], meters: Mapping[str, Any]) -> float:
    counts = meters["_counts"].sum
    # After a reset, the meter holds the int 0 instead of a tensor.
    return round(float(compute_metric(*counts.numpy())), 5) if torch.is_tensor(counts) else 0.0
