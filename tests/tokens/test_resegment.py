import math
from collections import Counter
from itertools import chain

import numpy as np
import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import read_lines
from fairseq_cwr.tokens import Vocabulary
from fairseq_cwr.tokens.resegment import Resegmenter, resegmenter
from tests.support.real_data import DATA_DIRECTORY, requires_real_data

PIECES = "▁ a b c ▁a ▁b ab ba bc ▁ab abc ▁abc cab & amp ; &amp; @ @a"
SCORES = {piece: -1 - index * 7 % 11 / 4 for index, piece in enumerate(PIECES.split())}
WORD_SPANNING_SCORES = {**SCORES, "c▁": -2.0, "bc▁a": -1.5}
FIXED_PIECES = ["<s>", "<pad>", "</s>", "<unk>", "<0xE4>", "cc", "üß"]


def write_model(path, scores=SCORES, model_type=TrainerSpec.UNIGRAM):
    model = ModelProto(trainer_spec=TrainerSpec(model_type=model_type))
    model.pieces.add(piece="<unk>", type=ModelProto.SentencePiece.UNKNOWN)
    model.pieces.add(piece="cc", type=ModelProto.SentencePiece.USER_DEFINED)
    for piece, score in scores.items():
        model.pieces.add(piece=piece, score=score)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("sr") / "unigram.model")


def sample_segmentations(model, sentences, pieces=SCORES, epoch=1, protected=(), **options):
    """Return each sentence's sampled pieces, with ids in a different order from the model's."""
    vocabulary = Vocabulary([*FIXED_PIECES, *sorted(pieces)], protected=protected)
    id_by_piece = {piece: index for index, piece in enumerate(vocabulary.pieces)}
    tokens = np.array([id_by_piece[piece] for piece in chain(*sentences)], np.uint16)
    lengths = list(map(len, sentences))
    tokens, lengths = Resegmenter(model, vocabulary, tokens, lengths, **options)(epoch)
    assert lengths.sum() == len(tokens)
    sampled = np.array(vocabulary.pieces)[tokens]
    return [tuple(row.tolist()) for row in np.split(sampled, lengths.cumsum()[:-1])]


def enumerate_segmentations(text, pieces):
    if not text:
        yield ()
    for piece in filter(text.startswith, pieces):
        for suffix in enumerate_segmentations(text[len(piece) :], pieces):
            yield piece, *suffix


def assert_distribution(samples, weights):
    counts = Counter(samples)
    assert counts.keys() <= weights.keys()
    expected = np.array(list(weights.values())) / sum(weights.values()) * len(samples)
    assert expected.min() > 3
    assert stats.chisquare([counts[path] for path in weights], expected).pvalue > 1e-3


@pytest.mark.parametrize(
    ("sentence", "scores", "missing", "alpha"),
    [
        ("▁abc ab", SCORES, [], 0.5),
        ("▁ab c", SCORES, [], 1.0),
        ("▁ab ▁ab ▁ab", SCORES, [], 0.2),  # Equal words are sampled independently.
        ("▁abc ▁ab", WORD_SPANNING_SCORES, [], 0.3),
        ("▁abc ab", SCORES, ["c", "▁a"], 0.5),  # Only "cab" can follow "▁ab".
        ("▁ab c ▁abc", SCORES, ["b", "ab", "bc"], 0.5),  # No path continues "▁a".
        ("▁a &amp; a", SCORES, [], 0.5),
    ],
)
def test_distribution_matches_exact_enumeration(tmp_path, sentence, scores, missing, alpha):
    model, pieces = write_model(tmp_path / "model", scores), scores.keys() - missing
    paths = enumerate_segmentations(sentence.replace(" ", ""), sorted(pieces))
    weights = {path: math.exp(alpha * sum(map(scores.get, path))) for path in paths}
    assert len(weights) > 2
    assert_distribution(
        sample_segmentations(model, [sentence.split()] * 20_000, pieces, alpha=alpha), weights
    )


def test_distribution_matches_sentencepiece_sampler(model):
    processor = sentencepiece.SentencePieceProcessor(str(model))
    texts = ["abcab ba"] * 30_000
    reference = processor.encode(
        texts, out_type=str, enable_sampling=True, alpha=0.3, nbest_size=-1
    )
    actual = sample_segmentations(model, processor.encode(texts, out_type=str), alpha=0.3)
    actual, reference = Counter(actual), Counter(map(tuple, reference))
    assert actual.keys() == reference.keys()
    table = [[actual[path], reference[path]] for path in actual]
    # SentencePiece's sampler cannot be seeded, so the p-value threshold is low.
    assert stats.chi2_contingency(table).pvalue > 1e-8


CORPORA = st.lists(st.lists(st.sampled_from([*FIXED_PIECES, *SCORES]), max_size=9), max_size=6).map(
    lambda rows: [["▁abc", "ab"], *rows]
)


