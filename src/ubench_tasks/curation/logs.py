"""Reads the reply that is recorded in a row of an application's log."""

from copy import replace
from typing import Any

from ubench_tasks.data.cells import parse_structured_cell
from ubench_tasks.data.columns import ColumnResolver
from ubench_tasks.errors import UbenchError
from ubench_tasks.parsing.numbers import find_last_number
from ubench_tasks.records import Case, Reply, as_text
from ubench_tasks.records.chat import parse_tool_calls
from ubench_tasks.responses import catch_rejection, read_response
from ubench_tasks.responses.base import ResponseError, format_excerpt
from ubench_tasks.responses.error_objects import normalize_key, read_outcome
from ubench_tasks.responses.registry import find_library_adapter

_CALLS_FIELD = "logged_calls"
_RENAMED_COLUMNS = {"toolcalls": _CALLS_FIELD, "expectedtoolcalls": "answer.tool_calls"}
_OUTCOME_KEYS = {
    **{name: name for name in ("error", "exception", "status")},
    "errormessage": "error_message",
    "statuscode": "status_code",
    **dict.fromkeys(("finishreason", "stopreason", "donereason"), "finish_reason"),
}


class LogResolver(ColumnResolver):
    """Resolves a log's columns, where `tool_calls` has the actual calls, not the expected ones."""

    def resolve_row(self, row: dict[str, Any], location: str, is_table_row: bool) -> dict[str, Any]:
        """Return the log `row` under the keys of a case, with the model's output as `reply`.

        The column `tool_calls` becomes `logged_calls`, and `expected_tool_calls` part of the
        answer. JSON text in the calls is parsed; in the reply, only if `is_table_row` or it is a
        known library's response.
        """
        mapped_columns = set(map(normalize_key, self.mapping.values()))
        new_names = {
            old_name: new_name
            for old_name, new_name in _RENAMED_COLUMNS.items()
            if old_name not in mapped_columns
        }
        renamed_row = {new_names.get(normalize_key(key), key): value for key, value in row.items()}
        mapping = {
            _RENAMED_COLUMNS.get(normalize_key(case_key), case_key): column
            for case_key, column in self.mapping.items()
        }
        case_row = ColumnResolver(mapping, is_log=True).resolve_row(
            renamed_row, location, is_table_row
        )
        for key in ("reply", _CALLS_FIELD):
            text = case_row.get(key)
            if isinstance(text, str) and text.startswith(("{", "[")):
                # A table can store JSON only as text. Elsewhere, a string is the model's output.
                value = parse_structured_cell(text, allow_python=key == _CALLS_FIELD)
                if is_table_row or key == _CALLS_FIELD or find_library_adapter(value):
                    case_row[key] = value
        return case_row


def get_column(case: Case, *names: str) -> object:
    """Return the first extra field of `case` whose normalized key is in `names`, or None."""
    return next((value for key, value in case.fields.items() if normalize_key(key) in names), None)


def read_logged_reply(case: Case) -> Reply:
    """Return the reply recorded in `case`, a log's row, with its tool calls and latency.

    A row that reports a failed call gives a reply with an error. Raise `UbenchError` if the row has
    no output column.
    """
    if not {"reply", _CALLS_FIELD} & case.fields.keys():
        message = "the row has no output; name its column with --map reply=NAME"
        raise UbenchError(message, case.source_location)
    seconds = find_last_number(as_text(get_column(case, "seconds", "latency")))
    reply = catch_rejection(lambda: _build_reply(case))
    if seconds is None or not seconds.is_finite():
        return replace(reply, seconds=None)
    return replace(reply, seconds=float(seconds or 0))


def _build_reply(case: Case) -> Reply:
    """Return the reply that the log row `case` records: its output, tool calls and truncation.

    Raise `ResponseError` if the row's error or status columns report a failed call, or if its tool
    calls are neither a list nor a dict.
    """
    outcome = {}
    for column, value in case.fields.items():
        if outcome_key := _OUTCOME_KEYS.get(normalize_key(column)):
            outcome[outcome_key] = int(value) if as_text(value).isdecimal() else value
    is_truncated = read_outcome(outcome) == "length"
    output = case.fields.get("reply")
    reply = Reply() if output is None else read_response(output, question=case.question)
    if _CALLS_FIELD in case.fields:
        logged_calls = case.fields[_CALLS_FIELD] or []
        if not isinstance(logged_calls, dict | list):
            raise ResponseError(
                f"tool_calls must be a JSON list of calls: {format_excerpt(logged_calls)}"
            )
        tool_calls = parse_tool_calls(logged_calls) or reply.tool_calls
        reply = replace(reply, tool_calls=tool_calls, reports_tool_calls=True)
    return replace(reply, finish_reason="length") if is_truncated else reply
