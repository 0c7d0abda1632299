"""`fairseq-cwr robustness`: score models on corrupted copies of a test set."""

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from tqdm import tqdm

from fairseq_cwr.atomic import create_directory_atomically
from fairseq_cwr.cli.compare import replace_arguments_with_flags
from fairseq_cwr.cli.fairseq_import import configure_logging, import_fairseq
from fairseq_cwr.decoding.argument_names import keep_flag_names
from fairseq_cwr.decoding.model_paths import find_ctranslate2_export
from fairseq_cwr.decoding.options import add_translation_options
from fairseq_cwr.decoding.translator import Translator
from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment.robustness.conditions import (
    CLEAN,
    CORRUPTIONS,
    DEFAULT_RATES,
    Condition,
    compute_changed_fractions,
    corrupt_source,
    list_conditions,
    translate_sources,
)
from fairseq_cwr.experiment.robustness.results import DEFAULT_METRICS, RobustnessResults
from fairseq_cwr.languages import get_base_language
from fairseq_cwr.scoring import RENDERERS, Comparison, compare
from fairseq_cwr.scoring.comparison import DEFAULT_RESAMPLES, DEFAULT_SEED
from fairseq_cwr.scoring.fairseq_output import count_sentences
from fairseq_cwr.scoring.inputs import parse_systems
from fairseq_cwr.scoring.metrics import select_metrics
from fairseq_cwr.scoring.plot import check_figure_path, save_figure, use_figure_style
from fairseq_cwr.scoring.rendering import TABLE_FORMATS
from fairseq_cwr.scoring.table_formats import format_csv_records
from fairseq_cwr.terminal import escape_unprintable
from fairseq_cwr.textfile import read_lines, write_lines

#: The lines of one text under each condition.
Texts = Mapping[Condition, list[str]]

EXAMPLE: str = (
    "fairseq-cwr robustness baseline=runs/plain noise=runs/cwr-l \\\n"
    "    --source test.de --ref test.en --plot robustness.pdf"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "models",
        nargs="+",
        metavar="MODEL",
        help="a model as for translate, or NAME=SEED1,SEED2,...; the first is the baseline",
    )
    parser.add_argument("--source", required=True, metavar="FILE", help="the raw source text")
    parser.add_argument(
        "-r",
        "--ref",
        action="append",
        required=True,
        metavar="FILE",
        help="a reference file; repeat for more",
    )

    corruption = parser.add_argument_group("corruption")
    corruption.add_argument(
        "--corruptions",
        action="extend",
        type=_split_list,
        metavar="NAME,...",
        help=f"any of {', '.join(CORRUPTIONS)}; one that changes no line is not scored "
        "(default: all)",
    )
    corruption.add_argument(
        "--rates",
        action="extend",
        type=_parse_rates,
        metavar="RATE,...",
        help="fractions of words with a typo; a higher rate keeps the typos of a lower one "
        f"(default: {','.join(map(str, DEFAULT_RATES))})",
    )
    corruption.add_argument(
        "--seed",
        type=int,
        default=DEFAULT_SEED,
        help="the random seed for typos and resampling (default: %(default)s)",
    )

    scoring = parser.add_argument_group("scoring")
    scoring.add_argument(
        "-m",
        "--metric",
        action="extend",
        type=_split_list,
        help="as for compare, whose failed checks are warnings here; case is ignored if a model's "
        f"output is all lower case (default: {','.join(DEFAULT_METRICS)})",
    )
    scoring.add_argument("--tokenize", help="BLEU's tokeniser, as for compare")
    scoring.add_argument(
        "--resamples",
        type=int,
        default=DEFAULT_RESAMPLES,
        help="the number of resampled test sets (default: %(default)s)",
    )

    output = parser.add_argument_group("output")
    output.add_argument("--format", choices=RENDERERS, default="table", help="(default: table)")
    output.add_argument(
        "--plot", type=Path, metavar="FILE", help="also plot the scores: .pdf, .png or .svg"
    )
    output.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="also write the corrupted texts to source/, and their translations to model1/, ...",
    )
    add_translation_options(parser)


