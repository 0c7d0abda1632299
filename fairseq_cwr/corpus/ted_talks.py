"""Read the two formats in which WIT3 releases TED talks: XML and `train.tags`."""

import io
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from fairseq_cwr.errors import InputError
from fairseq_cwr.limits import check_nesting_depth
from fairseq_cwr.textfile import iter_lines

_METADATA = re.compile(r"[\s\ufeff]*<(url|keywords|speaker|talkid|reviewer|translator|/?doc)[ >/]")
_TEXT_TAGS = re.compile(r"</?(?:title|description)>")
_BARE_AMPERSAND = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);)")


class Talk(NamedTuple):
    """The transcript of one talk in one language."""

    id: str
    lines: list[str]


def is_talk_file(path: Path) -> bool:
    """Return whether the name of `path` indicates one of WIT3's formats."""
    return _is_xml(path) or path.name.startswith("train.tags")


def read_talk_pairs(source: Path, target: Path) -> Iterator[tuple[str, str]]:
    """Yield the sentence pairs of two talk files.

    Line counts are compared talk by talk, so that a missing line cannot shift the later talks.
    """
    pair_count = 0
    for left, right in zip_longest(_iter_talks(source), _iter_talks(target)):
        if not (left and right and left.id == right.id and len(left.lines) == len(right.lines)):
            raise InputError(
                f"{source} has {_describe_talk(left)} where {target} has {_describe_talk(right)}: "
                "the two sides must have the same talks, with one line for each pair."
            )
        pair_count += len(left.lines)
        yield from zip(left.lines, right.lines, strict=True)
    if not pair_count:
        raise InputError(f"{source} and {target} contain no talks.")


def _iter_talks(path: Path) -> Iterator[Talk]:
    return _iter_xml_talks(path) if _is_xml(path) else _iter_tagged_talks(path)


def _is_xml(path: Path) -> bool:
    return path.name.endswith((".xml", ".xml.gz"))


def _iter_xml_talks(path: Path) -> Iterator[Talk]:
    text = _BARE_AMPERSAND.sub("&amp;", "\n".join(iter_lines(path)))
    try:
        depth = 0
        for event, element in ElementTree.iterparse(io.StringIO(text.strip()), ("start", "end")):
            depth += 1 if event == "start" else -1
            check_nesting_depth(depth, str(path))
            if event == "end" and element.tag == "doc":
                segments = ("".join(segment.itertext()) for segment in element.iter("seg"))
                lines = [segment.replace("\n", " ").strip() for segment in segments]
                yield Talk(element.get("docid", ""), lines)
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is truncated or is not XML: {error}.") from None


def _iter_tagged_talks(path: Path) -> Iterator[Talk]:
    """Parse `train.tags`, which is not XML: only some lines have tags, and nothing is escaped."""
    talk = Talk("", [])
    # Moses counts a BOM as a token, and token counts determine the standard De-En split.
    for line in iter_lines(path, keep_inner_boms=True):
        if not (metadata := _METADATA.match(line)):
            talk.lines.append(_TEXT_TAGS.sub("", line).strip())
        elif metadata[1] == "talkid":
            if talk.lines:
                yield talk
            talk = Talk(re.sub("<.*?>", "", line).strip(), [])
    while talk.lines and not talk.lines[-1]:
        talk.lines.pop()
    if talk.lines:
        yield talk


def _describe_talk(talk: Talk | None) -> str:
    if talk is None:
        return "no more talks"
    return f"{len(talk.lines)} lines" + (f" of talk {talk.id}" if talk.id else "")
