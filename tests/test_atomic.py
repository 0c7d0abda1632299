import os
import signal
from functools import partial

import pytest

from fairseq_cwr.atomic import replace_directory, write_atomically
from tests.support.commands import run_command


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def send_signal_during_training(signal_number):
    import sentencepiece

    train = sentencepiece.SentencePieceTrainer.train

    def send_and_train(**options):
        os.kill(os.getpid(), signal_number)
        train(**options)

    sentencepiece.SentencePieceTrainer.train = send_and_train


def run_prepare(raw_corpus, directory, signal_number=None):
    splits = "--train", raw_corpus / "train", "--valid", raw_corpus / "valid"
    setup = signal_number and partial(send_signal_during_training, signal_number)
    command = "fairseq-cwr prepare -s xx -t en --vocab-size 350 --out bin"
    return run_command(command, *splits, cwd=directory, check=False, setup=setup).returncode


@pytest.mark.e2e
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_terminated_prepare_leaves_no_files(raw_corpus, tmp_path, signal_number):
    assert run_prepare(raw_corpus, tmp_path, signal_number) == 128 + signal_number
    assert list_names(tmp_path) == []


@pytest.mark.e2e
def test_rerun_deletes_temp_files_of_killed_prepare(raw_corpus, tmp_path):
    assert run_prepare(raw_corpus, tmp_path, signal.SIGKILL) == -signal.SIGKILL
    assert len(list_names(tmp_path)) == 1
    assert run_prepare(raw_corpus, tmp_path) == 0
    assert list_names(tmp_path) == ["bin"]


def test_write_atomically_keeps_files_of_concurrent_writer(tmp_path):
    with write_atomically(tmp_path / "a[1]") as first:
        first.write_text("first")
        with write_atomically(tmp_path / "a[1]") as second:
            second.write_text("second")
    assert (tmp_path / "a[1]").read_text() == "first"
    assert list_names(tmp_path) == ["a[1]"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_replace_directory_deletes_old_contents_last(tmp_path):
    for name in ("old", "new"):
        with replace_directory(tmp_path / "text") as directory:
            (directory / name).touch()
            assert (tmp_path / "text/old").exists() == (name == "new")
    assert list_names(tmp_path / "text") == ["new"]
    assert list_names(tmp_path) == ["text"]
