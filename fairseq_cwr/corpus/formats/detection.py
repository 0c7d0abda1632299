"""Detect a file's format from its name, and list the data files of a zip archive."""

import zipfile
from enum import Enum, auto
from pathlib import Path, PurePath

from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import COMPRESSION_MODULES, InputPath


class FileFormat(Enum):
    """The format of a file after decompression."""

    DELIMITED = auto()
    JSON = auto()
    PARQUET = auto()
    TMX = auto()
    ZIP = auto()


_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), FileFormat.DELIMITED),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), FileFormat.JSON),
    **dict.fromkeys((".parquet", ".pq"), FileFormat.PARQUET),
    ".tmx": FileFormat.TMX,
    ".zip": FileFormat.ZIP,
}
_UNSUPPORTED_SUFFIX_FIXES = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".docx", ".pdf"), "save it as CSV or TSV in UTF-8"),
    **dict.fromkeys((".xlf", ".xliff", ".sdlxliff", ".sdltm", ".po"), "export it as TMX"),
    **dict.fromkeys((".tar", ".tgz", ".7z", ".rar"), "extract it"),
}
#: Documentation, and the metadata that macOS adds to an archive.
_METADATA_PREFIXES = (".", "_", "readme", "license", "licence")


def get_suffix(path: InputPath) -> str:
    """Return the last suffix of `path` that is not a compression's, in lower case."""
    name = PurePath(path.name.lower())
    return (name.with_suffix("") if name.suffix in COMPRESSION_MODULES else name).suffix


def detect_format(path: InputPath) -> FileFormat:
    """Return the format that the name of `path` indicates. The default is delimited text."""
    suffix = get_suffix(path)
    if fix := _UNSUPPORTED_SUFFIX_FIXES.get(suffix):
        raise InputError(f"{path} has the unsupported format {suffix}: {fix}.")
    return _FORMATS.get(suffix, FileFormat.DELIMITED)


def list_zip_members(path: Path) -> list[zipfile.Path]:
    """Return the files of a zip archive, without documentation and hidden files."""
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise InputError(f"{path} is truncated or is not a zip archive: get a new copy.") from None
    members = (zipfile.Path(archive, info.filename) for info in archive.infolist())
    return [
        member
        for member in members
        if member.is_file() and not member.name.lower().startswith(_METADATA_PREFIXES)
    ]


def find_data_file(path: Path) -> InputPath:
    """Return `path` or, if it is a zip archive, its only file of a supported format."""
    if detect_format(path) != FileFormat.ZIP:
        return path
    members = list_zip_members(path)
    data_files = [
        member
        for member in members
        if _FORMATS.get(get_suffix(member)) not in (None, FileFormat.ZIP)
    ]
    if len(data_files) != 1:
        names = ", ".join(member.name for member in members)[:300] or "no files"
        raise InputError(
            f"Cannot select the data in {path}, which contains {names}: extract it, and pass the "
            "file to read."
        )
    return data_files[0]
