import csv
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest
import sacrebleu
from sklearn.metrics import f1_score

from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.experiment.search import build_searches
from fairseq_cwr.textfile import read_lines, write_lines
from tests.support.commands import run_command, run_expecting_error
from tests.support.studies import TRAIN_FLAGS, make_corpus_config, plan_config, write_config
from tests.support.training import load_checkpoint

pytestmark = pytest.mark.e2e


def build_command(config, *options):
    return ["fairseq-cwr", "experiment", config, "--out", config.parent / "out", *options]


def list_planned_runs(config):
    return [run for search in build_searches(plan_config(config)) for run in search.iter_runs()]


def read_attempts(run):
    return list(map(json.loads, read_lines(run.directory / "attempts.jsonl")))


def assert_weights_match_uninterrupted_run(run, save_dir):
    """The oracle is the recorded command, run by fairseq-train without interruption."""
    run_command(shlex.join(read_attempts(run)[0]["command"]), "--save-dir", save_dir)
    actual = load_checkpoint(run.model_path)
    expected = load_checkpoint(save_dir / "checkpoint_best.pt")
    assert all(weight.equal(expected["model"][name]) for name, weight in actual["model"].items())
    assert "last_optimizer_state" not in actual


def test_study_handles_search_divergence_and_failure(raw_corpus, tmp_path):
    systems = {
        "broken": "--max-tokens 3",
        "cwr-l": {"rates": 0.3, "search": {"--lr": ["1e30", "0.01", "1e-9"]}},
    }
    keys = {"choose_by": "loss", "decode": "--beam 1", "baseline": "cwr-l"}
    config = write_config(
        tmp_path, make_corpus_config(raw_corpus, first=110), systems=systems, **keys
    )
    first = run_command(*build_command(config), check=False)
    assert first.returncode == 1, first.stderr
    assert first.stdout.endswith("4 runs: 1 diverged, 2 done, 1 failed.\n"), first.stdout
    broken, diverged, rejected, selected = list_planned_runs(config)
    assert selected.setting.varied["--lr"] == "0.01"
    data_bin = DataBin(selected.study.get_data_bin(selected.corpus))
    assert sum(map(len, data_bin.iter_blocks("train", "en"))) == 110

    assert_weights_match_uninterrupted_run(selected, tmp_path / "uninterrupted")
    source = (raw_corpus / "test.xx").read_bytes()
    expected_output = run_command(
        "fairseq-cwr translate --beam 1", tmp_path / "uninterrupted", stdin=source
    ).stdout
    assert selected.get_output_path("test").read_text(encoding="utf-8") == expected_output
    valid_bleu = sacrebleu.corpus_bleu(
        read_lines(selected.get_output_path("valid")), [read_lines(raw_corpus / "valid.en")]
    )
    assert selected.read_valid_scores() == {"bleu": pytest.approx(valid_bleu.score)}
    assert list(tmp_path.glob("out/runs/*/test.*")) == [selected.get_output_path("test")]
    assert set(tmp_path.glob("out/runs/*/*.pt")) == {rejected.model_path, selected.model_path}
    assert [run.save_dir.exists() for run in (diverged, rejected, selected)] == [True, False, False]
    assert read_attempts(selected)[0]["versions"]["sacrebleu"] == sacrebleu.__version__

    status = run_command(*build_command(config, "--status"), cwd=tmp_path).stdout
    assert "failed   toy, broken, seed 1\n" in status
    assert str(broken.log_file.relative_to(tmp_path)) in status

    second = run_command(*build_command(config), check=False).stdout
    assert [line for line in second.split("\n") if "started: " in line] == [f"started: {broken}"]
    del systems["broken"]
    write_config(tmp_path, make_corpus_config(raw_corpus, first=110), systems=systems, **keys)
    assert "started: " not in run_command(*build_command(config)).stdout
    attempt_counts = [len(read_attempts(run)) for run in (broken, diverged, rejected, selected)]
    assert attempt_counts == [2, 1, 1, 1]


@contextmanager
def start_runner(config):
    """Start a runner in a new process group, and kill the group on exit."""
    args = [sys.executable, "-m", "fairseq_cwr", *build_command(config)[1:]]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(args, text=True, start_new_session=True, **streams) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_study_resumes_after_kill(data_bin, tmp_path):
    keys = {"flags": f"{TRAIN_FLAGS} --max-epoch 12", "systems": ["cwr-l"], "decode": "--beam 1"}
    config = write_config(tmp_path, {"data": str(data_bin)}, **keys)
    [run] = list_planned_runs(config)
    with start_runner(config):
        wait_until((run.save_dir / "checkpoint_last.pt").exists)
    wait_until(lambda: run.get_state() == "waiting")

    with start_runner(config) as stopped_runner:
        wait_until(run.is_running)
        stopped_runner.terminate()
        assert stopped_runner.wait() == 130
        wait_until(lambda: not run.is_running())
        [message] = stopped_runner.stderr.read().splitlines()
        assert "Run the same command again to resume" in message
    assert run.get_state() == "waiting"

    with start_runner(config) as killed_runner:
        wait_until(run.is_running)
        os.killpg(killed_runner.pid, signal.SIGSTOP)
        assert "Another runner holds the lock" in run_expecting_error(*build_command(config))
        assert run_command(*build_command(config, "--status")).stdout.endswith(
            "1 run: 1 running.\n"
        )
        killed_runner.kill()
        killed_runner.wait()
        with start_runner(config) as next_runner:
            assert next_runner.stdout.readline().startswith("still running as job")
            os.killpg(killed_runner.pid, signal.SIGCONT)
            assert "started: " not in next_runner.stdout.read()
            assert next_runner.wait() == 0

    assert len(read_attempts(run)) == 2
    assert "Loaded checkpoint" in run.log_file.read_text(encoding="utf-8")
    assert [point["epoch"] for point in run.read_training().curve] == list(range(1, 13))
    assert_weights_match_uninterrupted_run(run, tmp_path / "uninterrupted")


