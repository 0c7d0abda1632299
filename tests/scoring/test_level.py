"""The level and power of the 5% tests, in simulations with a known true difference."""

import numpy as np
import pytest

from tests.support.simulation import Simulation
from tests.support.synthetic_outputs import make_output, make_reference

SEED_NOISE = (1.2, 1.2)  # In BLEU; about the standard error due to this small test set.


@pytest.fixture(scope="module")
def simulation():
    reference = make_reference(400)
    return Simulation(reference, [make_output(reference, seed=seed) for seed in range(6)])


def test_simulation_has_requested_delta(simulation):
    rng = np.random.default_rng(0)
    scores = [
        simulation.sample_experiment(rng, (1, 1), delta=3).observed_scores for _ in range(1000)
    ]
    assert np.diff(scores).mean() == pytest.approx(3, abs=0.25)


@pytest.mark.parametrize("test", ["bootstrap", "randomisation"])
def test_single_run_tests_keep_level_and_detect_difference(simulation, test):
    assert 0.035 <= simulation.estimate_rejection_rate(1200, test=test) <= 0.065
    assert simulation.estimate_rejection_rate(50, test=test, delta=6) >= 0.7


def test_multi_run_test_keeps_level_under_seed_variance_and_detects_difference(simulation):
    case = {"run_counts": (3, 3), "seed_noise": SEED_NOISE}
    assert 0.01 <= simulation.estimate_rejection_rate(600, **case) <= 0.065
    assert simulation.estimate_rejection_rate(50, delta=6, **case) >= 0.6


def test_paired_bootstrap_exceeds_level_under_seed_variance(simulation):
    assert simulation.estimate_rejection_rate(200, seed_noise=SEED_NOISE) > 0.1
