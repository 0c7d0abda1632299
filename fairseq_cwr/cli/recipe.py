"""`fairseq-cwr recipe`: fetch and clean an IWSLT corpus, generate a config, and run the study."""

import argparse
from pathlib import Path

from fairseq_cwr.cli.experiment import add_run_options, print_progress, run_config
from fairseq_cwr.cli.overrides import add_override_flags
from fairseq_cwr.corpus.checks.findings import add_check_options
from fairseq_cwr.corpus.iwslt.releases import RELEASES, Release
from fairseq_cwr.corpus.splits import SPLITS
from fairseq_cwr.experiment.recipe import (
    ALL_SYSTEMS,
    BIDIRECTIONAL_UPDATES,
    DEFAULT_SYSTEMS,
    SMALL_BIDIRECTIONAL_UPDATES,
    SYSTEMS,
    Recipe,
    TextSource,
)

EXAMPLE: str = "fairseq-cwr recipe iwslt14-de-en --methods none cwr-l recommended -- --fp16"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add a subcommand for each release to `parser`."""
    subparsers = parser.add_subparsers(dest="corpus", required=True)
    for name, release in RELEASES.items():
        example = f"example: fairseq-cwr recipe {name} --small"
        subparser = subparsers.add_parser(name, help=release.title, epilog=example)
        _add_release_options(subparser, name, release)


def _add_release_options(parser: argparse.ArgumentParser, name: str, release: Release) -> None:
    parser.usage = "%(prog)s [options] [-- FLAG ...]"
    add = parser.add_argument_group("the study").add_argument
    add(
        "--directions",
        nargs="+",
        choices=release.directions,
        default=release.directions[:1],
        help=f"the report shows those of the latest command (default: {release.directions[0]})",
    )
    add(
        "--methods",
        nargs="+",
        choices=[*SYSTEMS, ALL_SYSTEMS],
        default=DEFAULT_SYSTEMS,
        metavar="METHOD",
        help=f"any of {', '.join(SYSTEMS)}; or {ALL_SYSTEMS}, the paper's nine. r-drop, simcut "
        "and bi-simcut have their published settings; recommended and bi-simcut train in both "
        f"directions for {BIDIRECTIONAL_UPDATES:,} updates ({SMALL_BIDIRECTIONAL_UPDATES} with "
        f"--small). The first is the baseline (default: {' '.join(DEFAULT_SYSTEMS)})",
    )
    add("--seeds", nargs="+", type=int, default=[], help="default: 1 2 3, or 1 with --small")
    add("--rates", nargs="+", type=float, default=[], help="to search (default: the paper's rate)")
    add(
        "--small",
        action="store_true",
        help="a trial for a CPU: 1 + 1 layers of width 64, 6 epochs on the first 4,000 short "
        "pairs, and 200 test pairs",
    )
    has_bpe = name == "iwslt14-de-en"
    if has_bpe:
        add("--bpe", action="store_true", help="10k BPE, tokenised BLEU, averaged checkpoints")
    add_override_flags(
        parser,
        "after --: overrides for fairseq-train; a --perturb-* flag reaches the methods that use it",
    )

    add = parser.add_argument_group("the text").add_argument
    add(
        "--from",
        dest="source",
        type=Path,
        metavar="PATH",
        help=f"a local archive or directory instead of a download: {release.download_hint}",
    )
    if release.downloads:
        add("--mirror", metavar="URL", help=f"download from here instead of {release.url}")
    if release.checksums:
        add("--skip-checksums", action="store_true", help="accept modified files with --from")
    for split in SPLITS:
        add(
            f"--{split}",
            type=Path,
            metavar="PREFIX",
            help="a custom split; pass all three" + ", tokenised for --bpe" * has_bpe,
        )
    add("--text-only", action="store_true", help="stop after writing the text and the config")

    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs", name),
        help="for downloads/, text/, study.yaml and study/; a variant such as --small adds a "
        "suffix to the last three (default: %(default)s)",
    )
    add_check_options(parser)
    add_run_options(parser)
    parser.set_defaults(bpe=False, mirror=None, skip_checksums=False)


def run(args: argparse.Namespace) -> int:
    """Write the recipe's text and config, run its study, and return the exit status."""
    recipe = Recipe(
        release=RELEASES[args.corpus],
        output_directory=args.out,
        directions=args.directions,
        methods=args.methods,
        seeds=args.seeds,
        rates=args.rates,
        bpe=args.bpe,
        small=args.small,
        train_args=args.flags,
        allowed_checks=args.allowed,
    )
    source = TextSource(
        path=args.source,
        prefixes={split: prefix for split in SPLITS if (prefix := getattr(args, split))},
        mirror=args.mirror,
        skip_checksums=args.skip_checksums,
    )
    recipe.write_files(source, print_progress)
    print(f"The text is in {recipe.text_directory}, and the config is {recipe.config_path}.")
    if args.text_only:
        return 0
    return run_config(recipe.config_path, Path(), recipe.study_directory, args)
