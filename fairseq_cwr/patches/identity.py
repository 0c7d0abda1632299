"""Patches that tie a checkpoint to the dictionaries and the direction that it was trained with."""

import functools
import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_cwr.errors import InputError

#: The key of the data record in a checkpoint's "task_state".
DATA_RECORD = "data"
#: The symbols by id, for the roles "source" and "target". A classifier's target is its labels.
Dictionaries = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class DataIdentity:
    """The dictionaries of a task, and the files that hold its splits."""

    directories: Sequence[Path]
    dictionaries: Dictionaries
    #: A digest that changes whenever an id maps to another symbol.
    fingerprint: str
    #: A regular expression for the part of a data file's name that follows the split's name.
    suffix_pattern: str
    #: The source and target language of a translation task.
    languages: Sequence[str] = ()

    def to_record(self) -> dict[str, Any]:
        """Return the data record that a checkpoint stores."""
        return {
            "folder": str(self.directories[0].resolve()),
            "fingerprint": self.fingerprint,
            "languages": list(self.languages),
            # One string, because torch's safe loader is slow on long lists.
            "dictionaries": json.dumps(self.dictionaries, ensure_ascii=False),
        }

    def check_record(self, record: Mapping[str, Any]) -> None:
        """Raise `InputError` if the data record has other dictionaries or the reverse direction."""
        source, target = self.languages or (None, None)
        if source != target and list(record.get("languages", ())) == [target, source]:
            raise InputError(
                f"The checkpoint translates {target} to {source}, not {source} to {target}. "
                f"Pass --source-lang {target} --target-lang {source}."
            )
        if not is_consistent_with_record(record, self.dictionaries, self.fingerprint):
            origin = f" (originally in {record['folder']})" if record.get("folder") else ""
            raise InputError(
                f"The dictionaries in {self.directories[0].resolve()} are not the ones that this "
                f"checkpoint was trained with{origin}. Use the original data, or adapt the model "
                "with --finetune-from-model and a new --save-dir."
            )

    def hash_splits(self, splits: Sequence[str]) -> str:
        """Return a digest of the contents of every file of `splits`, in all shards."""
        pattern = re.compile(f"({'|'.join(map(re.escape, splits))}){self.suffix_pattern}")
        digest = hashlib.sha256()
        for directory in self.directories:
            for path in sorted(directory.iterdir()):
                if pattern.fullmatch(path.name):
                    with path.open("rb") as stream:
                        digest.update(hashlib.file_digest(stream, "sha256").digest())
        return digest.hexdigest()


def is_consistent_with_record(
    record: Mapping[str, Any], dictionaries: Dictionaries, fingerprint: str
) -> bool:
    """Return whether the dictionaries match any fingerprint and sizes that `record` holds."""
    return record.get("fingerprint", fingerprint) == fingerprint and all(
        size == len(dictionaries[role]) for role, size in record.get("sizes", {}).items()
    )


def compute_translation_fingerprint(dictionaries: Dictionaries) -> str:
    """Return the fingerprint of a translation task's dictionaries."""
    text = "\n".join([*dictionaries["source"], *dictionaries["target"]])
    return hashlib.sha256(text.encode()).hexdigest()


def describe_translation_data(task: Any) -> DataIdentity:
    """Return the identity of the data of a `TranslationTask`."""
    dictionaries = {"source": task.src_dict.symbols, "target": task.tgt_dict.symbols}
    languages = task.cfg.source_lang, task.cfg.target_lang
    source, target = map(re.escape, languages)
    return DataIdentity(
        [Path(directory) for directory in task.cfg.data.split(os.pathsep)],
        dictionaries,
        compute_translation_fingerprint(dictionaries),
        rf"\d*\.({source}-{target}|{target}-{source})\.({source}|{target})(\.bin|\.idx)?",
        languages,
    )


def get_data_identity(task: Any) -> DataIdentity | None:
    """Return the identity of the data of this plugin's tasks or `translation`, else None."""
    from fairseq.tasks.translation import TranslationTask

    if hasattr(task, "describe_data"):
        identity: DataIdentity = task.describe_data()
        return identity
    # A subclass may add symbols or read other files, and a Python caller may have no data-bin.
    is_stock = type(task) is TranslationTask and all(
        getattr(task.cfg, key, None) for key in ("data", "source_lang", "target_lang")
    )
    return describe_translation_data(task) if is_stock else None


def record_data_identity(fairseq_task: Any) -> None:
    """Store the data record in checkpoints, and check it whenever a task loads one.

    Upstream defect: a checkpoint loads with any dictionaries of the right sizes and in either
    direction, and the model then produces invalid output with exit status 0.
    """
    base = fairseq_task.FairseqTask
    original_state_dict, original_load_state_dict = base.state_dict, base.load_state_dict

    @functools.wraps(original_state_dict)
    def state_dict(task: Any) -> Any:
        identity = get_data_identity(task)
        state = original_state_dict(task)
        return {**state, DATA_RECORD: identity.to_record()} if identity else state

    @functools.wraps(original_load_state_dict)
    def load_state_dict(task: Any, state: Mapping[str, Any]) -> None:
        if DATA_RECORD in state and (identity := get_data_identity(task)):
            identity.check_record(state[DATA_RECORD])
        original_load_state_dict(task, state)

    base.state_dict, base.load_state_dict = state_dict, load_state_dict


def get_data_record(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return the data record of a loaded checkpoint, which is empty if it has none."""
    record: dict[str, Any] = state.get("task_state", {}).get(DATA_RECORD, {})
    return record


def get_data_directories(state: Mapping[str, Any]) -> tuple[Path, Path]:
    """Return two paths of a loaded checkpoint's first data shard: the recorded and the configured.

    The recorded path is absolute, and defaults to the configured one, which can be relative.
    """
    configured = (getattr(state["cfg"].task, "data", None) or "").split(os.pathsep)[0]
    return Path(get_data_record(state).get("folder") or configured), Path(configured)
