"""Packed training on a CUDA device."""

import pytest
import torch

from fairseq_cwr.packed.runtime import Compiler, GraphedStep
from fairseq_cwr.packed.transformer import Kernels, PackedTransformer
from tests.support.gpu import requires_gpu, train_on_gpu
from tests.support.packed import assert_matches_fairseq, build_objective, build_packed_case
from tests.support.training import build_train_command, load_checkpoint

pytestmark = requires_gpu

HEAD_FLAGS = "--encoder-embed-dim 32 --share-all-embeddings"


@pytest.mark.parametrize("is_compiled", [False, True])
def test_gpu_loss_and_gradients_equal_fairseq(data_bin, is_compiled):
    kernels = Kernels.from_compiler(Compiler(is_compiled))
    case = build_packed_case(data_bin, HEAD_FLAGS)
    assert_matches_fairseq(*case, tolerance=1e-4, kernels=kernels, device="cuda")


def test_gpu_graph_replays_step_with_seeded_dropout_and_no_synchronization(data_bin):
    model, _, batch, _ = build_packed_case(data_bin, f"{HEAD_FLAGS} --dropout 0.3")
    transformer, objective = PackedTransformer(model.cuda(), torch.float32), build_objective(model)
    gradient, batch = transformer.parameters.gradient, batch.to("cuda")

    def step(batch):
        return transformer.accumulate_gradient(batch, objective, Kernels())

    def run_step(function, seed):
        gradient.zero_()
        torch.manual_seed(seed)
        return function(batch), gradient.clone()

    graphed = GraphedStep(step, gradient)
    first = run_step(graphed, 1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        second = run_step(graphed, 2)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not first[0].equal(second[0])
    torch.testing.assert_close(first, run_step(step, 1), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(second, run_step(step, 2), rtol=1e-4, atol=1e-4)


@pytest.mark.e2e
@pytest.mark.parametrize(
    "flags",
    [
        "--perturb-method sr+cwr-l --consistency-weight 1 --consistency-schedule 1:0,2:1",
        "--packed-no-compile --embed-noise rpn --embed-noise-steps 2 --perturb-schedule 1:0.5,2:1",
        "--packed-no-compile --embed-noise rpn --embed-noise-scope sentence --update-freq 2",
    ],
)
def test_gpu_packed_run_learns_and_resumes(data_bin, tmp_path, flags):
    flags = f"--packed --packed-cuda-graph --store-ema --clip-norm 1 {HEAD_FLAGS} {flags}"
    result = train_on_gpu(build_train_command(data_bin, tmp_path / "uninterrupted", flags))
    first, second = (float(record["loss"]) for record in result.parse_log_records("train"))
    assert second < first
    for limit_flags in "--max-update 3", "":
        train_on_gpu(build_train_command(data_bin, tmp_path / "resumed", flags, limit_flags))
    expected, actual = (
        load_checkpoint(tmp_path / name / "checkpoint_last.pt")["model"]
        for name in ("uninterrupted", "resumed")
    )
    torch.testing.assert_close(actual, expected, atol=0.02, rtol=0)
