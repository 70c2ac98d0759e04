"""Every template and branch renders without a browser.

Jinja's `StrictUndefined` raises for a missing attribute, so these tests catch a renamed one.
"""

import json

import pytest
from aiohttp import web
from browsing import HTML_INJECTION
from fastapi.testclient import TestClient

from ubench_tasks import run
from ubench_tasks.web.app import create_app
from ubench_tasks.web.auth import AuthMiddleware
from ubench_tasks.web.catalog import Catalog
from ubench_tasks.web.rendering import PAGE_SIZE
from ubench_tasks.web.workers.runs import RunLauncher
from ubench_tasks.web.workers.trials import TrialRunner

HTML_HEADERS = {"accept": "text/html"}


@pytest.fixture
def get_html(web_client):
    """Return the HTML of a page, which must have loaded without an error or an injected script."""

    def get_html(url):
        response = web_client.get(url, headers=HTML_HEADERS)
        assert response.status_code == 200, response.text
        assert HTML_INJECTION not in response.text
        return response.text

    return get_html


def make_client(model_names=(), token=None):
    app = create_app(Catalog(model_names, {}), AuthMiddleware(token, is_loopback=True))
    return TestClient(app, base_url="http://127.0.0.1", headers=HTML_HEADERS)


@pytest.mark.parametrize("url", ["/", "/trend", "/health", "/runs", "/grid", "/benchmarks"])
def test_page_of_empty_project_explains_first_steps(get_html, url):
    assert "ubench init" in get_html(url)


def test_history_pages_render_recorded_runs(write_benchmark, get_html):
    write_benchmark(
        [
            {"id": "c0", "question": HTML_INJECTION, "answer": "a", "tags": ["x"], "category": "k"},
            {"id": "c1", "question": "q1", "answer": "b", "tags": ["y"]},
        ]
    )
    write_benchmark(name="other")
    run("mine", lambda _: "a", run_id="first")
    run(["mine", "other"], lambda _: "b", run_id="second")
    run("mine", lambda _: HTML_INJECTION, run_id="limited", limit=1)
    expected_text_by_url = {
        "/": "95% interval",
        "/?benchmark=mine&check=label": '<option value="label" selected>',
        "/trend": '<a href="/run/first/mine"><circle',
        "/health?benchmark=mine": "never fail",
        "/runs": '<option value="second" selected>',
        "/compare?a=first&b=second": "All cases of mine",
        "/compare?a=first&b=first": "No case has changed.",
        "/run/second": "gates not met",
        "/run/limited": ">Restart<",
        "/run/first/mine": "Failing cases",
        "/run/first/mine/case?id=c1": "<option selected>mine</option>",
        "/run/first/mine/case?id=c0": "<td>question</td>",
        "/run/limited/mine/cases": " · partial</label>",
        "/grid?benchmark=mine&expected=a&replied=b&run=second": "expected a, predicted b",
        "/grid?benchmark=mine&text=absent": "No case matches.",
        "/grid?benchmark=mine&run=first&run=second&flip=worse&category=k": "1 to 1 of 1",
    }
    for url, expected_text in expected_text_by_url.items():
        assert expected_text in get_html(url), url


def test_run_page_of_interrupted_run_offers_resume(write_benchmark, get_html):
    def answer_question(question):
        if question == "q1":
            raise KeyboardInterrupt
        return "a"

    write_benchmark()
    with pytest.raises(KeyboardInterrupt):
        run("mine", answer_question, run_id="interrupted")
    html = get_html("/run/interrupted")
    assert ">Resume<" in html
    assert "discard its 1 reply?" in html


def test_run_page_of_starting_run_shows_progress(get_html, monkeypatch):
    monkeypatch.setattr(RunLauncher, "find_run", lambda self, run_id: None)
    html = get_html("/run/new")
    assert 'data-watch="/progress/new"' in html
    assert ">Restart<" not in html


def test_benchmark_page_shows_cases_gates_and_judge_prompt(write_benchmark, get_html):
    rows = [
        {"question": HTML_INJECTION, "answer": "a", "tags": ["x"], "category": "k"},
        {"question": "q1", "answer": "b", "block": True},
    ]
    write_benchmark(rows, checks=["label", {"criterion": "It is kind."}], gates={"label": 0.5})
    html = get_html("/benchmark/mine")
    assert "checks: label, criterion · gates: label &gt;= 0.5" in html
    assert "1 active, 1 blocked" in html
    assert "<td>x, k</td>" in html
    assert ">Unblock<" in html
    assert "It is kind.</textarea>" in html
    assert "Label replies for criterion" in html
    assert "No case contains this text." in get_html("/benchmark/mine?search=absent")


def test_benchmark_page_links_neighboring_pages(write_benchmark, get_html):
    write_benchmark("a" * (2 * PAGE_SIZE + 1))
    html = get_html(f"/benchmark/mine?skip={PAGE_SIZE}")
    assert 'skip=0" class="">← previous' in html
    assert "51 to 100 of 101" in html
    assert 'skip=100" class="">next →' in html


def test_pages_of_builtin_benchmark_are_read_only(get_html):
    assert "built-in, and read-only" in get_html("/benchmark/refill")
    assert ">Save<" not in get_html("/benchmark/refill/prompt")


