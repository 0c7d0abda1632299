import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_cwr import Perturber, Vocabulary
from fairseq_cwr.tokens import candidates, perturber
from tests.tokens import oracle

PIECE_TEMPLATES = {
    "sentencepiece": ["{}", "▁{}", "{}▁a", "▁"],
    "subword-nmt": ["{}", "{}@@"],
    "wordpiece": ["{}", "##{}"],
    "byte-level": ["{}", "Ġ{}", "{}Ã©", "Ġ"],
    "words": ["{}"],
}


def find_candidate_pieces(pieces, lines, **options):
    pieces = [*oracle.SPECIAL_PIECES, *pieces.split()]
    sentences = [[pieces.index(piece) for piece in line.split()] for line in lines]
    perturb = Perturber("cwr", Vocabulary(pieces, [0, 1, 2, 3], 1, 3), sentences, **options)
    return {
        piece: {pieces[y] for y in np.flatnonzero(perturb.distribution(x)) if y != x}
        for x, piece in enumerate(pieces)
    }


@st.composite
def generate_corpus(draw, convention):
    stems = st.lists(st.sampled_from(["a", "b", "'", "&apos;"]), min_size=1, max_size=3)
    piece = st.builds(str.format, st.sampled_from(PIECE_TEMPLATES[convention]), stems.map("".join))
    perturbable = draw(st.lists(piece, min_size=1, max_size=14, unique=True))
    pieces = [*oracle.SPECIAL_PIECES, *perturbable, "<0xE4>", "madeupword0000"]
    token = st.integers(4, 3 + len(perturbable)) | st.integers(0, len(pieces) - 1)
    sentences = draw(st.lists(st.lists(token, max_size=8), max_size=5))
    return pieces, [*sentences, [4]]


@pytest.mark.parametrize("mode", ["tokens", "lattice"])
@pytest.mark.parametrize("convention", PIECE_TEMPLATES)
@given(data=st.data())
def test_distribution_matches_reference_implementation(convention, mode, data):
    pieces, sentences = data.draw(generate_corpus(convention))
    vocabulary = Vocabulary(pieces, [0, 1, 2, 3], 1, 3, convention=convention)
    surface_forms = [oracle.to_surface_form(piece, convention) for piece in pieces]
    for method in ["cwr", "cwr-l", "wr", "wr-l", "lm", "utr", "none"]:
        perturb = Perturber(method, vocabulary, sentences, candidates=mode)
        np.testing.assert_allclose(
            [perturb.distribution(x) for x in range(len(pieces))],
            oracle.compute_distributions(method, surface_forms, sentences, mode),
            rtol=1e-9,
        )


@pytest.mark.parametrize("mode", ["tokens", "lattice"])
def test_candidates_are_independent_of_chunk_size(monkeypatch, mode):
    monkeypatch.setattr(perturber, "_TOKENS_PER_CHUNK", 13)
    monkeypatch.setattr(candidates, "_TOKENS_PER_BLOCK", 3)
    rng = np.random.default_rng(1)
    words = {"".join(rng.choice(list("▁abcd"), rng.integers(1, 4))) for _ in range(80)}
    pieces = [*oracle.SPECIAL_PIECES, *sorted(words)]
    sentences = [rng.integers(0, len(pieces), rng.integers(9)) for _ in range(30)]

    perturb = Perturber("cwr", Vocabulary(pieces, range(4)), iter(sentences), candidates=mode)

    surface_forms = [oracle.to_surface_form(piece, "sentencepiece") for piece in pieces]
    np.testing.assert_allclose(
        [perturb.distribution(x) for x in range(len(pieces))],
        oracle.compute_distributions("cwr", surface_forms, sentences, mode),
    )


def test_candidates_match_paper_example():
    example = "up da tion d a updat at ation pan and", ["up da tion", "pan da"]
    candidate_sets = find_candidate_pieces(*example)
    assert candidate_sets["da"] == {"a", "and", "at", "ation", "d", "updat"}
    assert candidate_sets["up"] == {"updat"}
    assert candidate_sets["tion"] == {"at", "ation", "updat"}
    assert candidate_sets["pan"] == {"a", "and"}
    assert candidate_sets["d"] == set()
    assert find_candidate_pieces(*example, candidates="lattice")["d"] == {"and", "da", "updat"}


def test_candidates_exclude_self_overlap():
    vocabulary = Vocabulary(["al", "ll", "l"])
    assert Perturber("cwr", vocabulary, [[0, 1]]).distribution(1).tolist() == [0, 0, 1]


def test_candidates_treat_moses_escape_as_one_character():
    candidate_sets = find_candidate_pieces("&apos;s pos@@ s &apos;@@", ["&apos;s"])
    assert candidate_sets["&apos;s"] == {"s", "&apos;@@"}


def test_candidates_do_not_span_special_tokens_or_sentences():
    assert find_candidate_pieces("a b ab", ["a <unk> b", "a", "b"])["a"] == set()
