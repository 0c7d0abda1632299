"""fairseq's commands with no plugin flag, on splits whose sizes 8 does not divide."""

import os
import re
import shutil
from importlib.metadata import version

import pytest
import torch

from fairseq_cwr.location import PACKAGE_DIRECTORY
from fairseq_cwr.textfile import read_lines
from tests.support.commands import run_command, run_expecting_error
from tests.support.training import (
    build_train_command,
    have_equal_weights,
    run_training,
    write_hydra_config,
)

pytestmark = pytest.mark.e2e


class DirectoryMaker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture(scope="module")
def data(raw_corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stock") / "bin"
    prefixes = [f"--{split}pref={raw_corpus / split}" for split in ("train", "valid", "test")]
    run_command(
        "fairseq-preprocess -s xx -t en --joined-dictionary --workers 2",
        *prefixes,
        "--destdir",
        directory,
    )
    return directory


@pytest.fixture(scope="module")
def training_result(data):
    return run_training(data, data.parent / "model", "--max-epoch 3", task="translation")


@pytest.fixture
def checkpoint(data, training_result):
    return data.parent / "model" / "checkpoint_last.pt"


def get_hypothesis_ids(output):
    return sorted(map(int, re.findall(r"^H-(\d+)\t", output, re.MULTILINE)))


def test_train_uses_every_sentence(training_result):
    epoch, validation = (
        training_result.parse_log_records("train")[0],
        training_result.parse_log_records("valid")[0],
    )
    assert round(float(epoch["bsz"]) * int(epoch["num_updates"])) == 125
    assert float(validation["bsz"]) == 13 / 2  # Batches of 8 and 5.


def test_train_resumes_exactly_within_later_epoch(data, training_result, tmp_path):
    within_second_epoch = int(training_result.parse_log_records("train")[0]["num_updates"]) + 2
    for limit in (f"--max-update {within_second_epoch}", "--max-epoch 3"):
        run_training(data, tmp_path, limit, task="translation")
    assert have_equal_weights(tmp_path, data.parent / "model")


def test_generate_translates_every_line(data, checkpoint):
    output = run_command("fairseq-generate", data, "--max-len-b 5 --path", checkpoint).stdout
    assert get_hypothesis_ids(output) == list(range(21))
    assert "BLEU4" in output


def test_interactive_translates_every_line(data, checkpoint, raw_corpus):
    flags = "--max-len-b 5 --buffer-size 21 --batch-size 16 --path"
    text = (raw_corpus / "test.xx").read_bytes()
    output = run_command("fairseq-interactive", data, flags, checkpoint, stdin=text).stdout
    assert get_hypothesis_ids(output) == list(range(21))


def test_from_pretrained_translates_every_line(data, checkpoint, raw_corpus):
    from fairseq.models.transformer import TransformerModel

    model = TransformerModel.from_pretrained(str(checkpoint.parent), checkpoint.name, str(data))
    assert len(model.translate(read_lines(raw_corpus / "test.xx"), max_len_b=5)) == 21


def test_hydra_train_trains_and_resumes(data, tmp_path):
    write_hydra_config(tmp_path, {"_name": "translation", "data": str(data)})
    for epoch in (1, 2):
        flags = f"--config-name run optimization.max_epoch={epoch}"
        output = run_command("fairseq-hydra-train --config-dir", tmp_path, flags).stdout
        assert re.findall(r"begin training epoch (\d+)", output) == [str(epoch)]


def test_checkpoint_with_executable_pickle_is_not_executed(data, checkpoint, tmp_path):
    state = {**torch.load(checkpoint, weights_only=False), "x": DirectoryMaker(tmp_path / "marker")}
    torch.save(state, tmp_path / "unsafe.pt")
    result = run_command("fairseq-generate", data, "--path", tmp_path / "unsafe.pt", check=False)
    assert "Weights only load failed" in result.stderr
    assert not (tmp_path / "marker").exists()


def test_user_dir_accepts_identical_copy_and_rejects_modified_one(data, tmp_path):
    copy = shutil.copytree(PACKAGE_DIRECTORY, tmp_path / PACKAGE_DIRECTORY.name)
    command = build_train_command(data, tmp_path / "model", "--help --user-dir", copy)
    assert "--consistency-weight" in run_command(*command).stdout
    (copy / "errors.py").write_text("")
    assert "differs from the installed plugin" in run_expecting_error(*command)


def test_version_names_package_torch_and_fairseq():
    import fairseq

    assert run_command("fairseq-cwr --version").stdout.splitlines() == [
        f"fairseq_cwr {version('fairseq_cwr')}",
        f"torch {version('torch')}",
        f"fairseq-fixed {fairseq.__version__}",
    ]
