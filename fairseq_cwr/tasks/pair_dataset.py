"""Training pairs in memory: in one direction or both, and with a sampled target segmentation.

A target is sampled once per epoch, and is both the decoder input and the labels of every view.
Bidirectional training adds no language tags, and validation is always forward.
"""

import math
from collections.abc import Sequence
from typing import Any, override

import numpy as np
import torch
from fairseq.data import FairseqDataset, LanguagePairDataset, data_utils

from fairseq_cwr.corpus.binary import EOS, PAD
from fairseq_cwr.tasks.datasets import DECODER_INPUT, SOURCE, InlineBatch, Sample
from fairseq_cwr.tasks.segmentation import TARGET_STREAM, SampledSegmentation, read_sentences
from fairseq_cwr.tokens.ragged import Ints, Ragged


class PairDataset(FairseqDataset):
    """The pairs of fairseq's `dataset`, collated with array operations and in the given order.

    With `has_reversed_pairs`, pair i + len(`dataset`) is pair i with its sides swapped. A batch's
    "direction" is 1 for such a pair, and otherwise 0.

    Attributes:
        is_bidirectional: Whether the next epoch includes the reversed pairs.
        target_segmentation: If set, it replaces the target of every view.
    """

    def __init__(self, dataset: LanguagePairDataset, has_reversed_pairs: bool) -> None:
        self.source = read_sentences(dataset.src, len(dataset.src_dict))
        self.target = read_sentences(dataset.tgt, len(dataset.tgt_dict))
        if has_reversed_pairs:
            sides = self.source, self.target
            self.source = Ragged.from_blocks(sides, self.source.values.dtype)
            self.target = Ragged.from_blocks(sides[::-1], self.target.values.dtype)
        self.is_bidirectional = self._has_reversed_pairs = has_reversed_pairs
        self.target_segmentation: SampledSegmentation | None = None
        self.left_pad_source, self._left_pad_target = (
            dataset.left_pad_source,
            dataset.left_pad_target,
        )
        self.pad_to_multiple: int = dataset.pad_to_multiple
        self._forward_count, self._epoch = len(dataset), 1

    def __len__(self) -> int:
        return len(self.source) if self.is_bidirectional else self._forward_count

    def __getitem__(self, index: int) -> int:
        return index

    @override
    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    @property
    @override
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        return not (self._has_reversed_pairs or self.target_segmentation)

    def get_pair_lengths(self, indices: Ints) -> Ints:
        """Return the source and target lengths (2, pairs) in the current epoch."""
        target_lengths = self.target.lengths[indices]
        if self.target_segmentation:
            target_lengths = self.target_segmentation.get_lengths(
                indices, target_lengths, self._epoch, TARGET_STREAM
            )
        return np.stack([self.source.lengths[indices], target_lengths])

    @override
    def num_tokens_vec(self, indices: Ints) -> Any:
        return self.get_pair_lengths(indices).max(0)

    @override
    def num_tokens(self, index: int) -> int:
        return int(self.num_tokens_vec(np.array([index]))[0])

    @override
    def ordered_indices(self) -> Ints:
        """Sort by source length and then by target length, with ties in random order."""
        shuffled = np.random.permutation(len(self))  # noqa: NPY002  (fairseq seeds this generator)
        return shuffled[np.lexsort(self.get_pair_lengths(shuffled)[::-1])]

    @override
    def filter_indices_by_size(self, indices: Ints, max_sizes: Any) -> Any:
        """Filter by clean length. A target whose sample is too long keeps its clean ids."""
        if self.target_segmentation:
            self.target_segmentation.max_length = np.ravel(max_sizes)[-1] or math.inf
        return data_utils.filter_paired_dataset_indices_by_size(
            self.source.lengths, self.target.lengths, indices, max_sizes
        )

    @override
    def collater(self, samples: Sequence[int]) -> Sample:
        if not len(samples):
            return {}
        indices = np.array(samples, np.int64)
        source, target = self.source.take(indices), self.target.take(indices)
        if self.target_segmentation:
            target = self.target_segmentation.take(indices, target, self._epoch, TARGET_STREAM)
        decoder_input = Ragged(np.roll(target.values, 1), target.lengths)
        decoder_input.values[target.starts] = EOS
        return InlineBatch(
            id=torch.from_numpy(indices),
            direction=torch.from_numpy(indices // self._forward_count),
            nsentences=len(indices),
            ntokens=int(np.count_nonzero(target.values != PAD)),
            net_input={
                SOURCE: self._pad(source, self.left_pad_source),
                "src_lengths": torch.from_numpy(source.lengths),
                DECODER_INPUT: self._pad(decoder_input, self._left_pad_target),
            },
            target=self._pad(target, self._left_pad_target),
        )

    def _pad(self, sentences: Ragged, on_left: bool) -> torch.Tensor:
        return torch.from_numpy(sentences.to_padded(PAD, self.pad_to_multiple, on_left))
