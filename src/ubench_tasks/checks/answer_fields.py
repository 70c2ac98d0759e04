"""Extracts the answer from an application's own JSON object."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from ubench_tasks.files.validation import ensure_list
from ubench_tasks.parsing.json_values import parse_strict_json
from ubench_tasks.parsing.normalization import normalize_key
from ubench_tasks.records import as_text
from ubench_tasks.responses import ANSWER_KEYS

type ObjectReading = Literal["json", "answer", "answer_or_json", "all"]
"""What a check reads of a structured reply.

- `json`: the object, as JSON.
- `answer`: its answer field. An object without one is an error, unless the case's answer is JSON.
- `answer_or_json`: the same, but the entire object is read instead wherever JSON is expected.
- `all`: the object, as text. Without an answer field it can pass only where JSON is expected.
"""

_ANSWER_NAMES = frozenset(map(normalize_key, ANSWER_KEYS))
_MAX_NAMED_KEYS = 10


class AnswerField(NamedTuple):
    """The dotted path of an object's answer field, and the field's value as text."""

    path: str
    text: str


class NoAnswerFieldError(ValueError):
    """The object has no answer field, or several."""


def extract_answer_field(object_text: str, question: str) -> AnswerField:
    """Return the path and text of the answer field, such as "answer" or "result", in `object_text`.

    Nested objects are followed, and fields that echo `question` are ignored. Text that is not JSON
    is returned unchanged, with an empty path. Raise `NoAnswerFieldError` if there is no such field
    or several, or if the JSON is an array or the field a list of records.
    """
    try:
        value = json.loads(object_text)
    except ValueError, RecursionError:
        return AnswerField("", object_text)
    if isinstance(value, list):
        raise NoAnswerFieldError("the reply is a JSON array, which has no answer field")
    keys = []
    while isinstance(value, dict):
        keys.append(_select_answer_key(value, question))
        value = value[keys[-1]]
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        raise NoAnswerFieldError(f"the reply's field {'.'.join(keys)} is a list of records")
    return AnswerField(".".join(keys), as_text(value))


def _select_answer_key(fields: dict[str, object], question: str) -> str:
    """Return the key of `fields` that has the answer, such as "answer", "result" or "data".

    "answer" takes precedence. A value that is empty or echoes `question` is ignored if another key
    has one. Raise `NoAnswerFieldError` if there is no such key, or several with different values.
    """
    answer_keys = [key for key in fields if normalize_key(key) in _ANSWER_NAMES]
    payload = fields.get("data")
    has_payload = isinstance(payload, dict) and not _ANSWER_NAMES.isdisjoint(
        map(normalize_key, payload)
    )
    if has_payload and answer_keys in ([], ["message"]):  # An envelope: `message` is its status.
        return "data"
    if not answer_keys:
        named_keys = ", ".join(list(fields)[:_MAX_NAMED_KEYS]) or "none"
        raise NoAnswerFieldError(f"the reply's object has no answer field (keys: {named_keys})")
    answer_keys = [key for key in answer_keys if normalize_key(key) == "answer"] or answer_keys
    answer_keys = [
        key for key in answer_keys if fields[key] not in (None, "", question)
    ] or answer_keys[:1]
    if any(fields[key] != fields[answer_keys[0]] for key in answer_keys):
        raise NoAnswerFieldError(
            f"the reply's object has several answer fields: {', '.join(answer_keys)}"
        )
    return answer_keys[0]


def is_json_expected(expected: object) -> bool:
    """Return whether `expected`, or one of a list of alternatives, is a JSON object or array.

    A string that parses as one counts too.
    """
    for alternative in ensure_list(expected):
        if isinstance(alternative, dict | list):
            return True
        if isinstance(alternative, str) and alternative.startswith(("{", "[")):
            with suppress(ValueError):
                parse_strict_json(alternative)
                return True
    return False


def iter_json_strings(json_text: str) -> Iterator[str]:
    """Yield the keys and strings in `json_text`, decoded, also from JSON within a string.

    Nothing is yielded for invalid JSON, or for text without escapes, which needs no decoding.
    """
    if "\\" not in json_text or not json_text.startswith(("{", "[")):
        return
    try:
        pending_values = [json.loads(json_text, object_pairs_hook=list)]
    except ValueError, RecursionError:
        return
    while pending_values:
        value = pending_values.pop()
        if isinstance(value, list | tuple):
            pending_values += reversed(value)
        elif isinstance(value, str):
            yield value
            yield from iter_json_strings(value)


def choose_object_reading(expected: object) -> ObjectReading:
    """Return which part of a JSON reply to compare with `expected`.

    That is "json", the entire reply, if `expected` is a JSON object or array, and otherwise
    "answer", the reply's answer field.
    """
    return "json" if is_json_expected(expected) else "answer"
