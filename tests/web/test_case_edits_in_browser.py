"""The page's forms and drafts in Chromium change only what was edited."""

import json

from browsing import HTML_INJECTION, add_example, click_controls
from playwright.sync_api import expect

from ubench_tasks import load, run


def test_editor_of_removed_case_changes_no_other_case(open_page, write_benchmark, project):
    write_benchmark(checks=["equals"], data={"test": "cases.csv"})
    case_path = project / "cases.csv"
    case_path.write_text("question,answer,context\nsame,a,one\nsame,a,two\n")
    page = open_page()
    click_controls(page, "Benchmarks", "mine", "Edit")
    page.get_by_label("Expected answer").fill("typed")
    click_controls(page, "mine", "Remove")
    remaining_text = case_path.read_text()
    click_controls(page, "Edit")
    expect(page.get_by_label("Expected answer")).to_have_value("a")
    while "no longer" not in page.title():
        assert page.go_back()
    expect(page.get_by_label("Expected answer")).to_have_value("typed")
    expect(page.get_by_role("button", name="Save", exact=True)).to_have_count(0)
    click_controls(page, "Save as a new case")
    assert case_path.read_text() == remaining_text + "same,typed,one\n"

    click_controls(page, "Edit")
    page.get_by_label("Expected answer").fill("stale")
    case_path.write_text(remaining_text := "question,answer,context\nsame,typed,one\n")
    click_controls(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("removed or replaced")
    assert case_path.read_text() == remaining_text


def test_editor_keeps_types_and_copies_all_keys(open_page, write_benchmark, project):
    row = {"question": "How many?", "answer": 12, "turns": ["Sure?"], "checks": [{"regex": "1"}]}
    write_benchmark([row], checks=["equals"])
    case_path = project / "mine.jsonl"
    run("mine", lambda messages: "none", run_id="one")
    page = open_page()
    click_controls(page, "Benchmarks", "mine")
    for text, expected in [("13", 13), ("12", 12), ('""', "")]:
        click_controls(page, "Edit")
        page.get_by_label("Expected answer").fill(text)
        click_controls(page, "Save")
        assert case_path.read_text() == json.dumps(row | {"answer": expected}) + "\n"
    click_controls(page, "Edit")
    page.get_by_label("Question").fill("Copied?")
    page.get_by_label("Expected answer").fill("true")
    page.get_by_label("Type").select_option("JSON")
    click_controls(page, "Save as a new case")
    case_id = load("mine").cases[0].id
    click_controls(page, "Cases", case_id)
    page.get_by_label("Question").fill("Traced?")
    click_controls(page, "Add as a case")
    copied_row, traced_row = map(json.loads, case_path.read_text().splitlines()[1:])
    assert copied_row == row | {"question": "Copied?", "answer": True}
    assert traced_row == row | {"question": "Traced?", "origin": case_id}


def test_examples_survive_reload_conflict_and_reorder(open_page, write_benchmark, project):
    first_row = {
        "id": HTML_INJECTION,
        "question": HTML_INJECTION,
        "answer": "a",
        "tags": ["X"],
        "source": "log",
    }
    second_row = {"id": "e2", "question": "second", "answer": "b"}
    example_path = project / "examples.jsonl"
    example_path.write_text(f"{json.dumps(first_row)}\n{json.dumps(second_row)}\n")
    write_benchmark(examples={"file": example_path.name})
    page = open_page()
    click_controls(page, "Benchmarks", "mine", "Edit and try the prompt", "Move down")
    add_example(page, "Order #12", "1.10")
    page.get_by_label("Expected answer").first.fill("typed")
    example_path.write_text(example_path.read_text().replace('"b"', '"on disk"'))
    page.reload()
    assert page.title() == "The prompt of mine · ubench"
    click_controls(page, "Save")
    expect(page.locator(".example").first.locator(".conflict pre")).to_have_text("on disk")
    click_controls(page, "Keep mine", "Save")
    rows = [json.loads(line) for line in example_path.read_text().splitlines()]
    assert rows == [
        second_row | {"answer": "typed"},
        first_row,
        {"question": "Order #12", "answer": "1.10"},
    ]

    page.get_by_label("System prompt").fill("Kept.")
    click_controls(page, "Remove")
    expect(page.locator(".example")).to_have_count(2)
    click_controls(page, "Reload the examples")
    expect(page.locator(".example")).to_have_count(3)
    expect(page.get_by_label("System prompt")).to_have_value("Kept.")
