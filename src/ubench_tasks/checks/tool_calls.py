"""The check that compares a reply's tool calls with the expected ones."""

import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ubench_tasks.checks.base import Check, Context, passed_unless
from ubench_tasks.checks.hooks import ConstantBaselineMixin
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files.json_schemas import build_validator
from ubench_tasks.files.tool_definitions import get_parameter_schemas
from ubench_tasks.parsing.json_values import find_json_document
from ubench_tasks.parsing.normalization import normalize_text
from ubench_tasks.parsing.reasoning import strip_reasoning
from ubench_tasks.parsing.tool_calls import split_calls
from ubench_tasks.parsing.unparsed_calls import has_unparsed_call
from ubench_tasks.records import Case, Score, ToolCall
from ubench_tasks.responses import find_tool_calls

_UNPARSED_CALL_REASON = "the reply text has a tool call that the target did not parse"


def _is_choice(expected_value: object) -> bool:
    """Return whether `expected_value` is `{"one_of": [...]}`, with or without "optional"."""
    return (
        isinstance(expected_value, dict)
        and isinstance(expected_value.get("one_of"), list)
        and expected_value.keys() <= {"one_of", "optional"}
    )


def _is_optional(expected_value: Any) -> bool:
    """Return whether a tool call may omit the argument that expects `expected_value`.

    It may if that is None, or `{"one_of": [...], "optional": true}`.
    """
    if expected_value is None:
        return True
    return _is_choice(expected_value) and bool(expected_value.get("optional"))


def resolve_choices(expected_value: Any) -> Any:
    """Return the expected arguments `expected_value` as a model would write them.

    Each `{"one_of": [...]}` becomes its first alternative. Optional and null arguments are omitted.
    """
    if _is_choice(expected_value):
        return resolve_choices(expected_value["one_of"][0])
    if isinstance(expected_value, dict):
        return {
            key: resolve_choices(item)
            for key, item in expected_value.items()
            if not _is_optional(item)
        }
    if isinstance(expected_value, list):
        return list(map(resolve_choices, expected_value))
    return expected_value


def _format_argument(value: Any) -> str:
    """Return `value` as JSON; for `{"one_of": [...]}`, its alternatives joined by "or"."""
    alternatives = value["one_of"] if _is_choice(value) else [value]
    return " or ".join(
        json.dumps(resolve_choices(alternative), ensure_ascii=False) for alternative in alternatives
    )


@lru_cache(maxsize=1024)
def _compile_validator(schema_json: str) -> Any:
    """Return a jsonschema validator for the serialized schema `schema_json`."""
    return build_validator(json.loads(schema_json), "")


def _describe_schema_violation(
    arguments: Mapping[str, object], schema: Mapping[str, Any]
) -> str | None:
    """Return "path: message" for the first JSON Schema violation in `arguments`, or None.

    A null argument that `schema` does not require counts as omitted, as in OpenAI's strict mode.
    """
    required_keys = schema.get("required", ())
    present_arguments = {
        key: value for key, value in arguments.items() if value is not None or key in required_keys
    }
    error = next(_compile_validator(json.dumps(schema)).iter_errors(present_arguments), None)
    if error is None:
        return None
    argument_path = error.json_path.removeprefix("$").lstrip(".")
    return ": ".join(filter(None, [argument_path, error.message]))


class _SchemaNode(NamedTuple):
    """A value within a tool's schema, with the root schema against which `$ref` resolves."""

    value: object
    root: object

    def get_child(self, *keys: str) -> _SchemaNode:
        """Return the JSON Schema node under `keys`; its value is None if there is none.

        `keys` are literal keys of the schema, such as `("properties", "city")`. The search follows
        `$ref`, `anyOf` and `allOf`, where pydantic puts a nested model.
        """
        pending_schemas = [self.value]
        visited_ids = set()
        while pending_schemas:
            schema = pending_schemas.pop(0)
            if not isinstance(schema, dict) or id(schema) in visited_ids:
                continue
            visited_ids.add(id(schema))
            child_value = _get_nested_value(schema, keys)
            if child_value is not None:
                return _SchemaNode(child_value, self.root)
            pending_schemas += [*schema.get("anyOf", ()), *schema.get("allOf", ())]
            if "$ref" in schema:
                pending_schemas.append(_get_nested_value(self.root, schema["$ref"].split("/")[1:]))
        return _SchemaNode(None, self.root)


