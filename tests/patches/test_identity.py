"""A checkpoint is used only with its own dictionaries, direction, data and run."""

import shutil

import pytest
import torch

from fairseq_cwr.corpus.binary import read_dictionary
from fairseq_cwr.corpus.prepare import prepare_parallel
from tests.support.commands import run_command, run_expecting_error
from tests.support.stored import STORED_CHECKPOINT, STORED_DIRECTORY
from tests.support.toy_language import (
    TOY_OPTIONS,
    TOY_TRAINING_FLAGS,
    make_toy_pairs,
    prepare_toy_data,
)
from tests.support.training import (
    CONVOLUTIONAL_FLAGS,
    LSTM_FLAGS,
    TRANSFORMER_FLAGS,
    build_train_command,
    have_equal_weights,
    load_checkpoint,
    run_training,
)

pytestmark = pytest.mark.e2e

STOCK_TRAINING_FLAGS = TOY_TRAINING_FLAGS.replace("--perturb-rate 0.02", "")
parametrize_task = pytest.mark.parametrize("task", ["translation", "translation_perturb"])


def copy_with_reversed_dictionaries(data, destination):
    shutil.copytree(data, destination)
    for dictionary in destination.glob("dict.*.txt"):
        dictionary.write_bytes(b"\n".join(reversed(dictionary.read_bytes().splitlines())) + b"\n")
    return destination


def copy_with_replaced_split(data, destination, split):
    shutil.copytree(data, destination)
    for path in data.glob("test.*.*.*"):
        shutil.copy(path, destination / path.name.replace("test", split))
    return destination


def remove_records(checkpoint, destination):
    """Write `checkpoint` as fairseq does without this package."""
    state = torch.load(checkpoint, weights_only=False)
    del state["task_state"]["data"], state["extra_state"]["fairseq_cwr"]
    torch.save(state, destination)
    return destination


@pytest.fixture(scope="module")
def stock_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stock")
    prepare_toy_data(directory / "bin", 300)
    flags = STOCK_TRAINING_FLAGS, "--max-epoch 20 --save-interval 10 --validate-interval 10"
    run_training(directory / "bin", directory / "model", *flags, task="translation")
    return directory


def test_stock_checkpoint_is_rejected_with_other_dictionaries(stock_run, tmp_path):
    other = copy_with_reversed_dictionaries(stock_run / "bin", tmp_path / "other")
    checkpoint = stock_run / "model" / "checkpoint_last.pt"
    for command in (
        ("fairseq-cwr translate", checkpoint, "--data", other),
        ("fairseq-cwr export", checkpoint, "--out export --data", other),
        ("fairseq-generate", other, "--path", checkpoint),
        ("fairseq-interactive", other, "--path", checkpoint),
        ("fairseq-validate", other, "--task translation --max-tokens 300 --path", checkpoint),
        build_train_command(other, tmp_path, "--restore-file", checkpoint, task="translation"),
    ):
        assert "are not the ones" in run_expecting_error(*command)


def test_reverse_direction_is_rejected_with_joint_dictionary(stock_run):
    command = "fairseq-generate", stock_run / "bin", "-s en -t zh --path"
    message = run_expecting_error(*command, stock_run / "model" / "checkpoint_last.pt")
    assert "translates zh to en, not en to zh" in message


@pytest.mark.parametrize("is_stored", [False, True])
def test_export_is_rejected_with_other_dictionaries(stock_run, tmp_path, is_stored):
    export, data = STORED_DIRECTORY / "export", STORED_DIRECTORY / "bin"
    if not is_stored:
        export, data = tmp_path / "export", stock_run / "bin"
        run_command("fairseq-cwr export", stock_run / "model", "--out", export)
    result = run_command("fairseq-cwr translate", export, "--data", data, stdin="北京。")
    assert result.stdout == "east.\n"
    other = copy_with_reversed_dictionaries(data, tmp_path / "other")
    message = run_expecting_error("fairseq-cwr translate", export, "--data", other)
    assert "are not the ones" in message


