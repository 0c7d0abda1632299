"""Read references and runs, and check that their line counts agree."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from fairseq_cwr.errors import InputError
from fairseq_cwr.scoring.fairseq_output import (
    count_sentences,
    extract_hypotheses,
    is_fairseq_output,
)
from fairseq_cwr.textfile import read_lines

FilePath = str | os.PathLike[str]
#: A path, or a list with one item per run or reference. Each item is a path or a list of lines.
Sources = FilePath | Sequence[FilePath | Sequence[str]]
_MAX_SOURCES = 100
_MAX_SAMPLE_LINES = 1000


@dataclass(frozen=True)
class Document:
    """The lines of a run or a reference, with the name that messages use for it."""

    name: str
    lines: Sequence[str]

    @property
    def sample(self) -> Sequence[str]:
        """The lines that `get_sample_slice` selects."""
        return self.lines[get_sample_slice(len(self.lines))]


def get_sample_slice(line_count: int) -> slice:
    """Return a slice of evenly spaced lines, enough to detect a file's script and form."""
    return slice(None, None, line_count // _MAX_SAMPLE_LINES + 1)


def parse_systems(specifications: Sequence[str]) -> dict[str, list[str]]:
    """Parse `FILE` and `NAME=RUN1,RUN2,...` strings into the paths of each system, by name.

    An unnamed system is named after its file, or its full path if the file name is ambiguous.
    """
    parsed = [_parse_system(specification) for specification in specifications]
    unnamed_paths = {paths[0] for name, paths in parsed if not name}
    file_name_counts = Counter(Path(path).name for path in unnamed_paths)
    systems: dict[str, list[str]] = {}
    for position, (name, paths) in enumerate(parsed, start=1):
        if not name:
            file_name = Path(paths[0]).name
            name = file_name if file_name_counts[file_name] == 1 else paths[0]
            name = f"{name} ({position})" if name in systems else name
        if name in systems:
            raise InputError(f"Two systems are named {name}: write runs as {name}=RUN1,RUN2.")
        systems[name] = paths
    return systems


def _parse_system(specification: str) -> tuple[str, list[str]]:
    """Return the name, or "" if there is none, and the paths of one system.

    Names and paths may contain `=`, as in `rate=0.2`, so use the first parse whose files exist.
    """
    parses = [("", [specification])]
    for index, character in enumerate(specification):
        if character == "=":
            name, runs = specification[:index], specification[index + 1 :]
            # The shell does not expand ~ after a comma.
            parses += [(name, list(map(os.path.expanduser, runs.split(",")))), (name, [runs])]
    for name, paths in parses:
        if all(map(os.path.exists, paths)):
            return name, paths
    if len(parses) == 1 and "," in specification:
        raise InputError(
            f"File {specification} does not exist: write several runs as NAME=RUN1,RUN2."
        )
    # Return the parse with the most existing files, so that reading it reports the missing file.
    name, paths = max(parses[1:] or parses, key=lambda parse: sum(map(os.path.exists, parse[1])))
    if "" in paths:
        raise InputError(f"{specification} has an empty file name: write it as NAME=RUN1,RUN2.")
    return name, paths


def load_documents(
    systems: Mapping[str, Sources], references: Sources, *, for_labels: bool
) -> tuple[dict[str, list[Document]], list[Document]]:
    """Return the runs of each system and the references, all with the same line count."""
    if not systems:
        raise InputError("`systems` is empty: pass at least one system.")
    reference_documents = list(_read_documents(references, "the reference", for_labels))
    for reference in reference_documents:
        if is_fairseq_output(reference.lines):
            raise InputError(
                f"{reference.name} is fairseq output, whose T- lines mask unknown words: "
                "pass the raw reference text."
            )
        if not any(map(str.strip, reference.lines)):
            raise InputError(f"{reference.name} is passed as a reference but has only blank lines.")
    runs_by_system = {
        name: list(_read_documents(sources, name, for_labels)) for name, sources in systems.items()
    }
    # A trailing blank line is a sentence only if another file has text on that line.
    line_count = max(
        count_sentences(document.lines)
        for document in chain(reference_documents, *runs_by_system.values())
    )
    reference_documents = [
        Document(reference.name, reference.lines[:line_count]) for reference in reference_documents
    ]
    for reference in reference_documents:
        _require_same_length(reference, reference_documents[0])
    runs_by_system = {
        name: [_align_run(run, reference_documents[0], line_count) for run in runs]
        for name, runs in runs_by_system.items()
    }
    return runs_by_system, reference_documents


def find_repeated_runs(systems: Mapping[str, Sequence[Document]]) -> Iterator[str]:
    """Yield a message for each system that has identical runs."""
    for name, runs in systems.items():
        if len({tuple(run.lines) for run in runs}) < len(runs):
            yield (
                f"Some runs of {name} are identical, which understates its seed variance: "
                "check that each file comes from a different seed."
            )


def _read_documents(sources: Sources, group_name: str, for_labels: bool) -> Iterator[Document]:
    """Yield a document for each source. Those that are not files are named after `group_name`."""
    items = [sources] if isinstance(sources, str | os.PathLike) else sources
    if not len(items):
        raise InputError(f"The list of files for {group_name} is empty: pass at least one.")
    if len(items) > _MAX_SOURCES:
        raise InputError(
            f"Got {len(items)} files for {group_name}, but the limit is {_MAX_SOURCES}: "
            "if they are lines, wrap them in another list."
        )
    for number, item in enumerate(items, start=1):
        if isinstance(item, str | os.PathLike):
            name = os.fspath(item)
            lines = read_lines(name)
        else:
            name = f"{group_name} (number {number})" if len(items) > 1 else group_name
            lines = [str(line).rstrip("\r\n") for line in item]
        # A blank line can be a translation, but it is never a label.
        while for_labels and lines and not lines[-1].strip():
            lines.pop()
        if not lines:
            raise InputError(f"{name} is empty: it has 0 lines.")
        yield Document(name, lines)


def _align_run(run: Document, reference: Document, line_count: int) -> Document:
    """Return the first `line_count` hypotheses of `run`, in the order of `reference`."""
    lines = extract_hypotheses(run.lines, run.name, len(reference.lines))
    hypotheses = Document(run.name, lines[:line_count])
    _require_same_length(hypotheses, reference)
    return hypotheses


def _require_same_length(document: Document, reference: Document) -> None:
    if len(document.lines) != len(reference.lines):
        raise InputError(
            f"{document.name} has {len(document.lines)} lines "
            f"but {reference.name} has {len(reference.lines)}."
        )
