"""Every change that this project makes to fairseq, applied as fairseq's modules are imported.

A patch is a function of the fairseq module that it changes, and its docstring states the upstream
defect. Patch modules import fairseq inside their functions only, since they load during its import.
"""

import pkgutil
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

#: Context managers that enclose the execution of a module, by module name.
DURING_IMPORT = {
    "fairseq.criterions.sentence_prediction": ["imports.defer_metric_imports"],
    "fairseq.dataclass.configs": ["imports.provide_missing_type"],
    "fairseq.dataclass.utils": ["imports.provide_missing_type"],
    "fairseq.models.model_utils": ["imports.provide_jit_script"],
    "fairseq.tasks.audio_classification": ["imports.defer_metric_imports"],
}

#: Functions that run once a module has been executed, by module name.
AFTER_IMPORT = {
    "fairseq": ["commands.fix_hydra_help", "commands.print_input_errors"],
    "fairseq.checkpoint_utils": [
        "checkpoints.allow_checkpoint_types",
        "checkpoints.copy_atomically",
        "migration.migrate_checkpoints",
        "resume.guard_resume",
    ],
    "fairseq.data.data_utils": ["batches.keep_last_batch"],
    "fairseq.dataclass.utils": ["imports.unwrap_optional_types", "commands.silence_hydra_warnings"],
    "fairseq.distributed.utils": [
        "checkpoints.allow_checkpoint_broadcast",
        "batches.preload_loader_workers",
        "commands.validate_before_start",
    ],
    "fairseq.options": ["commands.list_task_flags", "commands.reject_training_flags"],
    "fairseq.tasks": ["plugin.register_tasks_on_demand"],
    "fairseq.tasks.translation": ["raw_text.decode_raw_text", "raw_text.score_raw_text"],
    "fairseq.tasks.fairseq_task": ["identity.record_data_identity"],
    "fairseq.trainer": ["trainer_class.select_trainer_class"],
    "fairseq.utils": ["plugin.resolve_user_dir"],
}


class PatchingLoader(SourceFileLoader):
    """Executes a fairseq module with its patches."""

    def exec_module(self, module: ModuleType) -> None:
        """Execute `module` within its `DURING_IMPORT` patches, then apply `AFTER_IMPORT`."""
        with ExitStack() as stack:
            for name in DURING_IMPORT.get(self.name, []):
                stack.enter_context(_import_patch(name)(module))
            super().exec_module(module)
        for name in AFTER_IMPORT.get(self.name, []):
            _import_patch(name)(module)


def _import_patch(name: str) -> Any:
    # Without the colon, `resolve_name` reports an ImportError in the module as a missing attribute.
    return pkgutil.resolve_name(f"{__name__}.{name.replace('.', ':')}")


def find_patched_spec(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """Return a spec that patches the module `name`, or None if it has no patches."""
    if name not in DURING_IMPORT and name not in AFTER_IMPORT:
        return None
    spec = PathFinder.find_spec(name, path)
    if spec is None or spec.origin is None:
        return None
    spec.loader = PatchingLoader(name, spec.origin)
    return spec


def require_patches(fairseq: ModuleType) -> None:
    """Raise `ImportError` if `fairseq` was imported without the start-up hook."""
    if not isinstance(fairseq.__loader__, PatchingLoader):
        raise ImportError(
            "fairseq was imported without the start-up hook of fairseq_cwr. Install fairseq_cwr "
            "into this environment with pip; PYTHONPATH and --target do not activate the hook."
        )
