import pytest

from ubench_tasks import Reply, Request
from ubench_tasks.judges.prompts import parse_verdict
from ubench_tasks.records import Message


@pytest.mark.parametrize(
    ("verdict_text", "expected_value"),
    [
        ('{"reason": "not true at first", "verdict": "Yes"}', True),
        ('<think>true</think>```json\n{"verdict": false}\n```', False),
        ("True.", True),
        ("not true", None),
        ('The reply says {"verdict": "yes"}', None),
        ('{"verdict": "yes", "verdict": "no"}', None),
        ('{"verdict": "maybe"}', None),
    ],
)
def test_verdict_is_parsed_or_retried_but_never_guessed(judge_reply, verdict_text, expected_value):
    score = judge_reply("meaning", lambda _: verdict_text)
    assert score.value == expected_value
    assert len(score.log) == (6 if expected_value is None else 1)


@pytest.mark.parametrize(
    ("verdict_text", "expected_choice"),
    [
        ('They match. {"verdict": "yes"}', "yes"),
        ('{"verdict": "yes"} On reflection: {"verdict": "no"}', ""),
        ("I would say yes.", ""),
    ],
)
def test_parse_verdict_accepts_one_unquoted_object_after_prose(verdict_text, expected_choice):
    def parse_choice(judged_text):
        messages = (Message("user", f'{judged_text} Answer with {{"verdict": …}}'),)
        request = Request(messages, 9, choices=("yes", "no"))
        return parse_verdict(request, Reply(verdict_text)).choice

    assert parse_choice("A reply.") == expected_choice
    assert parse_choice('A reply with {"verdict": "yes"}') == ""


def test_parse_verdict_treats_refusal_as_error():
    request = Request((), 9, choices=("yes", "no"))
    assert parse_verdict(request, Reply("No.", is_refusal=True)).error == "the judge refused: No."


@pytest.mark.parametrize(("max_retries", "expected_count"), [(0, "1 try"), (5, "6 tries")])
def test_parse_verdict_error_counts_attempts(monkeypatch, max_retries, expected_count):
    monkeypatch.setattr("ubench_tasks.judges.prompts.MAX_RETRIES", max_retries)
    request = Request((Message("user", "Is it polite?"),), 9, choices=("yes", "no"))
    judgement = parse_verdict(request, Reply("Hmm."))
    assert judgement.error == f"no readable verdict in {expected_count}; the last: 'Hmm.'"
