"""The report model, and the formatting of values and URLs."""

import pytest
from report_records import SECRET, get_cell_text

from ubench_tasks.redaction import SECRETS
from ubench_tasks.reports.document import (
    Bar,
    Span,
    Table,
    format_interval,
    format_value,
    get_spans,
    make_bar,
    make_id_links,
    sanitize_text,
    truncate_text,
)
from ubench_tasks.reports.urls import build_case_url, build_url


@pytest.mark.parametrize(
    ("is_rate", "value", "sign", "expected"),
    [
        (True, 0.1234, "", "12.3%"),
        (True, 0.05, "+", "+5.0%"),
        (False, 1234.56, "", "1235"),
        (False, -0.5, "+", "-0.5"),
        (True, None, "", "-"),
    ],
)
def test_format_value_depends_on_scale(is_rate, value, sign, expected):
    assert format_value(is_rate, value, sign) == expected


@pytest.mark.parametrize(("low", "expected"), [(0.1, "10.0% to 90.0%"), (None, "")])
def test_format_interval_needs_lower_bound(low, expected):
    assert format_interval(True, low, 0.9) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("é\nb", "é\nb"), ("\x1b[2J\r", "\\x1b[2J\\r"), ("\u202e", "\\u202e"), ("\ud83d", "\\ud83d")],
    ids=["printable", "terminal_codes", "bidi_override", "lone_surrogate"],
)
def test_sanitize_text_escapes_control_characters(text, expected):
    assert sanitize_text(text) == expected


def test_sanitize_text_redacts_secret():
    SECRETS.add_secrets(SECRET)
    assert SECRET not in sanitize_text(f"key {SECRET}")


@pytest.mark.parametrize(
    ("length", "suffix"),
    [(3, ""), (4, "… (1 more character)"), (1003, "… (1,000 more characters)")],
)
def test_truncate_text_counts_omitted_characters(length, suffix):
    assert truncate_text("x" * length, 3) == f"xxx{suffix}"


def test_truncate_text_leaves_no_prefix_of_secret():
    SECRETS.add_secrets(SECRET)
    assert truncate_text(SECRET, 12) == "[secret]"


def test_get_spans_groups_digits_of_integer():
    assert get_spans(12345) == [Span("12,345")]


@pytest.mark.parametrize(
    ("is_rate", "low", "expected"), [(True, 0, Bar(0.5, 0, 1)), (True, None, ""), (False, 0, "")]
)
def test_make_bar_needs_rate_with_interval(is_rate, low, expected):
    assert make_bar(is_rate, 0.5, low, 1) == expected


@pytest.mark.parametrize(("keep_bars", "expected"), [(False, ["count"]), (True, ["count", "bar"])])
def test_drop_empty_columns_keeps_visible_columns(keep_bars, expected):
    table = Table(["count", "blank", "bar"], [[0, Span(""), Bar(0.5, 0, 1)]])
    assert table.drop_empty_columns(keep_bars=keep_bars).headers == expected


def test_drop_empty_columns_keeps_headers_of_table_without_rows():
    assert Table(["a", ""], []).drop_empty_columns().headers == ["a"]


@pytest.mark.parametrize(("max_count", "expected"), [(None, "a, b, c"), (2, "a, b and 1 more")])
def test_make_id_links_counts_omitted_ids(max_count, expected):
    assert get_cell_text(make_id_links(["a", "b", "c"], max_count, str)) == expected


def test_build_url_escapes_segments_and_omits_empty_parameters():
    assert build_url("run", "a/b", tag="x&y", check="", skip=None) == "/run/a%2Fb?tag=x%26y"


def test_build_case_url_has_id_in_query():
    assert build_case_url("r1", "mine", "c#1") == "/run/r1/mine/case?id=c%231"
