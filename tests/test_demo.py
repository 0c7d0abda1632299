import shutil

import pytest

from fairseq_cwr.demo.arguments import build_corpus_args
from fairseq_cwr.textfile import read_lines, write_lines
from tests.support.commands import run_command, run_expecting_error


@pytest.mark.e2e
def test_demo_trains_on_given_splits(raw_corpus, tmp_path):
    output = run_command(
        "fairseq-cwr demo --updates 3 --vocab-size 400 --data", raw_corpus, "--out", tmp_path
    ).stdout
    assert all(text in output for text in ("$ fairseq-cwr train", "BLEU", "--max-update 3"))
    (run_directory,) = tmp_path.glob("*/run")
    assert read_lines(run_directory / "data" / "test.en") == read_lines(raw_corpus / "test.en")
    assert len(read_lines(run_directory / "translation.en")) == 21


@pytest.mark.e2e
def test_demo_rejects_directory_without_parallel_text(tmp_path):
    assert "Expected files in two languages" in run_expecting_error(
        "fairseq-cwr demo --data", tmp_path
    )


@pytest.mark.e2e
def test_demo_rejects_misaligned_text(raw_corpus, tmp_path):
    shutil.copy(raw_corpus / "train.xx", tmp_path)
    write_lines(tmp_path / "train.en", [*read_lines(raw_corpus / "train.en")[1:], ""])
    assert "--allow-misaligned" in run_expecting_error("fairseq-cwr demo --data", tmp_path)


def test_demo_detects_languages_of_prefix(tmp_path):
    for language in ("en", "xx"):
        (tmp_path / f"talks.{language}").touch()
    prefix = tmp_path / "talks"
    assert build_corpus_args(prefix, None) == [str(prefix), "-s", "xx", "-t", "en"]
