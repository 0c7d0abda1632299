"""`fairseq-cwr train`, end to end."""

import json
import os
import shutil
import signal
import time
from functools import partial
from html import escape

import pytest
import sacrebleu

from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.synthetic import generate_pairs
from fairseq_cwr.textfile import read_lines, write_lines
from tests.support.commands import run_command, run_expecting_error
from tests.support.training import have_equal_weights, load_checkpoint

pytestmark = pytest.mark.e2e

PAIRS = generate_pairs(260)
TEST_PAIRS = [*PAIRS[200:205], ("<b>dali</b>", "<script>alert(1)</script> & co")]
# The length limit keeps the translations of an untrained model short.
RUN_FLAGS = "--max-tokens 256 --save-interval-updates 10 --max-target-positions 48"
TINY_FLAGS = f"""--size small -- {RUN_FLAGS} --max-update 40 --encoder-layers 1 --decoder-layers 1
    --encoder-embed-dim 16 --decoder-embed-dim 16
    --encoder-ffn-embed-dim 16 --decoder-ffn-embed-dim 16"""
TRAIN = "fairseq-cwr train corpus.tsv -s xx -t en --test test.tsv --vocab-size 400 --out run"


def write_tsv(path, pairs):
    write_lines(path, map("\t".join, pairs))


def write_inputs(directory):
    write_tsv(directory / "corpus.tsv", PAIRS[:200])
    write_tsv(directory / "test.tsv", TEST_PAIRS)
    return directory


@pytest.fixture
def work_directory(tmp_path):
    return write_inputs(tmp_path)


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    """The directory and the output of an uninterrupted run with a baseline."""
    directory = write_inputs(tmp_path_factory.mktemp("train"))
    return directory / "run", run_command(TRAIN, "--baseline", TINY_FLAGS, cwd=directory).stdout


def kill_at_progress(stage, count):
    """Make the command kill itself when `stage` reports `count`. Pass it as `setup`."""
    from fairseq_cwr.cli.progress import TerminalListener

    def show_progress(_, progress):
        if progress.stage == stage and progress.completed_count >= count:
            os.kill(os.getpid(), signal.SIGKILL)

    TerminalListener.show_progress = show_progress


def run_until_killed(*args, stage, count, cwd, setup=kill_at_progress):
    result = run_command(*args, cwd=cwd, check=False, setup=partial(setup, stage, count))
    assert result.returncode == -signal.SIGKILL, result.stderr


def test_scores_are_those_of_exported_models(finished_run):
    run, output = finished_run
    sources, references = zip(*TEST_PAIRS, strict=True)
    systems = json.loads((run / "scores.json").read_text())["systems"]
    for directory, system in zip((run / "baseline", run), systems, strict=True):
        result = run_command("fairseq-cwr translate", directory, stdin="\n".join(sources))
        hypotheses = result.stdout.splitlines()
        assert hypotheses == read_lines(directory / "translation.en")
        expected = sacrebleu.corpus_chrf(hypotheses, [references]).score
        assert system["chrf"]["score"] == pytest.approx(expected)
        assert f"{expected:.2f}" in output


def test_only_model_has_recipe(finished_run):
    run, _ = finished_run
    assert '"train_divergence"' in (run / "train.log").read_text()
    baseline_log = (run / "baseline" / "train.log").read_text()
    assert '"train_loss"' in baseline_log
    assert '"train_divergence"' not in baseline_log


def test_report_has_curves_and_escaped_samples(finished_run):
    page = (finished_run[0] / "report.html").read_text(encoding="utf-8")
    assert "data:image/svg+xml" in page
    assert escape(TEST_PAIRS[-1][1]) in page
    assert "<script" not in page


def test_printed_baseline_command_reproduces_weights(finished_run, tmp_path):
    run, output = finished_run
    _, command = (line for line in output.split("\n") if line.startswith("fairseq-train"))
    run_command(command, "--save-dir", tmp_path, cwd=run.parent)
    assert have_equal_weights(tmp_path, run / "baseline" / "checkpoints")


def test_killed_run_resumes_to_same_result(finished_run, work_directory):
    command, run = (TRAIN, "--baseline", TINY_FLAGS), work_directory / "run"
    for stage, count in ("model", 25), ("test set", 0), ("baseline", 15):
        run_until_killed(*command, stage=stage, count=count, cwd=work_directory)
    assert "Resuming after update 10" in run_command(*command, cwd=work_directory).stdout
    for name in "checkpoints", "baseline/checkpoints":
        assert have_equal_weights(run / name, finished_run[0] / name)
    assert (run / "scores.json").read_text() == (finished_run[0] / "scores.json").read_text()


def test_changed_input_is_rejected(finished_run, tmp_path):
    directory = shutil.copytree(finished_run[0].parent, tmp_path / "copy")
    error = run_expecting_error(TRAIN, TINY_FLAGS, "--lr 0.1", cwd=directory)
    assert "--lr after -- was not set and is now 0.1" in error
    write_tsv(directory / "corpus.tsv", PAIRS[1:200])
    assert "the corpus was a file with" in run_expecting_error(TRAIN, TINY_FLAGS, cwd=directory)


