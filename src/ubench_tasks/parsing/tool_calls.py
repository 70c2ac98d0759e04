"""Parses the tool calls in a model's text, in the most common formats."""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ubench_tasks.parsing.argument_values import parse_bare_value
from ubench_tasks.parsing.json_values import get_at_path, parse_json_prefix, strip_code_fence

_START_TAG = re.compile(
    r"<tool_call>|<\|(?:tool_call|tool_call_start|python_tag)\|>|\[TOOL_CALLS\]|<function="
)
_END_TAG = re.compile(r"</tool_call>|<\|tool_call_end\|>|</function>")
_TAG_OR_STRING = re.compile(
    rf'(?P<tag>{_START_TAG.pattern}|{_END_TAG.pattern})|(?<!\\)"(?:[^"\\\n]|\\.)*+"'
)
_TOOL_NAME = re.compile(r"([\w.-]+)(?:\[ARGS\]|>)?\s*(?=\{|<parameter=|\Z)")
_PARAMETER_ELEMENT = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_RECIPIENT_HEADER = re.compile(
    r"(?:(?:<\|start\|>)?assistant)?(?:(?:<\|channel\|>)?(?:commentary|analysis))?"
    r" ?to=functions\.([\w.-]+)[^{}\n]{0,80}(?=\{)"
)
"""The header by which gpt-oss addresses a tool, with or without its special tokens."""
_CALL_SYNTAX = (
    # After a tag that announces a call, as the value of an attribute or the text of an element.
    r"(?i:[<\[][^<>\[\]\n]{0,30}?(?:tool|call|function|invoke)[^<>\[\]\n]{0,30}?)"
    r"(?:[>\]](?:[^<>]{0,120}?<[^<>]{0,40}>){0,3}?[\s\[]*|=\s*[\"']?)NAME(?=\s*[<>(\[{\"'`])",
    # Before an object of arguments, perhaps with a counter, a tag or a code fence between them.
    r"NAME(?::[0-9]+)?(?:<[^<>\s]+>|\[ARGS\]|\n```json\n)?\{\s*(?:[\"}]|\w+:)",
    # In a list of Python calls.
    r"\[NAME\((?:\)|\s*\w+\s*=)",
    # In a JSON object, beside its arguments.
    r'\{[^{}]{0,80}?"(?:tool_?)?name"\s*:\s*"NAME"\s*,\s*"(?:arguments|parameters|args)"',
)
"""Contexts in which the NAME of an offered tool is a call in some format, not a mention."""
_JSON_CONSTANTS = {"true": True, "false": False, "null": None}

type ToolSchemas = Mapping[str, Any]
"""The JSON Schema of each tool's parameters, by the tool's name."""
type ParsedCall = Mapping[str, Any]
"""A call's `name` and `arguments`, as the model wrote them. A malformed call has the name ""."""
type TextAndCalls = tuple[str, list[ParsedCall]]
"""A reply's text without its calls, and those calls."""


def split_calls(text: str, tool_schemas: ToolSchemas) -> TextAndCalls:
    """Return the prose of the model output `text`, and the tool calls that it contains.

    `tool_schemas` has the parameter schema of each offered tool, by name. Text that looks like a
    call but cannot be parsed becomes a call with the name "" and that text as its arguments.
    """
    if "to=functions." in text:
        text = _RECIPIENT_HEADER.sub(r"<tool_call>\1", text)
    if _START_TAG.search(text):
        prose, calls = _split_tagged_calls(text, tool_schemas)
    else:
        prose, calls = _split_untagged_calls(text, tool_schemas)
    if mentioned_names := [re.escape(name) for name in tool_schemas if name in prose]:
        call_regex = "|".join(_CALL_SYNTAX).replace("NAME", f"(?:{'|'.join(mentioned_names)})")
        if call_match := re.search(call_regex, prose):
            malformed_call = build_malformed_call(prose[call_match.start() :])
            return prose[: call_match.start()].strip(), [*calls, malformed_call]
    return prose, calls


def build_malformed_call(text: str) -> ParsedCall:
    """Return a tool call with the name "" and the unparsable call `text` as its arguments."""
    return {"name": "", "arguments": text}


def _split_untagged_calls(text: str, tool_schemas: ToolSchemas) -> TextAndCalls:
    """Return ("", calls) if all of `text` parses as tool calls, or else (`text`, []).

    At least one call must name a tool in `tool_schemas` or have `arguments`. Tags may be absent
    because a tokenizer drops special tokens, and some formats have none.
    """
    calls = _parse_calls(strip_code_fence(text.strip()), tool_schemas)
    has_call = any(str(call["name"]) in tool_schemas or "arguments" in call for call in calls)
    return ("", calls) if has_call else (text, [])


