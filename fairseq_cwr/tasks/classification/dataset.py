"""The classification dataset, whose batches have the `net_input` of a translation source."""

from collections.abc import Sequence
from typing import override

import numpy as np
import torch
from fairseq.data import FairseqDataset
from torch.nn.utils.rnn import pad_sequence

from fairseq_cwr.tasks.datasets import SOURCE, Sample
from fairseq_cwr.tokens.ragged import Ints, Ragged


class LabelledDataset(FairseqDataset):
    """Token id sequences and their class indices. `targets` is None for unlabelled text."""

    def __init__(self, sentences: Ragged, targets: Ints | None, pad_id: int) -> None:
        self.sizes = sentences.lengths
        self.sentences = sentences
        self._targets = targets
        self._pad_id = pad_id

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> Sample:
        start, end = self.sentences.starts[index], self.sentences.ends[index]
        return {"id": index, "source": torch.from_numpy(self.sentences.values[start:end])}

    @override
    def collater(self, samples: Sequence[Sample]) -> Sample:
        if not samples:
            return {}
        indices = np.array([sample["id"] for sample in samples], np.int64)
        sources = [sample["source"] for sample in samples]
        lengths = [source.numel() for source in sources]
        token_ids = pad_sequence(sources, batch_first=True, padding_value=self._pad_id)
        return {
            "id": torch.from_numpy(indices),
            "nsentences": len(indices),
            "ntokens": sum(lengths),
            "net_input": {SOURCE: token_ids, "src_lengths": torch.tensor(lengths)},
            "target": None if self._targets is None else torch.from_numpy(self._targets[indices]),
        }

    @override
    def size(self, index: int) -> int:
        return int(self.sizes[index])

    num_tokens = size

    @override
    def num_tokens_vec(self, indices: Ints) -> Ints:
        return self.sizes[indices]

    @override
    def ordered_indices(self) -> Ints:
        """Sort by length and break ties at random, because files are often sorted by label."""
        shuffled = np.random.permutation(len(self))  # noqa: NPY002  (fairseq seeds this generator)
        return shuffled[np.argsort(self.sizes[shuffled], kind="stable")]
