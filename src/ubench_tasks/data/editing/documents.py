"""Edits of values in the text of a JSON or YAML document, which leave the rest unchanged.

Each edit generates candidate texts, and keeps the first one that parses to the expected data.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import yaml

from ubench_tasks.data.editing.lines import (
    BOM,
    delete_span,
    detect_line_ending,
    find_line_end,
    find_line_start,
    permute_spans,
)
from ubench_tasks.data.editing.nodes import (
    CollectionEntry,
    SyntaxNode,
    parse_json_tree,
    parse_yaml_tree,
)
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import format_json_lines
from ubench_tasks.files.validation import KeyPath
from ubench_tasks.files.yaml_document import YamlDocument

_PLAIN_FLOW_SCALAR = re.compile(r"[^\W\d][\w ./-]*")
_PLAIN_BLOCK_SCALAR = re.compile(r"[^\W\d].*")
_COMMA = re.compile(r"\s*,[ \t]*")
_INDENT_STEP = "  "
_UNLIMITED_WIDTH = 2**30


class EditableDocument:
    """The `text` of a JSON or YAML document and its parsed `data`, which edits keep in sync.

    The format follows from the suffix of `path`, unless `is_json` is given.
    """

    def __init__(self, path: Path, text: str, is_json: bool | None = None) -> None:
        """Parse `text` as JSON if `is_json`, as YAML if it is False, or by the suffix of `path`.

        The file is not read. Invalid JSON raises `ValueError`, and invalid YAML `UbenchError`.
        """
        self._path = path
        self._text = text.removeprefix(BOM)
        self._bom = text.removesuffix(self._text)
        self._line_ending = detect_line_ending(text)
        self._is_json = path.suffix.lower() not in (".yaml", ".yml") if is_json is None else is_json
        self.data = self._parse_text(self._text)

    @property
    def text(self) -> str:
        """The current text, with its byte order mark."""
        return self._bom + self._text

    def get_value(self, key_path: KeyPath) -> Any:
        """Return the value at `key_path`, which is a sequence of keys and list indices."""
        return reduce(getitem, key_path, self.data)

    def set_value(self, key_path: KeyPath, new_value: object) -> None:
        """Write `new_value` at `key_path` in the text and the data; a missing key is added.

        Only the entries of a collection that differ are rewritten. Raise `UbenchError` if the value
        cannot be changed alone, as behind a YAML alias.
        """
        parent = self.get_value(key_path[:-1])
        if key_path and isinstance(parent, dict) and key_path[-1] not in parent:
            self.insert_value(key_path, new_value)
            return
        old_value = self.get_value(key_path)
        if _to_canonical_json(old_value) == _to_canonical_json(new_value):
            return
        if isinstance(old_value, dict) and isinstance(new_value, dict) and new_value:
            for key, value in new_value.items():
                self.set_value((*key_path, key), value)
            for key in old_value.keys() - new_value.keys():
                self.remove_value((*key_path, key))
        elif isinstance(old_value, list) and isinstance(new_value, list) and new_value:
            self._update_list(key_path, old_value, new_value)
        else:
            self._replace_value(key_path, new_value)

    def insert_value(self, key_path: KeyPath, value: object) -> None:
        """Insert `value` at `key_path`: before that index of a list, or as a mapping's last key.

        The text and the parsed data are updated. Raise `UbenchError` if that would change another
        value, as behind a YAML alias.
        """
        parent_path, key = key_path[:-1], key_path[-1]
        parent = self.get_value(parent_path)
        if isinstance(key, int):
            index = key
            new_parent = [*parent[:key], value, *parent[key:]]
        else:
            index = len(parent)
            new_parent = parent | {key: value}
        parent_node = self._find_node(parent_path)
        if parent_node.style == "flow":
            candidates: Iterable[str] = [self._insert_into_flow(parent_node, index, key, value)]
        else:
            candidates = self._iter_block_insertions(parent_node, index, key, value)
        self._apply_first_valid(parent_path, new_parent, candidates)

    def remove_value(self, key_path: KeyPath) -> None:
        """Remove the key or the list item at `key_path` from the text and the parsed data.

        Raise `UbenchError` if that would change another value, as behind a YAML alias.
        """
        parent_path, key = key_path[:-1], key_path[-1]
        new_parent = self.get_value(parent_path).copy()
        del new_parent[key]
        parent_node = self._find_node(parent_path)
        if not new_parent and parent_node.style == "block":
            self._replace_value(parent_path, new_parent)
        else:
            self._apply_first_valid(parent_path, new_parent, [self._delete_entry(parent_node, key)])

    def reorder_items(self, key_path: KeyPath, order: Sequence[int]) -> None:
        """Move the items of the list at `key_path`, so that item `order[i]` becomes item `i`.

        The text and the parsed data are updated, and in a dashed YAML list an item's comments move
        with it. Raise `UbenchError` if the text would not parse as the reordered list.
        """
        list_node = self._find_node(key_path)
        spans = [(entry.start, entry.node.end) for entry in list_node.entries.values()]
        if list_node.style == "block":
            previous_ends = [0, *(end for _, end in spans)]
            spans = [
                (self._find_comment_start(start, previous_end), find_line_end(self._text, end))
                for (start, end), previous_end in zip(spans, previous_ends, strict=False)
            ]
        items = self.get_value(key_path)
        new_items = [items[index] for index in order]
        self._apply_first_valid(key_path, new_items, [permute_spans(self._text, spans, order)])

    def _update_list(
        self, key_path: KeyPath, old_items: list[object], new_items: list[object]
    ) -> None:
        """Change the list at `key_path` from `old_items` to `new_items`, with a minimal diff."""
        matcher = SequenceMatcher(
            a=list(map(_to_canonical_json, old_items)),
            b=list(map(_to_canonical_json, new_items)),
            autojunk=False,
        )
        # From back to front, so that an edit does not shift the indices of the remaining ones.
        for _, old_start, old_end, new_start, new_end in reversed(matcher.get_opcodes()):
            shared_count = min(old_end - old_start, new_end - new_start)
            for offset in range(shared_count):
                self.set_value((*key_path, old_start + offset), new_items[new_start + offset])
            for offset in range(shared_count, new_end - new_start):
                self.insert_value((*key_path, old_start + offset), new_items[new_start + offset])
            for index in reversed(range(old_start + shared_count, old_end)):
                self.remove_value((*key_path, index))

    def _find_comment_start(self, offset: int, min_offset: int) -> int:
        """Return the offset of the comment lines directly above the list item at `offset`.

        Without any, return the start of the item's line. `min_offset` is the end of the previous
        item. A comment at the start of the file describes the file, and is not included.
        """
        line_start = comment_start = find_line_start(self._text, offset)
        for line in reversed(self._text[min_offset:line_start].splitlines(keepends=True)[1:]):
            if not line.lstrip().startswith("#"):
                return comment_start
            comment_start -= len(line)
        return line_start if self._text.startswith("#") and not min_offset else comment_start

    def _replace_value(self, key_path: KeyPath, value: object) -> None:
        """Rewrite the entire value at `key_path` as `value`, in the text and the parsed data.

        An empty `key_path` means the root. Raise `UbenchError` if that would change another value,
        as behind a YAML alias.
        """
        parent_node = self._find_node(key_path[:-1])
        if key_path:
            entry = parent_node.entries[key_path[-1]]
        else:
            entry = CollectionEntry(0, 0, parent_node)
        if parent_node.style == "block":
            candidates = self._iter_block_replacements(entry, value)
        else:
            candidates = self._iter_flow_replacements(entry.node, value)
        self._apply_first_valid(key_path, value, candidates)

    def _iter_flow_replacements(self, node: SyntaxNode, value: object) -> Iterator[str]:
        """Yield candidates for the document's text, in which `value` replaces `node`.

        `node` is in a bracketed (flow style) collection. The second candidate adds a leading space.
        """
        for padding in ("", " "):
            value_text = padding + self._format_inline(value)
            yield self._text[: node.start] + value_text + self._text[node.end :]

    def _iter_block_replacements(self, entry: CollectionEntry, value: object) -> Iterator[str]:
        """Yield candidates for the document's text, in which `entry` has `value`.

        `entry` is in an indented (block style) YAML collection. A comment on the same line is kept.
        """
        text, node = self._text, entry.node
        indent = self._get_indent(entry) + _INDENT_STEP
        is_literal = node.style == "literal"
        if is_literal:
            end = node.end
            header_line = text[node.start : find_line_end(text, node.start)]
            comment = re.sub(r"^\S*", "", header_line)
            if body_match := re.search(r"[\r\n]( +)\S", text[node.start : end]):
                indent = body_match[1]
        else:
            end = find_line_end(text, node.end)
            comment = text[node.end : end]
        entry_prefix = text[entry.start : entry.start + entry.prefix_length]
        if entry_prefix != "-":
            entry_prefix += ":"
        padding = "" if text[node.start - 1].isspace() else " "
        for value_text in self._iter_block_forms(value, indent, comment, is_literal):
            yield text[: node.start] + padding + value_text + text[end:]
            yield (
                text[: entry.start] + entry_prefix + _ensure_leading_space(value_text) + text[end:]
            )

    def _iter_block_insertions(
        self, node: SyntaxNode, index: int, key: str | int, value: object
    ) -> Iterator[str]:
        """Yield candidates for the document's text, with `value` as entry `index` of `node`.

        `node` is an indented (block style) YAML collection. `key` is the entry's key, or an integer
        in a list.
        """
        text = self._text
        entries = list(node.entries.values())
        indent = self._get_indent(entries[0])
        entry_prefix = "-" if isinstance(key, int) else f"{self._format_inline(key)}:"
        entry_texts = [
            entry_prefix + _ensure_leading_space(value_text)
            for value_text in self._iter_block_forms(value, indent + _INDENT_STEP)
        ]
        if isinstance(key, int) and isinstance(value, dict):
            entry_texts.insert(0, self._format_mapping_item(value, indent))
        for entry_text in entry_texts:
            if index:
                offset = find_line_end(text, entries[index - 1].node.end)
                yield text[:offset] + self._line_ending + indent + entry_text + text[offset:]
            else:
                offset = entries[0].start
                yield text[:offset] + entry_text + self._line_ending + indent + text[offset:]

    def _insert_into_flow(self, node: SyntaxNode, index: int, key: str | int, value: object) -> str:
        """Return the document's text with `value` as entry `index` of the bracketed `node`.

        `key` is the entry's key, or an integer in a list.
        """
        text = self._text
        entries = list(node.entries.values())
        entry_text = self._format_inline(value)
        if not isinstance(key, int):
            entry_text = f"{self._format_inline(key)}: {entry_text}"
        if not entries:
            return text[: node.start + 1] + entry_text + text[node.start + 1 :]
        # If the last entry has a line to itself, so does the new one.
        line_prefix = text[find_line_start(text, entries[-1].start) : entries[-1].start]
        separator = ", " if line_prefix.strip() else f",{self._line_ending}{line_prefix}"
        if index:
            offset = entries[index - 1].node.end
            return text[:offset] + separator + entry_text + text[offset:]
        offset = entries[0].start
        return text[:offset] + entry_text + separator + text[offset:]

    def _delete_entry(self, node: SyntaxNode, key: str | int) -> str:
        """Return the document's text without the entry `key` of the collection `node`.

        `key` is a mapping key or a list index. In a bracketed collection, one adjacent comma is
        removed too. The document itself is not changed.
        """
        text = self._text
        entries = list(node.entries.values())
        index = list(node.entries).index(key)
        start, end = entries[index].start, entries[index].node.end
        if node.style == "block":
            follows_dash = text[find_line_start(text, start) : start].strip()
            return delete_span(text, start, entries[index + 1].start if follows_dash else end)
        if trailing_comma := _COMMA.match(text, end):
            return delete_span(text, start, trailing_comma.end())
        leading_comma = _COMMA.match(text, entries[index - 1].node.end) if index else None
        if not leading_comma:
            return delete_span(text, start, end)
        comma_start = leading_comma.start()
        if not text[leading_comma.end() : start].strip():
            return text[:comma_start] + text[end:]
        # A comment on the previous entry follows the comma, and is kept.
        new_text = delete_span(text, start, end)
        return new_text[:comma_start] + new_text[comma_start:].replace(",", "", 1)

    def _iter_block_forms(
        self, value: object, indent: str, comment: str = "", prefer_literal: bool = False
    ) -> Iterator[str]:
        """Yield YAML spellings of `value` with `comment`, for an indented collection, best first.

        A multiline string, or any string if `prefer_literal`, starts with a `|` scalar at `indent`,
        and a list of mappings with a dashed list. One-line forms follow.
        """
        if isinstance(value, str) and (prefer_literal or "\n" in value):
            header = "|" if value.endswith("\n") else "|-"
            lines = value.removesuffix("\n").split("\n")
            indented_lines = (indent + line if line else "" for line in lines)
            yield self._line_ending.join([header + comment, *indented_lines])
        if isinstance(value, list) and value and all(isinstance(row, dict) for row in value):
            item_lines = (indent + self._format_mapping_item(row, indent) for row in value)
            yield self._line_ending.join([comment.lstrip(), *item_lines])
        yield self._format_inline(value, in_block=True) + comment
        yield self._format_inline(value) + comment

    def _format_mapping_item(self, mapping: dict[str, object], indent: str) -> str:
        """Return `mapping` as an item of a block list whose dashes are at `indent`."""
        key_lines = (
            f"{self._format_inline(key)}: {self._format_inline(value, in_block=True)}"
            for key, value in mapping.items()
        )
        return "- " + (self._line_ending + indent + _INDENT_STEP).join(key_lines)

    def _format_inline(self, value: object, *, in_block: bool = False) -> str:
        """Return `value` as one line of JSON or YAML, whichever the document's format is.

        YAML strings are unquoted where that is safe. `in_block` says that the value is outside any
        brackets, where more strings need no quotes.
        """
        if self._is_json or not isinstance(value, dict | list | str):
            return format_json_lines([value])[:-1]
        if isinstance(value, dict):
            entry_texts = (
                f"{self._format_inline(key)}: {self._format_inline(item)}"
                for key, item in value.items()
            )
            return f"{{{', '.join(entry_texts)}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(self._format_inline, value))}]"
        plain_pattern = _PLAIN_BLOCK_SCALAR if in_block else _PLAIN_FLOW_SCALAR
        if plain_pattern.fullmatch(value) and value.isprintable():
            with suppress(yaml.YAMLError):
                if yaml.safe_load(value) == value:
                    return value
        return yaml.safe_dump(
            value, default_style='"', allow_unicode=True, width=_UNLIMITED_WIDTH
        ).strip()

    def _get_indent(self, entry: CollectionEntry) -> str:
        """Return the spaces that indent a line to the column of `entry`."""
        return " " * (entry.start - find_line_start(self._text, entry.start))

    def _find_node(self, key_path: KeyPath) -> SyntaxNode:
        """Return the syntax node of the value at `key_path` in the current text."""
        node = parse_json_tree(self._text) if self._is_json else parse_yaml_tree(self._text)
        for key in key_path:
            node = node.entries[key].node
        return node

    def _parse_text(self, text: str) -> Any:
        """Return the data in `text`, parsed in this document's format."""
        if self._is_json:
            return json.loads(text, strict=False)
        return YamlDocument(self._path, text).data

    def _apply_first_valid(
        self, key_path: KeyPath, value: object, candidates: Iterable[str]
    ) -> None:
        """Replace the text and the parsed data with the first valid text of `candidates`.

        A candidate is valid if it parses to the current data with `value` at `key_path` and no
        other change. Raise `UbenchError` if there is none.
        """
        expected_json = _to_canonical_json(_copy_with_value(self.data, key_path, value))
        for candidate in candidates:
            with suppress(ValueError, UbenchError):
                parsed_data = self._parse_text(candidate)
                if _to_canonical_json(parsed_data) == expected_json:
                    self._text = candidate
                    self.data = parsed_data
                    return
        value_name = ".".join(map(str, key_path)) or "this document"
        cause = f"{value_name} cannot be changed alone, as with a YAML alias"
        raise UbenchError(f"{cause}; edit the file itself", self._path)


def _ensure_leading_space(text: str) -> str:
    """Return `text` with a space in front, unless it starts with whitespace."""
    return text if text[:1].isspace() else f" {text}"


def _copy_with_value(data: Any, key_path: KeyPath, value: object) -> object:
    """Return a copy of `data` with `value` at `key_path`."""
    if not key_path:
        return value
    data_copy = data.copy()
    data_copy[key_path[0]] = _copy_with_value(data[key_path[0]], key_path[1:], value)
    return data_copy


def _to_canonical_json(value: object) -> str:
    """Return `value` as JSON with sorted keys, for comparisons in which 1 differs from true."""
    return json.dumps(value, sort_keys=True)
