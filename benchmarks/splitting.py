"""Score `translate` by the piece count above which a line is split into sentences.

python -m benchmarks.splitting MODEL SOURCE REFERENCE -s de [--lines N] [--tokenize none]
"""

import argparse
import logging
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import sacrebleu

from benchmarks.measurement import print_table
from fairseq_cwr.corpus.preprocessing import Preprocessing
from fairseq_cwr.decoding.checkpoint import Checkpoint
from fairseq_cwr.decoding.translator import Translator
from fairseq_cwr.textfile import read_lines

THRESHOLDS = (0, 20, 40, 60, 100, 250)


def score_thresholds(args: argparse.Namespace) -> Iterator[list[str]]:
    """Yield a row of lower-cased BLEU scores for the original lines, and one for joined lines."""
    data_directory = Checkpoint.load(args.model).find_data_directory()
    codec = Preprocessing.read(data_directory).load_codec(args.source_lang)
    translators = [Translator(args.model, split_into_sentences=split) for split in (False, True)]
    for name, group_size in ("Original lines", 1), ("Joined in threes", 3):
        sources, references = (
            list(map(" ".join, batched(read_lines(path)[: args.lines], group_size)))
            for path in (args.source, args.reference)
        )
        lengths = list(map(len, codec.encode(sources)))
        unsplit_outputs, split_outputs = (translate(sources) for translate in translators)
        row = [name]
        for threshold in THRESHOLDS:
            hypotheses = [
                (split_outputs if length > threshold else unsplit_outputs)[index]
                for index, length in enumerate(lengths)
            ]
            bleu = sacrebleu.corpus_bleu(
                hypotheses, [references], lowercase=True, tokenize=args.tokenize, force=True
            )
            row.append(f"{bleu.score:.2f}")
        yield row


def main() -> None:
    """Print BLEU at each threshold."""
    logging.disable(logging.WARNING)
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "source", "reference"):
        parser.add_argument(name, type=Path)
    parser.add_argument("-s", "--source-lang", required=True)
    parser.add_argument("--lines", type=int, help="use only the first N lines")
    parser.add_argument("--tokenize", default="13a")
    print_table(["Split above", *map(str, THRESHOLDS)], score_thresholds(parser.parse_args()))


if __name__ == "__main__":
    main()
