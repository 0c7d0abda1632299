import pytest
import torch
from scipy import stats

from fairseq_cwr.embedding import RandomPositionNoise, SaltAndPepperNoise, WordDropout, rpn
from fairseq_cwr.errors import InputError
from tests.embedding.noise_cases import MASK, VALUES, parametrize_noise

parametrize_move = pytest.mark.parametrize("move", [rpn.move_sparsely, rpn.move_densely])


@pytest.fixture(autouse=True)
def _set_seed():
    torch.manual_seed(0)


def assert_frequency(events, probability):
    assert stats.binomtest(int(events.sum()), events.numel(), probability).pvalue > 1e-3


def to_source_indices(noisy):
    return noisy.long() - 1


@parametrize_noise
def test_noise_preserves_padding_and_input(make_noise):
    values = VALUES.clone()
    noisy = make_noise(0.5)(values, MASK.long())
    assert torch.equal(values, VALUES)
    assert torch.equal(noisy[~MASK], VALUES[~MASK])
    assert not torch.equal(noisy, VALUES)


@parametrize_noise
def test_noise_is_identity_at_rate_zero_in_evaluation_and_without_tokens(make_noise):
    assert torch.equal(make_noise(0)(VALUES), VALUES)
    assert torch.equal(make_noise(1).eval()(VALUES), VALUES)
    assert torch.equal(make_noise(1)(VALUES, torch.zeros_like(MASK)), VALUES)
    assert make_noise(1)(VALUES[:0]).shape == VALUES[:0].shape


@parametrize_noise
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_noise_is_independent_of_dtype_and_layout(make_noise, dtype):
    expected = make_noise(0.3)(VALUES, MASK).to(dtype)
    torch.manual_seed(0)
    noisy = make_noise(0.3)(VALUES.to(dtype).transpose(0, 1).contiguous().transpose(0, 1), MASK)
    torch.testing.assert_close(noisy, expected, rtol=0, atol=0)
    assert not torch.equal(make_noise(0.3)(VALUES.to(dtype), MASK), noisy)


@parametrize_noise
def test_gradient_flows_to_source_elements(make_noise):
    values = VALUES.clone().requires_grad_()
    noisy, upstream = make_noise(0.3)(values, MASK), torch.randn_like(VALUES)
    noisy.backward(upstream)
    is_constant = (noisy == 0) | (noisy != VALUES) & (make_noise is SaltAndPepperNoise)
    expected = torch.bincount(
        to_source_indices(noisy[~is_constant]), upstream[~is_constant], VALUES.numel()
    )
    assert torch.equal(values.grad.flatten(), expected)


@parametrize_noise
def test_noise_does_not_synchronize_with_host(make_noise):
    # Meta tensors hold no values, so anything that would synchronise with a device raises.
    values = VALUES.to("meta").requires_grad_()
    make_noise(0.3)(values, MASK.to("meta")).sum().backward()
    assert values.grad.is_meta


@parametrize_move
@pytest.mark.parametrize("rate", [0.01, 0.3, 0.9])
def test_rpn_moves_expected_fraction_of_distinct_values(move, rate):
    noisy = move(VALUES, MASK, rate)
    assert torch.equal(noisy[~MASK], VALUES[~MASK])
    assert_frequency((noisy != VALUES)[MASK], rate)
    moved = noisy[noisy != VALUES]
    assert len(moved.unique()) == len(moved)
    assert torch.isin(moved, VALUES[MASK]).all()


@parametrize_move
def test_rpn_at_rate_one_permutes_non_padding_values(move):
    assert torch.equal(move(VALUES, MASK, 1)[MASK].flatten().sort()[0], VALUES[MASK].flatten())


