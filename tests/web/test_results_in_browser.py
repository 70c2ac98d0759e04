"""Results in Chromium are complete, and equal to the output of the commands."""

import os
from collections import Counter

import httpx2
from browsing import click_controls
from playwright.sync_api import expect

from ubench_tasks import run
from ubench_tasks.reports.document import format_interval, format_value


def read_table_rows(page, table_index=0):
    row_texts = page.locator("table").nth(table_index).locator("tbody tr").all_inner_texts()
    return [[cell_text.strip() for cell_text in row_text.split("\t")] for row_text in row_texts]


def read_grid_questions(page):
    return [row[0].split()[1] for row in read_table_rows(page, -1)]


def select_filter(page, filter_name, filter_value):
    with page.expect_navigation():
        page.locator(f"select[name={filter_name}]").select_option(filter_value)


def make_flaky_model():
    """Return a model whose reply varies between repeats, and that raises on the question q1."""
    call_counts = Counter()

    def answer_unreliably(messages):
        question = messages[-1]["content"]
        call_counts[question] += 1
        if question == "q1":
            raise OSError("down")
        return "b" if int(question[1:]) % 3 == call_counts[question] % 3 else "a b"

    return answer_unreliably


def test_leaderboard_and_comparison_match_commands(open_page, write_benchmark, run_cli):
    rows = [{"question": f"q{index}", "answer": "a"} for index in range(70)]
    write_benchmark(rows, checks=["equals", "contains"], repeats=3, system="Old rule.\nThe same.")
    run("mine", lambda messages: "a", run_id="first")
    run("mine", make_flaky_model(), system="New rule.\nThe same.", run_id="second")
    for _ in range(55):
        run("mine", lambda messages: "a", limit=1)
    page = open_page()
    entries = run_cli("leaderboard", "--json").json["benchmarks"]["mine"]["standings"]
    assert [(row[3], row[5]) for row in read_table_rows(page)] == [
        (format_value(True, entry["value"]), format_interval(True, entry["low"], entry["high"]))
        for entry in entries
    ]

    click_controls(page, "Runs")
    assert all("partial" in row[2] for row in read_table_rows(page))
    page.locator("[name=a]").select_option("first")
    page.locator("[name=b]").select_option("second")
    click_controls(page, "Compare")
    differences = run_cli("compare", "first", "second", "--json").json["differences"]
    assert [row[1:5] for row in read_table_rows(page)] == [
        [difference["check"], "70", *(format_value(True, difference[side]) for side in "ab")]
        for difference in differences
    ]
    expect(page.locator(".removed")).to_have_text("-system: Old rule.")
    expect(page.locator(".added")).to_have_text("+system: New rule.")

    listed_ids = []
    while True:
        listed_ids += page.locator(".prose td:first-child a").all_inner_texts()
        if not page.get_by_text("next →").count():
            break
        click_controls(page, "next →")
    assert len(listed_ids) == 140
    assert listed_ids == [case_id for difference in differences for case_id in difference["worse"]]
    expect(page.get_by_text("2 of 3 repeats pass").first).to_be_visible()
    click_controls(page, "Runs")
    page.locator("tbody a").first.click()
    expect(page.get_by_text("partial", exact=True)).to_be_visible()


def test_trend_separates_prompts_and_continues_after_new_case(open_page, write_benchmark):
    for labels, system_prompt in (("ab", "One."), ("ab", "Two."), ("aba", "Two.")):
        write_benchmark(labels, system=system_prompt)
        run("mine", lambda messages: "a")
    page = open_page()
    click_controls(page, "Trend")
    expect(page.locator("circle")).to_have_count(3)
    expect(page.locator(".key")).to_have_count(2)
    expect(page.locator("figcaption")).to_contain_text("the cases have changed")
    expect(page.locator("select[name=check] option").last).to_have_text("label")


def test_failing_cases_include_errors_and_numeric_gate_violations(open_page, write_benchmark):
    def answer_question(question):
        if question == "q0":
            raise OSError("down")
        return "far too many words" if int(question[1:]) < 8 else "short"

    write_benchmark("a" * 12, checks=["length"], gates={"length": {"max": 1.5}})
    run("mine", answer_question, run_id="long")
    page = open_page()
    click_controls(page, "Runs", "long", "Failing cases")
    assert read_grid_questions(page) == [f"q{index}" for index in range(8)]


