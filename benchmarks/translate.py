"""Time the `translate` command against `fairseq-interactive` and CTranslate2, if installed.

python -m benchmarks.translate CHECKPOINT DATA_BIN TEXT [--lines 1 1000] [--rounds 3]

A cell has the CPU time and peak memory of the fastest round. The decoders alternate in each round.
"""

import argparse
import importlib.util
import sys
import tempfile
from operator import attrgetter
from pathlib import Path

from benchmarks.measurement import ProcessUsage, measure_process, print_table
from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.preprocessing import Preprocessing
from fairseq_cwr.location import PACKAGE_DIRECTORY
from fairseq_cwr.textfile import read_lines, write_lines

_CTRANSLATE2_SCRIPT = """
import os, sys, ctranslate2, sentencepiece
codec = sentencepiece.SentencePieceProcessor(sys.argv[2])
model = ctranslate2.Translator(sys.argv[1], intra_threads=int(os.getenv("OMP_NUM_THREADS", 0)))
text = sys.stdin.read()
source = codec.encode((text.lower() if sys.argv[3] == "True" else text).splitlines(), out_type=str)
options = dict(beam_size=5, max_decoding_length=200, max_batch_size=2048, batch_type="tokens")
for result in model.translate_batch(source, **options):
    print(codec.decode(result.hypotheses[0]))
"""


def build_commands(checkpoint: str, data_bin: str, temp_directory: Path) -> dict[str, list[object]]:
    """Return each decoder's command. Export the model for CTranslate2, if it is installed."""
    flags = ["--user-dir", PACKAGE_DIRECTORY, "--task", "translation_perturb", "--path", checkpoint]
    flags += ["--beam", 5, "--buffer-size", 10_000, "--max-tokens", 2048]
    commands: dict[str, list[object]] = {
        "translate": ["fairseq-cwr", "translate", checkpoint, "--data", data_bin],
        "fairseq-interactive": ["fairseq-interactive", data_bin, *flags],
    }
    if importlib.util.find_spec("ctranslate2"):
        data = DataBin(data_bin)
        subword_model = data.find_subword_model(data.source, "sentencepiece")
        lowercase = Preprocessing.read(data.directories[0]).languages[data.source].lowercase
        export = ["fairseq-cwr", "export", checkpoint, "--data", data_bin, "--format=ctranslate2"]
        for name, export_flags in ("float32", []), ("int8", ["--quantization=int8"]):
            model = temp_directory / name
            measure_process([*export, *export_flags, "--out", model])
            commands[f"translate, CTranslate2 {name}"] = ["fairseq-cwr", "translate", model]
            script = [sys.executable, "-c", _CTRANSLATE2_SCRIPT]
            commands[f"CTranslate2 {name} directly"] = [*script, model, subword_model, lowercase]
    return commands


def measure_rows(args: argparse.Namespace, temp_directory: Path) -> list[list[str]]:
    """Return a row for each selected decoder, with its usage at each line count."""
    lines, input_path = read_lines(args.text), temp_directory / "input"
    commands = build_commands(args.checkpoint, args.data, temp_directory)
    rows = {name: [name] for name in commands if args.only in name}
    for line_count in args.lines:
        write_lines(input_path, lines[-line_count:])
        usages: dict[str, list[ProcessUsage]] = {name: [] for name in rows}
        for _ in range(args.rounds):
            for name in rows:
                usages[name].append(measure_process(commands[name], input_path))
        for name, row in rows.items():
            fastest = min(usages[name], key=attrgetter("cpu_seconds"))
            row.append(f"{fastest.cpu_seconds:.2f} s, {fastest.peak_megabytes:.0f} MB")
    return list(rows.values())


def main() -> None:
    """Print each decoder's CPU time and memory."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkpoint", "data", "text"):
        parser.add_argument(name)
    parser.add_argument("--lines", type=int, nargs="+", default=[1, 1000, 10_000])
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--only", default="", help="measure the decoders whose name contains this")
    args = parser.parse_args()
    header = ["Lines", *(f"{line_count:,}" for line_count in args.lines)]
    with tempfile.TemporaryDirectory() as temp_directory:
        print_table(header, measure_rows(args, Path(temp_directory)))


if __name__ == "__main__":
    main()
