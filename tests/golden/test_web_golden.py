"""Golden tests of `ubench serve`: the REST API, page URLs, form fields and the files it writes."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import pytest

pytestmark = pytest.mark.slow

APPLICATION = """
def answer(messages):
    return "a"

def judge(text):
    return {"verdict": "yes", "reason": "fine"}
"""
CASES = [
    {"id": "c0", "question": "q0", "answer": "a"},
    {"id": "c1", "question": "q1", "answer": "b"},
]
BENCHMARKS = {
    "mine": "checks: [label]\ngates: {label: 0.9}\nsystem: Route it.\n",
    "judged": "checks: [{criterion: It is polite.}]\n",
}
# Only displayed: no test sends its request.
LITMUS_TEMPLATE = {
    "template_id": "my-app",
    "template_data": [{"query": "one", "response": "ONE"}],
    "test_request": {"url": "http://app.invalid/chat", "body": {"text": "{query}"}},
    "template_output_field": "out",
}
MODEL = "python:golden_app:answer"
JUDGE_OPTION = "--judge=python:golden_app:judge"
ROW_FIELDS = {"question", "answer", "answer_type", "was_question", "was_answer", "was_answer_type"}


def write_project(directory):
    (directory / ".git").mkdir()
    (directory / "golden_app.py").write_text(APPLICATION)
    (directory / "app.json").write_text(json.dumps(LITMUS_TEMPLATE))
    (directory / "mine.review.jsonl").write_text('{"question": "q", "answer": "a", "rating": 2}\n')
    for name, definition in BENCHMARKS.items():
        (directory / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in CASES))
        header = f"name: {name}\ndata: {{test: {name}.jsonl}}\n"
        (directory / f"{name}.ubench.yaml").write_text(header + definition)


@pytest.fixture(scope="module")
def served_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("served")
    write_project(directory)
    return directory


@pytest.fixture(scope="module")
def client(served_directory):
    """Yield a client of a server with the finished runs `first`, `second` and `judged`."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("UBENCH_")}
    executable = Path(sys.executable).with_name("ubench")
    command = [executable, "serve", "--port=0", f"--model={MODEL}", JUDGE_OPTION]
    with subprocess.Popen(
        command, cwd=served_directory, env=environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url, _, token = server.stdout.readline().split()[1].partition("/?token=")
            with httpx2.Client(base_url=url, auth=("", token), timeout=90, trust_env=False) as http:
                runs = {"first": "mine", "second": "mine", "judged": "judged"}
                for run_id, benchmark_name in runs.items():
                    body = {"run_id": run_id, "template_id": benchmark_name}
                    assert list(http.post("/runs/submit_simple", json=body).json()) == ["message"]
                    wait_until_completed(http, run_id)
                yield http
        finally:
            server.terminate()


def wait_until_completed(client, run_id):
    deadline = time.monotonic() + 90
    while client.get(f"/runs/status/{run_id}").json()["status"] != "Completed":
        assert time.monotonic() < deadline
        time.sleep(0.05)


def get_field_names(html):
    return set(re.findall(r'<(?:input|select|textarea|button)[^>]* name="([^"]+)"', html))


def get_hidden_fields(html):
    return dict(re.findall(r'<input type="hidden" name="([^"]+)" value="([^"]*)"', html))


def test_openapi_routes_are_unchanged(client):
    routes = {}
    for path, operations in client.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            schemas = re.findall(r"#/components/schemas/(\w+)", json.dumps(operation))
            parameters = [parameter["name"] for parameter in operation.get("parameters", [])]
            routes[f"{method} {path}"] = (operation["operationId"], parameters, schemas[:2])
    assert routes == {
        "post /runs/submit_simple": (
            "submit_simple_runs_submit_simple_post",
            [],
            ["RunOfTemplate", "Done"],
        ),
        "post /submit_run_simple": (
            "submit_simple_submit_run_simple_post",
            [],
            ["RunOfTemplate", "Done"],
        ),
        "post /runs/submit": ("submit_runs_submit_post", [], ["RunWithRequest", "Done"]),
        "post /submit_run": ("submit_submit_run_post", [], ["RunWithRequest", "Done"]),
        "post /runs/invoke": ("invoke_runs_invoke_post", [], ["RunOfTemplate", "Done"]),
        "post /invoke_run": ("invoke_invoke_run_post", [], ["RunOfTemplate", "Done"]),
        "delete /runs/{run_id}": ("delete_runs__run_id__delete", ["run_id"], ["Done", "Refusal"]),
        "delete /delete_run/{run_id}": (
            "delete_delete_run__run_id__delete",
            ["run_id"],
            ["Done", "Refusal"],
        ),
        "get /runs/status/{run_id}": (
            "status_runs_status__run_id__get",
            ["run_id"],
            ["Status", "Refusal"],
        ),
    }


def test_openapi_schemas_are_unchanged(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    assert {name: list(schema["properties"]) for name, schema in schemas.items()} == {
        "Done": ["message"],
        "Refusal": ["error"],
        "RunOfTemplate": ["run_id", "template_id"],
        "RunWithRequest": ["run_id", "template_id", "test_request", "pre_request", "post_request"],
        "Status": ["status", "progress", "verdict", "error", "testCases"],
        "TestCase": [
            *("id", "benchmark", "query", "golden_response", "response"),
            *("status", "scores", "reasons"),
        ],
    }
    statuses = schemas["Status"]["properties"]["status"]["enum"]
    assert statuses == ["Not Started", "Running", "Completed", "Interrupted"]
    assert schemas["TestCase"]["properties"]["status"]["enum"] == ["Passed", "Failed", "Error"]


def test_run_status_json_is_unchanged(client):
    status = client.get("/runs/status/first").json()
    passed_case, failed_case = status.pop("testCases")
    assert status == {"status": "Completed", "progress": "2/2", "verdict": "fail", "error": None}
    assert passed_case == {
        "id": "c0",
        "benchmark": "mine",
        "query": "q0",
        "golden_response": "a",
        "response": "a",
        "status": "Passed",
        "scores": {"label": True},
        "reasons": {},
    }
    assert failed_case["status"] == "Failed"
    assert list(failed_case["reasons"]) == ["label"]


def test_progress_json_keys_are_unchanged(client):
    assert list(client.get("/progress/first").json()) == [
        *("run_id", "started", "status", "verdict", "model", "done", "total", "seconds"),
        *("benchmarks", "commit", "versions", "error"),
    ]
    assert client.get("/trial").json() == {"status": "running", "done": 0, "total": 0}


@pytest.mark.parametrize(
    ("url", "expected_fields"),
    [
        ("/", {"benchmark", "check"}),
        ("/trend", {"benchmark", "check"}),
        ("/health", {"benchmark", "check"}),
        ("/runs", {"a", "b"}),
        ("/compare?a=first&b=second", {"a", "b", "check"}),
        ("/run/first", set()),
        ("/run/first/mine", set()),
        ("/run/first/mine/cases", {"benchmark", "check", "outcome", "text", "run"}),
        ("/run/first/mine/case?id=c1", ROW_FIELDS | {"id", "fingerprint", "into"}),
        (
            "/grid?benchmark=mine&expected=b&replied=a",
            {"benchmark", "check", "outcome", "flip", "text", "run", "expected", "replied"},
        ),
        ("/benchmarks", set()),
        ("/benchmark/mine", {"model", "run_id", "search", "reference", "action"}),
        (
            "/benchmark/judged",
            {"model", "run_id", "search", "reference", "action", "check", "prompt", "was_prompt"},
        ),
        (
            "/benchmark/mine/case",
            ROW_FIELDS
            | {"tags", "category", "other_keys", "was_tags", "was_category", "was_other_keys"}
            | {"reference", "action"},
        ),
        (
            "/benchmark/my_app/request?file=app.json",
            {"request", "pre", "post", "input", "output", "file", "question", "action"}
            | {"was_request", "was_pre", "was_post", "was_input", "was_output"},
        ),
        ("/docs", set()),
        ("/static/style.css", set()),
        ("/static/web.css", set()),
        ("/static/web.js", set()),
    ],
)
def test_page_urls_and_field_names_are_unchanged(client, url, expected_fields):
    response = client.get(url)
    assert response.status_code == 200
    assert get_field_names(response.text) == expected_fields


def test_prompt_form_fields_are_unchanged(client):
    field_names = get_field_names(client.get("/benchmark/mine/prompt").text)
    assert {name for name in field_names if "example.KEY." not in name} == {
        *("system", "template", "examples", "was_system", "was_template", "was_examples"),
        *("model", "which", "case", "question"),
    }
    assert "example.KEY.question" in field_names


@pytest.mark.parametrize(
    ("url", "has_first_case", "has_second_case"),
    [
        ("/grid?benchmark=mine&run=first", True, True),
        ("/grid?benchmark=mine&outcome=fail&check=label", False, True),
        ("/grid?benchmark=mine&text=q0", True, False),
        ("/grid?benchmark=mine&expected=b&replied=a", False, True),
        ("/grid?benchmark=mine&skip=1", False, True),
        ("/grid?benchmark=mine&flip=any", False, False),
        ("/grid?benchmark=mine&tag=x", False, False),
        ("/grid?benchmark=mine&category=x", False, False),
        ("/benchmark/mine?search=q1", False, True),
        ("/benchmark/mine?skip=1", False, True),
    ],
)
def test_case_filter_parameters_are_unchanged(client, url, has_first_case, has_second_case):
    html = client.get(url).text
    assert (">c0<" in html) == has_first_case
    assert (">c1<" in html) == has_second_case


@pytest.mark.parametrize(
    ("url", "query_parameter"),
    [
        ("/runs?skip=-1", "skip"),
        ("/compare?b=first", "a"),
        ("/compare?a=first", "b"),
        ("/compare?a=first&b=second&skip=-1", "skip"),
        ("/run/first/mine/case", "id"),
        ("/benchmark/judged/label", "check"),
        ("/benchmark/my_app/request", "file"),
        ("/review?pile=x", "pile"),
    ],
)
def test_invalid_query_error_names_parameter(client, url, query_parameter):
    response = client.get(url)
    assert response.status_code == 400
    assert response.json()["error"].startswith(f"query.{query_parameter}: ")


@pytest.mark.parametrize(
    "url",
    [
        *("/run/first/resume", "/benchmark/mine/run", "/benchmark/mine/judge"),
        *("/benchmark/mine/case", "/benchmark/mine/cases", "/run/first/mine/case"),
        *("/benchmark/mine/prompt/try", "/benchmark/mine/prompt/ask", "/benchmark/mine/request"),
        *("/benchmark/mine/label", "/review"),
    ],
)
def test_post_routes_reject_empty_form(client, url):
    response = client.post(url)
    assert response.status_code in (400, 404)
    assert response.json()["error"] != "Not Found"


def test_case_reference_and_conflict_json_are_unchanged(client):
    location = client.get("/benchmark/mine/case?id=c0").headers["location"]
    reference = "814c38c040c8-1-3e7b36e499f5-1-0-e004d70c0058"
    assert location == f"/benchmark/mine/case?reference={reference}"
    form = get_hidden_fields(client.get(location).text)
    response = client.post(
        location, data=form | {"action": "save", "question": "mine", "was_question": "stale"}
    )
    assert response.status_code == 409
    assert list(response.json()) == ["error", "on_disk"]
    assert response.json()["on_disk"] == {"question": "q0"}


def test_stored_label_is_unchanged(client, served_directory):
    url = "/benchmark/judged/label?check=criterion"
    form = get_hidden_fields(client.get(url).text)
    assert list(form) == ["check", "id", "last"]
    assert client.post(url, data=form | {"action": "no"}).headers["location"] == url
    stored_files = {path.name: path.read_text() for path in served_directory.glob("*.pairs.jsonl")}
    assert stored_files == {
        "judged.criterion.pairs.jsonl": '{"id": "c1~ac8d83", "question": "q1", "answer": "b", '
        '"reply": "a", "pass": false, "judged": true}\n'
    }


def test_stored_review_decision_is_unchanged(client, served_directory):
    form = get_hidden_fields(client.get("/review").text)
    assert list(form) == ["file", "reference"]
    location = client.post("/review", data=form | {"action": "accept"}).headers["location"]
    reference = "c04223fdfc4e-1-3ff2780f9347-1-0-2bd81d605d8a"
    assert location == f"/review?file=mine.review.jsonl&pile=valid&reference={reference}"
    valid_path = served_directory / "mine.valid.jsonl"
    stored_row = '{"question": "q", "answer": "a", "rating": 2, "reviewed": true}\n'
    assert valid_path.read_text() == stored_row
    undo_form = get_hidden_fields(client.get(location).text)
    assert list(undo_form) == ["file", "pile", "reference", "removed_id"]
    assert client.post("/review", data=undo_form | {"action": "undo"}).status_code == 303
    assert valid_path.read_text() == ""
