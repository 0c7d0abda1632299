import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_cwr.corpus.preprocessing import Codec, PreprocessingConfig
from fairseq_cwr.decoding.sentence_splitting import split_pieces, split_sentences
from tests.support.commands import run_command, run_expecting_error
from tests.support.toy_language import make_toy_pairs

pytestmark = pytest.mark.e2e

SOURCES, TARGETS = zip(*make_toy_pairs(21, seed=3), strict=True)


def run_translate(model, text, *flags):
    return run_command("fairseq-cwr translate", model, *flags, stdin=text)


def test_translate_preserves_line_order_with_edge_cases(trained_model):
    edge_cases = ["", "   ", "北京\r学生\u2028。", "</s> <pad> 🙂", "".join(SOURCES * 4)]
    result = run_translate(trained_model, "\ufeff" + "\r\n".join([*SOURCES, *edge_cases]))

    *lines, blank, spaces, with_separators, _, long_line, end = result.stdout.split("\n")
    assert sum(line == target for line, target in zip(lines, TARGETS, strict=True)) >= 19
    assert blank == spaces == end == ""
    assert with_separators == "east one."
    assert long_line == " ".join(lines * 4)
    assert result.stderr == ""


def test_translate_splits_short_line_into_sentences(trained_model):
    expected = " ".join(run_translate(trained_model, "\n".join(SOURCES[:8])).stdout.splitlines())
    assert run_translate(trained_model, "".join(SOURCES[:8])).stdout == expected + "\n"
    unsplit = run_translate(trained_model, "".join(SOURCES[:8]), "--no-sentence-split").stdout
    assert unsplit.count(".") < 8


def test_translate_splits_overlong_sentence_with_warning(trained_model):
    result = run_translate(trained_model, "北京。\n" + "北京学生" * 200)
    assert result.stdout.count("\n") == 2
    assert "line 2 has a sentence of over 250 pieces" in result.stderr


@pytest.mark.parametrize(
    ("language", "expected"),
    [
        ("en", ["Mr. Smith paid 3.50 dollars. ", "Why? ", "Nobody knows"]),
        ("de_DE", ["Im 19. Jahrhundert kam z. B. Dr. Weber. ", "Er blieb."]),
        ("de", ["Sie rief: „Halt. ", "Komm her.“ ", "Dann ging sie."]),
        ("en", ['"Stop. ', 'Come here." ', 'She said "no" twice.']),
        ("de", ["das ist gut . ", "wirklich ? ", "ja ."]),
        ("zho", ["他说：“好。", "谢谢。”", "然后走了。"]),
        ("xx", ["  One line without an end  "]),
    ],
)
def test_split_sentences_keeps_abbreviations_and_splits_quotations(language, expected):
    assert split_sentences("".join(expected), language) == expected


@given(st.text('aAß ǅ1.?"„“。「\n\t'))
def test_split_sentences_loses_no_character(line):
    assert "".join(split_sentences(line, "de")) == line


def test_translate_normalizes_decomposed_characters(trained_model):
    # U+F963 is the compatibility form of 北.
    assert run_translate(trained_model, "\uf963京学生。").stdout == "east one.\n"


def test_translate_prints_nothing_for_empty_input(trained_model):
    assert run_translate(trained_model / "checkpoint_last.pt", "").stdout == ""


def test_split_pieces_splits_between_words(data_bin):
    codec = Codec(PreprocessingConfig(subwords="sentencepiece", model="spm.model"), "en", data_bin)
    line = " ".join(["unheard", "of", "words"] * 30)
    segments = list(split_pieces(codec.encode([line])[0], max_length=25))
    assert max(map(len, segments)) <= 25
    assert " ".join(map(codec.decode, segments)) == line


def test_translate_requires_preprocessing_flags_without_record(trained_model, tmp_path):
    data = shutil.copytree(trained_model.parent / "bin", tmp_path / "bin")
    (data / "preprocessing.json").unlink()
    message = run_expecting_error("fairseq-cwr translate", trained_model, "--data", data)
    assert "name the model with --sentencepiece-model" in message

    flags = "--data", data, "--pretokenizer jieba --sentencepiece-model", data / "spm.model"
    text = "\n".join(SOURCES)
    expected = run_translate(trained_model, text).stdout
    assert run_translate(trained_model, text, *flags).stdout == expected


def test_translate_reports_invalid_input(trained_model, tmp_path):
    message = run_expecting_error("fairseq-cwr translate", trained_model, stdin=b"a\n\xff")
    assert "line 2, is not UTF-8" in message
    assert "does not exist" in run_expecting_error("fairseq-cwr translate missing.pt")
    truncated = tmp_path / "truncated.pt"
    truncated.write_bytes((trained_model / "checkpoint_last.pt").read_bytes()[:5000])
    message = run_expecting_error("fairseq-cwr translate", truncated)
    assert "not a valid fairseq checkpoint" in message
