"""The checks of marks, form, order and truncation."""

import random
import re
import unicodedata

import pytest
from sacrebleu import corpus_bleu
from sacremoses import MosesTokenizer

from fairseq_cwr.errors import InputError
from fairseq_cwr.scoring import compare
from fairseq_cwr.textfile import read_lines
from tests.support.mt_outputs import OUTPUTS
from tests.support.output_defects import DEFECTS
from tests.support.real_data import requires_real_data
from tests.support.synthetic_outputs import BASELINE, REFERENCE, make_output, make_reference

ENGLISH = [f"It's late, so Anna left the well-known café no. {n} today." for n in range(12)]
CHINESE = [f"今天的天气非常好，我们{n}个人去公园散步。" for n in range(12)]
LONG_REFERENCE = make_reference(400)


def get_warnings(output, reference, **options):
    return compare({"system": [output]}, [reference], resamples=20, **options).warnings


def get_error(output, reference, **options):
    with pytest.raises(InputError, match="`force=True`") as raised:
        get_warnings(output, reference, **options)
    return str(raised.value)


@pytest.mark.parametrize(
    ("lines", "process", "options", "expected"),
    [
        (ENGLISH, str.lower, {}, "is lower-cased, .*`lowercase=True`"),
        (ENGLISH, str.upper, {}, "is upper-cased"),
        (ENGLISH, lambda line: line[0].lower() + line[1:], {}, "is lower-cased or truecased"),
        (ENGLISH, lambda line: line.replace(".", " ."), {"tokenize": "none"}, "is tokenised"),
        (ENGLISH, MosesTokenizer().escape_xml, {"tokenize": "none"}, "has Moses escapes"),
        (ENGLISH, lambda line: line.replace("-", " - "), {}, "has spaces around hyphens"),
        (ENGLISH, lambda line: unicodedata.normalize("NFD", line), {}, "has accents.*NFC"),
        (CHINESE, lambda line: unicodedata.normalize("NFKC", line), {}, "has ASCII.*full-width"),
    ],
)
def test_form_mismatch_is_rejected_and_names_the_processed_file(lines, process, options, expected):
    processed = list(map(process, lines))
    assert re.match(f"system {expected}", get_error(processed, lines, **options))
    assert re.match(f"the reference {expected}", get_error(lines, processed, **options))
    assert not get_warnings(processed, processed, **options)


def test_lowercased_output_is_rejected_against_truecased_reference():
    truecased = [line[0].lower() + line[1:] for line in ENGLISH]
    assert "system is lower-cased" in get_error(list(map(str.lower, ENGLISH)), truecased)


def test_form_mismatch_between_systems_is_rejected_without_reference_evidence():
    systems = {"a": [ENGLISH], "b": [[unicodedata.normalize("NFD", line) for line in ENGLISH]]}
    with pytest.raises(InputError, match=r"b has accents.*unlike a"):
        compare(systems, [[line.replace("é", "e") for line in ENGLISH]])


def test_form_mismatch_is_accepted_if_settings_normalize_it():
    assert not get_warnings([line.lower() for line in ENGLISH], ENGLISH, lowercase=True)
    segmented = list(map(" ".join, CHINESE))
    assert not get_warnings(segmented, CHINESE)
    assert "has spaces between" in get_error(CHINESE, segmented, tokenize="none")


def test_force_scores_files_unchanged_and_warns():
    lowercased = list(map(str.lower, BASELINE))
    result = compare({"a": [lowercased]}, [REFERENCE], resamples=20, force=True)
    assert result["a"].scores["bleu"].score == corpus_bleu(lowercased, [REFERENCE]).score
    assert result.warnings[0].startswith("a is lower-cased")


