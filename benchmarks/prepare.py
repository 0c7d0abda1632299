"""Time the `prepare` command against SentencePiece followed by `fairseq-preprocess`.

python -m benchmarks.prepare TRAIN_PREFIX VALID_PREFIX -s de -t en
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import sentencepiece

from benchmarks.measurement import measure_min_seconds, measure_process, print_table
from fairseq_cwr.textfile import read_lines, write_lines

VOCAB_SIZE = 8000


def run_prepare(args: argparse.Namespace) -> None:
    """Build a temporary data-bin with `fairseq-cwr prepare`."""
    with tempfile.TemporaryDirectory() as directory:
        flags = ["--train", args.train, "--valid", args.valid, "-s", args.source, "-t", args.target]
        flags += ["--vocab-size", VOCAB_SIZE, "--out", directory]
        measure_process(["fairseq-cwr", "prepare", *flags])


def run_reference(args: argparse.Namespace) -> None:
    """Build a temporary data-bin with SentencePiece and `fairseq-preprocess`."""
    languages = args.source, args.target
    with tempfile.TemporaryDirectory() as directory:
        sentencepiece.SentencePieceTrainer.train(
            input=[f"{args.train}.{language}" for language in languages],
            model_prefix=f"{directory}/spm",
            vocab_size=VOCAB_SIZE,
            minloglevel=2,
        )
        model = sentencepiece.SentencePieceProcessor(f"{directory}/spm.model")
        for split, prefix in ("train", args.train), ("valid", args.valid):
            for language in languages:
                pieces = model.encode(read_lines(f"{prefix}.{language}"), out_type=str)
                write_lines(Path(directory, f"{split}.{language}"), map(" ".join, pieces))
        flags = ["--trainpref", f"{directory}/train", "--validpref", f"{directory}/valid"]
        flags += ["-s", args.source, "-t", args.target, "--joined-dictionary"]
        measure_process(["fairseq-preprocess", *flags, "--destdir", directory, "--workers", 2])


def main() -> None:
    """Print both times and their ratio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("valid")
    parser.add_argument("-s", dest="source", required=True)
    parser.add_argument("-t", dest="target", required=True)
    args = parser.parse_args()
    runners = {"reference": partial(run_reference, args), "fairseq_cwr": partial(run_prepare, args)}
    reference_seconds, seconds = measure_min_seconds(runners, round_count=1).values()
    row = [f"{value:.1f}" for value in (reference_seconds, seconds, reference_seconds / seconds)]
    print_table(["Reference, s", "fairseq_cwr, s", "Speed-up"], [row])


if __name__ == "__main__":
    main()
