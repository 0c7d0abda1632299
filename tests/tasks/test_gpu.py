"""Training on a GPU with each kind of noise, in mixed precision."""

import math

import pytest

from tests.support.gpu import requires_gpu, train_on_gpu
from tests.support.training import build_train_command, load_checkpoint

pytestmark = [pytest.mark.e2e, requires_gpu]


@pytest.mark.parametrize("precision", ["--fp16 --fp16-init-scale 65536", "--amp"])
@pytest.mark.parametrize(
    "flags",
    [
        "--perturb-method sr",
        "--perturb-method wd --perturb-target-rate 0.1",
        "--embed-noise rpn --embed-noise-steps 2",
        "--embed-noise sapn --embed-noise-only",
        "--embed-noise rpn --embed-noise-scope sentence --freelb-steps 3",
        "--consistency-weight 1",
    ],
)
def test_mixed_precision_training_converges_despite_overflows(data_bin, tmp_path, flags, precision):
    result = train_on_gpu(
        build_train_command(data_bin, tmp_path, flags, precision, "--max-epoch 8")
    )
    losses = [float(record["loss"]) for record in result.parse_log_records("valid")]
    assert math.isfinite(losses[-1])
    assert losses[-1] < losses[0]
    weights = load_checkpoint(tmp_path / "checkpoint_last.pt")["model"].values()
    assert all(weight.isfinite().all() for weight in weights)


def test_resumed_run_matches_uninterrupted_run(data_bin, tmp_path):
    flags = "--perturb-method cwr-l --embed-noise sapn --consistency-weight 1"
    for name, max_epoch in ("uninterrupted", 2), ("resumed", 1), ("resumed", 2):
        train_on_gpu(
            build_train_command(data_bin, tmp_path / name, flags, f"--max-epoch {max_epoch}")
        )
    uninterrupted, resumed = (
        load_checkpoint(tmp_path / name / "checkpoint_last.pt")["model"]
        for name in ("uninterrupted", "resumed")
    )
    # GPU reductions are nondeterministic, and Adam amplifies the error of near-zero gradients.
    name = "encoder.layers.0.fc1.weight"
    assert (uninterrupted[name] - resumed[name]).abs().max() < 1e-4
