"""`fairseq-cwr prepare`, with fairseq-preprocess and SentencePiece as oracles."""

import gzip
import re
import shutil
import unicodedata
from pathlib import Path

import pytest
import sacrebleu
import sentencepiece

from fairseq_cwr.cli import main
from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.preprocessing import Preprocessing
from fairseq_cwr.corpus.splits import SPLITS
from fairseq_cwr.textfile import read_lines, write_lines
from tests.support.commands import run_command
from tests.support.real_data import DATA_DIRECTORY, requires_real_data


def run_prepare(
    raw_directory, output_directory, *flags, source="xx", vocab_size=420, prefixes=SPLITS
):
    args = [
        f"--{split}={raw_directory / prefix}"
        for split, prefix in zip(SPLITS, prefixes, strict=True)
    ]
    args += ["-s", source, "-t", "en", f"--vocab-size={vocab_size}", f"--out={output_directory}"]
    return main(["prepare", *args, *flags])


def decode_split(directory, split, language):
    data, codec = DataBin(directory), Preprocessing.read(directory).load_codec(language)
    rows = [row for block in data.iter_blocks(split, language) for row in block.tolist()]
    return [codec.decode([data.pieces[language][i] for i in row[:-1]]) for row in rows]


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def compress_file(path):
    Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


@pytest.fixture
def raw_directory(raw_corpus, tmp_path):
    return shutil.copytree(raw_corpus, tmp_path / "Rohdaten für 翻译")


@pytest.mark.e2e
def test_prepare_output_equals_fairseq_preprocess(raw_directory, data_bin, tmp_path):
    model = sentencepiece.SentencePieceProcessor(model_file=str(data_bin / "spm.model"))
    assert DataBin(data_bin).pieces["xx"] == model.id_to_piece(list(range(len(model))))
    for language in ("xx", "en"):
        pieces = model.encode(read_lines(raw_directory / f"train.{language}"), out_type=str)
        write_lines(tmp_path / f"pieces.{language}", map(" ".join, pieces))

    command = "fairseq-preprocess -s xx -t en --trainpref pieces --joined-dictionary --srcdict"
    run_command(command, data_bin / "dict.xx.txt", cwd=tmp_path)

    expected = read_files(tmp_path / "data-bin")
    del expected["preprocess.log"]
    assert len(expected) == 6
    assert expected.items() <= read_files(data_bin).items()


@pytest.mark.parametrize(
    "rewrite_file",
    [
        lambda path: path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n")),
        lambda path: path.write_bytes(path.read_bytes().rstrip()),
        lambda path: path.write_bytes(path.read_bytes() + b"\n \n"),
        lambda path: path.write_bytes(path.read_bytes().replace(b" ", b"\r", 3)),
        lambda path: path.write_bytes(path.read_bytes().replace(b" ", "\u2028".encode(), 3)),
        lambda path: path.write_bytes(path.read_bytes().replace(b" ", "\x85".encode(), 3)),
        compress_file,
        lambda path: path.write_bytes(path.read_text().encode("utf-16")),
        lambda path: path.write_bytes(path.read_bytes().replace(b"\n", b"\r")),
        lambda path: path.write_bytes(path.read_bytes().replace(b"\n", b"\n\xef\xbb\xbf", 3)),
    ],
    ids=[
        "windows",
        "no final newline",
        "blank end",
        "lone CR",
        "U+2028",
        "U+0085",
        "gzip",
        "UTF-16",
        "CR only",
        "inner BOM",
    ],
)
def test_prepare_output_is_independent_of_encoding_and_line_terminators(
    raw_directory, data_bin, rewrite_file
):
    for path in list(raw_directory.glob("*.en")):
        rewrite_file(path)
    assert run_prepare(raw_directory, raw_directory / "out") == 0
    assert read_files(raw_directory / "out") == read_files(data_bin)


@pytest.mark.parametrize("suffix", ["\n", "\r\n \r\n"])
def test_trailing_blank_lines_on_both_sides_are_ignored(raw_directory, data_bin, suffix):
    for path in raw_directory.iterdir():
        path.write_bytes(path.read_bytes() + suffix.encode())
    assert run_prepare(raw_directory, raw_directory / "out") == 0
    assert read_files(raw_directory / "out") == read_files(data_bin)


