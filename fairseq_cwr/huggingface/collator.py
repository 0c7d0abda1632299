"""A data collator that applies word-level perturbation to tokenised batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset
from transformers import DataCollatorWithPadding

from fairseq_cwr.errors import InputError
from fairseq_cwr.huggingface.protection import ProtectedTokens
from fairseq_cwr.huggingface.token_noise import TokenNoise
from fairseq_cwr.methods import (
    DEFAULT_CANDIDATE_MODE,
    DEFAULT_METHOD,
    DEFAULT_TOKEN_RATE,
    TOKEN_METHODS,
    get_method,
)
from fairseq_cwr.shared_epoch import SharedEpoch
from fairseq_cwr.tokens.hf_tokenizer import build_tokenizer_vocabulary

Row = Mapping[str, Any]
Batch = dict[str, Any]

SENTENCE_ID_KEY = "sentence_id"
#: The perturbed "input_ids" or, for a method that zeroes embeddings, the mask of selected tokens.
SOURCE_NOISE_KEY = "source_noise"


class Numbered(Dataset[Row]):
    """Adds each row's index, which determines its noise, under the key "sentence_id".

    Args:
        dataset: A map-style dataset of dictionaries.
    """

    def __init__(self, dataset: Any) -> None:
        if not isinstance(dataset, Sized):
            raise InputError(
                "Token noise needs a dataset with a length and an index, not a stream "
                f"({type(dataset).__name__})."
            )
        self._dataset: Any = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Row:
        return {**self._dataset[index], SENTENCE_ID_KEY: index}


def iter_column(dataset: Any, key: str) -> Iterator[list[int]]:
    """Yield the ids under `key` of each row of a map-style dataset, without ignored labels."""
    for index in range(len(Numbered(dataset))):
        row = dataset[index]
        if key not in row:
            raise InputError(f"Row {index} of the dataset has no {key!r}: tokenise it first.")
        ids = row[key].tolist() if hasattr(row[key], "tolist") else row[key]
        yield [token_id for token_id in ids if token_id >= 0] if key == "labels" else list(ids)


def _has_target_text(dataset: Any) -> bool:
    """Return whether the first row's labels are a sequence of ids."""
    labels = np.asarray(dataset[0].get("labels", 0) if len(Numbered(dataset)) else 0)
    return labels.ndim == 1 and labels.dtype.kind in "iu"


class PerturbingCollator:
    """Collates the rows of a `Numbered` dataset and perturbs their "input_ids".

    Args:
        tokenizer: The Hugging Face tokenizer that produced the ids.
        dataset: The tokenised training data. Read for corpus statistics and task prefixes.
        method: The name of a token method that does not resegment.
        rate: The probability that a token is selected.
        seed: The random seed.
        candidates: How compositional methods find overlapping pieces: "tokens" or "lattice".
        protected: Pieces that are never selected or sampled, besides special and added tokens.
        prefixes: The task prefixes, which are never perturbed. By default, they are detected if
            the labels are sequences of ids.
        collate: Builds a batch from rows. Defaults to `DataCollatorWithPadding`.
    """

    def __init__(
        self,
        tokenizer: Any,
        dataset: Any,
        method: str = DEFAULT_METHOD.name,
        rate: float = DEFAULT_TOKEN_RATE,
        seed: int = 1,
        *,
        candidates: str = DEFAULT_CANDIDATE_MODE,
        protected: Iterable[str] = (),
        prefixes: Iterable[str] | ProtectedTokens | None = None,
        collate: Callable[[list[Batch]], Row] | None = None,
    ) -> None:
        self._method = get_method(method, TOKEN_METHODS)
        if self._method.resegments:
            raise InputError(
                f"Method {method} samples new segmentations, but a pretrained encoder's tokenizer "
                "fixes the segmentation: choose another method."
            )
        self._collate = collate or DataCollatorWithPadding(tokenizer)
        vocabulary = build_tokenizer_vocabulary(tokenizer, protected=protected)
        if prefixes == () or (prefixes is None and not _has_target_text(dataset)):
            prefixes = ProtectedTokens(None, (), ())
        elif not isinstance(prefixes, ProtectedTokens):
            prefixes = ProtectedTokens(tokenizer, iter_column(dataset, "input_ids"), prefixes)
        self._noise = TokenNoise(
            self._method,
            vocabulary,
            iter_column(dataset, "input_ids"),
            prefixes,
            rate,
            seed,
            candidates=candidates,
        )
        self.perturber = self._noise.perturber
        self._epoch = SharedEpoch(-1)  # Negative until `set_epoch` is called.

    @property
    def epoch(self) -> int:
        """The argument of the last call of `set_epoch`."""
        return self._epoch.value

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch, also in persistent workers. Call this before each epoch.

        Args:
            epoch: The epoch number, counted from 0 or from 1.
        """
        self._epoch.value = epoch

    def __call__(self, rows: Sequence[Row]) -> Batch:
        """Return the collated batch with perturbed "input_ids"."""
        if self._method.zeroes_tokens:
            raise InputError(
                f"Method {self._method.name} zeroes embeddings, which a collator cannot do: use "
                "NoisyTrainer."
            )
        batch = self.collate_both_views(rows)
        batch["input_ids"] = batch.pop(SOURCE_NOISE_KEY)
        del batch[SENTENCE_ID_KEY]
        return batch

    def collate_both_views(self, rows: Sequence[Row]) -> Batch:
        """Return the clean batch plus `SOURCE_NOISE_KEY` and `SENTENCE_ID_KEY`."""
        epoch = self.epoch
        if epoch < 0:
            raise InputError(
                "Call set_epoch before each epoch, or every epoch gets the same noise."
            )
        if any(SENTENCE_ID_KEY not in row for row in rows):
            raise InputError(
                f"A row has no {SENTENCE_ID_KEY!r}: load from Numbered(dataset), or replace "
                "Trainer with NoisyTrainer, which also evaluates without noise."
            )
        features = [dict(row) for row in rows]
        sentence_ids = torch.tensor([feature.pop(SENTENCE_ID_KEY) for feature in features])
        batch = dict(self._collate(features))
        noise = self._noise.sample_noise(batch["input_ids"], epoch, sentence_ids)
        return {**batch, SOURCE_NOISE_KEY: noise, SENTENCE_ID_KEY: sentence_ids}
