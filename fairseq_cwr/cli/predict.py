"""`fairseq-cwr predict`: print a label for each text of a split or each line of standard input."""

import argparse
from pathlib import Path

from fairseq_cwr.cli.fairseq_import import import_fairseq
from fairseq_cwr.cli.streams import print_lines, read_input_blocks
from fairseq_cwr.decoding.argument_names import keep_flag_names
from fairseq_cwr.decoding.options import add_prediction_options

EXAMPLE: str = "fairseq-cwr predict checkpoints/checkpoint_best.pt --split test"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `predict` to `parser`."""
    parser.add_argument(
        "checkpoint", type=Path, help="a checkpoint, or a --save-dir (for its best checkpoint)"
    )
    add_prediction_options(parser)


@keep_flag_names()
def run(args: argparse.Namespace) -> None:
    """Print the predicted labels of `args.split`, or else of standard input."""
    import_fairseq()
    from fairseq_cwr.decoding.predictor import Predictor

    predictor = Predictor(args.checkpoint, data=args.data, cpu=args.cpu)
    if args.split:
        print_lines(predictor.predict_split(args.split))
        return
    for lines in read_input_blocks():
        print_lines(predictor(lines))
