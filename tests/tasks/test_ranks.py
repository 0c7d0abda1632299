"""Data-parallel training on two CPU ranks."""

import hashlib
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn.parallel import DistributedDataParallel

from tests.support.commands import run_command, run_expecting_error, use_loopback_interface
from tests.support.training import (
    build_train_command,
    format_rank_flags,
    have_equal_weights,
    load_checkpoint,
    run_training,
)

pytestmark = pytest.mark.e2e

# Seven batches, so that the second rank's last one is empty.
BATCH_FLAGS = "--batch-size 18 --max-tokens 2000 --required-batch-size-multiple 1"


def print_weights_after_each_update():
    from fairseq.trainer import Trainer

    use_loopback_interface()
    original_train_step, original_init = Trainer.train_step, DistributedDataParallel.__init__
    # On GPUs fairseq uses torch's own wrapper, which also runs on the CPU if it gets no device ids.
    DistributedDataParallel.__init__ = lambda *args, **options: original_init(
        *args, **options | {"device_ids": None, "output_device": None}
    )

    def train_step(trainer, samples):
        log = original_train_step(trainer, samples)
        weights = b"".join(p.detach().numpy().tobytes() for p in trainer.model.parameters())
        os.write(1, f"weights {hashlib.md5(weights).hexdigest()} {len(samples[-1])}\n".encode())
        return log

    Trainer.train_step = train_step


def train_on_two_ranks(data, save_dir, flags):
    save_dir.mkdir(exist_ok=True)
    rendezvous_path = save_dir / f"rendezvous{len(list(save_dir.iterdir()))}"

    def run_rank(rank):
        rank_flags = format_rank_flags(rank, rendezvous_path)
        command = build_train_command(data, save_dir, BATCH_FLAGS, rank_flags, flags)
        output = run_command(*command, setup=print_weights_after_each_update).stdout
        return re.findall(r"weights (\w+) (\d+)", output)

    with ThreadPoolExecutor() as pool:
        return list(pool.map(run_rank, (0, 1)))


@pytest.mark.parametrize(
    "flags",
    [
        "--perturb-method sr",
        "--perturb-method wd --embed-noise rpn --embed-noise-steps 2",
        "--embed-noise sapn --freelb-steps 2",
        "--consistency-weight 1 --perturb-target-rate 0.1",
        "--consistency-weight 1 --embed-noise rpn --ddp-backend pytorch_ddp",
        "--embed-noise rpn --freelb-steps 2 --ddp-backend pytorch_ddp",
        """--consistency-weight 1 --ddp-backend pytorch_ddp --find-unused-parameters
            --encoder-layers 4 --encoder-layerdrop 0.4""",
    ],
)
def test_ranks_stay_synchronized_with_empty_last_batch(data_bin, tmp_path, flags):
    first, second = train_on_two_ranks(data_bin, tmp_path, f"{flags} --update-freq 1,2")
    assert [weights for weights, _ in first] == [weights for weights, _ in second]
    assert len({weights for weights, _ in first}) == 4 + 2
    assert [size for _, size in second].count("0") == 2


def test_two_ranks_equal_gradient_accumulation_and_resume_exactly(data_bin, tmp_path):
    flags = "--dropout 0 --optimizer sgd --lr 0.1 --perturb-method wr-l"
    run_training(data_bin, tmp_path / "one", BATCH_FLAGS, flags, "--update-freq 2")
    train_on_two_ranks(data_bin, tmp_path / "two", flags)
    one_rank, two_ranks = (
        load_checkpoint(tmp_path / name / "checkpoint_last.pt")["model"] for name in ("one", "two")
    )
    torch.testing.assert_close(one_rank, two_ranks)

    train_on_two_ranks(data_bin, tmp_path / "resumed", f"{flags} --max-update 5")
    train_on_two_ranks(data_bin, tmp_path / "resumed", flags)
    assert have_equal_weights(tmp_path / "two", tmp_path / "resumed")


def test_consistency_with_checkpointed_activations_equals_one_rank(data_bin, tmp_path):
    # Eight batches: fairseq miscounts the tokens of an accumulation that ends in an empty one.
    flags = "--dropout 0 --optimizer sgd --lr 0.1 --consistency-weight 1 --batch-size 16"
    run_training(data_bin, tmp_path / "one", BATCH_FLAGS, flags, "--update-freq 4")
    flags += " --ddp-backend pytorch_ddp --checkpoint-activations --update-freq 2"
    train_on_two_ranks(data_bin, tmp_path / "two", flags)
    one_rank, two_ranks = (
        load_checkpoint(tmp_path / name / "checkpoint_last.pt")["model"] for name in ("one", "two")
    )
    torch.testing.assert_close(one_rank, two_ranks)


def test_changing_rank_count_within_epoch_is_rejected(data_bin, tmp_path):
    train_on_two_ranks(data_bin, tmp_path, "--max-update 2")
    message = run_expecting_error(*build_train_command(data_bin, tmp_path, BATCH_FLAGS))
    assert "--distributed-world-size from 2 to 1" in message
