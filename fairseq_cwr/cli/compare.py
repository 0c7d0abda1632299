"""`fairseq-cwr compare`: score systems, and test each against a baseline."""

import argparse
import re
import sys
from dataclasses import replace
from pathlib import Path

from fairseq_cwr.errors import InputError
from fairseq_cwr.scoring import METRICS, RENDERERS, TESTS, compare, plot_differences
from fairseq_cwr.scoring.comparison import DEFAULT_ALPHA, DEFAULT_RESAMPLES, DEFAULT_SEED
from fairseq_cwr.scoring.inputs import parse_systems
from fairseq_cwr.scoring.plot import check_plot
from fairseq_cwr.terminal import escape_unprintable

#: The option of this command for each keyword argument of `compare`.
_OPTIONS = {"metrics": "metric"} | {
    name: name
    for name in ("language", "tokenize", "lowercase", "test", "resamples", "seed", "alpha", "force")
}
#: An argument as the library's messages write it: `name`, `name=True` or `name='value'`.
_ARGUMENT = re.compile(rf"`({'|'.join(_OPTIONS)})(?:=True|='([^`]*)')?`")

EXAMPLE: str = (
    "fairseq-cwr compare --ref test.en -m bleu,chrf \\\n"
    "    baseline=base1.txt,base2.txt,base3.txt cwr-l=cwr1.txt,cwr2.txt,cwr3.txt"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "systems",
        nargs="+",
        metavar="SYSTEM",
        help="FILE or NAME=RUN1,RUN2,...; the first is the baseline. A file is plain text, .gz, "
        "or the output of fairseq-generate or fairseq-interactive. Run counts may differ",
    )
    parser.add_argument(
        "-r", "--ref", action="append", required=True, help="a reference file; repeat for more"
    )

    scoring = parser.add_argument_group("scoring")
    scoring.add_argument(
        "-m",
        "--metric",
        action="extend",
        type=lambda keys: keys.split(","),
        help=f"one or more of {', '.join(METRICS)}, separated by commas (default: bleu)",
    )
    scoring.add_argument(
        "-l",
        "--language",
        metavar="PAIR",
        help="such as en-zh, or the target alone; selects the default tokeniser (default: from the "
        "script of the references)",
    )
    scoring.add_argument(
        "--tokenize",
        help="any sacrebleu tokeniser, for BLEU. none matches multi-bleu.perl; ja-mecab and "
        "ko-mecab need sacrebleu[ja] and sacrebleu[ko] (default: zh for Chinese; char for other "
        "scripts without spaces, and with -l ko; otherwise 13a)",
    )
    scoring.add_argument(
        "--lowercase", action="store_true", help="ignore case in BLEU and chrF; TER always does"
    )
    scoring.add_argument(
        "--force",
        action="store_true",
        help="only warn about files that differ in form, contain marks, appear shifted or "
        "truncated, repeat a run, or use other labels than the reference",
    )

    testing = parser.add_argument_group("testing")
    testing.add_argument(
        "--test",
        choices=TESTS,
        help="the test between single runs; intervals always come from the bootstrap (default: "
        "mcnemar for accuracy; randomisation for other labels, and below 100 lines; otherwise "
        "bootstrap)",
    )
    for flag, default, description in (
        ("--resamples", DEFAULT_RESAMPLES, "the number of resampled test sets"),
        ("--seed", DEFAULT_SEED, "the random seed for resampling"),
        ("--alpha", DEFAULT_ALPHA, "the significance level; intervals cover 1 - alpha"),
    ):
        testing.add_argument(
            flag, type=type(default), default=default, help=f"{description} (default: {default})"
        )

    output = parser.add_argument_group("output")
    output.add_argument(
        "--format",
        choices=RENDERERS,
        default="table",
        help="markdown and latex set the best score in bold if it is a significant gain; json and "
        "csv keep full precision (default: table)",
    )
    output.add_argument(
        "--plot",
        type=Path,
        metavar="FILE",
        help="also plot the differences: .pdf, .png or .svg (use .svg for Chinese or Japanese "
        "names)",
    )


def run(args: argparse.Namespace) -> None:
    """Compare the systems, print the result and any warnings, and write the plot."""
    systems = parse_systems(args.systems)
    if args.plot:
        check_plot(args.plot, len(systems))
    keywords = {keyword: getattr(args, option) for keyword, option in _OPTIONS.items()}
    try:
        comparison = compare(systems, args.ref, **keywords)
    except InputError as error:
        raise InputError(replace_arguments_with_flags(str(error))) from None
    warnings = tuple(map(replace_arguments_with_flags, comparison.warnings))
    print(RENDERERS[args.format](replace(comparison, warnings=warnings)), end="", flush=True)
    for warning in warnings:
        print(f"fairseq-cwr: warning: {escape_unprintable(warning)}", file=sys.stderr)
    if args.plot:
        plot_differences(comparison, args.plot)


def replace_arguments_with_flags(message: str) -> str:
    """Return the message with the flags of `compare` in place of its Python arguments."""
    return _ARGUMENT.sub(lambda match: f"--{_OPTIONS[match[1]]} {match[2] or ''}".strip(), message)
