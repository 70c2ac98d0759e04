"""Golden tests for the reply cache, `setup.model` and the request bodies that targets send."""

import hashlib
import json
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ubench_tasks.cli import main

DEFINITION = """\
name: golden_pets
system: Cat or dog?
data: {test: pets.jsonl}
generation: {max_new_tokens: 4, stop: [END]}
checks: [equals]
"""
FUNCTION_SOURCE = "def answer(question):\n    return 'dog'\n"
TEMPLATE = """\
pre: {url: "{env.GOLDEN_URL}/login", method: GET}
request:
  url: "{env.GOLDEN_URL}/ask?q={question}"
  body: {text: "Q: {question}", count: "{n}", messages: "{messages}"}
output: answer
"""
DUMPED_TEMPLATE = {
    "request": {
        "url": "{env.GOLDEN_URL}/ask?q={question}",
        "method": "POST",
        "headers": {},
        "body": {"text": "Q: {question}", "count": "{n}", "messages": "{messages}"},
        "idempotent": None,
    },
    "pre": {
        "url": "{env.GOLDEN_URL}/login",
        "method": "GET",
        "headers": {},
        "body": None,
        "idempotent": None,
    },
    "post": None,
    "input": "",
    "output": "answer",
}
MESSAGES = [{"role": "system", "content": "Cat or dog?"}, {"role": "user", "content": "Woof?"}]
MESSAGES_JSON = json.dumps(MESSAGES)
RESPONSES = {
    "/v1/chat/completions": {
        "choices": [{"message": {"content": "dog"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 7, "completion_tokens": 1},
    },
    "/api/version": {"version": "0.13.0"},
    "/api/chat": {"message": {"content": "dog"}, "done": True, "done_reason": "stop"},
    "/login": {},
    "/ask": {"answer": "dog"},
}
STORED_REPLY = (
    '{"text": "dog", "finish": "stop", "error": null, "prompt_tokens": null, "reply_tokens": null, '
    '"seconds": 0, "cached": false, "reasoning": "", "cost": null, "chances": [], '
    '"transcript": [], "calls": [], "tool_calls": [], "context": null, "label_chances": null, '
    '"reasoning_tokens": null, "notes": [], "evidence": [], "reports_tool_calls": false, '
    '"finish_known": true, "is_structured": false, "is_refusal": false, '
    '"system_prompt_sent": true, "traceback": "", "other_texts": []}'
)


@pytest.fixture(autouse=True)
def write_project(project):
    (project / "pets.jsonl").write_text(
        '{"question": "Woof?", "answer": "dog", "n": 3, "id": "w"}\n'
    )
    (project / "pets.ubench.yaml").write_text(DEFINITION)
    (project / "golden_target.py").write_text(FUNCTION_SOURCE)


@pytest.fixture
def server():
    """Serve `RESPONSES` on loopback, and record each request in `server.requests`."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            request_body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            http_server.requests.append((self.command, self.path, request_body))
            response_body = json.dumps(RESPONSES[self.path.partition("?")[0]]).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(response_body)))
            self.end_headers()
            self.wfile.write(response_body)

        do_GET = do_POST = respond

    with HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.requests = []
        http_server.address = f"127.0.0.1:{http_server.server_port}"
        threading.Thread(target=http_server.serve_forever, args=[0.01], daemon=True).start()
        yield http_server
        http_server.shutdown()


@pytest.fixture
def run_model(capsys):
    """Return a function that runs the benchmark with a model, and returns `setup.model`."""

    def run_model(model, *options):
        main(["run", "golden_pets", "--json", "--app-version=v1", f"--model={model}", *options])
        [result] = json.loads(capsys.readouterr().out)["benchmarks"].values()
        return result["setup"]["model"]

    return run_model


def query_cache(project, statement):
    with closing(sqlite3.connect(project / ".ubench" / "replies.sqlite")) as connection:
        return connection.execute(statement).fetchall()


def hash_identity(settings):
    """Return the hash of an identity without files. It cannot be a literal: ports vary."""
    return hashlib.sha256(json.dumps([settings, {}], sort_keys=True).encode()).hexdigest()


def compute_cache_key(identity_hash, case_fields=""):
    """Return the cache key of the benchmark's only request."""
    prefix_hash = hashlib.sha256(b"(Message(role='system', content='Cat or dog?'),)").hexdigest()
    question = "Message(role='user', content='Woof?')"
    parameters = f"(4, ('END',), 0, False, {case_fields!a}, (), ())"
    return hashlib.sha256(f"{identity_hash}{prefix_hash}{question}{parameters}".encode()).digest()


def compute_digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def build_model_version(name, endpoint, settings, identity_hash, source_text=None):
    """Return the expected `setup.model` of a target whose identity has no files."""
    description = {"name": name, "place": endpoint, "settings": settings, "files": {}}
    return description | {
        "version": compute_digest([endpoint, settings | {"adapter": None}, {}]),
        "key": compute_digest(
            [description, identity_hash, source_text and source_text.encode().hex()]
        ),
    }


def test_reply_cache_has_stable_tables_and_columns(project, run_model):
    run_model("python:golden_target:answer")

    columns = query_cache(
        project,
        "SELECT tables.name, columns.name, columns.type, columns.pk FROM sqlite_master AS tables, "
        "pragma_table_info(tables.name) AS columns ORDER BY tables.name, columns.cid",
    )
    assert columns == [
        ("digests", "stamp", "TEXT", 1),
        ("digests", "digest", "TEXT", 0),
        ("inputs", "target", "TEXT", 1),
        ("inputs", "generation", "INTEGER", 2),
        ("inputs", "path", "BLOB", 3),
        ("inputs", "signature", "TEXT", 4),
        ("replies", "key", "BLOB", 1),
        ("replies", "reply", "TEXT", 0),
    ]


def test_function_target_stores_stable_key_reply_and_version(project, run_model):
    model_version = run_model("python:golden_target:answer")

    [(cache_key, reply_json)] = query_cache(project, "SELECT key, reply FROM replies")
    assert cache_key.hex() == "0e18aea079aaa669c9de714cfdb865e089b4b621edbf7b412b887fb03c9bfd11"
    assert json.dumps(json.loads(reply_json) | {"seconds": 0}) == STORED_REPLY
    assert model_version == {
        "name": "python:golden_target:answer",
        "version": "dbcb0e821552",
        "settings": {"app_version": "v1"},
        "place": "",
        "files": {},
        "key": "dacf43660bbe",
    }


def test_function_target_stores_stable_inputs_of_app_source(project, run_model):
    (project / "prompts").mkdir()
    (project / "prompts" / "system.txt").write_text("Bark.")

    model_version = run_model("python:golden_target:answer", "--app-source=prompts")

    identity_hash = "215cb522268d2ed5e4f7577427e51386c51e43e81620f9249e60a2b87fa873bf"
    file_hash = "c145c9e231c6eed798b427e43ca7a6145e548454772daa91b4652e3d196ef7d8"
    assert query_cache(project, "SELECT * FROM inputs WHERE signature LIKE 'declared:%'") == [
        (identity_hash, 0, b"prompts/system.txt", f"declared:{file_hash}")
    ]
    assert model_version == {
        "name": "python:golden_target:answer",
        "version": "158d0220279b",
        "settings": {"app_version": "v1"},
        "place": "",
        "files": {"prompts/system.txt": file_hash},
        "key": "dacf43660bbe",
    }


def test_openai_target_has_stable_body_key_and_version(project, run_model, server):
    base_url = f"http://{server.address}/v1"
    options = [f"--base-url={base_url}", "--reasoning=low", '--extra-body={"seed": 1}']

    model_version = run_model("openai:pet", *options)

    expected_body = (
        f'{{"model": "pet", "messages": {MESSAGES_JSON}, "temperature": 0, '
        '"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": true}, '
        '"max_tokens": 8196, "seed": 1}'
    )
    assert server.requests == [("POST", "/v1/chat/completions", expected_body)]
    identity_hash = hash_identity(
        {
            "model": "pet",
            "url": f"{base_url}/chat/completions",
            "extra": {"seed": 1},
            "reasoning": "low",
            "version": "v1",
        }
    )
    [(cache_key, reply_json)] = query_cache(project, "SELECT key, reply FROM replies")
    assert cache_key == compute_cache_key(identity_hash)
    [stored_call] = json.loads(reply_json)["calls"]
    assert list(stored_call) == ["method", "url", "outcome", "request", "response", "seconds"]
    assert stored_call["outcome"] == "answered"
    settings = {
        "base_url": base_url,
        "reasoning": "low",
        "extra_body": '{"seed": 1}',
        "app_version": "v1",
    }
    endpoint = f"{server.address}/v1/chat/completions"
    assert model_version == build_model_version("openai:pet", endpoint, settings, identity_hash)


def test_ollama_target_has_stable_body_key_and_version(project, run_model, server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.address)

    model_version = run_model("ollama/pet")

    expected_body = (
        '{"model": "pet", "stream": false, "truncate": false, "shift": false, '
        f'"messages": {MESSAGES_JSON}, '
        '"options": {"temperature": 0, "stop": ["END"], "num_predict": 4}}'
    )
    assert server.requests == [("GET", "/api/version", ""), ("POST", "/api/chat", expected_body)]
    endpoint = f"{server.address}/v1/chat/completions"
    identity_hash = hash_identity(
        {"model": "pet", "url": f"http://{endpoint}", "extra": {}, "version": "v1"}
    )
    assert query_cache(project, "SELECT key FROM replies") == [(compute_cache_key(identity_hash),)]
    settings = {"app_version": "v1"}
    assert model_version == build_model_version("ollama/pet", endpoint, settings, identity_hash)


def test_http_target_has_stable_body_key_and_version(project, run_model, server, monkeypatch):
    base_url = f"http://{server.address}"
    monkeypatch.setenv("GOLDEN_URL", base_url)
    (project / "app.yaml").write_text(TEMPLATE)

    model_version = run_model("http:app.yaml")

    expected_body = f'{{"text": "Q: Woof?", "count": 3, "messages": {MESSAGES_JSON}}}'
    assert server.requests == [("GET", "/login", ""), ("POST", "/ask?q=Woof%3F", expected_body)]
    identity_hash = hash_identity(
        {"template": DUMPED_TEMPLATE, "environment": {"env.GOLDEN_URL": base_url}, "version": "v1"}
    )
    [(stored_reply,)] = query_cache(project, "SELECT reply FROM replies")
    assert json.loads(stored_reply)["text"] == "dog"
    case_fields = '{"n": 3, "id": "w", "category": "", "source": "", "filter": [], "block": false}'
    expected_key = compute_cache_key(identity_hash, case_fields)
    assert query_cache(project, "SELECT key FROM replies") == [(expected_key,)]
    endpoint = f"template {compute_digest(DUMPED_TEMPLATE)}"
    assert model_version == build_model_version(
        "http:app.yaml", endpoint, {"app_version": "v1"}, identity_hash, TEMPLATE
    )
