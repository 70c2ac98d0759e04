"""Retries, juries, and local models as judges."""

import pytest

from ubench_tasks import Request, UbenchError, open_target, run
from ubench_tasks.records import Message


def test_unparsable_verdict_is_retried_and_not_cached(judge_reply, skip_sanity_checks):
    verdict_texts = iter(["Well", "Perhaps", "yes"])
    score = judge_reply("meaning", lambda _: next(verdict_texts))
    assert score.value is True
    assert len(score.log) == 3

    cached_judge = open_target(lambda _: next(verdict_texts), app_version="1")
    verdict_texts = iter(["Well"] * 6)
    assert judge_reply("meaning", cached_judge).value is None
    verdict_texts = iter(["no"] * 6)
    assert judge_reply("meaning", cached_judge).value is False


@pytest.mark.parametrize(
    ("verdicts", "combine", "expected_value"),
    [
        ("yes no", "any", True),
        ("yes no", "majority", False),
        ("yes no", "all", False),
        ("yes nothing", "any", True),
        ("yes nothing", "all", None),
        ("yes no nothing", "majority", None),
    ],
)
def test_jury_combines_votes_and_errors(judge_reply, verdicts, combine, expected_value):
    judge_names = [f"python:judges:say_{verdict}" for verdict in verdicts.split()]
    score = judge_reply({"meaning": {"judges": judge_names, "combine": combine}})
    assert score.value is expected_value


def test_repeats_of_one_judge_vote_and_report_disagreement(write_benchmark, skip_sanity_checks):
    verdict_texts = iter(["yes", "no", "yes"])
    cases = [{"question": "q", "answer": "golden"}]
    write_benchmark(cases, checks=[{"criterion": {"text": "Polite", "repeats": 3}}])
    result = run("mine", str, judge=lambda _: next(verdict_texts))["mine"]
    assert result.verdict == "pass"
    assert len(result.disagreements) == 1


def test_judged_check_without_judge_is_rejected(judge_reply):
    with pytest.raises(UbenchError, match="needs a judge"):
        judge_reply("meaning")


@pytest.mark.slow
@pytest.mark.parametrize("is_packed", [True, False], ids=["packed", "batched"])
def test_local_judge_verdict_comes_from_logits(
    judge_reply, model_directory, is_packed, monkeypatch
):
    import torch
    from saved_models import make_byte_tokenizer
    from transformers import AutoModelForCausalLM

    from ubench_tasks.engine.model_support import ModelSupport

    if not is_packed:
        monkeypatch.setattr("ubench_tasks.engine.Engine.model_support", ModelSupport("batched"))
    questions = ["shared " * 30 + suffix for suffix in ("one", "two", "three")]
    requests = [
        Request((Message("user", question),), 9, choices=("1", "2")) for question in questions
    ]
    tokenizer = make_byte_tokenizer()
    reference_model = AutoModelForCausalLM.from_pretrained(model_directory)
    replies = dict(open_target(model_directory).generate(requests))
    for index, question in enumerate(questions):
        prompt_ids = tokenizer.encode(f"<user>{question}\n<assistant>")
        logits = reference_model(torch.tensor([prompt_ids])).logits
        expected = logits[0, -1, tokenizer.encode("12")].softmax(0).tolist()
        assert replies[index].choice_probabilities == pytest.approx(expected, abs=1e-4)
    assert 1 < judge_reply("fluency", str(model_directory)).grade < 5


@pytest.mark.model
def test_nli_judge_distinguishes_paraphrase_from_other_action(write_benchmark):
    replies_by_question = {"a": "Write a post for the blog.", "b": "Read a blog post."}
    cases = [{"question": question, "answer": "Write a blog post."} for question in "ab"]
    write_benchmark(cases, checks=["meaning"])
    result = run("mine", replies_by_question.get, judge="nli:facebook/bart-large-mnli")["mine"]
    assert [attempt.scores["meaning"].value for attempt in result.attempts] == [True, False]