def test_benchmark_page_of_workbook_is_read_only(write_benchmark, project, get_html):
    from openpyxl import Workbook

    workbook = Workbook()
    workbook.active.append(["question", "answer"])
    workbook.active.append(["q", "a"])
    workbook.save(project / "cases.xlsx")
    write_benchmark(data={"test": "cases.xlsx"})
    assert "edited in the program that wrote it" in get_html("/benchmark/mine")


def test_case_editor_renders_new_saved_and_removed_case(write_benchmark, get_html, open_form):
    write_benchmark([{"id": "c", "question": HTML_INJECTION, "answer": "a", "checks": ["equals"]}])
    assert 'value="add" data-shortcut' in get_html("/benchmark/mine/case")
    editor_url = open_form("/benchmark/mine/case?id=c").url
    assert "Its own checks are edited in the file" in get_html(editor_url)
    write_benchmark()
    assert "removed or replaced on disk" in get_html(editor_url)


def test_prompt_editor_shows_files_examples_and_tags(write_benchmark, project, get_html):
    (project / "system.txt").write_text(HTML_INJECTION)
    write_benchmark(
        [{"question": "q", "answer": "a", "tags": ["x"]}],
        system={"file": "system.txt"},
        examples=[{"id": "e0", "question": "example", "answer": "a"}],
    )
    html = get_html("/benchmark/mine/prompt")
    assert "System prompt, in system.txt" in html
    assert "<legend>e0</legend>" in html
    assert "<option>tag x</option>" in html


def test_trial_pages_show_changes_and_reply(write_benchmark, project, monkeypatch):
    monkeypatch.setattr(TrialRunner, "_execute_task", lambda self, task: task())
    monkeypatch.setattr("ubench_tasks.web.workers.trials.report_progress", lambda *counts: None)
    monkeypatch.setattr("ubench_tasks.web.workers.trials._cached_pool", None)
    (project / "bot.py").write_text("def answer(messages): return messages[0]['content']")
    rows = [{"question": "q0", "answer": "a"}, {"question": "q1", "answer": "b"}]
    write_benchmark(rows, checks=["equals"], system="a")
    client = make_client(["python:bot:answer"])
    form = {"model": "python:bot:answer", "system": "b", "was_system": "a"}

    trial_html = client.post("/benchmark/mine/prompt/try", data=form).text
    assert "worse (1 of 1)" in trial_html
    assert "better (1 of 1)" in trial_html

    reply_html = client.post("/benchmark/mine/prompt/ask", data=form | {"question": "Why?"}).text
    assert 'name="question" value="Why?"' in reply_html


def test_request_editor_shows_each_kind_of_response(project, serve_handler, get_html, open_form):
    async def echo_question(request):
        return web.Response(text=(await request.json())["text"])

    request = {"url": serve_handler(echo_question), "body": {"text": "{query}"}}
    template = {"template_data": [{"query": "q", "response": "a"}], "test_request": request}
    (project / "app.json").write_text(json.dumps(template))
    assert "Edit and try the requests in app.json" in get_html("/benchmark/app")
    editor = open_form("/benchmark/app/request?file=app.json")
    assert 'data-path="a[0]"' in editor.submit(action="try", question='{"a": [1]}').text
    assert "<pre>plain</pre>" in editor.submit(action="try", question="plain").text
    assert "is not valid JSON" in editor.submit(action="try", request="{").text


def test_labelling_page_shows_reply_then_agreement(write_benchmark, get_html, open_form):
    url = "/benchmark/mine/label?check=criterion"
    write_benchmark("a", checks=[{"criterion": "It is kind."}])
    run("mine", lambda _: HTML_INJECTION, judge=lambda text: "yes")
    assert "Should this reply pass?" in get_html(url)
    open_form(url).submit(action="yes")
    html = get_html(url)
    assert "1 labelled; the judge agrees on 100%" in html
    assert "No reply is waiting" in html
    assert "Undo (u)" in html


def test_review_page_shows_rows_errors_and_undo(project, get_html, open_form):
    assert "No case is waiting" in get_html("/review")
    row = {"question": HTML_INJECTION, "rating": 2, "reason": "vague"}
    (project / "mine.review.jsonl").write_text(f'{json.dumps(row)}\n{{"question": "cut\n')
    html = get_html("/review")
    assert "1 waiting" in html
    assert "mine.review.jsonl:2" in html
    redirect_url = open_form("/review").submit(action="reject").headers["location"]
    assert "Rejected: &lt;img" in get_html(redirect_url)


def test_error_page_repeats_typed_and_saved_text(write_benchmark, open_form, web_client):
    write_benchmark([{"id": "c", "question": "q", "answer": "a"}])
    editor = open_form("/benchmark/mine/case?id=c")
    write_benchmark([{"id": "c", "question": "q", "answer": "on disk"}])
    form = editor.fields | {"action": "save", "answer": "typed"}
    response = web_client.post(editor.url, data=form, headers=HTML_HEADERS)
    assert response.status_code == 409
    assert "typed</textarea>" in response.text
    assert "<pre>on disk</pre>" in response.text


@pytest.mark.parametrize(("url", "has_wrong_token"), [("/", False), ("/?token=wrong", True)])
def test_sign_in_page_reports_wrong_token(url, has_wrong_token):
    response = make_client(token="right").get(url)
    assert response.status_code == 401
    assert ("not this server's token" in response.text) == has_wrong_token


def test_api_docs_list_routes_and_schemas(get_html):
    html = get_html("/docs")
    assert "POST /runs/submit_simple" in html
    assert '<h2 id="RunOfTemplate">' in html
