"""Read YAML with string scalars, unique keys, and limits on depth and size."""

from pathlib import Path
from typing import Any, override

import yaml

from fairseq_cwr.errors import InputError
from fairseq_cwr.limits import MAX_YAML_NODES, check_nesting_depth
from fairseq_cwr.textfile import iter_lines


class _Loader(yaml.SafeLoader):
    """A safe loader that rejects duplicate keys."""

    @override
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if str(key.value) in seen_keys:
                problem = f"duplicate key {key.value}"
                raise yaml.MarkedYAMLError(None, None, problem, key.start_mark)
            seen_keys.add(str(key.value))
        return super().construct_mapping(node, deep)


# By default, YAML reads the language code `no` as false, and the system name `1.10` as 1.1.
for _tag in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read_yaml(path: Path) -> Any:
    """Return the contents of the YAML file `path`."""
    text = "\n".join(iter_lines(path))
    try:
        _check_size(text, path)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}, is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise InputError(f"{path} contains a control character, which YAML forbids.") from None


def _check_size(text: str, path: Path) -> None:
    """Raise `InputError` if `text`, with its aliases expanded, is too deep or too large."""
    depths: list[int] = []  # The depth of each node, in document order.
    open_collections: list[tuple[str | None, int]] = []  # The anchor and the index in `depths`.
    anchored_depths: dict[str | None, list[int]] = {}  # Relative to the anchored node.
    for event in yaml.parse(text, _Loader):
        line = event.start_mark.line + 1 if event.start_mark else 1
        location, depth = f"{path}, line {line},", len(open_collections)
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            anchored_depths[anchor] = [node_depth - depth + 1 for node_depth in depths[start:]]
        elif isinstance(event, yaml.NodeEvent):
            relative_depths = [0]
            if isinstance(event, yaml.CollectionStartEvent):
                open_collections.append((event.anchor, len(depths)))
                relative_depths = [1]
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor in dict(open_collections):
                    raise InputError(f"{location} uses *{event.anchor} inside itself: remove it.")
                relative_depths = anchored_depths.get(event.anchor, [0])
            depths += (depth + node_depth for node_depth in relative_depths)
            check_nesting_depth(depth + max(relative_depths), location)
            if len(depths) > MAX_YAML_NODES:
                raise InputError(
                    f"{location} exceeds the limit of {MAX_YAML_NODES:,} keys and values, with "
                    "aliases expanded: split the file."
                )
