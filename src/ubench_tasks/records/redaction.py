"""Redacts secrets in cases and results, after the gates have evaluated the original values."""

from collections.abc import Callable, Mapping
from copy import replace
from dataclasses import fields, is_dataclass
from typing import Any

from ubench_tasks.json_keys import get_attribute_names
from ubench_tasks.records.case import INPUTS_KEY, Case, get_case_field
from ubench_tasks.records.result import Result
from ubench_tasks.records.score import Attempt
from ubench_tasks.records.values import hash_json
from ubench_tasks.redaction import SECRETS

_CASE_TEXT_KEYS = ("question", "answer", "fields", "turns", "checks")
_CASE_IDENTIFIER_KEYS = ("id", "tags", "origin", "category", "source", "filter", "variant_of")
_RESULT_TEXT_FIELDS = {
    get_attribute_names(Result)[key] for key in ("notes", "confusion", "confused", "labels")
}


def redact_case(case: Case) -> Case:
    """Return a copy of `case` with its secrets redacted, or `case` itself if it has none.

    The copy keeps the original fingerprint and the original hash of each changed field in
    `original_hashes`, so that it still compares with other runs.
    """
    if not (SECRETS and SECRETS.find_secrets(repr(case))):
        return case
    attribute_names = get_attribute_names(Case)
    redacted_fields = {}
    original_hashes = dict(case.original_hashes)
    for key in (*_CASE_TEXT_KEYS, *_CASE_IDENTIFIER_KEYS):
        value = get_case_field(case, key)
        redacted_value = redact_data(value) if key in _CASE_TEXT_KEYS else redact_identifiers(value)
        if redacted_value != value:
            redacted_fields[attribute_names[key]] = redacted_value
            original_hashes[key] = hash_unredacted_field(case, key)
    if not redacted_fields:
        return case
    if redacted_fields.get("fields") and redact_data(case.inputs) != case.inputs:
        original_hashes[INPUTS_KEY] = hash_unredacted_field(case, INPUTS_KEY)
    original_hashes["fingerprint"] = case.fingerprint
    return replace(case, **redacted_fields, original_hashes=original_hashes)


def hash_unredacted_field(case: Case, json_key: str) -> str:
    """Return a hash of the field of `case` under `json_key`, as it was before any redaction."""
    return case.original_hashes.get(json_key) or hash_json([get_case_field(case, json_key)])


def redact_attempt(attempt: Attempt) -> Attempt:
    """Return `attempt` with the secrets in its case redacted; the same object if there are none.

    Scoring has already redacted its reply, scores and prompt.
    """
    redacted_case = redact_case(attempt.case)
    return attempt if redacted_case is attempt.case else replace(attempt, case=redacted_case)


def redact_summary(result: Result) -> Result:
    """Return `result` with secrets redacted in every field except its attempts.

    `result` is not modified, and is returned itself if it has no secret.
    """
    if not SECRETS:
        return result
    redacted_fields = {}
    for field in fields(result):
        value = getattr(result, field.name)
        if field.name == "attempts" or not SECRETS.find_secrets(repr(value)):
            continue
        redact_value = redact_data if field.name in _RESULT_TEXT_FIELDS else redact_identifiers
        redacted_fields[field.name] = redact_value(value)
    return replace(result, **redacted_fields) if redacted_fields else result


def redact_result(result: Result) -> Result:
    """Return `result` with secrets redacted in its summary fields and its attempts' cases."""
    if not SECRETS:
        return result
    return replace(redact_summary(result), attempts=list(map(redact_attempt, result.attempts)))


def redact_data(value: object) -> Any:
    """Return a copy of `value` with each registered secret replaced by "[secret]", at any depth.

    In mapping keys a short hash follows the marker, so that they stay distinct.
    """
    return _map_strings(value, SECRETS.redact_text, SECRETS.redact_distinctly)


def redact_identifiers(value: object) -> Any:
    """Return a copy of `value` with each secret replaced by "[secret]" and a hash, at any depth.

    The hash keeps ids distinct. A secret that is a short ordinary word is not redacted.
    """
    return _map_strings(value, SECRETS.redact_identifier, SECRETS.redact_identifier)


def _map_strings(
    value: object, map_value: Callable[[str], str], map_key: Callable[[str], str]
) -> Any:
    """Copy `value`, with `map_key` applied to mapping keys and `map_value` to other strings.

    It recurses into mappings, lists, tuples and dataclasses, and returns other values unchanged.
    """

    def map_item(item: object) -> Any:
        """Copy `item`, with the enclosing `map_key` and `map_value` applied to its strings."""
        return _map_strings(item, map_value, map_key)

    if isinstance(value, str):
        return map_value(value)
    if isinstance(value, Mapping):
        return {_map_strings(key, map_key, map_key): map_item(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(map_item, value))
    if isinstance(value, tuple):
        build_tuple = getattr(value, "_make", tuple)  # A named tuple keeps its type.
        return build_tuple(map(map_item, value))
    if is_dataclass(value) and not isinstance(value, type):
        record: Any = value
        field_names = [field.name for field in fields(value)]
        return replace(record, **{name: map_item(getattr(value, name)) for name in field_names})
    return value
