"""Chained methods, target segmentation, noise on both views, and schedules."""

import numpy as np
import pytest

from fairseq_cwr import InputError, Perturber
from fairseq_cwr.cli import main
from fairseq_cwr.tasks.schedule import Schedule
from tests.support.commands import run_command, run_expecting_error
from tests.support.in_process import collect_sentences, iterate_epochs, setup_task
from tests.support.training import build_train_command, have_equal_weights, run_training

DECODER_INPUT = "prev_output_tokens"


def read_epochs(data, flags, epoch_count=1):
    task = setup_task(data, flags)[0]
    return task, list(iterate_epochs(task, epoch_count, max_tokens=400))


def spell_sentences(task, sentences):
    """Return each sentence's text, which a resegmentation must preserve."""
    pieces = task.source_dictionary.symbols
    return {
        index: " ".join(pieces[i] for i in ids).replace("@@ ", "")
        if "@@" in "".join(pieces)
        else "".join(pieces[i] for i in ids)
        for index, ids in sentences.items()
    }


def measure_equal_fraction(first, second):
    return np.mean([first[index] == second[index] for index in first])


def test_chain_replaces_tokens_of_sampled_segmentation(data_bin):
    task, (sampled,) = read_epochs(data_bin, "--perturb-method sr --perturb-alpha 0.1")
    _, (chained,) = read_epochs(data_bin, "--perturb-method sr+wr --perturb-alpha 0.1")
    perturber = Perturber("wr", task.build_vocabulary("src_tokens"))
    expected = {
        index: perturber(np.array([ids]), epoch=1, sentence_ids=[index])[0].tolist()
        for index, ids in collect_sentences(sampled).items()
    }
    assert collect_sentences(chained) == expected != collect_sentences(sampled)


@pytest.mark.parametrize(
    ("data_fixture", "flags"),
    [
        ("data_bin", "sr --perturb-alpha 0.1 --perturb-target-alpha 0.1"),
        (
            "bpe_data_bin",
            "bpe-dropout --perturb-merge-dropout 0.4 --perturb-target-merge-dropout 0.3",
        ),
    ],
)
def test_sampled_source_and_target_spell_clean_text(request, data_fixture, flags):
    data = request.getfixturevalue(data_fixture)
    task, (clean,) = read_epochs(data, "--perturb-method none")
    _, epochs = read_epochs(data, f"--perturb-method {flags}", 2)
    for view, name in ("noisy", "src_tokens"), ("net_input", DECODER_INPUT):
        expected = collect_sentences(clean, "net_input", name)
        first, second = (collect_sentences(batches, view, name) for batches in epochs)
        assert spell_sentences(task, first) == spell_sentences(task, expected)
        assert measure_equal_fraction(first, expected) < 0.5
        assert measure_equal_fraction(first, second) < 0.5
    for batch in epochs[0]:
        assert batch["target"].numel() <= 400
        for labels, inputs in zip(batch["target"], batch["net_input"][DECODER_INPUT], strict=True):
            assert [2, *labels[labels != 1][:-1]] == inputs[inputs != 1].tolist()


def test_typos_change_noisy_source_only_and_are_independent_of_alpha(data_bin):
    task, (clean,) = read_epochs(data_bin, "--perturb-method none")
    flags = "--perturb-method typo --perturb-typo-rate 0.3"
    _, (best,) = read_epochs(data_bin, flags)
    _, (sampled,) = read_epochs(data_bin, f"{flags} --perturb-typo-alpha 0.1")
    for name in "src_tokens", DECODER_INPUT:
        expected = collect_sentences(clean, "net_input", name)
        assert collect_sentences(sampled, "net_input", name) == expected
    assert all(DECODER_INPUT not in batch["noisy"] for batch in sampled)
    texts = spell_sentences(task, collect_sentences(best))
    clean_texts = spell_sentences(task, collect_sentences(clean, "net_input"))
    assert measure_equal_fraction(texts, clean_texts) < 0.4
    assert spell_sentences(task, collect_sentences(sampled)) == texts
    assert collect_sentences(sampled) != collect_sentences(best)


@pytest.mark.parametrize("method", ["wr", "sr --perturb-alpha 0.1"])
def test_both_views_get_independent_noise(data_bin, method):
    flags = f"--perturb-method {method} --consistency-weight 1"
    _, (one_view,) = read_epochs(data_bin, flags)
    _, (batches,) = read_epochs(data_bin, f"{flags} --perturb-both-views")
    first = collect_sentences([batch | batch["first_view"] for batch in batches])
    assert collect_sentences(batches) == collect_sentences(one_view)
    assert measure_equal_fraction(first, collect_sentences(batches)) < 0.2
    assert measure_equal_fraction(first, collect_sentences(batches, "net_input")) < 0.3


def test_schedule_scales_selection_rate(data_bin):
    flags = "--perturb-method wr --perturb-rate"
    _, scheduled = read_epochs(data_bin, f"{flags} 0.4 --perturb-schedule 1:0,3:1", 4)
    assert collect_sentences(scheduled[0]) == collect_sentences(scheduled[0], "net_input")
    for epoch, rate in (2, 0.2), (4, 0.4):
        _, constant = read_epochs(data_bin, f"{flags} {rate}", epoch)
        assert collect_sentences(scheduled[epoch - 1]) == collect_sentences(constant[-1])


