"""Downloading, unpacking and writing the text of a recipe, against a local server."""

import hashlib
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fairseq_cwr.corpus.iwslt import retrieval
from fairseq_cwr.corpus.iwslt.releases import RELEASES
from fairseq_cwr.corpus.parallel import read_pairs, write_pairs
from fairseq_cwr.textfile import read_lines, write_lines
from tests.support.iwslt_releases import (
    build_de_en_files,
    build_tgz,
    build_zh_en_files,
    fetch_text,
    write_files,
)

ARCHIVE = build_tgz(build_de_en_files())
WEB_PAGE = b"\n<!DOCTYPE html><html>Sign in</html>"
VI_EN_FILES = {
    f"{split}.{language}": text.encode()
    for split in ("train", "tst2012", "tst2013")
    for language, text in (("vi", "một\nhai\n"), ("en", "it &apos;s &amp;amp; &copy\n\n"))
}


@pytest.fixture
def server():
    """An HTTP server for `.files` that logs paths in `.requests`. A value of None times out."""
    teardown_event = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests.append(name := self.path.lstrip("/"))
            if name not in httpd.files:
                return self.send_error(404)
            if httpd.files[name] is None:
                return teardown_event.wait(10)
            self.send_response(200)
            self.end_headers()
            return self.wfile.write(httpd.files[name])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.files, httpd.requests, httpd.url = {}, [], f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        yield httpd
        teardown_event.set()
        httpd.shutdown()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "HTTP 404"),
        ({"de-en.tgz": None}, "Timeout"),
        ({"de-en.tgz": WEB_PAGE}, "is a web page"),
        ({"de-en.tgz": ARCHIVE[: len(ARCHIVE) // 2]}, "is truncated"),
        ({"de-en.tgz": ARCHIVE[:-6]}, "is truncated"),
        ({"de-en.tgz": build_tgz({"README": "moved"})}, "contains no train.tags.de-en.de"),
    ],
)
def test_download_reports_and_deletes_invalid_file(
    server, tmp_path, capsys, monkeypatch, files, message
):
    server.files = files
    with monkeypatch.context() as patch:
        patch.setattr(retrieval, "TIMEOUT_SECONDS", 0.3 if None in files.values() else 60)
        assert fetch_text("iwslt14-de-en", tmp_path, "--mirror", server.url) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "text").exists()

    server.files = {"de-en.tgz": ARCHIVE}
    for _ in range(2):
        assert fetch_text("iwslt14-de-en", tmp_path, "--mirror", server.url) == 0
    assert len(read_lines(tmp_path / "text/test.en")) == 5
    assert server.requests == ["de-en.tgz"] * 2


def test_download_verifies_checksums(server, tmp_path, capsys, monkeypatch):
    server.files = VI_EN_FILES
    assert fetch_text("iwslt15-vi-en", tmp_path, "--mirror", server.url) == 1
    assert "train.en does not have the published checksum" in capsys.readouterr().err

    checksums = {name: hashlib.sha256(data).hexdigest() for name, data in VI_EN_FILES.items()}
    monkeypatch.setitem(
        RELEASES, "iwslt15-vi-en", replace(RELEASES["iwslt15-vi-en"], downloads=checksums)
    )
    assert fetch_text("iwslt15-vi-en", tmp_path, "--mirror", server.url) == 0
    assert read_lines(tmp_path / "text/train.en") == ["it 's &amp; &copy"]
    assert read_lines(tmp_path / "text/test.vi") == ["một", "hai"]


@pytest.fixture
def mirror(tmp_path):
    """The three archives of stefan-it/nmt-en-vi."""
    (tmp_path / "mirror/data").mkdir(parents=True)
    for archive, split in ("train", "train"), ("dev-2012", "tst2012"), ("test-2013", "tst2013"):
        files = {name: data for name, data in VI_EN_FILES.items() if name.startswith(split)}
        (tmp_path / f"mirror/data/{archive}-en-vi.tgz").write_bytes(build_tgz(files))
    return tmp_path / "mirror"