def test_foreign_output_directory_is_untouched(work_directory):
    names = sorted(work_directory.iterdir())
    assert "neither empty nor a run" in run_expecting_error(TRAIN, "--out .", cwd=work_directory)
    assert sorted(work_directory.iterdir()) == names


def test_mistyped_flag_can_be_corrected_and_long_lines_pass(work_directory):
    valid_pair, test_pair = ([" ".join([text] * 150) for text in pair] for pair in PAIRS[210:212])
    write_tsv(work_directory / "valid.tsv", [*PAIRS[220:225], valid_pair])
    write_tsv(work_directory / "test.tsv", [*TEST_PAIRS, test_pair])
    command = TRAIN, "--valid valid.tsv", TINY_FLAGS, "--max-update 2"
    assert "--droput" in run_expecting_error(*command, "--droput 0", cwd=work_directory)
    run_command(*command, "--dropout 0", cwd=work_directory)
    assert len(read_lines(work_directory / "run" / "translation.en")) == len(TEST_PAIRS) + 1


def simulate_slowdown(stage=None, count=None):
    """Replace the clock by one that only updates advance, and four times as far from update 30."""
    from fairseq_cwr.autotrain import machine
    from fairseq_cwr.cli.progress import TerminalListener

    if stage:
        kill_at_progress(stage, count)
    show_progress, clock = TerminalListener.show_progress, [0.0]

    def advance_clock(listener, progress):
        clock[0] += (progress.stage == "model") * (1 if progress.completed_count < 30 else 4)
        show_progress(listener, progress)

    machine._measure_flops = lambda: machine._REFERENCE_FLOPS
    time.monotonic, TerminalListener.show_progress = lambda: clock[0], advance_clock


def test_time_limit_completes_reproducible_schedule(work_directory, tmp_path):
    run, flags = work_directory / "run", (TINY_FLAGS, "--max-update 300 --warmup-updates 10")
    killed_command = TRAIN, "--max-minutes 3", *flags
    run_until_killed(
        *killed_command, stage="model", count=45, cwd=work_directory, setup=simulate_slowdown
    )
    result = run_command(
        TRAIN, "--max-minutes 2", *flags, cwd=work_directory, setup=simulate_slowdown
    )
    assert "too short" not in result.stderr
    state = load_checkpoint(run / "checkpoints" / "checkpoint_last.pt")
    assert 55 < state["optimizer_history"][-1]["num_updates"] <= 70
    assert state["last_optimizer_state"]["param_groups"][0]["lr"] == 0
    commands = read_lines(run / "command.sh")
    assert len(commands) > 1
    for command in commands:
        run_command(command, "--save-dir", tmp_path / "reproduced", cwd=work_directory)
    assert have_equal_weights(tmp_path / "reproduced", run / "checkpoints")


def test_monolingual_text_is_trained_on_without_test_lines(work_directory):
    lines = [target for _, target in PAIRS[230:]] + [" ".join(["the"] * 300)]
    write_lines(work_directory / "text.en", [*lines, "", TEST_PAIRS[0][1].upper()])
    command = TRAIN, "--monolingual text.en", TINY_FLAGS, "--max-update 100 --lr 0.02"
    run_until_killed(*command, stage="back-translation", count=0, cwd=work_directory)
    # The translator's warning would give the long line's number within a chunk.
    assert "split between words" not in run_command(*command, cwd=work_directory).stderr
    run = work_directory / "run"
    data = DataBin(run / "backtranslation" / "data")
    targets = {
        "".join(data.pieces["en"][token] for token in ids[:-1]).replace("▁", " ").strip()
        for block in data.iter_blocks("train1", "en")
        for ids in block.tolist()
    }
    assert targets
    assert targets <= set(lines)
    log = (run / "train.log").read_text()
    assert "train1 xx-en" in log
    assert "loading pretrained model from run/backtranslation/model" in log


def test_init_continues_from_model_and_vocabulary(finished_run, tmp_path):
    write_tsv(tmp_path / "new.tsv", PAIRS[206:])
    command = "fairseq-cwr train new.tsv --out run --init", finished_run[0]
    assert "has the languages xx and en" in run_expecting_error(
        *command, "-s de -t en", cwd=tmp_path
    )
    run_command(*command, "-s xx -t en -- --max-update 2 --lr 1e-6", cwd=tmp_path)
    initial, tuned = (
        load_checkpoint(run / "model" / "model.pt")["model"]
        for run in (finished_run[0], tmp_path / "run")
    )
    name = "encoder.embed_tokens.weight"
    assert 0 < (initial[name] - tuned[name]).abs().max() < 1e-4
    assert read_lines(tmp_path / "run/data/dict.en.txt") == read_lines(
        finished_run[0] / "data/dict.en.txt"
    )
