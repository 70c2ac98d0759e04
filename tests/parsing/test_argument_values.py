"""Argument values are parsed as literals, or as bare text typed by the tool's schema."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ubench_tasks.parsing.argument_values import LiteralScanner, parse_bare_value

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text()


@pytest.mark.parametrize(
    ("schema", "value_text", "expected"),
    [
        ({"type": "boolean"}, "True", True),
        ({"type": "string"}, "True", "True"),
        ({"type": "string"}, "null", "null"),
        ({"type": "string"}, '"quoted"', '"quoted"'),
        ({"type": ["string", "null"]}, "12345", "12345"),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "none", "none"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "12345", "12345"),
        ({"anyOf": [{"type": "string"}, {"type": "number"}]}, "5", 5),
        ({"$ref": "#/$defs/Zip"}, "12345", "12345"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"type": "integer"}, "7 days", "7 days"),
        ({"type": "array"}, "['a', None]", ["a", None]),
        ({"type": "string"}, "<![CDATA[a < b]]>", "a < b"),
        ({}, "1e999", "1e999"),
    ],
)
def test_parse_bare_value_converts_to_schema_type(schema, value_text, expected):
    parameters = {"properties": {"value": schema}, "$defs": {"Zip": {"type": "string"}}}
    assert repr(parse_bare_value(value_text, parameters, "value")) == repr(expected)


@given(
    st.recursive(
        SCALARS, lambda items: st.lists(items) | st.dictionaries(st.text(), items), max_leaves=5
    )
)
def test_literal_scanner_reads_json_and_python_literals(value):
    assert LiteralScanner(json.dumps(value)).read_value() == value
    assert LiteralScanner(repr(value)).read_value() == value
