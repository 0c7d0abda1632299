"""Comparison of `BeamSearch` with fairseq's, on models whose predictions have high entropy."""

from argparse import Namespace

import pytest
import torch

from fairseq_cwr.decoding.beam_search import BeamSearch
from tests.support.in_process import build_training_objects
from tests.support.training import TRANSFORMER_FLAGS

MAX_LENGTH = 40
UNTIED_TRANSFORMER_FLAGS = TRANSFORMER_FLAGS.replace("--share-all-embeddings", "")


def build_partly_trained_model(data_bin, flags=""):
    """Return a task, a model after 40 updates on one batch, and that batch."""
    task, model, criterion, batch = build_training_objects(
        data_bin, f"--decoder-layers 2 {flags}", UNTIED_TRANSFORMER_FLAGS
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(40):
        optimizer.zero_grad()
        criterion(model, batch)[0].backward()
        optimizer.step()
    return task, model.eval(), batch


def assert_search_matches_fairseq(task, model, batch, beam, length_penalty):
    for max_length in 4, MAX_LENGTH:
        args = Namespace(beam=beam, lenpen=length_penalty, max_len_b=max_length)
        reference = task.build_generator([model], args).generate([model], batch)
        actual = BeamSearch(model, beam, length_penalty)(batch["net_input"], max_length)
        expected = [best["tokens"][:-1].tolist() for best, *_ in reference]
        assert [best.tokens for best, *_ in actual] == expected
        for hypotheses, references in zip(actual, reference, strict=True):
            # The order of hypotheses with almost equal scores depends on rounding.
            scores = {
                tuple(item["tokens"][:-1].tolist()): item["score"].item() for item in references
            }
            actual_scores = {tuple(item.tokens): item.score for item in hypotheses}
            assert actual_scores == pytest.approx(scores, abs=1e-4)
            assert list(actual_scores.values()) == pytest.approx(list(scores.values()), abs=1e-4)
            assert all(item.is_truncated == (len(item.tokens) == max_length) for item in hypotheses)
    assert len(set(map(len, expected))) > 1
