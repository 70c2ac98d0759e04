"""Extraction in the label and number checks: options, stored scores and shared readings."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ubench_tasks import load, run
from ubench_tasks.benchmarks.scoring import score_replies
from ubench_tasks.curation.mutation import run_mutation_test
from ubench_tasks.records import Reply

TEAMS = ["billing", "shipping", "not billing"]
TEAM_CASES = [{"question": f"About {team}", "answer": team} for team in TEAMS]


@pytest.mark.parametrize(
    ("check_entry", "answer", "reply", "expected_value"),
    [
        ({"label": {"strict": True}}, "billing", "Billing.", True),
        ({"label": {"strict": True}}, "(B)", "(B)", True),
        ({"label": {"strict": True}}, "billing", "Answer: billing", False),
        ({"label": {"strict": True}}, "billing", "**billing**", False),
        ({"label": {"strict": True}}, "billing", '{"label": "billing"}', False),
        ({"label": {"pattern": r"=> (\w+)"}}, "billing", "=> shipping\n=> Billing", True),
        ({"label": {"pattern": r"=> (\w+)"}}, "billing", "billing", False),
        ({"label": {"pattern": r"a=(\w+)|b=(\w+)"}}, "billing", "b=billing", True),
        ({"label": {"pattern": "(?s).+"}}, "billing", "**Label:** billing", True),
        ({"label": {"pattern": "(?s).+"}}, "billing", "Team: billing", False),
        ("label", True, "It holds. So the answer is True.", True),
        ("label", 1000, "Five boxes of 200. The answer is 1,000.", True),
        ("label", "billing", '{"category": "sales"} {"category": "billing"}', False),
        ("exact", "billing", "Team: billing", True),
        ({"number": {"strict": True}}, 1000, "1,000", True),
        ({"number": {"strict": True}}, 1000, "It is 1000", False),
        ({"number": {"pattern": r"(\d+) eggs"}}, 9, "9 eggs make $18", True),
        ("number", 0.25, "25%", False),
        ({"number": {"percent": True}}, 0.25, "It is 25 percent.", True),
        ({"number": {"percent": True}}, "25%", "0.25", True),
        ({"number": {"percent": True}}, 0.25, "25", False),
        ({"number": {"percent": True}}, "25%", "2500%", False),
        ({"number": {"percent": True, "tolerance": 0.005}}, 0.25, "25.4%", True),
        ({"number": {"percent": True, "tolerance": 0.005}}, 0.25, "26%", False),
        ({"number": {"scale": "million"}}, 420, "$420 million", True),
        ({"number": {"scale": "million"}}, 420, "$0.42 billion", True),
        ({"number": {"scale": "million"}}, 420, "420", True),
        ({"number": {"scale": "million"}}, 420, "$420,000,000", True),
        ({"number": {"scale": "million"}}, "420 million", "420", True),
        ({"number": {"scale": "million"}}, 420, "$420 billion", False),
        ({"number": {"scale": "million"}}, 420000, "$420 thousand", False),
        ("number", "48 + 24 = 72 in 2 months\n#### 72", "72", True),
    ],
)
def test_check_returns_known_value(score_reply, check_entry, answer, reply, expected_value):
    assert score_reply(check_entry, reply, answer) is expected_value


@pytest.mark.parametrize(
    ("check_name", "answer", "reply", "expected_text"),
    [
        ("label", "billing", "Team: Billing", "billing"),
        ("label", "billing", "Answer: sales", "sales"),
        ("label", "billing", "billing or sales", ""),
        ("label", {"label": "billing"}, '{"label": "sales"}', "sales"),
        ("number", 18, "She makes **$18** for 9 eggs.", "$18"),
        ("number", 18, "17 or 18", ""),
    ],
)
def test_score_has_extracted_answer(write_benchmark, check_name, answer, reply, expected_text):
    benchmark = load(write_benchmark([{"question": "q", "answer": answer}], checks=[check_name]))
    [attempt] = score_replies(benchmark, benchmark.cases, [Reply(reply)])
    assert attempt.scores[check_name].extracted == expected_text


def test_extraction_does_not_depend_on_expected_label(write_benchmark):
    benchmark = load(write_benchmark(TEAM_CASES, checks=["label"]))
    fragments = [
        *TEAMS,
        "or",
        "not",
        ",",
        ".",
        "\n",
        "**",
        "Answer:",
        "It is",
        "No, wait,",
        "sales",
    ]

    @settings(max_examples=150, derandomize=True, deadline=None)
    @given(st.lists(st.sampled_from(fragments), min_size=1, max_size=7).map(" ".join))
    def assert_same_extraction(reply_text):
        attempts = score_replies(benchmark, benchmark.cases, [Reply(reply_text)] * len(TEAMS))
        assert len({attempt.scores["label"].extracted for attempt in attempts}) == 1

    assert_same_extraction()


def test_all_label_readers_extract_the_same_label(write_benchmark):
    checks = ["label", "macro_f1", {"false_alarm": "shipping"}, "padding", "consistency"]
    write_benchmark(TEAM_CASES[:2], checks=checks, repeats=2)

    def reply_in_prose(question):
        team = "billing" if "billing" in question else "shipping"
        return f"The message has {len(question)} characters.\n\nAnswer: {team}"

    result = run("mine", reply_in_prose)["mine"]
    assert [metric.value for metric in result.metrics.values()] == [1, 1, 0, 1, 1]
    assert result.confusion == {"billing": {"billing": 2}, "shipping": {"shipping": 2}}


def test_label_options_reach_checks_without_their_own(write_benchmark):
    lenient_check = {"label": {"name": "lenient", "strict": False}}
    checks = [{"recall": "billing"}, {"label": {"strict": True}}, lenient_check, "typos"]
    benchmark = load(write_benchmark(TEAM_CASES, checks=checks))
    strictness = [check.build_definition().get("strict") for check in benchmark.checks]
    assert strictness == [True, True, None, True]


def test_default_options_are_not_in_definition(write_benchmark):
    checks = ["label", "number", {"number": {"name": "scaled", "scale": "million"}}]
    benchmark = load(write_benchmark([{"question": "q", "answer": 5}], checks=checks))
    assert [check.build_definition() for check in benchmark.checks] == [
        {"kind": "Label"},
        {"kind": "Number"},
        {"kind": "Number", "scale": "million"},
    ]


@pytest.mark.parametrize("reply", ["billing", "Team: billing", '{"label": "billing"}'])
def test_label_column_accepts_text_and_json(write_benchmark, reply):
    benchmark_path = write_benchmark([{"question": "q", "label": "billing"}], checks=["label"])
    result = run(benchmark_path, lambda _: reply)["mine"]
    assert result.attempts[0].case.answer == {"label": "billing"}
    assert result.confusion == {"billing": {"billing": 1}}


@pytest.mark.parametrize(
    ("check_name", "answers"), [("label", TEAMS), ("label", "ABC"), ("number", [3, 14, 15])]
)
def test_hedging_mutants_are_killed(write_benchmark, check_name, answers):
    cases = [{"question": f"q{answer}?", "answer": answer} for answer in answers]
    benchmark_path = write_benchmark(cases, checks=[check_name], gates={check_name: 0.6})
    report = run_mutation_test(load(benchmark_path))
    assert "the answer or another" in report.killed
    assert report.findings == {}
