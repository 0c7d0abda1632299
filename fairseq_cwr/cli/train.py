"""`fairseq-cwr train`: train, export and evaluate a translation model from one corpus."""

import argparse
import logging
import shlex
import time
from contextlib import closing
from pathlib import Path

from fairseq_cwr.autotrain.options import TrainOptions, parse_overrides
from fairseq_cwr.autotrain.sizes import SIZE_NAMES
from fairseq_cwr.cli.fairseq_import import import_fairseq
from fairseq_cwr.cli.overrides import add_override_flags
from fairseq_cwr.cli.progress import TerminalListener
from fairseq_cwr.corpus.checks.findings import add_check_options
from fairseq_cwr.corpus.prepare import PrepareOptions
from fairseq_cwr.corpus.prepare_flags import (
    add_layout_flags,
    add_user_symbols_flag,
    build_table_layout,
    parse_user_symbols,
)
from fairseq_cwr.scoring import render_table
from fairseq_cwr.terminal import escape_unprintable

logger = logging.getLogger(__name__)

EXAMPLE: str = "fairseq-cwr train corpus.tsv -s de -t en --out run --max-minutes 30"

_SAMPLE_COUNT = 3
_MAX_SAMPLE_LENGTH = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.usage = "%(prog)s CORPUS -s SOURCE -t TARGET --out DIRECTORY [options] [-- FLAG ...]"
    parser.add_argument(
        "corpus",
        metavar="CORPUS",
        help="a TSV, CSV, JSON Lines, Parquet, TMX or zip file, or the prefix of two files",
    )
    add_override_flags(
        parser,
        "after --: flags of fairseq-train that override the chosen ones; "
        "`--FLAG false` removes one",
    )
    parser.add_argument("-s", "--source-lang", required=True, metavar="SOURCE")
    parser.add_argument("-t", "--target-lang", required=True, metavar="TARGET")
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIRECTORY",
        help="a new or empty directory, or that of a run to resume, in which case the corpus "
        "and the options that determine the model must be the same",
    )
    for split in "valid", "test":
        parser.add_argument(f"--{split}", metavar="PATH", help="default: held out from CORPUS")
    parser.add_argument(
        "--max-minutes",
        type=float,
        metavar="N",
        help="shorten the schedule so that this invocation ends within N minutes",
    )
    parser.add_argument(
        "--baseline",
        action="store_true",
        help="also train the model without the recommended recipe or --monolingual, and "
        "compare the two",
    )
    parser.add_argument(
        "--monolingual",
        type=Path,
        metavar="FILE",
        help="target-language text to back-translate with a bidirectional model, which then "
        "continues on both corpora; held-out lines are removed",
    )
    parser.add_argument(
        "--init",
        type=Path,
        metavar="MODEL",
        help="a Transformer's run, export or checkpoint to fine-tune, with its vocabulary",
    )
    parser.add_argument(
        "--size",
        choices=SIZE_NAMES,
        help="large is the measured recipe; small is several times faster on a CPU, and scores "
        "lower (default: by the number of pairs and --max-minutes)",
    )
    parser.add_argument("--vocab-size", type=int, metavar="N", help="an upper bound on the pieces")
    parser.add_argument("--lowercase", action="store_true", help="lowercase the model's text")
    add_user_symbols_flag(parser)
    parser.add_argument("--seed", type=int, default=TrainOptions.seed, help="default: %(default)s")
    parser.add_argument("--cpu", action="store_true", help="use the CPU even if a GPU is available")
    add_layout_flags(parser)
    add_check_options(parser)


def run(args: argparse.Namespace) -> None:
    """Run or resume the pipeline that `args` describes."""
    paths = {"train": args.corpus, "valid": args.valid, "test": args.test}
    prepare = PrepareOptions(
        args.source_lang,
        args.target_lang,
        vocab_size=args.vocab_size,
        lowercase=args.lowercase,
        allowed=args.allowed,
        user_symbols=parse_user_symbols(args),
    )
    _run_and_print(
        TrainOptions(
            {split: path for split, path in paths.items() if path is not None},
            prepare,
            args.out,
            build_table_layout(args),
            max_minutes=args.max_minutes,
            has_baseline=args.baseline,
            monolingual_path=args.monolingual,
            init_path=args.init,
            size=args.size,
            seed=args.seed,
            cpu=args.cpu,
            overrides=parse_overrides(args.flags),
        )
    )


def _run_and_print(options: TrainOptions) -> None:
    """Run the pipeline with a progress bar, and print sample translations and the test scores."""
    start_time = time.monotonic()
    import_fairseq()
    from fairseq_cwr.autotrain.pipeline import run_pipeline
    from fairseq_cwr.autotrain.report import REPORT_FILE

    with closing(TerminalListener()) as listener:
        result = run_pipeline(options, listener, start_time)
    for sample in result.samples[:_SAMPLE_COUNT]:
        for name, text in sample.items():
            ellipsis = "..." if len(text) > _MAX_SAMPLE_LENGTH else ""
            print(f"{name:<10} {escape_unprintable(text[:_MAX_SAMPLE_LENGTH])}{ellipsis}")
        print()
    print(render_table(result.comparison))
    for warning in result.comparison.warnings:
        logger.warning("%s", warning)
    minutes, directory = (time.monotonic() - start_time) / 60, options.output_directory
    if options.max_minutes and minutes > options.max_minutes:
        logger.warning(
            "--max-minutes %g was too short to prepare, train and evaluate on this machine",
            options.max_minutes,
        )
    source, target = result.languages
    print(f"Finished in {minutes:.1f} minutes. The report is {directory / REPORT_FILE}. Next:")
    print(f"fairseq-cwr translate {shlex.quote(str(directory))} < input.{source} > output.{target}")
