"""Recognises the conventions by which an application's own JSON object reports a failure."""

import re
from collections.abc import Container, Mapping
from functools import lru_cache
from typing import Any

from ubench_tasks.parsing import normalization
from ubench_tasks.records import as_text
from ubench_tasks.responses.base import ResponseError, format_excerpt
from ubench_tasks.responses.finish_reasons import Finish, find_finish_reason, read_finish_reason

normalize_key = lru_cache(maxsize=4096)(normalization.normalize_key)

ERROR_KEYS = {
    *("error", "errors", "err", "errormessage", "errormsg", "errmsg", "errordescription"),
    *("errorcode", "errcode", "errortype", "iserror", "haserror", "parsingerror"),
    *("exception", "traceback", "stacktrace"),
}
_NO_ERROR_TEXTS = {"", "0", "false", "no", "none", "null", "ok", "success"}
_SUCCESS_KEYS = {"success", "ok", "succeeded"}
_STATUS_KEYS = {"status", "state", "statuscode", "httpstatus"}
_KIND_KEYS = {"type", "object", "event"}
_WRAPPER_KEYS = {"result", "data", "response", "output", "body"}
_MESSAGE_KEYS = {"message", "msg", "detail"}
_CODE_KEYS = {"code", "requestid", "id", "jobid", "taskid", "timestamp", "path", "title"}
_ENVELOPE_KEYS = ERROR_KEYS | _SUCCESS_KEYS | _STATUS_KEYS | _KIND_KEYS | _MESSAGE_KEYS | _CODE_KEYS
_FAILURE_STATUS = re.compile(
    r"error|fail|time.?out|timed.?out|rate.?limit|throttl|unauthori|unavailable|^[45]\d\d$|^false$"
)
_SUCCESS_STATUS = re.compile(
    r"ok(?:ay)?|success(?:ful)?|succeeded|completed?|done|finished|answered|resolved|true|[01]|20[01]"
)


def find_error_key(json_object: Mapping[str, Any], ignored_keys: Container[str] = ()) -> str | None:
    """Return the first key by which an application's `json_object` reports a failure, or None.

    Examples are a non-empty `error`, `success: false` and a failing `status`. `ignored_keys` are
    skipped, and must already be in the form that `normalize_key` returns.
    """
    for key, field_value in json_object.items():
        normalized_key = normalize_key(key)
        if normalized_key not in ignored_keys and _is_failure_report(
            normalized_key, field_value, json_object
        ):
            return key
    return None


def is_envelope(json_object: Mapping[str, Any]) -> bool:
    """Return whether `json_object` has only status fields, and no answer or data.

    Status fields are those for an error, success flag, status, type, message, code or id. Any other
    field must have a falsy value.
    """
    return all(
        normalize_key(key) in _ENVELOPE_KEYS or not field_value
        for key, field_value in json_object.items()
    )


def _is_failure_report(
    normalized_key: str, field_value: Any, json_object: Mapping[str, Any]
) -> bool:
    """Return whether the field `normalized_key` of `json_object` reports a failure.

    `field_value` is its value. Failures are a non-empty error field, a false success flag, a
    failing status or code, `type: error`, a lone `detail`, and a wrapper such as `result` that
    contains only such a report.
    """
    if normalized_key in _WRAPPER_KEYS:
        return (
            isinstance(field_value, dict)
            and is_envelope(field_value)
            and bool(find_error_key(field_value))
        )
    if normalized_key not in _ENVELOPE_KEYS or field_value is None:
        return False
    value_text = as_text(field_value).strip().lower() if isinstance(field_value, str | int) else ""
    if normalized_key in ERROR_KEYS:
        return bool(field_value) and (
            isinstance(field_value, dict | list) or value_text not in _NO_ERROR_TEXTS
        )
    if normalized_key in _SUCCESS_KEYS:
        return value_text in ("false", "0")
    has_message = not _MESSAGE_KEYS.isdisjoint(json_object)
    if normalized_key in _STATUS_KEYS and value_text and has_message and is_envelope(json_object):
        # The message is about the status, so it is an answer only if that means success.
        return not _SUCCESS_STATUS.fullmatch(value_text)
    if normalized_key in _STATUS_KEYS or (normalized_key == "code" and has_message):
        return bool(_FAILURE_STATUS.search(value_text))
    if normalized_key in _KIND_KEYS:
        return value_text == "error"
    # FastAPI and Django REST framework report an error as a lone `detail`.
    return normalized_key == "detail" and len(json_object) == 1


def describe_error_object(json_object: Mapping[str, Any], error_key: str) -> str:
    """Return the error message for `json_object`, which reports a failure under `error_key`."""
    return f"the application reports no success in {error_key!r}: {format_excerpt(json_object)}"


def read_outcome(json_object: Mapping[str, Any], answer_key: str = "") -> Finish:
    """Return the finish reason in `json_object`; raise `ResponseError` if it reports a failure.

    The reason is "length" for a truncated reply, and otherwise "stop". A filtered, failed,
    unfinished or unknown finish reason also raises. The field `answer_key` contains the answer, and
    is not examined.
    """
    report_fields = (
        {key: field_value for key, field_value in json_object.items() if key != answer_key}
        if answer_key
        else json_object
    )
    if error_key := find_error_key(report_fields):
        raise ResponseError(describe_error_object(json_object, error_key))
    return read_finish_reason(find_finish_reason(report_fields))
