"""`fairseq-cwr prepare-labelled`: splits, vocabularies and label validation."""

import json
import re
from collections import Counter

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from fairseq_cwr import InputError
from fairseq_cwr.cli import main
from fairseq_cwr.corpus.labelled.data import LabelledData
from fairseq_cwr.corpus.labelled.examples import Example
from fairseq_cwr.corpus.labelled.preparation import hold_out_examples
from fairseq_cwr.textfile import read_lines
from tests.support.classification import generate_examples, write_csv

DISTINCT_ROWS = [
    (f"{text} {row}", label) for row, (text, label) in enumerate(generate_examples(200))
]


def run_prepare(directory, *flags, rows=DISTINCT_ROWS, vocabulary_flag="--vocab-size=300"):
    directory.mkdir(exist_ok=True)
    csv_path = write_csv(directory / "all.csv", rows)
    flags = [f"--train={csv_path}", f"--out={directory / 'out'}", vocabulary_flag, *flags]
    return main(["prepare-labelled", *flags])


def read_split_rows(directory, split):
    columns = (read_lines(directory / "out" / f"{split}.{kind}") for kind in ("text", "labels"))
    return list(zip(*columns, strict=True))


def test_split_is_stratified_8_1_1_and_determined_by_seed(tmp_path):
    for name, seed in ("first", 1), ("repeat", 1), ("other", 2):
        assert not run_prepare(tmp_path / name, f"--seed={seed}")
    splits = [read_split_rows(tmp_path / "first", split) for split in ("train", "valid", "test")]
    assert [len(split_rows) for split_rows in splits] == [160, 20, 20]
    assert sorted(row for split_rows in splits for row in split_rows) == sorted(DISTINCT_ROWS)
    for label, count in Counter(label for _, label in DISTINCT_ROWS).items():
        assert abs(sum(row[1] == label for row in splits[2]) - count / 10) < 1
    assert (
        read_split_rows(tmp_path / "repeat", "test")
        == splits[2]
        != read_split_rows(tmp_path / "other", "test")
    )


def test_split_keeps_equal_texts_together(tmp_path, capsys):
    copies = [(text.upper().replace(" ", "  "), label) for text, label in DISTINCT_ROWS]
    assert not run_prepare(
        tmp_path, rows=DISTINCT_ROWS + copies, vocabulary_flag="--vocab-size=320"
    )
    splits = [read_split_rows(tmp_path, split) for split in ("train", "valid", "test")]
    assert [len(split_rows) for split_rows in splits] == pytest.approx([320, 40, 40], abs=2)
    assert sum(len({text.lower() for text, _ in split_rows}) for split_rows in splits) == len(
        DISTINCT_ROWS
    )
    assert re.search("^texts also in train +0 +0 +0$", capsys.readouterr().out, re.MULTILINE)


@given(st.lists(st.tuples(st.integers(0, 30), st.sampled_from("abcdefghijkl"))), st.integers(0, 9))
def test_split_leaves_most_rows_of_every_label_in_train(rows, seed):
    examples = [Example(str(text), label, "") for text, label in rows]
    examples += [Example(f"unique {number}", "z", "") for number in range(40)]
    splits = hold_out_examples({"train": examples}, seed)
    assert sorted(example for split_rows in splits.values() for example in split_rows) == sorted(
        examples
    )
    texts = [
        text for split_rows in splits.values() for text in {example.text for example in split_rows}
    ]
    assert len(texts) == len(set(texts))
    training_counts = Counter(example.label for example in splits["train"])
    for label, count in Counter(example.label for example in examples).items():
        assert training_counts[label] > count / 2


def test_large_overlap_with_train_requires_allow_overlap(tmp_path, capsys):
    valid = write_csv(tmp_path / "valid.csv", [("new", "bad"), *DISTINCT_ROWS[:3]])
    assert run_prepare(tmp_path, f"--valid={valid}") == 1
    assert "line 3, is the first of 3 valid texts, out of 4," in capsys.readouterr().err
    assert not run_prepare(tmp_path, f"--valid={valid}", "--allow-overlap")
    assert re.search("^texts also in train +0 +3$", capsys.readouterr().out, re.MULTILINE)


def test_vocabulary_is_trained_on_long_texts(tmp_path):
    texts = (" ".join(text for text, _ in generate_examples(300, seed)) for seed in range(20))
    rows = list(zip(texts, ["good", "bad"] * 10, strict=True))
    assert min(len(text) for text, _ in rows) > 4192
    assert not run_prepare(tmp_path, rows=rows, vocabulary_flag="--vocab-size=295")
    assert "▁the" in LabelledData(tmp_path / "out").tokenizer.pieces


def test_long_chinese_text_is_not_one_word(tmp_path):
    rows = [*DISTINCT_ROWS, ("我们喜欢北京。" * 1500, "bad")]
    assert not run_prepare(tmp_path, "--language=zh", rows=rows)


def test_unlabelled_test_file_writes_no_labels_and_valid_is_held_out(tmp_path):
    (tmp_path / "test.txt").write_text("text\nsunny, lovely day\nNA\n")
    assert not run_prepare(tmp_path, f"--test={tmp_path / 'test.txt'}")
    assert read_lines(tmp_path / "out" / "test.text") == ["sunny, lovely day", "NA"]
    assert not (tmp_path / "out" / "test.labels").exists()
    assert len(read_split_rows(tmp_path, "valid")) == 20
    with pytest.raises(InputError, match="no labels"):
        LabelledData(tmp_path / "out").read_labelled("test")


