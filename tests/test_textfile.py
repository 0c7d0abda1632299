import gzip
import io
import tracemalloc

import pytest

from fairseq_cwr import InputError
from fairseq_cwr.textfile import decode_lines, read_lines

LINES = ["one\rline", "", "still\u2028one\x85line"]
UTF8_CONTENT = "\n".join(LINES).encode()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", UTF8_CONTENT),
        ("a.txt", UTF8_CONTENT + b"\n"),
        ("a.txt", b"\xef\xbb\xbf" + UTF8_CONTENT.replace(b"\n", b"\r\n") + b"\r\n"),
        ("a.txt", UTF8_CONTENT.replace(b"\n", b"\r\r\n")),
        ("a.txt", UTF8_CONTENT.replace(b"\n", b"\n\xef\xbb\xbf")),
        ("a.txt", ("\ufeff" + UTF8_CONTENT.decode()).encode("utf-16-le")),
        ("a.txt", ("\ufeff" + UTF8_CONTENT.decode()).encode("utf-16-be")),
        ("a.gz", gzip.compress(UTF8_CONTENT, mtime=0)),
        ("a.gz", gzip.compress(UTF8_CONTENT.decode().encode("utf-16"), mtime=0)),
    ],
)
def test_read_lines_splits_only_at_line_feed(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_lines(tmp_path / name) == LINES


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "ok\nGrüße".encode("latin-1"), "a.txt, line 2, is not UTF-8"),
        ("a.txt", b"one\ntw\0o", "line 2, is not UTF-8"),
        ("a.txt", "one\ntwo".encode("utf-16")[:-1], "line 2, is not UTF-8 or UTF-16"),
        ("a.gz", gzip.compress(UTF8_CONTENT, mtime=0)[:-9], "Cannot read .*a.gz"),
    ],
)
def test_read_lines_names_unreadable_file(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_lines(tmp_path / name)


@pytest.mark.parametrize("content", [b"one\r\rtwo\rthree\r", b"one\r\rtwo\rthree\r\n"])
def test_read_lines_splits_at_cr_in_cr_only_file(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content)
    assert read_lines(tmp_path / "a.txt") == ["one", "", "two", "three"]


def test_read_lines_composes_accents(tmp_path):
    (tmp_path / "a.txt").write_bytes("cafe\u0301".encode())
    assert read_lines(tmp_path / "a.txt") == ["caf\xe9"]


def test_decode_lines_keeps_accents_and_leaves_the_stream_open():
    stream = io.BufferedReader(io.BytesIO("cafe\u0301\n".encode("utf-16")))
    assert list(decode_lines(stream, "The input")) == ["cafe\u0301"]
    assert not stream.closed


def test_overlong_line_is_rejected_without_reading_it(tmp_path):
    with gzip.open(tmp_path / "a.gz", "wb", compresslevel=1) as stream:
        stream.writelines([b"a" * 1_000_000 + b"\r\n", *[b"a" * 1_000_000] * 50])
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="line 2, is longer than the limit of 1,000,000"):
            read_lines(tmp_path / "a.gz")
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()
