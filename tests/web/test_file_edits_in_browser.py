"""Edits in Chromium keep the rest of their file, and lose no typed text."""

import json
from urllib.parse import urlsplit

from aiohttp import web
from browsing import click_controls, read_exact_text, wait_until_loaded
from playwright.sync_api import expect

from ubench_tasks import load, run

BENCHMARK_HEADER = "# ours\r\n---\r\nname: mine  # stays\r\ndata: {test: mine.jsonl}\r\n"
JUDGED_CHECKS = (
    "checks:\r\n  - judge: Is it kind?  # one\r\n  # between\r\n  - criterion: It is short.\r\n"
)
INTERRUPTED_APPLICATION = """
import os

def answer(question):
    if question == "q2" and os.path.exists("stop"):
        raise KeyboardInterrupt
    return "a"
"""


def test_judge_prompt_is_saved_alone_and_draft_survives_server_restart(
    open_page, start_server, write_benchmark
):
    benchmark_path = write_benchmark()
    benchmark_path.write_bytes((BENCHMARK_HEADER + JUDGED_CHECKS).encode())
    page = open_page()
    click_controls(page, "Benchmarks", "mine")
    judge_field = page.get_by_label("check “judge”")
    criterion_field = page.get_by_label("check “criterion”")
    judge_field.fill("no")
    criterion_field.fill("Typed,\nnot saved.")
    click_controls(page, "Save the prompt")
    expect(page.get_by_role("status").first).to_have_text("The judge's prompt is saved.")
    expected_text = BENCHMARK_HEADER + JUDGED_CHECKS.replace("Is it kind?", '"no"')
    assert read_exact_text(benchmark_path) == expected_text
    expect(criterion_field).to_have_value("Typed,\nnot saved.")

    start_server.stop()
    criterion_field.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    open_page(f"--port={urlsplit(page.url).port}")
    click_controls(page, "Benchmarks", "mine")
    criterion_field.press("Control+Enter")
    wait_until_loaded(page)
    assert load("mine").checks[1].text == "Typed,\nnot saved."


def test_case_edits_keep_key_names_duplicates_and_csv_layout(open_page, write_benchmark, project):
    write_benchmark()
    row_line = '{"QUESTION":"same",  "Label":"a", "Weight":1.50}\n'
    jsonl_path = project / "mine.jsonl"
    jsonl_path.write_text(row_line * 2)
    csv_path = project / "table.csv"
    csv_path.write_text("Ours\nTicket;Label\nq;a\nr;b\n")
    definition = "data: {test: {file: table.csv, question: ticket}}\nchecks: [label]\n"
    (project / "table.ubench.yaml").write_text(definition)
    page = open_page()
    click_controls(page, "Benchmarks", "mine", "Block")
    assert jsonl_path.read_text() == row_line.replace("}", ', "block": true}') + row_line
    click_controls(page, "Unblock", "Edit")
    page.get_by_label("Question").fill("other")
    click_controls(page, "Save")
    assert jsonl_path.read_text() == row_line.replace("same", "other") + row_line

    click_controls(page, "Benchmarks", "table", "Edit")
    page.get_by_label("Expected answer").fill('{"label": "b"}')
    click_controls(page, "Save", "Add a case")
    page.get_by_label("Question").fill('Say "hi"; please')
    page.get_by_label("Expected answer").fill("a")
    page.get_by_role("button", name="Save").dblclick()
    expect(page.get_by_text("3 active")).to_be_visible()
    assert csv_path.read_text() == 'Ours\nTicket;Label\nq;b\nr;b\n"Say ""hi""; please";a\n'


def test_conflict_shows_both_versions_also_after_back(open_page, write_benchmark, project):
    write_benchmark(
        [{"id": f"c{index}", "question": f"q{index}", "answer": "a"} for index in range(2)]
    )
    case_path = project / "mine.jsonl"
    page = open_page()
    click_controls(page, "Benchmarks", "mine", "Edit")
    page.get_by_label("Question").fill("typed in the page")
    disk_text = case_path.read_text().replace("q0", "typed on disk").replace('"a"', '"too"')
    case_path.write_text(disk_text)
    for _ in range(2):
        click_controls(page, "Save")
        expect(page.locator(".conflict pre")).to_have_text("typed on disk")
        expect(page.get_by_label("Question")).to_have_value("typed in the page")
        assert case_path.read_text() == disk_text
        click_controls(page, "Runs")
        page.go_back()
    click_controls(page, "Save", "Keep mine", "Save")
    assert [case.question for case in load("mine").cases] == ["typed in the page", "q1"]
    assert [case.answer for case in load("mine").cases] == ["too", "too"]


