"""The record of a training run in its checkpoints, and the checks of a resumed run against it."""

import uuid
from argparse import Namespace
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from fairseq_cwr.errors import InputError
from fairseq_cwr.flag_names import format_flag, format_flags
from fairseq_cwr.methods import NO_METHOD
from fairseq_cwr.patches.identity import DataIdentity

#: The key of the run record in a checkpoint's "extra_state".
RUN_RECORD = "fairseq_cwr"
#: The key in "extra_state" of the weights under training, if "model" holds their average.
TRAINING_WEIGHTS = "training_weights"

_NO_NOISE = {"perturb_method": NO_METHOD.name}
#: The config keys that decide which sentences are in which batch of an epoch.
_BATCH_KEYS = (
    "batch_size",
    "bidirectional_updates",
    "curriculum",
    "distributed_world_size",
    "fix_batches_to_gpus",
    "grouped_shuffling",
    "max_source_positions",
    "max_target_positions",
    "max_tokens",
    "num_batch_buckets",
    "packed",
    "required_batch_size_multiple",
    "seed",
    "train_subset",
    "truncate_source",
    "update_epoch_batch_itr",
    "update_ordered_indices_seed",
    "upsample_primary",
)
_LEARNING_GROUPS = ("model", "criterion", "optimizer", "lr_scheduler", "optimization")
_LIMIT_KEYS = ("max_epoch", "max_update", "stop_time_hours", "total_num_update")


def make_run_record(trainer: Any, identity: DataIdentity) -> dict[str, Any]:
    """Return the record of a new run of `trainer`."""
    dataset, settings = trainer.cfg.dataset, getattr(trainer.task, "settings", None)
    return {
        "run_id": uuid.uuid4().hex,
        "noise": settings.to_record() if settings else _NO_NOISE,
        "seed": trainer.cfg.common.seed,
        "train_digest": identity.hash_splits([dataset.train_subset]),
        "valid_digest": identity.hash_splits(dataset.valid_subset.split(",")[:1]),
    }


def get_run_record(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return the run record of a loaded checkpoint, which is empty if it has none."""
    record: dict[str, Any] = state["extra_state"].get(RUN_RECORD, {})
    return record


def is_same_run(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Return whether two loaded checkpoints come from one run, as far as they record it."""
    run_ids = [get_run_record(state).get("run_id") for state in (first, second)]
    if all(run_ids):
        return run_ids[0] == run_ids[1]
    configs = [_flatten_config(state["cfg"]) for state in (first, second)]
    # An export records neither its seed nor its --save-dir.
    if not all("save_dir" in config for config in configs):
        return False
    keys = [(config["seed"], Path(config["save_dir"]).name) for config in configs]
    return keys[0] == keys[1]


class ResumeChecks:
    """Compares the checkpoint `state` at `path` with the run that `trainer` is about to start.

    `current` is that run's record. Each method raises `InputError` for one type of change.
    """

    def __init__(
        self, trainer: Any, current: Mapping[str, Any], state: Mapping[str, Any], path: Path
    ) -> None:
        self._trainer, self._current, self._path = trainer, current, path
        self._previous_cfg, self._previous = state["cfg"], get_run_record(state)
        self._new_run_hint = (
            f"a new --save-dir, with `--finetune-from-model {path}` to start from its weights."
        )

    def check_noise(self) -> None:
        """Reject other noise flags or another seed."""
        previous = dict(self._previous.get("noise", _NO_NOISE))
        current = dict(self._current["noise"])
        # Release 0.1.0 accepted, and recorded, some flags that had no effect.
        settings = getattr(self._trainer.task, "settings", None)
        ineffective_keys = settings.unmet_requirements if settings else ()
        is_same = current == {key: previous[key] for key in previous if key not in ineffective_keys}
        previous_seed = _flatten_config(self._previous_cfg).get("seed", self._current["seed"])
        if previous_seed != self._current["seed"]:
            previous["seed"], current["seed"], is_same = previous_seed, self._current["seed"], False
        if not is_same:
            raise InputError(
                f"{self._path.parent} was trained with `{format_flags(previous)}`, not "
                f"`{format_flags(current)}`. Resume it with those flags, or pass "
                + self._new_run_hint
            )

    def check_training_data(self) -> None:
        """Reject other training sentences."""
        if self._has_changed("train_digest"):
            raise InputError(
                f"The training data has changed since {self._path} was saved. Pass "
                + self._new_run_hint
            )

    def check_validation_data(self) -> None:
        """Reject other validation sentences, whose scores would compete with the recorded best."""
        if self._has_changed("valid_digest"):
            raise InputError(
                f"The validation data has changed since {self._path} was saved, so its best score "
                "no longer applies. Add --reset-meters, or pass " + self._new_run_hint
            )

    def check_batches(self) -> None:
        """Reject flags that would recompose the batches of a partly completed epoch."""
        if changes := self._describe_changes(_BATCH_KEYS):
            raise InputError(
                f"{self._path} was saved within an epoch, and changing {changes} would skip or "
                "repeat sentences in it. Complete the epoch with the previous values, or add "
                "--reset-dataloader."
            )

    def check_finished_run(self) -> None:
        """Reject any change that cannot take effect, because no update remains."""
        self.check_training_data()
        cfg = self._trainer.cfg
        # With a legacy architecture, the "model" group is a copy of every flag.
        other_keys = _flatten_config(cfg, [name for name in cfg if name not in _LEARNING_GROUPS])
        keys = _flatten_config(cfg, _LEARNING_GROUPS).keys() - other_keys.keys() - {*_LIMIT_KEYS}
        if changes := self._describe_changes([*sorted(keys - {"no_seed_provided"}), *_BATCH_KEYS]):
            raise InputError(
                f"The run in {self._path.parent} has finished, so changing {changes} has no "
                "effect. Raise --max-epoch, --max-update or --patience, or pass a new "
                "--save-dir."
            )

    def _has_changed(self, key: str) -> bool:
        return bool(self._previous.get(key, self._current[key]) != self._current[key])

    def _describe_changes(self, keys: Iterable[str]) -> str:
        previous, current = map(_flatten_config, (self._previous_cfg, self._trainer.cfg))
        for config in previous, current:
            # The default is -1 in the stock task and 1 in the plugin's.
            config["upsample_primary"] = max(config.get("upsample_primary", 1), 1)
            # The stock task and release 0.1.0 lack these keys.
            config.setdefault("packed", False)
            config.setdefault("bidirectional_updates", 0)
        return ", ".join(
            f"{format_flag(key)} from {previous[key]} to {current[key]}"
            for key in keys
            if key in previous and key in current and previous[key] != current[key]
        )


def _flatten_config(cfg: Any, groups: Iterable[str] | None = None) -> dict[str, Any]:
    """Return the values in the `groups` of fairseq's config (default: all) by their flag's key."""

    def flatten_group(group: Any, prefix: str = "") -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for key, value in group.items():
            if isinstance(value, dict):
                flat |= flatten_group(value, f"{prefix}{key}_")
            elif not key.startswith("_"):
                flat[prefix + key] = list(value) if isinstance(value, tuple) else value
        return flat

    container: Any = OmegaConf.to_container(cfg, resolve=True, enum_to_str=True)
    values: dict[str, Any] = {}
    # "bmuf" and "common_eval" repeat some keys of the groups before them.
    for name in reversed(list(container if groups is None else groups)):
        group = container.get(name)
        if isinstance(group := vars(group) if isinstance(group, Namespace) else group, dict):
            values |= flatten_group(group)
    return values
