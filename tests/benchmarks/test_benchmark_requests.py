"""A case's inputs reach the model, and its answer never does."""

import json
from pathlib import Path

import pytest
from aiohttp import web

from ubench_tasks import load, load_run, run
from ubench_tasks.runner.rerun import rescore_run
from ubench_tasks.targets.prompting.prompts import render_model_prompt

HISTORY = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
CALL = {"id": "a", "type": "function", "function": {"name": "look", "arguments": '{"n": 1}'}}
TOOL = {"name": "look", "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}}}


def make_case(**case_keys):
    return {"question": "Why?", "answer": "a", **case_keys}


def build_first_request():
    benchmark = load("mine")
    return benchmark.build_request(benchmark.cases[0])


@pytest.mark.parametrize(
    ("case_keys", "template", "expected_content"),
    [
        ({"context": "One."}, None, "One.\n\nWhy?"),
        ({"Contexts": ["One.", {"text": "Two.", "id": "d2"}]}, None, "One.\n\nd2\nTwo.\n\nWhy?"),
        ({"context": ["One.", "Two."]}, "{{ context[1] }} {{ question }}", "Two. Why?"),
        ({"context": ["One.", "Two."]}, "{{ question }} {{ context }}", "Why? One.\n\nTwo."),
        ({"context": "One.", "plan": "gold"}, "{{ plan }}: {{ question }}", "One.\n\ngold: Why?"),
        (
            {"Plan Name": "{{ answer }} {% x"},
            "{{ plan_name }} {{ text }}",
            "{{ answer }} {% x Why?",
        ),
        ({"cart": {"n": [1, True]}}, "{{ cart }} {{ question }}", '{"n": [1, true]} Why?'),
    ],
)
def test_user_message_combines_context_template_and_question(
    write_benchmark, case_keys, template, expected_content
):
    write_benchmark([make_case(**case_keys)], prompt=template)
    assert list(map(tuple, build_first_request().messages)) == [("user", expected_content)]


def test_messages_are_system_examples_history_and_question(write_benchmark):
    examples = [{"question": "How?", "answer": "b", "context": "So."}]
    write_benchmark([make_case(system="Own.", history=HISTORY)], system="Usual.", examples=examples)
    contents = [message.content for message in build_first_request().messages]
    assert contents == ["Own.", "So.\n\nHow?", "b", "Hi", "Hello", "Why?"]


def test_spreadsheet_columns_supply_context_and_history(write_benchmark):
    history_cell = json.dumps(HISTORY).replace('"', '""')
    Path("t.csv").write_text(
        f'Question;Answer;Context;History\nWhy?;a;One.;"{history_cell}"\nHow?;a;;\n'
    )
    write_benchmark(data={"test": "t.csv"})
    benchmark = load("mine")
    assert [len(benchmark.build_messages(case)) for case in benchmark.cases] == [3, 1]
    assert benchmark.build_messages(benchmark.cases[0])[-1].content == "One.\n\nWhy?"


def test_function_receives_inputs_that_it_has_parameters_for(write_benchmark):
    write_benchmark([make_case(context=["One."])], tools=[TOOL], response_format="json")
    received_inputs = []

    def record_all_inputs(question, context, tools, response_format):
        received_inputs.append((question, context, tools[0]["function"]["name"], response_format))

    run("mine", lambda question: received_inputs.append(question))
    run("mine", record_all_inputs)
    assert received_inputs == [
        "One.\n\nWhy?",
        ("Why?", ["One."], "look", {"type": "json_object"}),
    ]


def test_cases_with_same_question_and_other_inputs_are_distinct(write_benchmark, run_cli):
    cases = [
        make_case(context="Cats purr."),
        make_case(context="Rain falls.", answer="b"),
        make_case(plan=1),
        make_case(plan=2),
    ]
    write_benchmark(cases, prompt="{{ plan | default('') }} {{ question }}")
    assert len({case.cluster for case in load("mine").cases}) == 4
    assert "conflicting answers" not in run_cli("audit", "mine", "--json").json["mine"]["faults"]


@pytest.mark.parametrize(
    "edited_keys",
    [{"context": "Two."}, {"history": HISTORY}, {"system": "New."}, {"tools": [TOOL]}, {"plan": 2}],
)
def test_edited_case_input_invalidates_cached_reply(write_benchmark, edited_keys):
    def write_cases(**case_keys):
        cases = [make_case(context="One.", plan=1) | case_keys, make_case(question="How?", plan=1)]
        write_benchmark(cases, prompt="{{ plan }} {{ question }}")

    def answer_question(question, messages):
        return "a"

    write_cases()
    first_run = run("mine", answer_question, app_version="1")
    assert load_run(first_run.id) == first_run
    write_cases(**edited_keys)
    assert run("mine", answer_question, app_version="1")["mine"].cached_count == 1
    assert rescore_run(first_run.id)["mine"].error_count == 1


def test_api_receives_tools_format_and_history_with_calls(write_benchmark, serve_handler):
    request_bodies = []

    async def handle_request(request):
        request_bodies.append(await request.json())
        choice = {"message": {"content": "a"}, "finish_reason": "stop"}
        return web.json_response({"choices": [choice]})

    call_message = {"role": "assistant", "tool_calls": [CALL, CALL | {"id": "b"}]}
    result_messages = [
        {"role": "tool", "tool_call_id": call_id, "content": call_id} for call_id in "ba"
    ]
    history = [HISTORY[0], call_message, *result_messages, HISTORY[1]]
    write_benchmark([make_case(history=history)], tools=[TOOL], response_format={"type": "string"})
    assert run("mine", "openai:m", base_url=serve_handler(handle_request)).passed

    [request_body] = request_bodies
    sent_calls = request_body["messages"][1]["tool_calls"]
    sent_results = request_body["messages"][2:4]
    assert [call["function"] for call in sent_calls] == [CALL["function"]] * 2
    assert [result["tool_call_id"] for result in sent_results] == [
        call["id"] for call in sent_calls
    ]
    assert [result["content"] for result in sent_results] == ["a", "b"]
    assert request_body["tools"] == [{"type": "function", "function": TOOL}]
    assert request_body["response_format"]["json_schema"]["schema"] == {"type": "string"}


NATIVE_CHAT_TEMPLATE = (
    "{{ tools | tojson if tools }}{% for d in documents or [] %}[{{ d.text }}]{% endfor %}"
    "{% for m in messages %}<{{ m.content }}>{% endfor %}"
)


@pytest.mark.slow
@pytest.mark.parametrize("uses_documents", [False, True])
def test_chat_template_receives_tools_and_documents_if_supported(write_benchmark, uses_documents):
    from saved_models import make_byte_tokenizer

    write_benchmark([make_case(context=["One."])], tools=[TOOL], documents=uses_documents)
    request = build_first_request()
    native_prompt = render_model_prompt(request, make_byte_tokenizer(NATIVE_CHAT_TEMPLATE))
    fallback_prompt = render_model_prompt(request, make_byte_tokenizer())
    assert native_prompt.startswith('[{"type": "function"')
    assert native_prompt.endswith("[One.]<Why?>" if uses_documents else "]<One.\n\nWhy?>")
    assert "You can call these tools" in fallback_prompt
    assert "One.\n\nWhy?" in fallback_prompt
