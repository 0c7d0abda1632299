import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from fairseq_cwr import InputError, Perturber, Vocabulary
from tests.tokens import oracle

PIECES = [
    *oracle.SPECIAL_PIECES,
    "▁up",
    "da",
    "tion",
    "d",
    "a",
    "▁updat",
    "at",
    "ation",
    "▁pan",
    "and",
]
PIECES += ["<0xE4>", "madeupword0000"]
CORPUS = [[4, 5, 6, 2], [12, 5, 2], [9, 11, 14, 5, 2]]
VOCABULARY = Vocabulary(PIECES, special_ids=[0, 1, 2, 3], pad_id=1, unk_id=3)
METHODS = ["wr", "wr-l", "cwr", "cwr-l", "lm", "utr"]
BATCH = np.random.default_rng(0).integers(4, 14, (50, 20))


def perturb_batch(batch=BATCH, method="wr", epoch=1, ids=None, **options):
    perturb = Perturber(method, VOCABULARY, CORPUS, **{"rate": 0.5, **options})
    return perturb(batch, epoch=epoch, sentence_ids=range(len(batch)) if ids is None else ids)


def sample_selection(shape, rate=0.5, epoch=1, **options):
    perturb = Perturber("none", VOCABULARY, rate=rate, **options)
    return perturb.selection(np.full(shape, 5), epoch=epoch, sentence_ids=np.arange(shape[0]))


@pytest.mark.parametrize("rate", [0.1, 1])
@pytest.mark.parametrize("method", METHODS)
def test_samples_follow_exact_distribution(method, rate):
    surface_forms = [oracle.to_surface_form(piece, "sentencepiece") for piece in PIECES]
    for token, distribution in enumerate(
        oracle.compute_distributions(method, surface_forms, CORPUS)
    ):
        expected = rate * np.array(distribution) + (1 - rate) * np.eye(len(PIECES))[token]
        batch = np.full((2000, 50), token)
        noisy = perturb_batch(batch, method, epoch=token, rate=rate)
        counts, in_support = np.bincount(noisy.ravel(), minlength=len(PIECES)), expected > 0
        assert counts[in_support].sum() == batch.size
        if in_support.sum() > 1:
            assert (
                stats.chisquare(counts[in_support], expected[in_support] * batch.size).pvalue > 1e-4
            )


def test_samples_follow_distribution_of_large_vocabulary():
    pieces = [f"▁{number}" for number in range(20_000)]
    batch = np.full((20_000, 100), 1234)
    noisy = Perturber("wr-l", Vocabulary(pieces), rate=1)(
        batch, epoch=1, sentence_ids=np.arange(len(batch))
    )
    weights = stats.poisson.pmf([len(piece) for piece in pieces], 5)
    expected = weights / weights.sum() * batch.size
    assert stats.chisquare(np.bincount(noisy.ravel()), expected).pvalue > 1e-3


@pytest.mark.parametrize("shift", [(0, 1), (0, 2), (1, 0), (2, 0), (1, 1), (0, 16), (64, 0)])
def test_selection_is_independent_between_neighbours(shift):
    selected = sample_selection((20_000, 64))
    neighbours = np.roll(selected, shift, axis=(0, 1))
    assert stats.binomtest(int((selected == neighbours).sum()), selected.size).pvalue > 1e-3


def test_selection_count_is_binomial():
    counts = np.bincount(sample_selection((200_000, 12), rate=0.4).sum(axis=1), minlength=13)
    assert stats.chisquare(counts, stats.binom.pmf(range(13), 12, 0.4) * 200_000).pvalue > 1e-3


@pytest.mark.parametrize("change", [{"epoch": 2}, {"seed": 2}, {"side": "target"}])
def test_selection_is_independent_across_epochs_seeds_and_sides(change):
    agreements = sample_selection((5000, 40)) == sample_selection((5000, 40), **change)
    assert stats.binomtest(int(agreements.sum()), agreements.size).pvalue > 1e-3


