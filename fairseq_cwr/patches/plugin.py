"""Patches that let fairseq find this plugin's tasks."""

import functools
import importlib
from pathlib import Path
from typing import Any

from fairseq_cwr.errors import InputError
from fairseq_cwr.location import PACKAGE_DIRECTORY

STOCK_TRANSLATION_TASK = "translation"
TRANSLATION_TASK = "translation_perturb"
CLASSIFICATION_TASK = "classification_perturb"
PLUGIN_TASK_NAMES = (TRANSLATION_TASK, CLASSIFICATION_TASK)
TRANSLATION_TASK_NAMES = (STOCK_TRANSLATION_TASK, TRANSLATION_TASK)


def get_config_name(config: Any) -> str | None:
    """Return the registered name of the task, BPE or other component that `config` selects."""
    return getattr(config, "_name", None)


def resolve_user_dir(utils: Any) -> None:
    """Make `--user-dir fairseq_cwr` mean the installed package, in any working directory.

    Upstream defect: `import_user_module` treats the name as a path, and registers nothing or raises
    "not globally unique" if the package is already imported, which it always is after the hook.
    """
    original = utils.import_user_module

    @functools.wraps(original)
    def import_user_module(args: Any) -> None:
        user_dir = Path(getattr(args, "user_dir", None) or "")
        if user_dir.name != PACKAGE_DIRECTORY.name:
            original(args)
            return
        is_installed = (
            user_dir == Path(PACKAGE_DIRECTORY.name) or user_dir.resolve() == PACKAGE_DIRECTORY
        )
        if not is_installed and _read_sources(user_dir) != _read_sources(PACKAGE_DIRECTORY):
            raise InputError(
                f"--user-dir {user_dir} differs from the installed plugin in "
                f"{PACKAGE_DIRECTORY}. Pass --user-dir {PACKAGE_DIRECTORY.name}, or install that "
                "copy."
            )
        _register_tasks()

    utils.import_user_module = import_user_module


def register_tasks_on_demand(tasks: Any) -> None:
    """Register this plugin's tasks when a config names one of them.

    Upstream defect: `from_pretrained` and `fairseq-validate` ignore the `user_dir` that a
    checkpoint records, and fail with "Could not infer task type".
    """
    original = tasks.setup_task

    @functools.wraps(original)
    def setup_task(cfg: Any, **kwargs: Any) -> Any:
        if get_config_name(cfg) in PLUGIN_TASK_NAMES:
            _register_tasks()
        return original(cfg, **kwargs)

    tasks.setup_task = setup_task


def _register_tasks() -> None:
    importlib.import_module("fairseq_cwr.tasks")


def _read_sources(directory: Path) -> dict[Path, bytes]:
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.py")}
