"""The batch type and the length check that all datasets of the tasks share."""

from collections.abc import Callable
from typing import Any, override

import numpy as np
import torch
from fairseq.data import BaseWrapperDataset, FairseqDataset
from torch import Tensor

from fairseq_cwr.errors import InputError
from fairseq_cwr.tokens.ragged import Ints

Sample = dict[str, Any]

#: The input names: the keys of `net_input` that hold token ids.
SOURCE = "src_tokens"
DECODER_INPUT = "prev_output_tokens"


class InlineBatch(dict[str, Any]):
    """A batch whose tensors are pickled by value when it leaves a loader worker.

    torch allocates a shared-memory segment per tensor, which is much slower for tensors this
    small. The saving offsets the cost of the noisy view.
    """

    __copy__ = dict.copy  # torch copies a batch to pin it; the default would call __reduce__.

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = _convert_values(self, Tensor, Tensor.numpy)
        return _convert_values, (arrays, np.ndarray, torch.from_numpy)


def _convert_values(value: Any, value_type: type, convert: Callable[[Any], Any]) -> Any:
    """Apply `convert` to each instance of `value_type` in a nested dict."""
    if isinstance(value, dict):
        return {key: _convert_values(item, value_type, convert) for key, item in value.items()}
    return convert(value) if isinstance(value, value_type) else value


class LengthCheckedDataset(BaseWrapperDataset):
    """Raises `InputError` for a sentence longer than --max-tokens, where fairseq would assert."""

    def __getattr__(self, name: str) -> Any:
        # fairseq's commands read attributes of the wrapped dataset, such as `src`.
        if name == "dataset" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.dataset, name)

    @override
    def num_tokens_vec(self, indices: Ints) -> Any:
        return self.dataset.num_tokens_vec(indices)

    @override
    def batch_by_size(
        self,
        indices: Ints,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        required_batch_size_multiple: int = 1,
    ) -> list[Ints]:
        if max_tokens and (overlong_count := np.sum(self.num_tokens_vec(indices) > max_tokens)):
            raise InputError(
                f"{overlong_count} lines do not fit in --max-tokens {max_tokens}: raise it."
            )
        batches: list[Ints] = FairseqDataset.batch_by_size(
            self, indices, max_tokens, max_sentences, required_batch_size_multiple
        )
        return batches
