"""Score `fairseq-cwr train` against its --baseline, and against JoeyNMT at equal wall time.

python -m benchmarks.train CORPUS -s de -t en --out DIRECTORY [--baseline]
    [--joeynmt PYTHON CONFIG] [flags of `fairseq-cwr train`]

JoeyNMT gets the same splits and SentencePiece model, and trains for as long as the whole command
took; its decoding is not counted. CONFIG, such as its configs/transformer_small.yaml, provides the
model, the optimiser and the batch size. The toy corpus's limits on lengths and updates are lifted.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import yaml

from benchmarks.measurement import print_table
from fairseq_cwr.corpus.binary import SPECIALS
from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.parallel import write_pairs
from fairseq_cwr.corpus.preprocessing import Preprocessing
from fairseq_cwr.scoring import compare, render_markdown
from fairseq_cwr.textfile import read_lines, write_lines

_MAX_LENGTH = 200
_JOEYNMT_SCRIPT = """
import signal, sys
from sentencepiece import SentencePieceProcessor
from torch.optim.lr_scheduler import ReduceLROnPlateau
from joeynmt import builders
from joeynmt.__main__ import main

# JoeyNMT 2.3 passes `verbose`, which torch has removed.
builders.ReduceLROnPlateau = lambda verbose, **options: ReduceLROnPlateau(**options)
# SentencePiece has removed this too. It would have no effect: the vocabulary has every piece.
SentencePieceProcessor.SetVocabulary = lambda self, pieces: None
# JoeyNMT saves a checkpoint and exits on KeyboardInterrupt.
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.alarm(int(sys.argv.pop(1)))
main()
"""


def run_train(args: list[str]) -> float:
    """Run `fairseq-cwr train`, and return its wall time in seconds."""
    start = time.perf_counter()
    subprocess.run(["fairseq-cwr", "train", *args], check=True, stdout=sys.stderr)
    return time.perf_counter() - start


def write_joeynmt_data(data: DataBin, preprocessing: Preprocessing, directory: Path) -> None:
    """Write the raw text of the train and valid splits of `data`, and its vocabulary."""
    directory.mkdir()
    for split in "train", "valid":
        sides = []
        for language, pieces in data.pieces.items():
            codec = preprocessing.load_codec(language)
            rows = (ids for block in data.iter_blocks(split, language) for ids in block.tolist())
            sides.append([codec.decode([pieces[index] for index in ids[:-1]]) for ids in rows])
        write_pairs(directory / split, data.source, data.target, zip(*sides, strict=True))
    write_lines(directory / "vocab.txt", data.pieces[data.target][len(SPECIALS) :])


def build_joeynmt_config(
    args: argparse.Namespace, data: DataBin, preprocessing: Preprocessing, directory: Path
) -> dict[str, Any]:
    """Return the config `args.joeynmt[1]` for the data in `directory`."""
    config = yaml.safe_load(Path(args.joeynmt[1]).read_text(encoding="utf-8"))
    config |= {"model_dir": str(directory / "model"), "use_cuda": False, "fp16": False}
    config["data"] |= {"train": str(directory / "train"), "dev": str(directory / "valid")}
    config["data"]["test"] = None
    for side, language in ("src", data.source), ("trg", data.target):
        model_path = preprocessing.get_subword_model(language, "sentencepiece")
        config["data"][side] = {
            "lang": language,
            "level": "bpe",
            "max_length": _MAX_LENGTH,
            "lowercase": preprocessing.languages[language].lowercase,
            "voc_file": str(directory / "vocab.txt"),
            "tokenizer_type": "sentencepiece",
            "tokenizer_cfg": {"model_file": str(model_path)},
        }
    # JoeyNMT's decoder has no cache, so a weak model needs minutes to reach a generous limit.
    valid_length = max(block.lengths.max() for block in data.iter_blocks("valid", data.target))
    output_length = min(int(valid_length), _MAX_LENGTH)
    config["testing"] |= {"load_model": None, "max_output_length": output_length}
    config["training"] |= {
        "epochs": 10**6,
        "updates": 10**9,
        "logging_freq": args.joeynmt_valid_interval,
        "validation_freq": args.joeynmt_valid_interval,
    }
    if args.joeynmt_batch_size:
        config["training"]["batch_size"] = args.joeynmt_batch_size
    return config


def run_joeynmt(
    args: argparse.Namespace, data: DataBin, preprocessing: Preprocessing, seconds: float
) -> Path:
    """Train JoeyNMT for `seconds`, and return the path of its test translations."""
    directory = args.out / "joeynmt"
    write_joeynmt_data(data, preprocessing, directory)
    config_path, output_path = directory / "config.yaml", directory / "translation.txt"
    config = build_joeynmt_config(args, data, preprocessing, directory)
    config_path.write_text(yaml.safe_dump(config), encoding="utf-8")
    command = [args.joeynmt[0], "-c", _JOEYNMT_SCRIPT]
    subprocess.run([*command, str(round(seconds)), "train", config_path, "--skip-test"], check=True)
    sources = read_lines(data.directories[0] / f"test.{data.source}")
    # JoeyNMT rejects a blank line.
    text = "".join(f"{line.strip() or '.'}\n" for line in sources)
    with output_path.open("wb") as stream:
        command += ["0", "translate", config_path]
        subprocess.run(command, input=text.encode(), stdout=stream, check=True)
    return output_path


def main() -> None:
    """Print the wall times and the test scores."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, required=True, help="a new directory")
    parser.add_argument("--baseline", action="store_true")
    parser.add_argument("--joeynmt", nargs=2, metavar=("PYTHON", "CONFIG"))
    parser.add_argument("--joeynmt-batch-size", type=int, help="default: that of CONFIG")
    parser.add_argument("--joeynmt-valid-interval", type=int, default=2000, help="in updates")
    args, train_args = parser.parse_known_args()
    args.out.mkdir(parents=True)  # A resumed run would have a shorter wall time.
    run = args.out / "run"
    train_args = ["--out", str(run), *train_args]

    seconds = {"train": run_train(train_args)}
    data, preprocessing = DataBin(run / "data"), Preprocessing.read(run / "data")
    outputs = {"train": run / f"translation.{data.target}"}
    if args.baseline:
        seconds["--baseline"] = run_train(["--baseline", *train_args])
        outputs["--baseline"] = run / "baseline" / f"translation.{data.target}"
    if args.joeynmt:
        start = time.perf_counter()
        outputs["JoeyNMT"] = run_joeynmt(args, data, preprocessing, seconds["train"])
        seconds["JoeyNMT"] = time.perf_counter() - start
    print_table(["System", "Wall minutes"], [(k, f"{v / 60:.1f}") for k, v in seconds.items()])
    comparison = compare(
        outputs,
        run / "data" / f"test.{data.target}",
        metrics=["bleu", "chrf"],
        lowercase=preprocessing.languages[data.target].lowercase,
        force=True,
    )
    print("", render_markdown(comparison), sep="\n")


if __name__ == "__main__":
    main()
