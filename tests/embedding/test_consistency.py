import pytest
import torch
from torch.nn import functional

from fairseq_cwr.embedding import ConsistencyLoss, fused_loss
from fairseq_cwr.errors import InputError

CLASS_COUNT = 37
parametrize_form = pytest.mark.parametrize("form", ["symmetric", "one-way"])


@pytest.fixture(autouse=True)
def _use_small_chunks(monkeypatch):
    monkeypatch.setattr(fused_loss, "CPU_CHUNK_ELEMENTS", 4 * CLASS_COUNT)


def make_inputs(ignore_index=None, dtype=torch.float32):
    torch.manual_seed(0)
    clean, noisy = (3 * torch.randn(2, 3, 5, CLASS_COUNT)).to(dtype)
    targets = torch.randint(2, CLASS_COUNT, (3, 5))
    if ignore_index is not None:
        targets[1, 2:] = ignore_index
    return clean.requires_grad_(), noisy.requires_grad_(), targets


def compute_reference_terms(loss, clean, noisy, targets):
    token_mask = targets != (-1 if loss.ignore_index is None else loss.ignore_index)
    p, q = clean[token_mask].double().log_softmax(1), noisy[token_mask].double().log_softmax(1)
    reference = torch.full_like(p, loss.label_smoothing / (CLASS_COUNT - 1))
    reference[torch.arange(len(p)), targets[token_mask]] = 1 - loss.label_smoothing
    cross_entropy = -(reference * p).sum()
    divergence = functional.kl_div(q, p, reduction="sum", log_target=True)
    total = cross_entropy
    if loss.form == "symmetric":
        divergence = (divergence + functional.kl_div(p, q, reduction="sum", log_target=True)) / 2
        total = (cross_entropy - (reference * q).sum()) / 2
    nll = functional.nll_loss(p, targets[token_mask], reduction="sum")
    return total + loss.weight * divergence, cross_entropy, nll, divergence


@parametrize_form
@pytest.mark.parametrize("label_smoothing", [0, 0.1])
@pytest.mark.parametrize("ignore_index", [None, 1, -100])
def test_loss_terms_and_gradients_match_reference(form, label_smoothing, ignore_index):
    loss = ConsistencyLoss(2.5, form, label_smoothing, ignore_index)
    clean, noisy, targets = make_inputs(ignore_index)
    terms, expected = (
        loss(clean, noisy, targets),
        compute_reference_terms(loss, clean, noisy, targets),
    )
    torch.testing.assert_close(tuple(terms), tuple(term.float() for term in expected))
    assert [term.requires_grad for term in terms] == [True, False, False, False]
    torch.testing.assert_close(
        torch.autograd.grad(terms.total * 0.7, (clean, noisy)),
        torch.autograd.grad(expected[0] * 0.7, (clean, noisy)),
    )


def test_label_smoothing_matches_fairseq():
    criterion = pytest.importorskip("fairseq.criterions.label_smoothed_cross_entropy")
    clean, noisy, targets = make_inputs(ignore_index=1)
    terms = ConsistencyLoss(1, label_smoothing=0.1, ignore_index=1)(clean, noisy, targets)
    expected = criterion.label_smoothed_nll_loss(clean.log_softmax(-1), targets, 0.1, 1)
    torch.testing.assert_close((terms.cross_entropy, terms.nll), expected)


@parametrize_form
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_gradients_are_rounded_after_scaling(form, dtype):
    loss = ConsistencyLoss(2.5, form)
    clean, noisy, targets = make_inputs(dtype=dtype)
    with torch.autocast("cpu", torch.bfloat16):
        total = loss(clean, noisy, targets).total
    expected = compute_reference_terms(loss, clean, noisy, targets)[0]
    torch.testing.assert_close(total, expected.float())
    torch.testing.assert_close(
        torch.autograd.grad(total * 1024, (clean, noisy)),
        torch.autograd.grad(expected * 1024, (clean, noisy)),
        rtol=0.01,
        atol=1e-6,
    )


def test_overflow_propagates_to_gradient():
    clean, noisy, targets = make_inputs(dtype=torch.float16)
    (ConsistencyLoss(1)(clean, noisy, targets).total * 2**20).backward()
    assert not clean.grad.isfinite().all()


def test_total_can_be_zeroed_in_place_for_dummy_batch():
    clean, noisy, targets = make_inputs()
    total = ConsistencyLoss(1)(clean, noisy, targets).total
    total *= 0
    total.backward()
    assert not clean.grad.any()


def test_loss_saves_only_logits_for_backward():
    clean, noisy, targets = make_inputs()
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        ConsistencyLoss(1)(clean, noisy, targets)
    large_pointers = {tensor.data_ptr() for tensor in saved if tensor.numel() >= clean.numel()}
    assert large_pointers == {clean.data_ptr(), noisy.data_ptr()}


def test_loss_does_not_synchronize_with_host():
    logits = torch.empty(2, 6, CLASS_COUNT, device="meta", requires_grad=True)
    targets = torch.empty(6, dtype=torch.long, device="meta")
    ConsistencyLoss(1, ignore_index=1)(*logits, targets).total.backward()
    assert logits.grad.shape == logits.shape


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ConsistencyLoss(-1), "weight"),
        (lambda: ConsistencyLoss(float("nan")), "weight"),
        (lambda: ConsistencyLoss(1, "both"), "form"),
        (lambda: ConsistencyLoss(1, label_smoothing=2), "smoothing"),
        (lambda: ConsistencyLoss(1)(torch.ones(2, 3), torch.ones(2, 4), torch.ones(2)), "shape"),
        (lambda: ConsistencyLoss(1)(torch.ones(2, 3), torch.ones(2, 3), torch.ones(3)), "shape"),
        (lambda: ConsistencyLoss(1)(torch.ones(2, 1), torch.ones(2, 1), torch.ones(2)), "classes"),
    ],
)
def test_loss_rejects_invalid_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call()