def _split_tagged_calls(text: str, tool_schemas: ToolSchemas) -> TextAndCalls:
    """Return the prose of `text`, and the tool calls that follow tags such as `<tool_call>`.

    A call extends to the next tag outside a JSON string. One that cannot be parsed gets the name ""
    and its text as the arguments. `tool_schemas` has the offered tools by name.
    """
    prose_segments = []
    calls: list[ParsedCall] = []
    position = 0
    while start_tag := _START_TAG.search(text, position):
        prose_segments.append(_END_TAG.sub("", text[position : start_tag.start()]))
        token_matches = _TAG_OR_STRING.finditer(text, start_tag.end())
        position = next((match.start() for match in token_matches if match["tag"]), len(text))
        call_text = text[start_tag.end() : position].strip()
        if call_text or not _START_TAG.match(text, position):  # start tags may be nested
            calls += _parse_calls(call_text, tool_schemas) or [build_malformed_call(call_text)]
    prose_segments.append(_END_TAG.sub("", text[position:]))
    return "".join(prose_segments).strip(), calls


def _parse_calls(text: str, tool_schemas: ToolSchemas) -> list[ParsedCall]:
    """Parse all of `text` as tool calls; return an empty list if no syntax applies.

    The syntaxes are tried in order: JSON objects, a name from `tool_schemas` followed by arguments,
    and Python calls.
    """
    syntaxes = (
        _iter_json_calls(text),
        _iter_named_calls(text, tool_schemas),
        _iter_python_calls(text),
    )
    for call_iterator in syntaxes:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return list(call_iterator)
    return []


def _iter_json_calls(text: str) -> Iterator[ParsedCall]:
    """Yield the tool calls in `text`, a series of JSON objects or of lists of them.

    A call under a `function` key is unwrapped. Raise `ValueError` for invalid JSON, or a call
    without `name`.
    """
    while text:
        json_value, end_index = parse_json_prefix(text)
        for entry in json_value if isinstance(json_value, list) else [json_value]:
            call = get_at_path(entry, "function", entry)
            if not isinstance(call, dict) or "name" not in call:
                raise ValueError('a call must be an object with the key "name"')
            yield call
        text = text[end_index:].lstrip(" \n;,")


def _iter_named_calls(text: str, tool_schemas: ToolSchemas) -> Iterator[ParsedCall]:
    """Yield the calls in `text`, each a tool name and then JSON or `<parameter=…>` elements.

    A call is a dict with `name` and `arguments`. Raise `ValueError` for any other text, or a name
    that is not in `tool_schemas`, whose schemas give the types of the elements' values.
    """
    while text:
        name_match = _TOOL_NAME.match(text)
        if not name_match or name_match[1] not in tool_schemas:
            raise ValueError("a call must start with the name of an offered tool")
        tool_name = name_match[1]
        if text == tool_name:
            raise ValueError(f"the name {tool_name!r} alone is not a call")
        text = text[name_match.end() :]
        if text.startswith("{"):
            arguments, end_index = parse_json_prefix(text)
            text = text[end_index:].lstrip()
        elif _PARAMETER_ELEMENT.sub("", text).strip():
            raise ValueError(f"the call of {tool_name!r} has text outside its parameters")
        else:
            arguments = {
                key: parse_bare_value(value_text, tool_schemas[tool_name], key)
                for key, value_text in _PARAMETER_ELEMENT.findall(text)
            }
            text = ""
        yield {"name": tool_name, "arguments": arguments}


def _iter_python_calls(text: str) -> Iterator[ParsedCall]:
    """Yield `name` and `arguments` of each call in `text`, written `[name(key=value), …]`.

    The brackets are optional for one call. `text` is parsed, never executed. Raise `SyntaxError` or
    `ValueError` unless it consists of calls with only literal keyword arguments.
    """
    expression = ast.parse(text, mode="eval").body
    for call_node in expression.elts if isinstance(expression, ast.List) else [expression]:
        if not isinstance(call_node, ast.Call) or call_node.args:
            raise ValueError("expected a call with only keyword arguments")
        arguments = {
            keyword.arg: _evaluate_literal(keyword.value) for keyword in call_node.keywords
        }
        yield {"name": ast.unparse(call_node.func), "arguments": json.loads(json.dumps(arguments))}


def _evaluate_literal(node: ast.expr) -> object:
    """Return the value of `node`, which is a Python literal or `true`, `false` or `null`."""
    if isinstance(node, ast.Name) and node.id in _JSON_CONSTANTS:
        return _JSON_CONSTANTS[node.id]
    return ast.literal_eval(node)


def format_tool_calls(calls: Sequence[object]) -> str:
    """Return `calls` as `<tool_call>` JSON, the format for a model without a native one."""
    return "\n".join(
        f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>" for call in calls
    )
