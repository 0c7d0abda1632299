"""Patches for reading, writing and broadcasting checkpoint files."""

import argparse
import collections
import functools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from omegaconf import OmegaConf


def allow_checkpoint_types(checkpoint_utils: Any) -> None:
    """Allow-list the plain data types in fairseq's checkpoints for torch's safe loader.

    Upstream defect: checkpoints hold an `argparse.Namespace` and NumPy values, which `torch.load`
    rejects by default.
    """
    constructors: list[Any] = [np.zeros(1).__reduce__()[0], np.float64(0).__reduce__()[0]]
    allowed: list[Any] = [argparse.Namespace, collections.defaultdict, np.ndarray, np.dtype]
    allowed += {type(np.dtype(code)) for code in "?bhilqBHILQefd"}
    # Checkpoints that were written with NumPy 1 name its functions under numpy.core.
    allowed += [
        (constructor, f"numpy.{core}.multiarray.{constructor.__name__}")
        for constructor in constructors
        for core in ("core", "_core")
    ]
    torch.serialization.add_safe_globals(allowed)


def allow_checkpoint_broadcast(distributed_utils: Any) -> None:
    """Let `broadcast_object` send a checkpoint through torch's safe loader.

    Upstream defect: rank 0 sends a parsed config and tensor placeholders, which `torch.load` on the
    other ranks rejects, so no data-parallel run can resume.
    """
    torch.serialization.add_safe_globals([distributed_utils._TensorPlaceholder])  # noqa: SLF001
    original = distributed_utils.broadcast_object

    @functools.wraps(original)
    def broadcast_object(obj: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(obj, dict) and OmegaConf.is_config(obj.get("cfg")):
            obj = {**obj, "cfg": OmegaConf.to_container(obj["cfg"], enum_to_str=True)}
        return original(obj, *args, **kwargs)

    distributed_utils.broadcast_object = broadcast_object


def copy_atomically(checkpoint_utils: Any) -> None:
    """Copy checkpoints to a temporary name, and rename the complete copy.

    Upstream defect: `checkpoint_last.pt` and `checkpoint_best.pt` are overwritten in place, so a
    killed process or a full disk leaves them truncated.
    """
    manager = checkpoint_utils.PathManager

    def copy(src_path: str, dst_path: str, overwrite: bool = False) -> object:
        if not manager.supports_rename(dst_path):
            return manager.copy(src_path, dst_path, overwrite)
        temp_path = f"{dst_path}.tmp"
        return manager.copy(src_path, temp_path, True) and Path(temp_path).replace(dst_path)

    checkpoint_utils.PathManager = type("AtomicPathManager", (manager,), {"copy": copy})
