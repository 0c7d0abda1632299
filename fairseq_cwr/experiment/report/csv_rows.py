"""Build the rows of the report's CSV files, at full precision."""

import math
from collections.abc import Iterator, Sequence

from fairseq_cwr.experiment.report.corpus_results import CorpusResults
from fairseq_cwr.experiment.report.published import find_published_result
from fairseq_cwr.experiment.study import Setting, Study

Row = dict[str, object]


def iter_score_rows(study: Study, corpora: Sequence[CorpusResults]) -> Iterator[Row]:
    """Yield the rows of scores.csv: one per corpus, metric and system."""
    for results in corpora:
        for metric_key in results.corpus.metrics:
            for system, search in results.searches.items():
                score = results.get_score(system, metric_key)
                difference = score and score.difference
                is_comparable = metric_key == "bleu" and results.split == "test"
                published = find_published_result(study, search.entry) if is_comparable else None
                yield {
                    "corpus": results.name,
                    "system": system,
                    "setting": search.selected_setting and _format_setting(search.selected_setting),
                    "split": results.split,
                    "metric": metric_key,
                    "seeds": len(search.entry.seeds),
                    "runs": len(score.runs) if score else 0,
                    "score": score and score.score,
                    "spread": score and score.spread,
                    "delta": difference and difference.delta,
                    "delta_low": difference and difference.interval.low,
                    "delta_high": difference and difference.interval.high,
                    "p_value": difference and difference.p_value,
                    "p_holm": difference and difference.p_holm,
                    "significant": difference and difference.significant,
                    "paper": published and published.bleu,
                }


def iter_run_rows(study: Study, corpora: Sequence[CorpusResults]) -> Iterator[Row]:
    """Yield the rows of runs.csv: one per run."""
    metric_keys = dict.fromkeys(key for results in corpora for key in results.corpus.metrics)
    for results in corpora:
        for system, search in results.searches.items():
            tested_runs = results.runs.get(system, []) if results.split == "test" else []
            for run in search.iter_runs():
                training, loss = run.read_training(), run.get_best_loss()
                valid_scores = run.read_valid_scores()
                test_scores = {
                    key: score.runs[tested_runs.index(run)]
                    for key in metric_keys
                    if run in tested_runs and (score := results.get_score(system, key))
                }
                yield {
                    "corpus": results.name,
                    "system": system,
                    "setting": _format_setting(run.setting),
                    "seed": run.seed,
                    "state": run.get_state(),
                    "chosen": run.setting is search.selected_setting,
                    "seconds": training and training.seconds,
                    **({"averaged_count": run.get_averaged_count()} if study.average else {}),
                    "valid_loss": loss if math.isfinite(loss) else None,
                    **{f"valid_{key}": valid_scores.get(key) for key in metric_keys},
                    **{f"test_{key}": test_scores.get(key) for key in metric_keys},
                    "folder": run.directory.relative_to(study.directory).as_posix(),
                }


def iter_robustness_rows(corpora: Sequence[CorpusResults]) -> Iterator[Row]:
    """Yield the rows of robustness.csv: one per corpus, condition, metric and system."""
    for results in corpora:
        for record in results.robustness.iter_records() if results.robustness else ():
            yield {"corpus": results.name, "split": results.split, **record}


def _format_setting(setting: Setting) -> str:
    """Return the varied flags without their dashes, which a spreadsheet parses as a formula."""
    return " ".join(arg.removeprefix("--") for arg in str(setting).split())
