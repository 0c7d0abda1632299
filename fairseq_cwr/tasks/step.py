"""The training step of both tasks: it runs the planned passes on the clean and noisy views."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.distributed import LegacyDistributedDataParallel
from fairseq.logging import metrics
from fairseq.optim.amp_optimizer import AMPOptimizer
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fairseq_cwr.embedding import PassPlan, Site
from fairseq_cwr.embedding.step import View, run_step
from fairseq_cwr.tasks.datasets import DECODER_INPUT, SOURCE, Sample

LoggingOutput = dict[str, Any]
#: The result of a fairseq criterion: the loss, the sample size and the values to log.
CriterionOutput = tuple[Tensor, int, LoggingOutput]

_CHANGE_LOG_KEYS = {SOURCE: "src_changed", DECODER_INPUT: "tgt_changed"}


@dataclass(frozen=True)
class Objective:
    """A loss that replaces the criterion during training.

    Attributes:
        compute_loss: Takes the sample and the model's output, or its clean and noisy outputs.
        is_paired: Whether `compute_loss` takes both outputs.
        model_options: Additional keyword arguments of the model's `forward`.
    """

    compute_loss: Callable[..., CriterionOutput]
    is_paired: bool = True
    model_options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class TrainingStep:
    """The forward and backward passes of one batch. A pass gets either all noise or none.

    Attributes:
        plan: The passes and their embedding noise.
        get_site: Returns the site at which a model embeds the named entry of `net_input`.
        noisy_inputs: The names of the inputs that get the plan's noise.
        objective: The replacement for the criterion, if any.
    """

    plan: PassPlan
    get_site: Callable[[nn.Module, str], Site]
    noisy_inputs: Sequence[str]
    objective: Objective | None

    def __call__(
        self, sample: Sample, model: nn.Module, criterion: Any, optimizer: Any, ignore_grad: bool
    ) -> CriterionOutput:
        """Accumulate the gradients of `sample`. The arguments are those of `train_step`."""
        sites = [self.get_site(model, input_name) for input_name in self.noisy_inputs]
        objective = self.objective
        is_paired = objective is not None and objective.is_paired

        def run_model(net_input: Sample) -> Tensor:
            options = objective.model_options if objective else {}
            return model(**net_input, **options)[0]  # type: ignore[no-any-return]

        def run_criterion(net_input: Sample) -> CriterionOutput:
            return criterion(model, {**sample, "net_input": net_input})  # type: ignore[no-any-return]

        def compute_loss(views: Sequence[View]) -> tuple[Tensor, tuple[int, LoggingOutput]]:
            with torch.autocast("cuda") if isinstance(optimizer, AMPOptimizer) else nullcontext():
                if objective:
                    outputs = [view.run_forward(run_model) for view in views]
                    loss, sample_size, logging_output = objective.compute_loss(sample, *outputs)
                else:
                    loss, sample_size, logging_output = views[0].run_forward(run_criterion)
            # A rank with a dummy batch must still run every pass, for the gradient all-reduce.
            return loss * 0 if ignore_grad else loss, (sample_size, logging_output)

        with _reduce_after_backward(model) if is_paired else nullcontext():
            loss, (sample_size, logging_output) = run_step(
                self.plan,
                sites,
                self._build_view(sample, sample.get("first_view", {}), model),
                self._build_view(sample, sample, model),
                is_paired=is_paired,
                compute_loss=compute_loss,
                backward=optimizer.backward,
                no_sync=getattr(model, "no_sync", nullcontext),
            )
        return loss, sample_size, logging_output | get_change_counts(sample)

    def _build_view(self, sample: Sample, token_noise: Sample, model: nn.Module) -> View:
        """Return the view of `sample` with the "noisy" and "zeroed" entries of `token_noise`."""
        net_input = {**sample["net_input"], **token_noise.get("noisy", {})}
        zeroed = [
            (self.get_site(model, input_name), net_input[input_name], selection)
            for input_name, selection in token_noise.get("zeroed", {}).items()
        ]
        return View(net_input, zeroed)


@contextmanager
def _reduce_after_backward(model: nn.Module) -> Iterator[None]:
    """All-reduce the gradients after this block, if torch's DDP cannot do so during it.

    Its reducer expects one forward pass for each backward pass. After two, it marks a parameter as
    ready twice if activations are checkpointed, or if only the second pass drops its layer.
    """
    ddp = getattr(model, "module", None)
    if not (
        isinstance(ddp, DistributedDataParallel)
        and ddp.require_backward_grad_sync
        and (
            ddp.find_unused_parameters
            or any(hasattr(module, "precheckpoint_forward") for module in ddp.modules())
        )
    ):
        yield
        return
    with ddp.no_sync():
        yield
    LegacyDistributedDataParallel(ddp.module, ddp.process_group).all_reduce_grads()


def get_change_counts(sample: Sample) -> LoggingOutput:
    """Return the log entries of the changed tokens of `sample`.

    Every key is present: the all-reduce deadlocks if ranks log different keys, and a dummy batch
    may have no "changed" entry.
    """
    counts = {}
    for input_name, key in _CHANGE_LOG_KEYS.items():
        counts[key], counts[f"{key}_of"] = sample.get("changed", {}).get(input_name, (0, 0))
    return counts


def sum_logged_values(logging_outputs: Sequence[Mapping[str, Any]], key: str) -> Any:
    """Return the sum of `key` over `logging_outputs`. A missing entry counts as 0."""
    return sum(logging_output.get(key, 0) for logging_output in logging_outputs)


def log_step_metrics(logging_outputs: Sequence[Mapping[str, Any]]) -> None:
    """Log the fractions of changed tokens and the divergence, averaged over the ranks."""
    for key in _CHANGE_LOG_KEYS.values():
        if token_count := sum_logged_values(logging_outputs, f"{key}_of"):
            changed_count = sum_logged_values(logging_outputs, key)
            metrics.log_scalar(key, changed_count / token_count, token_count, round=4)
    has_divergence = any("divergence" in logging_output for logging_output in logging_outputs)
    if has_divergence and (sample_size := sum_logged_values(logging_outputs, "sample_size")):
        # In bits, like fairseq's loss.
        divergence = sum_logged_values(logging_outputs, "divergence") / sample_size / math.log(2)
        metrics.log_scalar("divergence", divergence, sample_size, round=3)
