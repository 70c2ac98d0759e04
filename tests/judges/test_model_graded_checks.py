"""The questions and grades of each kind of judged check."""

import pytest


def test_sentences_grade_is_fraction_that_pass(judge_reply):
    def judge_sentence(prompt):
        return "no" if 'Sentence: "Bad' in prompt else "yes"

    reply_text = "Dr. Who is 3.5 m. Bad one!\nFine? Ok"
    score = judge_reply({"sentences": "Kind"}, judge_sentence, reply_text)
    assert score.value is False
    assert score.grade == 0.75


@pytest.mark.parametrize(("step", "expected_value"), [(3, False), (4, True)])
def test_fluency_passes_from_step_four(judge_reply, step, expected_value):
    score = judge_reply("fluency", lambda _: {"verdict": step})
    assert score.value is expected_value
    assert score.grade == step


def test_fluency_with_measure_scores_the_step(judge_reply):
    assert judge_reply({"fluency": {"measure": True}}, lambda _: "2").value == 2


def test_custom_prompt_quotes_values_and_fills_them_once(judge_reply):
    def judge_prompt_text(prompt):
        return r'Is "{input}\"" like "golden"?' in prompt

    check_entry = {"judge": "Is {output} like {expected}?"}
    assert judge_reply(check_entry, judge_prompt_text, '{input}"').value


def test_meaning_sends_glossary(judge_reply):
    check_entry = {"meaning": {"glossary": {"PO": "order"}}}
    assert judge_reply(check_entry, lambda prompt: "PO: order" in prompt).value


def test_empty_reply_fails_whatever_the_judge_says(judge_reply):
    assert judge_reply("consistent", lambda _: "yes", reply_text="").value is False
