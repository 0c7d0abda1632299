"""Bitwise guarantees: a run without noise equals the baseline, and resuming changes nothing."""

import pytest

from tests.support.training import have_equal_weights, run_training

pytestmark = pytest.mark.e2e

THREE_EPOCHS = "--max-epoch 3"


@pytest.fixture(scope="module")
def baseline(data_bin, tmp_path_factory):
    save_dir = tmp_path_factory.mktemp("baseline")
    return save_dir, run_training(data_bin, save_dir, THREE_EPOCHS, task="translation")


@pytest.mark.parametrize(
    ("flags", "equals_baseline"),
    [("--perturb-method none", True), ("--perturb-rate 0", True), ("--perturb-rate 0.05", False)],
)
def test_training_equals_baseline_only_without_noise(
    data_bin, baseline, tmp_path, flags, equals_baseline
):
    run_training(data_bin, tmp_path, THREE_EPOCHS, flags)
    assert have_equal_weights(tmp_path, baseline[0]) == equals_baseline


def test_resumed_run_without_noise_equals_uninterrupted_baseline(data_bin, baseline, tmp_path):
    run_training(data_bin, tmp_path, THREE_EPOCHS, "--perturb-method none --max-epoch 1")
    run_training(data_bin, tmp_path, THREE_EPOCHS, "--perturb-method none")
    assert have_equal_weights(tmp_path, baseline[0])


@pytest.mark.parametrize(
    "flags",
    [
        "--perturb-target-rate 0.1 --num-workers 1",
        "--perturb-method wr-l --update-freq 2 --update-ordered-indices-seed",
        "--perturb-method wd --perturb-target-rate 0.1",
        "--embed-noise rpn --embed-noise-steps 2",
        "--embed-noise sapn --embed-noise-only --perturb-method lm",
        "--freelb-steps 2 --embed-noise rpn --embed-noise-scope sentence",
        "--consistency-weight 1",
        "--consistency-weight 1 --fast-cpu",
        "--perturb-method sr --perturb-alpha 0.1 --num-workers 1",
    ],
)
def test_resume_at_and_within_epoch_equals_uninterrupted_run(data_bin, tmp_path, flags):
    uninterrupted = run_training(data_bin, tmp_path / "uninterrupted", flags, "--max-epoch 3")
    updates_per_epoch = int(uninterrupted.parse_log_records("train")[0]["num_updates"])
    for stop_flags in ("--max-epoch 1", f"--max-update {updates_per_epoch + 2}", "--max-epoch 3"):
        run_training(data_bin, tmp_path / "resumed", flags, stop_flags)
    assert have_equal_weights(tmp_path / "uninterrupted", tmp_path / "resumed")


@pytest.mark.parametrize("method", ["cwr-l", "sr --perturb-alpha 0.1"])
def test_loader_workers_give_same_weights_as_main_process(data_bin, tmp_path, method):
    """Noise that stayed at epoch 1 in the workers would change the second epoch's updates."""
    for worker_count in (0, 2):
        run_training(
            data_bin,
            tmp_path / str(worker_count),
            f"--perturb-method {method} --num-workers {worker_count}",
        )
    assert have_equal_weights(tmp_path / "0", tmp_path / "2")


def test_resume_restores_plateau_scheduler(data_bin, tmp_path):
    # No epoch improves the loss by 90%, so each one after the first is a bad epoch.
    flags = "--lr-scheduler reduce_lr_on_plateau --lr-threshold 0.9 --lr-patience 1"
    epochs = run_training(
        data_bin, tmp_path / "uninterrupted", flags, "--max-epoch 4"
    ).parse_log_records("train")
    assert [float(epoch["lr"]) for epoch in epochs] == [0.01, 0.01, 0.01, 0.001]
    update_in_third_epoch = int(epochs[1]["num_updates"]) + 2
    for stop_flags in (
        "--max-epoch 2",
        f"--max-update {update_in_third_epoch} --max-epoch 4",
        "--max-epoch 4",
    ):
        run_training(data_bin, tmp_path / "resumed", flags, stop_flags)
    assert have_equal_weights(tmp_path / "uninterrupted", tmp_path / "resumed")


def test_validation_on_train_split_is_clean_and_does_not_affect_training(data_bin, tmp_path):
    run_training(data_bin, tmp_path / "default")
    flags = "--valid-subset train --ignore-unused-valid-subsets"
    run_training(data_bin, tmp_path / "validated", flags)
    assert have_equal_weights(tmp_path / "default", tmp_path / "validated")

    def collect_losses_at_zero_lr(method):
        result = run_training(data_bin, tmp_path / method, flags, "--lr 0 --perturb-method", method)
        return {
            record["loss"] for record in result.parse_log_records("train") if "best_loss" in record
        }

    assert collect_losses_at_zero_lr("wr") == collect_losses_at_zero_lr("none") != set()
