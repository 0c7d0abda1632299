"""Simulate experiments with a known true difference and seed variance, from several outputs."""

from dataclasses import replace

import numpy as np

from fairseq_cwr.scoring import METRICS
from fairseq_cwr.scoring.inputs import Document
from fairseq_cwr.scoring.segment_statistics import compute_text_statistics
from fairseq_cwr.scoring.significance import SignificanceConfig, SignificanceTester
from fairseq_cwr.scoring.text_settings import TextSettings

BLEU = METRICS["bleu"]
CORRUPTED_FRACTION = 0.1
#: Small for speed. Since (RESAMPLES + 1) / 20 is an integer, it does not bias the 5% level.
RESAMPLES = 199


class Simulation:
    """Each experiment draws a test set, and splits each line's outputs between two systems.

    The systems therefore have equal expected scores, but differ on individual lines. A run takes
    each line from one of its system's outputs, and reverses the words of a fraction of its lines.
    That fraction sets the run's true BLEU, and so encodes the difference and the seed noise.
    """

    def __init__(self, reference, outputs):
        corrupted = [[" ".join(line.split()[::-1]) for line in output] for output in outputs]
        runs = [Document("run", lines) for lines in (*outputs, *corrupted)]
        references = [Document("reference", reference)]
        settings = TextSettings("none", lowercase=False)
        self.statistics = compute_text_statistics(BLEU, runs, references, settings)
        #: Shape (lines, intact or corrupted, outputs, width).
        self.line_statistics = self.statistics.matrix.reshape(len(reference), 2, len(outputs), -1)
        intact_sums, corrupted_sums = self.line_statistics.sum(axis=(0, 2))
        fractions = np.array([[CORRUPTED_FRACTION - 0.005], [CORRUPTED_FRACTION + 0.005]])
        sums = (1 - fractions) * intact_sums + fractions * corrupted_sums
        high_score, low_score = self.statistics.score_sums(sums)
        self.fraction_per_bleu = 0.01 / (high_score - low_score)

    def estimate_rejection_rate(self, trials, *, test="bootstrap", run_counts=(1, 1), **options):
        """Return the rejection rate of the 5% test. `options` go to `sample_experiment`."""
        rng = np.random.default_rng(0)
        rejection_count = 0
        for trial in range(trials):
            statistics = self.sample_experiment(rng, run_counts, **options)
            config = SignificanceConfig(test, RESAMPLES, seed=trial, alpha=0.05)
            _, system = SignificanceTester(BLEU, statistics, run_counts, config).compute_scores()
            rejection_count += system.difference.significant
        return rejection_count / trials

    def sample_experiment(self, rng, run_counts, delta=0.0, seed_noise=(0.0, 0.0), line_count=None):
        """Return the `SegmentStatistics` of the runs of two systems.

        `delta` and each system's `seed_noise`, a standard deviation, are in BLEU.
        """
        available_count, _, output_count, _ = self.line_statistics.shape
        line_count = line_count or available_count
        line_indices = rng.integers(available_count, size=line_count)
        assignments = np.split(rng.random((line_count, output_count)).argsort(axis=1), 2, axis=1)
        columns = []
        for assignment, run_count, mean, std in zip(
            assignments, run_counts, (-delta, 0), seed_noise, strict=True
        ):
            for bleu_offset in rng.normal(mean, std, size=run_count):
                fraction = CORRUPTED_FRACTION - bleu_offset * self.fraction_per_bleu
                is_corrupted = (rng.random(line_count) < fraction).astype(int)
                choices = rng.integers(assignment.shape[1], size=line_count)
                output_indices = assignment[np.arange(line_count), choices]
                columns.append(self.line_statistics[line_indices, is_corrupted, output_indices])
        return replace(self.statistics, matrix=np.hstack(columns), run_count=sum(run_counts))