def test_study_runs_two_ranks_on_external_data_bin(data_bin, raw_corpus, tmp_path):
    external_data_bin = tmp_path / "bin"
    external_data_bin.mkdir()
    for path in (*data_bin.glob("*.xx-en.*"), *data_bin.glob("dict.*")):
        (external_data_bin / path.name).write_bytes(path.read_bytes())
    corpus = {"data": "bin", "valid": str(raw_corpus / "valid"), "source": "en"}
    corpus["preprocessing"] = ["--sentencepiece-model", str(data_bin / "spm.model")]
    config = write_config(tmp_path, corpus, resources={"processes": 2}, decode="--beam 1")
    assert "toy (validation)" in run_command(*build_command(config)).stdout
    [run] = list_planned_runs(config)
    assert "training on 2 devices" in run.log_file.read_text(encoding="utf-8")
    assert load_checkpoint(run.model_path)["cfg"]["task"]["target_lang"] == "xx"
    assert len(read_lines(run.get_output_path("valid"))) == 13


def test_japanese_study_keeps_checkpoints_and_reports_partial_average(raw_corpus, tmp_path):
    to_kana = {code: 0x3041 + code - ord("a") for code in range(ord("a"), ord("z") + 1)}
    for split in ("train", "valid", "test"):
        write_lines(tmp_path / f"{split}.xx", read_lines(raw_corpus / f"{split}.xx"))
        lines = [line.lower().replace(" ", "") for line in read_lines(raw_corpus / f"{split}.en")]
        write_lines(tmp_path / f"{split}.ja", [line.translate(to_kana) for line in lines])
    keys = {"average": 10, "keep_checkpoints": "last", "decode": "--beam 1"}
    keys["flags"] = f"{TRAIN_FLAGS} --num-workers 1"
    config = write_config(tmp_path, make_corpus_config(tmp_path, target="ja"), **keys)
    stdout = run_command(*build_command(config)).stdout
    [run] = list_planned_runs(config)
    assert "Average of only 4 of 10 checkpoints" in stdout
    assert {path.name for path in run.save_dir.glob("checkpoint?.pt")} == {
        f"checkpoint{epoch}.pt" for epoch in range(1, 5)
    }
    references = [read_lines(tmp_path / "valid.ja")]
    expected = sacrebleu.corpus_bleu(
        read_lines(run.get_output_path("valid")), references, tokenize="char"
    )
    assert run.read_valid_scores() == {"bleu": pytest.approx(expected.score)}
    assert "tok:char" in stdout


def test_classification_study_scores_match_sklearn(raw_corpus, tmp_path):
    labels = {}
    for split in ("train", "valid", "test"):
        lines = read_lines(raw_corpus / f"{split}.en")
        labels[split] = ["future" if "will" in line else "other" for line in lines]
        with (tmp_path / f"{split}.csv").open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows(
                [("text", "label"), *zip(lines, labels[split], strict=True)]
            )
    flags = """--arch bilstm --encoder-embed-dim 8 --encoder-hidden-size 8 --optimizer adam
        --lr 0.05 --batch-size 16 --max-epoch 4 --num-workers 0 --cpu
        --best-checkpoint-metric macro_f1 --maximize-best-checkpoint-metric"""
    corpus = {"prepare": "--train train.csv --valid valid.csv --test test.csv --vocab-size 330"}
    keys = {"task": "classification", "flags": flags, "systems": ["wr"], "metrics": "macro-f1"}
    config = write_config(tmp_path, corpus, **keys)
    stdout = run_command(*build_command(config)).stdout
    [run] = list_planned_runs(config)
    score = f1_score(labels["test"], read_lines(run.get_output_path("test")), average="macro")
    assert score > 0.8
    assert f" {score:.4f}\n" in stdout.partition("Test Macro-F1")[2]
    best_logged = max(point["macro_f1"] for point in run.read_training().curve)
    assert run.read_valid_scores()["macro-f1"] == pytest.approx(best_logged, abs=1e-3)
    assert (tmp_path / "out/report/lengths.pdf").exists()
