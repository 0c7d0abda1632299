"""Measure the time and peak memory of each interface, on a small and a large input.

python -m benchmarks.interfaces [--keep DIRECTORY]
"""

import argparse
import contextlib
import shlex
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

from benchmarks.measurement import measure_process, print_table
from fairseq_cwr.location import PACKAGE_DIRECTORY
from fairseq_cwr.textfile import read_lines, write_lines
from tests.support.iwslt_releases import build_de_en_files, build_tgz
from tests.support.real_data import DATA_DIRECTORY

#: Line counts of the training text, and of the text to label or score.
SIZES = {"small": (2_000, 500), "large": (200_000, 50_000)}

_ONE_UPDATE_FLAGS = f"""--user-dir {shlex.quote(str(PACKAGE_DIRECTORY))} --optimizer adam
    --max-tokens 2048 --max-update 1 --encoder-embed-dim 64"""
_TRANSLATION_FLAGS = f"{_ONE_UPDATE_FLAGS} --arch transformer_tiny --share-all-embeddings"
_PYTHON = shlex.quote(sys.executable)
_STUDY_CONFIG = """
corpora: {zh-en: {data: zh}}
flags: --arch transformer_tiny --optimizer adam --max-tokens 2048 --max-update 1
decode: --beam 1
systems: [none, cwr-l]
"""
_PERTURBER_SCRIPT = """
import numpy as np
from fairseq_cwr import Perturber
from fairseq_cwr.corpus.databin import DataBin
data = DataBin("zh")
perturb = Perturber("cwr-l", data.build_vocabulary("zh"), data.iter_token_arrays("train", "zh"))
for block in data.iter_blocks("train", "zh"):
    for indices in np.array_split(block.lengths.argsort(), len(block) // 100):
        batch = block.take(indices)
        perturb(batch.to_padded(1, 1, True), epoch=1, sentence_ids=indices)
"""
_COLLATOR_SCRIPT = """
from torch.utils.data import DataLoader
from transformers import AutoTokenizer
from fairseq_cwr.huggingface import Numbered, PerturbingCollator
tokenizer = AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
rows = [{"input_ids": ids} for ids in tokenizer(open("tweets.txt").readlines())["input_ids"]]
collator = PerturbingCollator(tokenizer, rows, "cwr-l")
collator.set_epoch(1)
for batch in DataLoader(Numbered(rows), batch_size=32, collate_fn=collator):
    pass
"""
#: Run in this order: later commands read the output of earlier ones.
COMMANDS = {
    "prepare, Chinese": "fairseq-cwr prepare --train ted --valid ted-valid -s zh -t en --out zh "
    "--vocab-size 4000",
    "prepare, @@": "fairseq-cwr prepare --train m30k --valid m30k-valid -s de -t en --out bpe "
    "--subwords subword-nmt --vocab-size 4000",
    "preview, Chinese": "fairseq-cwr preview zh",
    "preview, @@": "fairseq-cwr preview bpe",
    "Stock fairseq, one update, Chinese": f"fairseq-train zh {_TRANSLATION_FLAGS} "
    "--save-dir baseline --task translation",
    "translation_perturb, Chinese": f"fairseq-train zh {_TRANSLATION_FLAGS} --save-dir zh-model "
    "--task translation_perturb",
    "translation_perturb, @@": f"fairseq-train bpe {_TRANSLATION_FLAGS} --save-dir bpe-model "
    "--task translation_perturb",
    "export": "fairseq-cwr export zh-model --out exported",
    "compare, Chinese": "fairseq-cwr compare -l zh --ref ref.zh first.zh second.zh",
    "recipe --text-only": "fairseq-cwr recipe iwslt14-de-en --from de-en.tgz --text-only",
    "experiment, two runs": "fairseq-cwr experiment study.yaml --out study",
    "experiment, with nothing left to run": "fairseq-cwr experiment study.yaml --out study",
    "report": "fairseq-cwr report study",
    "train, one update": "fairseq-cwr train ted -s zh -t en --size small --out run "
    "-- --max-update 1 --packed false",
    "prepare-labelled": "fairseq-cwr prepare-labelled --train tweets.tsv --valid tweets-valid.tsv "
    "--quotes literal --vocab-size 4000 --out labelled",
    "classification_perturb": f"fairseq-train labelled {_ONE_UPDATE_FLAGS} --save-dir classifier "
    "--task classification_perturb --criterion classification --arch bilstm",
    "predict": "fairseq-cwr predict classifier < tweets.txt",
    "Perturber, an epoch of Chinese": f"{_PYTHON} -c {shlex.quote(_PERTURBER_SCRIPT)}",
    "PerturbingCollator, an epoch": f"{_PYTHON} -c {shlex.quote(_COLLATOR_SCRIPT)}",
}


