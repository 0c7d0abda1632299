"""The location of the installed package."""

from pathlib import Path

#: A value of `--user-dir` that is valid in any working directory.
PACKAGE_DIRECTORY = Path(__file__).resolve().parent