def test_split_column_assigns_rows_to_splits(tmp_path):
    names = ["Train"] * 190 + ["dev"] * 7 + ["test"] * 3
    lines = (
        f"{text}\t{label}\t{n}\n" for (text, label), n in zip(DISTINCT_ROWS, names, strict=True)
    )
    (tmp_path / "all.tsv").write_text("".join(lines))
    columns = "--text-column=1", "--label-column=2", "--split-column=3"
    assert not run_prepare(tmp_path, f"--train={tmp_path / 'all.tsv'}", *columns)
    assert read_split_rows(tmp_path, "valid") == DISTINCT_ROWS[190:197]


def test_ids_equal_sentencepiece_truncated_to_max_length(tmp_path):
    assert not run_prepare(tmp_path, "--max-length=6")
    model = sentencepiece.SentencePieceProcessor(str(tmp_path / "out" / "spm.model"))
    data = LabelledData(tmp_path / "out")
    sentences, targets = data.read_labelled("test")
    texts, labels = zip(*read_split_rows(tmp_path, "test"), strict=True)
    assert sentences.tolist() == [[*model.encode(text)[:5], model.eos_id()] for text in texts]
    assert tuple(data.classes[target] for target in targets) == labels


@pytest.mark.parametrize(
    ("language", "text", "words"),
    [("zh", "我们喜欢北京", "我们 喜欢 北京"), ("ja", "部屋が広い", "部屋 が 広い")],
)
def test_chinese_and_japanese_are_pretokenized(tmp_path, language, text, words):
    pytest.importorskip({"zh": "rjieba", "ja": "fugashi"}[language])
    rows = [(f"{text} {english}", label) for english, label in DISTINCT_ROWS]
    assert not run_prepare(
        tmp_path, f"--language={language}", rows=rows, vocabulary_flag="--vocab-size=305"
    )
    tokenizer = LabelledData(tmp_path / "out").tokenizer
    pieces = [tokenizer.pieces[i] for i in tokenizer.encode_texts([text]).values[:-1]]
    assert "".join(pieces).replace("▁", " ").strip() == words


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_pretrained_ids_equal_the_hugging_face_tokenizer(tmp_path, encoder_directories, family):
    from transformers import AutoTokenizer

    rows = [("the day " * 40, "bad"), *DISTINCT_ROWS]
    assert not run_prepare(
        tmp_path, rows=rows, vocabulary_flag=f"--pretrained={encoder_directories[family]}"
    )
    tokenizer = AutoTokenizer.from_pretrained(encoder_directories[family])
    data = LabelledData(tmp_path / "out")
    for split in ("train", "valid", "test"):
        texts = [text for text, _ in read_split_rows(tmp_path, split)]
        assert data.read_sentences(split).tolist() == tokenizer(texts, truncation=True)["input_ids"]
    vocabulary = data.tokenizer.build_vocabulary(None, [])
    assert vocabulary.convention == {"bert": "wordpiece", "roberta": "byte-level"}[family]
    assert not vocabulary.is_perturbable[tokenizer.all_special_ids].any()
    assert (
        tokenizer.pad_token_id
        not in data.tokenizer.encode_texts([f"a {tokenizer.pad_token}"]).values
    )


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([*DISTINCT_ROWS, ("so", "")], [], "line 202, has no label"),
        ([*DISTINCT_ROWS, ("so", "Bad")], [], "label 'Bad', which differs from 'bad' only in case"),
        (
            [*DISTINCT_ROWS, ("Total", "200")],
            [],
            "line 202, is the only training row labelled '200'",
        ),
        ([(text, "same") for text, _ in DISTINCT_ROWS], [], "at least 2 distinct labels"),
        ([("", label) for _, label in DISTINCT_ROWS], [], "Every training text is blank"),
        (DISTINCT_ROWS, ["--text-column=label", "--label-column=text"], "check --label-column"),
        ([*DISTINCT_ROWS, ("a" * 10_001, "bad")], [], "line 202: The word 'aaa"),
        (DISTINCT_ROWS[:4] * 50, [], "too few distinct texts"),
        (DISTINCT_ROWS, ["--split-column=label"], "is in the split"),
        (DISTINCT_ROWS, ["--vocab-size=5000"], "the maximum is"),
        (DISTINCT_ROWS, ["--pretrained=any"], "has its own tokenizer"),
    ],
)
def test_prepare_rejects_invalid_input_and_writes_nothing(tmp_path, capsys, rows, flags, message):
    assert run_prepare(tmp_path, *flags, rows=rows) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["all.csv"]


def test_prepare_rejects_label_missing_from_train(tmp_path, capsys):
    valid = write_csv(tmp_path / "valid.csv", [("so", "bad"), ("so", "worse")])
    assert run_prepare(tmp_path, f"--valid={valid}") == 1
    assert "line 3, has the label 'worse', which no training row has" in capsys.readouterr().err


def test_metadata_accepts_format_1_and_rejects_newer_format(tmp_path):
    assert not run_prepare(tmp_path, "--keep-lone-labels", rows=[*DISTINCT_ROWS, ("so", "rare")])
    metadata = {"format": 1, "max_length": 9, "pretrained": None, "language": "en"}
    metadata |= {"pretokenizer": "none", "lowercase": True}
    (tmp_path / "out" / "labelled.json").write_text(json.dumps(metadata))
    data = LabelledData(tmp_path / "out")
    assert data.classes == ["NA", "bad", "rare", "very good"]
    assert (
        data.tokenizer.encode_texts(["SUNNY"]).tolist()
        == data.tokenizer.encode_texts(["sunny"]).tolist()
    )
    (tmp_path / "out" / "labelled.json").write_text(json.dumps({**metadata, "format": 2}))
    with pytest.raises(InputError, match="newer"):
        LabelledData(tmp_path / "out")
