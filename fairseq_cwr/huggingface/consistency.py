"""`ConsistencyLoss` for the outputs of a Hugging Face model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fairseq_cwr.embedding import ConsistencyLoss, ConsistencyTerms
from fairseq_cwr.embedding.step import View
from fairseq_cwr.errors import InputError
from fairseq_cwr.huggingface.encoder_decoder import IGNORE_INDEX


def compute_consistency_terms(
    consistency: ConsistencyLoss,
    model: nn.Module,
    views: Sequence[View],
    config: Any,
    label_smoothing: float,
) -> ConsistencyTerms:
    """Run `model` on the clean and the noisy view, and return the sums over their labels.

    Args:
        consistency: The weight and the form.
        model: The model, which may be wrapped for data parallelism.
        views: The two views. Both keep their "labels", from which models derive decoder inputs.
        config: The model's config, for the coefficients of a mixture of experts' router losses.
        label_smoothing: `Trainer`'s factor, which distributes its mass over all classes.
    """
    labels = views[0].inputs.get("labels")
    if not isinstance(labels, Tensor) or labels.is_floating_point():
        actual = f"labels of {labels.dtype}" if isinstance(labels, Tensor) else "no 'labels'"
        raise InputError(
            f"consistency_weight needs integer class or token labels, but the batch has {actual}."
        )
    outputs = _run_both_views(model, *views)
    clean, noisy = (out["logits"] if isinstance(out, Mapping) else out[1] for out in outputs)
    if labels.shape == (len(clean), 1) and clean.dim() == 2:
        labels = labels[:, 0]
    class_count = clean.size(-1)
    consistency = replace(
        consistency,
        label_smoothing=label_smoothing * (class_count - 1) / class_count,
        ignore_index=IGNORE_INDEX,
    )
    terms = consistency(clean, noisy, labels.to(clean.device))
    router_loss = sum(
        weight * _get_router_loss(output, config)
        for weight, output in zip(consistency.view_weights, outputs, strict=True)
    )
    if isinstance(router_loss, Tensor):
        return terms._replace(total=terms.total + router_loss * (labels != IGNORE_INDEX).sum())
    return terms


def _run_both_views(model: nn.Module, clean: View, noisy: View) -> Sequence[Any]:
    if not isinstance(model, DistributedDataParallel):
        return [view.run_forward(lambda inputs: model(**inputs)) for view in (clean, noisy)]

    # DDP expects one forward pass for each backward pass: a second one overwrites buffers that the
    # first has saved, and its search for unused parameters misses the layers that only the first
    # ran. So run the second view inside the first view's call.
    def add_noisy_output(module: nn.Module, _: Any, clean_output: Any) -> list[Any]:
        return [clean_output, noisy.run_forward(lambda inputs: module.forward(**inputs))]

    with model.module.register_forward_hook(add_noisy_output):
        return clean.run_forward(lambda inputs: model(**inputs))  # type: ignore[no-any-return]


def _get_router_loss(output: Any, config: Any) -> Any:
    """Return what NLLB-MoE and Switch Transformers add to their mean cross-entropy, or 0."""
    return sum(
        getattr(config, f"router_{name}_coef") * loss
        for name in ("aux_loss", "z_loss")
        for stack in ("encoder", "decoder")
        if (loss := getattr(output, f"{stack}_{name}", None)) is not None
    )
