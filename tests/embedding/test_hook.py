import copy
import pickle

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from fairseq_cwr.embedding import (
    RandomPositionNoise,
    Site,
    WordDropout,
    attach,
    noisy_view,
    zeroed_tokens,
)
from fairseq_cwr.errors import InputError
from tests.embedding.toy_model import DECODER_INPUT, PAD, SOURCE, ToyTranslator, pad_right


def test_attach_acts_in_training_only_and_is_removable():
    model = ToyTranslator()
    clean, keys = model(), list(model.state_dict())
    handle = attach(model.embedding, RandomPositionNoise(0.3))
    assert len({clean.item(), model().item(), model().item()}) == 3
    assert list(model.state_dict()) == keys
    assert model.eval()() == clean
    handle.remove()
    assert model.train()() == clean


@pytest.mark.parametrize(
    ("padding_idx", "pad_id", "unchanged_ids"),
    [(1, None, [1]), (None, 0, [0]), (1, 2, [2]), (None, None, [])],
)
def test_attach_uses_pad_id_or_padding_idx(padding_idx, pad_id, unchanged_ids):
    embedding = nn.Embedding(3, 4, padding_idx)
    nn.init.ones_(embedding.weight)
    attach(embedding, WordDropout(1), pad_id=pad_id)
    assert (
        embedding(input=torch.arange(3)[None])[0, :, 0].nonzero().flatten().tolist()
        == unchanged_ids
    )


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_attach_within_encoder_excludes_decoder_in_clone(clone):
    original = ToyTranslator()
    attach(original.embedding, WordDropout(1), within=original.encoder)
    model = clone(original)
    model()
    assert not model.encoder.recorded_embeddings[0].any()
    assert torch.equal(model.decoder.recorded_embeddings[0], model.embedding.weight[DECODER_INPUT])


@pytest.mark.parametrize("scope", ["batch", "sentence"])
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_under_autocast_replays_noise(scope, reentrant):
    gradients = []
    for run in (lambda call, dummy_input, **_: call(dummy_input)), checkpoint:
        model = ToyTranslator(dropout=0.3)
        attach(model.embedding, RandomPositionNoise(0.3, scope), within=model.encoder)
        dummy_input = torch.ones((), requires_grad=True)
        with torch.autocast("cpu", torch.bfloat16):
            loss = run(lambda one, model=model: one * model(), dummy_input, use_reentrant=reentrant)
        loss.backward()
        assert model.embedding.weight.grad[4:11].any(1).all()
        gradients.append(model.pop_gradient())
    assert len(model.encoder.recorded_embeddings) == 2
    assert torch.equal(*gradients)


@pytest.mark.parametrize("decoder", [False, True])
def test_noisy_view_affects_only_its_sites_within_block(decoder):
    model = ToyTranslator()
    clean = model()
    with noisy_view(model.get_sites(decoder), WordDropout(1)):
        model()
    assert not model.encoder.recorded_embeddings[1].any()
    assert torch.equal(
        model.decoder.recorded_embeddings[1], model.decoder.recorded_embeddings[0] * (not decoder)
    )
    assert model() == clean


def test_zeroed_tokens_handles_moved_padding():
    model = ToyTranslator()
    nn.init.ones_(model.embedding.weight[PAD])
    selected_ids = torch.tensor([4, 7, 9, 10])
    with zeroed_tokens(
        model.get_sites()[0], SOURCE, torch.isin(SOURCE, selected_ids) | (SOURCE == PAD)
    ):
        model().backward()
    is_unchanged = ~torch.isin(pad_right(SOURCE), selected_ids)
    assert torch.equal(
        model.encoder.recorded_embeddings[0], model.embed_source() * is_unchanged[..., None]
    )
    assert torch.equal(model.decoder.recorded_embeddings[0], model.embedding.weight[DECODER_INPUT])
    assert not model.embedding.weight.grad[[7, 9, 10]].any()


def test_views_reject_uncalled_site_and_shape_mismatch():
    model = ToyTranslator()
    uncalled_site = Site(model.embedding, model.output)
    with (
        pytest.raises(InputError, match="never called"),
        noisy_view([uncalled_site], WordDropout(1)),
    ):
        model()
    with (
        pytest.raises(InputError, match="never called"),
        zeroed_tokens(uncalled_site, SOURCE, SOURCE),
    ):
        model()
    with (
        pytest.raises(InputError, match="ids and selected"),
        zeroed_tokens(uncalled_site, SOURCE, DECODER_INPUT),
    ):
        model()
