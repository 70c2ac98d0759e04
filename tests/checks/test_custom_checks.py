"""Checks from a user's function or subclass, and checks in individual cases."""

import pytest

from ubench_tasks import UbenchError, run
from ubench_tasks.checks import CHECKS, Check
from ubench_tasks.checks.text import EqualsCheck
from ubench_tasks.records import Score

RULES_SOURCE = """
from ubench_tasks import check

@check
def matches_context(prompt, input, output, expected):
    return (prompt[0].role, input, expected) == ("system", "q", output), "why"

@check(numeric=True)
def count_characters(output):
    return len(output)

@check
def return_none(output):
    pass

@check
def raise_error(output):
    return 1 / 0

def lacks_decorator(output):
    return True
"""


@pytest.fixture(autouse=True)
def write_rules(project):
    (project / "rules.py").write_text(RULES_SOURCE)


def test_python_check_receives_context_parameters(score_reply):
    check_entry = {"python": "rules:matches_context"}
    assert score_reply(check_entry, "a", answer="a") is True
    assert score_reply(check_entry, "b", answer="a") is False


def test_numeric_python_check_measures_or_applies_bounds(score_reply):
    assert score_reply({"python": "rules:count_characters"}, "abc") == 3
    assert score_reply({"python": {"function": "rules:count_characters", "max": 2}}, "abc") is False


@pytest.mark.parametrize("function_name", ["return_none", "raise_error"])
def test_python_check_without_value_is_error(score_reply, function_name):
    assert score_reply({"python": f"rules:{function_name}"}, "a") is None


def test_python_check_rejects_undecorated_function(score_reply):
    with pytest.raises(UbenchError, match=r"yaml:\d+: decorate"):
        score_reply({"python": "rules:lacks_decorator"}, "a")


def test_subclass_of_built_in_check_is_stored_under_its_own_class_name():
    class StrictEquals(EqualsCheck):
        pass

    assert EqualsCheck(name="equals").build_definition() == {"kind": "Equals"}
    assert StrictEquals(name="strict").build_definition() == {"kind": "StrictEquals"}


class SuffixCount(Check):
    """Overrides each member that the documentation offers to a subclass."""

    suffix: str

    shorthand = "suffix"

    @property
    def numeric(self):
        return True

    def fault(self, case):
        return None if case.answer else "the case has no answer"

    def score_all(self, contexts):
        match_count = sum(context.output.endswith(self.suffix) for context in contexts)
        return [Score(match_count / len(contexts))] * len(contexts)


@pytest.fixture
def register_suffix_count(monkeypatch):
    monkeypatch.setitem(CHECKS._loaded_plugins, "suffix_count", SuffixCount)


def test_subclass_scores_numbers_in_one_batch(write_benchmark, register_suffix_count):
    cases = [{"question": question, "answer": "a"} for question in ("one!", "two")]
    write_benchmark(cases, checks=[{"suffix_count": "!"}])
    attempts = run("mine", str)["mine"].attempts
    assert [attempt.scores["suffix_count"].value for attempt in attempts] == [0.5, 0.5]


def test_subclass_rejects_invalid_case(write_benchmark, register_suffix_count):
    write_benchmark([{"question": "q"}], checks=[{"suffix_count": "!"}])
    with pytest.raises(UbenchError, match="jsonl:1: the case has no answer, which the check"):
        run("mine", str)


def test_case_checks_pass_only_if_all_entries_pass(write_benchmark):
    entries_by_case = [[{"contains": "a"}], [{"contains": "a"}, {"length": {"min": 2}}], []]
    cases = [
        {"question": f"q{case_index}", "checks": check_entries}
        for case_index, check_entries in enumerate(entries_by_case)
    ]
    write_benchmark(cases, checks=[])
    result = run("mine", lambda _: "a")["mine"]
    assert result.verdict == "fail"
    assert result.metrics["case_checks"].value == 0.5


def test_case_checks_reject_numeric_check_without_bounds(write_benchmark):
    write_benchmark([{"question": "q", "checks": "length"}])
    with pytest.raises(UbenchError, match=r"jsonl:1: .* needs `min` or `max`"):
        run("mine", str)
