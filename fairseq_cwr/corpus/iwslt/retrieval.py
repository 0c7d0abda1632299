"""Download a release, and collect its files from a directory or from nested archives."""

import gzip
import hashlib
import shutil
import tarfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import pooch

from fairseq_cwr.corpus.iwslt.releases import Release
from fairseq_cwr.errors import InputError

TIMEOUT_SECONDS = 60.0
MAX_MEMBER_BYTES = 2**30


def download_release(
    release: Release, mirror: str | None, directory: Path, report_progress: Callable[[str], None]
) -> None:
    """Download, each one atomically, the files of `release` that are not in `directory`."""
    base_url = mirror or release.url
    manual_fix = f"get {release.download_hint}, and pass it with --from"
    if not (base_url and release.downloads):
        raise InputError(f"{release.title} has no direct link: {manual_fix}.")

    def download_file(url: str, output_file: str, pooch_instance: object) -> None:
        report_progress(f"Fetching {url}")
        download = pooch.HTTPDownloader(progressbar=True, chunk_size=2**16, timeout=TIMEOUT_SECONDS)
        download(url, output_file, pooch_instance)
        _reject_web_page(Path(output_file), url)

    pooch.get_logger().setLevel("WARNING")
    for name, checksum in release.downloads.items():
        url = f"{base_url.rstrip('/')}/{name}"
        try:
            pooch.retrieve(url, checksum, name, directory, downloader=download_file)
        except InputError as error:
            raise InputError(f"{str(error).rstrip('.')}, so {manual_fix}.") from None
        except OSError as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            reason = f"HTTP {status}" if status else type(error).__name__
            raise InputError(f"Cannot fetch {url} ({reason}): {manual_fix}.") from None
        except ValueError:
            raise InputError(f"{url} does not have the published checksum: {manual_fix}.") from None


def collect_files(release: Release, source: Path, directory: Path) -> None:
    """Copy `release.files` from `source`, a directory or an archive, into `directory`.

    Only names that `release` lists are written, never the paths stored in an archive.
    """
    names = {*release.files, *release.archives}
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    if source.is_dir():
        paths = _find_files(source, names)
    else:
        paths = _extract_files(source, names, directory, origin=source)
    for name in reversed(release.archives):
        if name in paths and not set(release.files) <= set(paths):
            # A nested archive has only a temporary path, so its errors name `source`.
            origin = source if paths[name].parent == directory else paths[name]
            paths = _extract_files(paths[name], names - paths.keys(), directory, origin) | paths
    if missing := [name for name in release.files if name not in paths]:
        raise InputError(f"{source} contains no {missing[0]}: pass {release.download_hint}.")
    for name in release.files:
        _reject_web_page(paths[name], str(paths[name]))
        if paths[name] != directory / name:
            shutil.copyfile(paths[name], directory / name)


def verify_checksums(release: Release, directory: Path, source: Path) -> None:
    """Raise `InputError` if a file in `directory`, collected from `source`, was modified."""
    for name, expected in release.checksums.items():
        with (directory / name).open("rb") as stream:
            actual = hashlib.file_digest(stream, "sha256").hexdigest()
        if actual != expected:
            raise InputError(
                f"{name} in {source} has SHA-256 {actual[:12]}..., but the published file has "
                f"{expected[:12]}...: download it again, or pass --skip-checksums to accept it."
            )


def _reject_web_page(path: Path, origin: str) -> None:
    """Raise `InputError`, with `origin` as its subject, if `path` is an HTML document."""
    with path.open("rb") as stream:
        head = stream.read(500).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if head.startswith((b"<!doctype html", b"<html")):
        raise InputError(f"{origin} is a web page, not the corpus: the link may be broken.")


def _find_files(directory: Path, names: set[str]) -> dict[str, Path]:
    """Return the path of each of `names` that exists anywhere under `directory`."""
    paths: dict[str, Path] = {}
    for path in sorted(directory.rglob("*")):
        if path.name in names and paths.setdefault(path.name, path) != path:
            raise InputError(
                f"Both {paths[path.name]} and {path} exist: pass a directory with only one of them."
            )
    return paths


def _extract_files(
    archive: Path, names: set[str], directory: Path, origin: Path
) -> dict[str, Path]:
    """Extract the regular files with base names in `names` to `directory`. Errors name `origin`."""
    _reject_web_page(archive, str(origin))
    paths = {}
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                name = PurePosixPath(member.name).name
                if name in names and member.isfile() and (stream := tar.extractfile(member)):
                    if name in paths:
                        raise InputError(
                            f"{origin} contains {name} twice: extract the correct one and pass its "
                            "directory."
                        )
                    if member.size > MAX_MEMBER_BYTES:
                        raise InputError(
                            f"{name} in {origin} is over 1 GiB, so it is not an IWSLT file."
                        )
                    paths[name] = directory / name
                    with paths[name].open("wb") as output:
                        shutil.copyfileobj(stream, output)
            # gzip verifies its checksum only at the end of the stream.
            while tar.fileobj.read(2**20):
                pass
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(
            f"{origin} is truncated or is not a tar archive: download it again."
        ) from None
    return paths
