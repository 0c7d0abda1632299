"""An epoch number that is shared with data loader workers."""

import torch


class SharedEpoch:
    """An integer in shared memory.

    Persistent workers keep their copy of a dataset or collator from epoch to epoch, so an update
    to a normal attribute would not reach them.
    """

    def __init__(self, initial: int) -> None:
        self._tensor = torch.tensor(initial, dtype=torch.int64).share_memory_()

    @property
    def value(self) -> int:
        """The epoch that was set last, in any process."""
        return int(self._tensor)

    @value.setter
    def value(self, epoch: int) -> None:
        self._tensor.fill_(epoch)
