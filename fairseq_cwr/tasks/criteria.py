"""Fused losses that replace fairseq's cross-entropy criteria during training.

Each logs what the replaced criterion would log for the first view. With two views, it also logs
their divergence under a separate key.
"""

from dataclasses import replace
from typing import override

from fairseq.criterions import FairseqCriterion
from fairseq.criterions.cross_entropy import CrossEntropyCriterion
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.models.transformer import TransformerModelBase
from torch import Tensor, nn

from fairseq_cwr.embedding import ConsistencyLoss
from fairseq_cwr.embedding.consistency import ConsistencyTerms
from fairseq_cwr.embedding.fused_loss import FusedFeatureLoss, LossWeights
from fairseq_cwr.errors import InputError
from fairseq_cwr.tasks.datasets import Sample
from fairseq_cwr.tasks.step import CriterionOutput


def require_cross_entropy(criterion_class: type, flag: str) -> None:
    """Raise `InputError`, naming `flag`, unless a fused loss can replace `criterion_class`."""
    # Subclasses are rejected: they add loss terms that the fused loss would drop.
    if criterion_class not in (CrossEntropyCriterion, LabelSmoothedCrossEntropyCriterion):
        raise InputError(
            f"{flag} needs --criterion cross_entropy or label_smoothed_cross_entropy, "
            f"not {criterion_class.__name__}."
        )


class _FusedCrossEntropy:
    """Applies the options of `criterion` to a fused loss. `flag` is named in errors."""

    def __init__(self, criterion: FairseqCriterion, flag: str) -> None:
        require_cross_entropy(type(criterion), flag)
        self._criterion = criterion
        self._label_smoothing: float = getattr(criterion, "eps", 0)

    def __call__(self, sample: Sample, *views: Tensor) -> CriterionOutput:
        """Return the loss of one or two model outputs, each (batch, length, width)."""
        criterion = self._criterion
        prefix_size = getattr(criterion, "ignore_prefix_size", 0)
        target, *scored_views = (tensor[:, prefix_size:] for tensor in (sample["target"], *views))
        terms = self._compute_terms(target, *scored_views)
        sample_size = len(target) if criterion.sentence_avg else sample["ntokens"]
        logging_output = {
            "loss": terms.cross_entropy,
            "nll_loss": terms.nll,
            "ntokens": sample["ntokens"],
            "nsentences": len(target),
            "sample_size": sample_size,
        }
        if len(views) == 2:
            logging_output["divergence"] = terms.divergence
        if getattr(criterion, "report_accuracy", False):
            token_mask = target != criterion.padding_idx
            predictions = self._compute_logits(scored_views[0].detach()).argmax(-1)
            logging_output["n_correct"] = int((token_mask & (predictions == target)).sum())
            logging_output["total"] = int(token_mask.sum())
        return terms.total, sample_size, logging_output

    def _compute_terms(self, target: Tensor, *views: Tensor) -> ConsistencyTerms:
        raise NotImplementedError

    def _compute_logits(self, view: Tensor) -> Tensor:
        return view


class ConsistencyCriterion(_FusedCrossEntropy):
    """The consistency loss of any model's clean and noisy logits (batch, length, vocabulary)."""

    def __init__(self, criterion: FairseqCriterion, consistency: ConsistencyLoss) -> None:
        super().__init__(criterion, "--consistency-weight")
        self._consistency = replace(
            consistency, label_smoothing=self._label_smoothing, ignore_index=criterion.padding_idx
        )

    @override
    def _compute_terms(self, target: Tensor, *views: Tensor) -> ConsistencyTerms:
        return self._consistency(views[0], views[1], target)


class FusedProjectionCriterion(_FusedCrossEntropy):
    """The loss of a Transformer's decoder features, fused with its output projection.

    It takes one view (batch, length, width), or two if `consistency` is set.
    """

    def __init__(
        self, criterion: FairseqCriterion, consistency: ConsistencyLoss | None, model: nn.Module
    ) -> None:
        super().__init__(criterion, "--fast-cpu")
        is_transformer = isinstance(model, TransformerModelBase)
        projection = getattr(model.decoder, "output_projection", None) if is_transformer else None
        if not isinstance(projection, nn.Linear) or projection.bias is not None:
            raise InputError(
                "--fast-cpu needs a Transformer without --adaptive-softmax-cutoff. "
                "Remove --fast-cpu for this model."
            )
        self._projection: nn.Linear = projection
        view_weights, divergence_weight = (
            (consistency.view_weights, consistency.weight) if consistency else ((1.0,), None)
        )
        self._weights: LossWeights = LossWeights.from_label_smoothing(
            view_weights, divergence_weight, self._label_smoothing, projection.out_features
        )

    @override
    def _compute_terms(self, target: Tensor, *views: Tensor) -> ConsistencyTerms:
        token_indices = (target.flatten() != self._criterion.padding_idx).nonzero()[:, 0]
        target, *features = (
            tensor.flatten(0, 1).index_select(0, token_indices) for tensor in (target, *views)
        )
        terms = FusedFeatureLoss.apply(self._weights, target, self._projection.weight, *features)
        return ConsistencyTerms(*terms)

    @override
    def _compute_logits(self, view: Tensor) -> Tensor:
        return view @ self._projection.weight.detach().T