def test_schedule_scales_fraction_of_resegmented_sentences(data_bin):
    flags = "--perturb-method sr --perturb-alpha 0.01"
    _, scheduled = read_epochs(data_bin, f"{flags} --perturb-schedule 1:1,3:0", 3)
    _, constant = read_epochs(data_bin, flags, 3)
    for actual, sampled, factor in zip(scheduled, constant, (1, 0.5, 0), strict=True):
        clean, sentences = collect_sentences(actual, "net_input"), collect_sentences(actual)
        sampled_fraction = measure_equal_fraction(sentences, collect_sentences(sampled))
        assert sampled_fraction == pytest.approx(factor, abs=0.12)
        assert measure_equal_fraction(sentences, clean) == pytest.approx(1 - factor, abs=0.12)


@pytest.mark.parametrize("text", ["1", "0:1", "2:0,2:1", "1:2", "1:nan", "a:1", "1:0,", "1:0:1"])
def test_schedule_rejects_invalid_text(text):
    with pytest.raises(InputError, match="--flag must list EPOCH:FACTOR"):
        Schedule.parse(text, "--flag")


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("scheduled_flags", "constant_flags"),
    [
        ("--consistency-weight 2 --consistency-schedule 1:0.5,2:1", "--consistency-weight 1"),
        (
            "--embed-noise rpn --perturb-schedule 1:0.5,2:1",
            "--embed-noise rpn --embed-noise-rate 0.15",
        ),
    ],
)
def test_scheduled_run_equals_constant_run_until_factor_changes(
    data_bin, tmp_path, scheduled_flags, constant_flags
):
    for epoch_count in 1, 2:
        for name, flags in ("scheduled", scheduled_flags), ("constant", constant_flags):
            run_training(data_bin, tmp_path / name, flags, f"--max-epoch {epoch_count}")
        is_equal = have_equal_weights(tmp_path / "scheduled", tmp_path / "constant")
        assert is_equal == (epoch_count == 1)


@pytest.mark.e2e
def test_composed_run_resumes_exactly_with_loader_worker(bpe_data_bin, tmp_path):
    flags = """--perturb-method bpe-dropout+cwr-l --perturb-target-merge-dropout 0.1
        --consistency-weight 1 --perturb-both-views --perturb-schedule 1:1,2:0.5
        --embed-noise sapn"""
    run_training(bpe_data_bin, tmp_path / "uninterrupted", flags)
    for limit_flags in "--max-update 3", "":
        run_training(bpe_data_bin, tmp_path / "resumed", flags, limit_flags, "--num-workers 1")
    assert have_equal_weights(tmp_path / "uninterrupted", tmp_path / "resumed")


@pytest.mark.e2e
def test_preview_shows_bpe_dropout_of_training(bpe_data_bin):
    task, (batches,) = read_epochs(bpe_data_bin, "--perturb-method bpe-dropout")
    output = run_command("fairseq-cwr preview", bpe_data_bin, "--lines 1").stdout
    (line,) = [line for line in output.splitlines() if line.startswith("  bpe-dropout")]
    expected = [task.source_dictionary[i] for i in collect_sentences(batches)[0][:-1]]
    assert [piece.strip("[]") for piece in line.split()[1:]] == expected


@pytest.mark.parametrize(
    ("data_fixture", "flags"),
    [
        ("bpe_data_bin", "bpe-dropout"),
        ("bpe_data_bin", "bpe-dropout+wr --perturb-merge-dropout 0.4"),
        ("data_bin", "sr+cwr-l --perturb-alpha 0.1 --perturb-rate 0.4"),
        ("data_bin", "sr+lm"),
        ("data_bin", "typo+utr --perturb-typo-rate 0.5 --perturb-typo-alpha 0.1"),
    ],
)
def test_preview_shows_tokens_of_training(request, capsys, data_fixture, flags):
    data = request.getfixturevalue(data_fixture)
    task, (batches,) = read_epochs(data, f"--perturb-method {flags}")
    sentences = collect_sentences(batches)
    expected = [[task.source_dictionary[i] for i in sentences[index][:-1]] for index in range(20)]
    capsys.readouterr()
    args = "--lines", *map(str, range(1, 21)), "--perturb-method", *flags.split()
    assert main(["preview", str(data), *args]) == 0
    rows = [line.split()[1:] for line in capsys.readouterr().out.splitlines()[2::3]]
    assert [[piece.strip("[]") for piece in row] for row in rows] == expected


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--perturb-method cwr-l+sr", "a chain is sr, bpe-dropout or typo, then +, then"),
        ("--perturb-method bpe-dropout", "pass it with --perturb-bpe-codes"),
        ("--perturb-target-alpha 0.5", "--perturb-target-alpha needs --perturb-method sr"),
        ("--perturb-both-views", "--perturb-both-views needs a --consistency-weight"),
        ("--consistency-schedule 1:0", "--consistency-schedule needs a --consistency-weight"),
        ("--perturb-method none --perturb-schedule 1:0", "--perturb-schedule needs"),
    ],
)
def test_invalid_composition_is_rejected(data_bin, tmp_path, flags, expected):
    assert expected in run_expecting_error(*build_train_command(data_bin, tmp_path, flags))