def test_tokenized_references_cause_warning():
    tokenised = [line.replace(".", " .") for line in ENGLISH]
    assert "tokeniser none" in get_warnings(tokenised, tokenised)[0]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("We do@@ n't know.", "--post-process subword_nmt"),
        ("▁We ▁do n't ▁know.", "--post-process sentencepiece"),
        ("We kn ##ow.", "--bpe bert"),
        ("We Ġknow.", "byte-level"),
        ("We</w> know.</w>", "subword marks"),
        ("We know <0xE4><0xB8><0xAD>.", "byte pieces"),
        ("We know ￭.", "OpenNMT"),
        ("｟mrk_case_modifier_C｠ we know.", "OpenNMT"),
        ("<pad> We know.</s>", "special tokens"),
        ("We know. [SEP]", "special tokens"),
        ("We know.<|endoftext|>", "special tokens"),
        ("__en__ We know.", "language tags"),
        (">>eng<< We know.", "language tags"),
        ("eng_Latn We know.", "language tags"),
        ("[en_XX] We know.", "language tags"),
        ("0 ||| We know. ||| -1.5", "Moses decoder"),
        ("We |0-0| know. |1-2|", "Moses decoder"),
        ("We|PRP know|VBP it|PRP", "Moses decoder"),
        ('<seg id="1">We know.</seg>', "SGML"),
        ("We don&apos;t know.", "Moses escapes"),
        ("It is well @-@ known.", "split hyphens"),
        ("It is well ##AT##-##AT## known.", "split hyphens"),
        ("We -LRB- all -RRB- know.", "Penn Treebank"),
    ],
)
def test_marks_are_rejected_in_outputs_and_references(line, expected):
    assert re.match(f"system has .*{expected}", get_error([line] * 12, ENGLISH))
    message = get_error([line] * 12, [line] * 12, metrics="bleu")
    assert re.match(r"the reference has .* such as .* on 100\.0% of its lines", message)


def test_moses_tokens_are_accepted_for_tokenised_bleu():
    tokenizer = MosesTokenizer()
    lines = [
        tokenizer.tokenize(line, aggressive_dash_splits=True, return_str=True) for line in ENGLISH
    ]
    assert not get_warnings(lines, lines, tokenize="none")


@pytest.mark.parametrize("token", ["<unk>", "<<unk>>", "[UNK]", "UNK", "⁇", "@@UNKNOWN@@"])
def test_unknown_word_token_is_rejected_in_references_only(token):
    lines = [line.replace("Anna", token) for line in ENGLISH]
    assert "unknown-word tokens" in get_error(lines, lines)
    assert not get_warnings(lines, ENGLISH)


def test_single_subword_mark_is_accepted():
    assert not get_warnings(["We kn@@ ow.", *BASELINE[1:]], REFERENCE)


def test_identical_runs_are_rejected():
    with pytest.raises(InputError, match="runs of b are identical"):
        compare({"a": [BASELINE], "b": [REFERENCE, REFERENCE]}, [REFERENCE])


def test_small_test_set_uses_randomisation_test():
    systems = {"a": [ENGLISH], "b": [ENGLISH]}
    result = compare(systems, [ENGLISH], resamples=20)
    assert (result["b"].scores["bleu"].difference.test, result.warnings) == ("randomisation", ())
    [warning] = compare(systems, [ENGLISH], resamples=20, test="bootstrap").warnings
    assert "fewer than 100 lines" in warning


@pytest.mark.parametrize("defect", DEFECTS)
def test_defective_output_is_rejected(defect):
    output = make_output(LONG_REFERENCE)
    message = get_error(defect(output, random.Random(0)), LONG_REFERENCE)
    assert re.match("system (is shifted|is not in the order|is blank|ends in mid)", message)


def test_shift_error_reports_lines_and_offset():
    output = make_output(LONG_REFERENCE, error_rate=0.1)
    message = get_error([*output[:199], *output[200:], ""], LONG_REFERENCE)
    assert "from about line 200 to line 399, where line n matches line n+1" in message


@pytest.mark.parametrize(
    "output",
    [
        make_output(LONG_REFERENCE, error_rate=0.9),
        make_reference(400, seed=5),
        [LONG_REFERENCE[0]] * 400,
        [LONG_REFERENCE[index % 5] for index in range(400)],
        ["the " * 200] * 400,
        ["" if index % 7 else "The" for index in range(400)],
    ],
    ids=["noisy", "unrelated", "constant", "memorised", "looping", "mostly blank"],
)
def test_low_quality_output_is_accepted(output):
    assert not get_warnings(output, LONG_REFERENCE)


@requires_real_data
def test_real_tokenised_output_is_rejected():
    directory = OUTPUTS / "compare-mt-sk-en"
    message = get_error(directory / "ted.sys1.eng", directory / "ted.ref.detok.eng")
    assert "ted.sys1.eng is tokenised" in message


@requires_real_data
@pytest.mark.parametrize("defect", DEFECTS)
def test_real_defective_chinese_output_is_rejected(defect):
    directory = OUTPUTS / "wmt22-en-zh"
    output = defect(read_lines(directory / "hyp.Online-A.zh"), random.Random(0))
    assert get_error(output, directory / "ref.A.zh").startswith("system ")
