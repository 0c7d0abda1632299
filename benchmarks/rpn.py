"""Time RPN against its authors' code, and noisy and consistency steps against a baseline step.

python -m benchmarks.rpn [--authors CHECKOUT_OF_DLYuanGod/RPN] [--device cuda]
"""

import argparse
import multiprocessing
import runpy
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import torch
from fairseq import options
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from fairseq.data import Dictionary
from fairseq.tasks.translation import TranslationTask
from torch import Tensor, nn

from benchmarks.measurement import get_peak_megabytes, measure_min_seconds, print_table
from fairseq_cwr.embedding import (
    ConsistencyLoss,
    PassPlan,
    RandomPositionNoise,
    Site,
    multi_pass_step,
    noisy_view,
)

EMBEDDING_SHAPE = 64, 50, 768
RATE = 0.3
VOCAB_SIZE, SENTENCE_LENGTH = 36_000, 24
BATCH_SIZES = {"cpu": 16, "cuda": 170}
PAD, LABEL_SMOOTHING, CONSISTENCY_WEIGHT = 1, 0.1, 2.5
STEP_NAMES = "baseline", "one pass of RPN", "consistency", "consistency, naive loss"


def load_reference_rpn(checkout: Path, device: str) -> Callable[[Tensor], Tensor]:
    """Load the authors' optimised RPN. Its mask is built here, as their set-up requires CUDA."""
    noise = runpy.run_path(str(checkout / "add_noise.py"))["RPN_noise"]
    mask = torch.rand(EMBEDDING_SHAPE, device=device) < RATE
    noise.__globals__["selection_matrix"] = mask.float()
    return noise


def measure_noises(checkout: Path | None, device: str) -> Iterator[tuple[str, ...]]:
    """Yield a row with the forward and backward time of each RPN variant."""
    batch_size, length, _ = EMBEDDING_SHAPE
    with torch.device(device):
        embeddings = torch.randn(EMBEDDING_SHAPE, requires_grad=True)
        output_gradient = torch.randn(EMBEDDING_SHAPE)
        token_mask = torch.arange(length) < torch.randint(length - 5, length + 1, (batch_size, 1))
    noises = {
        "fairseq_cwr": RandomPositionNoise(RATE),
        "fairseq_cwr, 5% padding": lambda values: RandomPositionNoise(RATE)(values, token_mask),
        "fairseq_cwr, sentence scope": RandomPositionNoise(RATE, "sentence"),
    }
    if checkout:
        noises["reference"] = load_reference_rpn(checkout, device)

    def apply_noise(noise: Callable[[Tensor], Tensor]) -> None:
        torch.autograd.grad(noise(embeddings), embeddings, output_gradient)
        getattr(torch, device).synchronize()

    runners = {name: partial(apply_noise, noise) for name, noise in noises.items()}
    timings = measure_min_seconds(runners, round_count=15)
    for name, seconds in timings.items():
        speedup = f"{timings['reference'] / seconds:.1f}" if checkout else "-"
        yield name, f"{seconds * 1000:.3g}", speedup


def build_transformer() -> nn.Module:
    """Build `transformer_iwslt_de_en` with `VOCAB_SIZE` shared embeddings."""
    dictionary = Dictionary()
    while len(dictionary) < VOCAB_SIZE:
        dictionary.add_symbol(str(len(dictionary)))
    flags = "data --arch transformer_iwslt_de_en --share-all-embeddings --dropout 0.3"
    args = options.parse_args_and_arch(options.get_training_parser(), flags.split())
    return TranslationTask(args, dictionary, dictionary).build_model(args)


@cache
def build_steps(device: str) -> dict[str, Callable[[], object]]:
    """Return the steps by name. They omit the optimiser, whose fixed cost would shrink ratios."""
    model, noise = build_transformer().to(device), RandomPositionNoise(RATE)
    batch_shape = BATCH_SIZES[device], SENTENCE_LENGTH
    source, decoder_input, target = torch.randint(4, VOCAB_SIZE, (3, *batch_shape)).to(device)
    lengths = torch.full_like(source[:, 0], SENTENCE_LENGTH)
    sites = [Site(model.encoder.embed_tokens, model.encoder)]

    def compute_logits() -> Tensor:
        return model(source, lengths, decoder_input)[0]

    def compute_cross_entropy(log_probs: Tensor) -> Tensor:
        return label_smoothed_nll_loss(log_probs, target, LABEL_SMOOTHING, PAD)[0]

    def run_passes(plan: PassPlan) -> None:
        model.zero_grad()
        multi_pass_step(
            plan, sites, lambda _: (compute_cross_entropy(compute_logits().log_softmax(-1)), None)
        )

    def compute_views() -> tuple[Tensor, Tensor]:
        model.zero_grad()
        clean_logits = compute_logits()
        with noisy_view(sites, noise):
            return clean_logits, compute_logits()

    def compute_fused_loss() -> Tensor:
        loss = ConsistencyLoss(CONSISTENCY_WEIGHT, "symmetric", LABEL_SMOOTHING, PAD)
        return loss(*compute_views(), target).total

    def compute_naive_loss() -> Tensor:
        log_p, log_q = (logits.log_softmax(-1) for logits in compute_views())
        divergence = ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(-1)[target != PAD].sum()
        cross_entropy = compute_cross_entropy(log_p) + compute_cross_entropy(log_q)
        return (cross_entropy + CONSISTENCY_WEIGHT * divergence) / 2

    return {
        "baseline": lambda: run_passes(PassPlan()),
        "one pass of RPN": lambda: run_passes(PassPlan(noise, clean_pass=False)),
        "consistency": lambda: compute_fused_loss().backward(),
        "consistency, naive loss": lambda: compute_naive_loss().backward(),
    }


def run_step(name: str, device: str) -> float:
    """Run one step, and return this process's peak megabytes on `device`."""
    build_steps(device)[name]()
    if device == "cuda":
        torch.cuda.synchronize()
        return torch.cuda.max_memory_allocated() / 2**20
    return get_peak_megabytes()


def measure_steps(round_count: int, device: str) -> Iterator[tuple[str, ...]]:
    """Yield a row for each step. Each has its own process, so that it cannot reuse a grown heap."""
    context = multiprocessing.get_context("spawn")
    executors = {name: ProcessPoolExecutor(1, context) for name in STEP_NAMES}
    peak_megabytes = {}

    def run_in_worker(name: str) -> None:
        peak_megabytes[name] = executors[name].submit(run_step, name, device).result()

    # The extra round builds the models.
    runners = {name: partial(run_in_worker, name) for name in STEP_NAMES}
    timings = measure_min_seconds(runners, round_count + 1)
    for name, seconds in timings.items():
        executors[name].shutdown()
        ratio = seconds / timings["baseline"]
        yield name, f"{seconds:.3g}", f"{ratio:.2f}", f"{peak_megabytes[name]:.0f}"


def main() -> None:
    """Print the noise table and the step table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--authors", type=Path, help="a checkout of the RPN authors' code")
    parser.add_argument("--rounds", type=int, default=3, help="timings per step")
    parser.add_argument("--device", choices=BATCH_SIZES, default="cpu")
    args = parser.parse_args()
    header = ["RPN on 64 x 50 x 768, forward and backward", "ms", "Speed-up"]
    print_table(header, measure_noises(args.authors, args.device))
    print()
    token_count = BATCH_SIZES[args.device] * SENTENCE_LENGTH
    header = [f"Step on {token_count} tokens", "s", "Relative time", "Peak MB"]
    print_table(header, measure_steps(args.rounds, args.device))


if __name__ == "__main__":
    main()