def test_grid_filters_match_controls_also_after_back(open_page, write_benchmark):
    rows = [
        {"question": f"q{index}", "answer": label, "tags": [f"t{index % 2}"]}
        for index, label in enumerate("aabb")
    ]
    write_benchmark(rows, checks=["label", "equals"])
    run("mine", lambda question: "a", run_id="one")
    run("mine", lambda question: "b" if question in ("q0", "q2") else "a", run_id="two")
    page = open_page()
    click_controls(page, "Cases")
    assert read_grid_questions(page) == ["q0", "q1", "q2", "q3"]
    expect(page.locator(".prose tbody tr").first.locator(".marked")).to_have_text(["a", "b"])
    select_filter(page, "flip", "any")
    assert read_grid_questions(page) == ["q0", "q2"]
    select_filter(page, "flip", "worse")
    assert read_grid_questions(page) == ["q0"]
    page.go_back()
    expect(page.locator("[name=flip]")).to_have_value("any")
    assert read_grid_questions(page) == ["q0", "q2"]

    select_filter(page, "flip", "")
    select_filter(page, "tag", "t1")
    page.get_by_label("text").fill("Q3")
    click_controls(page, "Show")
    assert read_grid_questions(page) == ["q3"]
    page.get_by_text("Confusion matrix").click()
    page.locator("details a.warn").last.click()
    expect(page.get_by_label("expected b, predicted a")).to_be_checked()
    assert read_grid_questions(page) == ["q3"]


def test_trace_marks_claims_and_can_be_added_as_case(open_page, write_benchmark, project):
    def run_agent(messages, tools):
        if messages[-1]["role"] == "user":
            tool_call = {"function": {"name": "hours", "arguments": "{}"}}
            return {"content": None, "tool_calls": [tool_call]}
        return "<think>Let me see.</think>We open at nine [1]. Parking is **free** for all."

    def judge_claim(text):
        return {"verdict": "no" if "Parking" in text else "yes", "reason": "as I read it"}

    row = {"id": "c", "question": "When?", "context": "We open at nine."}
    write_benchmark(
        [row | {"tool_results": {"hours": "9 to 5"}}],
        checks=["grounded"],
        tools=[{"name": "hours"}],
    )
    write_benchmark([{"question": "q", "answer": "a"}], name="kept", checks=["equals"])
    run("mine", run_agent, judge=judge_claim, run_id="one")
    page = open_page()
    click_controls(page, "Cases", "c")
    expect(page.locator(".marked")).to_have_text("Parking is **free** for all")
    for cell_text in ("Let me see.", "9 to 5", "as I read it", "We open at nine."):
        expect(page.get_by_role("cell", name=cell_text).first).to_be_visible()
    page.get_by_label("Expected answer").fill("At nine.")
    page.locator("[name=into]").select_option("kept")
    click_controls(page, "Add as a case")
    assert '"context": "We open at nine."' in (project / "kept.jsonl").read_text()


def test_empty_project_shows_first_steps_and_rejects_wrong_token(open_page):
    page = open_page()
    for link_name in ("Runs", "Cases", "Leaderboard", "Trend", "Health", "Benchmarks"):
        click_controls(page, link_name)
        expect(page.get_by_text("ubench init")).to_be_visible()
    page.context.clear_cookies()
    page.reload()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_contain_text("not this server's token")


def test_pages_do_not_overflow_narrow_viewport(open_page, write_benchmark):
    def answer_question(messages):
        return "x" * 300

    answer_question.__qualname__ = answer_question.__name__ = "a_very_long_name_" * 8
    write_benchmark([{"id": "c", "question": "y" * 300, "answer": "a"}], system="Route it.")
    for run_id in "ab":
        run("mine", answer_question, run_id=run_id, system=run_id)
    page = open_page(f"--model=openai:{'long' * 40}")
    base_url = page.url
    url_paths = [
        *("", "runs", "grid", "trend", "health", "benchmarks", "review", "docs", "run/a"),
        *("compare?a=a&b=b", "run/a/mine/case?id=c"),
        *("benchmark/mine", "benchmark/mine/prompt", "benchmark/mine/case?id=c"),
    ]
    page.set_viewport_size({"width": 375, "height": 700})
    for url_path in url_paths:
        assert page.goto(base_url + url_path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, url_path
    page.set_viewport_size({"width": 1000, "height": 700})
    for url_path in url_paths:
        page.goto(base_url + url_path)
        assert page.eval_on_selector_all(
            ".scroll", "tables => tables.every(table => table.scrollWidth <= table.clientWidth)"
        ), url_path


def test_run_page_shows_progress_of_rest_api_run(
    store, open_page, write_benchmark, project, monkeypatch
):
    monkeypatch.setenv("UBENCH_TOKEN", "a-token-of-ours")
    write_benchmark("abab")
    (project / "wait").touch()
    page = open_page("--model=python:app:answer")
    httpx2.post(
        f"{page.url}runs/submit_simple",
        json={"run_id": "by-rest", "template_id": "mine"},
        auth=("", os.environ["UBENCH_TOKEN"]),
        trust_env=False,
        timeout=60,
    )
    click_controls(page, "Runs", "by-rest")
    expect(page.locator("output")).to_have_text("2 of 4")
    page.route("**/progress/*", lambda route: route.abort(), times=2)
    expect(page.locator("output")).to_have_text("the server does not answer")
    (project / "wait").unlink()
    click_controls(page, "Failing cases")
    assert len(read_table_rows(page, -1)) == 2
