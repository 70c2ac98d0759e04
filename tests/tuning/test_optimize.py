"""`ubench optimize`, from the command line to the saved prompt and the report."""

import sys

import pytest
from saved_models import REAL_MODEL

from ubench_tasks import load

APPLICATION_SOURCE = '''
import os

calls = []

def answer(messages):
    """Name a colour that an example has shown, or `pink` if the instruction mentions it."""
    calls.append(messages)
    if len(calls) == int(os.environ.get("STOP_AT", 0)):
        raise KeyboardInterrupt
    state = os.environ.get("APPLICATION_STATE")
    if state == "wrong":
        return "?"
    if state == "unavailable" or (state == "flaky" and len(calls) % 30 == 0):
        raise OSError("the service is unavailable")
    *prefix_texts, question = [message["content"] for message in messages]
    colour = question.split()[0]
    relevant_texts = prefix_texts[:1] if colour == "pink" else prefix_texts[1:]
    return colour if any(colour in text for text in relevant_texts) else "?"

def rewrite_instruction(prompt):
    calls.append([{"content": prompt}])
    return "```\\nName the colour, pink too.\\n```" if "pink" in prompt else "```\\nName it.\\n```"

def raise_error(prompt):
    raise OSError("no credit")

def answer_question_only(question):
    return "red"
'''
OPTIMIZE_COMMAND = ["optimize", "mine", "--model=python:app:answer"]
DEFINITION_HEADER = (
    "name: mine  # ours\ndata: {test: mine.jsonl, train: train.jsonl}\nchecks: [label]\n"
)
SYSTEM_LINE = "system: Name it.\n"
requires_gepa = pytest.mark.skipif(sys.version_info >= (3, 15), reason="gepa has no build for it")


def make_colour_rows(row_numbers, colours):
    case_rows = []
    for row_number in row_numbers:
        colour = colours[row_number % len(colours)]
        question = f"{colour} {row_number**5} {row_number**7}"
        case_rows.append({"question": question, "answer": colour})
    return case_rows


def get_application_calls():
    """Return the application's own list of the messages of each call."""
    from app import calls

    return calls


@pytest.fixture
def write_colour_benchmark(write_benchmark, project):
    """Return a function that writes the application and the benchmark `mine`."""

    def write_colour_benchmark(*colours, extra_yaml=SYSTEM_LINE):
        (project / "app.py").write_text(APPLICATION_SOURCE)
        write_benchmark(make_colour_rows(range(100, 160), colours), name="train").unlink()
        benchmark_path = write_benchmark(make_colour_rows(range(300, 330), colours))
        benchmark_path.write_text(DEFINITION_HEADER + extra_yaml)
        return benchmark_path

    return write_colour_benchmark


def test_optimize_tests_best_prompt_and_saves_it_only_with_accept(write_colour_benchmark, run_cli):
    benchmark_path = write_colour_benchmark("red", "green", "blue")

    [difference] = run_cli(*OPTIMIZE_COMMAND, "--json").json["differences"]
    assert difference["a"] == 0
    assert difference["b"] == 1
    assert difference["finding"] == "better"
    assert benchmark_path.read_text() == DEFINITION_HEADER + SYSTEM_LINE
    calls = get_application_calls()
    test_questions = {case.question for case in load("mine").cases}
    assert sum(call[-1]["content"] in test_questions for call in calls) == 60
    assert test_questions.isdisjoint(message["content"] for call in calls for message in call[:-1])

    search_call_count = len(calls)
    assert "+examples:" in run_cli(*OPTIMIZE_COMMAND, "--accept").stdout
    assert len(calls) == search_call_count + 60  # the test cases under both prompts, and no search
    expected_start = f"{DEFINITION_HEADER}{SYSTEM_LINE}examples:\n  - question: "
    assert benchmark_path.read_text().startswith(expected_start)
    later_run = run_cli("run", "mine", "--model=python:app:answer", "--json").json
    assert later_run["benchmarks"]["mine"]["metrics"]["label"]["value"] == 1


@pytest.mark.parametrize("application_state", ["wrong", "unavailable", "flaky"])
def test_accept_saves_nothing_after_the_application_broke(
    write_colour_benchmark, run_cli, monkeypatch, application_state
):
    benchmark_path = write_colour_benchmark("red", "green", "blue")
    original_definition = benchmark_path.read_text()
    assert run_cli(*OPTIMIZE_COMMAND).exit_code == 0

    monkeypatch.setenv("APPLICATION_STATE", application_state)
    assert run_cli(*OPTIMIZE_COMMAND, "--accept").exit_code == 1
    assert benchmark_path.read_text() == original_definition

    monkeypatch.delenv("APPLICATION_STATE")
    assert run_cli(*OPTIMIZE_COMMAND, "--accept", "--json").json["accepted"] is True


def test_accept_saves_nothing_while_a_test_case_ends_in_an_error(
    write_colour_benchmark, run_cli, monkeypatch
):
    write_colour_benchmark("red", "green", "blue", extra_yaml=SYSTEM_LINE + "gates: {}\n")
    run_cli(*OPTIMIZE_COMMAND)
    monkeypatch.setenv("APPLICATION_STATE", "flaky")
    rejected_result = run_cli(*OPTIMIZE_COMMAND, "--accept", "--json")
    assert rejected_result.exit_code == 3
    assert rejected_result.json["accepted"] is False


