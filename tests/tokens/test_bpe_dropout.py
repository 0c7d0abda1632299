import io
import random
from collections import Counter
from itertools import chain

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from subword_nmt.apply_bpe import BPE

from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import read_lines
from fairseq_cwr.tokens import Vocabulary
from fairseq_cwr.tokens.resegment import BpeDropout, bpe_dropout, find_new_pieces, resegmenter
from tests.support.real_data import DATA_DIRECTORY, requires_real_data

# "abc" has two derivations, and "a b" is a duplicate.
MERGES = "a a\na b\nb c\nb c</w>\nab c\na bc\naa aa\na bc</w>\nab ab\naa a</w>\na b\nab c</w>\n"
CODES = "#version: 0.2\n" + MERGES
CODES_0_1 = "a a\nc </w>\na b\nb c\nb c</w>\nab c\naa </w>\na bc</w>\naa aa\nab ab\n"
SPECIAL_PIECES = ["</s>", "<unk>"]


def list_substring_pieces(text):
    return {
        word[start:end] + separator
        for word in text.split()
        for end in range(len(word) + 1)
        for start in range(end)
        for separator in ("", "@@")
    }


def build_reference(codes=CODES, pieces=None):
    return BPE(io.StringIO(codes), vocab=pieces)


def remove_separators(line):
    return line.replace("@@ ", "")


@pytest.fixture(scope="module")
def sample_lines(tmp_path_factory):
    path = tmp_path_factory.mktemp("bpe") / "codes"

    def sample(lines, codes=CODES, pieces=None, epoch=1, protected=(), **options):
        """Resegment `lines`. By default, the vocabulary has every substring of their words."""
        path.write_bytes(codes if isinstance(codes, bytes) else codes.encode())
        if pieces is None:
            pieces = list_substring_pieces(" ".join(map(remove_separators, set(lines))))
        sentences = [line.split() for line in lines]
        pieces = SPECIAL_PIECES + sorted({*pieces, *chain(*sentences)} - {*SPECIAL_PIECES})
        vocabulary = Vocabulary(pieces, unk_id=1, convention="subword-nmt", protected=protected)
        id_by_piece = {piece: index for index, piece in enumerate(pieces)}
        tokens = np.array([id_by_piece[piece] for piece in chain(*sentences)], np.uint16)
        dropout = BpeDropout(path, vocabulary, tokens, list(map(len, sentences)), **options)
        tokens, lengths = dropout(epoch)
        assert tokens.dtype == np.int32
        assert lengths.sum() == len(tokens)
        sampled = iter(tokens.tolist())
        return [" ".join(pieces[next(sampled)] for _ in range(length)) for length in lengths]

    return sample


def assert_same_distribution(actual, expected):
    actual, expected = Counter(actual), Counter(expected)
    totals = actual + expected
    table = [[actual[key], expected[key]] for key in totals if totals[key] >= 20]
    assert len(table) > 2
    if rare := [key for key in totals if totals[key] < 20]:
        table.append([sum(counts[key] for key in rare) for counts in (actual, expected)])
    assert stats.chi2_contingency(table).pvalue > 1e-3


@pytest.mark.parametrize(
    ("text", "codes", "missing", "rate"),
    [
        ("abcabc", CODES, [], 0.1),
        ("abcabc", CODES, [], 0.6),  # The redraw and the stop rule.
        ("aaaaaaa", CODES, [], 0.3),  # Overlapping pairs.
        ("abababc", CODES, [], 0.3),  # Several merges in one iteration.
        ("abc abc", CODES, [], 0.4),  # Equal words are sampled independently.
        ("abxabc", CODES, [], 0.3),  # No merge contains "x".
        ("abcabc", CODES, ["abc@@", "bc"], 0.3),
        ("abcaaaaa", CODES, ["abc@@", "ab@@", "aa@@", "aaa"], 0.3),
        ("abcabc", CODES_0_1, [], 0.3),
        ("aaaa c", "#version: 0.1\n" + CODES_0_1, [], 0.3),
    ],
    ids=lambda value: str(value)[:13],
)
def test_distribution_matches_subword_nmt(sample_lines, text, codes, missing, rate):
    pieces = list_substring_pieces(text) - set(missing)
    reference = build_reference(codes, pieces)
    actual = sample_lines([reference.segment(text)] * 8000, codes, pieces, rate=rate)
    random.seed(1)
    assert_same_distribution(actual, [reference.segment(text, rate) for _ in actual])


