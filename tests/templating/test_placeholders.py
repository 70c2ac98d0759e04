from hypothesis import given
from hypothesis import strategies as st

from ubench_tasks.templating.placeholders import (
    escape_placeholders,
    fill_placeholders,
    find_placeholder_names,
)


def test_find_placeholder_names_ignores_escapes_and_json():
    assert find_placeholder_names('{a} {{b}} {"c": {d.e}}') == ["a", "d.e"]


def test_fill_placeholders_substitutes_once_and_keeps_unknown_names():
    assert fill_placeholders("{a} {b} {{a}}", {"a": "{b}"}.get) == "{b} {b} {a}"


@given(st.text("{}a ", max_size=8))
def test_escape_placeholders_round_trips(literal_text):
    assert fill_placeholders(escape_placeholders(literal_text), str.upper) == literal_text
