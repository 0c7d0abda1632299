"""The input of each pass of the training step, and the resulting gradient."""

import copy

import pytest
import torch
from fairseq.logging import metrics

from tests.support.in_process import OPTIMIZER, build_training_objects, flatten_gradient
from tests.support.training import CONVOLUTIONAL_FLAGS, LSTM_FLAGS, TRANSFORMER_FLAGS

pytestmark = pytest.mark.e2e

MODELS = {"transformer": TRANSFORMER_FLAGS, "lstm": LSTM_FLAGS, "fconv": CONVOLUTIONAL_FLAGS}


def record_embeddings(model):
    """Record (ids, output after hooks, table rows) for each encoder and decoder lookup."""
    recorded, lookups = {"encoder": [], "decoder": []}, []

    class RecordingEmbedding(torch.nn.Embedding):
        def __call__(self, ids):
            # Unlike a forward hook, this is guaranteed to run after all other hooks.
            output = super().__call__(ids)
            lookups.append((ids, output.detach().clone(), self.weight[ids].detach()))
            return output

    for module_name, calls in recorded.items():
        module = getattr(model, module_name)
        module.embed_tokens.__class__ = RecordingEmbedding
        module.register_forward_hook(lambda *_, calls=calls: calls.append(lookups.pop()))
    return recorded


@pytest.mark.parametrize("architecture", MODELS)
@pytest.mark.parametrize(
    ("flags", "noisy_source", "noisy_target"),
    [
        ("--embed-noise rpn --embed-noise-steps 2", [False, True, True], [False] * 3),
        ("--embed-noise sapn --embed-noise-only --embed-noise-target", [True], [True]),
        ("--freelb-steps 2 --embed-noise rpn", [True, True], [False, False]),
        ("--embed-noise rpn --consistency-weight 1", [False, True], [False, False]),
    ],
)
def test_embedding_noise_affects_only_non_padding_of_selected_side(
    data_bin, architecture, flags, noisy_source, noisy_target
):
    task, model, criterion, batch = build_training_objects(data_bin, flags, MODELS[architecture])
    recorded = record_embeddings(model)
    task.train_step(batch, model, criterion, OPTIMIZER, 0)
    task.valid_step(batch, model, criterion)

    for module_name, expected in ("encoder", noisy_source), ("decoder", noisy_target):
        assert [
            not output.equal(table_rows) for _, output, table_rows in recorded[module_name]
        ] == [*expected, False]
        assert all(
            output[ids == 1].equal(table_rows[ids == 1])
            for ids, output, table_rows in recorded[module_name]
        )


@pytest.mark.parametrize("architecture", MODELS)
def test_word_dropout_zeroes_tokens_that_utr_replaces(data_bin, architecture):
    flags = "--perturb-rate 0.4 --perturb-target-rate 0.2 --perturb-method"
    replaced = build_training_objects(data_bin, f"{flags} utr")[3]["noisy"]
    task, model, criterion, batch = build_training_objects(
        data_bin, f"{flags} wd", MODELS[architecture]
    )
    recorded = record_embeddings(model)
    task.train_step(batch, model, criterion, OPTIMIZER, 0)

    for module_name, name in ("encoder", "src_tokens"), ("decoder", "prev_output_tokens"):
        ((ids, output, table_rows),) = recorded[module_name]
        is_unknown = replaced[name][replaced[name] != 1] == 3
        assert is_unknown.any()
        assert output[ids != 1].equal(table_rows[ids != 1] * ~is_unknown[:, None])


def test_micro_batches_get_different_noise(data_bin):
    task, model, criterion, batch = build_training_objects(
        data_bin, "--embed-noise rpn --embed-noise-only"
    )
    recorded = record_embeddings(model)
    for _ in range(2):
        task.train_step(batch, model, criterion, OPTIMIZER, 0)
    assert not recorded["encoder"][0][1].equal(recorded["encoder"][1][1])


