"""Reading labelled files: every dialect gives the same rows, and invalid files an error."""

import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_cwr import InputError
from fairseq_cwr.corpus.labelled.examples import Columns
from fairseq_cwr.corpus.labelled.readers import read_dataset, read_file
from tests.support.real_data import DATA_DIRECTORY, requires_real_data

ROWS = [
    ("Good, really good", "1"),
    ("NA", "0"),
    ('He said "no"; twice', "0"),
    ("two\nlines", "1"),
    ('"Quoted"', "1"),
    ("café 好", "0"),
]
EXPECTED_ROWS = [(" ".join(text.split()), label) for text, label in ROWS]


def format_csv(rows=ROWS, header=("text", "label"), **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows([header, *rows] if header else rows)
    return stream.getvalue()


def write_and_read(directory, content, name="data.csv", **columns):
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [example[:2] for example in read_file(path, Columns(**columns))]


FILE_VARIANTS = {
    "plain.csv": format_csv(lineterminator="\n"),
    "bom-crlf.csv": "\ufeff" + format_csv(),
    "semicolons.csv": format_csv(delimiter=";"),
    "sep-directive.csv": "sep=;\r\n" + format_csv(delimiter=";"),
    "tabs.tsv": format_csv(delimiter="\t"),
    "tabs.csv": format_csv(delimiter="\t"),
    "commas.txt": format_csv(),
    "all-quoted.tsv": format_csv(delimiter="\t", quoting=csv.QUOTE_ALL),
    "header-case.csv": format_csv(header=(" Sentence", "LABEL ")),
    "blank-rows.csv": format_csv([(), ROWS[0], ("", ""), *ROWS[1:], (" ",)]),
    "title.csv": "My reviews,\n\n" + format_csv(),
    "empty-columns.csv": format_csv([(*row, "") for row in ROWS], ("text", "label", "")),
    "concatenated.csv": format_csv(ROWS[:2]) + "\ufeff" + format_csv(ROWS[2:]),
    "floats.csv": format_csv([(text, f"{label}.0") for text, label in ROWS]),
    "decomposed.csv": format_csv().replace("é", "e\u0301"),
    "unicode-text.txt": format_csv(delimiter="\t").encode("utf-16"),
    "cr-only.csv": format_csv(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "cr-only-final-lf.csv": format_csv(lineterminator="\r", quoting=csv.QUOTE_ALL) + "\n",
    "compressed.csv.gz": gzip.compress(format_csv().encode()),
    "lines.jsonl": "\ufeff"
    + "\r\n\r\n".join(json.dumps({"Text": text, "label": int(label)}) for text, label in ROWS),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_read_file_gives_the_same_rows_for_every_variant(tmp_path, name):
    assert write_and_read(tmp_path, FILE_VARIANTS[name], name) == EXPECTED_ROWS


@pytest.mark.parametrize("delimiter", ",\t")
def test_large_cell_leaves_other_rows_unchanged(tmp_path, delimiter):
    rows = [('say "x"', "0"), ("word, " * 30_000 + "end", "1")]
    assert write_and_read(tmp_path, format_csv(rows, delimiter=delimiter)) == rows


def test_brackets_in_json_strings_are_not_nesting(tmp_path):
    text = '\\"[{' * 200
    assert write_and_read(tmp_path, json.dumps({"text": text, "label": 1}), "a.jsonl") == [
        (text, "1")
    ]


def test_columns_are_selected_by_name_or_number(tmp_path):
    rows = [(label, number, text) for number, (text, label) in enumerate(ROWS)]
    with_header = format_csv(rows, ("Star Rating", "id", "Review"))
    assert (
        write_and_read(tmp_path, with_header, text="review", label="star_rating") == EXPECTED_ROWS
    )
    assert write_and_read(tmp_path, with_header, text="3", label="1", header=True) == EXPECTED_ROWS
    assert write_and_read(tmp_path, format_csv(rows, None), text="3", label="1") == EXPECTED_ROWS


TEXTS = st.lists(st.text('ab,;"\\ ', min_size=1).filter(str.strip), min_size=2, max_size=8)


@given(TEXTS)
def test_tsv_with_bare_quotes_keeps_every_row(tmp_path_factory, texts):
    texts = [*texts, 'a 5" nail']
    content = "text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts)
    actual = write_and_read(tmp_path_factory.getbasetemp(), content, "bare.tsv")
    assert actual == [(" ".join(text.split()), "x") for text in texts]


@given(TEXTS, st.sampled_from(",;\t"))
def test_csv_writer_output_round_trips(tmp_path_factory, texts, delimiter):
    rows = [(text.replace("b", "\n") + "a", "x") for text in texts]
    actual = write_and_read(tmp_path_factory.getbasetemp(), format_csv(rows, delimiter=delimiter))
    assert actual == [(" ".join(text.split()), label) for text, label in rows]


def test_unclosed_quote_is_literal_if_rows_have_equal_width(tmp_path):
    assert write_and_read(tmp_path, 'text,label\n"so,a\nso,b\n') == [('"so', "a"), ("so", "b")]


def test_ambiguous_quotes_require_the_quotes_option(tmp_path):
    content = 'text,label\n"one,a\ntwo,b\nthree",a\n'
    with pytest.raises(InputError, match="line 2, opens a quote"):
        write_and_read(tmp_path, content)
    assert len(write_and_read(tmp_path, content, quotes="literal")) == 3
    assert write_and_read(tmp_path, content, quotes="csv") == [("one,a two,b three", "a")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\nyes,a\nno, never,b\n", "line 3, has 3 cells, not 2"),
        ("a.csv", 'text,label\n"a, b",a\n"open,b\nc,a\n', "line 3, has a malformed quoted cell"),
        ("a.csv", "tweet,label\nyes,a\n", "columns tweet, label, but no 'text'"),
        ("a.csv", "text,text,label\na,b,c\n", "several columns"),
        ("a.csv", "text,label\n", "contains no examples"),
        ("a.csv", "text,label\ncafé,a\n".encode("cp1252"), "line 2, is not UTF-8"),
        pytest.param(
            "a.csv", 'text,label\n"' + "word\n" * 250_000, "line 2, starts a quoted cell", id="cell"
        ),
        pytest.param(
            "a.jsonl", "[" * 101 + "]" * 101, "line 1, is nested more than 100", id="depth"
        ),
        ("a.xlsx", b"PK", "save it as CSV"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": ', "line 2, is not one valid JSON"),
        ("a.jsonl", '{"text": "a", "label": [1, 2]}', "several values"),
        ("a.jsonl", '{"text": "a"}', "no 'label'"),
    ],
)
def test_read_file_rejects_invalid_file(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        write_and_read(tmp_path, content, name)


def test_tweeteval_maps_label_ids_and_reads_one_text_per_line(tmp_path):
    (tmp_path / "mapping.txt").write_text("0\tanger\n1\tjoy")
    for split in ("train", "val", "test"):
        (tmp_path / f"{split}_text.txt").write_bytes('"hm\n\na\u2028b\tc\n\n'.encode())
        (tmp_path / f"{split}_labels.txt").write_bytes(b"1\r\n0\r\n1\r\n")
    expected = [('"hm', "joy"), ("", "anger"), ("a b c", "joy")]
    assert [example[:2] for example in read_dataset(tmp_path)["valid"]] == expected
    (tmp_path / "test_labels.txt").write_text("1\n0\n")
    with pytest.raises(InputError, match=r"has 3 lines and .* 2"):
        read_dataset(tmp_path)


def test_glue_cola_has_a_header_only_in_its_unlabelled_test_file(tmp_path):
    for name in ("train", "dev"):
        (tmp_path / f"{name}.tsv").write_text('x1\t1\t\t"Go, he said.\nx1\t0\t*\tSaid he go".\n')
    (tmp_path / "test.tsv").write_text("index\tsentence\n0\tGo.\n")
    splits = read_dataset(tmp_path)
    assert [row[:2] for row in splits["valid"]] == [('"Go, he said.', "1"), ('Said he go".', "0")]
    assert [row[:2] for row in splits["test"]] == [("Go.", "")]


@requires_real_data
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("tweeteval/emotion", [3257, 374, 1421]),
        ("cola", [8551, 527, 516]),
        ("sst2", [67349, 872, 1821]),
    ],
)
def test_read_dataset_returns_the_published_split_sizes(name, sizes):
    assert [len(examples) for examples in read_dataset(DATA_DIRECTORY / name).values()] == sizes
