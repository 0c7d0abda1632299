"""The deadline controller, on simulated machines."""

import math

import pytest

from fairseq_cwr.autotrain.schedule import DeadlineController, Schedule, TimeBudget

DEADLINE = 600
EPOCH_LENGTH = 50
PLANNED = Schedule(2000, 200, 1500)


def simulate_run(get_update_seconds, budget=None, max_updates=2000):
    """Return the end time and the schedules of a run whose first update compiles for 50 s."""
    controller = DeadlineController(budget or TimeBudget(DEADLINE), max_updates)
    schedules, now, update = [PLANNED], 50, 0
    while update < schedules[-1].total_updates:
        now, update = now + get_update_seconds(now), update + 1
        epoch_end = EPOCH_LENGTH * math.ceil(update / EPOCH_LENGTH)
        if revision := controller.revise_schedule(schedules[-1], update, epoch_end, now):
            schedules.append(revision)
    return now, schedules


@pytest.mark.parametrize(
    "get_update_seconds",
    [
        lambda now: 0.4,
        lambda now: 10,
        lambda now: 0.25 if now < 300 else 1,
        lambda now: 0.25 if now < 520 else 2,
    ],
    ids=["slow", "very slow", "slower from the middle", "slower near the end"],
)
def test_slow_run_completes_schedule_by_deadline(get_update_seconds):
    end_time, schedules = simulate_run(get_update_seconds)
    assert 0.9 * DEADLINE < end_time <= DEADLINE
    assert schedules[-1].warmup_updates <= 0.3 * schedules[-1].total_updates


def test_revision_keeps_bidirectional_fraction():
    _, (_, revision) = simulate_run(lambda now: 0.4)
    assert revision.start_update == revision.warmup_updates == PLANNED.warmup_updates
    assert revision.bidirectional_updates == round(0.75 * revision.total_updates)


def test_fast_run_grows_to_max_updates_only():
    assert simulate_run(lambda now: 0.1)[1] == [PLANNED]
    assert simulate_run(lambda now: 0.1, max_updates=3000)[1][-1].total_updates == 3000


def test_early_stall_does_not_shorten_run():
    assert simulate_run(lambda now: 20 if 150 <= now < 160 else 0.2)[1] == [PLANNED]


def test_run_leaves_time_for_later_stages():
    budget = TimeBudget(DEADLINE, reserved_updates=100, reserved_fraction=0.5)
    end_time, schedules = simulate_run(lambda now: 0.4, budget)
    later_seconds = 0.4 * (100 + 0.5 * schedules[-1].total_updates)
    assert 0.9 * DEADLINE < end_time + later_seconds <= DEADLINE


def test_run_after_deadline_ends_at_once():
    assert simulate_run(lambda now: 1, TimeBudget(10))[1][-1].total_updates == 2
