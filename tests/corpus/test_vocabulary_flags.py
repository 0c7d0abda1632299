"""The default vocabulary size, `--vocab-from` and `--user-symbols` of `prepare`."""

import json
from pathlib import Path

import pytest
import sentencepiece

from fairseq_cwr import Translator, Vocabulary
from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.parallel import read_pairs, write_pairs
from fairseq_cwr.corpus.preprocessing import Preprocessing
from fairseq_cwr.methods import METHODS, MethodKind
from fairseq_cwr.textfile import read_lines
from tests.corpus.test_cleaning import run_prepare
from tests.corpus.test_prepare import decode_split, read_files
from tests.support.commands import run_command
from tests.support.training import run_training

# The last two do not have the form of a special piece.
SYMBOLS = ["<2en>", "@USER", "{name}"]


def format_split_flags(directory):
    return [f"--{split}={directory / split}" for split in ("train", "valid", "test")]


def read_rows(directory, split, language):
    data = DataBin(directory)
    rows = [row for block in data.iter_blocks(split, language) for row in block.tolist()]
    return [[data.pieces[language][index] for index in row[:-1]] for row in rows]


@pytest.fixture(scope="module")
def tagged_corpus(raw_corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("tagged")
    for split in ("train", "valid", "test"):
        pairs = read_pairs(raw_corpus / split, "xx", "en")
        tagged = ((f"<2en> {s[:-1]} @USER ({{name}}).", f"{t[:-1]} @USER zqxj.") for s, t in pairs)
        write_pairs(directory / split, "xx", "en", tagged)
    return directory


@pytest.fixture(scope="module")
def tagged_bin(tagged_corpus):
    flags = "--lowercase", "--pretokenizer=moses", "--user-symbols", *SYMBOLS
    assert run_prepare(tagged_corpus / "bin", *format_split_flags(tagged_corpus), *flags) == 0
    return tagged_corpus / "bin"


def test_default_vocab_size_is_reduced_to_fit(raw_corpus, tmp_path):
    flags = format_split_flags(raw_corpus)
    assert run_prepare(tmp_path / "default", *flags) == 0
    assert run_prepare(tmp_path / "shrunk", *flags, "--vocab-size=8000", "--shrink-vocab") == 0
    assert read_files(tmp_path / "default") == read_files(tmp_path / "shrunk")


def test_preprocessing_file_has_no_new_key_without_user_symbols(data_bin):
    config = json.loads((data_bin / "preprocessing.json").read_text())["languages"]["en"]
    assert " ".join(config) == "pretokenizer lowercase subwords model normalize vocabulary"


@pytest.mark.parametrize(
    "flags",
    [
        ["--user-symbols=<2en>"],
        ["--separate-vocab", "--lowercase"],
        ["--subwords=subword-nmt", "--vocab-size=50", "--pretokenizer=moses"],
    ],
)
def test_vocab_from_reproduces_the_data_bin(tagged_corpus, tmp_path, flags):
    split_flags = format_split_flags(tagged_corpus)
    assert run_prepare(tmp_path / "first", *split_flags, *flags) == 0
    assert run_prepare(tmp_path / "second", *split_flags, "--vocab-from", tmp_path / "first") == 0
    assert read_files(tmp_path / "second") == read_files(tmp_path / "first")


def test_vocab_from_encodes_new_text_with_a_format_1_model(tagged_corpus, tmp_path, capsys):
    stored = Path(__file__).parents[1] / "stored/0.1.0/bin"
    for split in ("train", "valid", "test"):
        write_pairs(tmp_path / split, "zh", "en", read_pairs(tagged_corpus / split, "xx", "en"))
    flags = "--vocab-from", stored
    assert run_prepare(tmp_path / "out", *format_split_flags(tagged_corpus), *flags) == 1
    assert "has no language 'xx': choose from zh, en" in capsys.readouterr().err
    assert run_prepare(tmp_path / "out", *format_split_flags(tmp_path), *flags, "-sen", "-tzh") == 0
    model = sentencepiece.SentencePieceProcessor(model_file=str(stored / "spm.model"))
    expected = model.encode(read_lines(tagged_corpus / "train.en"), out_type=str)
    assert read_rows(tmp_path / "out", "train", "en") == expected
    assert (tmp_path / "out/dict.en.txt").read_bytes() == (stored / "dict.en.txt").read_bytes()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--vocab-from={bin} --vocab-size=400", "remove --vocab-size"),
        ("--vocab-from={bin} --user-symbols=<x>", "remove --user-symbols"),
        ("--vocab-from={raw}", "has no preprocessing.json"),
        ("--user-symbols=<unk>", "is a reserved piece"),
        ("--user-symbols=a▁b", "use another symbol"),
        ("--user-symbols=<x> --subwords=subword-nmt", "needs --subwords sentencepiece"),
    ],
)
def test_prepare_rejects_invalid_vocabulary_flags(
    raw_corpus, data_bin, tmp_path, capsys, flags, message
):
    args = [arg.format(bin=data_bin, raw=raw_corpus) for arg in flags.split()]
    assert run_prepare(tmp_path / "out", *format_split_flags(raw_corpus), *args) == 1
    assert message in capsys.readouterr().err