def test_accept_reuses_replies_that_are_known_to_be_unchanged(write_colour_benchmark, run_cli):
    write_colour_benchmark("red", "green", "blue")
    run_cli(*OPTIMIZE_COMMAND, "--app-version=1")
    calls = get_application_calls()
    calls.clear()
    report = run_cli(*OPTIMIZE_COMMAND, "--app-version=1", "--accept", "--json").json
    assert report["accepted"] is True
    assert calls == []


@requires_gepa
def test_teacher_rewrites_the_instruction_from_failures(write_colour_benchmark, run_cli, project):
    system_path = project / "system.txt"
    system_path.write_bytes(b"Name it.\r\n")
    write_colour_benchmark("pink", "red", extra_yaml="system: {file: system.txt}\n")
    assert "no credit" in run_cli(*OPTIMIZE_COMMAND, "--teacher=python:app:raise_error").stderr

    teacher_option = "--teacher=python:app:rewrite_instruction"
    report = run_cli(*OPTIMIZE_COMMAND, teacher_option, "--accept", "--json").json
    assert report["benchmarks"]["mine"]["metrics"]["label"]["value"] == 1
    assert system_path.read_bytes() == b"Name the colour, pink too.\r\n"
    teacher_calls = [call for call in get_application_calls() if len(call) == 1]
    teacher_prompts = "".join(call[0]["content"] for call in teacher_calls)
    assert not any(case.question in teacher_prompts for case in load("mine").cases)


def test_optimize_resumed_after_interruption_gives_same_result(
    write_colour_benchmark, run_cli, monkeypatch
):
    write_colour_benchmark("red", "pink")
    reference_report = run_cli(*OPTIMIZE_COMMAND, "--out=reference", "--json").json
    calls = get_application_calls()
    reference_call_count = len(calls)
    calls.clear()

    monkeypatch.setenv("STOP_AT", "80")
    assert run_cli(*OPTIMIZE_COMMAND, "--out=resumed").exit_code == 130
    resumed_report = run_cli(*OPTIMIZE_COMMAND, "--out=resumed", "--json").json

    assert resumed_report["rounds"] == reference_report["rounds"]
    assert resumed_report["examples"] == reference_report["examples"]
    # At most one lost batch is repeated, and the test cases run once more.
    assert reference_call_count < len(calls) <= reference_call_count + 24 + 30


def test_optimize_stops_at_call_and_time_budgets(write_colour_benchmark, run_cli):
    write_colour_benchmark("red", "pink")
    report = run_cli(*OPTIMIZE_COMMAND, "--calls=40", "--json").json
    assert report["stopped"] == "the calls are used up"
    assert len(get_application_calls()) == 30 + 36 + 30
    assert "No prompt did better" in run_cli(*OPTIMIZE_COMMAND, "--minutes=0", "--overwrite").stdout


def test_optimize_rejects_a_target_that_gets_no_prompt(write_colour_benchmark, run_cli):
    write_colour_benchmark("red", "pink")
    rejected_result = run_cli("optimize", "mine", "--model=python:app:answer_question_only")
    assert "only the question" in rejected_result.stderr


def test_accept_rejects_a_builtin_benchmark(write_colour_benchmark, run_cli):
    write_colour_benchmark("red", "pink")
    rejected_result = run_cli("optimize", "refill", "--model=python:app:answer", "--accept")
    assert "a built-in benchmark cannot be edited" in rejected_result.stderr


def test_accept_saves_nothing_if_a_benchmark_with_the_same_file_breaks(
    write_colour_benchmark, write_benchmark, run_cli, project
):
    examples_path = project / "examples.jsonl"
    examples_path.write_text('{"question": "grey", "answer": "grey"}\n')
    examples_line = "examples: {file: examples.jsonl}\n"
    write_colour_benchmark("red", "green", extra_yaml=SYSTEM_LINE + examples_line)
    case_rows = [{"question": f"red {number}", "answer": "?"} for number in range(9)]
    write_benchmark(case_rows, name="other", checks=["equals"], examples={"file": "examples.jsonl"})

    rejected_result = run_cli(*OPTIMIZE_COMMAND, "--accept", "--json")

    assert rejected_result.exit_code == 1
    assert rejected_result.json["broken"][0] == "other: equals"
    assert examples_path.read_text().count("\n") == 1


def test_accept_saves_nothing_if_the_test_cases_regress(
    write_colour_benchmark, write_benchmark, run_cli
):
    benchmark_path = write_colour_benchmark("red", "green")
    write_benchmark([{"question": f"red {number}", "answer": "?"} for number in range(9)])
    original_definition = DEFINITION_HEADER.replace("label", "equals") + SYSTEM_LINE + "gates: {}\n"
    benchmark_path.write_text(original_definition)

    rejected_result = run_cli(*OPTIMIZE_COMMAND, "--accept")

    assert rejected_result.exit_code == 1
    assert "worse than before: mine: equals" in rejected_result.stdout
    assert benchmark_path.read_text() == original_definition


def load_refill_label_rows(split_name, row_count):
    cases = load("refill").load_split(split_name)[:row_count]
    return [{"question": case.question, "answer": case.answer["label"]} for case in cases]


@pytest.mark.model
def test_optimize_improves_real_model_with_examples(write_trainable_benchmark, run_cli):
    write_trainable_benchmark(
        load_refill_label_rows("train", 20),
        load_refill_label_rows("test", 12),
        system="Route it.",
        generation={"max_new_tokens": 4},
    )
    search_options = ["--examples=6", "--calls=18", "--json"]
    report = run_cli("optimize", "mine", "--model", REAL_MODEL, *search_options).json
    [difference] = report["differences"]
    assert difference["b"] >= difference["a"] + 0.4
