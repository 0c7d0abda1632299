"""Read the translation units of a TMX translation memory."""

from collections.abc import Iterator
from xml.etree import ElementTree

from fairseq_cwr.errors import InputError
from fairseq_cwr.limits import check_nesting_depth
from fairseq_cwr.textfile import InputPath, open_binary

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
#: These elements contain the markup of the original document, not text.
_NATIVE_CODE_TAGS = frozenset(("bpt", "ept", "it", "ph", "ut"))


def iter_translation_units(path: InputPath) -> Iterator[dict[str, str]]:
    """Yield the text of each `tu` by language code. Of several in a language, use the first."""
    ancestors: list[ElementTree.Element] = []
    with open_binary(path) as stream:
        try:
            for event, element in ElementTree.iterparse(stream, ("start", "end")):
                if event == "start":
                    element.tag = element.tag.rpartition("}")[2]
                    ancestors.append(element)
                    check_nesting_depth(len(ancestors), str(path))
                    continue
                ancestors.pop()
                if element.tag == "tu" and ancestors:
                    yield _get_texts(element)
                    ancestors[-1].remove(element)  # Otherwise the whole tree stays in memory.
        except InputError:
            raise
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise InputError(
                f"{path} is truncated or is not well-formed XML ({error}): export it again, in "
                "UTF-8."
            ) from None


def _get_texts(unit: ElementTree.Element) -> dict[str, str]:
    texts: dict[str, str] = {}
    for variant in unit.findall("tuv"):
        segment = variant.find("seg")
        # TMX 1.1 and 1.2 have `lang`.
        language = variant.get(_XML_LANG) or variant.get("lang", "")
        texts.setdefault(language, "" if segment is None else _get_text(segment))
    return texts


def _get_text(element: ElementTree.Element) -> str:
    text = element.text or ""
    for child in element:
        text += ("" if child.tag in _NATIVE_CODE_TAGS else _get_text(child)) + (child.tail or "")
    return text
