import datetime
import os
import sys

import pytest
import torch
from torch import distributed
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

from fairseq_cwr.embedding import FreeLB, PassPlan, RandomPositionNoise, multi_pass_step
from tests.embedding.toy_model import DECODER_INPUT, SOURCE, TARGET, ToyTranslator

PLAN = PassPlan(RandomPositionNoise(0.3), 2, True, True, FreeLB(2, step_size=0.3))
UPDATE_COUNT = 2


def compute_gradient(model, wrapped_model, rank, update, **options):
    torch.manual_seed(update)
    batch = SOURCE[rank:], DECODER_INPUT[rank:], TARGET[rank:]
    multi_pass_step(PLAN, model.get_sites(True), lambda _: (wrapped_model(*batch), None), **options)
    return model.pop_gradient()


def run_rank(rank, directory):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    distributed.init_process_group(
        "gloo", (directory / "store").as_uri(), datetime.timedelta(seconds=60), 2, rank
    )
    model, reductions = ToyTranslator(), []
    parallel_model = DistributedDataParallel(model)

    def count_and_reduce(group, bucket):
        reductions.append(bucket.index())
        return allreduce_hook(group, bucket)

    parallel_model.register_comm_hook(None, count_and_reduce)
    gradients = [
        compute_gradient(model, parallel_model, rank, update, no_sync=parallel_model.no_sync)
        for update in range(UPDATE_COUNT)
    ]
    torch.save((gradients, reductions), directory / f"{rank}.pt")
    distributed.destroy_process_group()


@pytest.mark.skipif(not distributed.is_available(), reason="this torch has no distributed package")
def test_data_parallel_step_reduces_once_to_mean_gradient(tmp_path):
    torch.multiprocessing.spawn(run_rank, (tmp_path,), nprocs=2)
    (gradients, reductions), (other_gradients, _) = (
        torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1)
    )
    assert reductions == [0] * UPDATE_COUNT
    model = ToyTranslator()
    for update in range(UPDATE_COUNT):
        assert torch.equal(gradients[update], other_gradients[update])
        local_gradients = [compute_gradient(model, model, rank, update) for rank in (0, 1)]
        torch.testing.assert_close(gradients[update], sum(local_gradients) / 2)
