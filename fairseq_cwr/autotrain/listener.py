"""The interface through which `train` reports to its user interface."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol


class Progress(NamedTuple):
    """The state of a long stage."""

    stage: str
    completed_count: int
    #: May change during the stage.
    total_count: int
    #: The latest losses, by name.
    values: Mapping[str, float]


class Listener(Protocol):
    """Receives the messages and the progress of a run."""

    def show_message(self, text: str) -> None:
        """Show `text`, which has no final newline."""

    def show_progress(self, progress: Progress) -> None:
        """Show `progress`. It is called after every update."""
