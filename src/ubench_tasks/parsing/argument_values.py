"""Parses the values of tool-call arguments: quoted literals, and bare text typed by a schema."""

import ast
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ubench_tasks.parsing.json_values import MAX_DEPTH

_WHITESPACE = re.compile(r"\s*")
_QUOTED_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""", re.DOTALL)
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_CONSTANT = re.compile(r"(?:true|false|null|none)\b", re.IGNORECASE)
_CONSTANT_VALUES = {"true": True, "false": False, "null": None, "none": None}
_BARE_KEY = re.compile(r"[\w.$@-]+(?: [\w.$@-]+)*")
_CDATA = re.compile(r"<!\[CDATA\[(.*)\]\]>", re.DOTALL)
_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


class LiteralScanner:
    """Reads a JSON or Python literal from `text`, starting at `index`. Nothing is evaluated.

    Keys may be unquoted, and strings may be enclosed in `string_delimiter` without escapes.
    """

    def __init__(self, text: str, index: int = 0, string_delimiter: str = "") -> None:
        """Start reading `text` at `index`; `string_delimiter` is an additional string quote."""
        self._text = text
        self.index = index
        self._string_delimiter = string_delimiter

    def read_value(self, depth: int = 0) -> Any:
        """Return the next value and advance `index` past it, or raise a ValueError.

        The value is a JSON or Python literal. `depth` is its nesting level, at most `MAX_DEPTH`.
        """
        if depth > MAX_DEPTH:
            raise ValueError(f"literal is nested more than {MAX_DEPTH} levels deep")
        if self._string_delimiter and self._skip_delimiter(self._string_delimiter):
            start_index = self.index
            end_index = self._text.index(self._string_delimiter, start_index)
            self.index = end_index + len(self._string_delimiter)
            return self._text[start_index:end_index]
        if self._skip_delimiter("["):
            return list(self._read_items("]", lambda: self.read_value(depth + 1)))
        if self._skip_delimiter("{"):
            return build_object(list(self._read_items("}", lambda: self._read_member(depth + 1))))
        if quoted_string := self._match_pattern(_QUOTED_STRING):
            return _unescape_string(quoted_string)
        if number_text := self._match_pattern(_NUMBER):
            if isinstance(value := json.loads(number_text), float) and math.isinf(value):
                raise ValueError(f"number {number_text} is out of range")
            return value
        if constant := self._match_pattern(_CONSTANT):
            return _CONSTANT_VALUES[constant.lower()]
        raise ValueError(f"expected a literal at index {self.index}")

    def _read_member(self, depth: int) -> tuple[str, Any]:
        """Return the next key and value of an object at nesting level `depth`.

        The key may be unquoted. Advance `index` past the value, or raise a ValueError.
        """
        key = self._match_pattern(_BARE_KEY) or self.read_value(depth)
        if not (isinstance(key, str) and self._skip_delimiter(":")):
            raise ValueError(f"expected a key and a colon at index {self.index}")
        return key, self.read_value(depth)

    def _read_items[Item](
        self, end_delimiter: str, read_item: Callable[[], Item]
    ) -> Iterator[Item]:
        """Yield the comma-separated results of `read_item`, up to the delimiter `end_delimiter`.

        That delimiter is consumed, and may follow a trailing comma. Raise a ValueError for a
        missing comma.
        """
        while not self._skip_delimiter(end_delimiter):
            yield read_item()
            if not (self._skip_delimiter(",") or self._text.startswith(end_delimiter, self.index)):
                raise ValueError(f"expected ',' or {end_delimiter!r} at index {self.index}")

    def _skip_delimiter(self, delimiter: str) -> bool:
        """Advance past whitespace and `delimiter`, and return whether `delimiter` was next."""
        self._skip_whitespace()
        is_present = self._text.startswith(delimiter, self.index)
        if is_present:
            self.index += len(delimiter)
        return is_present

    def _match_pattern(self, pattern: re.Pattern[str]) -> str:
        """Advance past whitespace and a match of `pattern`, and return its text, or ""."""
        self._skip_whitespace()
        match = pattern.match(self._text, self.index)
        if match:
            self.index = match.end()
        return match[0] if match else ""

    def _skip_whitespace(self) -> None:
        """Advance `index` past any whitespace."""
        if whitespace := _WHITESPACE.match(self._text, self.index):
            self.index = whitespace.end()


def _unescape_string(quoted_string: str) -> str:
    """Return the value of `quoted_string`, a JSON or Python string literal.

    Raise a ValueError if it is neither.
    """
    with suppress(ValueError):
        return str(json.loads(quoted_string, strict=False))
    try:
        return str(ast.literal_eval(quoted_string.replace("\n", "\\n")))
    except SyntaxError as error:
        raise ValueError(f"invalid string literal: {error.msg}") from None


def build_object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `members` as a dict. Raise a ValueError if a key has two different values."""
    values: dict[str, Any] = {}
    for key, value in members:
        if values.setdefault(key, value) != value:
            raise ValueError(f"key {key!r} has two values")
    return values


def parse_bare_value(text: str, parameters: Any, key: str) -> Any:
    """Return the unquoted argument `text`, typed by property `key` of the schema `parameters`.

    `text` stays a string if it is no literal, or if the schema allows a string and does not allow
    the literal's type.
    """
    if cdata_match := _CDATA.fullmatch(text):
        text = cdata_match[1]
    scanner = LiteralScanner(text)
    try:
        value = scanner.read_value()
    except ValueError:
        return text
    if text[scanner.index :].strip():
        return text
    allowed_types = _collect_types(parameters, key)
    if "string" not in allowed_types:
        return value
    if value is None and text.strip() not in ("null", "None"):  # `none` is a common enum member
        return text
    value_type = _JSON_TYPES[type(value)]
    is_allowed = value_type in allowed_types or (type(value) is int and "number" in allowed_types)
    return value if is_allowed and value_type != "string" else text


def _collect_types(parameters: Any, key: str) -> set[str]:
    """Return the JSON types that `parameters` declares for its property `key`.

    `parameters` is a JSON Schema. References and combinators are followed, and `enum`, `const` and
    `nullable` imply types too.
    """
    json_types: set[str] = set()
    for object_schema in _iter_subschemas(parameters, parameters):
        for schema in _iter_subschemas(object_schema.get("properties", {}).get(key), parameters):
            declared_types = schema.get("type", [])
            json_types.update(
                [declared_types] if isinstance(declared_types, str) else declared_types
            )
            enum_members = [schema["const"]] if "const" in schema else schema.get("enum", ())
            json_types.update(_JSON_TYPES[type(member)] for member in enum_members)
            if schema.get("nullable"):
                json_types.add("null")
    return json_types


def _iter_subschemas(schema: Any, root_schema: Any) -> Iterator[dict[str, Any]]:
    """Yield `schema` and those that it combines or references within `root_schema`, each once."""
    pending_schemas, visited_ids = [schema], set()
    while pending_schemas:
        subschema = pending_schemas.pop()
        if not isinstance(subschema, dict) or id(subschema) in visited_ids:
            continue
        visited_ids.add(id(subschema))
        yield subschema
        for keyword in ("anyOf", "oneOf", "allOf"):
            pending_schemas += subschema.get(keyword, ())
        if "$ref" in subschema:
            referenced_schema = root_schema
            for pointer_segment in subschema["$ref"].split("/")[1:]:
                referenced_schema = (
                    referenced_schema.get(pointer_segment)
                    if isinstance(referenced_schema, dict)
                    else None
                )
            pending_schemas.append(referenced_schema)
