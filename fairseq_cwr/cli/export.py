"""`fairseq-cwr export`: write a trained model as a directory for stock fairseq or CTranslate2."""

import argparse
from pathlib import Path

from fairseq_cwr.cli.fairseq_import import import_fairseq
from fairseq_cwr.decoding.options import (
    CTRANSLATE2_FORMAT,
    EXPORT_FORMATS,
    FAIRSEQ_FORMAT,
    QUANTIZATIONS,
    add_model_options,
    get_preprocessing_config,
)

EXAMPLE: str = "fairseq-cwr export checkpoints/checkpoint_best.pt --out model"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `export` to `parser`."""
    parser.add_argument(
        "checkpoints",
        nargs="+",
        type=Path,
        metavar="CHECKPOINT",
        help="a checkpoint, a --save-dir (for its best checkpoint) or an export in fairseq's "
        "format; several are averaged, and copies of one count once",
    )
    parser.add_argument("--out", type=Path, required=True, help="a new or empty directory")
    parser.add_argument(
        "--format",
        choices=EXPORT_FORMATS,
        default=FAIRSEQ_FORMAT,
        help="the library that runs the model (default: %(default)s)",
    )
    parser.add_argument(
        "--quantization",
        choices=QUANTIZATIONS,
        help="for --format ctranslate2: the type of the weight matrices (default: float32)",
    )
    parser.add_argument(
        "--allow-different-runs",
        action="store_true",
        help="average checkpoints of several runs that were fine-tuned from the same weights",
    )
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    """Export the model, and print the preprocessing steps that `from_pretrained` omits."""
    import_fairseq()
    from fairseq_cwr.decoding.export import export_model

    preprocessing, checkpoint_count = export_model(
        args.checkpoints,
        args.out,
        export_format=args.format,
        quantization=args.quantization,
        data=args.data,
        preprocessing=get_preprocessing_config(args),
        allow_different_runs=args.allow_different_runs,
        skip_dictionary_check=args.skip_dictionary_check,
    )
    if len(args.checkpoints) > 1:
        print(f"Averaged {checkpoint_count} distinct checkpoints of {len(args.checkpoints)} given.")
    if args.format == CTRANSLATE2_FORMAT:
        print(f"Wrote {args.out}, for `fairseq-cwr translate` and ctranslate2.Translator.")
        return
    print(f"Wrote {args.out}, for `fairseq-cwr translate` and fairseq's from_pretrained.")
    for language, config in preprocessing.languages.items():
        unsupported_steps = ["lower-casing"] * config.lowercase
        unsupported_steps += {config.pretokenizer} - {"none", "moses"}
        if unsupported_steps:
            print(
                f"from_pretrained does not apply {' and '.join(unsupported_steps)} to {language} "
                "text: do that in the calling code."
            )
