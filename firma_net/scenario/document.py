"""Parses YAML into plain data, and records the line of every key."""

from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from firma_net.errors import InputError, KeyPath, Mistake

MAX_VALUES = 200_000  # with aliases written out
MAX_DEPTH = 32
_TAG = "tag:yaml.org,2002:"


@dataclass
class Document:
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    repeated: list[Mistake] = field(default_factory=list)  # the keys that a mapping gives twice


def parse(text: str, where: str) -> Document:
    """Parses `text`. Aliases are expanded into copies, so that an override changes only one place."""
    yaml, document = YAML(typ="safe", pure=True), Document()
    yaml.max_depth = MAX_DEPTH
    try:
        root = yaml.compose(text)
        if root:
            _check_size(root, {}, 0)
            document.data = _NodeReader(yaml, document).read(root, ())
    except (RecursionError, MaxDepthExceededError):
        raise InputError(f"{where} is nested more than {MAX_DEPTH} deep, or an alias holds itself") from None
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        context = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        raise InputError(
            f"{where}, line {mark.line + 1}: not valid YAML: {error.problem}{context}{hint}"
        ) from None
    except (YAMLError, ValueError, KeyError) as error:
        raise InputError(f"{where} cannot be read: {error}") from None
    return document


def parse_value(text: str, where: str) -> Any:
    """Reads a value from the command line as YAML, and refuses repeated keys."""
    document = parse(text, where)
    if document.repeated:
        raise InputError(f"{where}: '{document.repeated[0].path[-1]}' is given twice")
    return document.data


def _check_size(node: Node, sizes: dict[int, int], depth: int) -> int:
    """Counts the values with aliases expanded. Each node is visited once, so an alias bomb stays cheap."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if id(node) not in sizes:
        children = [] if isinstance(node, ScalarNode) else node.value
        values = [value for _, value in children] if isinstance(node, MappingNode) else children
        sizes[id(node)] = 1 + sum(_check_size(value, sizes, depth + 1) for value in values)
    if sizes[id(node)] > MAX_VALUES:
        raise ValueError(f"with its aliases written out it holds more than {MAX_VALUES:,} values")
    return sizes[id(node)]


@dataclass
class _NodeReader:
    yaml: YAML
    document: Document

    def read(self, node: Node, path: KeyPath) -> Any:
        if len(path) > MAX_DEPTH:
            raise RecursionError
        self.document.lines.setdefault(path, node.start_mark.line + 1)
        if isinstance(node, SequenceNode):
            return [self.read(item, (*path, str(place))) for place, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return {key: self.read(value, (*path, key)) for key, value in self._entries(node, path).items()}
        if node.tag == _TAG + "timestamp":
            return node.value
        return self.yaml.constructor.construct_object(node)

    def _entries(self, node: Node, path: KeyPath) -> dict[str, Node]:
        """A mapping's own entries, followed by those that it merges in. The first to name a key wins."""
        if not isinstance(node, MappingNode) or not all(isinstance(key, ScalarNode) for key, _ in node.value):
            raise ValueError(f"line {node.start_mark.line + 1}: expected a mapping with plain keys")
        entries: dict[str, Node] = {}
        lines: dict[str, int] = {}
        merged: list[Node] = []
        for key, value in node.value:
            line = key.start_mark.line + 1
            if key.tag == _TAG + "merge":
                merged += value.value if isinstance(value, SequenceNode) else [value]
            elif key.value in entries:
                repeated = (*path, key.value)
                text = f"{'.'.join(repeated)} is given twice, here and on line {lines[key.value]}"
                self.document.repeated.append(
                    Mistake(path=repeated, kind="repeated_key", line=line, text=text)
                )
            else:
                entries[key.value], lines[key.value] = value, line
                self.document.lines.setdefault((*path, key.value), line)
        for other in merged:
            entries |= {key: value for key, value in self._entries(other, path).items() if key not in entries}
        return entries