def _get_nested_value(value: object, keys: Sequence[str]) -> object:
    """Return `value[keys[0]][keys[1]]...`, or None if a key is missing."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def validate_expected_calls(case: Case, schemas_by_tool: Mapping[str, Any]) -> None:
    """Raise `UbenchError` if `case` expects a call with an undeclared tool or argument name.

    `schemas_by_tool` has the JSON Schema of each tool's parameters. One without properties accepts
    any argument.
    """
    for expected_call in case.expected_calls or ():
        tool_name = expected_call["name"]
        if tool_name not in schemas_by_tool:
            raise UbenchError(
                format_unknown_choice("tool", tool_name, schemas_by_tool), case.source_location
            )
        properties = schemas_by_tool[tool_name].get("properties")
        for argument_name in expected_call["arguments"]:
            if properties and argument_name not in properties:
                message = format_unknown_choice("argument", argument_name, properties)
                raise UbenchError(f"{tool_name} has an {message}", case.source_location)


def _is_well_formed(call: ToolCall) -> bool:
    """Return whether `call` has a name, and an object as its arguments."""
    return bool(call["name"]) and isinstance(call["arguments"], dict)


def _has_call_in_text(context: Context, schemas_by_tool: Mapping[str, Any]) -> bool:
    """Return whether the text of the reply in `context` has a tool call, in any format.

    Text that describes a call of a tool that the reply did call is not one, unless it parses.
    """
    reply_text = strip_reasoning(context.reply.text)
    _, tagged_calls = split_calls(reply_text, schemas_by_tool)
    if tagged_calls or any(find_tool_calls(find_json_document(reply_text), context.input)):
        return True
    called_names = [call["name"] for call in context.reply.tool_calls]
    uncalled_schemas = {
        name: schema for name, schema in schemas_by_tool.items() if name not in called_names
    }
    return has_unparsed_call(reply_text, uncalled_schemas)


class ToolCallCheck(Check, ConstantBaselineMixin):
    """Passes if the reply makes the expected tool calls and no others; `[]` expects no call."""

    serialized_name = "ToolCalls"
    ordered: bool = False
    case_sensitive: bool = False

    requires = ("tool_calls",)

    def fault(self, case: Case) -> str | None:
        """Return an error message unless `case` has a list of well-formed expected tool calls."""
        expected_calls = case.expected_calls
        if expected_calls is None:
            return "the answer has no tool_calls"
        if not all(map(_is_well_formed, expected_calls)):
            return "an expected call has no name, or no object as its arguments"
        return None

    def list_constant_answers(self, case: Case) -> Sequence[Hashable]:
        """Return the expected tool calls of `case` as a list of one JSON string with sorted keys.

        These answers are counted over all cases to compute the majority-class baseline.
        """
        return [json.dumps(case.expected_calls, sort_keys=True)]

    def score(self, context: Context) -> Score:
        """Pass if the tool calls in `context` match the expected ones, one to one.

        Order counts only with the option `ordered`. A malformed call fails, and so does a call that
        was left unparsed in the reply's text.
        """
        schemas_by_tool = get_parameter_schemas(context.tools)
        actual_calls = context.reply.tool_calls
        expected_calls = context.case.expected_calls or ()
        if _has_call_in_text(context, schemas_by_tool):
            return Score(False, _UNPARSED_CALL_REASON)
        for call in actual_calls:
            if not _is_well_formed(call):
                reason = f"a call is malformed: {call['name']} {call['arguments']!r:.200}"
                return Score(False, reason)
        differences = [
            [
                self._compare_calls(
                    actual_call, expected_call, schemas_by_tool.get(expected_call["name"])
                )
                for actual_call in actual_calls
            ]
            for expected_call in expected_calls
        ]
        reasons = _describe_unmatched_calls(actual_calls, expected_calls, differences)
        if not reasons and self.ordered and any(row[i] for i, row in enumerate(differences)):
            expected_order = ", ".join(call["name"] for call in expected_calls)
            reasons.append(f"the order should be {expected_order}")
        return passed_unless("; ".join(reasons))

    def _compare_calls(
        self, actual_call: ToolCall, expected_call: ToolCall, schema: Mapping[str, Any] | None
    ) -> list[str]:
        """Return a message for each difference of `actual_call` from `expected_call`, or [].

        A different tool name is the only message. Arguments that match must also be valid under the
        tool's JSON `schema`, if there is one.
        """
        if actual_call["name"] != expected_call["name"]:
            return ["it is another tool"]
        differences = list(
            self._iter_differences(
                actual_call["arguments"],
                expected_call["arguments"],
                "",
                _SchemaNode(schema, schema),
            )
        )
        if differences or not schema:
            return differences
        violation = _describe_schema_violation(actual_call["arguments"], schema)
        return [violation] if violation else []

    def _iter_differences(
        self, actual: object, expected: Any, argument_path: str, schema_node: _SchemaNode
    ) -> Iterator[str]:
        """Yield a reason for each difference between the tool arguments `actual` and `expected`.

        Dicts and lists are compared recursively, and `{"one_of": [...]}` accepts any alternative.
        An optional key may be missing. An extra key is allowed if it is null, or has the default
        that `schema_node` declares. `argument_path` names the value in the reasons.
        """
        if _is_choice(expected):
            if all(
                any(self._iter_differences(actual, alternative, argument_path, schema_node))
                for alternative in expected["one_of"]
            ):
                yield _describe_value_mismatch(argument_path, actual, expected)
        elif isinstance(expected, dict) and isinstance(actual, dict):
            for key in {**expected, **actual}:
                child_path = f"{argument_path}.{key}".lstrip(".")
                child_node = schema_node.get_child("properties", key)
                if actual.get(key) is None:
                    if not _is_optional(expected.get(key)):
                        yield f"{child_path} is missing"
                elif key in expected:
                    yield from self._iter_differences(
                        actual[key], expected[key], child_path, child_node
                    )
                elif not self._is_equal(actual[key], child_node.get_child("default").value):
                    yield f"{child_path} is not expected"
        elif (
            isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected)
        ):
            item_node = schema_node.get_child("items")
            for index, actual_item in enumerate(actual):
                yield from self._iter_differences(
                    actual_item, expected[index], f"{argument_path}.{index}", item_node
                )
        elif not self._is_equal(actual, expected):
            yield _describe_value_mismatch(argument_path, actual, expected)

    def _is_equal(self, actual: object, expected: object) -> bool:
        """Return whether `actual` equals `expected`. Strings are normalized; True is not 1."""
        if isinstance(actual, str) and isinstance(expected, str):
            return normalize_text(actual, self.case_sensitive) == normalize_text(
                expected, self.case_sensitive
            )
        return actual == expected and isinstance(actual, bool) == isinstance(expected, bool)


def _describe_value_mismatch(argument_path: str, actual: object, expected: object) -> str:
    """Return the failure reason for an argument that is `actual` instead of `expected`."""
    return f"{argument_path} is {_format_argument(actual)}, not {_format_argument(expected)}"


def _describe_unmatched_calls(
    actual_calls: Sequence[ToolCall],
    expected_calls: Sequence[ToolCall],
    differences: Sequence[Sequence[list[str]]],
) -> list[str]:
    """Pair equal actual and expected tool calls, and return a failure reason for each other one.

    An unpaired expected call is reported as missing, or by its differences from the closest
    unpaired call of the same tool; the remaining actual calls as unexpected. `differences[i][j]`
    lists how `actual_calls[j]` differs from `expected_calls[i]`.
    """
    matching = _find_maximum_matching([[not cell for cell in row] for row in differences])
    extra_indices = [index for index in range(len(actual_calls)) if index not in matching]
    reasons = []
    for expected_index in sorted(set(range(len(expected_calls))) - set(matching.values())):
        tool_name = expected_calls[expected_index]["name"]
        candidates = [index for index in extra_indices if actual_calls[index]["name"] == tool_name]
        if not candidates:
            reasons.append(f"it does not call {tool_name}")
            continue
        call_differences = differences[expected_index]
        _, closest_index = min((len(call_differences[index]), index) for index in candidates)
        extra_indices.remove(closest_index)
        reasons.append(f"{tool_name}: {'; '.join(call_differences[closest_index])}")
    reasons += [f"it should not call {actual_calls[index]['name']}" for index in extra_indices]
    return reasons


def _find_maximum_matching(adjacency: Sequence[Sequence[bool]]) -> dict[int, int]:
    """Return the row of each matched column in a maximum bipartite matching of `adjacency`."""
    row_by_column: dict[int, int] = {}

    def augment_matching(row: int, visited_columns: set[int]) -> bool:
        """Match `row` to a column along an augmenting path, and return whether one exists.

        The enclosing bipartite matching is updated, and each column tried is added to
        `visited_columns`.
        """
        for column, is_adjacent in enumerate(adjacency[row]):
            if is_adjacent and column not in visited_columns:
                visited_columns.add(column)
                if column not in row_by_column or augment_matching(
                    row_by_column[column], visited_columns
                ):
                    row_by_column[column] = row
                    return True
        return False

    for row in range(len(adjacency)):
        augment_matching(row, set())
    return row_by_column
