"""Read and write raw parallel text."""

from collections.abc import Iterable, Iterator
from itertools import repeat, zip_longest
from pathlib import Path

from fairseq_cwr.corpus.ted_talks import is_talk_file, read_talk_pairs
from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import COMPRESSION_MODULES, InputPath, iter_lines, write_lines

#: A source sentence and its translation.
Pair = tuple[str, str]
ParallelSplits = dict[str, list[Pair]]


def read_pairs(prefix: str | Path, source: str, target: str) -> Iterator[Pair]:
    """Yield the lines of `prefix.source` and `prefix.target`, which may be compressed.

    Trailing lines that are blank on both sides are skipped. For TED talks, in `train.tags.*` or
    `prefix.source.xml`, markup and metadata are skipped.
    """
    paths = find_language_file(prefix, source), find_language_file(prefix, target)
    if all(map(is_talk_file, paths)):
        yield from read_talk_pairs(*paths)
        return
    if any(map(is_talk_file, paths)):
        raise InputError(f"Only one of {paths[0]} and {paths[1]} is XML: use one format for both.")
    yield from iter_line_pairs(*paths)


def iter_line_pairs(source_path: InputPath, target_path: InputPath) -> Iterator[Pair]:
    """Yield the lines of two files, without the trailing lines that are blank on both sides."""
    paths = source_path, target_path
    line_counts, text_counts = [0, 0], [0, 0]  # With and without trailing blank lines.
    yielded_count = 0
    for line_number, pair in enumerate(zip_longest(*map(iter_lines, paths)), start=1):
        for side, line in enumerate(pair):
            if line is not None:
                line_counts[side] = line_number
                if line and not line.isspace():
                    text_counts[side] = line_number
        if line_number in text_counts and None not in pair:
            yield from repeat(("", ""), line_number - 1 - yielded_count)
            yield pair[0], pair[1]
            yielded_count = line_number
    if max(text_counts) > min(line_counts):
        raise InputError(
            f"{paths[0]} has {line_counts[0]} lines but {paths[1]} has {line_counts[1]}: "
            "the two sides must have one line for each pair."
        )
    if not yielded_count:
        raise InputError(f"{paths[0]} and {paths[1]} are empty.")


def write_pairs(prefix: Path, source: str, target: str, pairs: Iterable[Pair]) -> None:
    """Write the two sides of `pairs` to `prefix.source` and `prefix.target`."""
    pairs = list(pairs)
    for side, language in enumerate((source, target)):
        write_lines(Path(f"{prefix}.{language}"), (pair[side] for pair in pairs))


def find_language_file(prefix: str | Path, language: str) -> Path:
    """Return the path of `prefix.language`, which may be compressed or have the suffix .xml."""
    for path in _iter_language_files(prefix, language):
        return path
    raise InputError(
        f"{prefix}.{language} does not exist: the prefix is the file name without .{language}."
    )


def has_language_file(prefix: str | Path, language: str) -> bool:
    """Return whether `find_language_file` finds a file."""
    return any(_iter_language_files(prefix, language))


def _iter_language_files(prefix: str | Path, language: str) -> Iterator[Path]:
    suffixes = "", ".gz", ".xml", ".xml.gz", *COMPRESSION_MODULES
    return filter(Path.exists, (Path(f"{prefix}.{language}{suffix}") for suffix in suffixes))
