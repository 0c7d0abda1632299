"""Forward hooks that transform the output of a word embedding without changing the model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_cwr.errors import InputError

#: Maps embeddings (batch, length, width) and the non-padding mask (batch, length) to embeddings.
EmbeddingTransform = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Site:
    """A call site of a word embedding.

    Args:
        embedding: The module that maps ids to embeddings.
        within: If given, only calls during this module's forward pass count. This distinguishes
            the uses of a shared embedding.
        pad_id: The padding id. Defaults to the embedding's `padding_idx`.
        find_protected: Maps ids (batch, length) to the mask of further tokens to treat as padding.
        scale: The factor by which `embedding` multiplies its vectors. Noise applies before it.
        first_call_only: Whether to ignore further calls in the same forward pass of `within`.
    """

    embedding: nn.Module
    within: nn.Module | None = None
    pad_id: int | None = None
    find_protected: Callable[[Tensor], Tensor] | None = None
    scale: float = 1.0
    first_call_only: bool = False

    def get_token_mask(self, ids: Tensor) -> Tensor:
        """Return a boolean mask shaped like `ids` that is false on padding and protected tokens."""
        pad_id = self.pad_id
        if pad_id is None:
            pad_id = getattr(self.embedding, "padding_idx", None)
        mask = torch.ones_like(ids, dtype=torch.bool) if pad_id is None else ids != pad_id
        return mask if self.find_protected is None else mask & ~self.find_protected(ids)


class Hook:
    """Applies `transform` at `site` in training mode, until `remove` or the end of a `with` block.

    With `prepend`, it runs before the embedding's other hooks.
    """

    def __init__(self, site: Site, transform: EmbeddingTransform, *, prepend: bool = False) -> None:
        self.call_count = 0
        self._site = site
        self._transform = transform
        self._is_in_scope = site.within is None
        self._handles = [
            site.embedding.register_forward_hook(
                self._transform_output, prepend=prepend, with_kwargs=True
            )
        ]
        if site.within is not None:
            self._handles.append(site.within.register_forward_pre_hook(self._enter_scope))
            self._handles.append(site.within.register_forward_hook(self._exit_scope))

    def remove(self) -> None:
        """Unregister the hook from the model."""
        for handle in self._handles:
            handle.remove()

    def require_call(self) -> None:
        """Raise `InputError` if the hook never ran, so that noise is not skipped silently."""
        if not self.call_count:
            scope = "" if self._site.within is None else f" in {type(self._site.within).__name__}"
            raise InputError(f"The forward pass never called the embedding to perturb{scope}.")

    def __enter__(self) -> "Hook":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def _enter_scope(self, *_: object) -> None:
        self._is_in_scope = True

    def _exit_scope(self, *_: object) -> None:
        self._is_in_scope = False

    def _transform_output(
        self, embedding: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Tensor
    ) -> Tensor:
        if not self._is_in_scope:
            return output
        site = self._site
        self.call_count += 1
        if site.first_call_only and site.within is not None:
            self._exit_scope()
        if not embedding.training:
            return output
        # A model may move the padding before embedding, so the mask must come from these ids.
        ids = args[0] if args else next(iter(kwargs.values()))
        mask = site.get_token_mask(ids)
        if site.scale == 1:
            return self._transform(output, mask)
        # In fp32, because in half precision the round trip would itself be noise.
        transformed = self._transform(output.float() / site.scale, mask) * site.scale
        return torch.where(mask[..., None], transformed.to(output.dtype), output)


def attach(
    embedding: nn.Module,
    noise: EmbeddingTransform,
    *,
    within: nn.Module | None = None,
    pad_id: int | None = None,
) -> Hook:
    """Apply `noise` to a word embedding in training mode, until the result's `remove` is called.

    The noise does not become a submodule, so the state dict is unchanged. Autocast and activation
    checkpointing are supported. With `within`, checkpoint that whole module or the layers after
    the embedding, never a submodule that embeds.

    Args:
        embedding: The module that maps ids to embeddings.
        noise: An `EmbeddingNoise`, or any function of (embeddings, mask).
        within: If given, only calls during this module's forward pass get noise.
        pad_id: The padding id. Defaults to the embedding's `padding_idx`.
    """
    return Hook(Site(embedding, within, pad_id), noise)


@contextmanager
def noisy_view(sites: Sequence[Site], noise: EmbeddingTransform) -> Iterator[None]:
    """Apply newly sampled noise in each forward pass within the `with` block.

    Args:
        sites: The embeddings to perturb. Each must be called within the block.
        noise: An `EmbeddingNoise`, or any function of (embeddings, mask).
    """
    with ExitStack() as stack:
        hooks = [stack.enter_context(Hook(site, noise)) for site in sites]
        yield
    for hook in hooks:
        hook.require_call()


@contextmanager
def zeroed_tokens(site: Site, ids: Tensor, selected: Tensor) -> Iterator[None]:
    """Zero the embeddings of the selected tokens in each forward pass within the `with` block.

    Tokens are matched by their position among the non-padding tokens, so the model may move the
    padding. Other noise is applied after the zeroing, in any nesting order.

    Args:
        site: The embedding to modify. It must be called within the block.
        ids: The model's input, (batch, length).
        selected: The mask of the tokens to zero, (batch, length).
    """
    if ids.dim() != 2 or selected.shape != ids.shape:
        raise InputError(
            f"ids and selected must both have shape (batch, length), not {tuple(ids.shape)} "
            f"and {tuple(selected.shape)}."
        )
    token_mask = site.get_token_mask(ids)
    selected_by_position = token_mask.new_zeros(ids.size(0), ids.size(1) + 1)
    selected_by_position.scatter_(1, _compute_positions(token_mask), selected.bool() & token_mask)

    def zero_selected(embeddings: Tensor, mask: Tensor) -> Tensor:
        is_zeroed = selected_by_position.gather(1, _compute_positions(mask))
        return embeddings.masked_fill(is_zeroed[..., None], 0)

    with Hook(site, zero_selected, prepend=True) as hook:
        yield
    hook.require_call()


def _compute_positions(token_mask: Tensor) -> Tensor:
    """Return each non-padding token's 1-based position in its sentence, and 0 for padding."""
    return token_mask.cumsum(1) * token_mask
