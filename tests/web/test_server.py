"""A real `ubench serve` process: its REST API, its access control and its request policy."""

import json
import time

import httpx2
import pytest
from aiohttp import web

from ubench_tasks import run

pytestmark = pytest.mark.slow


@pytest.fixture
def called_paths():
    """Return the list of the URL paths at which a mock server was called."""
    return []


@pytest.fixture
def request_template(serve_handler, project, monkeypatch, called_paths):
    """Write the Litmus template `my-app` for a mock application, and return its request."""

    async def handle_request(request):
        called_paths.append(request.path)
        text = (await request.json())["text"]
        return web.json_response({"out": text.upper(), "auth": request.headers.get("X-Key")})

    monkeypatch.setenv("APP_KEY", "key-of-the-app")
    monkeypatch.setenv("OTHER_KEY", "key-of-another")
    test_request = {
        "url": f"{serve_handler(handle_request)}/chat",
        "headers": {"X-Key": "{env.APP_KEY}"},
        "body": {"text": "{query}"},
    }
    litmus_template = {
        "template_id": "my-app",
        "template_data": [
            {"query": "one", "response": "ONE"},
            {"query": "two", "response": "three"},
        ],
        "test_request": test_request,
        "template_output_field": "out",
    }
    (project / "app.json").write_text(json.dumps(litmus_template))
    return test_request


@pytest.fixture
def client(start_server, request_template):
    base_url, token = start_server()
    with httpx2.Client(
        base_url=base_url, auth=("anybody", token), timeout=60, trust_env=False
    ) as http_client:
        yield http_client


def wait_until_completed(client, run_id):
    """Return the status of the run `run_id` once it has completed."""
    for _ in range(600):
        run_status = client.get(f"/runs/status/{run_id}").json()
        if run_status["status"] == "Completed":
            return run_status
        time.sleep(0.05)
    raise AssertionError(run_status)


@pytest.mark.parametrize(
    ("simple_url", "submit_url", "invoke_url", "delete_url"),
    [
        ("/submit_run_simple", "/submit_run", "/invoke_run", "/delete_run/"),
        ("/runs/submit_simple", "/runs/submit", "/runs/invoke", "/runs/"),
    ],
    ids=["older_paths", "current_paths"],
)
def test_litmus_api_submits_restarts_and_deletes_runs(
    client, request_template, called_paths, simple_url, submit_url, invoke_url, delete_url
):
    body_a = {"run_id": "a", "template_id": "my-app"}
    body_b = {"run_id": "b", "template_id": "my-app"}
    assert "message" in client.post(simple_url, json=body_a).json()
    run_status = wait_until_completed(client, "a")
    assert run_status["progress"] == "2/2"
    assert run_status["verdict"] == "fail"
    assert [case["status"] for case in run_status["testCases"]] == ["Passed", "Failed"]

    other_request = json.dumps(request_template | {"url": request_template["url"] + "2"})
    assert client.post(submit_url, json=body_b | {"test_request": other_request}).status_code == 200
    wait_until_completed(client, "b")
    assert client.post(invoke_url, json=body_b).status_code == 200
    assert wait_until_completed(client, "b")["testCases"][0]["response"] == "ONE"
    assert called_paths == ["/chat"] * 2 + ["/chat2"] * 4

    assert client.delete(delete_url + "a").status_code == 200
    error_responses = [
        (404, client.get("/runs/status/a")),
        (404, client.delete(delete_url + "a")),
        (404, client.post(invoke_url, json=body_a)),
        (404, client.post(simple_url, json=body_a | {"template_id": "../app.json"})),
        (400, client.post(simple_url, json=body_b)),
        (400, client.post(simple_url, json={"run_id": "c"})),
        (400, client.post(simple_url, json=body_a | {"run_id": "--help"})),
    ]
    for expected_status, response in error_responses:
        assert response.status_code == expected_status
        assert list(response.json()) == ["error"]
    documented_paths = client.get("/openapi.json").json()["paths"].keys()
    assert {simple_url, submit_url, invoke_url} <= documented_paths