@pytest.mark.parametrize("method", METHODS)
def test_noise_ignores_padding_row_order_and_layout(method):
    expected = perturb_batch(method=method)
    rows = [7, 3, 41]
    padded = np.asfortranarray(np.pad(BATCH[rows], ((0, 0), (3, 2)), constant_values=1))
    noisy = perturb_batch(padded, method, ids=rows)
    np.testing.assert_array_equal(noisy[:, 3:-2], expected[rows])
    assert np.all(np.delete(noisy, np.s_[3:-2], axis=1) == 1)


def test_selection_matches_utr_replacements():
    batch = np.random.default_rng(1).integers(4, len(PIECES), (50, 20))
    perturb = Perturber("cwr-l", VOCABULARY, CORPUS, rate=0.5)
    selected = perturb.selection(batch, epoch=1, sentence_ids=range(50))
    np.testing.assert_array_equal(selected, perturb_batch(batch, "utr") == 3)


@pytest.mark.parametrize("options", [{"rate": 0}, {"method": "none"}])
def test_perturber_returns_copy_without_noise(options):
    noisy = perturb_batch(**options)
    np.testing.assert_array_equal(noisy, BATCH)
    assert not np.shares_memory(noisy, BATCH)


@pytest.mark.parametrize("shape", [(0, 4), (3, 0)])
def test_perturber_accepts_empty_batch(shape):
    assert perturb_batch(np.zeros(shape, int)).shape == shape


def test_perturber_returns_tensor_without_modifying_input():
    torch = pytest.importorskip("torch")
    batch = torch.tensor(BATCH, dtype=torch.int32)
    noisy = perturb_batch(batch, ids=torch.arange(50))
    assert noisy.dtype == torch.int32
    assert noisy.tolist() == perturb_batch().tolist() != batch.tolist() == BATCH.tolist()


def test_pickled_perturber_gives_same_noise_without_torch_or_fairseq():
    script = (
        "import pickle, sys; perturb, batch = pickle.load(sys.stdin.buffer);"
        "print(perturb(batch, epoch=1, sentence_ids=range(50)).tolist());"
        "assert not {'torch', 'fairseq'} & set(sys.modules)"
    )
    payload = pickle.dumps((Perturber("cwr-l", VOCABULARY, CORPUS, rate=0.5), BATCH))
    output = subprocess.check_output([sys.executable, "-c", script], input=payload)
    assert output.decode().strip() == str(perturb_batch(method="cwr-l").tolist())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: perturb_batch(rate=1.5), "between 0 and 1, not 1.5"),
        (lambda: perturb_batch(rate=float("nan")), "between 0 and 1, not nan"),
        (lambda: perturb_batch(method="cwrl"), "Unknown method 'cwrl'"),
        (lambda: perturb_batch(method="sr"), "does not replace ids one for one"),
        (lambda: perturb_batch(candidates="all"), "tokens or lattice"),
        (lambda: perturb_batch(BATCH[0]), "not 1-D"),
        (lambda: perturb_batch(BATCH * 1.0), "of float64"),
        (lambda: perturb_batch([[4, 5], [4]]), "padded to one length"),
        (lambda: perturb_batch([[4, -100]]), "Id -100 is outside"),
        (lambda: perturb_batch([[4, 16]]), "Id 16 is outside"),
        (lambda: perturb_batch(ids=[1]), "must be 50 integers"),
        (lambda: Perturber("cwr", VOCABULARY), "corpus is empty"),
        (lambda: Perturber("cwr", VOCABULARY, [[4], ["da"]]), "Sentence 1 of the corpus"),
        (lambda: Perturber("cwr", VOCABULARY, [[4], [True]]), "Sentence 1 of the corpus"),
        (lambda: Perturber("lm", VOCABULARY, [[4, 99]]), "Id 99 is outside"),
        (lambda: Perturber("lm", VOCABULARY, [[2]]), "only special symbols"),
        (lambda: Perturber("utr", Vocabulary(["a"])), "unk_id"),
    ],
)
def test_perturber_rejects_invalid_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call()
