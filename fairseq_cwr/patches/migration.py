"""The patch that updates checkpoints from earlier releases as they are loaded."""

import functools
import json
import re
from pathlib import Path
from typing import Any

from fairseq_cwr.corpus.binary import read_dictionary
from fairseq_cwr.errors import InputError
from fairseq_cwr.patches.identity import DATA_RECORD, compute_translation_fingerprint
from fairseq_cwr.patches.plugin import TRANSLATION_TASK_NAMES, get_config_name

_EMBEDDING_NAMES = {
    "source": "encoder.embed_tokens.weight",
    "target": "decoder.embed_tokens.weight",
}
_FUSED_COPY = re.compile(r"encoder\.layers\.\d+\.(in_proj|out_proj|fc1|fc2)_(weight|bias)")


def migrate_checkpoints(checkpoint_utils: Any) -> None:
    """Complete a translation checkpoint's data record, and remove fairseq 0.12.2's extra weights.

    Upstream defects: a checkpoint does not record its dictionaries. fairseq 0.12.2 stores fused
    copies of each encoder layer's weights, which this fairseq rejects as unexpected keys.
    """
    original = checkpoint_utils.load_checkpoint_to_cpu

    @functools.wraps(original)
    def load_checkpoint_to_cpu(path: str, *args: Any, **kwargs: Any) -> Any:
        state = original(path, *args, **kwargs)
        task = getattr(state.get("cfg"), "task", None)
        if get_config_name(task) in TRANSLATION_TASK_NAMES:
            _complete_data_record(state, task, Path(path).parent)
            _remove_fused_copies(state)
        return state

    checkpoint_utils.load_checkpoint_to_cpu = load_checkpoint_to_cpu


def _complete_data_record(state: dict[str, Any], task: Any, directory: Path) -> None:
    record = state.setdefault("task_state", {}).setdefault(DATA_RECORD, {})
    # The config has the languages only if flags set them. They override the record's.
    if getattr(task, "source_lang", None) and getattr(task, "target_lang", None):
        record["languages"] = [task.source_lang, task.target_lang]
    elif record.get("languages"):
        task.source_lang, task.target_lang = record["languages"]
    if "fingerprint" in record:
        return
    weights = state["model"]
    record["sizes"] = {
        role: len(weights[name]) for role, name in _EMBEDDING_NAMES.items() if name in weights
    }
    # Exports and published models have their dictionaries beside the weights.
    paths = [directory / f"dict.{language}.txt" for language in record.get("languages", ())]
    if not paths:
        return
    try:
        dictionaries = dict(zip(_EMBEDDING_NAMES, map(read_dictionary, paths), strict=True))
    except InputError:
        return
    if all(len(dictionaries[role]) == size for role, size in record["sizes"].items()):
        record["fingerprint"] = compute_translation_fingerprint(dictionaries)
        record["dictionaries"] = json.dumps(dictionaries)


def _remove_fused_copies(state: dict[str, Any]) -> None:
    names = list(filter(_FUSED_COPY.fullmatch, state["model"]))
    if not names:
        return
    for name in names:
        del state["model"][name]
    # The copies never had a gradient, so they are the parameters without optimizer state.
    optimizer = state.get("last_optimizer_state") or {}
    for group in optimizer.get("param_groups", ()):
        trained_indices = [index for index in group["params"] if index in optimizer["state"]]
        if len(group["params"]) - len(trained_indices) == len(names):
            group["params"] = trained_indices
