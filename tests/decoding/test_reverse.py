"""`translate --reverse`."""

import shutil

import pytest

from tests.decoding.translation_runs import (
    CHINESE,
    ENGLISH,
    MIN_MATCH_COUNT,
    count_matches,
    translate_lines,
)
from tests.support.commands import run_command, run_expecting_error

pytestmark = pytest.mark.e2e


def test_bidirectional_checkpoint_translates_both_directions(bidirectional_run):
    checkpoint = bidirectional_run / "400.pt"
    assert count_matches(translate_lines(checkpoint, CHINESE), ENGLISH) >= MIN_MATCH_COUNT
    *lines, joined = translate_lines(checkpoint, [*ENGLISH, " ".join(ENGLISH[:5])], "--reverse")
    assert count_matches(lines, CHINESE) >= MIN_MATCH_COUNT
    assert joined == "".join(lines[:5])


def test_export_is_bidirectional_only_if_all_checkpoints_are(bidirectional_run, tmp_path):
    for name, checkpoints in {"both": ("399.pt", "400.pt"), "mixed": ("400.pt", "401.pt")}.items():
        paths = [bidirectional_run / checkpoint for checkpoint in checkpoints]
        run_command("fairseq-cwr export", *paths, "--out", tmp_path / name)
    run_command("fairseq-cwr export both --out again", cwd=tmp_path)
    assert (
        count_matches(translate_lines(tmp_path / "again", ENGLISH, "--reverse"), CHINESE)
        >= MIN_MATCH_COUNT
    )
    message = run_expecting_error("fairseq-cwr translate --reverse", tmp_path / "mixed")
    assert "was exported from a checkpoint that is not bidirectional" in message


def test_reverse_uses_preprocessing_flags_without_record(bidirectional_run, tmp_path):
    data = shutil.copytree(bidirectional_run.parent / "bin", tmp_path / "bin")
    (data / "preprocessing.json").unlink()
    checkpoint = bidirectional_run / "400.pt"
    flags = "--data", data, "--pretokenizer jieba --sentencepiece-model", data / "spm.model"
    run_command("fairseq-cwr export", checkpoint, *flags, "--out", tmp_path / "export")
    expected = translate_lines(checkpoint, ENGLISH, "--reverse")
    assert translate_lines(checkpoint, ENGLISH, "--reverse", *flags) == expected
    assert translate_lines(tmp_path / "export", ENGLISH, "--reverse") == expected


def test_reverse_rejects_forward_only_checkpoints(bidirectional_run, trained_model):
    message = run_expecting_error("fairseq-cwr translate --reverse", bidirectional_run / "401.pt")
    assert "--reverse needs a bidirectional model" in message
    assert "has 401 updates, and trained only forward after 400" in message
    message = run_expecting_error("fairseq-cwr translate --reverse", trained_model)
    assert "was trained without --bidirectional-updates" in message
