"""The dataset wrapper that adds a noisy view to each batch.

A training batch keeps its clean `net_input` and gains these entries, keyed by input name and in
the same row order:

- "noisy": the tensors that replace those of `net_input`;
- "zeroed": for word dropout, a (batch, length) mask of the selected tokens;
- "changed": the number of changed tokens and the number of perturbable tokens.

With noise on both views, "first_view" holds the same three entries for the other view.

Word dropout zeroes embeddings instead of substituting <pad>, which fairseq would mask.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast, override

import numpy as np
import torch
from fairseq.data import FairseqDataset

from fairseq_cwr.shared_epoch import SharedEpoch
from fairseq_cwr.tasks.datasets import SOURCE, InlineBatch, LengthCheckedDataset, Sample
from fairseq_cwr.tasks.schedule import Schedule
from fairseq_cwr.tasks.segmentation import FIRST_VIEW_STREAM, SampledSegmentation
from fairseq_cwr.tokens import Perturber, Vocabulary
from fairseq_cwr.tokens.ragged import Ints, Ragged
from fairseq_cwr.tokens.resegment import find_new_pieces


@dataclass(frozen=True)
class TokenNoise:
    """The token noise of a view: a new segmentation of the source, and then a selection.

    Attributes:
        vocabulary: The vocabulary of the source.
        segmentation: The source's segmentation, if it is sampled.
        perturbers: For each input name, the perturber of the forward pairs and, in bidirectional
            training, that of the reversed pairs.
        zeroes_tokens: Whether selected tokens are zeroed instead of replaced.
        schedule: The factor of the perturbers' rates.
        has_two_views: Whether the first view gets independent noise.
    """

    vocabulary: Vocabulary
    segmentation: SampledSegmentation | None
    perturbers: Mapping[str, Sequence[Perturber]]
    zeroes_tokens: bool
    schedule: Schedule
    has_two_views: bool


class NoisyDataset(LengthCheckedDataset):
    """Adds `noise` to the batches of `dataset`, as a function of the epoch and the sentence."""

    def __init__(self, dataset: FairseqDataset, noise: TokenNoise) -> None:
        super().__init__(dataset)
        self._noise, self._segmentation = noise, noise.segmentation
        self._streams = (0, FIRST_VIEW_STREAM) if noise.has_two_views else (0,)
        self._shared_epoch = SharedEpoch(1)

    def __getstate__(self) -> dict[str, Any]:
        """Sample the current epoch for a loader worker, which has no resegmenter."""
        if self._segmentation:
            for stream in self._streams:
                self._segmentation.sample(self.epoch, stream)
        return dict(vars(self))

    @property
    def epoch(self) -> int:
        """The current epoch, also in fairseq's persistent loader workers."""
        return self._shared_epoch.value

    @override
    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self._shared_epoch.value = epoch

    @property
    @override
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        return not self._segmentation and self.dataset.can_reuse_epoch_itr_across_epochs

    @override
    def ordered_indices(self) -> Ints:
        indices: Ints = self.dataset.ordered_indices()
        if not self._segmentation:
            return indices
        lengths = self._segmentation.sample(self.epoch).lengths
        return indices[np.argsort(lengths[indices], kind="stable")]

    @override
    def filter_indices_by_size(self, indices: Ints, max_sizes: Any) -> Any:
        """Filter by clean length. A sentence whose sample is too long keeps its clean ids."""
        if self._segmentation:
            self._segmentation.max_length = np.ravel(max_sizes)[0] or math.inf
        return self.dataset.filter_indices_by_size(indices, max_sizes)

    @override
    def num_tokens(self, index: int) -> int:
        return int(self.num_tokens_vec(np.array([index]))[0])

    @override
    def num_tokens_vec(self, indices: Ints) -> Any:
        return self._add_sampled_lengths(indices, self.dataset.num_tokens_vec(indices))

    def get_pair_lengths(self, indices: Ints) -> Ints:
        """Return the source and target lengths (2, pairs) of each pair's longest view."""
        source_lengths, target_lengths = self.dataset.get_pair_lengths(indices)
        return np.stack([self._add_sampled_lengths(indices, source_lengths), target_lengths])

    @override
    def collater(self, samples: Sequence[Any]) -> Sample:
        batch: Sample = self.dataset.collater(samples)
        if not batch:
            return batch
        noisy_batch = InlineBatch(batch, **self._build_view(batch, 0))
        if self._noise.has_two_views:
            noisy_batch["first_view"] = self._build_view(batch, FIRST_VIEW_STREAM)
        return noisy_batch

    def _add_sampled_lengths(self, indices: Ints, clean_lengths: Ints) -> Ints:
        """Return the maximum of `clean_lengths` and the source lengths of the noisy views."""
        if not self._segmentation:
            return clean_lengths
        max_lengths = clean_lengths
        for stream in self._streams:
            lengths = self._segmentation.get_lengths(indices, clean_lengths, self.epoch, stream)
            max_lengths = np.maximum(max_lengths, lengths)
        return max_lengths

    def _build_view(self, batch: Sample, stream: int) -> Sample:
        noise, epoch, sentence_ids = self._noise, self.epoch, batch["id"].numpy()
        noisy: dict[str, Any] = {}
        zeroed: dict[str, Any] = {}
        change_counts = {}
        if self._segmentation:
            noisy, change_counts[SOURCE] = self._resegment(self._segmentation, batch, stream)
        factor = noise.schedule.get_factor(epoch)
        for input_name, perturbers in noise.perturbers.items():
            token_ids = noisy.get(input_name, batch["net_input"][input_name]).numpy()
            output = np.empty_like(token_ids, bool if noise.zeroes_tokens else None)
            for direction, perturber in enumerate(perturbers):
                rows = (
                    batch["direction"].numpy() == direction if len(perturbers) > 1 else slice(None)
                )
                scheduled = _scale_rate(perturber, factor)
                apply = scheduled.selection if noise.zeroes_tokens else scheduled
                output[rows] = apply(
                    token_ids[rows], epoch=epoch + stream, sentence_ids=sentence_ids[rows]
                )
            (zeroed if noise.zeroes_tokens else noisy)[input_name] = torch.from_numpy(output)
            # In a chain, these counts replace those of the resegmentation.
            change_counts[input_name] = (
                int(np.count_nonzero(output if noise.zeroes_tokens else output != token_ids)),
                int(np.count_nonzero(perturbers[0].vocabulary.is_perturbable[token_ids])),
            )
        view = {"noisy": noisy, "zeroed": zeroed, "changed": change_counts}
        return {key: entries for key, entries in view.items() if entries}

    def _resegment(
        self, segmentation: SampledSegmentation, batch: Sample, stream: int
    ) -> tuple[Sample, tuple[int, int]]:
        """Return the sampled source, and its numbers of changed and of perturbable tokens."""
        vocabulary, clean_ids = self._noise.vocabulary, batch["net_input"][SOURCE].numpy()
        pad_id = cast(int, vocabulary.pad_id)
        token_mask = clean_ids != pad_id
        clean = Ragged(clean_ids[token_mask], token_mask.sum(1))
        sampled = segmentation.take(batch["id"].numpy(), clean, self.epoch, stream)
        multiple = getattr(self.dataset, "pad_to_multiple", 1)
        pads_left = getattr(self.dataset, "left_pad_source", False)
        inputs = {
            SOURCE: torch.from_numpy(sampled.to_padded(pad_id, multiple, pads_left)),
            "src_lengths": torch.from_numpy(sampled.lengths),
        }
        # The clean pieces that the sampled segmentation does not contain.
        changed_count = int(find_new_pieces(sampled.values, clean.values, vocabulary).sum())
        return inputs, (changed_count, int(vocabulary.is_perturbable[clean.values].sum()))


def _scale_rate(perturber: Perturber, factor: float) -> Perturber:
    if factor == 1:
        return perturber
    scaled = copy.copy(perturber)
    scaled.rate *= factor
    return scaled
