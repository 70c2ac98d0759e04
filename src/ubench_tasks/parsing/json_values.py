"""Extracts JSON from model output without repairing it, and resolves JSON paths."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from ubench_tasks.parsing.normalization import normalize_key, normalize_value

MAX_DEPTH = 100
MISSING = object()
"""Stands for an absent value, since None is JSON's null."""

_OBJECT_START = re.compile(r'\{\s*["}]')
_CONTAINER_START = re.compile(r'\{\s*["}]|\[\s*[-\d"\[\]{]')
_BRACKET_OR_STRING = re.compile(r'[][{}]|"(?:[^"\\]|\\.)*+"?', re.DOTALL)
_CODE_FENCE = re.compile(r"```\w*\r?\n(.*)```", re.DOTALL)
_PATH_SEGMENT = re.compile(r'\[("(?:[^"\\]|\\.)*")\]|([^.\[\]]+)')
_DEPTH_ERROR = "it is nested too deeply"


@dataclass(frozen=True, slots=True)
class ParsedObject:
    """The `fields` of a reply's JSON object, or the `error` that explains why it has none."""

    fields: dict[str, Any] | None
    error: str = ""


def strip_code_fence(text: str) -> str:
    """Return the content of the code fence that spans all of `text`, or else `text`."""
    fence_match = _CODE_FENCE.fullmatch(text)
    return fence_match[1].strip() if fence_match else text


def split_json_path(path: str) -> list[str]:
    """Split a `path` such as `items[0].price` into its keys and indices, all as strings.

    A key that contains a dot or a bracket is written `["a.b"]`.
    """
    return [
        unquoted_key or _unquote_key(quoted_key)
        for quoted_key, unquoted_key in _PATH_SEGMENT.findall(path)
    ]


def _unquote_key(quoted_key: str) -> str:
    """Decode the JSON string `quoted_key`, or only remove its quotes if an escape is invalid."""
    try:
        return str(json.loads(quoted_key))
    except ValueError:
        return quoted_key[1:-1]


def join_json_path(parent_path: str, segment: str | int) -> str:
    """Return `parent_path` extended by the key or index `segment`, as in `a.b` or `a[0]`.

    A key that is empty or contains a dot or a bracket is written `["a.b"]`.
    """
    if isinstance(segment, int) or not re.fullmatch(r"[^.\[\]]+", segment):
        return f"{parent_path}[{json.dumps(segment, ensure_ascii=False)}]"
    return f"{parent_path}.{segment}" if parent_path else segment


def get_at_path(value: Any, path: str, default: Any = MISSING) -> Any:
    """Return the element of the JSON `value` at `path`, or `default` if there is none.

    `path` is written `items[0].price` or `items.0.price`. If a key has no exact match, keys are
    compared without regard to case, hyphens, underscores and spaces.
    """
    for segment in split_json_path(path):
        if isinstance(value, dict):
            value = value[segment] if segment in value else _get_by_normalized_key(value, segment)
        elif isinstance(value, list) and segment.isdecimal() and int(segment) < len(value):
            value = value[int(segment)]
        else:
            return default
    return default if value is MISSING else value


def _get_by_normalized_key(json_object: dict[str, object], key: str) -> object:
    """Return the first value of `json_object` whose key matches `key`, or `MISSING`.

    The comparison ignores case, hyphens, underscores and spaces.
    """
    for member_key, member_value in json_object.items():
        if normalize_key(member_key) == normalize_key(key):
            return member_value
    return MISSING


def _build_unambiguous_object(members: list[tuple[str, object]]) -> dict[str, object]:
    """Return the key-value pairs `members` as a dict, with their keys as written.

    Raise `ValueError` if keys that differ at most in case, hyphens, underscores or spaces have
    different values.
    """
    values_by_key: dict[str, object] = {}
    for key, value in members:
        if values_by_key.setdefault(normalize_key(key), value) != value:
            raise ValueError(f"the key {key!r} has two values")
    return dict(members)


def _build_exact_object(members: list[tuple[str, object]]) -> dict[str, object]:
    """Return `members` as a dict. Raise `ValueError` if a repeated key has different values."""
    json_object = dict(members)
    if len(json_object) < len(members):
        for key, value in members:
            if json_object[key] != value:
                raise ValueError(f"the key {key!r} has two values")
    return json_object


def _reject_constant(constant_name: str) -> None:
    """Raise `ValueError` for `constant_name`, which is NaN, Infinity or -Infinity."""
    raise ValueError(f"{constant_name} is not JSON")


@cache
def _get_decoder(allow_nan: bool, exact_keys: bool) -> json.JSONDecoder:
    """Return a cached JSON decoder that rejects a repeated key with different values.

    It reads NaN and Infinity as None if `allow_nan`, and otherwise rejects them. Unless
    `exact_keys`, keys that differ only in case, hyphens, underscores or spaces count as repeated.
    """
    return json.JSONDecoder(
        object_pairs_hook=_build_exact_object if exact_keys else _build_unambiguous_object,
        parse_constant=(lambda _: None) if allow_nan else _reject_constant,
    )


