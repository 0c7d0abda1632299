import weakref

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from fairseq_cwr.embedding import (
    FreeLB,
    PassPlan,
    RandomPositionNoise,
    Site,
    multi_pass_step,
    zeroed_tokens,
)
from fairseq_cwr.errors import InputError
from tests.embedding.toy_model import DECODER_INPUT, SOURCE, ToyTranslator

RPN = RandomPositionNoise(0.3)


def run_step(model, plan, decoder=False):
    return multi_pass_step(plan, model.get_sites(decoder), lambda noisy: (model(), noisy))


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        (PassPlan(), "c"),
        (PassPlan(RPN, copies=3), "cnnn"),
        (PassPlan(RPN, clean_pass=False), "n"),
        (PassPlan(freelb=FreeLB(3)), "nnn"),
        (PassPlan(freelb=FreeLB(2), clean_pass=True), "cnn"),
        (PassPlan(RPN, copies=2, freelb=FreeLB(2)), "nnnn"),
    ],
)
def test_step_runs_planned_passes_and_returns_first(plan, expected):
    model, kinds, losses = ToyTranslator(), [], []

    def forward(noisy):
        kinds.append("n" if noisy else "c")
        losses.append(model())
        return losses[-1], len(losses)

    loss, extras = multi_pass_step(plan, model.get_sites(), forward)
    assert "".join(kinds) == expected
    clean = [
        torch.equal(embeddings, model.embed_source())
        for embeddings in model.encoder.recorded_embeddings
    ]
    assert clean == [kind == "c" for kind in expected]
    assert all(
        torch.equal(embeddings, model.embedding(DECODER_INPUT))
        for embeddings in model.decoder.recorded_embeddings
    )
    assert (loss, extras, loss.requires_grad) == (losses[0], 1, False)


def test_empty_plan_is_bitwise_equal_to_standard_step():
    model = ToyTranslator(dropout=0.3)
    run_step(model, PassPlan())
    baseline = ToyTranslator(dropout=0.3)
    baseline().backward()
    assert torch.equal(model.pop_gradient(), baseline.pop_gradient())


@pytest.mark.parametrize("chained", [False, True])
def test_gradient_matches_mean_loss_over_copies(chained):
    model, draws = ToyTranslator(), {}

    def scale_randomly(embeddings, mask):
        factors = torch.rand_like(embeddings) + 0.5
        draws[float(factors.sum())] = factors
        return embeddings * factors

    run_step(model, PassPlan(scale_randomly, copies=3, chained=chained))
    gradient = model.pop_gradient()
    copies = [model.embed_source()]
    for factors in draws.values():
        copies.append(copies[-1 if chained else 0] * factors)
    assert len(copies) == 4
    (sum(map(model.compute_loss_from_embeddings, copies)) / 4).backward()
    torch.testing.assert_close(gradient, model.pop_gradient())


def test_noise_is_seeded_and_differs_by_micro_batch_and_site():
    plan, models = PassPlan(RPN, freelb=FreeLB(2)), []
    for _ in range(2):
        models.append(model := ToyTranslator(dropout=0.3))
        for _ in range(2):
            multi_pass_step(
                plan, model.get_sites(True), lambda _: (models[-1](DECODER_INPUT), None)
            )
    assert torch.equal(models[0].pop_gradient(), models[1].pop_gradient())
    assert not torch.allclose(
        model.encoder.recorded_embeddings[0], model.encoder.recorded_embeddings[2], atol=0.1
    )
    assert not torch.allclose(
        model.encoder.recorded_embeddings[0], model.decoder.recorded_embeddings[0], atol=0.1
    )
    assert not torch.allclose(
        model.decoder.recorded_embeddings[0], model.embedding(DECODER_INPUT), atol=0.1
    )


def test_activations_are_freed_after_each_pass():
    model, saved, live_counts = ToyTranslator(), weakref.WeakSet(), []

    class SavedTensor:
        def __init__(self, tensor):
            self.tensor = tensor.detach()
            saved.add(self)

    def forward(noisy):
        live_counts.append(len(saved))
        with torch.autograd.graph.saved_tensors_hooks(SavedTensor, lambda packed: packed.tensor):
            loss = model()
        assert saved
        return loss, None

    multi_pass_step(PassPlan(RPN, 2, True, True, FreeLB(2)), model.get_sites(), forward)
    assert live_counts == [0] * 5


def test_checkpointing_does_not_change_gradient():
    plan = PassPlan(RPN, copies=2, chained=True, freelb=FreeLB(2, step_size=0.5))
    baseline = ToyTranslator(dropout=0.3)
    run_step(baseline, plan)
    model = ToyTranslator(dropout=0.3)
    multi_pass_step(
        plan, model.get_sites(), lambda _: (checkpoint(model, use_reentrant=False), None)
    )
    assert torch.equal(model.pop_gradient(), baseline.pop_gradient())


@pytest.mark.parametrize("nested_inside", [False, True])
def test_noise_is_applied_after_zeroing(nested_inside):
    model = ToyTranslator()
    plan = PassPlan(lambda embeddings, mask: embeddings + 1, clean_pass=False)
    zeroed = zeroed_tokens(model.get_sites()[0], SOURCE, SOURCE == 8)
    if nested_inside:
        multi_pass_step(plan, model.get_sites(), zeroed(lambda _: (model(), None)))
    else:
        with zeroed:
            run_step(model, plan)
    expected = model.embed_source().detach()
    expected[1, 0] = 0
    assert torch.equal(model.encoder.recorded_embeddings[0], expected + 1)


def test_failed_pass_removes_hooks():
    model = ToyTranslator()
    clean = model()
    with pytest.raises(ZeroDivisionError):
        multi_pass_step(PassPlan(RPN, clean_pass=False), model.get_sites(), lambda _: 1 / 0)
    assert model() == clean


@pytest.mark.parametrize(
    ("make_sites", "message"),
    [
        (lambda model: [], "at least one site"),
        (lambda model: [Site(model.embedding)], "2 times"),
        (lambda model: [Site(model.embedding, model.output)], "never called .* in Linear"),
    ],
)
def test_step_rejects_sites_without_exactly_one_call(make_sites, message):
    model = ToyTranslator()
    with pytest.raises(InputError, match=message):
        multi_pass_step(PassPlan(RPN), make_sites(model), lambda _: (model(), None))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": RPN, "copies": 0}, "at least 1"),
        ({"copies": 2, "freelb": FreeLB()}, "need an embedding noise"),
        ({"chained": True}, "need an embedding noise"),
        ({"clean_pass": False}, "clean_pass=False has no passes"),
    ],
)
def test_plan_rejects_invalid_arguments(options, message):
    with pytest.raises(InputError, match=message):
        PassPlan(**options)
