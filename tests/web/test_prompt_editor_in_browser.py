"""The prompt editor in Chromium: trials, saving, and the model that stays loaded."""

import pytest
from aiohttp import web
from browsing import add_example, click_controls, read_exact_text
from playwright.sync_api import expect
from saved_models import REAL_MODEL

from ubench_tasks import load, run

APPLICATION = """
import os, time

def answer(messages):
    while os.path.exists("wait"):
        time.sleep(0.02)
    prompt_text = " ".join(message["content"] for message in messages)
    return {"label": "b" if "q1" in prompt_text and "Mind" in prompt_text else "a"}
"""
CAPITALS = {"France": "Paris", "Italy": "Rome"}
EXAMPLE_CAPITALS = {"Spain": "Madrid", "Japan": "Tokyo", "Peru": "Lima"}


def list_trial_worker_pids():
    import psutil

    children = psutil.Process().children(recursive=True)
    return [child.pid for child in children if "--persistent" in child.cmdline()]


def test_prompt_is_tried_discarded_and_saved(open_page, write_benchmark, project):
    (project / "bot.py").write_text(APPLICATION)
    system_path = project / "system.txt"
    system_path.write_bytes(b"Route it.\r\nBe brief.\r\n")
    examples = [{"question": "first", "answer": "a"}, {"question": "last", "answer": "b"}]
    benchmark_path = write_benchmark("aba", system={"file": "system.txt"}, examples=examples)
    original_text = read_exact_text(benchmark_path)
    run("mine", "python:bot:answer")
    page = open_page("--model=python:bot:answer")
    click_controls(page, "Benchmarks", "mine", "Edit and try the prompt")
    page.get_by_label("System prompt").fill("Mind.")
    page.locator("[name=which]").select_option("failing")
    click_controls(page, "Try")
    expect(page.locator("#trial h2")).to_contain_text("label 0.0% to 100.0%, on 1 of 3 cases")
    click_controls(page, "Discard")
    expect(page.get_by_label("System prompt")).to_have_value("Route it.\nBe brief.")
    page.get_by_label("System prompt").fill("Route it.\nMind the rest.")
    page.get_by_label("Template").fill("They say: {{ question }}")
    add_example(page, "q2", "a")
    click_controls(page, "Try")
    expect(page.get_by_role("alert")).to_contain_text("would show the model this case's answer")
    new_example = page.locator(".example").last
    new_example.get_by_label("Question").fill("middle")
    new_example.get_by_role("button", name="Move up").click()
    (project / "wait").touch()
    page.get_by_role("button", name="Try").click()
    page.wait_for_timeout(500)
    click_controls(page, "Stop")
    expect(page.get_by_role("alert")).to_contain_text("was stopped")
    (project / "wait").unlink()
    click_controls(page, "Try")
    expect(page.locator("#trial th").first).to_have_text("better (1 of 1)")
    assert read_exact_text(benchmark_path) == original_text
    page.get_by_label("ask a question").fill("A new one")
    click_controls(page, "Ask")
    page.locator("#trial").get_by_label("Expected answer").fill("b")
    click_controls(page, "Add as a case", "Save")
    assert system_path.read_bytes() == b"Route it.\r\nMind the rest.\r\n"
    benchmark = load("mine")
    assert [case.question for case in benchmark.examples] == ["first", "middle", "last"]
    assert benchmark.build_messages(benchmark.cases[-1])[-1].content == "They say: A new one"


@pytest.mark.model
def test_trial_worker_keeps_real_model_loaded(open_page, write_benchmark, project):
    rows = [
        {"question": f"What is the capital of {country}?", "answer": capital}
        for country, capital in CAPITALS.items()
    ]
    write_benchmark(
        rows, checks=["equals"], generation={"max_new_tokens": 12}, gates={"equals": "all"}
    )
    page = open_page(f"--model={REAL_MODEL}")
    click_controls(page, "Benchmarks", "mine", "Edit and try the prompt")
    examples = [
        (f"What is the capital of {country}?", capital)
        for country, capital in EXAMPLE_CAPITALS.items()
    ]
    add_example(page, *examples[0])
    click_controls(page, "Try")
    [worker_pid] = list_trial_worker_pids()
    for question, answer in examples[1:]:
        add_example(page, question, answer)
    click_controls(page, "Try")
    expect(page.locator("#trial h2")).to_contain_text("equals 0.0% to 100.0%")
    assert list_trial_worker_pids() == [worker_pid]
    click_controls(page, "Save", "mine", "Run")
    expect(page.locator(".pass").first).to_be_visible(timeout=120_000)


def test_run_page_shows_cost_of_priced_api(open_page, write_benchmark, serve_handler):
    async def handle_request(_):
        choice = {"message": {"content": "a"}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 1000, "completion_tokens": 500}
        return web.json_response({"choices": [choice], "usage": usage})

    write_benchmark()
    page = open_page(
        "--model=openai:m", f"--base-url={serve_handler(handle_request)}/v1", "--price=1,2"
    )
    click_controls(page, "Benchmarks", "mine", "Run")
    expect(page.get_by_text("cost 0.004")).to_be_visible()