def test_checkpoint_without_record_is_checked_by_loss_and_size(stock_run, data_bin, tmp_path):
    checkpoint = remove_records(stock_run / "model" / "checkpoint_last.pt", tmp_path / "old.pt")
    assert run_command("fairseq-cwr translate", checkpoint, stdin="北京。").stdout == "east.\n"

    splits = {"train": [*make_toy_pairs(300, seed=1), *[("朋友朋友。", "nets netted.")] * 200]}
    prepare_parallel(splits | {"valid": make_toy_pairs(13, seed=2)}, TOY_OPTIONS, tmp_path / "new")
    command = "fairseq-cwr translate", checkpoint, "--data", tmp_path / "new"
    assert "its loss on that training split" in run_expecting_error(*command)
    assert run_command(*command, "--skip-dictionary-check", stdin="北京。").stdout != "east.\n"
    message = run_expecting_error("fairseq-generate", data_bin, "--path", checkpoint)
    assert "are not the ones" in message


@pytest.mark.parametrize(
    "model", [TRANSFORMER_FLAGS, LSTM_FLAGS, CONVOLUTIONAL_FLAGS], ids=["tied", "lstm", "fconv"]
)
def test_fine_tuning_maps_rows_by_piece_and_initialises_new_ones(
    stock_run, data_bin, tmp_path, model
):
    frozen_flags = "--perturb-method none --lr 0 --max-update 1"
    run_training(stock_run / "bin", tmp_path / "parent", "--max-update 3", model=model)
    run_training(data_bin, tmp_path / "initial", frozen_flags, model=model)
    parent_checkpoint = tmp_path / "parent" / "checkpoint_last.pt"
    run_training(
        data_bin,
        tmp_path / "child",
        frozen_flags,
        "--finetune-from-model",
        parent_checkpoint,
        model=model,
    )

    parent, initial, child = (
        load_checkpoint(tmp_path / name / "checkpoint_last.pt")["model"]
        for name in ("parent", "initial", "child")
    )
    parent_pieces, child_pieces = (
        read_dictionary(data / "dict.en.txt") for data in (stock_run / "bin", data_bin)
    )
    assert any(
        piece in parent_pieces and parent_pieces.index(piece) != row
        for row, piece in enumerate(child_pieces)
    )
    assert set(child_pieces) - set(parent_pieces)
    for name, weight in child.items():
        expected = parent[name]
        if expected.shape != weight.shape:
            expected = torch.stack(
                [
                    parent[name][parent_pieces.index(piece)]
                    if piece in parent_pieces
                    else initial[name][row]
                    for row, piece in enumerate(child_pieces)
                ]
            )
        assert weight.equal(expected), name


def test_fine_tuning_finds_dictionaries_of_stored_checkpoint_in_its_data_bin(tmp_path):
    other = copy_with_reversed_dictionaries(STORED_DIRECTORY / "bin", tmp_path / "other")
    flags = TOY_TRAINING_FLAGS, "--lr 0 --max-update 1 --finetune-from-model", STORED_CHECKPOINT
    message = run_expecting_error(*build_train_command(other, tmp_path / "child", *flags))
    assert "Restore them there" in message

    shutil.copytree(STORED_DIRECTORY / "bin", tmp_path / "bin")
    run_training(other, tmp_path / "child", *flags, cwd=tmp_path)
    parent, child = (
        load_checkpoint(path)["model"]["encoder.embed_tokens.weight"]
        for path in (STORED_CHECKPOINT, tmp_path / "child" / "checkpoint_last.pt")
    )
    assert child[4:].equal(parent[4:].flip(0))


