"""The interface between `Translator` and a library that runs a model. Does not import torch."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.tokens.ragged import Ints, Ragged

DIVERGED_MODEL_MESSAGE = (
    "The model's output is not finite, because its training diverged. "
    "Use an earlier checkpoint, or train with a lower --lr."
)


class Hypothesis(NamedTuple):
    """One output for one segment."""

    #: Token ids, without the final </s>.
    tokens: list[int]
    #: The log-probability divided by length ** length_penalty. Both include </s>.
    score: float
    #: Whether the search ended it at the output length limit.
    is_truncated: bool


class OutputLimit(NamedTuple):
    """The maximum output length of the sources up to a length."""

    #: In tokens, with </s>.
    max_source_length: int
    #: In tokens, without </s>.
    max_output_length: int


class Backend(Protocol):
    """Beam search over token ids."""

    #: The dictionaries, in the forward direction.
    data_bin: DataBin
    #: In ascending order. The last entry has the longest source that the backend accepts.
    output_limits: Sequence[OutputLimit]
    #: The default batch size, in source tokens with padding.
    max_batch_tokens: int

    def search_batch(self, sources: Ragged, max_length: int, nbest: int) -> list[list[Hypothesis]]:
        """Return up to `nbest` hypotheses, best first, for each source. A source ends with </s>."""


def iter_batches(
    backend: Backend, lengths: Ints, batch_size: int | None
) -> Iterator[tuple[Ints, int]]:
    """Yield the indices of each batch of sources of similar `lengths`, and its output limit.

    A batch has at most `batch_size` sources, or by default `backend.max_batch_tokens` tokens.
    """
    order = lengths.argsort(kind="stable")
    sorted_lengths, start = lengths[order], 0
    for max_source_length, max_output_length in backend.output_limits:
        end = int(sorted_lengths.searchsorted(max_source_length, "right"))
        while start < end:
            size = batch_size or _count_fitting_rows(sorted_lengths[start:end], backend)
            indices = order[start : min(start + size, end)]
            yield indices, max_output_length
            start += len(indices)


def _count_fitting_rows(sorted_lengths: Ints, backend: Backend) -> int:
    """Return how many of the first sources fit `backend.max_batch_tokens` when they are padded."""
    lengths = sorted_lengths[: backend.max_batch_tokens]
    token_counts = lengths * np.arange(1, len(lengths) + 1)
    return max(1, int(token_counts.searchsorted(backend.max_batch_tokens, "right")))