def test_auth_requires_token_same_origin_and_content_length(client):
    assert client.get("/").status_code == 200
    assert client.get("/", auth=("anybody", "wrong")).status_code == 401
    assert client.get("/openapi.json", auth=None).status_code == 401
    assert client.get("/runs", auth=None, headers={"Host": "127.0.0.1/static/"}).is_client_error
    for cross_site_header in (
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "a.test"},
    ):
        assert client.post("/run/x/delete", headers=cross_site_header).status_code == 403
    assert client.post("/runs/submit", content=iter([b"{}"])).status_code == 413


def test_request_policy_rejects_new_host_and_new_use_of_secret(
    client, request_template, called_paths, serve_handler
):
    async def record_call(_):
        called_paths.append("the other server")
        return web.json_response({})

    other_origin = serve_handler(record_call)
    allowed_origin = request_template["url"].removesuffix("/chat")
    forbidden_overrides = [
        {"url": f"{other_origin}/chat"},
        {"url": f"{allowed_origin}@{other_origin.removeprefix('http://')}/chat"},
        {"url": "{query}"},
        {"headers": {"X-Key": "{env.OTHER_KEY}"}},
        {"headers": {"Host": "inner"}},
        {"body": {"text": "{env.APP_KEY} {query}"}},
        {"body": '{"text": "\\u007benv.OTHER_KEY} {query}"}'},
    ]
    editor_url = "/benchmark/my_app/request"
    base_form = {"file": "app.json", "was_request": json.dumps(request_template, indent=2)}
    base_body = {"run_id": "r", "template_id": "my-app", "test_request": request_template}
    for override in forbidden_overrides:
        forbidden_request = request_template | override
        for request_key in ("test_request", "pre_request", "post_request"):
            response = client.post(
                "/runs/submit", json=base_body | {request_key: forbidden_request}
            )
            assert "only an edit of the file" in response.json()["error"]
        for action in ("try", "save"):
            form = base_form | {"action": action, "request": json.dumps(forbidden_request)}
            assert "only an edit" in client.post(editor_url, data=form).text
    assert called_paths == []

    form = base_form | {"action": "try", "request": json.dumps(request_template), "question": "hi"}
    trial_html = client.post(editor_url, data=form).text
    assert "[secret]" in trial_html
    assert "key-of" not in trial_html


def test_server_imports_no_code_and_reads_no_file_that_request_names(
    client, write_benchmark, project
):
    (project / "other.py").write_text("open('imported', 'w')\ndef f(question): return 'a'")
    write_benchmark()
    run("mine", "python:other:f", run_id="theirs")
    (project / "imported").unlink()
    assert "does not offer" in client.post("/run/theirs/restart").json()["error"]
    assert client.post("/benchmark/mine/run", data={"model": "python:other:f"}).status_code == 404
    form = {"action": "add", "question": "new", "answer": "a", "checks": '[{"python": "other:f"}]'}
    assert client.post("/benchmark/mine/case", data=form).status_code == 303
    assert "other:f" not in (project / "mine.jsonl").read_text()
    assert not (project / "imported").exists()
    for url in ("/benchmark/mine/request?file=other.py", "/static/%2e%2e/app.py"):
        assert client.get(url).status_code == 404


def test_server_saves_only_valid_case_edits(client, write_benchmark, project):
    def add_case(benchmark_name="mine", **form):
        return client.post(f"/benchmark/{benchmark_name}/case", data={"action": "add"} | form)

    write_benchmark()
    original_bytes = (project / "mine.jsonl").read_bytes()
    assert "nothing was saved" in add_case(question="no answer").json()["error"]
    assert "begins like JSON" in add_case(question="q", answer="{a").json()["error"]
    stale_form = {"action": "remove", "reference": "{0}-1-{0}-1-0-{0}".format("0" * 12)}
    assert client.post("/benchmark/mine/cases", data=stale_form).status_code == 409
    assert (project / "mine.jsonl").read_bytes() == original_bytes
    assert "built-in" in add_case("refill", question="q", answer="a").json()["error"]

    add_case("my_app", question="four", answer="FOUR")
    litmus_rows = json.loads((project / "app.json").read_text())["template_data"]
    assert litmus_rows[2:] == [{"query": "four", "response": "FOUR"}]


def test_serve_rejects_no_token_without_loopback_host(run_cli):
    assert "loopback" in run_cli("serve", "--no-token", "--host=192.0.2.1").stderr
