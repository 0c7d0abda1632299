"""Reading sentence pairs: every format gives the pairs that its library's writer received."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile
from xml.sax.saxutils import escape

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from fairseq_cwr import InputError
from fairseq_cwr.corpus.labelled.examples import Columns
from fairseq_cwr.corpus.labelled.readers import read_file
from fairseq_cwr.corpus.pair_files import TableLayout, read_pair_file

PAIRS = [
    ("Guten Morgen, Welt.", "Good morning, world."),
    ('"Halt! Wer da?', '"Stop! Who is there?'),
    ("NA", "null"),
    ("Grüße & Küsse; <3", "Love & kisses; <3"),
    ('Ich bin es."', 'It is me."'),
    ("Ohne Übersetzung", ""),
    ('"Ja"', '"Yes"'),
]
RECORDS = [{"en": target, "de": source} for source, target in PAIRS]
NESTED_RECORDS = [{"id": str(i), "translation": record} for i, record in enumerate(RECORDS)]


def format_tsv(rows=PAIRS):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def format_csv(rows=PAIRS, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows(rows)
    return stream.getvalue()


def format_jsonl(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def format_parquet(records):
    stream = io.BytesIO()
    parquet.write_table(pyarrow.Table.from_pylist(records), stream, row_group_size=3)
    return stream.getvalue()


def format_tmx(records=RECORDS, attribute="xml:lang", prolog=""):
    units = (
        "".join(
            f'<tuv {attribute}="{code}"><prop type="x">note</prop><seg>{escape(text)}</seg></tuv>\n'
            for code, text in record.items()
            if text
        )
        for record in records
    )
    return f"{prolog}<tmx><header/><body>{''.join(f'<tu>{u}</tu>' for u in units)}</body></tmx>"


def format_zip(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def write_and_read(directory, name, content, languages=("de", "en"), **layout):
    (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_pair_file(directory / name, languages, TableLayout(**layout)).pairs)


SIDES = [format_tsv([pair[side]] for pair in PAIRS) for side in range(2)]
NUMBERED = [(number, *pair) for number, pair in enumerate(PAIRS)]
FILES = {
    "plain.tsv": format_tsv(),
    "no-suffix": format_tsv(),
    "stripped-tabs.tsv": format_tsv().replace("\t\n", "\n"),
    "title.tsv": "My corpus\n\n" + format_tsv([("de", "en"), *PAIRS]),
    "title-only.tsv": "My corpus\n" + format_tsv(),
    "total.csv": format_csv([("id", "de", "en"), *NUMBERED, ("Total", "", "")]),
    "concatenated.tsv": format_tsv([("de", "en"), *PAIRS[:3], ("de", "en"), *PAIRS[3:]]),
    "excel.txt": format_csv(delimiter="\t").encode("utf-16"),
    "all-quoted.tsv": format_csv(delimiter="\t", quoting=csv.QUOTE_ALL),
    "tatoeba.tsv": format_tsv((n, "deu", s, n + 9, "eng", t) for n, s, t in NUMBERED),
    "reversed-codes.tsv": format_tsv(("en", "de", t, s) for s, t in PAIRS),
    "crawl.tsv": format_tsv((f"http://a/{chr(97 + n)}", f"d-{n}", s, t) for n, s, t in NUMBERED),
    "attribution.txt": format_tsv((s, t, f"CC-BY #{n} (CM)") for n, s, t in NUMBERED),
    "unknown-header.tsv": format_tsv([("Nr", "Satz", "Übersetzung"), *NUMBERED]),
    "generic-header.tsv": format_tsv([("sentence", "translation"), *PAIRS]),
    "fast-align.txt": "".join(f"{source} ||| {target}\n" for source, target in PAIRS),
    "plain.csv": format_csv(),
    "pandas.csv": format_csv([("", "0", "1"), *NUMBERED]),
    "semicolons.CSV": "\ufeffsep=;\r\n" + format_csv(delimiter=";"),
    "line-break.csv": format_csv().replace("Morgen, ", "Morgen,\r\n"),
    "line-break.tsv": format_csv(delimiter="\t", quoting=csv.QUOTE_ALL).replace("n, W", "n,\nW"),
    "flat.jsonl": format_jsonl(RECORDS),
    "missing-key.jsonl": format_jsonl({k: v for k, v in r.items() if v} for r in RECORDS),
    "nested.jsonl": format_jsonl(NESTED_RECORDS),
    "arrays.jsonl": format_jsonl(PAIRS),
    "array.json": json.dumps(NESTED_RECORDS, indent=2),
    "flat.parquet": format_parquet([{**r, "en": r["en"] or None} for r in RECORDS]),
    "nested.parquet": format_parquet(NESTED_RECORDS),
    "plain.tmx": format_tmx(prolog='<!DOCTYPE tmx SYSTEM "tmx14.dtd">'),
    "utf-16.tmx": format_tmx(prolog='<?xml version="1.0" encoding="UTF-16"?>').encode("utf-16"),
    "regions.tmx": format_tmx(
        [{"DE-de": s, "fr": "non", ("en-US", "en-GB")[n % 2]: t} for n, s, t in NUMBERED], "lang"
    ),
    "de-en.txt.zip": format_zip(
        {"README": "x", "X.de-en.en": SIDES[1], "X.de-en.de": SIDES[0], "X.de-en.xml": "<x/>"}
        | {"X.de-en.ids": "1", "__MACOSX/._X.de-en.de": "x"}
    ),
    "table.zip": format_zip({"a/deu.txt": format_tsv(), "a/_about.txt": "x"}),
    "parquet.zip": format_zip({"a.parquet": format_parquet(RECORDS)}),
    "a.tsv.gz": gzip.compress(format_tsv().encode()),
    "a.jsonl.bz2": bz2.compress(format_jsonl(RECORDS).encode()),
    "a.tmx.xz": lzma.compress(format_tmx().encode()),
    "a.csv.zst": pyarrow.compress(format_csv().encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("name", FILES)
def test_read_pair_file_gives_the_same_pairs_for_every_format(tmp_path, name):
    assert write_and_read(tmp_path, name, FILES[name]) == PAIRS


def test_read_pair_file_reads_compressed_prefix(tmp_path):
    (tmp_path / "a.de.xz").write_bytes(lzma.compress(SIDES[0].encode()))
    (tmp_path / "a.en.bz2").write_bytes(bz2.compress(SIDES[1].encode()))
    assert list(read_pair_file(tmp_path / "a", ("de", "en")).pairs) == PAIRS
    with pytest.raises(InputError, match=r"only one language: pass the prefix .*/a\.$"):
        read_pair_file(tmp_path / "a.de.xz", ("de", "en"))


@pytest.mark.parametrize(
    "header",
    [
        ("EN", " DE "),
        ("English", "German"),
        ("Englisch", "Deutsch"),
        ("eng_Latn", "deu_Latn"),
        ("en-US", "de_DE"),
        ("text_en", "GermanSentence"),
        ("target", "source"),
        ("tgt_text", "src_text"),
        ("Source (English)", "Target (German)"),
        ("English", "Translation"),
    ],
)
def test_header_selects_the_direction(tmp_path, header):
    rows = [("id", *header, "notes"), *((n, t, s, "a note") for n, s, t in NUMBERED)]
    assert write_and_read(tmp_path, "a.csv", format_csv(rows)) == PAIRS


def test_header_distinguishes_regions(tmp_path):
    content = format_tsv([("zh-TW", "zh", "zh_CN"), ("a", "b", "c")])
    assert write_and_read(tmp_path, "a.tsv", content, ("zh-CN", "zh-TW")) == [("c", "a")]


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("plain.tsv", ("2", "1")),
        ("title.tsv", ("2", "1")),
        ("unknown-header.tsv", ("übersetzung", "2")),
        ("nested.jsonl", ("en", "translation.de")),
        ("flat.parquet", ("1", "DE")),
        ("regions.tmx", ("en", "de")),
    ],
)
def test_columns_override_the_inferred_selection(tmp_path, name, columns):
    expected = [pair[::-1] for pair in PAIRS]
    assert write_and_read(tmp_path, name, FILES[name], columns=columns) == expected


def test_header_option_overrides_the_inference(tmp_path):
    content = format_tsv([("Satz", "Übersetzung"), *PAIRS])
    assert write_and_read(tmp_path, "a.tsv", content, header=True) == PAIRS
    rows = [("Deutsch", "English"), *PAIRS]
    assert write_and_read(tmp_path, "a.tsv", format_tsv(rows), header=False) == rows


SENTENCES = st.text('ab,;" ', min_size=1).map(str.strip).filter(bool)
SENTENCE_PAIRS = st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1, max_size=8)


@given(SENTENCE_PAIRS)
def test_quotes_in_tsv_never_merge_or_lose_rows(tmp_path_factory, pairs):
    def remove_quotes(pairs):
        return [[text.replace('"', "").strip() for text in pair] for pair in pairs]

    directory, pairs = tmp_path_factory.getbasetemp(), [("x", "y"), *pairs]
    actual = write_and_read(directory, "quotes.tsv", format_tsv(pairs))
    assert list(filter(any, remove_quotes(actual))) == list(filter(any, remove_quotes(pairs)))
    pairs.append(("5 Zoll", '5" long'))
    assert write_and_read(directory, "quotes.tsv", format_tsv(pairs)) == pairs


@given(SENTENCE_PAIRS, st.sampled_from(",;\t"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_csv_writer_output_round_trips(tmp_path_factory, pairs, delimiter, quoting):
    content = format_csv([("de", "en"), *pairs], delimiter=delimiter, quoting=quoting)
    assert write_and_read(tmp_path_factory.getbasetemp(), "written.csv", content) == pairs


def test_enclosing_quotes_in_tsv_are_text_unless_a_writer_needs_them(tmp_path):
    pairs = [("eins", "one"), ('"Ja"', '"Yes"'), ("zwei", "two")]
    assert write_and_read(tmp_path, "a.tsv", format_tsv(pairs)) == pairs
    assert write_and_read(tmp_path, "a.tsv", 'a\tb\nc\td\n"e, f"\tg\n')[2] == ("e, f", "g")


def test_tmx_inline_markup_is_removed(tmp_path):
    markup = '<bpt i="1">&lt;b></bpt>Gu<hi>ten</hi><ept i="1">&lt;/b></ept><ph>{1}</ph>'
    assert write_and_read(tmp_path, "a.tmx", format_tmx().replace("Guten", markup)) == PAIRS


INVALID_FILES = [
    ("a.tsv", "a\tb\nc\td\te\nf\tg\n", "line 2, has 3 cells, not 2"),
    ("b.tsv", 'a\tb\n"c\nd\te\nf"\tg\nh\ti\n', "line 2, opens a quote"),
    ("a.csv", 'a,b\n"c,d\ne,f\ng",h\n', "line 2, opens a quote"),
    ("c.tsv", "fr\tes\noui\tsí\n", "columns fr, es, which do not name both de and en"),
    ("d.tsv", "English\tSatz\nyes\tja\n", "do not name both"),
    ("e.tsv", "de\ten\ten\na\tb\tc\n", "'en' and 'en' all match"),
    ("f.tsv", "one\ntwo, three\nfour\n", "Expected 2 columns of text .* found 1"),
    ("g.tsv", "\n", "contains no sentence pairs"),
    ("h.tsv", "de\ten\n", "no rows besides the header"),
    ("a.jsonl", '{"answer": "a", "question": "b"}', "pass --columns"),
    ("b.jsonl", '{"de": "a", "en": "b"}\n{"x": "a"}', "line 2, has the fields x"),
    ("c.jsonl", '{"de": "a", "en": ["b", "c"]}', "several values in 'en'"),
    ("a.json", '[\n{"de": "a",\n', "not one valid JSON array"),
    ("a.parquet", FILES["flat.parquet"][:-9], "is not Parquet"),
    ("a.tmx", format_tmx()[:-9], "not well-formed XML"),
    ("b.tmx", format_tmx([{"fr": "a", "en": "b"}]), "languages fr, en, but no de"),
    ("c.tmx", "<a>" * 101, "nested more than 100"),
    ("a.zip", FILES["table.zip"][:-9], "not a zip archive"),
    ("b.zip", format_zip({"x.fr": "a", "x.en": "b"}), "contains x.fr, x.en"),
    ("c.zip", format_zip({"x.de": "a\nb", "x.en": "b"}), "x.de has 2 lines"),
    ("a.tsv.xz", b"not xz data at all", "Cannot read"),
    ("a.tsv.zst", b"not zstd", "Cannot read"),
    ("a.tar.gz", b"", "extract it"),
    ("a.xlsx", b"PK", "save it as CSV"),
]


@pytest.mark.parametrize(
    ("name", "content", "message"), INVALID_FILES, ids=[row[0] for row in INVALID_FILES]
)
def test_read_pair_file_rejects_invalid_or_ambiguous_file(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        write_and_read(tmp_path, name, content)


@pytest.mark.parametrize("name", ["a.parquet", "a.zip"])
def test_labelled_reader_shares_the_formats(tmp_path, name):
    content = format_parquet([{"text": "good", "label": 1}, {"text": "bad", "label": 0}])
    (tmp_path / name).write_bytes(format_zip({"a.pq": content}) if "zip" in name else content)
    assert [row[:2] for row in read_file(tmp_path / name, Columns())] == [
        ("good", "1"),
        ("bad", "0"),
    ]
