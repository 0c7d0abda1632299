"""Label prediction with a trained classifier."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from fairseq_cwr.corpus.labelled.examples import normalize_cell
from fairseq_cwr.decoding.argument_names import use_argument_names
from fairseq_cwr.decoding.checkpoint import Checkpoint, select_device
from fairseq_cwr.decoding.options import StrPath
from fairseq_cwr.decoding.texts import collect_texts
from fairseq_cwr.errors import InputError
from fairseq_cwr.patches.plugin import CLASSIFICATION_TASK, get_config_name
from fairseq_cwr.tasks import ClassificationPerturbTask
from fairseq_cwr.tasks.classification.dataset import LabelledDataset
from fairseq_cwr.tasks.datasets import SOURCE
from fairseq_cwr.tokens.ragged import Ragged

logger = logging.getLogger(__name__)

_MAX_BATCH_TOKENS = {"cpu": 2048, "cuda": 16384}


class Predictor:
    """Predicts the label of each text with a trained classifier.

    Args:
        checkpoint: A checkpoint file, or a --save-dir for its best checkpoint.
        data: The prepared data directory, if it has moved since training.
        cpu: Whether to use the CPU even if a GPU is available.
    """

    @use_argument_names()
    def __init__(
        self, checkpoint: StrPath, *, data: StrPath | None = None, cpu: bool = False
    ) -> None:
        loaded = Checkpoint.load(Path(checkpoint))
        task_name = get_config_name(loaded.state["cfg"].task)
        model, task = loaded.build_model(loaded.find_data_directory(Path(data) if data else None))
        if not isinstance(task, ClassificationPerturbTask):
            raise InputError(
                f"{loaded.path} was trained with the task {task_name}. Pass a checkpoint of "
                f"{CLASSIFICATION_TASK}."
            )
        self._data = task.data
        self._device = select_device(cpu)
        self._model = model.to(self._device).eval()

    def __call__(self, texts: Sequence[str]) -> list[str]:
        """Return the label name of each of the raw `texts`, in order."""
        texts = collect_texts(texts, "texts")
        if not texts:
            return []
        sentences = self._data.tokenizer.encode_texts([normalize_cell(text) for text in texts])
        max_length = self._data.metadata.max_length
        if truncated_count := np.count_nonzero(sentences.lengths == max_length):
            logger.warning("%d texts were truncated to %d tokens", truncated_count, max_length)
        return self._predict_labels(sentences)

    def predict_split(self, split: str) -> list[str]:
        """Return the label name of each text in a split of the prepared data, in order."""
        return self._predict_labels(self._data.read_sentences(split))

    @torch.inference_mode()
    def _predict_labels(self, sentences: Ragged) -> list[str]:
        dataset = LabelledDataset(sentences, None, self._data.tokenizer.pad_id)
        order = sentences.lengths.argsort(kind="stable")
        max_tokens = max(_MAX_BATCH_TOKENS[self._device], self._data.metadata.max_length)
        batches = dataset.batch_by_size(order, max_tokens=max_tokens)
        label_ids = np.empty(len(sentences), np.int64)
        for rows in tqdm(batches, leave=False, unit=" batches", delay=1, disable=None):
            tokens = dataset.collater([dataset[row] for row in rows])["net_input"][SOURCE]
            logits, _ = self._model(tokens.to(self._device))
            label_ids[rows] = logits.argmax(-1).cpu().numpy()
        return [self._data.classes[label_id] for label_id in label_ids]
