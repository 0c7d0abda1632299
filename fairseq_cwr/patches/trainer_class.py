"""The patch that lets a task choose its trainer."""

from typing import Any


def select_trainer_class(trainer: Any) -> None:
    """Make `Trainer(cfg, task, ...)` return an instance of `task.get_trainer_class()`, if defined.

    Upstream defect: `fairseq-train` always builds the base class, so a plugin cannot replace the
    update, or the weights that are validated and saved.
    """
    base = trainer.Trainer

    def create_trainer(cls: type, cfg: Any = None, task: Any = None, *_: Any, **__: Any) -> Any:
        if cls is base and hasattr(task, "get_trainer_class"):
            cls = task.get_trainer_class()
        return object.__new__(cls)

    base.__new__ = staticmethod(create_trainer)
