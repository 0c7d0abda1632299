"""Non-padding target tokens per second of `fairseq-train`: stock, `--fast-cpu` and `--packed`.

python -m benchmarks.training DATA_BIN... [--models NAME...] [--systems NAME...] [--flags=FLAGS]

On a GPU, the systems without `--packed` run with `--fp16`.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.measurement import print_table


class Model(NamedTuple):
    """The flags of a model size, its --max-tokens, and the number of updates to time on a CPU."""

    flags: str
    max_tokens: int
    cpu_update_count: int


def format_model_flags(width: int, layer_count: int) -> str:
    """Return the flags of a pre-norm Transformer."""
    return " ".join(
        f"--{side}-embed-dim {width} --{side}-ffn-embed-dim {4 * width} --{side}-normalize-before "
        f"--{side}-layers {layer_count}"
        for side in ("encoder", "decoder")
    )


MODELS = {
    "small": Model(format_model_flags(128, 2), 1024, 60),
    "medium": Model(format_model_flags(256, 3), 2048, 12),
    "iwslt": Model("", 4096, 4),
}
COMMON_FLAGS = """--arch transformer_iwslt_de_en --share-all-embeddings --dropout 0.3
    --optimizer adam --adam-betas "(0.9, 0.98)" --lr 5e-4 --weight-decay 1e-4
    --lr-scheduler inverse_sqrt --warmup-updates 4000 --distributed-world-size 1
    --criterion label_smoothed_cross_entropy --label-smoothing 0.1
    --no-save --disable-validation --log-format json"""
PLUGIN_FLAGS = "--user-dir fairseq_cwr --task translation_perturb --perturb-method cwr-l"
SYSTEMS = {
    "stock": "--task translation",
    "fast-cpu": f"{PLUGIN_FLAGS} --fast-cpu",
    "packed": f"{PLUGIN_FLAGS} --packed",
    "consistency": f"{PLUGIN_FLAGS} --consistency-weight 1",
    "packed-consistency": f"{PLUGIN_FLAGS} --consistency-weight 1 --packed",
}
#: The typical fraction of --max-tokens that the target of a packed batch fills.
PACKED_FILL = 0.93
INTERVAL_COUNT, GPU_UPDATE_COUNT = 4, 200


class Throughput(NamedTuple):
    """The result of one run."""

    tokens_per_second: float
    tokens_per_update: float
    #: The time until the first log line: start-up, compilation and the warm-up interval.
    warm_up_seconds: float


def measure_throughput(args: Sequence[str], update_count: int) -> Throughput:
    """Run `fairseq-train`, and time `update_count` updates after one interval of warm-up."""
    interval = update_count // INTERVAL_COUNT
    limit_args = f"--log-interval {interval} --max-update {interval + update_count}".split()
    start, times, batch_sizes = time.perf_counter(), [], []
    with subprocess.Popen(["fairseq-train", *args, *limit_args], stdout=subprocess.PIPE) as process:
        for line in process.stdout or ():
            if record := line.partition(b"| train_inner | ")[2]:
                times.append(time.perf_counter())
                batch_sizes.append(float(json.loads(record)["wpb"]))
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    tokens_per_update = statistics.mean(batch_sizes[1:])
    seconds_per_update = (times[-1] - times[0]) / update_count
    return Throughput(tokens_per_update / seconds_per_update, tokens_per_update, times[0] - start)


def measure_rows(data: str, model_name: str, args: argparse.Namespace) -> Iterator[list[str]]:
    """Yield a row for each system. Packed batches hold as many tokens as the stock ones."""
    model, has_gpu, stock = MODELS[model_name], torch.cuda.is_available(), None
    for name in "stock", *args.systems:
        flags, max_tokens = SYSTEMS[name], model.max_tokens
        if stock and "--packed" in flags:
            max_tokens = round(stock.tokens_per_update / PACKED_FILL)
        elif has_gpu:
            flags += " --fp16"
        flags = f"{COMMON_FLAGS} {model.flags} {flags} --max-tokens {max_tokens}"
        update_count = GPU_UPDATE_COUNT if has_gpu else model.cpu_update_count
        result = measure_throughput([data, *shlex.split(flags), *args.flags], update_count)
        stock = stock or result
        ratio = result.tokens_per_second / stock.tokens_per_second
        yield [Path(data).name, model_name, name, *(f"{x:,.0f}" for x in result), f"{ratio:.2f}"]


def main() -> None:
    """Print a table for each data-bin and model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=["fast-cpu", "packed"])
    parser.add_argument("--flags", type=shlex.split, default=[], help="for every fairseq-train")
    args = parser.parse_args()
    header = ["Data", "Model", "System", "Tokens/s", "Tokens/update", "Warm-up, s", "Ratio"]
    for data in args.data:
        for model_name in args.models:
            print_table(header, measure_rows(data, model_name, args))


if __name__ == "__main__":
    main()