def parse_json_prefix(
    text: str, *, allow_nan: bool = False, exact_keys: bool = False
) -> tuple[Any, int]:
    """Return the JSON value at the start of `text`, and its length in characters.

    Raise `ValueError` for invalid JSON, nesting beyond `MAX_DEPTH`, a key with two values, or NaN
    and Infinity, which `allow_nan` reads as None instead. Unless `exact_keys`, keys that differ
    only in case, hyphens, underscores or spaces count as the same key.
    """
    decoder = _get_decoder(allow_nan, exact_keys)
    try:
        value, end_index = decoder.raw_decode(text)
    except RecursionError:
        raise ValueError(_DEPTH_ERROR) from None
    bracket_count = text.count("{", 0, end_index) + text.count("[", 0, end_index)
    if bracket_count > MAX_DEPTH and _is_deeper_than(value, MAX_DEPTH):
        raise ValueError(_DEPTH_ERROR)
    return value, end_index


def parse_strict_json(text: str, *, allow_nan: bool = False, exact_keys: bool = False) -> Any:
    """Return the JSON value that is all of `text`, apart from surrounding whitespace.

    Raise `ValueError` for invalid JSON, trailing text, excessive nesting, a key with two values, or
    NaN and Infinity, which `allow_nan` reads as None instead. Unless `exact_keys`, keys that differ
    only in case, hyphens, underscores or spaces count as the same key.
    """
    text = text.strip()
    value, end_index = parse_json_prefix(text, allow_nan=allow_nan, exact_keys=exact_keys)
    if end_index < len(text):
        raise ValueError("there is more after its end")
    return value


def _is_deeper_than(value: object, max_depth: int) -> bool:
    """Return whether `value` nests objects or lists more than `max_depth` levels deep."""
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return max_depth == 0 or any(_is_deeper_than(child, max_depth - 1) for child in children)


def _find_container_end(text: str, start_index: int) -> int | None:
    """Return the index after the object or list that opens at `start_index`; None if unclosed."""
    depth_changes = {"{": 1, "}": -1} if text[start_index] == "{" else {"[": 1, "]": -1}
    depth = 0
    for token_match in _BRACKET_OR_STRING.finditer(text, start_index):
        depth += depth_changes.get(token_match.group(), 0)
        if depth == 0:
            return token_match.end()
    return None


@lru_cache(maxsize=1024)
def find_json_object(text: str, *, allow_nan: bool = True) -> ParsedObject:
    """Return the `fields` of the single JSON object in `text`, or else None and an `error`.

    The object may be in a code fence or within prose. Nothing is taken from inside a malformed or
    truncated object or list. Two different objects are an error. NaN and Infinity are read as None
    if `allow_nan`, and are otherwise malformed.
    """
    if text.startswith("{") and text.endswith("}"):
        with suppress(ValueError):
            return ParsedObject(parse_strict_json(text, allow_nan=allow_nan))
    first_object: dict[str, Any] | None = None
    first_source = ""
    error_message = "the reply contains no JSON object" if text else "the reply is empty"
    search_index = 0
    while start_match := _OBJECT_START.search(text, search_index):
        start_index = start_match.start()
        end_index = _find_container_end(text, start_index)
        is_in_list = text[search_index:start_index].rstrip().endswith("[")
        if end_index is None or (is_in_list and text.find("]", end_index) < 0):
            error_message = "the JSON is truncated"
            is_repetition = first_source.startswith(_remove_whitespace(text[start_index:]))
            if not is_repetition:
                first_object = None
            break
        search_index = end_index
        object_source = text[start_index:end_index]
        try:
            json_object = parse_strict_json(object_source, allow_nan=allow_nan)
        except ValueError as error:
            error_message = f"the JSON is malformed: {getattr(error, 'msg', error)}"
            continue
        if first_object is None:
            first_object = json_object
            first_source = _remove_whitespace(object_source)
        elif normalize_value(json_object) != normalize_value(first_object):
            return ParsedObject(None, "the reply contains several different JSON objects")
    if first_object is None:
        return ParsedObject(None, error_message)
    return ParsedObject(first_object)


def _remove_whitespace(text: str) -> str:
    """Return `text` without any whitespace."""
    return "".join(text.split())


def find_json_document(text: str, *, allow_nan: bool = True) -> Any:
    """Return the single JSON value that is all of `text` or is within its prose.

    Within prose, a list of objects takes precedence over an object, and that over any other list.
    Return `MISSING` if there is no value, or several different ones. With `allow_nan`, NaN and
    Infinity are read as None.
    """
    with suppress(ValueError):
        return parse_strict_json(strip_code_fence(text), allow_nan=allow_nan)
    json_lists = list(_iter_top_level_lists(text, allow_nan))
    json_object = find_json_object(text, allow_nan=allow_nan).fields
    object_lists = [items for items in json_lists if any(isinstance(item, dict) for item in items)]
    if json_object is not None and not object_lists:
        return json_object
    candidates = object_lists or json_lists
    if candidates and all(candidate == candidates[0] for candidate in candidates):
        return candidates[0]
    return MISSING


def _iter_top_level_lists(text: str, allow_nan: bool) -> Iterator[list[object]]:
    """Yield each valid JSON list in `text` that is outside any other list or object.

    The search ends at an unclosed list or object. With `allow_nan`, NaN is read as None.
    """
    search_index = 0
    while start_match := _CONTAINER_START.search(text, search_index):
        end_index = _find_container_end(text, start_match.start())
        if end_index is None:
            return
        if start_match[0].startswith("["):
            with suppress(ValueError):
                yield parse_strict_json(text[start_match.start() : end_index], allow_nan=allow_nan)
        search_index = end_index