@parametrize_move
@pytest.mark.parametrize("tight_margin", [False, True])
def test_rpn_matches_joint_distribution_of_paper_algorithm(move, tight_margin, monkeypatch):
    if tight_margin:
        monkeypatch.setattr(rpn, "_add_margin", lambda count: int(count) + (count < 2))
    values, mask, rate = torch.arange(4.0).view(1, 4, 1), torch.tensor([[1, 0, 1, 1]]).bool(), 0.4
    exact = torch.zeros(4, 4, 4, dtype=torch.float64)
    token_indices = torch.tensor([0, 2, 3])
    for order in torch.cartesian_prod(token_indices, token_indices, token_indices):
        if len(order.unique()) == 3:
            for selected in torch.cartesian_prod(*[torch.tensor([False, True])] * 3):
                probability = torch.where(selected, rate, 1 - rate).prod() / 6
                exact[tuple(torch.where(selected, order, token_indices))] += probability
    counts = torch.zeros_like(exact)
    for _ in range(3000):
        counts[tuple(move(values, mask, rate)[mask].long().flatten())] += 1
    assert not counts[exact == 0].any()
    expected = exact[exact > 0] / exact.sum() * counts.sum()
    assert stats.chisquare(counts[exact > 0], expected).pvalue > 1e-3


def test_sentence_rpn_permutes_tokens_within_each_dimension():
    noisy = RandomPositionNoise(0.6, "sentence")(VALUES, MASK)
    assert_frequency((noisy != VALUES)[MASK], 0.6)
    assert torch.equal(to_source_indices(noisy) % 32, to_source_indices(VALUES) % 32)
    tokens, offsets = to_source_indices(noisy) // 32, set()
    for sentence, original, mask in zip(tokens, to_source_indices(VALUES) // 32, MASK, strict=True):
        pairs = zip(sentence[mask], original[mask], strict=True)
        sources = torch.cat([row[row != token].unique() for row, token in pairs])
        assert torch.equal(sources.sort()[0], original[mask, 0])
        offsets.update((sources - original[mask, 0]).tolist())
    assert offsets >= set(range(-10, 11)) - {0}


@pytest.mark.parametrize("rate", [0.01, 0.3, 0.9])
def test_sentence_rpn_selects_elements_independently(rate):
    values = torch.arange(1.0, 1 + 101 * 21 * 33).view(101, 21, 33)
    first, second = (RandomPositionNoise(rate, "sentence")(values) != values for _ in range(2))
    assert_frequency(first, rate)
    assert_frequency(first & second, rate**2)
    assert_frequency(first.flatten()[:-1].view(-1, 2).all(1), rate**2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_sentence_rpn_copies_values_without_rounding(dtype):
    values = (torch.randn_like(VALUES) * 10.0 ** torch.randint_like(VALUES, -4, 4)).to(dtype)
    noise = RandomPositionNoise(0.5, "sentence")
    torch.manual_seed(1)
    sources = to_source_indices(noise(VALUES, MASK))
    torch.manual_seed(1)
    assert torch.equal(noise(values, MASK), values.flatten()[sources])


@pytest.mark.parametrize(("salt", "value"), [("max", -VALUES[MASK].min()), ("one", 1)])
def test_salt_and_pepper_each_have_half_the_rate(salt, value):
    assert value != (-VALUES).max()
    noisy = SaltAndPepperNoise(0.3, salt)(-VALUES, MASK)
    assert_frequency(noisy[MASK] == 0, 0.15)
    assert_frequency(noisy[MASK] == value, 0.15)
    assert ((noisy == -VALUES) | (noisy == 0) | (noisy == value)).all()


def test_word_dropout_zeroes_tokens_without_rescaling():
    noisy = WordDropout(0.2)(VALUES)
    dropped = (noisy == 0).all(-1)
    assert_frequency(dropped, 0.2)
    assert torch.equal(noisy[~dropped], VALUES[~dropped])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: WordDropout(1.5), "rate"),
        (lambda: RandomPositionNoise(float("nan")), "rate"),
        (lambda: RandomPositionNoise(0.3, "word"), "scope"),
        (lambda: SaltAndPepperNoise(0.3, "min"), "salt"),
        (lambda: WordDropout(0.1)(VALUES[0]), "batch, length, width"),
        (lambda: WordDropout(0.1)(VALUES, MASK.T), "mask"),
    ],
)
def test_noise_rejects_invalid_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call()
