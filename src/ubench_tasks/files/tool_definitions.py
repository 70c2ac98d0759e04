"""Validates tool definitions and response formats, and converts them to OpenAI's form."""

import json
import re
from functools import lru_cache
from typing import Any

from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files.json_schemas import build_validator
from ubench_tasks.files.validation import Locator
from ubench_tasks.parsing.json_values import get_at_path

_EMPTY_PARAMETERS = {"type": "object", "properties": {}}
_TOOL_KEYS = ("type", "name", "description", "parameters", "input_schema", "inputSchema", "strict")
_VALIDATED_SCHEMAS: set[str] = set()
"""The JSON of each valid parameter schema seen so far, since many cases have the same tools."""


def normalize_tools(tools: object, locate: Locator) -> str:
    """Validate the list `tools`, and return it as JSON in OpenAI's form, or "" if it is empty.

    A definition may also be a bare function, as Anthropic and MCP write it. Raise `UbenchError` for
    an invalid definition or a duplicate name, at the source location that `locate` gives.
    """
    if not isinstance(tools, list):
        message = f"`tools` must be a list of definitions, got {type(tools).__name__}"
        raise UbenchError(message, locate(()))
    tools_by_name = {}
    for tool_index, definition in enumerate(tools):
        location = locate((tool_index,))
        function = _normalize_function(definition, location)
        if function["name"] in tools_by_name:
            raise UbenchError(f"two tools are called {function['name']}", location)
        tools_by_name[function["name"]] = {"type": "function", "function": function}
    return json.dumps(list(tools_by_name.values()), ensure_ascii=False) if tools_by_name else ""


def _normalize_function(definition: object, location: str) -> dict[str, object]:
    """Validate one tool `definition` at `location`, and return its OpenAI `function` object.

    `definition` may be in OpenAI's, Anthropic's or MCP's form. Missing parameters become an empty
    object schema. Raise `UbenchError` for an invalid name, key or schema.
    """
    function = get_at_path(definition, "function", definition)
    tool_name = get_at_path(function, "name", None)
    if not (isinstance(tool_name, str) and re.fullmatch(r"[\w.-]+", tool_name)):
        message = f"a tool needs a `name` of letters, digits, _, - and ., got {tool_name!r}"
        raise UbenchError(message, location)
    if unknown_keys := function.keys() - _TOOL_KEYS:
        cause = format_unknown_choice("key", unknown_keys.pop(), _TOOL_KEYS)
        raise UbenchError(f"the tool {tool_name}: {cause}", location)
    parameters = (
        function.get("parameters")
        or get_at_path(function, "input_schema", None)
        or _EMPTY_PARAMETERS
    )
    schema_json = json.dumps(parameters)
    if schema_json not in _VALIDATED_SCHEMAS:
        _validate_parameters(parameters, tool_name, location)
        _VALIDATED_SCHEMAS.add(schema_json)
    optional_fields = {key: function[key] for key in ("description", "strict") if key in function}
    return {"name": tool_name, **optional_fields, "parameters": parameters}


def _validate_parameters(parameters: Any, tool_name: str, location: str) -> None:
    """Raise `UbenchError` unless `parameters` is an object schema that defines what it requires."""
    build_validator(parameters, f"{location}: the tool {tool_name}")
    if parameters.get("type") != "object":
        raise UbenchError(f'the parameters of {tool_name} need "type": "object"', location)
    properties = parameters.get("properties", {})
    for required_name in parameters.get("required", ()):
        if properties and required_name not in properties:
            cause = format_unknown_choice("parameter", required_name, properties)
            raise UbenchError(f"the tool {tool_name} requires an {cause}", location)


@lru_cache(maxsize=256)
def get_parameter_schemas(tools_json: str) -> dict[str, Any]:
    """Return the JSON Schema of each tool's parameters, by tool name. The result is cached.

    `tools_json` is a JSON list of tools in OpenAI's form, or "" for none.
    """
    functions = (tool["function"] for tool in json.loads(tools_json or "[]"))
    return {function["name"]: function["parameters"] for function in functions}


def normalize_response_format(response_format: object, location: str) -> str:
    """Return `response_format` as JSON in OpenAI's form, or raise `UbenchError` at `location`.

    It may be the string `json`, a JSON Schema, or in OpenAI's form already.
    """
    if response_format in ("json", {"type": "json_object"}):
        return json.dumps({"type": "json_object"})
    default_schema = {"name": "reply", "schema": response_format}
    named_schema = get_at_path(response_format, "json_schema", default_schema)
    build_validator(get_at_path(named_schema, "schema", None), f"{location}: response_format")
    return json.dumps({"type": "json_schema", "json_schema": {"name": "reply", **named_schema}})
