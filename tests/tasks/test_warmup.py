"""The warning for a run that ends inside its warm-up."""

import re

import pytest

from tests.support.training import run_training

pytestmark = pytest.mark.e2e

SCHEDULER_FLAGS = "--lr-scheduler inverse_sqrt --disable-validation --no-save"


@pytest.mark.parametrize(
    "flags",
    [
        "--max-update 3",
        "--update-freq 2",
        "--packed --packed-no-compile",
        "--bidirectional-updates 5",
    ],
)
def test_warning_predicts_final_update(data_bin, tmp_path, flags):
    result = run_training(data_bin, tmp_path, SCHEDULER_FLAGS, "--warmup-updates 4000", flags)
    (estimate,) = re.findall(r"after about (\d+) updates, within --warmup", result.stdout)
    actual = int(result.parse_log_records("train")[-1]["num_updates"])
    assert int(estimate) == pytest.approx(actual, rel=0.15)


def test_longer_run_has_no_warning(data_bin, tmp_path):
    result = run_training(data_bin, tmp_path, SCHEDULER_FLAGS, "--warmup-updates 5")
    assert "within --warmup" not in result.stdout + result.stderr
