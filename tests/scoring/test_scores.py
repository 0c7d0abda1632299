"""Scores and signatures, against sacrebleu's public API and published scores."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu import BLEU, CHRF, TER
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

from fairseq_cwr.errors import InputError
from fairseq_cwr.scoring import compare
from fairseq_cwr.scoring.segment_statistics import _cache_by_word
from fairseq_cwr.textfile import read_lines
from tests.support.mt_outputs import OUTPUTS, TED, TED_SYSTEMS, TEST_SETS
from tests.support.real_data import DATA_DIRECTORY, requires_real_data
from tests.support.synthetic_outputs import BASELINE, BETTER, REFERENCE, SIMILAR

CHINESE = ["今天的天气非常好，我们去公园散步。", "他昨天买了三本关于历史的书。"] * 3
CHINESE_OUTPUT = ["今天天气很好，我们去公园走走。", "他昨天买了三本历史书。"] * 3
JAPANESE = ["今日はとても天気がいいので、公園を散歩します。"] * 3
JAPANESE_OUTPUT = ["今日は天気がいいので、公園を散歩します。"] * 3
UNSPACED = {
    "Thai": "วันนี้อากาศดีมากเราไปเดินเล่นที่สวน",
    "Lao": "ມື້ນີ້ອາກາດດີຫຼາຍພວກເຮົາໄປຍ່າງຫຼິ້ນ",
    "Khmer": "ថ្ងៃនេះអាកាសធាតុល្អណាស់យើងទៅដើរលេង",
    "Myanmar": "ဒီနေ့ရာသီဥတုအရမ်းကောင်းပါတယ်",
    "Tibetan": "དེ་རིང་གནམ་གཤིས་ཡག་པོ་འདུག",
    "Javanese": "ꦲꦤꦕꦫꦏꦢꦠꦱꦮꦭꦥꦝꦗꦪꦚꦩꦒꦧꦛꦔ",
    "Yi": "ꆈꌠꁱꂷꀉꑳꄷꀋꁨꀐꌋꆀꉢꆹ",
    "Ethiopic": "ዛሬ፡አየሩ፡በጣም፡ጥሩ፡ነው፡እኛም፡ወደ፡መናፈሻ፡እንሄዳለን",
}


def assert_scores_equal(oracle, key, outputs, references, **options):
    systems = {str(index): [lines] for index, lines in enumerate(outputs)}
    result = compare(systems, references, metrics=key, resamples=20, **options)
    expected = [oracle.corpus_score(lines, references).score for lines in outputs]
    actual = [system.scores[key].score for system in result.systems]
    assert actual == pytest.approx(expected, rel=1e-12)
    assert result.signatures[key] == str(oracle.get_signature())
    return result


@pytest.mark.parametrize("references", [[REFERENCE], [REFERENCE, BETTER, SIMILAR]], ids=["1", "3"])
@pytest.mark.parametrize(
    ("oracle", "key", "options"),
    [
        (BLEU(), "bleu", {}),
        (BLEU(tokenize="intl", lowercase=True), "bleu", {"tokenize": "intl", "lowercase": True}),
        (CHRF(), "chrf", {}),
        (CHRF(word_order=2, lowercase=True), "chrf++", {"lowercase": True}),
        (TER(), "ter", {}),
    ],
)
def test_scores_and_signatures_match_sacrebleu(oracle, key, options, references):
    outputs = [BASELINE[:30], ["", *SIMILAR[1:30]], [""] * 30]
    assert_scores_equal(
        oracle, key, outputs, [lines[:30] for lines in references], force=True, **options
    )


def test_compare_explains_lines_passed_as_list_of_runs():
    with pytest.raises(InputError, match="wrap them in another list"):
        compare({"a": BASELINE}, [REFERENCE])


EDGE_CASE_STRINGS = [*" \t\n\xa0\u2028.,-'a1(&;", "&amp;", "&quot;", "<skipped>", "-\n", "lt;"]


@given(
    st.lists(st.lists(st.sampled_from(EDGE_CASE_STRINGS), max_size=12).map("".join), min_size=10)
)
def test_cache_by_word_preserves_13a_tokens(lines):
    tokenize = Tokenizer13a()
    for line in lines:
        assert _cache_by_word(tokenize)(line).split() == tokenize(line).split()


@pytest.mark.parametrize("language", ["en-zh", "zh", "en_XX-zh_CN", "en-zh-Hans", "eng-zho_Hans"])
def test_target_language_selects_tokenizer(language):
    oracle = BLEU(trg_lang="zh")
    result = assert_scores_equal(oracle, "bleu", [CHINESE_OUTPUT], [CHINESE], language=language)
    assert not result.warnings


@pytest.mark.parametrize("language", [None, "en-ja", "eng-jpn_Jpan"])
def test_japanese_is_scored_on_characters(language):
    oracle = BLEU(tokenize="char")
    result = assert_scores_equal(oracle, "bleu", [JAPANESE_OUTPUT], [JAPANESE], language=language)
    assert result["0"].scores["bleu"].score > 50
    assert not result.warnings


@pytest.mark.parametrize("line", [CHINESE[0], *UNSPACED.values()], ids=["Chinese", *UNSPACED])
def test_unspaced_script_selects_tokenizer(line):
    reference, output = [line] * 3, [line[1:]] * 3
    oracle = BLEU(tokenize="zh" if line in CHINESE else "char")
    result = assert_scores_equal(oracle, "bleu", [output], [reference])
    assert result["0"].scores["bleu"].score > 80
    for options in ({"tokenize": "13a"}, {"tokenize": "none"}, {"metrics": "chrf++"}):
        with pytest.raises(InputError, match="no spaces between its words"):
            compare({"a": [output]}, [reference], **options)


def test_whitespace_tokenizer_accepts_segmented_text():
    lines = ["今天 的 天气 非常 好 ， 我们 去 公园 散步 。"] * 3
    assert_scores_equal(BLEU(tokenize="none"), "bleu", [lines], [lines], tokenize="none")


def test_korean_is_scored_on_characters_when_named():
    lines = ["오늘은 날씨가 아주 좋아서 공원에 갑니다."] * 3
    assert_scores_equal(BLEU(tokenize="char"), "bleu", [lines], [lines], language="en-ko")
    assert_scores_equal(BLEU(), "bleu", [lines], [lines])


@pytest.mark.parametrize(
    ("output", "reference", "language", "tokenizer"),
    [(CHINESE_OUTPUT, CHINESE, "zh-en", "zh"), (BASELINE, REFERENCE, "en-ja", "13a")],
)
def test_script_overrides_reversed_language_pair(output, reference, language, tokenizer):
    oracle = BLEU(tokenize=tokenizer)
    result = assert_scores_equal(oracle, "bleu", [output], [reference], language=language)
    assert "source first" in result.warnings[0]


def test_ter_splits_kana_into_characters():
    result = compare({"a": [JAPANESE_OUTPUT]}, [JAPANESE], metrics="ter", resamples=20)
    assert result["a"].scores["ter"].score == pytest.approx(100 * 3 / len(JAPANESE[0]))
    assert "tok:char" in result.signatures["ter"]


def test_ter_splits_chinese_into_characters():
    oracle = TER(normalized=True, asian_support=True)
    assert_scores_equal(oracle, "ter", [CHINESE_OUTPUT], [CHINESE])


def test_missing_mecab_is_an_error_only_when_requested(monkeypatch):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    with pytest.raises(InputError, match=r"sacrebleu\[ja\].*tokeniser char"):
        compare({"a": [JAPANESE]}, [JAPANESE], tokenize="ja-mecab")


@requires_real_data
@pytest.mark.parametrize(("directory", "references", "outputs", "language"), TEST_SETS)
def test_real_outputs_match_sacrebleu(directory, references, outputs, language):
    references, outputs = (
        [read_lines(path) for path in sorted((OUTPUTS / directory).glob(pattern))]
        for pattern in (references, outputs)
    )
    oracle = BLEU(trg_lang=language, force=True)
    assert_scores_equal(oracle, "bleu", outputs, references, language=language)


@requires_real_data
def test_real_outputs_match_published_scores():
    systems = {name: TED / f"{name}.vi" for name in TED_SYSTEMS}
    for system in compare(systems, TED / "ref.vi", tokenize="none", resamples=20).systems:
        published = re.match(r"BLEU = ([\d.]+)", (TED / f"{system.name}.bleu").read_text())[1]
        assert f"{system.scores['bleu'].score:.2f}" == published


@requires_real_data
def test_real_japanese_is_detected():
    rows = read_lines(DATA_DIRECTORY / "sentiment-ja-jrte" / "pn.tsv")
    lines = [row.split("\t")[2] for row in rows[:300]]
    assert_scores_equal(BLEU(tokenize="char"), "bleu", [lines], [lines])
