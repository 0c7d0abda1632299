import pytest
import torch

from fairseq_cwr.embedding import FreeLB, PassPlan, RandomPositionNoise, multi_pass_step
from fairseq_cwr.errors import InputError
from tests.embedding.toy_model import PAD, SOURCE, ToyTranslator, pad_right

TOKEN_MASK = pad_right(SOURCE) != PAD


def run_step(model, plan, backward=torch.Tensor.backward):
    losses = []

    def forward(noisy):
        losses.append(model())
        return losses[-1], None

    multi_pass_step(plan, model.get_sites(), forward, backward)
    return losses


def run_reference_freelb(model, freelb, delta, noise):
    for _ in range(freelb.steps):
        delta = delta.detach().requires_grad_()
        loss = model.compute_loss_from_embeddings(noise(model.embed_source(), TOKEN_MASK) + delta)
        (loss / freelb.steps).backward()
        with torch.no_grad():
            for sentence, gradient, mask in zip(delta, delta.grad, TOKEN_MASK, strict=True):
                sentence[mask] += freelb.step_size * gradient[mask] / gradient[mask].norm()
                if freelb.max_norm and sentence.norm() > freelb.max_norm:
                    sentence *= freelb.max_norm / sentence.norm()


def reverse_dimensions(embeddings, mask):
    return embeddings.flip(-1)


@pytest.mark.parametrize("max_norm", [None, 0.6])
@pytest.mark.parametrize("noise", [None, reverse_dimensions])
def test_freelb_gradients_match_reference(max_norm, noise):
    model, freelb = ToyTranslator(), FreeLB(4, step_size=0.3, init_range=0.1, max_norm=max_norm)
    run_step(model, PassPlan(noise, freelb=freelb))
    gradient = model.pop_gradient()
    noise = noise or (lambda embeddings, mask: embeddings)
    initial_delta = model.encoder.recorded_embeddings[0] - noise(model.embed_source(), TOKEN_MASK)
    assert not initial_delta[~TOKEN_MASK].any()
    assert -0.1001 < initial_delta.min() < -0.08
    assert 0.08 < initial_delta.max() < 0.1001
    run_reference_freelb(model, freelb, initial_delta, noise)
    torch.testing.assert_close(gradient, model.pop_gradient())


@pytest.mark.parametrize("noise", [None, RandomPositionNoise(0.3)])
def test_ascent_increases_loss_and_moves_by_step_size(noise):
    model = ToyTranslator()
    losses = run_step(model, PassPlan(noise, freelb=FreeLB(5, step_size=0.05)))
    assert (torch.stack(losses).diff() > 0).all()
    step_norms = torch.stack(model.encoder.recorded_embeddings).diff(dim=0).flatten(2).norm(dim=2)
    torch.testing.assert_close(step_norms, torch.full((4, 3), 0.05))


def test_loss_scale_only_scales_gradient():
    plan, unscaled = PassPlan(freelb=FreeLB(3, step_size=0.3)), ToyTranslator()
    run_step(unscaled, plan)
    scaled = ToyTranslator()
    run_step(scaled, plan, lambda loss: (loss * 1024).backward())
    assert torch.equal(scaled.pop_gradient(), unscaled.pop_gradient() * 1024)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_small_steps_accumulate_under_half_precision(dtype):
    freelb, mask = FreeLB(step_size=1e-4), torch.ones(1, 32, dtype=torch.bool)
    delta = initial_delta = freelb.initialize_delta(torch.zeros(1, 32, 512, dtype=dtype), mask)
    for _ in range(10):
        delta = freelb.update_delta(delta, torch.ones_like(delta), mask)
    assert (delta - initial_delta).norm() == pytest.approx(1e-3, rel=0.01)


@pytest.mark.parametrize(
    ("dtype", "scale"), [(torch.float16, 2.0**30), (torch.bfloat16, torch.inf), (torch.float32, 0)]
)
def test_delta_is_unchanged_after_overflow_or_dummy_batch(dtype, scale):
    model, scales = ToyTranslator().to(dtype), iter([scale, 1, 1])
    plan = PassPlan(freelb=FreeLB(3, step_size=0.3, max_norm=1))
    run_step(model, plan, lambda loss: (loss * next(scales)).backward())
    first, second, third = model.encoder.recorded_embeddings
    assert first.dtype == dtype
    assert torch.equal(first, second)
    assert third.isfinite().all()
    assert not torch.equal(second, third)
    assert model.pop_gradient().isfinite().all() == (scale == 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "at least 1"),
        ({"step_size": -1}, "step_size"),
        ({"init_range": float("inf")}, "init_range"),
        ({"max_norm": 0}, "max_norm"),
    ],
)
def test_freelb_rejects_invalid_arguments(options, message):
    with pytest.raises(InputError, match=message):
        FreeLB(**options)