def test_mirror_archives_are_verified_and_read(mirror, tmp_path, capsys, monkeypatch):
    checksums = {name: hashlib.sha256(data).hexdigest() for name, data in VI_EN_FILES.items()}
    release = replace(RELEASES["iwslt15-vi-en"], downloads=checksums | {"tst2013.en": "0" * 64})
    monkeypatch.setitem(RELEASES, "iwslt15-vi-en", release)
    assert fetch_text("iwslt15-vi-en", tmp_path / "out", "--from", mirror) == 1
    assert (
        f"tst2013.en in {mirror} has SHA-256 {checksums['tst2013.en'][:12]}"
        in capsys.readouterr().err
    )

    monkeypatch.setitem(RELEASES, "iwslt15-vi-en", replace(release, downloads=checksums))
    assert fetch_text("iwslt15-vi-en", tmp_path / "out", "--from", mirror) == 0
    assert read_lines(tmp_path / "out/text/train.en") == ["it 's &amp; &copy"]
    assert read_lines(tmp_path / "out/text/test.vi") == ["một", "hai"]


def test_skip_checksums_accepts_other_text_after_the_corpus_checks(mirror, tmp_path, capsys):
    options = "iwslt15-vi-en", tmp_path / "out", "--from", mirror, "--skip-checksums"
    assert fetch_text(*options) == 1
    assert "--allow-overlap" in capsys.readouterr().err
    assert fetch_text(*options, "--allow-overlap") == 0
    assert "--allow-overlap" in (tmp_path / "out/study.yaml").read_text()


def test_zh_en_error_names_the_manual_download(tmp_path, capsys):
    assert fetch_text("iwslt15-zh-en", tmp_path) == 1
    assert "2015-01.tgz from https://wit3.fbk.eu/2015-01" in capsys.readouterr().err


@pytest.mark.parametrize("form", ["2015-01.tgz", "zh-en.tgz", "unpacked", "downloads"])
def test_zh_en_is_read_from_archives_and_directories(tmp_path, form):
    outer_archive = build_tgz({"2015-01/texts/zh/en/zh-en.tgz": build_tgz(build_zh_en_files())})
    write_files(tmp_path / "unpacked", build_zh_en_files())
    (tmp_path / "downloads").mkdir()
    (tmp_path / "downloads/2015-01.tgz").write_bytes(outer_archive)
    (tmp_path / "2015-01.tgz").write_bytes(outer_archive)
    (tmp_path / "zh-en.tgz").write_bytes(build_tgz(build_zh_en_files()))
    assert fetch_text("iwslt15-zh-en", tmp_path / "out", "--from", tmp_path / form) == 0
    text = {path.name: read_lines(path) for path in (tmp_path / "out/text").glob("[!.]*")}
    assert text == {
        "train.zh": ["你好。", "谢谢。"],
        "train.en": ["Hello.", "Thanks."],
        "valid.zh": ["早。"],
        "valid.en": ["Morning."],
        "test.zh": ["再见。"],
        "test.en": ["Bye & bye."],
    }


def test_changed_source_replaces_the_text(tmp_path):
    files = build_zh_en_files()
    for first_line in ("Hello.", "Hi."):
        write_files(
            tmp_path / "in",
            {name: text.replace("Hello.", first_line) for name, text in files.items()},
        )
        assert fetch_text("iwslt15-zh-en", tmp_path / "out", "--from", tmp_path / "in") == 0
        assert read_lines(tmp_path / "out/text/train.en")[0] == first_line


@pytest.fixture
def fetch_chinese(tmp_path):
    def fetch_with_first_line(first_line, *options):
        files = {
            name: text.replace("Hello.", first_line) for name, text in build_zh_en_files().items()
        }
        source = write_files(tmp_path / "in", files)
        return fetch_text("iwslt15-zh-en", tmp_path / "out", "--from", source, *options)

    assert fetch_with_first_line("Hello.") == 0
    return fetch_with_first_line


