"""Corruptions of raw text, in several scripts."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypinyin import lazy_pinyin

from fairseq_cwr.tokens.corruption import TEXT_CORRUPTIONS, TYPO_CORRUPTIONS, add_typos
from tests.support.typos import classify_edit

LINES = ["Zwei junge Männer stehen über dem kleinen Fluss, nahe ihrem Haus."] * 300


def collect_typos(text, corruption, language):
    return set(add_typos([text] * 300, corruption, 1, 1, language))


def classify_words(corrupted_lines):
    pairs = zip(" ".join(LINES).split(), " ".join(corrupted_lines).split(), strict=True)
    return [classify_edit(*pair) for pair in pairs]


@pytest.mark.parametrize(
    ("corruption", "expected"),
    [
        ("keyboard", {"replace"}),
        ("swap", {"swap"}),
        ("drop", {"drop"}),
        ("typo", {"replace", "swap", "drop"}),
    ],
)
def test_add_typos_makes_one_edit_in_words_at_rate(corruption, expected):
    edits = classify_words(add_typos(LINES, corruption, 0.1, 1, "de"))
    assert set(edits) == {"none", *expected}
    assert 1 - edits.count("none") / len(edits) == pytest.approx(0.1, abs=0.02)


def test_add_typos_is_seeded_and_nested_across_rates():
    low, high = (add_typos(LINES, "typo", rate, 1, "de") for rate in (0.1, 0.3))
    assert add_typos(LINES[:7], "typo", 0.1, 1, "de") == low[:7]
    assert add_typos(LINES, "typo", 0.1, 2, "de") != low
    words = zip(*(" ".join(lines).split() for lines in (LINES, low, high)), strict=True)
    assert all(low_word in (clean, high_word) for clean, low_word, high_word in words)


@pytest.mark.parametrize(
    ("letter", "language", "expected"),
    [
        ("g", "en", "fhtyvb"),
        ("G", "de_DE", "FHTZVB"),
        ("ö", "de", "läpü"),
        ("a", "fr", "zq"),
        ("é", "es", "wrsd"),
        ("п", "ru", "аренми"),
        ("в", "uk", "іаукчс"),
        ("ế", "vi", "ềểễệ"),
        ("đ", "vi", "sferxc"),
        ("ก", "th", "ก"),
        ("私", "ja", "私"),
    ],
)
def test_keyboard_typo_follows_language(letter, language, expected):
    assert collect_typos(letter, "keyboard", language) == set(expected)


@pytest.mark.parametrize(("character", "encoding"), [("这", "gb2312"), ("這", "big5")])
def test_chinese_keyboard_typo_is_homophone_in_same_script(character, encoding):
    typos = collect_typos(character, "keyboard", "zh")
    assert len(typos) > 3
    assert character not in typos
    assert {lazy_pinyin(typo)[0] for typo in typos} == {"zhe"}
    assert all(typo.encode(encoding, "ignore") for typo in typos)


def test_swap_and_drop_stay_within_words_and_keep_marks_attached():
    assert collect_typos("我喜欢北京。", "swap", "zh") == {"我欢喜京北。"}
    assert collect_typos("ở đã", "drop", "vi") == {"ở đ", "ở ã"}
    assert collect_typos("किसी", "swap", "hi") == {"सीकि"}


@pytest.mark.parametrize(
    ("corruption", "line", "expected"),
    [
        ("accents", "Đường ở Việt Nam, über Łódź", "Duong o Viet Nam, uber Lodz"),
        ("accents", "Ещё мой дом, Ελλάδα", "Еще мой дом, Ελλαδα"),
        ("accents", "がっこう किसी 한국어 ข้าว", "がっこう किसी 한국어 ข้าว"),
        ("lowercase", "[de_DE] Über ДОМ", "[de_DE] über дом"),
        ("uppercase", "<2en> über &apos;s", "<2en> ÜBER &apos;S"),
        ("punctuation", "„It's 3.5% – well-known, no?“", "Its 3.5% well known no"),
        ("punctuation", "__de__ 你好，世界。", "__de__ 你好世界"),
    ],
)
def test_text_corruption_suits_script(corruption, line, expected):
    assert TEXT_CORRUPTIONS[corruption](line) == expected


@given(st.text(), st.sampled_from(list(TYPO_CORRUPTIONS)), st.sampled_from(["vi", "zh", None]))
def test_add_typos_keeps_tags_digits_and_spaces(text, corruption, language):
    line = unicodedata.normalize("NFC", f"<2de> {text}")
    [corrupted] = add_typos([line], corruption, 1, 1, language)
    assert corrupted.startswith("<2de> ")
    assert [c for c in corrupted if c.isdecimal() or c.isspace()] == [
        c for c in line if c.isdecimal() or c.isspace()
    ]