@parametrize_task
def test_rerun_with_changed_data_is_rejected(data_bin, tmp_path, task):
    save_directory = tmp_path / "model"
    run_training(data_bin, save_directory, "--max-epoch 1", task=task)
    for split, message in ("train", "training data has changed"), ("valid", "--reset-meters"):
        changed = copy_with_replaced_split(data_bin, tmp_path / split, split)
        for limit in ("--max-epoch 1", "--max-epoch 2"):
            command = build_train_command(changed, save_directory, limit, task=task)
            assert message in run_expecting_error(*command)
    moved = shutil.copytree(data_bin, tmp_path / "moved")
    result = run_training(moved, save_directory, task=task)
    assert result.parse_log_records("train")[0]["epoch"] == 2


@pytest.fixture(scope="module")
def interrupted_run(data_bin, tmp_path_factory):
    directory = tmp_path_factory.mktemp("interrupted")
    run_training(data_bin, directory, "--max-update 2")
    return directory


@pytest.mark.parametrize(
    "change",
    [
        "--max-tokens 200",
        "--batch-size 4",
        "--required-batch-size-multiple 1",
        "--curriculum 1",
        "--update-ordered-indices-seed",
    ],
)
def test_changing_batches_within_epoch_is_rejected(data_bin, interrupted_run, tmp_path, change):
    save_directory = shutil.copytree(interrupted_run, tmp_path / "model")
    restore_args = "--restore-file", save_directory / "checkpoint_last.pt"
    for command in (
        build_train_command(data_bin, save_directory, change),
        build_train_command(data_bin, tmp_path / "new", change, *restore_args),
    ):
        message = run_expecting_error(*command)
        assert f"within an epoch, and changing {change.split()[0]} from" in message
    assert have_equal_weights(save_directory, interrupted_run)


def test_changing_batches_between_epochs_keeps_every_sentence(data_bin, tmp_path):
    (first,) = run_training(data_bin, tmp_path, "--max-epoch 1").parse_log_records("train")
    (second,) = run_training(data_bin, tmp_path, "--batch-size 4").parse_log_records("train")
    update_count = int(second["num_updates"]) - int(first["num_updates"])
    assert update_count == 32
    assert float(second["bsz"]) == pytest.approx(125 / 32, abs=0.05)


@pytest.mark.parametrize("change", ["--dropout 0.3", "--lr 0.5", "--label-smoothing 0.2"])
def test_changing_finished_run_is_rejected(data_bin, interrupted_run, tmp_path, change):
    save_directory = shutil.copytree(interrupted_run, tmp_path / "model")
    message = run_expecting_error(
        *build_train_command(data_bin, save_directory, "--max-update 2", change)
    )
    assert f"has finished, so changing {change.split()[0]} from" in message


def test_export_averages_one_run_and_counts_copies_once(data_bin, tmp_path):
    for name, epochs in ("first", 1), ("first", 2), ("second", 1):
        run_training(data_bin, tmp_path / name, f"--max-epoch {epochs}")
    checkpoints = sorted((tmp_path / "first").glob("*.pt"))
    output = run_command("fairseq-cwr export", *checkpoints, "--out", tmp_path / "mean").stdout
    assert "Averaged 2 distinct checkpoints of 4" in output
    first, second = (
        load_checkpoint(tmp_path / "first" / f"checkpoint{epoch}.pt")["model"] for epoch in (1, 2)
    )
    mean = {name: (first[name] + second[name]) / 2 for name in first}
    torch.testing.assert_close(load_checkpoint(tmp_path / "mean" / "model.pt")["model"], mean)

    mixed_command = "fairseq-cwr export", tmp_path / "first", tmp_path / "second", "--out mixed"
    assert "from different runs" in run_expecting_error(*mixed_command)
    assert "Averaged 2" in run_command(*mixed_command, "--allow-different-runs").stdout
    unrecorded = [
        remove_records(tmp_path / name, tmp_path / f"old{index}.pt")
        for index, name in enumerate(
            ("first/checkpoint1.pt", "first/checkpoint2.pt", "second/checkpoint1.pt")
        )
    ]
    assert "Averaged 2" in run_command("fairseq-cwr export", *unrecorded[:2], "--out old").stdout
    message = run_expecting_error("fairseq-cwr export", *unrecorded[1:], "--out old")
    assert "from different runs" in message
