"""Patches that let `import fairseq` succeed on current Python and torch, and finish sooner."""

import dataclasses
import typing
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType, NoneType
from typing import Any

import torch


def provide_missing_type(module: ModuleType) -> AbstractContextManager[None]:
    """Define `dataclasses._MISSING_TYPE` while `module` executes.

    Upstream defect: fairseq imports this private name, which Python 3.15 removed.
    """
    return _provide_attribute(dataclasses, "_MISSING_TYPE", type(dataclasses.MISSING))


def provide_jit_script(module: ModuleType) -> AbstractContextManager[None]:
    """Define `torch.jit.script` as an identity decorator while `module` executes.

    Upstream defect: fairseq decorates five functions with it, and torch 2.16 removed it.
    """
    return _provide_attribute(torch.jit, "script", lambda function: function)


@contextmanager
def defer_metric_imports(module: ModuleType) -> Iterator[None]:
    """Make the imports of scikit-learn and SciPy in `module` lazy (PEP 810, from Python 3.15).

    Upstream defect: every command imports them, for the metrics of two rarely used tasks.
    """
    vars(module)["__lazy_modules__"] = ["scipy.stats", "sklearn", "sklearn.metrics"]
    yield


def unwrap_optional_types(dataclass_utils: Any) -> None:
    """Make `interpret_dc_type` return `X` for `X | None`.

    Upstream defect: it recognises `Optional[X]` by a repr that changed in Python 3.14, so argparse
    receives a union as the `type` of every optional flag.
    """
    original = dataclass_utils.interpret_dc_type

    def interpret_dc_type(field_type: Any) -> Any:
        members = typing.get_args(field_type)
        return members[0] if NoneType in members else original(field_type)

    dataclass_utils.interpret_dc_type = interpret_dc_type


@contextmanager
def _provide_attribute(owner: ModuleType, name: str, value: object) -> Iterator[None]:
    if hasattr(owner, name):
        yield
        return
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name)
