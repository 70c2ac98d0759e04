"""Tests of the formatting of counts."""

import pytest

from ubench_tasks.formatting import format_count


@pytest.mark.parametrize(
    ("case_count", "expected_text"), [(0, "0 cases"), (1, "1 case"), (2, "2 cases")]
)
def test_format_count_uses_singular_only_for_one(case_count, expected_text):
    assert format_count(case_count, "case") == expected_text


def test_format_count_uses_irregular_plural():
    assert format_count(2, "reply", "replies") == "2 replies"
