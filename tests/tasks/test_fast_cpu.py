"""`--fast-cpu` against fairseq's own criterion and dropout."""

import pytest
import torch
from fairseq.modules import FairseqDropout

from fairseq_cwr.embedding import fused_loss
from fairseq_cwr.errors import InputError
from fairseq_cwr.tasks.dropout import FastCpuDropout
from tests.support.in_process import OPTIMIZER, build_training_objects, flatten_gradient
from tests.support.training import LSTM_FLAGS, TRANSFORMER_FLAGS

pytestmark = pytest.mark.e2e


@pytest.mark.parametrize(
    "flags",
    [
        "--perturb-method none",
        "--perturb-method wd --perturb-target-rate 0.2 --ignore-prefix-size 1",
        "--label-smoothing 0 --sentence-avg --report-accuracy",
        "--perturb-method sr --consistency-weight 2",
        "--consistency-weight 2 --consistency-form one-way --report-accuracy",
        "--embed-noise rpn --embed-noise-steps 2 --embed-noise-target",
        "--freelb-steps 2 --freelb-step-size 0.1",
    ],
)
def test_fast_cpu_step_equals_default_step(data_bin, monkeypatch, flags):
    monkeypatch.setattr(fused_loss, "MIN_PROJECTED_ROWS", 7)
    monkeypatch.setattr(fused_loss, "CPU_CHUNK_ELEMENTS", 1)

    def run_step(extra_flags):
        task, model, criterion, batch = build_training_objects(
            data_bin, f"--dropout 0 {flags} {extra_flags}"
        )
        loss, sample_size, log = task.train_step(batch, model, criterion, OPTIMIZER, 0)
        return (
            flatten_gradient(model),
            float(loss),
            sample_size,
            {key: float(log[key]) for key in log},
        )

    torch.testing.assert_close(run_step("--fast-cpu"), run_step(""), atol=3e-4, rtol=1e-4)


def test_dropout_preserves_rate_and_mean_and_follows_torch_seed():
    dropout, ones = FastCpuDropout(0.3), torch.ones(501, 399)
    torch.manual_seed(0)
    first, second = dropout(ones), dropout(ones)
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.7], rel=1e-4)
    assert float((first == 0).float().mean()) == pytest.approx(0.3, abs=0.004)
    for other in second, first.roll(1):
        assert float((first + other == 0).float().mean()) == pytest.approx(0.09, abs=0.003)
    torch.manual_seed(0)
    assert dropout(ones).equal(first)
    assert dropout.eval()(ones).equal(ones)


def test_dropout_replacement_keeps_each_rate(data_bin):
    task, model, criterion, _ = build_training_objects(
        data_bin, "--fast-cpu --activation-dropout 0.25"
    )

    def collect_rates(module_type):
        return {
            name: module.p for name, module in model.named_modules() if type(module) is module_type
        }

    expected_rates = collect_rates(FairseqDropout)
    task.begin_training(model, criterion)
    assert collect_rates(FastCpuDropout) == expected_rates
    assert set(expected_rates.values()) == {0, 0.1, 0.25}


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        (LSTM_FLAGS, ""),
        (TRANSFORMER_FLAGS.replace("--share-all-embeddings", ""), "--adaptive-softmax-cutoff 50"),
    ],
)
def test_fast_cpu_rejects_unsupported_models(data_bin, model, flags):
    task, network, criterion, _ = build_training_objects(data_bin, f"--fast-cpu {flags}", model)
    with pytest.raises(InputError, match="--fast-cpu needs a Transformer"):
        task.begin_training(network, criterion)
