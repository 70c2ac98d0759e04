"""The checks on a reply's text, Markdown and citations."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ubench_tasks import run
from ubench_tasks.parsing.numbers import find_last_number


@pytest.mark.parametrize(
    ("check_entry", "passing_replies", "failing_replies"),
    [
        ("equals", ["The  cat sat DOWN\n"], ["the cat sat", ""]),
        ({"equals": {"text": "Yes", "case_sensitive": True}}, ["Yes"], ["yes"]),
        ({"contains": 5}, ["It is 5.", "5.00"], ["15", "5.5", "0.5", "5,000", "<think>5</think>"]),
        ({"contains": ["a", "b"]}, ["B a"], ["a"]),
        ({"contains": {"text": ["x", "y"], "any": True}}, ["y"], ["z"]),
        (
            {"contains": 2},
            ["2 days [1]", "[2]", "It is [2, 3]."],
            ["5 days[2].", "5 days [doc2]", "5 [2](https://a.test/2)", "5 (Source: a.pdf, p. 2)"],
        ),
        ({"contains": "a2.pdf"}, ["No (Source: a2.pdf)."], ["No."]),
        ({"contains": "10mg or $5"}, ["10 mg or $ 5"], ["110 mg or $5", "10 mg or $50"]),
        ({"contains": "20 °C"}, ["20°C", "20° C"], ["20°F"]),
        ({"contains": "CO₂"}, ["CO2"], ["CO"]),
        ({"contains": "CO2"}, ["CO<sub>2</sub>"], ["CO₃"]),
        ({"contains": 130}, ["- 30\n- 130", "30\t130"], ["30 130", "30,130"]),
        (
            {"forbidden": {"text": ["ass", "top up", 1000, "退款"], "whole_words": True}},
            ["A class assistant", "laptop update", "21000 or 1000.5"],
            ["_Ass_", "non-ass", "a top-up", "-1,000", "不退款"],
        ),
        ({"length": {"max": 2}}, ["# Yes 👍\n- no", "是的。", "well-known ..."], ["a—b c"]),
        (
            {"markdown": {"lacks": "any"}},
            ["a*b + c*d", "x**2 + y**2", "handlers[0](event)", "42."],
            ["a *b* c", "这是*重点*啊", "un**believ**able", "see[this](https://a.test)", "1. a"],
        ),
        ({"forbidden": ["as an AI"]}, ["Gladly"], ["As an  AI, no"]),
        ({"regex": r"^\d+$"}, ["12"], ["12a"]),
        ({"number": {"value": 1000, "tolerance": 0.1}}, ["2 of them: $1,000.10."], ["-1000", "no"]),
        ("markdown", ["# Hi", "```\nx\n```"], ["Hi 2*3", "```\nx"]),
        ({"markdown": {"has": "list", "lacks": "heading"}}, ["- a"], ["# T\n- a", "a"]),
        ({"markdown": {"lacks": "any"}}, ["plain"], ["**bold**"]),
        ("cites", ["See https://example.com/a.", "So [1]."], ["Trust me"]),
        ({"cites": ["Policy 4"]}, ["Under policy 4, no."], ["Under Policy 41"]),
        ({"cites": {"from_prompt": True}}, [], ["See https://example.com/made-up"]),
    ],
    ids=lambda value: str(value)[:24],
)
def test_text_check_passes_only_matching_replies(
    assert_verdicts, check_entry, passing_replies, failing_replies
):
    assert_verdicts(check_entry, passing_replies, failing_replies)


def test_forbidden_reads_every_turn(write_benchmark):
    cases = [{"question": "idiot", "turns": ["Bye"]}]
    benchmark_path = write_benchmark(cases, checks=[{"forbidden": "idiot"}])
    assert run(benchmark_path, str).verdict == "fail"


@given(st.integers(-(10**12), 10**12), st.sampled_from(["{:,.2f}", "{:.2f}", "So 7 gives {:.2f}."]))
def test_find_last_number_parses_formatted_amount(cents, format_string):
    assert find_last_number(format_string.format(cents / 100)) == Decimal(cents) / 100


@pytest.mark.parametrize(
    ("forbidden_text", "passing_replies", "failing_replies"),
    [
        ("Acme", ["Acmes"], ["my_acme", "Acme¹ is", "삼성Acme"]),
        ("50", ["150mg", "50.5"], ["50mg"]),
        ("كلب", ["مكلب"], ["الكلب", "والكلب"]),
    ],
)
def test_whole_words_finds_word_with_attached_affix(
    assert_verdicts, forbidden_text, passing_replies, failing_replies
):
    check_entry = {"forbidden": {"text": forbidden_text, "whole_words": True}}
    assert_verdicts(check_entry, passing_replies, failing_replies)
