"""`fairseq-train --packed`."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.support.commands import run_command, run_expecting_error, use_loopback_interface
from tests.support.packed import PACKED_FLAGS
from tests.support.training import (
    LSTM_FLAGS,
    build_train_command,
    format_rank_flags,
    have_equal_weights,
    load_checkpoint,
    run_training,
)

pytestmark = pytest.mark.e2e

# Each epoch is one update on all sentences, so the two paths compute the same gradient. A large
# epsilon keeps Adam from amplifying the rounding errors of gradients that are 0 in theory.
FULL_BATCH_FLAGS = "--dropout 0 --update-freq 1000 --max-epoch 3"
ADAM_FLAGS = "--adam-eps 1e-3 --weight-decay 0.1"


def assert_close_weights(first_save_dir, second_save_dir):
    first, second = (
        load_checkpoint(save_dir / "checkpoint_last.pt")["model"]
        for save_dir in (first_save_dir, second_save_dir)
    )
    torch.testing.assert_close(first, second, atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    "flags",
    [
        f"{ADAM_FLAGS} --perturb-method sr+cwr-l --consistency-weight 2 --clip-norm 0.1 "
        "--store-ema",
        f"{ADAM_FLAGS} --perturb-method wd --perturb-target-rate 0.1 --consistency-weight 3 "
        "--consistency-form one-way --consistency-schedule 1:0,3:1 --bidirectional-updates 2",
        "--optimizer nag --lr 0.05 --sentence-avg --clip-norm 1 --perturb-method wr "
        "--embed-noise sapn --embed-noise-rate 1 --embed-noise-steps 2 --perturb-schedule 1:0",
    ],
)
def test_packed_updates_and_logs_equal_unpacked(data_bin, tmp_path, flags):
    padded = run_training(data_bin, tmp_path / "padded", FULL_BATCH_FLAGS, flags)
    packed = run_training(data_bin, tmp_path / "packed", FULL_BATCH_FLAGS, flags, PACKED_FLAGS)
    assert_close_weights(tmp_path / "padded", tmp_path / "packed")
    for tag in "train", "valid":
        records = [result.parse_log_records(tag) for result in (packed, padded)]
        assert len(records[0]) == 3
        for actual, expected in zip(*records, strict=True):
            assert actual.keys() == expected.keys()
            for key in expected.keys() - {"wps", "ups", "wall", "train_wall"}:
                assert float(actual[key]) == pytest.approx(float(expected[key]), 2e-3, 2e-3), key


def test_run_can_switch_between_packed_and_unpacked(data_bin, tmp_path):
    flags = f"{FULL_BATCH_FLAGS} {ADAM_FLAGS}"
    run_training(data_bin, tmp_path / "padded", flags, "--max-epoch 4")
    for epoch, path_flags in enumerate([PACKED_FLAGS, "", PACKED_FLAGS, ""], 1):
        run_training(data_bin, tmp_path / "mixed", flags, path_flags, f"--max-epoch {epoch}")
    assert_close_weights(tmp_path / "padded", tmp_path / "mixed")


def test_packed_run_resumes_exactly_within_epoch(data_bin, tmp_path):
    flags = f"""{PACKED_FLAGS} --perturb-method sr+wr --perturb-target-alpha 0.5 --embed-noise rpn
        --embed-noise-scope sentence --embed-noise-target --consistency-weight 1 --store-ema
        --attention-dropout 0.1 --update-freq 2 --bidirectional-updates 4 --log-interval 3"""
    run_training(data_bin, tmp_path / "uninterrupted", flags)
    run_training(data_bin, tmp_path / "resumed", flags, "--max-update 3")
    command = build_train_command(data_bin, tmp_path / "resumed", flags.replace(PACKED_FLAGS, ""))
    assert "--packed from True to False" in run_expecting_error(*command)
    run_training(data_bin, tmp_path / "resumed", flags, "--max-update 6")
    run_training(data_bin, tmp_path / "resumed", flags)
    assert have_equal_weights(tmp_path / "uninterrupted", tmp_path / "resumed")


@pytest.mark.parametrize("flags", ["--embed-noise rpn", "--embed-noise sapn --embed-noise-only"])
def test_packed_embedding_noise_changes_weights(data_bin, tmp_path, flags):
    for rate in "0", "0.3":
        rate_flags = f"--embed-noise-rate {rate} --max-epoch 1"
        run_training(data_bin, tmp_path / rate, PACKED_FLAGS, FULL_BATCH_FLAGS, flags, rate_flags)
    assert not have_equal_weights(tmp_path / "0", tmp_path / "0.3")


def test_two_packed_ranks_equal_one(data_bin, tmp_path):
    # One batch per epoch, so the second rank has none; and then several.
    for name, batch_flags in ("one", "--max-tokens 8000"), ("several", ""):
        flags = f"{PACKED_FLAGS} {FULL_BATCH_FLAGS} {ADAM_FLAGS} {batch_flags}"
        expected = run_training(data_bin, tmp_path / name, flags)

        def run_rank(rank, name=name, flags=flags):
            rank_flags = format_rank_flags(rank, tmp_path / f"{name}.rendezvous")
            command = build_train_command(data_bin, tmp_path / f"{name}.ranks", flags, rank_flags)
            return run_command(*command, setup=use_loopback_interface)

        with ThreadPoolExecutor() as pool:
            actual, _ = pool.map(run_rank, (0, 1))
        assert_close_weights(tmp_path / name, tmp_path / f"{name}.ranks")
        actual_log, expected_log = (x.parse_log_records("train")[-1] for x in (actual, expected))
        for key in "loss", "wpb", "bsz", "src_changed":
            assert float(actual_log[key]) == pytest.approx(float(expected_log[key]), abs=2e-3)


def test_packed_checkpoint_loads_in_stock_task(data_bin, tmp_path):
    run_training(data_bin, tmp_path, "--packed --packed-no-compile --packed-precision bf16")
    checkpoint_path = tmp_path / "checkpoint_last.pt"
    result = run_command(
        "fairseq-generate", data_bin, "--cpu --max-len-b 5 --path", checkpoint_path
    )
    assert result.stdout.count("\nH-") == 21


def hide_compiler():
    os.environ["CXX"] = "/nonexistent/c++"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.getcwd()  # noqa: PTH109
    from torch._inductor import config

    config.cpp.cxx = (os.environ["CXX"],)


def test_packed_runs_uncompiled_without_compiler(data_bin, tmp_path):
    run_training(data_bin, tmp_path / "uncompiled", PACKED_FLAGS)
    command = build_train_command(
        data_bin, tmp_path / "fallback", "--packed --packed-precision fp32"
    )
    assert run_command(*command, setup=hide_compiler).stdout.count("runs uncompiled") == 1
    assert have_equal_weights(tmp_path / "uncompiled", tmp_path / "fallback")


def test_packed_stops_at_non_finite_gradient_without_saving(data_bin, tmp_path):
    command = build_train_command(data_bin, tmp_path, PACKED_FLAGS, "--lr 1e30")
    result = run_command(*command, check=False)
    assert "The gradient norm of update 2 is nan" in result.stderr
    assert not list(tmp_path.glob("*.pt"))


@pytest.mark.parametrize(
    "flags",
    [
        "--freelb-steps 2",
        "--encoder-layerdrop 0.1",
        "--decoder-layerdrop 0.1",
        "--checkpoint-activations",
        "--cross-self-attention",
        "--fp16",
        "--curriculum 1",
        "--batch-size 8",
        "--ignore-prefix-size 1",
        "--packed-precision half",
        "--load-alignments",
    ],
)
def test_packed_rejects_unsupported_flag_by_name(data_bin, tmp_path, flags):
    message = run_expecting_error(*build_train_command(data_bin, tmp_path, "--packed", flags))
    assert "--packed" in message
    assert flags.split()[0] in message


def test_packed_rejects_other_architecture_and_options_without_it(data_bin, tmp_path):
    command = build_train_command(data_bin, tmp_path, "--packed", model=LSTM_FLAGS)
    assert "not --arch lstm" in run_expecting_error(*command)
    command = build_train_command(data_bin, tmp_path, "--packed-no-compile")
    assert "--packed-no-compile needs --packed" in run_expecting_error(*command)
