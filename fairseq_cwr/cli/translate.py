"""`fairseq-cwr translate`: translate raw lines from standard input to standard output."""

import argparse
from pathlib import Path

from tqdm import tqdm

from fairseq_cwr.cli.fairseq_import import configure_logging, import_fairseq
from fairseq_cwr.cli.streams import print_lines, read_input_blocks
from fairseq_cwr.decoding.argument_names import keep_flag_names
from fairseq_cwr.decoding.model_paths import find_ctranslate2_export
from fairseq_cwr.decoding.options import add_translation_options, check_nbest
from fairseq_cwr.decoding.translator import Translator

EXAMPLE: str = "fairseq-cwr translate run --beam 10 < input.de > output.en"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `translate` to `parser`."""
    parser.add_argument(
        "checkpoint",
        type=Path,
        help="a checkpoint, a --save-dir (for its best checkpoint), an export, or a run of `train`",
    )
    parser.add_argument(
        "--reverse",
        action="store_true",
        help="translate from the target language, with a model whose training stopped within "
        "--bidirectional-updates",
    )
    parser.add_argument(
        "--nbest",
        type=int,
        metavar="N",
        help="print the N best translations of each line (at most --beam), as: line number, "
        "tab, score, tab, text. The score is the natural log-probability divided by "
        "length ** lenpen, summed over the line's sentences. Two segmentations can give "
        "the same text",
    )
    add_translation_options(parser)


@keep_flag_names()
def run(args: argparse.Namespace) -> None:
    """Print the translation of each line of standard input."""
    nbest = 1 if args.nbest is None else args.nbest
    check_nbest(nbest, args.beam)
    configure_logging()
    if not find_ctranslate2_export(args.checkpoint):
        import_fairseq()
    translator = Translator.from_args(args.checkpoint, args, reverse=args.reverse)
    first_line_number = 1
    for lines in read_input_blocks():
        with tqdm(total=len(lines), unit=" lines", leave=False, delay=1, disable=None) as bar:
            results = translator.translate_nbest(lines, nbest, bar.update)
        print_lines(
            f"{line_number}\t{score:.4f}\t{text}" if args.nbest else text
            for line_number, translations in enumerate(results, first_line_number)
            for text, score in translations
        )
        first_line_number += len(lines)
