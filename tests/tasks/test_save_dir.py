"""Killed, repeated and conflicting runs in one --save-dir."""

import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import pytest
from filelock import FileLock

from tests.support.commands import run_command, run_expecting_error
from tests.support.training import (
    build_train_command,
    have_equal_weights,
    load_checkpoint,
    run_training,
)

pytestmark = pytest.mark.e2e


@pytest.fixture(scope="module")
def finished_run(data_bin, tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    run_training(data_bin, directory)
    return directory


@pytest.fixture
def save_dir(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "copy")


def kill_during_second_checkpoint_copy():
    original_copyfile = shutil.copyfile

    def copyfile(source, destination):
        if "checkpoint2" in str(source) and "checkpoint_last" in str(destination):
            Path(destination).write_bytes(Path(source).read_bytes()[:5000])
            pids = (str(worker.pid) for worker in multiprocessing.active_children())
            Path(destination).with_name("workers").write_text(" ".join(pids))
            os.kill(os.getpid(), signal.SIGKILL)
        return original_copyfile(source, destination)

    shutil.copyfile = copyfile


def test_kill_during_save_leaves_resumable_checkpoint(data_bin, finished_run, tmp_path):
    command = build_train_command(data_bin, tmp_path, "--num-workers 1")
    killed = run_command(*command, setup=kill_during_second_checkpoint_copy, check=False)
    assert killed.returncode == -signal.SIGKILL
    assert (
        load_checkpoint(tmp_path / "checkpoint_last.pt")["extra_state"]["train_iterator"]["epoch"]
        == 2
    )
    run_command(*command)
    assert have_equal_weights(tmp_path, finished_run)
    worker_pids = (tmp_path / "workers").read_text().split()
    assert worker_pids
    for pid in worker_pids:
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_truncated_last_checkpoint_is_restored_from_sibling(data_bin, finished_run, save_dir):
    (save_dir / "checkpoint_last.pt").write_bytes(b"")
    assert "is truncated: resuming from" in run_training(data_bin, save_dir).stdout
    assert have_equal_weights(save_dir, finished_run)

    for checkpoint in save_dir.glob("*.pt"):
        os.truncate(checkpoint, 5000)
    assert "no complete checkpoint" in run_expecting_error(*build_train_command(data_bin, save_dir))


@pytest.mark.parametrize(
    "limit", ["--max-update 11 --max-tokens 500", "--patience 2 --lr 0 --max-epoch 9"]
)
def test_finished_run_is_not_trained_further(data_bin, tmp_path, limit):
    run_training(data_bin, tmp_path, limit, "--max-epoch 1")
    epochs = [
        record["epoch"]
        for record in run_training(data_bin, tmp_path, limit).parse_log_records("train")
    ]
    assert epochs == ([2, 3] if "patience" in limit else [2])
    checkpoint_bytes = (tmp_path / "checkpoint_last.pt").read_bytes()
    assert "has reached" in run_training(data_bin, tmp_path, limit).stdout
    assert (tmp_path / "checkpoint_last.pt").read_bytes() == checkpoint_bytes


@pytest.mark.parametrize(
    "change", ["--perturb-method wr", "--perturb-rate 0.3", "--consistency-weight 1.0", "--seed 2"]
)
def test_resume_rejects_changed_noise_and_suggests_fine_tuning(
    data_bin, finished_run, save_dir, change
):
    message = run_expecting_error(*build_train_command(data_bin, save_dir, change, "--max-epoch 3"))
    assert "trained with `--perturb-method cwr-l --perturb-rate 0.1" in message
    assert change in message
    assert "--finetune-from-model" in message
    assert have_equal_weights(save_dir, finished_run)


def test_baseline_can_be_fine_tuned_but_not_resumed_with_noise(data_bin, tmp_path):
    run_training(data_bin, tmp_path / "baseline", task="translation")
    assert "--perturb-method none" in run_expecting_error(
        *build_train_command(data_bin, tmp_path / "baseline")
    )
    flags = (
        "--lr 0 --max-epoch 1 --finetune-from-model",
        tmp_path / "baseline" / "checkpoint_last.pt",
    )
    assert run_training(data_bin, tmp_path / "tuned", *flags).parse_log_records("train")[0][
        "src_changed"
    ]
    assert have_equal_weights(tmp_path / "baseline", tmp_path / "tuned")


def test_save_dir_rejects_concurrent_run(data_bin, tmp_path):
    with FileLock(tmp_path / ".checkpoint_last.lock"):
        assert "Another run is training" in run_expecting_error(
            *build_train_command(data_bin, tmp_path)
        )


def test_checkpoint_rejects_different_dictionaries(data_bin, save_dir, tmp_path):
    other_data = shutil.copytree(data_bin, tmp_path / "other")
    for dictionary in other_data.glob("dict.*.txt"):
        dictionary.write_bytes(b"\n".join(reversed(dictionary.read_bytes().splitlines())))
    assert "are not the ones" in run_expecting_error(*build_train_command(other_data, save_dir))
    assert "are not the ones" in run_expecting_error(
        "fairseq-cwr translate", save_dir, "--data", other_data
    )
