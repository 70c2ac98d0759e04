"""What a judge receives of a reply's tool calls, their results, and an application's object."""

import json

import pytest

from ubench_tasks import Reply, load
from ubench_tasks.benchmarks.scoring import score_replies
from ubench_tasks.checks.judge_provider import JudgeProvider
from ubench_tasks.records import Judgement, Message

CALL = {"name": "issue_refund", "arguments": {"order": 7}}
TOOL_ROUND = (Message("tool_call", json.dumps(CALL)), Message("tool", "card_declined"))
CHECK_ENTRIES = [
    {"criterion": "It helps."},
    {"sentences": "It helps."},
    {"judge": "Is {output} right?"},
    {"judge": "Does {output} answer {input}?"},
    *("outcome", "consistent", "fluency"),
]


class RecordingJudges(JudgeProvider):
    def __init__(self):
        self.prompts = []

    def request_judgements(self, judge_name, questions, repeat_index):
        self.prompts.extend(question.text for question in questions)
        return "judge", [Judgement(error="only recorded")] * len(questions)


@pytest.fixture(params=CHECK_ENTRIES, ids=str)
def get_judge_prompt(request, write_benchmark):
    write_benchmark([{"question": "Where is it?", "answer": "A refund"}], checks=[request.param])

    def get_judge_prompt(reply):
        benchmark = load("mine")
        recording_judges = RecordingJudges()
        score_replies(benchmark, benchmark.cases, [reply], recording_judges)
        return recording_judges.prompts[0]

    return get_judge_prompt


def test_judge_prompt_has_text_and_unanswered_call_once(get_judge_prompt):
    judge_prompt = get_judge_prompt(Reply("All is well.", tool_calls=(CALL,)))
    assert "All is well." in judge_prompt
    assert judge_prompt.count("issue_refund") == 1


def test_judge_prompt_has_tool_result(get_judge_prompt):
    transcript = (*TOOL_ROUND, Message("assistant", "All is well."))
    reply = Reply("All is well.", tool_calls=(CALL,), transcript=transcript)
    judge_prompt = get_judge_prompt(reply)
    assert judge_prompt.count("issue_refund") == 1
    assert "card_declined" in judge_prompt


def test_judge_prompt_has_only_answer_field(get_judge_prompt):
    reply_text = json.dumps({"answer": "All is well.", "sources": ["A passage."]})
    judge_prompt = get_judge_prompt(Reply(reply_text, is_structured=True))
    assert "All is well." in judge_prompt
    assert "A passage." not in judge_prompt
