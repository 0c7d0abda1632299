"""`BeamSearch` against fairseq's beam search."""

import pytest
import torch

from fairseq_cwr.decoding import beam_search
from fairseq_cwr.decoding.beam_search import BeamSearch
from fairseq_cwr.decoding.incremental_decoder import is_standard_transformer
from fairseq_cwr.errors import InputError
from tests.support.beam_search import (
    MAX_LENGTH,
    UNTIED_TRANSFORMER_FLAGS,
    assert_search_matches_fairseq,
    build_partly_trained_model,
)
from tests.support.in_process import build_training_objects
from tests.support.training import LSTM_FLAGS

pytestmark = pytest.mark.e2e


@pytest.mark.parametrize(
    ("flags", "beam", "length_penalty"),
    [
        ("", 5, 1.0),
        ("", 1, 1.0),
        ("", 40, 2.0),
        ("--decoder-normalize-before --encoder-normalize-before", 4, 0.6),
        ("--decoder-learned-pos --layernorm-embedding --activation-fn gelu", 5, 1.0),
        ("--no-scale-embedding --no-token-positional-embeddings --decoder-embed-dim 24", 3, 0.0),
        ("--decoder-output-dim 8 --decoder-attention-heads 1", 5, 1.0),
    ],
)
def test_beam_search_matches_fairseq(data_bin, monkeypatch, flags, beam, length_penalty):
    monkeypatch.setattr(beam_search, "_MAX_CPU_CHUNK_LOGITS", 0)
    monkeypatch.setattr(beam_search, "_MIN_CHUNK_SENTENCES", 5)
    task, model, batch = build_partly_trained_model(data_bin, flags)
    assert is_standard_transformer(model)
    assert_search_matches_fairseq(task, model, batch, beam, length_penalty)


def test_is_standard_transformer_rejects_unsupported_models(data_bin):
    assert not is_standard_transformer(build_training_objects(data_bin, model=LSTM_FLAGS)[1])
    for flags in "--cross-self-attention", "--no-cross-attention", "--adaptive-softmax-cutoff 50":
        assert not is_standard_transformer(
            build_training_objects(data_bin, flags, UNTIED_TRANSFORMER_FLAGS)[1]
        )


def test_beam_search_rejects_diverged_model(data_bin):
    _, model, batch = build_partly_trained_model(data_bin)
    model.decoder.layers[0].fc1.bias.data[0] = torch.nan
    with pytest.raises(InputError, match="diverged"):
        BeamSearch(model, 5, 1.0)(batch["net_input"], MAX_LENGTH)
