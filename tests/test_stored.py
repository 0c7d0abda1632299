"""Backward compatibility with files that earlier releases wrote from the toy corpora."""

import shutil

import pytest

from fairseq_cwr.textfile import read_lines
from tests.support.commands import run_command
from tests.support.packed import PACKED_FLAGS
from tests.support.stored import STORED_ROOT
from tests.support.toy_language import TOY_TRAINING_FLAGS
from tests.support.training import run_training

pytestmark = pytest.mark.e2e


@pytest.fixture(params=sorted(STORED_ROOT.iterdir()), ids=lambda path: path.name)
def stored_copy(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.mark.parametrize("model", ["model/checkpoint_last.pt", "export"])
def test_stored_model_reproduces_translations(stored_copy, model):
    source = (stored_copy / "bin" / "test.zh").read_bytes()
    result = run_command("fairseq-cwr translate", model, stdin=source, cwd=stored_copy)
    assert result.stdout.splitlines() == read_lines(stored_copy / "translations.en")


def test_stored_run_resumes(stored_copy):
    result = run_training("bin", "model", TOY_TRAINING_FLAGS, "--max-epoch 61", cwd=stored_copy)
    (epoch,) = result.parse_log_records("train")
    assert epoch["epoch"] == 61
    assert float(epoch["nll_loss"]) < 1


def test_stored_classifier_reproduces_predictions(stored_copy):
    result = run_command("fairseq-cwr predict classifier --split test", cwd=stored_copy)
    assert result.stdout.splitlines() == read_lines(stored_copy / "predictions.txt")


@pytest.mark.parametrize("command", ["report study", "experiment study.yaml --out study"])
def test_stored_study_keeps_runs_and_scores(stored_copy, command):
    assert "started" not in run_command("fairseq-cwr", command, cwd=stored_copy).stdout
    expected = read_lines(stored_copy / "scores.csv")
    assert read_lines(stored_copy / "study/report/scores.csv") == expected


@pytest.mark.parametrize("model", ["model/checkpoint_last.pt", "ctranslate2"])
@pytest.mark.parametrize(
    ("source", "target", "flags"), [("zh", "en", ""), ("en", "zh", "--reverse")]
)
def test_stored_bidirectional_model_reproduces_translations(model, source, target, flags):
    if model == "ctranslate2":
        pytest.importorskip("ctranslate2")
    directory = STORED_ROOT / "format-2" / "bidirectional"
    stdin = (directory / "bin" / f"test.{source}").read_bytes()
    result = run_command("fairseq-cwr translate --cpu", model, flags, stdin=stdin, cwd=directory)
    assert result.stdout.splitlines() == read_lines(directory / f"translations.{target}")


def test_stored_packed_run_resumes(tmp_path):
    directory = shutil.copytree(STORED_ROOT / "format-2" / "bidirectional", tmp_path / "stored")
    flags = f"{PACKED_FLAGS} --store-ema --bidirectional-updates 1000 --max-epoch 61"
    result = run_training("bin", "model", TOY_TRAINING_FLAGS, flags, cwd=directory)
    (epoch,) = result.parse_log_records("train")
    assert epoch["epoch"] == 61
    assert float(epoch["nll_loss"]) < 1