@pytest.mark.parametrize("change", [{"epoch": 2}, {"epoch": 2**34 + 1}, {"seed": 2}])
def test_samples_are_independent_across_epochs_and_seeds(sample_lines, change):
    lines = ["abc"] * 3000
    samples = sample_lines(lines, rate=0.5), sample_lines(lines, rate=0.5, **change)
    assert stats.chi2_contingency(stats.contingency.crosstab(*samples).count).pvalue > 1e-3


WORDS = st.text("aabcx", min_size=1, max_size=9) | st.sampled_from(["a</w>", "@a", "ü"])
TEXTS = st.lists(st.lists(WORDS, max_size=5).map(" ".join), max_size=5).map(
    lambda texts: ["abcabc", *texts]
)


@settings(max_examples=60, derandomize=True)
@given(TEXTS, st.sampled_from([CODES, CODES_0_1]), st.randoms(use_true_random=True))
def test_text_is_preserved_with_any_vocabulary(sample_lines, texts, codes, generator):
    lines = list(map(build_reference(codes).segment, texts))
    pieces = [
        piece
        for piece in sorted(list_substring_pieces(" ".join(texts)))
        if generator.random() < 0.7
    ]
    assert list(map(remove_separators, sample_lines(lines, codes, pieces, rate=0.5))) == texts
    assert sample_lines(lines, codes, pieces, rate=0) == lines


@settings(max_examples=25, derandomize=True)
@given(TEXTS, st.integers(1, 9))
def test_sample_is_independent_of_other_sentences_and_block_size(sample_lines, texts, block_size):
    lines = list(map(build_reference().segment, texts))
    options = {"pieces": list_substring_pieces(" ".join(texts)), "rate": 0.4}
    expected = sample_lines(lines, **options)
    ids = [*range(len(lines) - 1, 0, -2), 0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resegmenter, "_TOKENS_PER_CHUNK", block_size)
        patch.setattr(resegmenter, "_WORDS_PER_BLOCK", block_size)
        patch.setattr(bpe_dropout, "_TOKENS_PER_BLOCK", block_size)
        assert sample_lines(lines, **options) == expected
        subset = sample_lines([lines[i] for i in ids], sentence_ids=ids, **options)
    assert subset == [expected[i] for i in ids]


@pytest.mark.parametrize("codes", [CODES, CODES_0_1], ids=["0.2", "0.1"])
def test_rate_one_gives_characters(sample_lines, codes):
    assert sample_lines(["bc c", ""], codes, rate=1) == ["b@@ c c", ""]


def test_word_is_unchanged_if_a_character_is_missing(sample_lines):
    samples = sample_lines(["abc"] * 200, pieces=["a@@", "ab@@", "c"], rate=0.5)
    assert set(samples) == {"abc", "ab@@ c"}


def test_version_0_1_splits_a_missing_final_piece_without_an_empty_piece(sample_lines):
    samples = sample_lines(["aaa"] * 200, "a a\naa </w>\naa a\n", ["a@@", "a"], rate=0.5)
    assert set(samples) == {"aaa", "a@@ a@@ a"}
    samples = sample_lines(["baa"] * 200, "a a\naa </w>\nb aa</w>\n", ["b@@", "a@@", "a"], rate=0.5)
    assert set(samples) == {"baa", "b@@ a@@ a"}


def test_final_piece_never_ends_with_the_separator(sample_lines):
    codes = "#version: 0.2\n@ @</w>\na @\na @@</w>\n"
    samples = sample_lines(["a@@ @@@ @ b"] * 200, codes, ["a@@@"], rate=0.5)
    assert set(samples) == {"a@@ @@@ @ b", "a@@@ @ b"}


def test_vocabulary_filter_stays_in_effect_with_a_joined_dictionary(sample_lines):
    line = build_reference(pieces={"a@@", "bc"}).segment("abc")
    assert line == "a@@ bc"
    assert sample_lines([line], pieces=["abc"], rate=0) == [line]
    assert set(sample_lines([line] * 300, rate=0.5)) == {line, "a@@ b@@ c", "ab@@ c"}


