"""Reading TED talks in WIT3's formats, and the standard De-En splits."""

import gzip

import pytest

from fairseq_cwr.cli import main
from fairseq_cwr.corpus.iwslt import cleaning
from fairseq_cwr.corpus.parallel import read_pairs
from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import read_lines
from tests.support.iwslt_releases import (
    build_de_en_files,
    format_tagged_talks,
    format_xml_talks,
    write_files,
)
from tests.support.real_data import DATA_DIRECTORY, requires_real_data

LINES = ["Fish & <i>chips</i>", "", "1 < 2 &amp; 3"]


@pytest.mark.parametrize(
    ("prefix", "suffix", "format_talks"),
    [("train.tags", "", format_tagged_talks), ("t", ".xml", format_xml_talks)],
)
@pytest.mark.parametrize(
    "encode_text",
    [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")],
    ids=["clean", "windows"],
)
def test_read_pairs_skips_markup_and_metadata(tmp_path, prefix, suffix, format_talks, encode_text):
    (tmp_path / f"{prefix}.de{suffix}").write_bytes(
        encode_text(format_talks(LINES, ["zwei"]) + " \n\n")
    )
    (tmp_path / f"{prefix}.en{suffix}.gz").write_bytes(
        gzip.compress(encode_text(format_talks(LINES, ["two"])))
    )
    pairs = list(read_pairs(tmp_path / prefix, "de", "en"))
    assert pairs == [*zip(LINES, LINES, strict=True), ("zwei", "two")]


@pytest.mark.parametrize(
    ("prefix", "suffix", "format_talks"),
    [("train.tags", "", format_tagged_talks), ("t", ".xml", format_xml_talks)],
)
def test_read_pairs_rejects_unequal_talks_with_equal_totals(tmp_path, prefix, suffix, format_talks):
    files = {"de": format_talks(["a", "b"], ["c"]), "en": format_talks(["a"], ["b", "c"])}
    write_files(tmp_path, {f"{prefix}.{name}{suffix}": text for name, text in files.items()})
    with pytest.raises(InputError, match=r"2 lines of talk 1 where .* has 1 lines of talk 1"):
        list(read_pairs(tmp_path / prefix, "de", "en"))


def test_read_pairs_accepts_bare_ampersand_and_rejects_truncated_xml(tmp_path):
    valid_xml = format_xml_talks(["R & D"])
    write_files(tmp_path, {"a.de.xml": valid_xml.replace("&amp;", "&"), "a.en.xml": valid_xml})
    assert list(read_pairs(tmp_path / "a", "de", "en")) == [("R & D", "R & D")]
    write_files(tmp_path, {"a.de.xml": valid_xml[:-20]})
    with pytest.raises(InputError, match=r"a\.de\.xml is truncated"):
        list(read_pairs(tmp_path / "a", "de", "en"))


def test_read_pairs_rejects_deeply_nested_xml(tmp_path):
    write_files(tmp_path, dict.fromkeys(["a.de.xml", "a.en.xml"], "<doc>" * 101 + "</doc>" * 101))
    with pytest.raises(InputError, match="nested more than 100 levels"):
        list(read_pairs(tmp_path / "a", "de", "en"))


def test_prepare_reads_talks(tmp_path):
    directory = write_files(tmp_path, build_de_en_files()) / "de-en"
    splits = [
        "--train",
        directory / "train.tags.de-en",
        "--valid",
        directory / "IWSLT14.TED.dev2010.de-en",
    ]
    options = ["-s", "de", "-t", "en", "--vocab-size", 400, "--out", tmp_path / "bin"]
    assert main(["prepare", *map(str, splits + options)]) == 0
    [line] = read_lines(tmp_path / "bin/valid.en")
    assert f"> {line} </seg>" in build_de_en_files()["de-en/IWSLT14.TED.dev2010.de-en.en.xml"]
    assert "talkid" not in (tmp_path / "bin/dict.en.txt").read_text(encoding="utf-8")


def test_de_en_is_filtered_before_splitting(tmp_path):
    valid_pairs = [(f"Satz {n}.", f"Sentence {n}.") for n in range(1, 48)]
    invalid_pairs = [
        ("", "x"),
        ("a b", "a b c d"),
        ("w " * 176, "w " * 176),
        ("Ja, ja!", "Yes yes"),
    ]
    boundary_pairs = [("a b", "a b c"), (" ".join("w" * 175), " ".join("w" * 175))]
    titled_pairs = [("<title>Satz 1.</title>", "<title>Sentence 1.</title>"), *valid_pairs[1:]]
    directory = (
        write_files(tmp_path, build_de_en_files([*invalid_pairs, *titled_pairs, *boundary_pairs]))
        / "de-en"
    )
    splits = cleaning.read_de_en_splits(directory)
    assert splits["valid"] == [valid_pairs[22], valid_pairs[45]]
    assert splits["train"] == [
        *valid_pairs[:22],
        *valid_pairs[23:45],
        valid_pairs[46],
        *boundary_pairs,
    ]


@requires_real_data
def test_de_en_test_split_equals_the_standard_test_set(tmp_path):
    directory = write_files(tmp_path, build_de_en_files()) / "de-en"
    for path in (DATA_DIRECTORY / "wit3-raw/iwslt14/de-en").glob("*.xml"):
        (directory / path.name).write_bytes(path.read_bytes())
    actual = cleaning.tokenize_de_en_splits(cleaning.read_de_en_splits(directory))["test"]
    assert actual == list(read_pairs(DATA_DIRECTORY / "iwslt14-de-en/test", "de", "en"))


@requires_real_data
@pytest.mark.parametrize("name", ["dev2010", "tst2010", "tst2011", "tst2012", "tst2013"])
def test_read_pairs_matches_published_text_of_real_xml(name):
    actual = read_pairs(
        DATA_DIRECTORY / f"wit3-raw/iwslt15/zh-en/IWSLT15.TED.{name}.zh-en", "zh", "en"
    )
    assert list(actual) == list(read_pairs(DATA_DIRECTORY / "iwslt15-zh-en" / name, "zh", "en"))


@requires_real_data
def test_read_pairs_strips_tags_from_real_training_file():
    prefix = DATA_DIRECTORY / "wit3-raw/iwslt16-truncated/en-de/train.tags.en-de"
    english = [line for line, _ in read_pairs(prefix, "en", "de")]
    raw = read_lines(f"{prefix}.en")
    assert raw[4:6] == [f"<title>{english[0]}</title>", f"<description>{english[1]}</description>"]
    assert english[2:] == [line.strip() for line in raw[6:]]