@settings(max_examples=60)
@given(CORPORA)
def test_resegmenter_preserves_text_and_fixed_pieces(model, corpus):
    def join_pieces(sentence):
        return "".join(
            f"[{piece}]" if piece in [*FIXED_PIECES, "@a"] else piece for piece in sentence
        )

    samples = sample_segmentations(model, corpus, protected=["@a"], alpha=0.05)
    assert list(map(join_pieces, samples)) == list(map(join_pieces, corpus))


@settings(max_examples=40)
@given(CORPORA, st.integers(1, 9))
def test_resegmenter_is_independent_of_other_sentences_and_chunk_size(model, corpus, chunk_size):
    expected = sample_segmentations(model, corpus)
    ids = [*range(len(corpus) - 1, 0, -2), 0]
    with pytest.MonkeyPatch.context() as patch:
        for name in "_TOKENS_PER_CHUNK", "_TOKENS_PER_BLOCK", "_WORDS_PER_BLOCK":
            patch.setattr(resegmenter, name, chunk_size)
        assert sample_segmentations(model, corpus) == expected
        assert sample_segmentations(model, [corpus[i] for i in ids], sentence_ids=ids) == [
            expected[i] for i in ids
        ]


@pytest.mark.parametrize("change", [{"epoch": 2}, {"seed": 2}])
def test_samples_are_independent_across_epochs_and_seeds(model, change):
    corpus = [["▁ab"]] * 5000
    weights = {
        path: math.exp(0.5 * sum(map(SCORES.get, path)))
        for path in enumerate_segmentations("▁ab", SCORES)
    }
    pairs = {(a, b): weights[a] * weights[b] for a in weights for b in weights}
    sampled = zip(
        sample_segmentations(model, corpus),
        sample_segmentations(model, corpus, **change),
        strict=True,
    )
    assert_distribution(list(sampled), pairs)


def test_long_word_does_not_underflow(model):
    (sampled,) = sample_segmentations(model, [["ab"] * 2000], alpha=1)
    assert "".join(sampled) == "ab" * 2000
    assert set(sampled) == {"a", "b", "ab", "ba"}


@requires_real_data
def test_trained_model_matches_sentencepiece_on_real_text(tmp_path):
    lines = read_lines(DATA_DIRECTORY / "iwslt14-de-en" / "valid.de")[:2000]
    options = {"vocab_size": 1500, "byte_fallback": True, "num_threads": 1, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_prefix=tmp_path / "de", **options
    )
    processor = sentencepiece.SentencePieceProcessor(str(tmp_path / "de.model"))
    pieces = set(processor.id_to_piece(list(range(1500)))) - set(FIXED_PIECES)
    corpus = processor.encode(lines, out_type=str)
    actual = sample_segmentations(tmp_path / "de.model", corpus, pieces, alpha=0.2)
    reference = processor.encode(lines, enable_sampling=True, alpha=0.2, nbest_size=-1)
    assert list(map("".join, actual)) == list(map("".join, corpus))
    assert sum(map(len, actual)) == pytest.approx(sum(map(len, reference)), rel=0.015)


def test_resegmenter_rejects_unusable_models(tmp_path, model):
    (tmp_path / "text").write_text("▁a 12\n", encoding="utf-8")
    (tmp_path / "empty").touch()
    for path, piece, message in [
        (write_model(tmp_path / "bpe", model_type=TrainerSpec.BPE), "a", "is a BPE model"),
        (tmp_path / "text", "a", "not a SentencePiece model"),
        (tmp_path / "empty", "a", "not a SentencePiece model"),
        (tmp_path / "absent", "a", "Cannot read"),
        (model, "▁cab", "not the model that segmented .* '▁cab'"),
        (write_model(tmp_path / "greek", {"α": -1}), "b", "not the model that segmented"),
    ]:
        with pytest.raises(InputError, match=message):
            sample_segmentations(path, [["a", piece]], {*SCORES, "▁cab"})
    # A joined dictionary may contain pieces of the other language's model.
    assert sample_segmentations(model, [["a"]], {*SCORES, "▁cab"}) == [("a",)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"alpha": 0}, "alpha"),
        ({"tokens": [], "lengths": []}, "empty"),
        ({"tokens": [0.0, 1.0]}, "integers"),
        ({"tokens": [0, 2]}, "outside the vocabulary"),
        ({"lengths": [3]}, "add up to 2"),
        ({"lengths": [3, -1]}, "0 or more"),
        ({"sentence_ids": [1, 2]}, "one for each sentence"),
    ],
)
def test_resegmenter_rejects_invalid_arguments(model, change, message):
    with pytest.raises(InputError, match=message):
        Resegmenter(model, Vocabulary(["a", "b"]), **{"tokens": [0, 1], "lengths": [2], **change})
