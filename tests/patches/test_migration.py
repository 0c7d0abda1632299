"""A checkpoint that release 0.1.0 wrote with the official fairseq 0.12.2, on Python 3.10."""

import shutil

import pytest

from fairseq_cwr.textfile import read_lines
from tests.support.commands import run_command
from tests.support.stored import OFFICIAL_CHECKPOINT, STORED_DIRECTORY
from tests.support.training import load_checkpoint, run_training

pytestmark = pytest.mark.e2e


def test_official_checkpoint_reproduces_translations():
    source = (STORED_DIRECTORY / "bin" / "test.zh").read_bytes()
    result = run_command(
        "fairseq-cwr translate",
        OFFICIAL_CHECKPOINT,
        "--data",
        STORED_DIRECTORY / "bin",
        stdin=source,
    )
    assert result.stdout.splitlines() == read_lines(
        OFFICIAL_CHECKPOINT.with_name("translations.en")
    )


def test_official_checkpoint_resumes_with_its_optimizer_state(tmp_path):
    shutil.copy(OFFICIAL_CHECKPOINT, tmp_path)
    flags = """--dropout 0 --perturb-rate 0.02 --encoder-normalize-before --decoder-normalize-before
        --max-epoch 26"""
    (epoch,) = run_training(STORED_DIRECTORY / "bin", tmp_path, flags).parse_log_records("train")
    assert epoch["epoch"] == 26
    assert float(epoch["nll_loss"]) < 0.7
    moments = load_checkpoint(tmp_path / "checkpoint_last.pt")["last_optimizer_state"][
        "state"
    ].values()
    assert {moment["step"] for moment in moments} == {int(epoch["num_updates"])}
