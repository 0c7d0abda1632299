"""Compute keys that depend on settings and file contents, but not on file locations."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

# These flags take a name. `--arch lstm` must not depend on a directory that is called "lstm".
_NON_PATH_FLAG = re.compile(
    r"--.*(arch|method|noise|optimizer|criterion|scheduler|metric|subset|subwords|language|column)"
)


def compute_key(*parts: object) -> str:
    """Return 12 hexadecimal digits of the SHA-256 of the JSON-serialisable `parts`."""
    return _hash_json(parts)[:12]


class PathHasher:
    """Computes and caches the SHA-256 of files and directories.

    Relative paths are resolved against `root`. A directory's hash excludes hidden files and
    everything under `ignored_paths`.
    """

    def __init__(self, root: Path, ignored_paths: Sequence[Path] = ()) -> None:
        self._root, self._ignored_paths = root, ignored_paths
        self._cache: dict[Path, str] = {}

    def hash_path(self, path: str | Path) -> str:
        """Return the hexadecimal hash of the contents of a file or directory."""
        path = (self._root / path).resolve()
        if path not in self._cache:
            self._cache[path] = self._hash_directory(path) if path.is_dir() else _hash_file(path)
        return self._cache[path]

    def replace_paths(self, args: Iterable[str]) -> list[str]:
        """Return `args` with each existing path replaced by the hash of its contents."""
        return [
            arg if _NON_PATH_FLAG.fullmatch(previous_arg) else self._replace_path(arg)
            for previous_arg, arg in pairwise(["", *args])
        ]

    def _replace_path(self, arg: str) -> str:
        flag, path = arg.split("=", 1) if arg[:2] == "--" and "=" in arg else ("", arg)
        # Unlike Path.exists, os.path.exists accepts a value that is too long for a file name.
        is_path = path and os.path.exists(self._root / path)  # noqa: PTH110
        return flag + self.hash_path(path) + Path(path).suffix if is_path else arg

    def _hash_directory(self, directory: Path) -> str:
        ignored_paths = [path for path in self._ignored_paths if path.is_relative_to(directory)]
        file_hashes = {
            file.relative_to(directory).as_posix(): self.hash_path(file)
            for file in directory.rglob("*")
            if file.is_file()
            and not any(part.startswith(".") for part in file.relative_to(directory).parts)
            and not any(map(file.is_relative_to, ignored_paths))
        }
        return _hash_json(file_hashes)


def _hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
