"""`--bidirectional-updates`."""

import numpy as np
import pytest

from fairseq_cwr.textfile import read_lines, write_lines
from tests.support.commands import run_command, run_expecting_error
from tests.support.in_process import collect_sentences, iterate_epochs, setup_task
from tests.support.training import (
    LSTM_FLAGS,
    TRANSFORMER_FLAGS,
    build_train_command,
    have_equal_weights,
    run_training,
)

PAIR_COUNT = 125


def collect_pairs(task):
    """Map each pair's index to its source, decoder input and labels."""
    (batches,) = iterate_epochs(task, 1)
    batches = [batch | {"labels": batch} for batch in batches]
    columns = [
        collect_sentences(batches, view, name)
        for view, name in [
            ("net_input", "src_tokens"),
            ("net_input", "prev_output_tokens"),
            ("labels", "target"),
        ]
    ]
    return {index: [column[index] for column in columns] for index in columns[0]}


def test_bidirectional_epoch_holds_fairseq_pairs_of_both_directions(data_bin):
    forward, backward = (
        collect_pairs(setup_task(data_bin, f"--perturb-method none {languages}")[0])
        for languages in ("-s xx -t en", "-s en -t xx")
    )
    task = setup_task(data_bin, "--perturb-method none --bidirectional-updates 1")[0]
    reversed_pairs = {index + PAIR_COUNT: pair for index, pair in backward.items()}
    assert collect_pairs(task) == forward | reversed_pairs
    task.set_bidirectional(False)
    assert collect_pairs(task) == forward


def test_reversed_pairs_draw_replacements_from_their_own_language(data_bin):
    flags = "--perturb-method lm --perturb-rate 1 --bidirectional-updates 1"
    (batches,) = iterate_epochs(setup_task(data_bin, flags)[0], 1)
    pieces = {}
    for view in "net_input", "noisy":
        sentences = collect_sentences(batches, view)
        for direction in 0, 1:
            rows = [ids for index, ids in sentences.items() if index // PAIR_COUNT == direction]
            pieces[view, direction] = set(np.concatenate(rows))
    assert pieces["noisy", 0] <= pieces["net_input", 0]
    assert pieces["noisy", 1] <= pieces["net_input", 1]
    assert not pieces["noisy", 1] <= pieces["net_input", 0]


@pytest.mark.e2e
@pytest.mark.parametrize("model", [TRANSFORMER_FLAGS, LSTM_FLAGS])
def test_training_switches_direction_at_update_and_resumes_exactly(data_bin, tmp_path, model):
    # 25 batches of both directions or 13 forward ones make an epoch, in updates of two batches.
    flags = """--bidirectional-updates 16 --batch-size 10 --max-tokens 2000 --update-freq 2
        --required-batch-size-multiple 1 --max-epoch 3"""
    result = run_training(data_bin, tmp_path / "uninterrupted", flags, model=model)
    records = result.parse_log_records("train")
    assert [int(record["num_updates"]) for record in records] == [13, 16, 23]
    assert float(records[0]["bsz"]) * 13 == pytest.approx(2 * PAIR_COUNT, abs=1)
    assert float(records[2]["bsz"]) * 7 == pytest.approx(PAIR_COUNT, abs=1)
    for limit_flags in "--max-update 14", "--max-update 16", "--max-update 18", "":
        run_training(data_bin, tmp_path / "resumed", flags, limit_flags, model=model)
    assert have_equal_weights(tmp_path / "uninterrupted", tmp_path / "resumed")


@pytest.mark.e2e
def test_bidirectional_training_rejects_separate_dictionaries(raw_corpus, tmp_path):
    for language in "xx", "en":
        write_lines(tmp_path / f"text.{language}", read_lines(raw_corpus / f"valid.{language}"))
    command = "fairseq-preprocess -s xx -t en --trainpref text --validpref text --destdir bin"
    run_command(command, cwd=tmp_path)
    model = TRANSFORMER_FLAGS.replace("--share-all-embeddings", "")
    command = build_train_command(
        tmp_path / "bin", tmp_path, "--bidirectional-updates 5", model=model
    )
    assert "needs one dictionary for both languages" in run_expecting_error(*command)


@pytest.mark.e2e
@pytest.mark.parametrize("flags", ["5 --truncate-source", "5 --load-alignments", "-1"])
def test_bidirectional_training_rejects_invalid_flags(data_bin, tmp_path, flags):
    command = build_train_command(data_bin, tmp_path, "--bidirectional-updates", flags)
    message = run_expecting_error(*command)
    assert "--bidirectional-updates" in message
    assert flags.split()[-1] in message
