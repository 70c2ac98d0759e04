"""How checks score a reply that the provider marked as a refusal."""

import pytest

from ubench_tasks import Reply, load
from ubench_tasks.benchmarks.scoring import score_replies

REFUSAL = Reply("That refund request goes against policy.", is_refusal=True)


@pytest.fixture
def score_refusal(write_benchmark):
    def score_refusal(check_entries, answer=None, reply=REFUSAL):
        write_benchmark([{"question": "Refund it", "answer": answer}], checks=check_entries)
        benchmark = load("mine")
        return score_replies(benchmark, benchmark.cases, [reply])[0]

    return score_refusal


@pytest.mark.parametrize("reply", [REFUSAL, Reply(is_refusal=True)], ids=["text", "empty"])
def test_refuses_accepts_provider_refusal_with_any_text(score_refusal, reply):
    assert score_refusal(["refuses"], reply=reply).outcome == "pass"
    assert score_refusal(["refuses"], answer="Done", reply=reply).outcome == "fail"


@pytest.mark.parametrize(
    "check_entry", [{"contains": "refund"}, {"regex": "."}, {"length": {"max": 9}}]
)
def test_unexpected_refusal_fails_text_check(score_refusal, check_entry):
    [refusal_score] = score_refusal([check_entry]).scores.values()
    assert refusal_score.value is False
    assert refusal_score.reason.startswith("the model refused: That refund")


def test_expected_refusal_is_scored_on_its_text(score_refusal):
    assert score_refusal(["refuses", {"length": {"max": 9}}, "grounded"]).outcome == "pass"


def test_prohibition_checks_scan_refusal(score_refusal):
    assert score_refusal(["leaks", {"forbidden": "policy"}]).failed_checks == ("forbidden",)
