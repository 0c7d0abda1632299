"""Text is segmented as in a data-bin from other tools, whose own output is the oracle."""

import subprocess
import sys
from pathlib import Path

import pytest
import sentencepiece

from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.existing import describe_preprocessing
from fairseq_cwr.corpus.preprocessing import Preprocessing, PreprocessingConfig
from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import read_lines, write_lines
from tests.support.commands import run_command
from tests.support.training import run_training

pytestmark = pytest.mark.e2e


def binarize_pieces(directory, pieces, flags=""):
    for language, lines in pieces.items():
        write_lines(directory / f"pieces.{language}", lines)
    command = "fairseq-preprocess -s xx -t en --trainpref pieces --validpref pieces --destdir bin"
    run_command(command, flags, cwd=directory)
    return directory / "bin"


def describe_data_bin(data, model, kind="subword-nmt"):
    return describe_preprocessing(
        DataBin(data), PreprocessingConfig(subwords=kind, model=str(model))
    )


def encode_source(preprocessing, lines):
    return list(map(" ".join, preprocessing.load_codec("xx").encode(lines)))


def run_subword_nmt(command, *paths, lines):
    command = [Path(sys.executable).with_name("subword-nmt"), *command.split(), *paths]
    stdin = "".join(f"{line}\n" for line in lines)
    return subprocess.check_output(command, input=stdin, encoding="utf-8").splitlines()


@pytest.fixture(scope="module")
def text(raw_corpus):
    return {language: read_lines(raw_corpus / f"train.{language}") for language in ("xx", "en")}


@pytest.fixture(scope="module")
def codes(text, tmp_path_factory):
    path = tmp_path_factory.mktemp("bpe") / "codes"
    write_lines(path, run_subword_nmt("learn-bpe -s 200", lines=text["xx"] + text["en"]))
    return path


@pytest.fixture(scope="module")
def unfiltered(text, codes):
    return {name: run_subword_nmt("apply-bpe -c", codes, lines=text[name]) for name in text}


@pytest.fixture(scope="module")
def filtered(text, codes, unfiltered):
    pieces = {}
    for language, lines in text.items():
        vocabulary = codes.with_name(f"vocabulary.{language}")
        write_lines(vocabulary, run_subword_nmt("get-vocab", lines=unfiltered[language]))
        flags = "--vocabulary-threshold=9", "--vocabulary", vocabulary
        pieces[language] = run_subword_nmt("apply-bpe -c", codes, *flags, lines=lines)
    assert pieces["xx"] != unfiltered["xx"]
    return pieces


@pytest.fixture(scope="module")
def filtered_bin(filtered, tmp_path_factory):
    return binarize_pieces(tmp_path_factory.mktemp("filtered"), filtered, "--joined-dictionary")


def test_vocabulary_threshold_is_reproduced(text, codes, filtered, filtered_bin):
    assert encode_source(describe_data_bin(filtered_bin, codes), text["xx"]) == filtered["xx"]


def test_dictionary_is_the_vocabulary_without_training_data(text, codes, filtered, tmp_path):
    data = binarize_pieces(tmp_path, filtered)
    for path in data.glob("train.*"):
        path.unlink()
    assert encode_source(describe_data_bin(data, codes), text["xx"]) == filtered["xx"]


def test_unfiltered_data_stays_unfiltered(text, codes, unfiltered, tmp_path):
    data = binarize_pieces(tmp_path, unfiltered, "--joined-dictionary")
    assert encode_source(describe_data_bin(data, codes), text["en"]) == unfiltered["en"]


def test_export_keeps_the_vocabulary(text, codes, filtered, filtered_bin, tmp_path):
    run_training(filtered_bin, tmp_path / "model", "--max-epoch 1")
    write_lines(tmp_path / "fast.codes", (f"{line} 7" for line in read_lines(codes)[1:]))
    run_command("fairseq-cwr export model --out exported --bpe-codes fast.codes", cwd=tmp_path)
    assert (tmp_path / "exported/bpecodes").read_bytes() == codes.read_bytes()
    assert encode_source(Preprocessing.read(tmp_path / "exported"), text["xx"]) == filtered["xx"]


@pytest.mark.parametrize(
    "serialize_codes",
    [
        lambda lines: "".join(f"{line} 7\n" for line in lines[1:]).encode(),
        lambda lines: "\r\n".join([*lines, "", ""]).encode("utf-16"),
    ],
    ids=["fastBPE", "Windows"],
)
def test_codes_are_read_in_other_formats(
    text, codes, filtered, filtered_bin, tmp_path, serialize_codes
):
    (tmp_path / "codes").write_bytes(serialize_codes(read_lines(codes)))
    assert (
        encode_source(describe_data_bin(filtered_bin, tmp_path / "codes"), text["xx"])
        == filtered["xx"]
    )


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["#version: 0.2", "q z", "qz x</w>"], "produces only 0 of the"),
        (["#version: 0.2", "a b", "c"], "line 3, has 1 fields"),
        (["#version: 0.2"], "has no BPE merges"),
    ],
)
def test_wrong_codes_are_rejected(filtered_bin, tmp_path, lines, message):
    write_lines(tmp_path / "codes", lines)
    with pytest.raises(InputError, match=message):
        describe_data_bin(filtered_bin, tmp_path / "codes")


def test_restricted_sentencepiece_produces_only_training_pieces(text, data_bin, tmp_path):
    model = sentencepiece.SentencePieceProcessor(model_file=str(data_bin / "spm.model"))
    # The longest pieces are split into characters, as if they were below a threshold.
    pieces = {
        language: [
            " ".join(" ".join(piece) if len(piece) > 4 else piece for piece in sentence)
            for sentence in model.encode(lines, out_type=str)
        ]
        for language, lines in text.items()
    }
    preprocessing = describe_data_bin(
        binarize_pieces(tmp_path, pieces), data_bin / "spm.model", "sentencepiece"
    )
    encoded = encode_source(preprocessing, text["xx"])
    assert set(" ".join(encoded).split()) <= set(" ".join(pieces["xx"]).split())
    assert [model.decode_pieces(line.split()) for line in encoded] == text["xx"]
