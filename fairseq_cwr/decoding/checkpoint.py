"""Loading a checkpoint or an export, with the dictionaries that it was trained with."""

import math
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from fairseq import checkpoint_utils
from torch.nn.functional import nll_loss

from fairseq_cwr.decoding.direction import FORWARD_ONLY_EXPORT
from fairseq_cwr.decoding.model_paths import find_ctranslate2_export, find_model_file
from fairseq_cwr.errors import InputError
from fairseq_cwr.patches.identity import get_data_directories, get_data_record
from fairseq_cwr.patches.plugin import (
    STOCK_TRANSLATION_TASK,
    TRANSLATION_TASK,
    TRANSLATION_TASK_NAMES,
    get_config_name,
)
from fairseq_cwr.tasks import TranslationPerturbTask

#: The key in an export's data record that says whether all its checkpoints were bidirectional.
BIDIRECTIONAL_KEY = "is_bidirectional"

_LOSS_SAMPLE_SIZE = 64
#: In bits per token. On its own data a model's loss is below the recorded one, which had dropout.
_MAX_LOSS_INCREASE = 2.0


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint file and its contents."""

    path: Path
    #: The result of fairseq's `load_checkpoint_to_cpu`.
    state: dict[str, Any]

    @classmethod
    def load(cls, path: Path) -> Self:
        """Load a checkpoint file, an export directory, or the best checkpoint of a --save-dir."""
        if find_ctranslate2_export(path):
            raise InputError(
                f"{path} is a CTranslate2 export, which can only translate. Pass the checkpoint "
                "that it was exported from."
            )
        path = find_model_file(path)
        if not path.is_file():
            raise InputError(
                f"Checkpoint {path} does not exist. Pass a checkpoint file, an export directory, "
                "or a directory that contains checkpoint_best.pt."
            )
        try:
            return cls(path, checkpoint_utils.load_checkpoint_to_cpu(str(path)))
        except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError) as error:
            raise InputError(
                f"{path} is not a valid fairseq checkpoint, or contains objects that are unsafe "
                f"to load ({type(error).__name__}). Pass another checkpoint."
            ) from error

    def get_forward_only_reason(self) -> str | None:
        """Return why the model translates only forward, or None if it is bidirectional."""
        record = get_data_record(self.state)
        if BIDIRECTIONAL_KEY in record:
            return None if record[BIDIRECTIONAL_KEY] else FORWARD_ONLY_EXPORT
        update_limit = getattr(self.state["cfg"].task, "bidirectional_updates", 0)
        update_count = self.state["optimizer_history"][-1]["num_updates"]
        if not update_limit:
            return "was trained without --bidirectional-updates"
        if update_count > update_limit:
            return f"has {update_count} updates, and trained only forward after {update_limit}"
        return None

    def find_data_directory(self, data: Path | None = None) -> Path:
        """Return `data`, or else the checkpoint's or the training directory with dictionaries."""
        if data:
            return data
        training_directories = get_data_directories(self.state)
        for directory in (self.path.parent, *training_directories):
            if any(directory.glob("dict*.txt")):
                return directory
        raise InputError(
            f"{self.path} was trained on {training_directories[0]}, which no longer contains its "
            "dictionaries. Pass the new location as --data."
        )

    def build_model(self, data_directory: Path) -> tuple[Any, Any]:
        """Return the model and its task, with the dictionaries in `data_directory`."""
        task_config = self.state["cfg"].task
        task_config.data = str(data_directory)
        if get_config_name(task_config) == STOCK_TRANSLATION_TASK:
            # The plugin's task builds the same model, and adds the fixes to decoding.
            task_config["_name"] = TRANSLATION_TASK
        (model,), _, task = checkpoint_utils.load_model_ensemble_and_task(
            [str(self.path)], state={**self.state, "args": None}
        )
        return model, task

    def build_translation_model(
        self, data: Path | None, skip_dictionary_check: bool = False
    ) -> tuple[Any, TranslationPerturbTask]:
        """Return the model and its task. Raise `InputError` if the task is not translation.

        The dictionaries of a checkpoint without a data record are checked by its training loss,
        unless `skip_dictionary_check` is set.
        """
        task_name = get_config_name(self.state["cfg"].task)
        if task_name not in TRANSLATION_TASK_NAMES:
            raise InputError(
                f"{self.path} was trained with --task {task_name}. Pass a checkpoint of "
                f"{' or '.join(TRANSLATION_TASK_NAMES)}."
            )
        model, task = self.build_model(self.find_data_directory(data))
        if "fingerprint" not in get_data_record(self.state) and not skip_dictionary_check:
            _check_training_loss(self.state, model, task)
        return model, task


def select_device(cpu: bool) -> str:
    """Return "cuda" if a GPU is available and `cpu` is false, else "cpu"."""
    return "cuda" if torch.cuda.is_available() and not cpu else "cpu"


def _check_training_loss(state: Mapping[str, Any], model: Any, task: Any) -> None:
    """Raise `InputError` if the model's loss on the task's training data exceeds the recorded one.

    Nothing is checked if `state` has no training loss, or the data-bin no training split.
    """
    recorded_loss = _get_recorded_loss(state)
    if recorded_loss is None:
        return
    split = state["cfg"].dataset.train_subset
    try:
        task.load_dataset(split, task_cfg=task.cfg)
    except InputError:
        return
    measured_loss = _measure_loss(model, task, task.dataset(split))
    if measured_loss > recorded_loss + _MAX_LOSS_INCREASE:
        raise InputError(
            f"The dictionaries in {task.cfg.data} are not the ones that this checkpoint was "
            f"trained with: its loss on that training split is {measured_loss:.1f} bits per "
            f"token, but was {recorded_loss:.1f} in training. Pass the original data-bin as "
            "--data, or pass --skip-dictionary-check if only the training text differs."
        )


def _get_recorded_loss(state: Mapping[str, Any]) -> float | None:
    """Return the mean negative log-likelihood of the checkpoint's last epoch, in bits per token."""
    entries = state["extra_state"].get("metrics", {}).get("train", ())
    meters = {key: meter for _, key, _, meter in entries}
    # A criterion logs nll_loss only if its loss is not the negative log-likelihood.
    meter = meters.get("nll_loss") or meters.get("loss")
    return float(meter["sum"] / meter["count"]) if meter and meter["count"] else None


@torch.no_grad()
def _measure_loss(model: Any, task: Any, dataset: Any) -> float:
    """Return the mean negative log-likelihood of a sample of `dataset`, in bits per token."""
    indices = np.arange(len(dataset))[:: max(1, len(dataset) // _LOSS_SAMPLE_SIZE)]
    indices, _ = dataset.filter_indices_by_size(indices, model.max_positions())
    total_loss, token_count = 0.0, 0
    for rows in dataset.batch_by_size(indices, max_sentences=8):
        batch = dataset.collater([dataset[row] for row in rows])
        log_probs = model.get_normalized_probs(model.eval()(**batch["net_input"]), log_probs=True)
        total_loss += nll_loss(
            log_probs.flatten(0, 1),
            batch["target"].flatten(),
            ignore_index=task.target_dictionary.pad(),
            reduction="sum",
        ).item()
        token_count += batch["ntokens"]
    return total_loss / max(token_count, 1) / math.log(2)