@pytest.mark.parametrize(
    "criterion_flags", ["", "--label-smoothing 0 --sentence-avg --report-accuracy"]
)
@pytest.mark.parametrize("form", ["symmetric", "one-way"])
@pytest.mark.parametrize(("method", "architecture"), [("cwr-l", "transformer"), ("sr", "lstm")])
def test_consistency_matches_formula_and_logs_clean_loss(
    data_bin, method, architecture, form, criterion_flags
):
    flags = f"--perturb-method {method} --dropout 0 {criterion_flags}"
    flags += " --perturb-alpha 0.05" * (method == "sr")
    flags += f" --consistency-weight 2 --consistency-form {form}"
    task, model, criterion, batch = build_training_objects(data_bin, flags, MODELS[architecture])
    task.begin_training(model, criterion)
    reference_model = copy.deepcopy(model)
    _, sample_size, log = task.train_step(batch, model, criterion, OPTIMIZER, 0)

    views = batch["net_input"], {**batch["net_input"], **batch["noisy"]}
    (clean_loss, expected_size, expected_log), (noisy_loss, _, _) = (
        criterion(reference_model, {**batch, "net_input": view}) for view in views
    )
    p, q = (reference_model(**view)[0].log_softmax(-1)[batch["target"] != 1] for view in views)
    forward_kl, reverse_kl = (p.exp() * (p - q)).sum(), (q.exp() * (q - p)).sum()
    if form == "symmetric":
        ((clean_loss + noisy_loss) / 2 + 2 * (forward_kl + reverse_kl) / 2).backward()
    else:
        (clean_loss + 2 * forward_kl).backward()

    torch.testing.assert_close(
        flatten_gradient(model), flatten_gradient(reference_model), atol=2e-4, rtol=1e-4
    )
    assert sample_size == expected_size
    assert {key: float(log[key]) for key in expected_log} == pytest.approx(
        {key: float(value) for key, value in expected_log.items()}, rel=1e-5
    )
    divergence = (forward_kl + reverse_kl) / 2 if form == "symmetric" else forward_kl
    assert float(log["divergence"]) == pytest.approx(divergence.item(), rel=1e-2, abs=1e-4)


def test_consistency_without_noise_equals_r_drop(data_bin):
    for dropout in (0, 0.3):
        flags = f"--perturb-method none --consistency-weight 1 --dropout {dropout}"
        task, model, criterion, batch = build_training_objects(data_bin, flags)
        _, _, log = task.train_step(batch, model, criterion, OPTIMIZER, 0)
        assert (log["divergence"] > 1e-3) == bool(dropout)


def test_zero_strength_noise_equals_single_clean_pass(data_bin):
    def run_step(flags):
        task, model, criterion, batch = build_training_objects(data_bin, f"--dropout 0 {flags}")
        _, sample_size, log = task.train_step(batch, model, criterion, OPTIMIZER, 0)
        return flatten_gradient(model), sample_size, log

    expected = run_step("--perturb-method none")
    for flags in (
        "--embed-noise rpn --embed-noise-rate 0 --embed-noise-steps 3",
        "--freelb-steps 3 --freelb-step-size 0 --freelb-init-range 0",
    ):
        torch.testing.assert_close(run_step(flags), expected, atol=1e-4, rtol=1e-4)


def test_logged_fraction_counts_changed_perturbable_tokens(data_bin):
    task, model, criterion, batch = build_training_objects(
        data_bin, "--perturb-method lm --perturb-rate 1"
    )
    _, _, log = task.train_step(batch, model, criterion, OPTIMIZER, 0)
    with metrics.aggregate(new_root=True) as logged:
        task.reduce_metrics([log], criterion)
    clean, noisy = batch["net_input"]["src_tokens"], batch["noisy"]["src_tokens"]
    fraction = float((clean != noisy).sum() / (clean > 3).sum())
    assert logged.get_smoothed_values()["src_changed"] == pytest.approx(fraction, abs=1e-4)
    assert fraction < 1
