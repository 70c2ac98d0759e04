"""Functions that return what a transformers pipeline gave them."""

import pytest

from ubench_tasks import run
from ubench_tasks.responses import read_response

QUESTION = "Say a or b"


@pytest.fixture
def text_pipeline(model_directory):
    from transformers import pipeline

    return pipeline(
        "text-generation", model=str(model_directory), max_new_tokens=4, do_sample=False
    )


@pytest.mark.slow
def test_echo_of_the_question_is_not_scored(write_benchmark, text_pipeline):
    write_benchmark([{"question": QUESTION}], checks=[{"contains": "a or b"}])
    result = run("mine", lambda question: text_pipeline(question))["mine"]
    [completion] = text_pipeline(QUESTION, return_full_text=False)
    assert result.attempts[0].reply.text == completion["generated_text"]
    assert result.verdict == "fail"


@pytest.mark.slow
def test_chat_output_is_read_by_its_last_message(text_pipeline):
    output = text_pipeline([{"role": "user", "content": QUESTION}])
    reply = read_response(output, question=QUESTION)
    assert reply.text == output[0]["generated_text"][-1]["content"]
    assert not reply.reports_tool_calls


@pytest.mark.slow
def test_echo_of_a_longer_prompt_is_an_error(text_pipeline):
    reply = read_response(text_pipeline(f"Task: {QUESTION}"), question=QUESTION)
    assert "return_full_text=False" in reply.error


@pytest.mark.parametrize(
    "output",
    [
        [{"label": "a", "score": 0.9}],
        {"sequence": "q0", "labels": ["a", "b"], "scores": [0.9, 0.1]},
        [{"summary_text": '{"label": "a"}'}],
    ],
    ids=["classification", "zero-shot", "summarization"],
)
def test_classification_and_summarization_outputs_are_read(write_benchmark, output):
    write_benchmark(["a"])
    assert run("mine", lambda _: output).passed
