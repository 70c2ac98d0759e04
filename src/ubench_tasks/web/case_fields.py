"""Converts the row of a case or an example to the texts of a form, and edited texts back."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from ubench_tasks.data.editing.references import Row
from ubench_tasks.data.editing.row_files import normalize_case_key
from ubench_tasks.data.editing.tables import format_tags
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.parsing.json_values import parse_strict_json
from ubench_tasks.records import as_text, hash_json
from ubench_tasks.redaction import REDACTION_MARKER, SECRETS
from ubench_tasks.web.forms import EditForm, normalize_newlines

ANSWER_TYPES = ("automatic", "text", "JSON")
_DEDICATED_KEYS = ("question", "answer", "tags", "category")
"""The keys that have a form field of their own."""
_READ_ONLY_KEYS = ("id", "block", "checks")
"""A request cannot set `checks`, because a check can import code and read files."""
_UNSIGNED_INTEGER = re.compile(r"0|[1-9][0-9]{0,17}")
_EMPTY_TEXT = '""'
_REDACTION_MARKER = re.compile(re.escape(REDACTION_MARKER) + "-[0-9a-f]{4}")
_INVALID_IN_HTML = re.compile("[\0\ud800-\udfff]")


def format_fields(row: Row) -> dict[str, str]:
    """Return the text of each field of the case editor for `row`, a case as its file has it.

    Secrets are replaced by redaction markers. Line endings and invalid characters are normalized as
    by a browser, so that an unedited field is submitted with the same text.
    """
    return {
        field_name: SECRETS.redact_distinctly(text)
        for field_name, text in _format_unredacted_fields(row).items()
    }


def _format_unredacted_fields(row: Row) -> dict[str, str]:
    """Return the text of each field of the case editor for `row`, without redacting secrets.

    The fields are "question", "answer", "answer_type", "tags", "category", and "other_keys", which
    has the remaining editable keys as a JSON object.
    """
    answer = row.get("answer")
    tags = row.get("tags", [])
    other_keys = _get_other_keys(row)
    is_ambiguous_text = isinstance(answer, str) and _looks_like_json(answer)
    field_texts = {
        "question": as_text(row.get("question")),
        "answer": _EMPTY_TEXT if answer == "" else as_text(answer),
        "answer_type": "text" if is_ambiguous_text else "automatic",
        "tags": format_tags(tags if isinstance(tags, list) else [tags]),
        "category": " ".join(as_text(row.get("category")).splitlines()),
        "other_keys": json.dumps(other_keys, indent=2, ensure_ascii=False) if other_keys else "",
    }
    return {
        field_name: _INVALID_IN_HTML.sub("\ufffd", normalize_newlines(text))
        for field_name, text in field_texts.items()
    }


def parse_edit(form: EditForm, row: Row, file_rows: Iterable[Row]) -> dict[str, Any]:
    """Return the new value of each key of the case `row` that the submitted `form` changes.

    None stands for a key to remove. If `row` has no answer, those in `file_rows`, the file's cases,
    determine the type of a new one. Raise `FieldConflictError` if an edited field has changed on
    disk too, and `UbenchError` if its text is invalid.
    """
    field_texts = format_fields(row)
    type_change = form.get_edited_fields({"answer_type": field_texts.pop("answer_type")})
    edited_texts = form.get_validated_edits(field_texts)
    if type_change:
        form.check_conflicts({"answer": field_texts["answer"]})
        edited_texts["answer"] = form.get("answer", "")
    return _parse_fields(edited_texts, form, row, file_rows)


def parse_copy(form: EditForm, row: Row, file_rows: Iterable[Row]) -> dict[str, Any]:
    """Return a copy of the case `row` with the edits of `form`, without its "id" and "block" keys.

    "block" is the flag that excludes a case from runs. An empty `row` yields a case from `form`
    alone. If `row` has no answer, those in `file_rows`, the file's cases, determine the type of a
    new one. Raise `UbenchError` if a field is invalid or the copy has no question.
    """
    edited_texts = {
        field_name: form[field_name]
        for field_name, text in format_fields(row).items()
        if form.get(field_name, text).strip() != text.strip()
    }
    if edited_texts.pop("answer_type", None):
        edited_texts["answer"] = form.get("answer", "")
    new_row = {
        **row,
        **_parse_fields(edited_texts, form, row, file_rows),
        "id": None,
        "block": None,
    }
    if "question" not in new_row:
        raise UbenchError("a case needs a question")
    return {key: value for key, value in new_row.items() if value is not None}


def _parse_fields(
    edited_texts: Mapping[str, str], form: EditForm, row: Row, file_rows: Iterable[Row]
) -> dict[str, Any]:
    """Parse `edited_texts`, by form field, into new values for the keys of the case `row`.

    A value keeps the type of the old one, and blank text yields None, which removes the key.
    Redaction markers are replaced by their secrets. `form` supplies the answer's type, and
    `file_rows` a default for it. Raise `UbenchError` for invalid text or a blank question.
    """
    fields: dict[str, Any] = {}
    original_texts = _format_unredacted_fields(row)
    for field_name, redacted_text in edited_texts.items():
        text = _restore_secrets(field_name, redacted_text, original_texts[field_name])
        old_value = _get_other_keys(row) if field_name == "other_keys" else row.get(field_name)
        if "\ufffd" in text and _INVALID_IN_HTML.search(as_text(old_value)):
            raise UbenchError(
                f"{field_name} has a character that a form cannot keep; edit the file"
            )
        if field_name == "other_keys":
            fields |= _parse_other_keys(text, _get_other_keys(row))
        elif field_name == "answer":
            fields[field_name] = _parse_answer(
                text, form.get("answer_type", "automatic"), old_value, file_rows
            )
        elif field_name == "tags":
            fields[field_name] = _parse_tags(text, old_value)
        elif type(old_value) is int and _UNSIGNED_INTEGER.fullmatch(text.strip()):
            fields[field_name] = int(text)
        else:
            fields[field_name] = _parse_text(text, old_value)
    if "question" in fields and fields["question"] is None:
        raise UbenchError("a case needs a question")
    return fields


def _restore_secrets(field_name: str, text: str, original_text: str) -> str:
    """Return `text` with each redaction marker replaced by its secret from `original_text`.

    Raise `UbenchError`, naming `field_name`, if a marker matches no secret or several.
    """
    if not _REDACTION_MARKER.search(text):
        return text
    redacted_text = SECRETS.redact_distinctly(original_text)
    pattern = "(.+?)".join(map(re.escape, _REDACTION_MARKER.split(redacted_text)))
    match = re.fullmatch(pattern, original_text, re.DOTALL)
    secrets_by_marker: dict[str, set[str]] = defaultdict(set)
    hidden_texts = match.groups() if match else ()
    for marker, secret in zip(_REDACTION_MARKER.findall(redacted_text), hidden_texts, strict=False):
        secrets_by_marker[marker].add(secret)
    for marker in _REDACTION_MARKER.findall(text):
        if len(secrets_by_marker[marker]) != 1:
            cause = f"{field_name} has the marker {marker}, whose redacted value cannot be restored"
            raise UbenchError(f"{cause}; replace the marker, or edit the file")
    return _REDACTION_MARKER.sub(lambda marker: min(secrets_by_marker[marker[0]]), text)


def _parse_text(text: str, old_value: object) -> str | None:
    """Return the submitted `text` with the line endings of `old_value`, or None if it is blank.

    The text is stripped, unless `old_value` has surrounding whitespace too.
    """
    if not text.strip():
        return None
    old_text = old_value if isinstance(old_value, str) else ""
    text = text.strip() if old_text == old_text.strip() else text
    return text.replace("\n", "\r\n") if "\r\n" in old_text else text


def _looks_like_json(text: str) -> bool:
    """Return whether `text` starts like a JSON object or list, or is the empty JSON string."""
    return text.strip() == _EMPTY_TEXT or text.lstrip().startswith(("{", "["))


def _parse_answer(
    text: str, answer_type: str, old_value: object, file_rows: Iterable[Row]
) -> object:
    """Parse `text` as a case's expected answer of `answer_type`: "text", "JSON" or "automatic".

    Under "automatic", a JSON object or list is parsed, and other text becomes a number or a boolean
    if `old_value` is one or, without an old value, if all answers in `file_rows` are. Return None
    for blank text. Raise `UbenchError` if the text is not valid for its type.
    """
    if answer_type not in ANSWER_TYPES:
        raise UbenchError(format_unknown_choice("answer type", answer_type, ANSWER_TYPES))
    stripped_text = text.strip()
    if answer_type == "text" or not stripped_text:
        return _parse_text(text, old_value)
    if answer_type == "JSON":
        return _parse_json(stripped_text, "the answer is not valid JSON")
    if _looks_like_json(stripped_text):
        if stripped_text[0] == "{" or stripped_text[1:].lstrip().startswith('"'):
            return _parse_json(stripped_text, "the answer begins like JSON, but is not valid")
        with suppress(ValueError):
            return parse_strict_json(stripped_text)
    old_answers = (
        (row.get("answer") for row in file_rows) if old_value in (None, "") else [old_value]
    )
    old_types = {type(answer) for answer in old_answers if answer not in (None, "")}
    if old_types and (old_types == {bool} or old_types <= {int, float}):
        return _parse_scalar(stripped_text, is_boolean=bool in old_types)
    return _parse_text(text, old_value)


def _parse_scalar(text: str, *, is_boolean: bool) -> object:
    """Return `text` as a boolean if `is_boolean`, or else as a number, or raise `UbenchError`."""
    with suppress(UbenchError):
        value = _parse_json(text.lower(), "")
        if type(value) in ((bool,) if is_boolean else (int, float)):
            return value
    expected = "true or false" if is_boolean else "a number"
    raise UbenchError(f"the answer must be {expected}, got {text[:100]!r}; or choose another type")


def _parse_json(text: str, message: str) -> Any:
    """Return the JSON value in `text`, or raise `UbenchError` that starts with `message`.

    NaN and infinite numbers are rejected.
    """
    try:
        value = parse_strict_json(text)
        json.dumps(value, allow_nan=False)  # 1e999 is parsed as infinity
    except ValueError as error:
        raise UbenchError(f"{message}: {error}") from None
    return value


def _parse_tags(text: str, old_value: object) -> list[object] | None:
    """Return the tags in `text`, a comma-separated or JSON list, or None if there are none.

    A comma-separated tag that is also in `old_value` keeps its type, such as an integer.
    """
    if text.lstrip().startswith("["):
        tags = _parse_json(text.strip(), "the tags begin like a JSON list, but are not valid")
        return tags or None
    old_values = old_value if isinstance(old_value, list) else [old_value]
    old_tags = {as_text(tag).strip(): tag for tag in old_values}
    tag_names = map(str.strip, text.split(","))
    return [old_tags.get(tag_name, tag_name) for tag_name in tag_names if tag_name] or None


def _get_other_keys(row: Row) -> dict[str, Any]:
    """Return the items of the case `row` that the editor shows in its "other_keys" JSON field.

    These are all but those with a field of their own (question, answer, tags, category) and the
    read-only ones (id, block, checks).
    """
    return {
        key: value for key, value in row.items() if key not in (*_DEDICATED_KEYS, *_READ_ONLY_KEYS)
    }


def _parse_other_keys(text: str, old_keys: Row) -> dict[str, Any]:
    """Return the items of the JSON object `text` that differ from `old_keys`.

    A removed key maps to None. `text` is the case editor's field for all keys without a dedicated
    field; blank means {}. Raise `UbenchError` if it is not a JSON object, or has a reserved key
    such as "question" or "checks".
    """
    parsed_value = _parse_json(text.strip() or "{}", "the other keys are not valid JSON")
    if not isinstance(parsed_value, dict):
        raise UbenchError(
            f"the other keys must be a JSON object, got {type(parsed_value).__name__}"
        )
    new_keys = {normalize_case_key(key): value for key, value in parsed_value.items()}
    if reserved_keys := sorted(new_keys.keys() & {*_DEDICATED_KEYS, *_READ_ONLY_KEYS}):
        raise UbenchError(f"the other keys cannot include {', '.join(reserved_keys)}")
    return {
        key: new_keys.get(key)
        for key in {**old_keys, **new_keys}
        if hash_json(old_keys.get(key)) != hash_json(new_keys.get(key))
    }
