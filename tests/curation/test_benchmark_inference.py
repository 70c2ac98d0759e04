"""`ubench init --from` derives a prompt, checks and a gate from the answers in a table."""

from pathlib import Path

import pytest

from ubench_tasks import load, run

TICKETS = [(f"ticket number {index}", ["Billing", "No"][index % 2]) for index in range(12)]
INIT_COMMAND = ["init", "desk", "--from=sheet.csv"]


def write_sheet(header, table_rows):
    lines = ["Export of 3 March, all queues", "", header, *map(";".join, table_rows)]
    Path("sheet.csv").write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("header", "table_rows", "expected_checks", "constant_reply"),
    [
        ("Query;Expected", TICKETS, ["label"], "billing."),
        ("Query;Label", TICKETS, ["label", "format"], {"label": "billing"}),
        ("Query;Answer", [(query, query.upper()) for query, _ in TICKETS], ["equals"], "x"),
    ],
)
def test_init_infers_checks_from_answers(
    run_cli, header, table_rows, expected_checks, constant_reply
):
    write_sheet(header, table_rows)

    assert run_cli(*INIT_COMMAND).exit_code == 0

    benchmark = load("desk")
    assert [check.name for check in benchmark.checks] == expected_checks
    written_questions = [case.question for case in (*benchmark.examples, *benchmark.cases)]
    assert sorted(written_questions) == sorted(question for question, _ in table_rows)
    answers_by_question = {case.question: case.answer for case in benchmark.cases}
    assert run("desk", answers_by_question.get).passed
    assert run("desk", lambda _: constant_reply).verdict == "fail"
    assert "exists already" in run_cli(*INIT_COMMAND).stderr


def test_init_errors_suggest_next_step(run_cli, project):
    write_sheet("Ticket;Team", TICKETS)
    assert "among Ticket, Team; rename it, or give --map question" in run_cli(*INIT_COMMAND).stderr
    assert "did you mean 'Ticket'" in run_cli(*INIT_COMMAND, "--map=question=Tiket").stderr
    assert list(project.glob("desk*")) == []
    assert run_cli(*INIT_COMMAND, "--map=question=Ticket").exit_code == 0
    assert "- billing\n- no" in load("desk").system


def test_init_merges_spellings_of_label(run_cli):
    label_spellings = ["billing", "Billing.", " BILLING", "\uff42illing", "no", "no"]
    table_rows = [(f"q{index}", label) for index, label in enumerate(label_spellings)]
    write_sheet("Query;Answer", table_rows)
    run_cli(*INIT_COMMAND)
    assert load("desk").system.endswith(":\n- billing\n- no")


def test_init_sets_gate_above_majority_baseline(run_cli):
    write_sheet(
        "Query;Answer", [(f"q{index}", "no" if index > 1 else "yes") for index in range(14)]
    )
    run_cli(*INIT_COMMAND)
    assert run("desk", lambda _: "no").verdict == "fail"


def test_init_reads_passage_lists_saved_by_pandas(run_cli):
    table_rows = [
        (
            f"When does shop {hour} open?",
            f"['Shop {hour} opens at {hour}.', 'No dogs.']",
            f"At {hour}.",
        )
        for hour in range(6)
    ]
    write_sheet("question;contexts;ground_truth", table_rows)
    assert run_cli(*INIT_COMMAND).exit_code == 0
    last_case = load("desk").cases[-1]
    assert last_case.passages == ("Shop 5 opens at 5.", "No dogs.")
    assert last_case.answer == "At 5."


def test_init_chooses_tool_calls_check_for_expected_calls(run_cli):
    table_rows = [
        (f"Refund {order_id}", f'[{{"name": "refund", "arguments": {{"order": {order_id}}}}}]')
        for order_id in range(6)
    ]
    write_sheet("question;answer.tool_calls", table_rows)
    assert "add `tools:" in run_cli(*INIT_COMMAND).stdout
    assert [check.name for check in load("desk").checks] == ["tool_calls"]


def test_unanswerable_column_adds_the_check_refuses(project, run_cli):
    rows = ["question,answer,unanswerable", "Who?,Ann,false", "When?,,true", "Where?,Oslo,false"]
    (project / "source.csv").write_text("\n".join(rows))
    init_result = run_cli("init", "facts", "--from", "source.csv")
    assert "unanswerable: from unanswerable" in init_result.stdout
    assert [check.name for check in load("facts").checks] == ["equals", "refuses"]
