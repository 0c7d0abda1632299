"""Score systems and test each against a baseline.

Messages in this package write an argument of `compare` in backticks, as `name` or `name=value`.
The command line relies on that form to display the corresponding flag.
"""

from collections.abc import Iterator, Mapping, Sequence

from fairseq_cwr.errors import InputError
from fairseq_cwr.scoring.inputs import Sources, find_repeated_runs, load_documents
from fairseq_cwr.scoring.metrics import Metric, select_metrics
from fairseq_cwr.scoring.results import Comparison, SystemResult
from fairseq_cwr.scoring.segment_statistics import EncodedLabels, compute_text_statistics
from fairseq_cwr.scoring.significance import SignificanceConfig, SignificanceTester
from fairseq_cwr.scoring.text_checks import find_text_problems, is_tokenized
from fairseq_cwr.scoring.text_settings import choose_settings

DEFAULT_RESAMPLES = 10_000
DEFAULT_SEED = 1
DEFAULT_ALPHA = 0.05
#: On smaller test sets the bootstrap rejects more often than its nominal level.
_MIN_BOOTSTRAP_LINE_COUNT = 100


def compare(
    systems: Mapping[str, Sources],
    references: Sources,
    *,
    metrics: str | Sequence[str] | None = None,
    language: str | None = None,
    tokenize: str | None = None,
    lowercase: bool = False,
    test: str | None = None,
    resamples: int = DEFAULT_RESAMPLES,
    seed: int = DEFAULT_SEED,
    alpha: float = DEFAULT_ALPHA,
    force: bool = False,
) -> Comparison:
    """Score every system, and test each against the first.

    Examples:
        compare({"plain": "plain.txt", "cwr-l": ["seed1.txt", "seed2.txt"]}, "test.en")
        compare({"plain": [plain_lines], "cwr-l": [seed1_lines, seed2_lines]}, [reference_lines])

    Args:
        systems: The outputs by system name, baseline first. Each value is a path or a list of
            runs, and each run is a path or a list of lines.
        references: A path, or a list of references. Each is a path or a list of lines.
        metrics: Keys of `METRICS`, all for text or all for labels. The default is BLEU.
        language: A language pair or the target language. By default the script of the references
            determines the tokeniser.
        tokenize: The name of sacrebleu's tokeniser for BLEU.
        lowercase: Whether BLEU and chrF ignore case.
        test: The test between single runs, one of `TESTS`. The default depends on the metric and
            the line count. If either system has several runs, the test is a bootstrap that
            includes seed variance.
        resamples: The number of resampled test sets.
        seed: The random seed for resampling.
        alpha: The significance level. Intervals have coverage 1 - `alpha`.
        force: Whether a failed check of marks, form, order or labels is a warning, not an error.

    Raises:
        InputError: An argument is invalid, or a file fails a check and `force` is false.
    """
    selected_metrics = select_metrics("bleu" if metrics is None else metrics)
    metric_keys = [metric.key for metric in selected_metrics]
    for_labels = selected_metrics[0].for_labels
    _reject_unused_arguments(selected_metrics, language, tokenize, lowercase, test)

    runs_by_system, reference_documents = load_documents(systems, references, for_labels=for_labels)
    reference = reference_documents[0]
    if metrics is None and _has_only_labels(reference.lines):
        raise InputError(
            f"{reference.name} contains labels, not sentences: set `metrics` to accuracy, "
            "macro-f1 or mcc."
        )
    runs = [run for system_runs in runs_by_system.values() for run in system_runs]
    run_counts = [len(system_runs) for system_runs in runs_by_system.values()]
    if test and len(runs_by_system) == 1:
        raise InputError(f"`test={test!r}` needs at least 2 systems, got 1: remove it.")
    if test not in (None, "bootstrap") and max(run_counts) > 1:
        raise InputError(
            f"`test={test!r}` needs 1 run per system, got {max(run_counts)}: remove it, so that "
            "the test includes seed variance."
        )

    line_count = len(reference.lines)
    configs = [
        SignificanceConfig(test or _choose_test(metric, line_count), resamples, seed, alpha)
        for metric in selected_metrics
    ]

    if for_labels:
        labels = EncodedLabels(runs, reference_documents)
        is_correct, problems, warnings = labels.is_correct, labels.problems, labels.warnings
    else:
        settings, warnings = choose_settings(reference.sample, language, tokenize, lowercase)
        is_correct = None
        problems = list(find_text_problems(runs, reference_documents, settings, metric_keys))
        if "bleu" in metric_keys and settings.tokenizer != "none" and is_tokenized(reference):
            warnings.append(
                f"{reference.name} is tokenised, so published sacrebleu scores are not "
                "comparable: detokenise all files, or use the tokeniser none for tokenised BLEU."
            )
    problems += find_repeated_runs(runs_by_system)
    if problems and not force:
        suffix = f" Further failed checks: {len(problems) - 1}." if problems[1:] else ""
        raise InputError(f"{problems[0]}{suffix} Pass `force=True` to score the files unchanged.")
    warnings = [*problems, *warnings, *_find_unreliable_tests(configs, line_count, run_counts)]

    scores, signatures = {}, {}
    for metric, config in zip(selected_metrics, configs, strict=True):
        statistics = (
            labels.compute_statistics(metric)
            if for_labels
            else compute_text_statistics(metric, runs, reference_documents, settings)
        )
        tester = SignificanceTester(metric, statistics, run_counts, config, is_correct)
        scores[metric.key], signatures[metric.key] = tester.compute_scores(), statistics.signature
    return Comparison(
        systems=tuple(
            SystemResult(name, {key: scores[key][index] for key in metric_keys})
            for index, name in enumerate(runs_by_system)
        ),
        metrics=selected_metrics,
        signatures=signatures,
        lines=line_count,
        resamples=resamples,
        seed=seed,
        alpha=alpha,
        warnings=tuple(warnings),
    )


