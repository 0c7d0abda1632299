"""`translate --nbest` and `--batch-size`."""

import math
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_cwr.decoding.backend import Hypothesis, OutputLimit, iter_batches
from fairseq_cwr.decoding.nbest import combine_segments
from tests.decoding.translation_runs import CHINESE, translate_lines, translate_nbest
from tests.support.commands import run_command, run_expecting_error
from tests.support.training import LSTM_FLAGS, run_training


@pytest.mark.e2e
@pytest.mark.parametrize("architecture", ["transformer", "lstm"])
def test_nbest_matches_fairseq_generate(trained_model, tmp_path, architecture):
    data, checkpoint = trained_model.parent / "bin", trained_model / "checkpoint_best.pt"
    if architecture == "lstm":
        run_training(data, tmp_path, "--max-epoch 3", model=LSTM_FLAGS)
        checkpoint = tmp_path / "checkpoint_last.pt"
    flags = "--nbest 3 --beam 4 --lenpen 0.6 --cpu"
    output = run_command("fairseq-generate", data, "--path", checkpoint, flags).stdout
    expected = [[] for _ in CHINESE]
    for row in output.splitlines():
        if row.startswith("D-"):
            label, score, text = row.split("\t")
            # fairseq-generate prints base-2 logarithms.
            natural_score = pytest.approx(float(score) * math.log(2), abs=2e-4)
            expected[int(label[2:])].append((text, natural_score))
    assert {len(translations) for translations in expected} == {3}
    assert translate_nbest(checkpoint, CHINESE, flags, "--batch-size 4") == expected


@pytest.mark.e2e
def test_nbest_sums_sentence_scores_and_keeps_blank_lines(trained_model):
    lines = [CHINESE[0], "", CHINESE[1], CHINESE[0] + CHINESE[1]]
    first, blank, second, joined = translate_nbest(trained_model, lines, "--nbest 4")
    assert blank == [("", 0.0)]
    pairs = [(f"{a} {b}", x + y) for (a, x), (b, y) in product(first, second)]
    best_pairs = sorted(pairs, key=lambda pair: -pair[1])[:4]
    assert joined == [(text, pytest.approx(score, abs=2e-4)) for text, score in best_pairs]
    assert translate_lines(trained_model, lines)[3] == joined[0][0]


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--nbest 6", "--nbest must be at most --beam (5), got 6"),
        ("--nbest 0", "--nbest must be an integer of at least 1, got 0"),
        ("--batch-size 0", "--batch-size must be an integer of at least 1, got 0"),
        ("--lenpen nan", "--lenpen must be finite"),
    ],
)
def test_translate_rejects_invalid_search_flags(flags, expected):
    assert expected in run_expecting_error("fairseq-cwr translate model", flags)


@given(
    st.lists(st.lists(st.integers(-9, 0), min_size=1, max_size=3), max_size=4), st.integers(1, 5)
)
def test_combine_segments_matches_exhaustive_search(scores, nbest):
    segments = [
        [Hypothesis([token], score, False) for token, score in enumerate(row)] for row in scores
    ]
    actual = combine_segments(segments, nbest)
    expected_scores = sorted(map(sum, product(*scores)), reverse=True)[:nbest]
    assert [hypothesis.score for hypothesis in actual] == expected_scores
    assert len({tuple(hypothesis.tokens) for hypothesis in actual}) == len(actual)
    for tokens, score, _ in actual:
        assert score == sum(row[token] for row, token in zip(scores, tokens, strict=True))


@given(st.lists(st.integers(1, 20)), st.none() | st.integers(1, 4))
def test_iter_batches_covers_sources_within_limits(lengths, batch_size):
    limits = [OutputLimit(10, 100), OutputLimit(20, 200)]
    backend = SimpleNamespace(output_limits=limits, max_batch_tokens=18)
    lengths, covered = np.array(lengths, np.int64), []
    for indices, max_length in iter_batches(backend, lengths, batch_size):
        assert len(indices) <= (batch_size or max(1, 18 // lengths[indices].max()))
        assert set(np.where(lengths[indices] > 10, 200, 100)) == {max_length}
        covered += indices.tolist()
    assert sorted(covered) == list(range(len(lengths)))
