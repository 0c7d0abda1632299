"""Score and test the finished runs of each corpus."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from fairseq_cwr.experiment.robustness.conditions import CLEAN, Condition
from fairseq_cwr.experiment.robustness.results import DEFAULT_METRICS, RobustnessResults
from fairseq_cwr.experiment.run import Run
from fairseq_cwr.experiment.search import Search, build_searches
from fairseq_cwr.experiment.study import Corpus, Study
from fairseq_cwr.scoring import Comparison, Score


@dataclass(frozen=True)
class CorpusResults:
    """The results of all systems on one corpus.

    Attributes:
        name: The name of the corpus in the study.
        corpus: Its configuration.
        searches: The hyperparameter search of each system.
        split: "test", or "valid" if there is no test set to score.
        runs: The runs of each system that have a score on `split`.
        comparison: The comparison of the systems that have a score for every seed. None unless the
            baseline is one of them.
        untested_comparison: The comparison of the other systems. Its tests are not reported.
        robustness: The results under corruption, if the study asks for them and the baseline has
            them for every seed.
        warnings: The warnings of both comparisons.
    """

    name: str
    corpus: Corpus
    searches: dict[str, Search]
    split: str
    runs: dict[str, list[Run]]
    comparison: Comparison | None = None
    untested_comparison: Comparison | None = None
    robustness: RobustnessResults | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def split_title(self) -> str:
        """The name of `split` at the start of a title."""
        return "Test" if self.split == "test" else "Validation"

    @property
    def title(self) -> str:
        """The name of the corpus and of the split."""
        return f"{self.name} ({self.split_title.lower()})"

    @property
    def tested_comparison(self) -> Comparison | None:
        """`comparison`, if it has a system besides the baseline."""
        return self.comparison if self.comparison and len(self.comparison.systems) > 1 else None

    def get_score(self, system: str, metric_key: str) -> Score | None:
        """Return the score of `system`, without a difference if the system is untested."""
        for comparison in filter(None, (self.comparison, self.untested_comparison)):
            for result in comparison.systems:
                if result.name == system and (score := result.scores.get(metric_key)):
                    is_tested = comparison is self.comparison
                    return score if is_tested else replace(score, difference=None)
        return None

    def is_complete(self, system: str) -> bool:
        """Return whether `system` has a score for every seed."""
        return len(self.runs.get(system, ())) == len(self.searches[system].entry.seeds)


def collect_results(study: Study) -> list[CorpusResults]:
    """Return the results of each corpus of `study`."""
    searches = build_searches(study)
    return [
        _score_corpus(
            study,
            name,
            {search.entry.system: search for search in searches if search.entry.corpus == name},
        )
        for name in study.corpora
    ]


def _score_corpus(study: Study, name: str, searches: dict[str, Search]) -> CorpusResults:
    corpus = study.corpora[name]
    is_test_set_missing = (
        study.get_data_directory(corpus).exists()
        and not study.get_reference_path(corpus, "test").exists()
    )
    is_test_requested = any(search.entry.test for search in searches.values())
    split = "test" if is_test_requested and not is_test_set_missing else "valid"
    runs = {
        system: scored_runs
        for system in sorted(searches, key=lambda system: system != study.baseline)
        if (scored_runs := [run for run in searches[system].final_runs if _has_score(run, split)])
    }
    results = CorpusResults(name, corpus, searches, split, runs)

    def compare_systems(systems: list[str]) -> Comparison | None:
        if not systems:
            return None
        outputs = {
            system: [run.get_output_path(split) for run in runs[system]] for system in systems
        }
        return corpus.compare_systems(outputs, study.get_reference_path(corpus, split))

    # The seeds that did not diverge or fail are a biased sample, so their mean is not tested.
    tested = list(filter(results.is_complete, runs)) if results.is_complete(study.baseline) else []
    comparison = compare_systems(tested)
    untested_comparison = compare_systems([system for system in runs if system not in tested])
    warnings = dict.fromkeys(
        warning
        for result in filter(None, (comparison, untested_comparison))
        for warning in result.warnings
    )
    return replace(
        results,
        comparison=comparison and _clear_single_seed_significance(comparison),
        untested_comparison=untested_comparison,
        robustness=_score_corruptions(study, results, tested),
        warnings=[f"{name}: {_shorten_paths(warning, study)}" for warning in warnings],
    )


def _score_corruptions(
    study: Study, results: CorpusResults, tested: Sequence[str]
) -> RobustnessResults | None:
    """Compare the `tested` systems that have translated the corruptions with every seed."""
    outputs = {
        system: list(filter(None, records))
        for system in tested
        if all(records := [run.read_corrupted_outputs() for run in results.runs[system]])
    }
    if study.robustness is None or study.baseline not in outputs:
        return None
    corpus = results.corpus.model_copy(update={"metrics": list(DEFAULT_METRICS)})

    def compare_outputs(condition: Condition) -> Comparison:
        systems = {
            system: [record.translations[str(condition)] for record in records]
            for system, records in outputs.items()
        }
        comparison = corpus.compare_systems(
            systems, study.get_reference_path(corpus, results.split)
        )
        return _clear_single_seed_significance(comparison)

    fractions = outputs[study.baseline][0].changed_fractions
    conditions = CLEAN, *study.robustness.conditions
    return RobustnessResults.compute(
        {key: fractions[str(key)] for key in conditions}, compare_outputs
    )


def _clear_single_seed_significance(comparison: Comparison) -> Comparison:
    """Clear `significant` wherever the system or the baseline has one seed, and so no variance."""
    baseline = comparison.systems[0]

    def update_score(key: str, score: Score) -> Score:
        if score.difference is None or min(len(score.runs), len(baseline.scores[key].runs)) > 1:
            return score
        return replace(score, difference=replace(score.difference, significant=False))

    systems = tuple(
        replace(
            system, scores={key: update_score(key, score) for key, score in system.scores.items()}
        )
        for system in comparison.systems
    )
    return replace(comparison, systems=systems)


def _shorten_paths(warning: str, study: Study) -> str:
    """Make the paths in `warning` relative to the study, and keep only the first of each list."""
    relative = warning.replace(f"{study.directory}{os.sep}", "")
    return re.sub(r"(runs/\S+?\.txt)(, runs/\S+?\.txt)+", r"\1 and more", relative)


def _has_score(run: Run, split: str) -> bool:
    return run.is_scorable() and (run.test or split == "valid")
