"""The segmentation of one side of the training corpus, sampled once per epoch."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from fairseq.data import MMapIndexedDataset

from fairseq_cwr.corpus import binary
from fairseq_cwr.tasks.schedule import Schedule
from fairseq_cwr.tokens.ragged import Ints, Mask, Ragged
from fairseq_cwr.tokens.randomness import compute_stream_key, compute_token_bits
from fairseq_cwr.tokens.resegment import SegmentationSampler

#: Added to the epoch, these select random streams that are independent of the noisy source's.
FIRST_VIEW_STREAM, TARGET_STREAM = 2**32, 2**33


class SampledSegmentation:
    """Caches the samples of `resegmenter`, and decides which sentences use them.

    A sentence keeps its clean ids if its sample is longer than `max_length`, or with the
    probability 1 - the factor of `schedule`. The methods take the clean sentences as an argument,
    so that a memory-mapped corpus is not held in memory.
    """

    def __init__(
        self, resegmenter: SegmentationSampler, vocabulary_size: int, schedule: Schedule
    ) -> None:
        self.max_length = math.inf
        self._resegmenter, self._seed, self._schedule = resegmenter, resegmenter.seed, schedule
        self._id_dtype = np.min_scalar_type(vocabulary_size)
        self._epoch: int | None = None
        #: The samples of `_epoch`, by stream.
        self._samples: dict[int, Ragged] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Omit the resegmenter: a loader worker lives for one epoch, which is sampled by then."""
        return {**vars(self), "_resegmenter": None}

    def sample(self, epoch: int, stream: int = 0) -> Ragged:
        """Return the sampled segmentation of every sentence."""
        if epoch != self._epoch:
            self._epoch, self._samples = epoch, {}  # First, so that only one epoch is in memory.
        if stream not in self._samples:
            blocks = self._resegmenter.iter_blocks(epoch + stream)
            self._samples[stream] = Ragged.from_blocks(blocks, self._id_dtype, np.int32)
        return self._samples[stream]

    def get_lengths(self, indices: Ints, clean_lengths: Ints, epoch: int, stream: int = 0) -> Ints:
        """Return the lengths of the sentences that `take` returns."""
        lengths = self.sample(epoch, stream).lengths[indices]
        return np.where(self._find_clean(indices, lengths, epoch, stream), clean_lengths, lengths)

    def take(self, indices: Ints, clean: Ragged, epoch: int, stream: int = 0) -> Ragged:
        """Return the sentences `indices` in `epoch`, given their `clean` ids."""
        sampled = self.sample(epoch, stream).take(indices)
        is_clean = self._find_clean(indices, sampled.lengths, epoch, stream)
        if not is_clean.any():
            return sampled
        sampled_then_clean = Ragged.from_blocks([sampled, clean], np.int64)
        return sampled_then_clean.take(np.arange(len(clean)) + is_clean * len(clean))

    def _find_clean(self, indices: Ints, lengths: Ints, epoch: int, stream: int) -> Mask:
        is_clean: Mask = lengths > self.max_length
        if (factor := self._schedule.get_factor(epoch)) < 1:
            key = compute_stream_key(self._seed, epoch + stream, "schedule")
            bits = compute_token_bits(key, indices.astype(np.int64), np.zeros(1, np.int64))
            is_clean |= bits >= factor * 2**64
        return is_clean


def read_sentences(dataset: Any, vocabulary_size: int) -> Ragged:
    """Return all sentences of one side of fairseq's `LanguagePairDataset`."""

    def iter_blocks() -> Iterator[Ragged]:
        if isinstance(dataset, MMapIndexedDataset):
            yield from binary.read_dataset(Path(dataset._path))  # noqa: SLF001
            return
        if dataset.supports_prefetch:
            dataset.prefetch(range(len(dataset)))
        for index in range(len(dataset)):
            token_ids = dataset[index].numpy()
            yield Ragged(token_ids, np.array([len(token_ids)]))

    return Ragged.from_blocks(iter_blocks(), np.min_scalar_type(vocabulary_size))
