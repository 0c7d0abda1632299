import pytest
from fairseq.utils import move_to_cuda

from tests.support.beam_search import assert_search_matches_fairseq, build_partly_trained_model
from tests.support.commands import run_command
from tests.support.gpu import requires_gpu
from tests.support.toy_language import make_toy_pairs

pytestmark = [pytest.mark.e2e, requires_gpu]


def test_beam_search_matches_fairseq_on_gpu(data_bin):
    task, model, batch = build_partly_trained_model(data_bin)
    assert_search_matches_fairseq(task, model.cuda(), move_to_cuda(batch), 5, 1.0)


def test_translate_gives_same_output_on_gpu_and_cpu(trained_model):
    text = "".join(f"{source}\n" for source, _ in make_toy_pairs(50, seed=4))
    on_gpu, on_cpu = (
        run_command("fairseq-cwr translate", trained_model, flag, stdin=text)
        for flag in ("", "--cpu")
    )
    assert on_gpu.stdout == on_cpu.stdout
    assert len(set(on_gpu.stdout.splitlines())) > 10
