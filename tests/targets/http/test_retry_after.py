import pytest
from hypothesis import given
from hypothesis import strategies as st

from ubench_tasks.targets.http.retry_after import parse_retry_after


@pytest.mark.parametrize(
    ("headers", "response_text", "expected_seconds"),
    [
        ({"Retry-After-Ms": "1500", "Retry-After": "9"}, "", 1.5),
        ({}, '{"retryDelay": "34.5s"}', 34.5),
        ({}, "Please try again in 1m2.5s.", 62.5),
        ({"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "120ms"}, "", 0.12),
        ({"x-ratelimit-remaining-requests": "5", "x-ratelimit-reset-requests": "6m0s"}, "", 0),
    ],
)
def test_parse_retry_after_reads_each_provider_format(headers, response_text, expected_seconds):
    assert parse_retry_after(headers, response_text) == pytest.approx(expected_seconds)


@given(st.text() | st.floats().map(str), st.text())
def test_parse_retry_after_is_never_negative(header_value, response_text):
    assert parse_retry_after({"retry-after": header_value}, response_text) >= 0