def test_failed_replacement_keeps_the_old_text(fetch_chinese, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("fairseq_cwr.corpus.iwslt.plain_text.write_pairs", raise_disk_full)
    assert fetch_chinese("Hi.") == 1
    assert read_lines(tmp_path / "out/text/train.en") == ["Hello.", "Thanks."]
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"text", "study.yaml"}


@pytest.mark.parametrize("name", ["text/train.en", "text/notes.txt", "study.yaml"])
def test_edited_files_are_not_overwritten(fetch_chinese, tmp_path, capsys, name):
    with (tmp_path / "out" / name).open("a") as stream:
        stream.write("# edited\n")
    assert fetch_chinese("Hi.") == 1
    assert "edited" in capsys.readouterr().err
    assert read_lines(tmp_path / "out" / name)[-1] == "# edited"


def test_config_without_checksum_is_backed_up(fetch_chinese, tmp_path):
    legacy_config = (
        "# `fairseq-cwr recipe` writes this file anew each time: edit a copy.\nseeds: [7]\n"
    )
    (tmp_path / "out/study.yaml").write_text(legacy_config)
    for seed in (1, 2):
        assert fetch_chinese("Hello.", "--seeds", seed) == 0
    assert [path.read_text() for path in (tmp_path / "out").glob("*.bak")] == [legacy_config]
    assert "seeds:\n- 2\n" in (tmp_path / "out/study.yaml").read_text()


def test_small_splits_share_no_text(tmp_path):
    files = {
        name: text.replace("Bye &amp; bye", "Thanks") for name, text in build_zh_en_files().items()
    }
    source = write_files(tmp_path / "in", files)
    assert fetch_text("iwslt15-zh-en", tmp_path, "--from", source, "--small") == 0
    assert read_lines(tmp_path / "text-small/test.en") == ["Thanks."]
    assert read_lines(tmp_path / "text-small/train.en") == ["Hello."]


def test_presplit_text_runs_the_corpus_checks(raw_corpus, tmp_path, capsys):
    for split in ("train", "valid", "test"):
        pairs = read_pairs(raw_corpus / split, "xx", "en")
        write_pairs(tmp_path / split, "vi", "en", pairs)
    write_lines(tmp_path / "train.en", [*read_lines(tmp_path / "train.en")[1:], ""])
    options = [f"--{split}={tmp_path / split}" for split in ("train", "valid", "test")]
    assert fetch_text("iwslt15-vi-en", tmp_path / "out", *options) == 1
    assert "are misaligned" in capsys.readouterr().err
    assert fetch_text("iwslt15-vi-en", tmp_path / "out", *options, "--allow-misaligned") == 0


def test_collect_files_ignores_member_paths_and_links(tmp_path):
    link = tarfile.TarInfo("zh-en.tgz")
    link.type, link.linkname = tarfile.SYMTYPE, "../archive.tgz"
    files = {f"../{name}": text for name, text in build_zh_en_files().items()}
    (tmp_path / "archive.tgz").write_bytes(
        build_tgz({**files, f"{tmp_path}/stray": "x", "link": link})
    )
    (tmp_path / "extracted").mkdir()
    release = RELEASES["iwslt15-zh-en"]
    retrieval.collect_files(release, tmp_path / "archive.tgz", tmp_path / "extracted")
    assert {path.name for path in tmp_path.iterdir()} == {"archive.tgz", "extracted"}
    assert {path.name for path in (tmp_path / "extracted").iterdir()} == set(release.files)


def test_collect_files_rejects_oversized_member(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(retrieval, "MAX_MEMBER_BYTES", 100)
    (tmp_path / "de-en.tgz").write_bytes(ARCHIVE)
    assert fetch_text("iwslt14-de-en", tmp_path / "out", "--from", tmp_path / "de-en.tgz") == 1
    assert "is over 1 GiB" in capsys.readouterr().err
