import pytest
import torch

from fairseq_cwr.embedding import ConsistencyLoss, FreeLB, PassPlan, multi_pass_step
from tests.embedding.noise_cases import MASK, VALUES, parametrize_noise
from tests.embedding.toy_model import ToyTranslator
from tests.support.gpu import requires_gpu

pytestmark = requires_gpu
parametrize_half_dtype = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])


@parametrize_noise
@parametrize_half_dtype
def test_noise_and_freelb_do_not_synchronize_with_host(make_noise, dtype):
    ids, mask = torch.arange(MASK.numel()).view_as(MASK).cuda(), MASK.cuda()
    embedding = torch.nn.Embedding.from_pretrained(VALUES.flatten(0, 1)).to("cuda", dtype)
    values, freelb = embedding(ids).requires_grad_(), FreeLB(max_norm=1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        noisy = make_noise(0.3)(values, mask)
        noisy.sum().backward()
        delta = freelb.update_delta(
            freelb.initialize_delta(values, mask), values.grad.float(), mask
        )
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert (noisy.dtype, delta.dtype) == (dtype, torch.float32)
    assert torch.equal(noisy[~mask], values[~mask])
    assert not torch.equal(noisy, values)


@parametrize_noise
@parametrize_half_dtype
@pytest.mark.parametrize("autocast", [False, True])
def test_noisy_copy_is_replayed_and_delta_survives_overflow(make_noise, dtype, autocast):
    model = ToyTranslator().to("cuda", torch.float32 if autocast else dtype)
    scales = iter([torch.inf, 1, 1])

    def forward(noisy):
        with torch.autocast("cuda", dtype, enabled=autocast):
            return model(), None

    plan = PassPlan(make_noise(0.3), freelb=FreeLB(3, step_size=0.3))
    multi_pass_step(plan, model.get_sites(), forward, lambda loss: (loss * next(scales)).backward())
    first, second, third = model.encoder.recorded_embeddings
    assert torch.equal(first, second)
    assert 0 < (third - second).abs().max() < 0.35


@parametrize_half_dtype
def test_consistency_loss_matches_cpu(dtype):
    torch.manual_seed(0)
    logits, targets = torch.randn(2, 600, 36000).to(dtype), torch.randint(5, (600,))
    results = []
    for device in "cpu", "cuda":
        views = logits.to(device, copy=True).requires_grad_()
        with torch.autocast("cuda", dtype):
            total = ConsistencyLoss(2.5, "symmetric", 0.1, 1)(*views, targets.to(device)).total
        (total * 128).backward()
        results.append((total.cpu(), views.grad.cpu()))
    torch.testing.assert_close(*results, rtol=0.01, atol=1e-5)