@keep_flag_names()
def run(args: argparse.Namespace) -> None:
    """Translate every corrupted copy with every model, print the scores and write the plot."""
    configure_logging()
    conditions = list_conditions(args.corruptions, args.rates)
    systems = parse_systems(args.models)
    if args.plot:
        check_figure_path(args.plot)
    source = _read_source(args)

    with ExitStack() as stack:
        directory = args.out and stack.enter_context(create_directory_atomically(args.out))
        translators = _load_translators(systems, args)
        first_translator = next(iter(translators.values()))
        sources = corrupt_source(source, conditions, args.seed, first_translator.source_language)
        language = f"source-{first_translator.target_language}"
        outputs = {
            path: _translate(translators.pop(path), sources, path) for path in [*translators]
        }
        if directory:
            _write_texts(directory / "source", sources)
            for number, texts in enumerate(outputs.values(), start=1):
                _write_texts(directory / f"model{number}", texts)

    # A lower-cased model cannot match the case of the references.
    ignores_case = any("".join(texts[CLEAN]).islower() for texts in outputs.values())

    def compare_outputs(condition: Condition) -> Comparison:
        runs = {name: [outputs[path][condition] for path in systems[name]] for name in systems}
        return _compare_runs(runs, args, language, ignores_case)

    results = RobustnessResults.compute(compute_changed_fractions(sources), compare_outputs)
    print(_render_results(results, args), end="", flush=True)
    for warning in map(replace_arguments_with_flags, results.clean.warnings):
        print(f"fairseq-cwr: warning: {escape_unprintable(warning)}", file=sys.stderr)
    if args.plot:
        from fairseq_cwr.experiment.robustness.figure import plot_robustness

        with use_figure_style():
            save_figure(plot_robustness(results, list(systems)), args.plot)


def _split_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def _parse_rates(text: str) -> list[float]:
    try:
        return list(map(float, _split_list(text)))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected fractions as in 0.1,0.2, got {text}") from None


def _read_source(args: argparse.Namespace) -> list[str]:
    """Return the source lines. Validate the references and the scoring flags before translating."""
    if select_metrics(args.metric or DEFAULT_METRICS)[0].for_labels:
        raise InputError(f"--metric {','.join(args.metric)} scores labels: use a metric for text.")
    source, reference = read_lines(args.source), read_lines(args.ref[0])
    if not count_sentences(source):
        raise InputError(f"--source {args.source} has no text.")
    line_count = max(count_sentences(source), count_sentences(reference))
    if min(len(source), len(reference)) < line_count:
        raise InputError(
            f"--source {args.source} has {len(source)} lines but --ref {args.ref[0]} has "
            f"{len(reference)}."
        )
    _compare_runs({args.ref[0]: [reference]}, args)
    return source[:line_count]


def _compare_runs(
    runs: Mapping[str, Sequence[Sequence[str]]],
    args: argparse.Namespace,
    language: str | None = None,
    ignores_case: bool = False,
) -> Comparison:
    try:
        return compare(
            runs,
            args.ref,
            metrics=args.metric or DEFAULT_METRICS,
            language=language,
            tokenize=args.tokenize,
            lowercase=ignores_case,
            resamples=args.resamples,
            seed=args.seed,
            # A failed check is a warning: corrupted input is expected to give defective output.
            force=True,
        )
    except InputError as error:
        raise InputError(replace_arguments_with_flags(str(error))) from None


def _load_translators(
    systems: Mapping[str, Sequence[str]], args: argparse.Namespace
) -> dict[str, Translator]:
    """Return the translator of each distinct path. All must have the same direction."""
    paths = list(dict.fromkeys(path for runs in systems.values() for path in runs))
    if not all(find_ctranslate2_export(Path(path)) for path in paths):
        import_fairseq()
    translators = {path: Translator.from_args(Path(path), args) for path in paths}
    directions = {
        path: "-".join(map(get_base_language, (model.source_language, model.target_language)))
        for path, model in translators.items()
    }
    for path, direction in directions.items():
        if direction != directions[paths[0]]:
            raise InputError(
                f"{path} translates {direction}, but {paths[0]} translates "
                f"{directions[paths[0]]}: pass models of one direction."
            )
    return translators


def _translate(translator: Translator, sources: Texts, name: str) -> Texts:
    def translate_with_progress(lines: list[str]) -> list[str]:
        title = escape_unprintable(name)
        with tqdm(desc=title, total=len(lines), unit=" lines", leave=False, disable=None) as bar:
            return translator(lines, bar.update)

    return translate_sources(sources, translate_with_progress)


def _write_texts(directory: Path, texts: Texts) -> None:
    directory.mkdir()
    for (corruption, rate), lines in texts.items():
        write_lines(directory / f"{corruption}{f'-{rate}' if rate else ''}.txt", lines)


def _render_results(results: RobustnessResults, args: argparse.Namespace) -> str:
    if args.format in TABLE_FORMATS:
        render = TABLE_FORMATS[args.format]
        return "\n".join(
            render(results.build_table(metric, f"{metric.title} on {Path(args.ref[0]).name}"))
            for metric in results.clean.metrics
        )
    records = list(results.iter_records())
    return (
        format_csv_records(records)
        if args.format == "csv"
        else json.dumps(records, indent=2) + "\n"
    )