def test_request_edit_keeps_comments_and_selects_dotted_key(
    open_page, write_benchmark, project, serve_handler
):
    async def handle_request(request):
        return web.json_response({"a.b": (await request.json())["q"] + "!"})

    original_text = (
        f"# ours\r\n---\r\nrequest:\r\n  url: {serve_handler(handle_request)}/old  # here\r\n"
        "  # the body\r\n  body: {q: '{question}', tags: [ a,b ]}  # flow\r\n"
    )
    template_path = project / "bot.yaml"
    template_path.write_bytes(original_text.encode())
    write_benchmark([{"question": "hello", "answer": "hello!"}], checks=["equals"])
    page = open_page("--model=http:bot.yaml")
    click_controls(page, "Benchmarks", "mine", "Edit and try the requests in bot.yaml")
    request_field = page.locator("[name=request]")
    request_field.fill(request_field.input_value().replace("/old", "/new"))
    click_controls(page, "Send a trial request", 'a.b "hello!"', "Save")
    expected_text = original_text.replace("/old", "/new") + 'output: "[\\"a.b\\"]"\r\n'
    assert read_exact_text(template_path) == expected_text
    assert run("mine", "http:bot.yaml")["mine"].failure_count == 0


def test_litmus_template_edit_keeps_file_references(open_page, project):
    (project / "files").mkdir()
    (project / "files/rules.txt").write_text("The rules.")
    request = {"url": "http://127.0.0.1:1/old", "body": {"text": "[FILE: rules.txt] {query}"}}
    rows = [{"query": "[FILE: rules.txt] Why?", "response": "a"}]
    original_text = json.dumps(
        {"template_data": rows, "test_request": json.dumps(request)}, indent=4
    )
    template_path = project / "app.json"
    template_path.write_text(original_text)
    page = open_page()
    click_controls(page, "Benchmarks", "app", "Edit and try the requests in app.json")
    for field_name, old_text, new_text in (("request", "/old", "/new"), ("question", "Why", "How")):
        field = page.locator(f"[name={field_name}]")
        field.fill(field.input_value().replace(old_text, new_text))
        click_controls(page, "Save", "Edit")
    assert template_path.read_text() == original_text.replace("/old", "/new").replace("Why", "How")


def test_review_decision_counts_once_can_be_undone_and_survives_validate(
    open_page, write_benchmark, project, run_cli
):
    def read_questions_by_status():
        questions_by_status = {}
        for status in ("valid", "review", "rejected"):
            row_lines = (project / f"mine.{status}.jsonl").read_text().splitlines()
            questions_by_status[status] = [json.loads(line)["question"] for line in row_lines]
        return questions_by_status

    write_benchmark("abab")
    (project / "teacher.py").write_text("def rates(text): return {'verdict': 2, 'reason': 'no'}")
    validate_command = [
        "validate",
        "mine",
        "mine.jsonl",
        "--model=python:teacher:rates",
        "--overwrite",
    ]
    run_cli(*validate_command)
    (project / "other.review.jsonl").write_text('{"question": "cut\n{"question": "whole"}\n')
    page = open_page()
    click_controls(page, "Review")
    expect(page.get_by_text("other.review.jsonl:1")).to_be_visible()
    expect(page.get_by_role("cell", name="whole")).to_be_visible()
    page.get_by_role("button", name="Accept").first.dblclick(delay=100)
    expect(page.get_by_text("3 waiting")).to_be_visible()
    click_controls(page, "Reject", "Reject")
    page.keyboard.press("u")
    expect(page.get_by_text("2 waiting")).to_be_visible()
    assert read_questions_by_status() == {
        "valid": ["q0"],
        "review": ["q3", "q2"],
        "rejected": ["q1"],
    }
    assert run_cli(*validate_command).exit_code == 0
    assert read_questions_by_status() == {
        "valid": ["q0"],
        "review": ["q2", "q3"],
        "rejected": ["q1"],
    }


def test_interrupted_run_confirms_restart_and_keeps_its_options(
    open_page, write_benchmark, project, run_cli
):
    write_benchmark("abab")
    (project / "bot.py").write_text(INTERRUPTED_APPLICATION)
    (project / "stop").touch()
    run_cli("run", "mine", "--model=python:bot:answer", "--app-version=7", "--run-id=cut")
    (project / "stop").unlink()
    page = open_page("--model=python:bot:answer")
    page.accepts_dialogs = False
    click_controls(page, "Runs", "cut", "Restart")
    assert "discard its 2 replies" in page.dialog_messages[0]
    for action in ("Resume", "Restart"):
        click_controls(page, action)
        expect(page.get_by_text("expected / predicted")).to_be_visible()
        assert run_cli("show", "cut", "--json").json["arguments"]["keywords"]["app_version"] == "7"


def test_trial_request_shows_raw_body_of_openai_response(open_form, project, serve_handler):
    async def handle_request(_):
        choice = {"message": {"role": "assistant", "content": "a"}, "finish_reason": "stop"}
        return web.json_response({"object": "chat.completion", "choices": [choice]})

    request = {"url": serve_handler(handle_request), "body": {"text": "{query}"}}
    template = {"template_data": [{"query": "q", "response": "a"}], "test_request": request}
    (project / "app.json").write_text(json.dumps(template))
    response = open_form("/benchmark/app/request?file=app.json").submit(action="try")
    assert 'data-path="choices[0].message.content"' in response.text
