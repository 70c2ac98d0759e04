"""`ubench export --native` reproduces a benchmark with only lm-eval's and Unitxt's own classes."""

import json
from pathlib import Path

import pytest
import unitxt
from lm_eval import simple_evaluate
from lm_eval.api.model import LM
from lm_eval.tasks import TaskManager

import ubench_tasks.unitxt
from ubench_tasks import load, run
from ubench_tasks.records.chat import to_openai_messages

REPLY_TEMPLATES = [
    "{}",
    "```json\n{}\n```",
    "Here: {} Bye.",
    '{} {{"label": "refill"}}',
    "{:.30}",
    '{{"label": "other", "prescription": "a", "prescription": "a"}}',
    '{{"label": "other", "prescription": "a", "prescription": "b"}}',
    "emergency",
    "",
]


class LookupBackend(LM):
    """Answers from `replies_by_question`, and records the messages of each prompt."""

    tokenizer_name = "scripted"
    loglikelihood = loglikelihood_rolling = None

    def __init__(self, replies_by_question):
        super().__init__()
        self.replies_by_question = replies_by_question
        self.prompts = []

    def apply_chat_template(self, chat_history, add_generation_prompt=True):
        return json.dumps(chat_history)

    def generate_until(self, requests):
        self.prompts = [json.loads(request.args[0]) for request in requests]
        return [self.replies_by_question[prompt[-1]["content"]] for prompt in self.prompts]


def build_varied_replies(cases):
    """Return a reply to each of `cases` in varying forms; every third has the previous answer."""
    replies_by_question = {}
    for case_index, case in enumerate(cases):
        answer_index = case_index - 1 if case_index % 3 == 0 else case_index
        reply_template = REPLY_TEMPLATES[case_index % len(REPLY_TEMPLATES)]
        answer_json = json.dumps(cases[answer_index].answer)
        replies_by_question[case.question] = reply_template.format(answer_json)
    return replies_by_question


@pytest.mark.slow
def test_native_export_gives_the_same_prompts_and_label_score(run_cli):
    assert "not exported: placeholders, exact" in run_cli("export", "emergency", "--native").stdout
    assert not any("ubench_" in path.read_text() for path in Path("native").rglob("*.*"))
    benchmark = load("emergency")
    expected_prompts = [
        to_openai_messages(benchmark.build_messages(case)) for case in benchmark.cases
    ]
    replies_by_question = build_varied_replies(benchmark.cases)
    expected_score = run("emergency", replies_by_question.get)["emergency"].metrics["label"].value
    assert 0.1 < expected_score < 0.5

    backend = LookupBackend(replies_by_question)
    task_manager = TaskManager(include_path="native/tasks", include_defaults=False)
    lm_eval_output = simple_evaluate(
        backend, tasks=["native_emergency"], task_manager=task_manager, apply_chat_template=True
    )
    assert backend.prompts == expected_prompts
    lm_eval_score = lm_eval_output["results"]["native_emergency"]["exact_match,label"]
    assert lm_eval_score == pytest.approx(expected_score)

    ubench_tasks.unitxt.register("native/cards")
    dataset = unitxt.load_dataset(
        card="cards.native.emergency", split="test", format="formats.chat_api"
    )
    assert [row["source"] for row in dataset] == expected_prompts
    unitxt_scores = unitxt.evaluate(list(replies_by_question.values()), dataset).global_scores
    assert unitxt_scores["label"] == pytest.approx(expected_score)


def test_native_export_accepts_strict_label(write_benchmark, run_cli):
    write_benchmark(
        [{"question": "Team?", "answer": "sales"}], checks=[{"label": {"strict": True}}]
    )
    assert "label is exported" in run_cli("export", "mine", "--native").stdout
