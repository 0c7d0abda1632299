"""The packed forward and backward pass, against fairseq's own model and criterion."""

import itertools

import pytest
import torch

from fairseq_cwr.embedding import RandomPositionNoise, SaltAndPepperNoise, dropout
from fairseq_cwr.packed.runtime import Compiler
from fairseq_cwr.packed.transformer import Kernels, PackedTransformer
from fairseq_cwr.packed.view_noise import ViewNoise
from tests.support.packed import (
    assert_matches_fairseq,
    build_objective,
    build_packed_case,
    compute_packed_gradients,
)

PRE_NORM_FLAGS = "--encoder-normalize-before --decoder-normalize-before"


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--share-all-embeddings",
        f"--share-all-embeddings {PRE_NORM_FLAGS}",
        "--share-decoder-input-output-embed --decoder-normalize-before --activation-fn gelu",
        "--encoder-learned-pos --decoder-learned-pos --layernorm-embedding --no-scale-embedding",
        "--no-token-positional-embeddings --left-pad-source",
        "--decoder-embed-dim 8 --decoder-output-dim 12 --truncate-source --max-source-positions 9",
    ],
)
def test_loss_and_gradients_equal_fairseq(data_bin, flags):
    assert_matches_fairseq(*build_packed_case(data_bin, flags))


def test_bfloat16_gradients_approximate_float32(data_bin):
    model, _, batch, _ = build_packed_case(data_bin, "--share-all-embeddings")
    expected_terms, expected = compute_packed_gradients(model, batch)
    terms, actual = compute_packed_gradients(model, batch, dtype=torch.bfloat16)
    torch.testing.assert_close(terms, expected_terms, rtol=0.01, atol=0)
    actual, expected = (torch.cat([g.ravel() for g in x.values()]) for x in (actual, expected))
    assert 0 < (actual - expected).norm() < 0.1 * expected.norm()


def test_features_do_not_depend_on_other_sentences_in_row(data_bin):
    model, _, batch, _ = build_packed_case(data_bin)
    transformer, objective = PackedTransformer(model, torch.float32), build_objective(model)
    before = transformer.compute_features(batch, objective, Kernels())
    for tokens, _, segments, _ in batch.source, batch.target:
        tokens[segments % 2 == 0] = 9
    after = transformer.compute_features(batch, objective, Kernels())
    segments = batch.target[2]
    is_modified = (segments % 2 == 0) & (segments > 0)
    assert (is_modified.any(2) & (segments % 2 == 1).any(2)).any()
    assert after[segments % 2 == 1].equal(before[segments % 2 == 1])
    assert (after != before).any(3)[is_modified].all()


def record_dropout_masks(monkeypatch, transformer, batch, objective, seeds):
    masks, draw = [], dropout.draw_dropout_mask

    def draw_and_record(shape, rate, seed):
        masks.append((round(float(rate), 2), draw(shape, rate, seed)))
        return masks[-1][1]

    monkeypatch.setattr(dropout, "draw_dropout_mask", draw_and_record)
    for seed in seeds:
        torch.manual_seed(seed)
        transformer.compute_features(batch, objective, Kernels())
    return masks


def test_dropout_masks_are_independent_across_elements_layers_views_and_steps(
    data_bin, monkeypatch
):
    flags = "--dropout 0.3 --attention-dropout 0.2 --activation-dropout 0.1 --consistency-weight 1"
    model, _, batch, _ = build_packed_case(data_bin, flags)
    transformer = PackedTransformer(model, torch.float32)
    masks = record_dropout_masks(monkeypatch, transformer, batch, build_objective(model), (1, 2))
    # For each step: 2 embeddings, 2 encoder layers and 2 decoder layers.
    expected_rates = 2 * ([0.3] * (2 + 2 * 2 + 2 * 3) + [0.2] * (2 + 2 * 2) + [0.1] * 4)
    assert sorted(rate for rate, _ in masks) == sorted(expected_rates)
    sample_count = min(mask.numel() for _, mask in masks) // 2 - 16
    tolerance, samples = 5 / sample_count**0.5, []
    for rate, mask in masks:
        assert mask.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
        assert abs((mask == 0).float().mean() - rate) < tolerance / 2
        # Each view, and the first view shifted by one element and by one token.
        first_view, second_view = mask.view(2, -1)
        samples += [x[:sample_count] for x in (first_view, second_view)]
        samples += [first_view[lag : lag + sample_count] for lag in (1, 16)]
    correlations = torch.stack(samples).corrcoef().fill_diagonal_(0)
    assert correlations.abs().max() < tolerance


@pytest.mark.e2e
def test_compiled_kernels_equal_fairseq_and_draw_independent_masks(data_bin, caplog):
    compiler = Compiler(is_enabled=True)
    kernels = Kernels.from_compiler(compiler)
    assert_matches_fairseq(*build_packed_case(data_bin, PRE_NORM_FLAGS), kernels=kernels)

    # A compiler can merge two calls that have equal arguments, or redraw a mask for the gradient.
    x, rate = torch.ones(2, 5000, requires_grad=True), torch.tensor(0.5)
    drop_twice = compiler.compile(
        lambda x: dropout.apply_dropout(dropout.apply_dropout(x, rate), rate)
    )
    outputs = [drop_twice(x), drop_twice(x)]
    assert (outputs[0] > 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert not outputs[0].equal(outputs[1])
    assert torch.autograd.grad(outputs[0].sum(), x)[0].equal(outputs[0])
    assert "uncompiled" not in caplog.text


SEGMENTS = torch.tensor([[1, 1, 1, 2, 2, 3, 0, 0], [4, 4, 4, 4, 5, 5, 5, 5]])
#: Each cell's embedding is its flat index plus 1.
CELLS = torch.arange(1.0, 17).view(2, 8, 1).expand(2, 8, 50)


def test_sentence_scope_rpn_permutes_within_each_segment():
    sources = set()
    for seed in range(40):
        torch.manual_seed(seed)
        noisy = (
            RandomPositionNoise(1, "sentence").perturb_packed(CELLS, SEGMENTS)[:, :, 0].long() - 1
        )
        assert sorted(noisy.ravel().tolist()) == list(range(16))
        sources |= set(enumerate(noisy.ravel().tolist()))
    sentences = [(0, 1, 2), (3, 4), (8, 9, 10, 11), (12, 13, 14, 15)]
    expected = {pair for cells in sentences for pair in itertools.permutations(cells, 2)}
    assert sources == expected | {(5, 5), (6, 6), (7, 7)}


@pytest.mark.parametrize(("is_chained", "last_fraction"), [(False, 0.5), (True, 0.75)])
def test_view_noise_spares_clean_view_and_padding(is_chained, last_fraction):
    torch.manual_seed(0)
    noise = ViewNoise(SaltAndPepperNoise(0.5, "one"), 1, is_chained)
    views = (CELLS + 1).expand(3, -1, -1, -1)
    is_changed = (noise(views, SEGMENTS.expand(3, -1, -1)) != views).float()
    fractions = is_changed[:, SEGMENTS > 0].mean((1, 2))
    assert fractions.tolist() == pytest.approx([0, 0.5, last_fraction], abs=0.06)
    assert not is_changed[:, SEGMENTS == 0].any()