def test_decomposed_accents_give_the_same_data_bin(raw_directory):
    texts = {path: path.read_text().replace("e", "ế") for path in raw_directory.glob("*.xx")}
    for form in ("NFC", "NFD"):
        for path, text in texts.items():
            path.write_text(unicodedata.normalize(form, text), encoding="utf-8")
        assert run_prepare(raw_directory, raw_directory / form) == 0
    assert read_files(raw_directory / "NFD") == read_files(raw_directory / "NFC")
    codec = Preprocessing.read(raw_directory / "NFC").load_codec("xx")
    assert codec.encode(["\ufeffbe\u0302\u0301la"]) == codec.encode(["bếla"])


def test_format_1_data_bin_encodes_without_normalization():
    stored = Path(__file__).parents[1] / "stored/0.1.0/bin"
    model = sentencepiece.SentencePieceProcessor(model_file=str(stored / "spm.model"))
    lines = ["cafe\u0301", "one\ufeff two", "a▁b \ufdd0"]
    assert Preprocessing.read(stored).load_codec("en").encode(lines) == model.encode(
        lines, out_type=str
    )


@pytest.mark.parametrize("separator", [" ", "", " ▅ "], ids=["long", "unspaced", "reserved"])
def test_vocabulary_is_trained_on_lines_that_sentencepiece_skips(raw_directory, separator):
    for language in ("xx", "en"):
        words = (raw_directory / f"train.{language}").read_text().split()
        line = separator.join(words * 3)[: 2000 if "▅" in separator else 9000]
        assert ("▅" in line) != (len(line.encode()) > 4192)
        write_lines(raw_directory / f"train.{language}", [line, f"{line}."])
    assert run_prepare(raw_directory, raw_directory / "out", "--shrink-vocab", vocab_size=330) == 0
    assert any("farmer" in piece for piece in DataBin(raw_directory / "out").pieces["en"])
    assert decode_split(raw_directory / "out", "train", "en")[0] == line.strip()


def test_shrink_vocab_uses_the_largest_size_that_fits(raw_directory, capsys):
    assert run_prepare(raw_directory, raw_directory / "out", "--shrink-vocab", vocab_size=8000) == 0
    size = len(
        sentencepiece.SentencePieceProcessor(model_file=str(raw_directory / "out/spm.model"))
    )
    assert f"{size} for xx" in capsys.readouterr().out
    assert run_prepare(raw_directory, raw_directory / "larger", vocab_size=size + 1) == 1
    assert (
        run_prepare(
            raw_directory, raw_directory / "bpe", "--shrink-vocab", "--subwords=subword-nmt"
        )
        == 1
    )
    assert "--shrink-vocab has no effect" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [[], ["--separate-vocab"]])
def test_prepare_preserves_and_reports_unusual_blank_and_long_lines(raw_directory, capsys, flags):
    english = ["", "，！？ ﬁ ① 🙂 ▁ un▁seen", "a </s> <pad> <unk> b", "long " * 1100 + "line"]
    write_lines(raw_directory / "test.en", english)
    write_lines(raw_directory / "test.xx", ["a", "b", "", "d"])

    assert run_prepare(raw_directory, raw_directory / "out", *flags, vocab_size=330) == 0

    assert (
        decode_split(raw_directory / "out", "test", "en")
        == read_lines(raw_directory / "out" / "test.en")
        == english
    )
    assert decode_split(raw_directory / "out", "test", "xx") == ["a", "b", "", "d"]
    pieces = DataBin(raw_directory / "out").pieces
    assert (pieces["xx"] != pieces["en"]) == bool(flags)
    report = capsys.readouterr().out
    assert "test.en: 1 over-long (line 4)" in report
    assert re.search(r"test +en +4 +1 +[\d,]+ +0.00% +100.0", report)


def test_report_shows_bpe_loss_in_ceiling_and_unknown_rate(raw_directory, capsys):
    english = ["The king's Dog will visit the cat.", "the cat will paint 猫 the dog."]
    write_lines(raw_directory / "test.en", english)
    write_lines(raw_directory / "test.xx", ["a", "b"])
    flags = ["--subwords=subword-nmt", "--pretokenizer=moses", "--lowercase"]

    assert run_prepare(raw_directory, raw_directory / "out", *flags, vocab_size=50) == 0

    assert DataBin(raw_directory / "out").detect_convention("en") == "subword-nmt"
    assert decode_split(raw_directory / "out", "valid", "en") == read_lines(
        raw_directory / "valid.en"
    )
    unknown, ceiling = re.search(
        r"test +en .* ([\d.]+)% +([\d.]+)", capsys.readouterr().out
    ).groups()
    assert float(unknown) > 0
    assert 0 < float(ceiling) < 90


