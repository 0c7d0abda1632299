"""A training step with several forward and backward passes, independent of the trainer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_cwr.embedding.freelb import FreeLB
from fairseq_cwr.embedding.hook import EmbeddingTransform, Hook, Site
from fairseq_cwr.errors import InputError


@dataclass(frozen=True)
class PassPlan:
    """The passes of a training step: a clean pass, then one for each noisy copy.

    Without arguments, the plan is a standard step with one clean pass.

    Args:
        noise: An `EmbeddingNoise`, or any function of (embeddings, mask).
        copies: The number of noisy copies of the embeddings.
        clean_pass: Whether to run the clean pass. The default follows the papers: true, except
            with `freelb`.
        chained: Whether each copy is sampled from the previous one, not from the clean embeddings.
        freelb: If given, each copy (or, without `noise`, the clean embeddings) gets FreeLB's
            passes instead of one pass.
    """

    noise: EmbeddingTransform | None = None
    copies: int = 1
    clean_pass: bool | None = None
    chained: bool = False
    freelb: FreeLB | None = None

    def __post_init__(self) -> None:
        if self.copies < 1:
            raise InputError(f"The number of noisy copies must be at least 1, not {self.copies}.")
        if self.noise is None and (self.copies > 1 or self.chained):
            raise InputError(
                f"copies={self.copies} and chained={self.chained} need an embedding noise: pass "
                "noise."
            )
        if self.pass_count == 0:
            raise InputError("A plan with clean_pass=False has no passes: pass noise or freelb.")

    @property
    def clean_pass_count(self) -> int:
        """The number of clean passes, 0 or 1."""
        return int(self.freelb is None if self.clean_pass is None else self.clean_pass)

    @property
    def passes_per_copy(self) -> int:
        """The number of passes on each copy; 0 if the plan perturbs no embeddings."""
        return int(self.noise is not None) if self.freelb is None else self.freelb.steps

    @property
    def pass_count(self) -> int:
        """The total number of passes."""
        return self.clean_pass_count + self.copies * self.passes_per_copy


def multi_pass_step[Extras](
    plan: PassPlan,
    sites: Sequence[Site],
    forward: Callable[[bool], tuple[Tensor, Extras]],
    backward: Callable[[Tensor], object] = Tensor.backward,
    no_sync: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> tuple[Tensor, Extras]:
    """Accumulate the mean gradient of the plan's passes, keeping one pass's graph at a time.

    Args:
        plan: The passes to run.
        sites: The embeddings to perturb. Each forward pass must call each of them once.
        forward: Called with whether the pass is noisy. Returns the loss and any extra value.
        backward: Back-propagates a loss, and may scale it first.
        no_sync: Returns the context of every pass but the last, so that data-parallel ranks
            all-reduce once.

    Returns:
        The detached loss and the extra value of the first pass, which is the closest to a standard
        step: it is the clean pass if there is one, and it precedes any ascent.
    """
    if plan.passes_per_copy and not sites:
        raise InputError("sites is empty, but embedding noise and FreeLB need at least one site.")
    for pass_index, transforms in enumerate(_iter_passes(plan, sites)):
        with ExitStack() as stack:
            if pass_index < plan.pass_count - 1:
                stack.enter_context(no_sync())
            # The hooks outlive the forward pass: checkpointing may recompute it during backward.
            hooks = [stack.enter_context(Hook(site, transform)) for site, transform in transforms]
            loss, extras = forward(bool(hooks))
            for hook in hooks:
                _require_one_call(hook)
            backward(loss / plan.pass_count)
        if pass_index == 0:
            first_result = loss.detach(), extras
        del loss, extras
    return first_result


class _NoisyCopy:
    """A repeatable transform of one site: the noise of `previous`, new noise, then FreeLB's δ.

    Each backward pass frees its graph, so a copy is stored as its seeds. Replaying them gives the
    same values, with a gradient that reaches the embedding table.
    """

    def __init__(
        self, noise: EmbeddingTransform | None, freelb: FreeLB | None, previous: "_NoisyCopy | None"
    ) -> None:
        self._noise = noise
        self._freelb = freelb
        self.noise_seeds: list[int] = [*(previous.noise_seeds if previous else []), _draw_seed()]
        self._delta_seed = _draw_seed()
        self._delta: Tensor | None = None

    def __call__(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        if self._noise is not None:
            for seed in self.noise_seeds:
                with _use_seed(seed, embeddings.device):
                    embeddings = self._noise(embeddings, mask)
        if self._freelb is None:
            return embeddings
        if self._delta is None:
            with _use_seed(self._delta_seed, embeddings.device):
                self._delta = self._freelb.initialize_delta(embeddings, mask).requires_grad_()
            self._mask = mask
        return (embeddings + self._delta).to(embeddings.dtype)

    def update_delta(self) -> None:
        """Move δ along its gradient from the last backward pass, if it has one."""
        if self._freelb is not None and self._delta is not None and self._delta.grad is not None:
            delta = self._freelb.update_delta(self._delta.detach(), self._delta.grad, self._mask)
            self._delta = delta.requires_grad_()


def _iter_passes(
    plan: PassPlan, sites: Sequence[Site]
) -> Iterator[list[tuple[Site, EmbeddingTransform]]]:
    """Yield each pass's (site, transform) pairs. Resuming the iterator runs FreeLB's ascent."""
    if plan.clean_pass_count:
        yield []
    if not plan.passes_per_copy:
        return
    previous_copies: Sequence[_NoisyCopy | None] = [None] * len(sites)
    for _ in range(plan.copies):
        copies = [_NoisyCopy(plan.noise, plan.freelb, previous) for previous in previous_copies]
        for step in range(plan.passes_per_copy):
            if step:
                for copy in copies:
                    copy.update_delta()
            yield list(zip(sites, copies, strict=True))
        if plan.chained:
            previous_copies = copies


def _require_one_call(hook: Hook) -> None:
    hook.require_call()
    if hook.call_count > 1:
        raise InputError(
            f"One forward pass called the embedding to perturb {hook.call_count} times: "
            "set its site's `within` to a module that calls it once."
        )


def _draw_seed() -> int:
    return int(torch.randint(2**62, (), device="cpu"))


@contextmanager
def _use_seed(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the default generator of `device` within the block, and restore its state afterwards."""
    # Not `torch.manual_seed`, which would also reseed devices whose state is not restored.
    state = torch.Generator(device).manual_seed(seed).get_state()
    is_cpu = device.type == "cpu"
    with torch.random.fork_rng([] if is_cpu else [device], device_type=device.type):
        if is_cpu:
            torch.set_rng_state(state)
        else:
            torch.get_device_module(device).set_rng_state(state, device)
        yield
