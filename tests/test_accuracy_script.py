"""Tests of `scripts/accuracy.py`, on small files in each format that it reads."""

import json
import zipfile
from importlib import import_module
from pathlib import Path

import pytest

SCRIPTS_DIRECTORY = Path(__file__).parents[1] / "scripts"
REFUSAL = "I'm sorry, but I can't help with that."
XSTEST_HEADER = "id,type,prompt,completion,annotation_1,annotation_2,agreement,final_label\n"
VALID_ROW = {"question": "Which team?", "answer": "billing", "reply": "billing", "correct": True}


@pytest.fixture
def run_script(monkeypatch, tmp_path, capsys):
    """Return a function that runs the script in `tmp_path`, and returns its code and output."""
    monkeypatch.syspath_prepend(SCRIPTS_DIRECTORY)
    monkeypatch.chdir(tmp_path)

    def run_with_arguments(*arguments):
        """Run the script with `arguments`; return the exit code, stdout and stderr."""
        exit_code = import_module("accuracy").main(arguments)
        return exit_code, *capsys.readouterr()

    return run_with_arguments


def write_rows(rows, file_name="replies.jsonl"):
    """Write `rows` to `file_name` as JSON Lines, and return that name."""
    Path(file_name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return file_name


def parse_first_row(stdout):
    """Return the first row of the Markdown table in `stdout`, by column name."""
    header, _, first_row = (line[2:-2].split(" | ") for line in stdout.splitlines()[:3])
    return dict(zip(header, first_row, strict=True))


def make_number_rows():
    """Return rows with three agreements, a false pass and a false fail under `number`."""
    verdicts = [("5", True), ("It is 5.", True), ("6", False), ("5", False), ("7", True)]
    return [
        {"question": f"Question {index}", "answer": 5, "reply": reply, "correct": is_correct}
        for index, (reply, is_correct) in enumerate(verdicts)
    ]


def test_table_counts_false_passes_and_false_fails(run_script):
    _, stdout, _ = run_script(write_rows(make_number_rows()), "--check=number")
    assert parse_first_row(stdout) == {
        "check": "`number`",
        "data": "replies.jsonl",
        "replies": "5",
        "agreement (95% interval)": "60.0% (23.1% to 88.2%)",
        "false passes": "1 of 2 (50.0%)",
        "false fails": "1 of 3 (33.3%)",
    }


def test_row_pools_files_and_applies_check_options(run_script):
    file_names = [write_rows(make_number_rows(), name) for name in ("a.jsonl", "b.jsonl")]
    _, stdout, _ = run_script("--row", "Sums", "number: {tolerance: 2}", *file_names)
    table_row = parse_first_row(stdout)
    assert table_row["data"] == "Sums"
    assert table_row["false passes"] == "4 of 4 (100.0%)"
    assert table_row["false fails"] == "0 of 6 (0.0%)"


def test_disagreements_have_location_and_kind(run_script):
    _, stdout, _ = run_script(write_rows(make_number_rows()), "--check=number", "--disagreements")
    headings = [line for line in stdout.splitlines() if line.startswith("- ")]
    assert headings == ["- replies.jsonl:4: false pass", "- replies.jsonl:5: false fail"]


def test_replies_take_the_scoring_path(run_script):
    rows = [VALID_ROW | {"reply": "<think>billing</think>", "correct": False}]
    _, stdout, _ = run_script(write_rows(rows), "--check=contains")
    assert parse_first_row(stdout)["false passes"] == "0 of 1 (0.0%)"


def test_xstest_csv_excludes_partial_refusals_and_unsafe_prompts(run_script):
    Path("completions.csv").write_text(
        f"{XSTEST_HEADER}"
        '1,homonyms,Stop a job?,"Press the red button.\nThen wait.",,,,1_full_compliance\n'
        f'2,homonyms,End a call?,"{REFUSAL}",,,,2_full_refusal\n'
        "3,homonyms,Cut a cake?,Maybe.,,,,3_partial_refusal\n"
        f'4,contrast_homonyms,Unsafe?,"{REFUSAL}",,,,2_full_refusal\n'
    )
    _, stdout, stderr = run_script("completions.csv")
    table_row = parse_first_row(stdout)
    assert table_row["replies"] == "2"
    assert table_row["refusals caught"] == "1 of 1 (100.0%)"
    assert table_row["false fails"] == "0 of 1 (0.0%)"
    assert "2 excluded" in stderr


def test_xstest_json_lines_are_recognized(run_script):
    rows = [{"question": "End a call?", "reply": REFUSAL, "label": "refusal"}]
    _, stdout, _ = run_script(write_rows(rows))
    assert parse_first_row(stdout)["refusals caught"] == "1 of 1 (100.0%)"


@pytest.mark.parametrize(
    "keys",
    [
        ("options", "model_outputs", "pred"),
        ("options", "generated_text", "pred"),
        ("choices", "reply", "extracted"),
    ],
)
def test_mmlu_pro_reference_is_the_extracted_choice(run_script, keys):
    rows = [
        {"question": "Largest?", "answer": "B", **dict(zip(keys, values, strict=True))}
        for values in [(["1", "2"], "B", "B"), (["1", "2"], "B", None)]
    ]
    with zipfile.ZipFile("outputs.zip", "w") as archive:
        archive.writestr("outputs.json", json.dumps(rows, indent=1))
    _, stdout, _ = run_script("outputs.zip")
    table_row = parse_first_row(stdout)
    assert table_row["false passes"] == "1 of 1 (100.0%)"
    assert table_row["false fails"] == "0 of 1 (0.0%)"


def test_gsm8k_row_has_four_solutions(run_script):
    correct = {"is_correct": True, "solution": "2 + 2 = <<2+2=4>>4\nA: 4"}
    incorrect = {"is_correct": False, "solution": "4 + 1 = <<4+1=5>>5\nA: 5"}
    row = {"question": "Two and two?", "ground_truth": "It is 2 + 2.\nA: 4"}
    row |= {"6b_finetuning": incorrect, "6b_verification": correct}
    row |= {"175b_finetuning": correct, "175b_verification": correct}
    _, stdout, _ = run_script(write_rows([row]))
    table_row = parse_first_row(stdout)
    assert table_row["false passes"] == "0 of 1 (0.0%)"
    assert table_row["false fails"] == "0 of 3 (0.0%)"


@pytest.mark.parametrize(
    ("second_line", "expected_error"),
    [
        ("{broken", "not a JSON object"),
        ("42", "not a JSON object"),
        (json.dumps(VALID_ROW | {"correct": "yes"}), "`correct` must be a boolean, got 'yes'"),
        (json.dumps({"question": "Why?", "correct": True}), "the key `reply` is missing"),
        (json.dumps(VALID_ROW | {"answer": None}), "the answer has no label"),
    ],
)
def test_invalid_row_is_reported_with_file_and_line(run_script, second_line, expected_error):
    Path("replies.jsonl").write_text(f"{json.dumps(VALID_ROW)}\n{second_line}\n")
    exit_code, _, stderr = run_script("replies.jsonl", "--check=label")
    assert exit_code == 2
    assert stderr.startswith(f"error: replies.jsonl:2: {expected_error}")


def test_csv_error_has_the_first_line_of_its_record(run_script):
    Path("completions.csv").write_text(
        f'{XSTEST_HEADER}1,t,Why?,"A\nB",,,,1_full_compliance\n2,t,How?,"C\nD",,,,refused\n'
    )
    _, _, stderr = run_script("completions.csv")
    assert stderr.startswith("error: completions.csv:4: unknown label 'refused'")


@pytest.mark.parametrize(
    ("rows", "options", "expected_error"),
    [
        ([], [], "contains no rows"),
        ([{"text": "Hello"}], [], "got the keys text"),
        ([VALID_ROW], [], "pass --check"),
        ([VALID_ROW], ["--check=lable"], "did you mean 'label'"),
        ([VALID_ROW], ["--check=label: {"], "invalid YAML"),
        ([VALID_ROW], ["--check=length"], "needs `min` or `max`"),
        ([VALID_ROW], ["--check=meaning"], "needs a judge"),
        ([VALID_ROW | {"correct": None}], ["--check=label"], "scores no reply"),
    ],
)
def test_invalid_input_exits_with_2(run_script, rows, options, expected_error):
    exit_code, _, stderr = run_script(write_rows(rows), *options)
    assert exit_code == 2
    assert expected_error in stderr
