"""Estimate the level and power of the 5% tests, by simulation from six IWSLT15 En-Vi outputs."""

import argparse
from functools import partial

from benchmarks.measurement import print_table
from fairseq_cwr.textfile import read_lines
from tests.support.mt_outputs import TED, TED_SYSTEMS
from tests.support.simulation import Simulation

BLEU_DELTAS = (0.5, 1, 2)
#: The test, and each system's run count and seed standard deviation in BLEU.
CASES = [
    ("bootstrap", (1, 1), (0, 0)),
    ("randomisation", (1, 1), (0, 0)),
    ("bootstrap", (1, 1), (0.3, 0.3)),
    ("bootstrap", (3, 3), (0, 0)),
    ("bootstrap", (3, 3), (0.3, 0.3)),
    ("bootstrap", (3, 3), (0.6, 0.6)),
    ("bootstrap", (3, 3), (0.2, 0.8)),
    ("bootstrap", (5, 5), (0.3, 0.3)),
    ("bootstrap", (2, 2), (0.3, 0.3)),
    ("bootstrap", (1, 3), (0.3, 0.3)),
]


def simulate_cases(simulation, trial_count):
    """Yield a row for each case, with its level and its power at each of `BLEU_DELTAS`."""
    for test, run_counts, seed_stds in CASES:
        estimate_rate = partial(
            simulation.estimate_rejection_rate,
            test=test,
            run_counts=run_counts,
            seed_noise=seed_stds,
        )
        level = estimate_rate(trial_count)
        powers = [estimate_rate(trial_count // 5, delta=delta) for delta in BLEU_DELTAS]
        name = test if run_counts == (1, 1) else "bootstrap+seeds"
        settings = [f"{first}, {second}" for first, second in (run_counts, seed_stds)]
        yield name, *settings, f"{level:.1%}", *(f"{power:.0%}" for power in powers)


def main():
    """Print the rejection rates."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--trials", type=int, default=400, help="trials for the level; power uses a fifth"
    )
    args = parser.parse_args()
    outputs = [read_lines(TED / f"{name}.vi") for name in TED_SYSTEMS]
    simulation = Simulation(read_lines(TED / "ref.vi"), outputs)
    header = ["Test", "Runs", "Seed std", *(f"Δ = {delta}" for delta in (0, *BLEU_DELTAS))]
    print_table(header, simulate_cases(simulation, args.trials))


if __name__ == "__main__":
    main()
