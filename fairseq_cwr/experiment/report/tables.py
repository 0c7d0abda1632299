"""Build the tables of results: scores with their tests, selected settings and training time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import mean

from fairseq_cwr.experiment.method_flags import get_rate_flag
from fairseq_cwr.experiment.report.corpus_results import CorpusResults
from fairseq_cwr.experiment.report.published import find_published_result
from fairseq_cwr.experiment.report.sections import MISSING_VALUE, ReportTable
from fairseq_cwr.experiment.report.setup_tables import describe_reduced_vocabularies
from fairseq_cwr.experiment.search import Search
from fairseq_cwr.experiment.study import Study
from fairseq_cwr.scoring import METRICS, Cell, Metric, Table
from fairseq_cwr.scoring.rendering import (
    build_difference_cells,
    build_score_cell,
    describe_tests,
    format_mean,
    get_difference_header,
)

_MEAN_NOTE = "Mean ± standard deviation over seeds."


def build_score_tables(study: Study, corpora: Sequence[CorpusResults]) -> Iterator[ReportTable]:
    """Yield for each metric the scores with their tests and, for several corpora, a summary."""
    for key in dict.fromkeys(key for results in corpora for key in results.corpus.metrics):
        scored_corpora = [results for results in corpora if key in results.corpus.metrics]
        metric = METRICS[key]
        title = _format_score_title(scored_corpora, metric)
        yield ReportTable(key, title, _build_score_table(study, scored_corpora, metric))
        if len(scored_corpora) > 1:
            table = _build_summary_table(study, scored_corpora, metric)
            yield ReportTable(f"{key}-summary", f"{title} by corpus", table)


def build_robustness_tables(results: CorpusResults, file_stem: str) -> Iterator[ReportTable]:
    """Yield each metric's scores under corruption, if `results` has them."""
    if not (robustness := results.robustness):
        return
    scored_systems = [system.name for system in robustness.clean.systems]
    notes = list(_describe_single_seeds([results]))
    if omitted := [system for system in results.searches if system not in scored_systems]:
        notes.append(f"Omitted until every seed has a result: {', '.join(omitted)}.")
    for metric in robustness.clean.metrics:
        title = _format_score_title([results], metric)
        table = robustness.build_table(metric, title)
        yield ReportTable(
            f"{file_stem}-{metric.key}",
            f"{title} on {results.name} with a corrupted source",
            replace(table, notes=[*table.notes, *notes]),
        )


def build_settings_table(study: Study, corpora: Sequence[CorpusResults]) -> ReportTable:
    """Return the selected rate and searched flags of each system on each corpus."""
    metric_titles = dict.fromkeys(METRICS[results.corpus.metrics[0]].title for results in corpora)
    criterion = "loss" if study.choose_by == "loss" else " or ".join(metric_titles)
    note = f"A bare number is the rate. * Searched: the best validation {criterion}, first seed."
    header = [results.name for results in corpora]
    table = _build_search_table(corpora, header, _format_selected_setting, note)
    return ReportTable("settings", "Selected settings", table)


def build_validation_table(corpora: Sequence[CorpusResults]) -> ReportTable:
    """Return the validation scores of the selected settings, under each corpus's first metric."""
    header = [
        f"{results.name} (validation {METRICS[results.corpus.metrics[0]].title})"
        for results in corpora
    ]
    note = f"{_MEAN_NOTE} After a search, the score is optimistic."
    table = _build_search_table(corpora, header, _format_validation_score, note)
    return ReportTable("validation", "Validation scores", table)


def build_time_table(corpora: Sequence[CorpusResults]) -> ReportTable:
    """Return the training time of the selected settings."""
    header = [f"{results.name} (minutes)" for results in corpora]
    note = "Per run, including validation; mean over seeds."
    table = _build_search_table(corpora, header, _format_training_time, note)
    return ReportTable("time", "Training time", table)


def _format_score_title(corpora: Sequence[CorpusResults], metric: Metric) -> str:
    """Return a title such as "Test BLEU", without the split if the corpora differ in it."""
    split_title, *others = {results.split_title for results in corpora}
    return metric.title if others else f"{split_title} {metric.title}"


def _build_score_table(study: Study, corpora: Sequence[CorpusResults], metric: Metric) -> Table:
    """Return one row per corpus and system: the score, and its difference from the baseline's."""
    published_scores = {
        (results.name, system): f"{published.bleu:.2f}"
        for results in corpora
        for system, search in results.searches.items()
        if metric.key == "bleu"
        and results.split == "test"
        and (published := find_published_result(study, search.entry))
    }
    tested = [comparison for results in corpora if (comparison := results.tested_comparison)]
    header = ["Corpus", "System", "Seeds", _format_score_title(corpora, metric)]
    if tested:
        header += get_difference_header(max(tested, key=lambda item: len(item.systems)))
    rows = []
    for results in corpora:
        for system, search in results.searches.items():
            row = [Cell(results.title), Cell(system), Cell(str(len(search.entry.seeds)))]
            row.append(_build_score_cell(results, system, metric))
            if tested:
                row += build_difference_cells(results.get_score(system, metric.key), metric)
            if published_scores:
                row.append(Cell(published_scores.get((results.name, system), MISSING_VALUE)))
            rows.append(row)
    notes = list(_describe_scores(study, corpora, metric))
    if published_scores:
        header.append("Paper")
        notes.append("Paper: Hiraoka et al. (2022), Table 3, which does not name its splits.")
    return Table(header, rows, notes, left_columns=2, is_grouped=True)


