"""A factor that changes from epoch to epoch, for the amount of noise or the consistency weight."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from fairseq_cwr.errors import InputError

#: Precedes training, and has the factor 1 in every schedule.
UNSCHEDULED_EPOCH = 0


@dataclass(frozen=True)
class Schedule:
    """Linear between the `factors` of the `epochs`, and constant before and after them.

    The unit is the epoch, not the update, so that noise does not depend on the batching.
    """

    epochs: tuple[int, ...] = (1,)
    factors: tuple[float, ...] = (1.0,)

    @classmethod
    def parse(cls, text: str, flag: str) -> Self:
        """Parse "EPOCH:FACTOR,...". An empty `text` is the constant 1. Errors name `flag`."""
        if not text:
            return cls()
        error = InputError(
            f"{flag} must list EPOCH:FACTOR with increasing epochs from 1 and factors from 0 to 1, "
            f"as in 1:0,5:1, not {text!r}."
        )
        try:
            points = [point.split(":") for point in text.split(",")]
            epochs = tuple(int(epoch) for epoch, _ in points)
            factors = tuple(float(factor) for _, factor in points)
        except ValueError:
            raise error from None
        is_increasing = all(first < second for first, second in pairwise((0, *epochs)))
        if not (is_increasing and all(0 <= factor <= 1 for factor in factors)):
            raise error
        return cls(epochs, factors)

    def get_factor(self, epoch: int) -> float:
        """Return the factor of `epoch`."""
        if epoch == UNSCHEDULED_EPOCH:
            return 1.0
        return float(np.interp(epoch, self.epochs, self.factors))
