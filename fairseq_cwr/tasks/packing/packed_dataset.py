"""The dataset wrapper whose batches are packed rows."""

from collections.abc import Sequence
from typing import Any, override

import numpy as np
from fairseq.data import FairseqDataset

from fairseq_cwr.corpus.binary import PAD
from fairseq_cwr.packed.layout import BatchLayout, PackedBatch, PaddedView, RowShape, plan_batches
from fairseq_cwr.tasks.datasets import DECODER_INPUT, SOURCE, LengthCheckedDataset, Sample
from fairseq_cwr.tasks.schedule import UNSCHEDULED_EPOCH
from fairseq_cwr.tokens.ragged import Ints, Mask


class PackedDataset(LengthCheckedDataset):
    """Packs the batches of a `PairDataset`, or of a `NoisyDataset` around one, anew in each epoch.

    A batch of fairseq's sampler has one item, its `BatchLayout`.

    Args:
        dataset: The pairs. In bidirectional training, it must still include the reversed ones.
        max_tokens: The number of cells on the longer side of a batch.
        max_positions: The longest source and target that the model accepts.
        view_counts: The number of first views (0 or 1), and of copies of the noisy view.
        seed: The seed of the packing.
    """

    def __init__(
        self,
        dataset: FairseqDataset,
        max_tokens: int,
        max_positions: tuple[int, int],
        view_counts: tuple[int, int],
        seed: int,
    ) -> None:
        super().__init__(dataset)
        self._max_positions, self._view_counts, self._seed = max_positions, view_counts, seed
        # One shape serves all epochs, so it is chosen from a sample that no epoch uses.
        self.set_epoch(UNSCHEDULED_EPOCH)
        indices, _ = self.filter_indices_by_size(self.ordered_indices(), max_positions)
        lengths = dataset.get_pair_lengths(indices if len(indices) else self.ordered_indices())
        self.row_shape = RowShape.from_lengths(lengths, max_tokens)

    def __getitem__(self, layout: BatchLayout) -> BatchLayout:
        return layout

    @override
    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self._epoch = epoch

    @property
    @override
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        return False

    @override
    def ordered_indices(self) -> Ints:
        return np.arange(len(self))

    @override
    def filter_indices_by_size(self, indices: Ints, max_sizes: Any) -> Any:
        """Ignore `max_sizes`, which includes --max-tokens: a longer pair gets its own batch."""
        return self.dataset.filter_indices_by_size(indices, self._max_positions)

    @override
    def batch_by_size(self, indices: Ints, *_: Any, **__: Any) -> list[Any]:
        generator = np.random.default_rng([self._seed, self._epoch])
        lengths = self.dataset.get_pair_lengths(indices)
        return [[layout] for layout in plan_batches(lengths, indices, self.row_shape, generator)]

    @override
    def collater(self, samples: Sequence[BatchLayout]) -> Sample:
        if not samples:
            return {}
        (layout,) = samples
        batch = self.dataset.collater(layout.rows.values)
        first_count, noisy_count = self._view_counts
        views = [batch.get("first_view", {})] * first_count + [batch] * noisy_count
        labels = batch["target"].numpy()
        packed = PackedBatch.from_padded(
            layout,
            [_get_padded_view(batch, view, SOURCE, None) for view in views],
            [_get_padded_view(batch, view, DECODER_INPUT, labels != PAD) for view in views],
            labels,
            PAD,
        )
        keys = batch.keys() & {"id", "nsentences", "ntokens", "changed"}
        is_standard = layout.shape == self.row_shape
        return {key: batch[key] for key in keys} | {"packed": packed, "is_standard": is_standard}


def _get_padded_view(batch: Sample, view: Sample, name: str, mask: Mask | None) -> PaddedView:
    tokens = view.get("noisy", {}).get(name, batch["net_input"][name]).numpy()
    is_zeroed = view.get("zeroed", {}).get(name)
    return PaddedView(
        tokens,
        tokens != PAD if mask is None else mask,
        None if is_zeroed is None else is_zeroed.numpy(),
    )