def _build_summary_table(study: Study, corpora: Sequence[CorpusResults], metric: Metric) -> Table:
    """Return one row per system: its score on each corpus, and their mean."""
    rows = [
        [
            Cell(system),
            *(_build_score_cell(results, system, metric) for results in corpora),
            Cell(_format_average(corpora, system, metric)),
        ]
        for system in study.systems
    ]
    header = ["System", *(results.title for results in corpora), f"Average {metric.title}"]
    notes = [_MEAN_NOTE, *_describe_cells(study, corpora), "The average is not tested."]
    return Table(header, rows, notes)


def _build_score_cell(results: CorpusResults, system: str, metric: Metric) -> Cell:
    score = results.get_score(system, metric.key)
    if score is None:
        return Cell(MISSING_VALUE)
    if results.comparison and score.difference:
        return build_score_cell(results.comparison, system, metric)
    return Cell(_format_mean_score(score.runs, metric, len(results.searches[system].entry.seeds)))


def _format_average(corpora: Sequence[CorpusResults], system: str, metric: Metric) -> str:
    """Return the mean over corpora, if `system` is complete on all of them."""
    if not all(results.is_complete(system) for results in corpora):
        return MISSING_VALUE
    scores = (results.get_score(system, metric.key) for results in corpora)
    return format_mean([mean(score.score for score in scores if score)], metric)


def _describe_cells(study: Study, corpora: Sequence[CorpusResults]) -> Iterator[str]:
    """Yield the notes that explain the cells of `_build_score_cell`."""
    for alpha in {item.alpha for results in corpora if (item := results.tested_comparison)}:
        yield (
            f"† significantly better than the baseline ({study.baseline}), "
            f"at p ≤ {alpha:g} after Holm's adjustment within the corpus."
        )
    yield from _describe_single_seeds(corpora)
    if not all(results.is_complete(system) for results in corpora for system in study.systems):
        yield (
            "(2/3): two of three seeds have a result, which is not tested. "
            f"{MISSING_VALUE}: none has."
        )


def _describe_scores(
    study: Study, corpora: Sequence[CorpusResults], metric: Metric
) -> Iterator[str]:
    """Yield the notes of a table of scores."""
    yield from _describe_cells(study, corpora)
    if tested := [comparison for results in corpora if (comparison := results.tested_comparison)]:
        yield "Diff.: against the baseline. Its interval is not adjusted."
        yield from dict.fromkeys(
            note for item in tested for note in describe_tests([*item.get_scores(metric).values()])
        )
    else:
        yield _MEAN_NOTE
    searches = [search for results in corpora for search in results.searches.values()]
    for run in (run for search in searches for run in search.final_runs):
        if (state := run.get_state()) in ("failed", "diverged") and not run.is_scorable():
            yield f"Left out, since it {state}: {run}."
        elif (count := run.get_averaged_count()) and count != study.average:
            yield f"Average of only {count} of {study.average} checkpoints: {run}."
    if untested := [results.name for results in corpora if results.runs and not results.comparison]:
        yield f"Not tested until {study.baseline} has every seed's result: {', '.join(untested)}."
    yield from describe_reduced_vocabularies(study)
    names_by_signature: dict[str, list[str]] = {}
    for results in corpora:
        if comparison := results.comparison or results.untested_comparison:
            signature = comparison.signatures[metric.key]
            names_by_signature.setdefault(signature, []).append(results.name)
    for signature, names in names_by_signature.items():
        yield f"{', '.join(names)}: {signature}"


def _describe_single_seeds(corpora: Sequence[CorpusResults]) -> Iterator[str]:
    """Yield a note if a tested system or its baseline has one seed."""
    systems = dict.fromkeys(
        system.name
        for results in corpora
        if results.tested_comparison
        for system in results.tested_comparison.systems
        if len(results.runs[system.name]) == 1
    )
    if systems:
        yield (
            f"One seed: {', '.join(systems)}. No difference is marked as significant unless both "
            "the system and the baseline have at least 2."
        )


def _build_search_table(
    corpora: Sequence[CorpusResults],
    header: Sequence[str],
    format_cell: Callable[[Search], str | None],
    note: str,
) -> Table:
    """Return a systems × corpora table with `format_cell(search)` in each cell."""
    rows = [
        [
            Cell(system),
            *(Cell(format_cell(results.searches[system]) or MISSING_VALUE) for results in corpora),
        ]
        for system in corpora[0].searches
    ]
    return Table(["System", *header], rows, [note])


def _format_selected_setting(search: Search) -> str:
    setting = search.selected_setting
    if setting is None:
        done_count = sum(trial.is_done() for trial in search.trials)
        return f"none yet ({done_count}/{len(search.trials)} done)"
    rate_flag = get_rate_flag(setting.flags)
    parts = [f"{name} {value}" for name, value in setting.varied.items() if name != rate_flag]
    if rate_flag:
        parts[:0] = setting.flags.get(rate_flag) or ["default"]
    text = ", ".join(parts) + "*" * (len(search.trials) > 1)
    published = find_published_result(search.trials[0].study, search.entry)
    return f"{text} (paper: {published.rate})" if published and published.rate else text


def _format_validation_score(search: Search) -> str | None:
    metric, values = search.primary_metric, search.read_valid_scores()
    return _format_mean_score(values, metric, len(search.entry.seeds)) if values else None


def _format_training_time(search: Search) -> str | None:
    trainings = [run.read_training() for run in search.final_runs]
    seconds = [training.seconds for training in trainings if training and not training.diverged]
    return f"{mean(seconds) / 60:.1f}" if seconds else None


def _format_mean_score(scores: Sequence[float], metric: Metric, seed_count: int) -> str:
    """Return "mean ± std", followed by the fraction of seeds with a score if some lack one."""
    text = format_mean(scores, metric)
    return text if len(scores) == seed_count else f"{text} ({len(scores)}/{seed_count})"
