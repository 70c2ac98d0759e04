"""Converts the cases of the Berkeley Function Calling Leaderboard (BFCL) to chat rows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ubench_tasks.data.columns import is_object_list
from ubench_tasks.data.importers.documents import DocumentResolver
from ubench_tasks.data.readers import read_rows
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.validation import ensure_list
from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.records import as_text

_JSON_TYPES_BY_PYTHON_TYPE = {"dict": "object", "float": "number", "tuple": "array"}


def is_bfcl_row(row: Mapping[str, Any]) -> bool:
    """Return whether `row` is a case of the Berkeley Function Calling Leaderboard.

    Such a row has a `function` key, and its `question` is a list of lists of messages.
    """
    return "function" in row and is_object_list(get_at_path(row, "question.0", None))


def read_ground_truths(questions_path: Path) -> dict[str, Any] | None:
    """Return the expected calls by case id, from BFCL's answer file for `questions_path`.

    BFCL, the Berkeley Function Calling Leaderboard, keeps it under `possible_answer/`. If it is
    missing, return None for an irrelevance category, which expects no call, and otherwise raise
    `UbenchError`.
    """
    answers_path = questions_path.parent / "possible_answer" / questions_path.name
    if not answers_path.exists():
        if "irrelevance" in questions_path.name:
            return None
        message = f"BFCL keeps the answers in {answers_path}, which is missing"
        raise UbenchError(message, questions_path)
    answer_rows = read_rows(answers_path, DocumentResolver({"question": "id"}))
    return {row["id"]: row.get("ground_truth") for row, _ in answer_rows if isinstance(row, dict)}


def convert_bfcl_row(
    row: Mapping[str, Any], ground_truths: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Return a Berkeley Function Calling Leaderboard `row` as a chat with tools and an answer.

    The expected calls come from `row`, or else from `ground_truths` by id; if that is None, no call
    is expected. Raise `ValueError` for several turns or missing calls.
    """
    ground_truth: Any = row.get("ground_truth")
    if not ground_truth:
        ground_truth = [] if ground_truths is None else ground_truths.get(row.get("id", ""))
    if len(row["question"]) > 1 or not (ground_truth == [] or is_object_list(ground_truth)):
        raise ValueError("only BFCL cases with one turn and expected calls are supported")
    expected_calls = [
        {"name": function_name, "arguments": _convert_arguments(arguments)}
        for call in ground_truth
        for function_name, arguments in call.items()
    ]
    tools = [
        {
            "name": function["name"],
            "description": function.get("description", ""),
            "parameters": _convert_schema(function.get("parameters")),
        }
        for function in ensure_list(row["function"])
    ]
    return {
        "id": row.get("id"),
        "messages": row["question"][0],
        "tools": tools,
        "answer": {"tool_calls": expected_calls},
    }


def _convert_arguments(arguments: object) -> object:
    """Return the expected tool call `arguments` as `{"one_of": values}` matchers, at any depth.

    The Berkeley Function Calling Leaderboard lists the accepted values of each argument. A "" among
    them marks the matcher `optional`, and an argument with no other value is omitted.
    """
    if isinstance(arguments, list):
        return list(map(_convert_arguments, arguments))
    if not isinstance(arguments, dict):
        return arguments
    matchers: dict[str, dict[str, object]] = {}
    for argument_name, raw_values in arguments.items():
        values = ensure_list(raw_values)
        accepted_values = [_convert_arguments(value) for value in values if value != ""]
        if accepted_values:
            matchers[argument_name] = {"one_of": accepted_values}
            if "" in values:
                matchers[argument_name]["optional"] = True
    return matchers


def _convert_schema(bfcl_schema: object) -> object:
    """Return `bfcl_schema`, which uses Python's type names, as a JSON Schema, recursively.

    The type `any` and the non-standard key `optional` are dropped. A non-dict is returned as it is.
    """
    if not isinstance(bfcl_schema, dict):
        return bfcl_schema
    schema = {key: value for key, value in bfcl_schema.items() if key not in ("optional", "type")}
    type_name = as_text(bfcl_schema.get("type")).lower()
    if type_name not in ("", "any"):
        schema["type"] = _JSON_TYPES_BY_PYTHON_TYPE.get(type_name, type_name)
    if "items" in schema:
        schema["items"] = _convert_schema(schema["items"])
    if "properties" in schema:
        schema["properties"] = {
            property_name: _convert_schema(subschema)
            for property_name, subschema in schema["properties"].items()
        }
    return schema
