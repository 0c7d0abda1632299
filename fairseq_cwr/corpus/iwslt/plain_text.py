"""Load a corpus from a download, a local copy or split files, and write it as plain text."""

import hashlib
from collections.abc import Callable, Mapping
from itertools import chain
from pathlib import Path

from fairseq_cwr.atomic import replace_directory, reserve_temp_path
from fairseq_cwr.corpus.iwslt.cleaning import tokenize_de_en_splits, unescape_pairs
from fairseq_cwr.corpus.iwslt.releases import Release
from fairseq_cwr.corpus.iwslt.retrieval import collect_files, download_release, verify_checksums
from fairseq_cwr.corpus.parallel import ParallelSplits, read_pairs, write_pairs
from fairseq_cwr.corpus.splits import remove_overlap
from fairseq_cwr.errors import InputError

_ORIGIN_FILE, _CHECKSUM_FILE = ".origin", ".checksum"
_SMALL_PAIR_COUNTS = {"train": 4000, "valid": 100, "test": 200}
_SMALL_MAX_CHARACTERS = 80


def load_release(
    release: Release,
    source: Path,
    work_directory: Path,
    *,
    tokenised: bool,
    skip_checksums: bool = False,
    report_progress: Callable[[str], None],
) -> ParallelSplits:
    """Return the standard splits of the release at `source`, unpacked under `work_directory`."""
    with reserve_temp_path(work_directory / "unpacked") as directory:
        directory.mkdir()
        collect_files(release, source, directory)
        if not skip_checksums:
            verify_checksums(release, directory, source)
        report_progress(f"Cleaning {release.title}.")
        try:
            splits = release.read_splits(directory)
        except InputError as error:
            raise InputError(f"In {source}, {str(error).replace(f'{directory}/', '')}") from None
    return tokenize_de_en_splits(splits) if tokenised else splits


def download_and_load_release(
    release: Release,
    mirror: str | None,
    download_directory: Path,
    *,
    tokenised: bool,
    report_progress: Callable[[str], None],
) -> ParallelSplits:
    """Download `release` unless `download_directory` has it, and return its standard splits."""
    download_release(release, mirror, download_directory, report_progress)
    try:
        return load_release(
            release,
            download_directory,
            download_directory.parent,
            tokenised=tokenised,
            report_progress=report_progress,
        )
    except InputError:
        # A file without a published checksum would otherwise be reused although it is invalid.
        for name, checksum in release.downloads.items():
            if checksum is None:
                (download_directory / name).unlink()
        raise


def load_presplit_text(
    release: Release, prefixes: Mapping[str, Path], *, tokenised: bool
) -> ParallelSplits:
    """Return the pairs at each split's prefix.

    With `tokenised`, Moses's escapes are kept, since published tokenised BLEU includes them.
    """
    convert = list if tokenised else unescape_pairs
    return {
        split: convert(read_pairs(prefix, *release.languages)) for split, prefix in prefixes.items()
    }


def select_small_subset(splits: ParallelSplits) -> ParallelSplits:
    """Return the first short pairs of each split, without any text that a later split has."""
    subset: ParallelSplits = {}
    for split, count in reversed(_SMALL_PAIR_COUNTS.items()):
        pairs = (pair for pair in splits[split] if 0 < len(pair[1]) <= _SMALL_MAX_CHARACTERS)
        subset[split] = remove_overlap(pairs, chain(*subset.values()))[:count]
    return subset


def read_origin(directory: Path) -> str | None:
    """Return the `origin` that `write_splits` stored in `directory`, or None if there is none."""
    path = directory / _ORIGIN_FILE
    return path.read_text(encoding="utf-8") if path.exists() else None


def check_replaceable(directory: Path) -> None:
    """Raise `InputError` if `directory` has contents that `write_splits` did not write."""
    if read_origin(directory) is None:
        is_replaceable = not directory.exists() or not any(directory.iterdir())
    else:
        path = directory / _CHECKSUM_FILE  # Version 0.1.0 wrote none.
        is_replaceable = not path.exists() or path.read_text() == _hash_files(directory)
    if not is_replaceable:
        raise InputError(
            f"{directory} has files that were added or edited, and new text would replace them: "
            "move the directory, or pass another --out."
        )


def write_splits(release: Release, splits: ParallelSplits, directory: Path, origin: str) -> None:
    """Replace `directory` with the files of `splits` and `origin`, a key for their source.

    The old contents are kept until the new ones are complete.
    """
    with replace_directory(directory) as new_directory:
        for split, pairs in splits.items():
            write_pairs(new_directory / split, *release.languages, pairs)
        (new_directory / _ORIGIN_FILE).write_text(origin, encoding="utf-8")
        (new_directory / _CHECKSUM_FILE).write_text(_hash_files(new_directory), encoding="utf-8")


def _hash_files(directory: Path) -> str:
    """Return one SHA-256 digest of the names and contents of the non-hidden files."""
    digest = hashlib.sha256()
    for path in sorted(directory.glob("[!.]*")):
        digest.update(path.name.encode() + (path.read_bytes() if path.is_file() else b""))
    return digest.hexdigest()