def _choose_test(metric: Metric, line_count: int) -> str:
    """Return the default test between single runs."""
    if metric.key == "accuracy":
        return "mcnemar"  # The exact form of the randomisation test for accuracy.
    is_small = line_count < _MIN_BOOTSTRAP_LINE_COUNT
    return "randomisation" if metric.for_labels or is_small else "bootstrap"


def _reject_unused_arguments(
    metrics: Sequence[Metric],
    language: str | None,
    tokenize: str | None,
    lowercase: bool,
    test: str | None,
) -> None:
    """Raise `InputError` if an argument is set but has no effect on any of `metrics`."""
    keys = [metric.key for metric in metrics]
    is_text = not metrics[0].for_labels
    for argument, is_set, is_used, requirement in [
        (f"`language={language!r}`", language, is_text, "a metric for text"),
        ("`lowercase=True`", lowercase, is_text, "a metric for text"),
        (f"`tokenize={tokenize!r}`", tokenize, "bleu" in keys, "`metrics='bleu'`"),
        ("`test='mcnemar'`", test == "mcnemar", keys == ["accuracy"], "`metrics='accuracy'` alone"),
    ]:
        if is_set and not is_used:
            raise InputError(f"{argument} needs {requirement}, got {','.join(keys)}: remove it.")


def _has_only_labels(lines: Sequence[str]) -> bool:
    """Return whether `lines` repeat a few values, none with a 4-gram or final punctuation."""
    distinct_lines = set(lines)
    return 4 * len(distinct_lines) <= len(lines) and not any(
        len(line.split()) >= 4 or line.endswith(tuple(".!?。！？")) for line in distinct_lines
    )


def _find_unreliable_tests(
    configs: Sequence[SignificanceConfig], line_count: int, run_counts: Sequence[int]
) -> Iterator[str]:
    """Yield a warning if there are too few lines or resamples for the selected tests."""
    tested_count, resamples, alpha = len(run_counts) - 1, configs[0].resamples, configs[0].alpha
    tests = {"bootstrap"} if max(run_counts) > 1 else {config.test for config in configs}
    if tested_count and line_count < _MIN_BOOTSTRAP_LINE_COUNT and "bootstrap" in tests:
        yield (
            f"With fewer than {_MIN_BOOTSTRAP_LINE_COUNT} lines the bootstrap exceeds its "
            "significance level: use a larger test set or, for single runs, `test='randomisation'`."
        )
    if tested_count > alpha * (resamples + 1) and tests != {"mcnemar"}:
        yield (
            f"With {resamples} resamples none of {tested_count} systems can be significant "
            "after Holm's adjustment: increase `resamples`."
        )