@pytest.mark.parametrize(
    "line", ["</s>", "ab@@ <unk>", "<unk> abc", "ab@@ </s>", "ab@@ bc", "aa@@ ab@@", "@@ abc"]
)
def test_fixed_and_incomplete_words_are_unchanged(sample_lines, line):
    samples = sample_lines([line, "abc </s>"], protected=["bc"], rate=1)
    assert samples == [line, "a@@ b@@ c </s>"]


def test_protected_piece_is_never_sampled(sample_lines):
    samples = sample_lines(["abc"] * 300, protected=["bc"], rate=0.5)
    assert set(samples) == {"abc", "ab@@ c", "a@@ b@@ c"}


def test_rare_glossary_word_is_unchanged(sample_lines):
    lines = [build_reference().segment(f"ab{number}") for number in range(100)]
    assert sample_lines(["cba", *lines], rate=1)[:2] == ["cba", "a@@ b@@ 0"]


@pytest.mark.parametrize(
    "codes",
    [
        CODES.replace("\n", "\r\n"),
        "\ufeff" + CODES,
        CODES.replace("\n", " \n") + "\n",
        MERGES.replace("\n", " 17\n"),
    ],
    ids=["crlf", "bom", "whitespace", "fastbpe"],
)
def test_codes_variants_give_the_same_samples(sample_lines, codes):
    lines = [build_reference().segment("aaabc abcabc")] * 50
    assert sample_lines(lines, codes, rate=0.3) == sample_lines(lines, rate=0.3)


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        ("", "has no merges"),
        ("#version: 0.2\n", "has no merges"),
        ("#version: 0.3\na b\n", "not version 0.1 or 0.2"),
        ("a b\nabc\n", "line 2, is 'abc', not two symbols"),
        ("a b c\n", "line 1"),
        (b"\n\x0e\n\x05<unk>\x15\0\0\0\0\x18\x02", "not a SentencePiece model"),
        ("#version: 0.2\nb c</w>\n", "not the codes file that segmented .* 'abc'"),
    ],
)
def test_unusable_codes_are_rejected(sample_lines, codes, message):
    with pytest.raises(InputError, match=message):
        sample_lines(["abc"], codes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "Cannot read"),
        ({"rate": -0.1}, "rate must be"),
        ({"rate": 1.1}, "rate must be"),
        ({"rate": float("nan")}, "rate must be"),
        ({"vocabulary": Vocabulary(["▁a", "b"])}, "convention is 'sentencepiece'"),
        ({"lengths": [3]}, "add up to 2"),
    ],
)
def test_invalid_arguments_are_rejected(tmp_path, change, message):
    arguments = {"vocabulary": Vocabulary(["a@@", "b"]), "tokens": [0, 1], "lengths": [2]}
    with pytest.raises(InputError, match=message):
        BpeDropout(tmp_path / "absent", **arguments | change)


def test_find_new_pieces_ignores_separators():
    vocabulary = Vocabulary(["ab@@", "a@@", "b@@", "c", "</s>"])
    before, after = np.array([0, 3, 0, 3, 4]), np.array([1, 2, 3, 0, 3, 4])
    assert np.flatnonzero(find_new_pieces(before, after, vocabulary)).tolist() == [0, 1]
    assert np.flatnonzero(find_new_pieces(after, before, vocabulary)).tolist() == [0]


@requires_real_data
def test_real_corpus_matches_subword_nmt(sample_lines):
    directory = DATA_DIRECTORY / "iwslt14-de-en" / "bpe10k"
    codes = (directory / "bpe.codes").read_text(encoding="utf-8")
    lines = read_lines(directory / "valid.de")[:1000]
    texts = list(map(remove_separators, lines))
    characters = {c + separator for c in set("".join(texts)) - {" "} for separator in ("", "@@")}
    pieces = {*" ".join(lines).split(), *characters}
    assert sample_lines(lines, codes, pieces, rate=0) == lines

    actual, reference = sample_lines(lines, codes, pieces), build_reference(codes, pieces)
    assert list(map(remove_separators, actual)) == texts
    random.seed(1)
    expected = [reference.segment(text, 0.1) for text in texts]
    assert_same_distribution(" ".join(actual).split(), " ".join(expected).split())
