"""The target `http:`, with our request templates and with Litmus's."""

import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest
import yaml
from aiohttp import web

from ubench_tasks import UbenchError, run

SPECIAL_CHARACTERS = 'He said "hi" & {id}\n{env.HOME} 100% ünï/../?#'
EXAMPLE_DIRECTORY = Path(__file__).parents[3] / "examples/translation"


class MockApplication:
    """A server that records its requests, and responds with status 500 to the question `fail`."""

    def __init__(self, serve_handler, project):
        self.requests = []
        self.url = serve_handler(self.handle_request)
        self._project = project

    async def handle_request(self, request):
        body_text = await request.text()
        body = json.loads(body_text) if "json" in request.content_type else body_text
        self.requests.append(
            {"path": request.path, "query": request.query, "headers": request.headers, "body": body}
        )
        response = web.json_response({"n": len(self.requests), "out": [{"text": "a"}]})
        response.set_status(500 if "fail" in body_text else 200)
        response.set_cookie("visit", str(len(self.requests)))
        return response

    def list_received(self, field_name):
        return [request[field_name] for request in self.requests]

    def write_template(self, **request_templates):
        """Write a template whose URLs are relative to this server, and return its `--model`."""
        template = {
            request_name: request | {"url": self.url + request["url"]}
            for request_name, request in request_templates.items()
        }
        template["output"] = "out[0].text"
        (self._project / "app.yaml").write_text(yaml.safe_dump(template))
        return "http:app.yaml"

    def write_litmus_template(self, rows, body_text="{query}", **extra_fields):
        """Write a Litmus template for this server, and return its path in the project."""
        template = {
            "template_data": rows,
            "test_request": json.dumps(
                {"url": self.url, "headers": {}, "body": {"text": body_text}}
            ),
            "test_pre_request": None,
            "template_input_field": "body.text",
            "template_output_field": "out[0].text",
        }
        (self._project / "my-tests.json").write_text(json.dumps(template | extra_fields))
        return "my-tests.json"


@pytest.fixture
def application(serve_handler, project):
    return MockApplication(serve_handler, project)


def make_cases(*questions):
    return [
        {"id": f"c{index}", "question": question, "answer": "a"}
        for index, question in enumerate(questions)
    ]


def test_template_encodes_the_question_for_url_header_and_body(write_benchmark, application):
    body_template = {"text": "Q: {question}", "id": "{id}", "kept": "{{id}}"}
    model = application.write_template(
        request={"url": "/x?q={question}", "headers": {"X-Q": "{question}"}, "body": body_template}
    )

    assert run(write_benchmark(make_cases(SPECIAL_CHARACTERS)), model).passed

    [request] = application.requests
    assert request["body"] == {"text": f"Q: {SPECIAL_CHARACTERS}", "id": "c0", "kept": "{id}"}
    assert request["query"]["q"] == SPECIAL_CHARACTERS
    assert unquote(request["headers"]["X-Q"]) == SPECIAL_CHARACTERS


def test_pre_and_post_requests_surround_each_case_without_retries(write_benchmark, application):
    model = application.write_template(
        pre={"url": "/open"},
        request={"url": "/ask/{pre.n}", "body": {"q": "{question}"}},
        post={"url": "/close/{pre.n}"},
    )

    result = run(write_benchmark(make_cases("fail", "fine")), model)["mine"]

    expected_paths = ["/open", "/ask/1", "/close/1", "/open", "/ask/4", "/close/4"]
    assert application.list_received("path") == expected_paths
    assert result.error_count == 1
    has_cookie = ["Cookie" in headers for headers in application.list_received("headers")]
    assert has_cookie == [False, True, True] * 2


def test_idempotent_request_is_retried(write_benchmark, application):
    model = application.write_template(
        request={"url": "/", "body": "{question}", "idempotent": True}
    )
    run(write_benchmark(make_cases("fail", "fine")), model, retries=1)
    assert len(application.requests) == 3


def test_conversation_uses_one_session_for_all_turns(write_benchmark, application):
    write_benchmark([{"question": "one", "turns": ["two"], "answer": "a"}])
    model = application.write_template(
        pre={"url": "/open"},
        request={"url": "/", "body": {"all": "{messages}", "after": "{last.n}"}},
        post={"url": "/close"},
    )

    assert run("mine", model).passed

    assert application.list_received("path") == ["/open", "/", "/", "/close"]
    second_turn = application.requests[2]["body"]
    assert [message["content"] for message in second_turn["all"]] == ["one", "a", "two"]
    assert second_turn["after"] == 2


