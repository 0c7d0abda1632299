"""`--store-ema`."""

import pytest
import torch

from tests.support.commands import run_command
from tests.support.training import have_equal_weights, load_checkpoint, run_training

pytestmark = pytest.mark.e2e

# Epochs of one update, so that the checkpoints hold the weights after every update.
FLAGS = "--update-freq 1000 --max-epoch 6 --lr 0.05"
AVERAGE_FLAGS = f"{FLAGS} --store-ema --ema-decay 0.15"


@pytest.fixture(scope="module")
def runs(data_bin, tmp_path_factory):
    directory = tmp_path_factory.mktemp("averaging")
    run_training(data_bin, directory / "baseline", FLAGS)
    return directory, run_training(data_bin, directory / "averaged", AVERAGE_FLAGS)


def test_checkpoint_holds_running_average_and_unchanged_training_weights(runs):
    directory, _ = runs
    history = [
        load_checkpoint(directory / f"baseline/checkpoint{epoch}.pt")["model"]
        for epoch in range(1, 7)
    ]
    expected = history[0]
    for decay, weights in zip((1 / 21, 2 / 22, 3 / 23, 0.15, 0.15), history[1:], strict=True):
        expected = {name: decay * expected[name] + (1 - decay) * weights[name] for name in weights}
    state = load_checkpoint(directory / "averaged/checkpoint_last.pt")
    torch.testing.assert_close(dict(state["model"]), expected)
    torch.testing.assert_close(
        state["extra_state"]["training_weights"], history[-1], atol=0, rtol=0
    )


def test_validation_and_export_use_average(data_bin, runs, tmp_path):
    directory, result = runs
    losses = {}
    for name in "averaged", "baseline":
        path = directory / name / "checkpoint_last.pt"
        flags = "--cpu --max-tokens 300 --log-format json --user-dir fairseq_cwr"
        flags += " --task translation_perturb"
        output = run_command("fairseq-validate", data_bin, flags, "--path", path)
        losses[name] = output.parse_log_records("valid")[-1]["loss"]
    assert result.parse_log_records("valid")[-1]["loss"] == losses["averaged"] != losses["baseline"]
    path = directory / "averaged/checkpoint_last.pt"
    run_command("fairseq-cwr export", path, "--out", tmp_path / "export")
    exported, state = load_checkpoint(tmp_path / "export/model.pt"), load_checkpoint(path)
    torch.testing.assert_close(dict(exported["model"]), dict(state["model"]), atol=0, rtol=0)
    assert "training_weights" not in exported["extra_state"]


def test_averaged_run_resumes_exactly_and_can_toggle_averaging(data_bin, runs, tmp_path):
    directory, _ = runs
    for limit_flags in "--max-epoch 3", "":
        run_training(data_bin, tmp_path / "resumed", AVERAGE_FLAGS, limit_flags)
    assert have_equal_weights(directory / "averaged", tmp_path / "resumed")
    for flags in f"{FLAGS} --max-epoch 2", f"{AVERAGE_FLAGS} --max-epoch 4", FLAGS:
        run_training(data_bin, tmp_path / "toggled", flags)
    assert have_equal_weights(directory / "baseline", tmp_path / "toggled")
