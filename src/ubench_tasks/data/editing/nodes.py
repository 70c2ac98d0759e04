"""Syntax trees that give the offsets of each value in the text of a JSON or YAML document."""

import json
import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import yaml

from ubench_tasks.files.yaml_document import compose_yaml

_JSON_SEPARATORS = re.compile(r"[\s,:]*")
_JSON_DECODER = json.JSONDecoder(strict=False)


@dataclass(frozen=True)
class SyntaxNode:
    """The span of one value, and its entries if it is a collection."""

    start: int
    end: int
    style: Literal["scalar", "literal", "flow", "block"]
    """A `literal` is a YAML block scalar (`|` or `>`). Every JSON collection has style `flow`."""
    entries: dict[str | int, CollectionEntry] = field(default_factory=dict)


class CollectionEntry(NamedTuple):
    """A key with its value, or an item of a list."""

    start: int
    """The offset of the key or the dash, or of the value if there is neither."""
    prefix_length: int
    """The length of the key or the dash."""
    node: SyntaxNode


def parse_json_tree(text: str, offset: int = 0) -> SyntaxNode:
    """Return the syntax tree of the first JSON value in `text` at or after `offset`.

    Each node has its start and end offsets, and a collection has its entries by key or index. The
    value must be valid JSON.
    """
    start = _skip_separators(text, offset)
    if text[start] not in "{[":
        _, end = _JSON_DECODER.raw_decode(text, start)
        return SyntaxNode(start, end, "scalar")
    is_object = text[start] == "{"
    entries: dict[str | int, CollectionEntry] = {}
    entry_start = _skip_separators(text, start + 1)
    while text[entry_start] not in "}]":
        if is_object:
            key, key_end = _JSON_DECODER.raw_decode(text, entry_start)
        else:
            key, key_end = len(entries), entry_start
        value_node = parse_json_tree(text, key_end)
        entries[key] = CollectionEntry(entry_start, key_end - entry_start, value_node)
        entry_start = _skip_separators(text, value_node.end)
    return SyntaxNode(start, entry_start + 1, "flow", entries)


def _skip_separators(text: str, offset: int) -> int:
    """Return the offset after the whitespace, commas and colons at `offset` in `text`."""
    match = _JSON_SEPARATORS.match(text, offset)
    return match.end() if match else offset


def parse_yaml_tree(text: str) -> SyntaxNode:
    """Return the syntax tree of the YAML document in `text`, with the offsets of each value."""
    return _convert_yaml_node(text, compose_yaml(text))


def _convert_yaml_node(text: str, yaml_node: yaml.Node) -> SyntaxNode:
    """Return PyYAML's `yaml_node` as a tree whose spans exclude trailing whitespace in `text`."""
    start, end = yaml_node.start_mark.index, yaml_node.end_mark.index
    if isinstance(yaml_node, yaml.ScalarNode):
        if yaml_node.style in ("|", ">"):
            return SyntaxNode(start, start + len(text[start:end].rstrip()), "literal")
        return SyntaxNode(start, end, "scalar")
    is_flow = isinstance(yaml_node, yaml.CollectionNode) and yaml_node.flow_style
    entries: dict[str | int, CollectionEntry] = {}
    if isinstance(yaml_node, yaml.MappingNode):
        for key, value in yaml_node.value:
            key_start = key.start_mark.index
            key_length = key.end_mark.index - key_start
            value_node = _convert_yaml_node(text, value)
            entries[key.value] = CollectionEntry(key_start, key_length, value_node)
    else:
        for index, item in enumerate(yaml_node.value):
            item_node = _convert_yaml_node(text, item)
            if is_flow:
                entries[index] = CollectionEntry(item_node.start, 0, item_node)
            else:
                dash_offset = text.rfind("-", 0, item_node.start)
                entries[index] = CollectionEntry(dash_offset, 1, item_node)
    if is_flow:
        return SyntaxNode(start, end, "flow", entries)
    return SyntaxNode(start, max(entry.node.end for entry in entries.values()), "block", entries)