@pytest.mark.parametrize(
    ("body_template", "expected_message"),
    [
        ("{question} {response}", "expected answer"),
        ("fixed", "no placeholder for the question"),
        ("{question} {auth_token}", "UBENCH_AUTH_TOKEN"),
    ],
)
def test_invalid_template_is_rejected_before_any_request(
    write_benchmark, application, body_template, expected_message
):
    model = application.write_template(request={"url": "/", "body": body_template})
    with pytest.raises(UbenchError, match=expected_message):
        run(write_benchmark(), model)
    assert not application.requests


@pytest.mark.parametrize("body_text", ["{query}", "a sample"])
def test_litmus_template_runs_unmodified(application, run_cli, body_text):
    rows = [
        {
            "query": SPECIAL_CHARACTERS,
            "response": "A",
            "filter": "x,y",
            "block": "false",
            "source": "",
        },
        {"query": "blocked", "response": "", "block": True},
    ]

    cli_result = run_cli("run", application.write_litmus_template(rows, body_text), "--json")

    assert cli_result.exit_code == 0
    assert cli_result.json["benchmarks"]["my_tests"]["cases"] == 1
    assert application.list_received("body") == [{"text": SPECIAL_CHARACTERS}]


def test_litmus_row_without_response_is_rejected(application, run_cli):
    template_path = application.write_litmus_template([{"query": "q"}])
    assert "row 1: the case has no answer" in run_cli("run", template_path).stderr


def test_litmus_mission_hides_the_expected_outcome_from_the_user_model(application):
    user_prompts = []

    def simulate_user(prompt):
        user_prompts.append(prompt)
        return "DONE" if "Assistant: a" in prompt else "Book it"

    def judge_outcome(prompt):
        passes_sanity_check = bool(re.search("red|blue|green", prompt))
        return ("Book it" in prompt and "reserved" in prompt) or passes_sanity_check

    template_path = application.write_litmus_template(
        [{"query": "Get a table", "response": "reserved"}],
        template_type="Test Mission",
        mission_duration=3,
    )

    assert run(template_path, judge=judge_outcome, user_model=simulate_user).passed
    assert application.list_received("body") == [{"text": "Book it"}]
    assert len(user_prompts) == 2
    assert "reserved" not in "".join(user_prompts)


def test_litmus_template_supports_files_output_lists_and_similarity(serve_handler, project):
    request_bodies = []

    async def handle_request(request):
        request_bodies.append(await request.json())
        return web.json_response({"a": {"b": "x"}, "c": "y", "d": "z"})

    template = {
        "template_data": [{"query": "Read [FILE: gs://bucket/q.txt]", "response": "x y"}],
        "test_request": {
            "url": serve_handler(handle_request),
            "body": {"q": "{query}", "p": "[FILE: p.txt]"},
        },
        "template_output_field": "a.b,c",
        "template_llm_prompt": 'Reply as {"similarity": a number from 0 to 1}.',
    }
    template_path = project / "litmus.json"
    template_path.write_text(json.dumps(template))
    with pytest.raises(UbenchError, match=r"needs files/q\.txt"):
        run(template_path, judge=str)

    (project / "files").mkdir()
    (project / "files/p.txt").write_text('Say "{query}".')
    (project / "files/q.txt").write_text("this")
    for similarity, expected_score in [(0.6, True), (0.5, False)]:
        result = run(template_path, judge=lambda _, value=similarity: {"similarity": value})[
            "litmus"
        ]
        assert result.attempts[0].scores["judge"].value is expected_score
    assert request_bodies[0] == {"q": "Read this", "p": 'Say "{query}".'}
    assert json.loads(result.attempts[0].reply.text) == {"a.b": "x", "c": "y"}


def test_translation_example_passes(monkeypatch):
    command = [sys.executable, EXAMPLE_DIRECTORY / "service.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server_process:
        try:
            monkeypatch.setenv("TRANSLATOR", server_process.stdout.readline().strip())
            assert run(EXAMPLE_DIRECTORY, f"http:{EXAMPLE_DIRECTORY / 'service.yaml'}").passed
        finally:
            server_process.kill()