def write_repeated_lines(file_name: str, lines: list[str], line_count: int) -> None:
    """Write `line_count` lines, cycling through `lines`."""
    write_lines(Path(file_name), islice(cycle(lines), line_count))


def write_inputs(train_line_count: int, test_line_count: int) -> None:
    """Write the input files of `COMMANDS` to the working directory."""
    for name, prefix, languages in (
        ("ted", "ted-zh-en-21k/train", ("zh", "en")),
        ("m30k", "multi30k/train", ("de", "en")),
    ):
        for language in languages:
            lines = read_lines(DATA_DIRECTORY / f"{prefix}.{language}")
            lines = [line.replace(" ", "") for line in lines] if language == "zh" else lines
            write_repeated_lines(f"{name}.{language}", lines[:-100], train_line_count)
            write_repeated_lines(f"{name}-valid.{language}", lines[::-1], 100)

    pairs = zip(read_lines(Path("m30k.de")), read_lines(Path("m30k.en")), strict=True)
    Path("de-en.tgz").write_bytes(build_tgz(build_de_en_files(list(pairs))))
    Path("study.yaml").write_text(_STUDY_CONFIG, encoding="utf-8")

    outputs = sorted((DATA_DIRECTORY / "mt-outputs" / "wmt22-en-zh").glob("*.zh"))
    for name, path in zip(("ref.zh", "first.zh", "second.zh"), outputs[::-1], strict=False):
        write_repeated_lines(name, read_lines(path), test_line_count)

    texts, labels = (
        read_lines(DATA_DIRECTORY / f"tweeteval/emoji/train_{column}.txt")
        for column in ("text", "labels")
    )
    rows = [f"{' '.join(text.split())}\t{label}" for text, label in zip(texts, labels, strict=True)]
    train_rows = islice(cycle(rows[:-100]), train_line_count)
    write_lines(Path("tweets.tsv"), ["text\tlabel", *train_rows])
    write_lines(Path("tweets-valid.tsv"), ["text\tlabel", *rows[-100:]])
    write_repeated_lines("tweets.txt", texts, test_line_count)


def measure_rows(work_directory: Path) -> Iterator[list[str]]:
    """Yield a row for each command, with its usage at each size."""
    for size, line_counts in SIZES.items():
        (work_directory / size).mkdir(parents=True)
        # A child inherits its parent's peak memory, so the inputs are built in another process.
        with contextlib.chdir(work_directory / size), ProcessPoolExecutor(1) as executor:
            executor.submit(write_inputs, *line_counts).result()
    for name, command in COMMANDS.items():
        args, row = shlex.split(command), [name]
        stdin = Path(args[-1]) if "<" in args else None
        for size in SIZES:
            with contextlib.chdir(work_directory / size):
                row.append(str(measure_process(args[:-2] if stdin else args, stdin)))
        yield row


def main() -> None:
    """Print a row for each interface."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="keep inputs and outputs in this new directory")
    args = parser.parse_args()
    context = contextlib.nullcontext(args.keep) if args.keep else tempfile.TemporaryDirectory()
    with context as work_directory:
        header = ["Interface", *map(str.title, SIZES)]
        print_table(header, measure_rows(Path(work_directory).resolve()))


if __name__ == "__main__":
    main()
