"""`TypoSampler`, against SentencePiece's own encoder and an edit distance."""

import numpy as np
import pytest
from sentencepiece import SentencePieceProcessor

from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.errors import InputError
from fairseq_cwr.tokens import Vocabulary
from fairseq_cwr.tokens.ragged import Ragged
from fairseq_cwr.tokens.resegment import TypoSampler, find_new_pieces
from tests.support.typos import classify_edit


@pytest.fixture(scope="module")
def corpus(data_bin):
    return Ragged.from_blocks(DataBin(data_bin).iter_blocks("train", "en"), np.int64)


@pytest.fixture(scope="module")
def processor(data_bin):
    return SentencePieceProcessor(str(data_bin / "spm.model"))


def sample_pieces(data_bin, corpus, rate, epoch=1, protected=(), **options):
    vocabulary = DataBin(data_bin).build_vocabulary("en", protected=protected)
    sampler = TypoSampler(
        data_bin / "spm.model", vocabulary, corpus.values, corpus.lengths, rate, **options
    )
    return [[vocabulary.pieces[i] for i in ids] for ids in Ragged(*sampler(epoch)).tolist()]


def decode_words(processor, sentences):
    return [word for pieces in sentences for word in processor.decode(pieces[:-1]).split()]


@pytest.mark.parametrize("rate", [0.1, 0.5, 1])
def test_typo_sampler_edits_words_at_rate_and_matches_sentencepiece(
    data_bin, corpus, processor, rate
):
    clean, noisy = (sample_pieces(data_bin, corpus, value) for value in (0, rate))
    pairs = zip(decode_words(processor, clean), decode_words(processor, noisy), strict=True)
    edits = [classify_edit(*pair) for pair in pairs]
    assert set(edits) - {"none"} == {"replace", "swap", "drop"}
    assert 1 - edits.count("none") / len(edits) == pytest.approx(rate, abs=0.04)
    for *pieces, last in noisy:
        assert (pieces, last) == (processor.encode(processor.decode(pieces), out_type=str), "</s>")


def test_typo_sampler_with_alpha_resegments_same_text(data_bin, corpus, processor):
    best, sampled = (sample_pieces(data_bin, corpus, 1, alpha=alpha) for alpha in (None, 0.05))
    assert decode_words(processor, sampled) == decode_words(processor, best)
    assert sum(map(len, sampled)) > 1.03 * sum(map(len, best))
    clean, resegmented = (sample_pieces(data_bin, corpus, 0, alpha=alpha) for alpha in (None, 0.05))
    assert decode_words(processor, resegmented) == decode_words(processor, clean)
    assert resegmented != clean


def test_typo_sampler_depends_only_on_seed_epoch_and_sentence(data_bin, corpus):
    expected, ids = sample_pieces(data_bin, corpus, 0.3, alpha=0.3), np.array([90, 3, 41])
    subset = sample_pieces(data_bin, corpus.take(ids), 0.3, alpha=0.3, sentence_ids=ids)
    assert subset == [expected[index] for index in ids]
    for change in {"epoch": 2}, {"seed": 2}:
        assert sample_pieces(data_bin, corpus, 0.3, alpha=0.3, **change) != expected


def test_typo_sampler_keeps_protected_pieces_and_tags(data_bin, processor):
    pieces = DataBin(data_bin).pieces["en"]
    word = max((piece for piece in pieces if piece.startswith("▁")), key=len)
    prefix = [*processor.encode("<2de>", out_type=str), word]
    sentence = [*prefix, "▁", "t", "h", "e", "</s>"]
    corpus = Ragged(np.tile(list(map(pieces.index, sentence)), 50), np.full(50, len(sentence)))
    samples = sample_pieces(data_bin, corpus, 1, protected=[word])
    assert all(sample[: len(prefix)] == prefix for sample in samples)
    assert "▁the</s>" not in {"".join(sample[len(prefix) :]) for sample in samples}


def test_typo_sampler_discards_typo_outside_vocabulary(data_bin):
    vocabulary = Vocabulary(["</s>", "▁", "t", "h", "e"])
    sampler = TypoSampler(data_bin / "spm.model", vocabulary, [1, 2, 3, 4, 0] * 200, [5] * 200, 1)
    text = "".join(vocabulary.pieces[token] for token in sampler(1)[0])
    assert set(text.replace("</s>", "").split("▁")) == {"", "the", "hte", "teh", "he", "te", "th"}


@pytest.mark.parametrize(("rate", "alpha"), [(1.5, None), (float("nan"), None), (0.1, 0)])
def test_typo_sampler_rejects_invalid_rate_or_alpha(data_bin, corpus, rate, alpha):
    with pytest.raises(InputError, match="must be"):
        sample_pieces(data_bin, corpus, rate, alpha=alpha)


def test_find_new_pieces_realigns_after_typo():
    vocabulary = Vocabulary(["▁ab", "▁a", "c", "▁d"])
    before, after = np.array([0, 2, 3, 2]), np.array([1, 2, 3, 2])
    assert find_new_pieces(before, after, vocabulary).tolist() == [True, True, False, False]