def test_japanese_ceiling_is_scored_on_characters(raw_directory, capsys):
    for split, line in ("train", "部屋がとても広いです。"), ("valid", "部屋がとても狭いです。"):
        write_lines(
            raw_directory / f"{split}.ja", [line] * len(read_lines(raw_directory / f"{split}.en"))
        )
    flags = "--subwords=subword-nmt", "--allow-overlap"
    prefixes = "train", "valid", "valid"
    assert (
        run_prepare(
            raw_directory,
            raw_directory / "out",
            *flags,
            source="ja",
            vocab_size=5,
            prefixes=prefixes,
        )
        == 0
    )
    ceiling = re.search(r"valid +ja .*% +([\d.]+)", capsys.readouterr().out)[1]
    expected = sacrebleu.corpus_bleu(["部屋がとてもいです。"], [[line]], tokenize="char")
    assert float(ceiling) == pytest.approx(expected.score, abs=0.05)


def test_jieba_splits_chinese_words_but_not_numbers_or_names(raw_directory):
    line = "我们在U.S.花了3,000美元，买了New York的地图。"
    for split in ("train", "valid", "test"):
        write_lines(
            raw_directory / f"{split}.zh", [line] * len(read_lines(raw_directory / f"{split}.en"))
        )
    assert (
        run_prepare(
            raw_directory, raw_directory / "out", "--allow-overlap", source="zh", vocab_size=350
        )
        == 0
    )
    words = Preprocessing.read(raw_directory / "out").load_codec("zh").word_codec.split_words(line)
    assert words.startswith("我们 在 U.S. 花 了 3,000 美元 ， ")
    assert set(decode_split(raw_directory / "out", "test", "zh")) == {line}


@requires_real_data
def test_round_trip_preserves_real_chinese_references(tmp_path):
    raw_directory, prefixes = DATA_DIRECTORY / "iwslt15-zh-en", ("tst2010", "dev2010", "tst2013")
    assert (
        run_prepare(
            raw_directory, tmp_path / "out", source="zh", vocab_size=4000, prefixes=prefixes
        )
        == 0
    )
    for language, tokenizer in (("zh", "zh"), ("en", "13a")):
        references = [read_lines(raw_directory / f"tst2013.{language}")]
        lines = decode_split(tmp_path / "out", "test", language)
        assert sacrebleu.corpus_bleu(lines, references, tokenize=tokenizer).score >= 99.5


def test_prepare_accepts_the_reported_maximum_vocab_size(raw_directory, capsys):
    assert run_prepare(raw_directory, raw_directory / "out", vocab_size=8000) == 1
    max_size = re.search(r"the maximum is (\d+)", capsys.readouterr().err)[1]
    assert run_prepare(raw_directory, raw_directory / "out", vocab_size=max_size) == 0


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("train.en", b"one\ntwo\n", "train.xx has 125 lines but .*train.en has 2"),
        ("test.xx", b"fine\n\xff\n", "test.xx, line 2, is not UTF-8"),
        ("train.en", b"\n" * 125, "Every line of the en training text is blank"),
        pytest.param(
            "test.en", b"a" * 10_001 + b"\n." * 20, "test.en, line 1: .* limit is 10,000", id="word"
        ),
        ("valid.en", None, "valid.en does not exist"),
        ("out/notes.txt", b"existing", "out exists and is not an empty directory"),
    ],
)
def test_prepare_rejects_invalid_input_and_writes_nothing(
    raw_directory, capsys, file, content, message
):
    (raw_directory / file).parent.mkdir(exist_ok=True)
    (raw_directory / file).unlink() if content is None else (raw_directory / file).write_bytes(
        content
    )
    paths_before = sorted(raw_directory.rglob("*"))
    assert run_prepare(raw_directory, raw_directory / "out") == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert re.search(message, error)
    assert sorted(raw_directory.rglob("*")) == paths_before
