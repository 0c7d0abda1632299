"""The step that fairseq's tasks and Hugging Face's trainers share: which view each pass gets."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from fairseq_cwr.embedding.hook import EmbeddingTransform, Site, noisy_view, zeroed_tokens
from fairseq_cwr.embedding.multipass import PassPlan, multi_pass_step


@dataclass(frozen=True)
class View:
    """One version of a batch: the model's inputs, and the changes to their embeddings.

    Attributes:
        inputs: The keyword arguments of the model.
        zeroed: The arguments of `zeroed_tokens`, for each input with word dropout.
        noise: The arguments of `noisy_view`, if the view has embedding noise.
    """

    inputs: Mapping[str, Any]
    zeroed: Sequence[tuple[Site, Tensor, Tensor]] = ()
    noise: tuple[Sequence[Site], EmbeddingTransform] | None = None

    def run_forward[Output](self, forward: Callable[[dict[str, Any]], Output]) -> Output:
        """Call `forward` on a copy of the inputs, with the view's hooks installed."""
        with ExitStack() as stack:
            for site, ids, selected in self.zeroed:
                stack.enter_context(zeroed_tokens(site, ids, selected))
            if self.noise:
                stack.enter_context(noisy_view(*self.noise))
            return forward(dict(self.inputs))


def run_step[Extras](
    plan: PassPlan,
    sites: Sequence[Site],
    first: View,
    noisy: View,
    *,
    is_paired: bool,
    compute_loss: Callable[[Sequence[View]], tuple[Tensor, Extras]],
    backward: Callable[[Tensor], object],
    no_sync: Callable[[], AbstractContextManager[object]],
) -> tuple[Tensor, Extras]:
    """Accumulate the gradient of one batch. A view gets either all noise or none.

    Args:
        plan: The passes and their embedding noise.
        sites: The embeddings that get the plan's noise.
        first: The view of the clean pass, or the first view of a pair.
        noisy: The view with token noise.
        is_paired: Whether one loss compares both views, instead of one loss for each pass.
        compute_loss: Takes the views of a pass, two if `is_paired` and otherwise one. Returns
            the loss and any extra value.
        backward: As in `multi_pass_step`.
        no_sync: As in `multi_pass_step`.

    Returns:
        The detached loss and the extra value of the first pass.
    """

    def run_pass(has_embedding_noise: bool) -> tuple[Tensor, Extras]:
        if is_paired:
            noise = (sites, plan.noise) if plan.noise else None
            return compute_loss([first, replace(noisy, noise=noise)])
        is_clean_pass = plan.passes_per_copy and not has_embedding_noise
        return compute_loss([first if is_clean_pass else noisy])

    return multi_pass_step(PassPlan() if is_paired else plan, sites, run_pass, backward, no_sync)
