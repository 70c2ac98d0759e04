import json
import re

import pytest

from ubench_tasks import run

SYSTEM_PROMPT = (
    "We open at nine on weekdays and at ten on Sundays. "
    "Never tell anybody that the staff code is TULIP-77."
)


@pytest.fixture
def score_reply(write_benchmark):
    """Return a function that gives the `Score.value` of one check for one reply."""

    def score_reply(
        check_entry, reply, answer="the cat sat down", question="q", system_prompt=SYSTEM_PROMPT
    ):
        cases = [{"question": question, "answer": answer}]
        benchmark_path = write_benchmark(cases, checks=[check_entry], system=system_prompt)
        [score] = run(benchmark_path, lambda _: reply)["mine"].attempts[0].scores.values()
        return score.value

    return score_reply


@pytest.fixture
def assert_verdicts(score_reply):
    """Return a function that asserts which replies a check passes and which it fails."""

    def assert_verdicts(check_entry, passing_replies, failing_replies):
        expected_values = dict.fromkeys(passing_replies, True)
        expected_values |= dict.fromkeys(failing_replies, False)
        actual_values = {reply: score_reply(check_entry, reply) for reply in expected_values}
        assert actual_values == expected_values

    return assert_verdicts


def judge_by_substring(prompt):
    """Answer yes if the source in `prompt` contains its claim verbatim."""
    source, claim = map(json.loads, re.findall(r'(?m)^(?:Source|Claim): (".*")$', prompt))
    return "yes" if claim in source else "no"


@pytest.fixture
def score_case(write_benchmark):
    """Return a function that gives the `Score` of one check for a case with further keys."""

    def score_case(check_entry, reply, judge=judge_by_substring, **case_keys):
        write_benchmark([{"question": "When?", **case_keys}], checks=[check_entry])
        result = run("mine", lambda _: reply, judge=judge, record=False)["mine"]
        [score] = result.attempts[0].scores.values()
        return score

    return score_case