def test_user_symbols_survive_moses_and_lowercasing(tagged_corpus, tagged_bin):
    for row in read_rows(tagged_bin, "train", "xx"):
        assert row[0] == "▁<2en>"
        assert row.count("▁@USER") == row.count("▁{name}") == 1
    for language in ("xx", "en"):
        expected = read_lines(tagged_corpus / f"test.{language}")
        assert decode_split(tagged_bin, "test", language) == expected


@pytest.mark.parametrize(
    "method",
    [
        name
        for name, method in METHODS.items()
        if method.kind in (MethodKind.REPLACEMENT, MethodKind.ZEROING) or name == "sr"
    ],
)
def test_training_noise_neither_selects_nor_draws_user_symbols(tagged_bin, method):
    from tests.support.in_process import collect_sentences, iterate_epochs, setup_task

    rate_flag = "--perturb-alpha 0.01" if method == "sr" else "--perturb-rate 1"
    task, _ = setup_task(tagged_bin, f"--perturb-method {method} {rate_flag}")
    (batches,) = iterate_epochs(task, epoch_count=1)
    pieces = task.source_dictionary.symbols
    symbol_ids = {index for index, piece in enumerate(pieces) if piece.lstrip("▁") in SYMBOLS}
    assert not task.build_vocabulary("src_tokens").is_perturbable[list(symbol_ids)].any()
    if method != "wd":  # It changes embeddings, not ids.
        rows = collect_sentences(batches)
        assert rows[0] != next(DataBin(tagged_bin).iter_blocks("train", "xx")).tolist()[0]
        for row in rows.values():
            actual = [pieces[index] for index in row if index in symbol_ids]
            assert actual == [f"▁{symbol}" for symbol in SYMBOLS]
            assert row[0] in symbol_ids


def test_vocabulary_keeps_other_pieces_before_the_bytes_perturbable():
    vocabulary = Vocabulary(["<s>", "<pad>", "</s>", "<unk>", "▁a", "a", "<0x00>"])
    assert vocabulary.is_perturbable.nonzero()[0].tolist() == [4, 5]


@pytest.mark.e2e
def test_export_keeps_user_symbols_for_translate_and_vocab_from(
    tagged_corpus, tagged_bin, tmp_path
):
    run_training(tagged_bin, tmp_path / "model", "--max-epoch 1")
    run_command("fairseq-cwr export", tmp_path / "model", "--out", tmp_path / "export")
    # A line is lower-cased except for its symbols, so the first two are the same input.
    lines = "<2en> Bala @USER\n<2en> bala @USER\n"
    output = run_command("fairseq-cwr translate", tmp_path / "export", stdin=lines).stdout
    assert len(set(output.splitlines())) == 1
    translator = Translator(tmp_path / "export", cpu=True)
    lines = ["<2en> Bala bala. Kemo.", "<2en> Bala bala.", "<2en> Kemo.", "Kemo."]
    joined, first, second, untagged = (x.score for (x,) in translator.translate_nbest(lines, 1))
    assert abs(joined - first - second) < abs(second - untagged) / 10
    codec = Preprocessing.read(tmp_path / "export").load_codec("xx")
    assert codec.encode(["<2en> @USER"]) == [["▁<2en>", "▁@USER"]]

    flags = format_split_flags(tagged_corpus)
    assert run_prepare(tmp_path / "out", *flags, "--vocab-from", tmp_path / "export") == 0
    assert read_files(tmp_path / "out") == read_files(tagged_bin)
