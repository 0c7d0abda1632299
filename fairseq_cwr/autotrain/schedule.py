"""The length of a training run, and its revision to meet a deadline."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

from fairseq_cwr.experiment.flags import Flags

#: A revised schedule takes this fraction of the time left, so that jitter needs no new revision.
_TIME_FRACTION = 0.95
#: The first updates of a process compile kernels and allocate memory.
_UNTIMED_UPDATE_COUNT = 3
_MIN_TIMED_UPDATE_COUNT = 5
#: The warm-up ends early if it would exceed this fraction of the updates that fit.
_MAX_WARMUP_FRACTION = 0.25


@dataclass(frozen=True)
class Schedule:
    """The update counts of a run, in force from the end of update `start_update`."""

    total_updates: int
    warmup_updates: int
    bidirectional_updates: int = 0
    start_update: int = 0

    def to_flags(self) -> Flags:
        """Return the flags of fairseq-train. A count of 0 removes its flag."""
        counts = {
            "--bidirectional-updates": self.bidirectional_updates,
            "--warmup-updates": self.warmup_updates,
            "--total-num-update": self.total_updates,
            "--max-update": self.total_updates,
        }
        return {name: (str(count),) if count else None for name, count in counts.items()}


def list_phase_flags(schedules: Sequence[Schedule]) -> list[Flags]:
    """Return the flags of consecutive fairseq-train commands that reproduce a revised run.

    A revision within an unchanged warm-up needs no command of its own, because no learning rate so
    far depends on it. Likewise, no epoch so far depends on a revision of the bidirectional updates.
    """
    phases: list[Flags] = []
    for schedule, successor in zip(schedules, [*schedules[1:], None], strict=True):
        final_count = schedules[-1].bidirectional_updates
        flags = replace(schedule, bidirectional_updates=final_count).to_flags()
        if successor is None:
            phases.append(flags)
        elif not successor.start_update <= schedule.warmup_updates == successor.warmup_updates:
            phases.append(flags | {"--max-update": (str(successor.start_update),)})
    return phases


@dataclass(frozen=True)
class TimeBudget:
    """The time for a training run and the work after it, which slows down as training does."""

    #: A value of `time.monotonic`.
    deadline: float
    #: The cost of the later work that does not depend on the run's length, in updates.
    reserved_updates: float = 0
    #: The cost of the later work that does, as a fraction of the run's.
    reserved_fraction: float = 0

    def count_updates(self, now: float, updates_per_second: float, completed_count: int) -> float:
        """Return the total length of the longest run that fits. It may be negative."""
        available_count = (self.deadline - now) * updates_per_second - self.reserved_updates
        return (completed_count + available_count) / (1 + self.reserved_fraction)


class DeadlineController:
    """Measures the speed of a run, and revises its schedule so that it ends within `budget`.

    At the end of the warm-up, the run can grow to `max_updates`. After that it can only shrink.
    """

    def __init__(self, budget: TimeBudget, max_updates: int) -> None:
        self._budget, self._max_updates = budget, max_updates
        #: The end time and the number of each update of this process.
        self._samples: list[tuple[float, int]] = []

    def revise_schedule(
        self, schedule: Schedule, update: int, epoch_end_update: int, now: float
    ) -> Schedule | None:
        """Record that `update` ended at `now`. Return a new schedule if `schedule` must change."""
        self._samples.append((now, update))
        if now >= self._budget.deadline:
            affordable_count = 0.0
        elif len(self._samples) >= _UNTIMED_UPDATE_COUNT + _MIN_TIMED_UPDATE_COUNT:
            affordable_count = self._budget.count_updates(now, self._measure_speed(), update)
        else:
            return None
        if update < min(schedule.warmup_updates, _MAX_WARMUP_FRACTION * affordable_count):
            return None

        total = update + max(1, math.floor(_TIME_FRACTION * (affordable_count - update)))
        if affordable_count >= schedule.total_updates:
            limit = self._max_updates if update == schedule.warmup_updates else 0
            total = max(schedule.total_updates, min(total, limit))
        if total == schedule.total_updates or update >= schedule.total_updates:
            return None
        bidirectional_count = schedule.bidirectional_updates
        # The length of the current epoch is fixed, so the direction can change only after it.
        if epoch_end_update < bidirectional_count < schedule.total_updates:
            scaled_count = round(bidirectional_count * total / schedule.total_updates)
            bidirectional_count = max(epoch_end_update, scaled_count)
        return Schedule(total, min(schedule.warmup_updates, update), bidirectional_count, update)

    def _measure_speed(self) -> float:
        """Return the updates per second, over a window that is as long as the time left.

        A short stall thus shortens the run only near the deadline, where it cannot be made up.
        """
        now, update = self._samples[-1]
        window_start = now - (self._budget.deadline - now)
        index = bisect_left(self._samples, window_start, key=itemgetter(0))
        index = min(index, len(self._samples) - 1 - _MIN_TIMED_UPDATE_COUNT)
        start_time, start_update = self._samples[max(index, _UNTIMED_UPDATE_COUNT - 1)]
        return (update - start_update) / (now - start_time)
