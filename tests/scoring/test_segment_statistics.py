"""Each line's statistics, against those that sacrebleu computes one line at a time."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sacrebleu import BLEU, CHRF, TER

from fairseq_cwr.scoring import METRICS, segment_statistics
from fairseq_cwr.scoring.inputs import Document
from fairseq_cwr.scoring.text_settings import TextSettings

# Few distinct words, so that n-grams repeat and lengths tie.
WORDS = ["a ", "a ", "b ", "A", "1", "(b) ", ".", "-\n", "\0", "\xa0", "好", "\U0001f600", "\ud800"]
LINES = st.lists(st.sampled_from(WORDS), max_size=12).map("".join)
#: For each line: two runs and three references.
ROWS = st.lists(st.tuples(*[LINES] * 5), min_size=1, max_size=6)


@pytest.mark.parametrize(
    ("key", "tokenizer", "lowercase", "oracle"),
    [
        ("bleu", "13a", False, BLEU(force=True)),
        ("bleu", "13a", True, BLEU(lowercase=True, force=True)),
        ("bleu", "zh", True, BLEU(tokenize="zh", lowercase=True, force=True)),
        ("chrf", "13a", False, CHRF()),
        ("chrf++", "13a", True, CHRF(word_order=2, lowercase=True)),
        ("ter", "13a", False, TER()),
    ],
)
@settings(max_examples=60, deadline=None)
@given(ROWS, st.integers(1, 3), st.sampled_from([1, 100, 10_000]))
def test_text_statistics_match_sacrebleu(
    key, tokenizer, lowercase, oracle, rows, reference_count, block_size
):
    documents = [Document("text", lines) for lines in zip(*rows, strict=True)]
    runs, references = documents[:2], documents[2 : 2 + reference_count]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segment_statistics, "_BLOCK_CHARACTER_COUNT", block_size)
        actual = segment_statistics.compute_text_statistics(
            METRICS[key], runs, references, TextSettings(tokenizer, lowercase)
        )
    reference_lines = [reference.lines for reference in references]
    expected = [oracle._extract_corpus_statistics(run.lines, reference_lines) for run in runs]
    np.testing.assert_array_equal(actual.matrix, np.hstack(expected))
    assert actual.signature == str(oracle.get_signature())
