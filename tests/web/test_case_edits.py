"""An edit of a case changes that case alone, keeps its types and loses none of its keys."""

import json

import pytest
from case_files import FORMATTERS, for_each_format

from ubench_tasks import load, load_run, run
from ubench_tasks.records.serialization import serialize_case_row
from ubench_tasks.redaction import REDACTION_MARKER, SECRETS

LIST_URL, EDITOR_URL = "/benchmark/mine", "/benchmark/mine/case"
SECRET = "sk-live-8c1f0e77b2d94a53"
FULL_ROW = {
    "id": "full",
    "question": "When do you open?",
    "answer": "At nine.",
    "tags": ["Hours", "VIP, gold"],
    "category": "shop",
    "source": "ticket 7",
    "context": ["We open at nine."],
    "history": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}],
    "turns": ["And on Sundays?"],
    "checks": [{"contains": "nine"}],
}


@pytest.fixture
def write_cases(write_benchmark, project):
    def write_cases(rows, file_format="jsonl"):
        write_benchmark(checks=["equals"], data={"test": f"cases.{file_format}"})
        case_path = project / f"cases.{file_format}"
        case_path.write_text(FORMATTERS[file_format](rows))
        return case_path

    return write_cases


@pytest.fixture
def open_editor(open_form):
    return lambda index: open_form(f"{EDITOR_URL}?id={load('mine').cases[index].id}")


def read_last_row(case_path):
    return json.loads(case_path.read_text().splitlines()[-1])


@for_each_format
@pytest.mark.parametrize(
    "rows",
    [
        [{"question": f"q{index}", "answer": "a"} for index in range(3)],
        [{"question": "same", "answer": "a", "context": f"c{index}"} for index in range(3)],
        [{"question": "same", "answer": "a"}] * 3,
    ],
    ids=["distinct", "repeated_question", "identical"],
)
@pytest.mark.slow
def test_edit_of_removed_case_is_rejected(write_cases, open_editor, open_form, file_format, rows):
    case_path = write_cases(rows, file_format)
    editor = open_editor(0)
    row_actions = open_form(LIST_URL, "/cases")
    assert row_actions.submit(action="remove").status_code == 303
    remaining_text = case_path.read_text()
    assert editor.submit(action="save", answer="b").status_code == 409
    assert row_actions.submit(action="block").status_code == 409
    assert row_actions.submit(action="remove").status_code == 409
    assert case_path.read_text() == remaining_text


@for_each_format
def test_edit_follows_case_whose_id_has_shifted(write_cases, open_editor, file_format):
    rows = [{"question": "same", "answer": answer} for answer in "abc"]
    write_cases(rows, file_format)
    editor = open_editor(1)
    write_cases(rows[1:], file_format)
    assert editor.submit(action="save", answer="edited").status_code == 303
    assert [case.answer for case in load("mine").cases] == ["edited", "c"]


def test_edit_is_rejected_after_ids_are_renumbered(write_cases, open_editor):
    def make_numbered_rows(questions):
        return [
            {"id": number, "question": question, "answer": "a"}
            for number, question in enumerate(questions, start=1)
        ]

    write_cases(make_numbered_rows("xyz"), "csv")
    editor = open_editor(1)
    write_cases(make_numbered_rows("xz"), "csv")
    assert editor.submit(action="save", answer="b").status_code == 409


def test_edit_keeps_change_of_another_key_on_disk(write_cases, open_editor):
    case_path = write_cases([{"question": "q", "answer": "a"}])
    editor = open_editor(0)
    write_cases([{"question": "new", "answer": "b"}, {"question": "q", "answer": "a", "note": 1}])
    editor.submit(action="save", answer="c")
    assert read_last_row(case_path) == {"question": "q", "answer": "c", "note": 1}


@pytest.mark.parametrize("file_format", ["jsonl", "json", "yaml"])
@pytest.mark.parametrize(
    ("old_answer", "text", "answer_type", "expected"),
    [
        (12, "13", None, 13),
        (12, "-0.5", None, -0.5),
        (True, "False", None, False),
        ("12", "13", None, "13"),
        ("true", "false", None, "false"),
        ("1.20", "1.10", None, "1.10"),
        ("[1]", "[2]", None, "[2]"),
        ("a", '""', None, ""),
        ("", "a", None, "a"),
        ("  indented\n", "  changed\n", None, "  changed\n"),
        ([1, 2], "[1, 3]", None, [1, 3]),
        ("12", "12", "JSON", 12),
        (12, "12", "text", "12"),
    ],
)
@pytest.mark.slow
def test_answer_keeps_its_type(
    write_cases, open_editor, file_format, old_answer, text, answer_type, expected
):
    write_cases([{"question": "q", "answer": old_answer}], file_format)
    type_field = {"answer_type": answer_type} if answer_type else {}
    assert open_editor(0).submit(action="save", answer=text, **type_field).status_code == 303
    assert repr(load("mine").cases[0].answer) == repr(expected)


@pytest.mark.parametrize("text", ["1,000", "1e999", "true"])
def test_number_is_not_silently_replaced_by_text(write_cases, open_editor, text):
    write_cases([{"question": "q", "answer": 12}])
    assert "must be a number" in open_editor(0).submit(action="save", answer=text).json()["error"]


def test_new_answer_has_type_of_other_answers(write_cases, open_form):
    case_path = write_cases([{"question": "q", "answer": 12}, {"question": "p", "answer": ""}])
    open_form(EDITOR_URL).submit(action="add", question="r", answer="7")
    assert read_last_row(case_path) == {"question": "r", "answer": 7}


def test_empty_answer_in_csv_expects_empty_reply(write_cases, open_editor):
    write_cases([{"question": "q", "answer": "a"}], "csv")
    open_editor(0).submit(action="save", answer='""')
    assert run("mine", lambda _: "", record=False)["mine"].failure_count == 0
    assert run("mine", lambda _: "a", record=False)["mine"].failure_count == 1


def test_integer_label_and_spelling_of_tags_are_kept(write_cases, open_editor):
    case_path = write_cases([{"question": "q", "label": 1, "tags": ["VIP", 2024]}])
    editor = open_editor(0)
    editor.submit(action="save", answer='{"label": "2"}', tags=editor.fields["tags"] + ", new")
    assert read_last_row(case_path) == {"question": "q", "label": 2, "tags": ["VIP", 2024, "new"]}


@pytest.mark.parametrize(
    "fields",
    [{"answer": "[1]", "answer_type": "text"}, {"question": "question", "answer": "answer"}],
    ids=["text_read_as_list", "row_read_as_header"],
)
def test_edit_that_would_be_misread_is_rejected(write_cases, open_editor, fields):
    case_path = write_cases([{"question": question, "answer": "a"} for question in "qr"], "csv")
    original = case_path.read_bytes()
    assert "nothing was saved" in open_editor(0).submit(action="save", **fields).json()["error"]
    assert case_path.read_bytes() == original


def test_field_with_unrepresentable_character_is_not_changed(write_cases, open_editor):
    case_path = write_cases([{"question": "q", "answer": "half \ud83d"}])
    editor = open_editor(0)
    answer = editor.fields["answer"] + "!"
    assert "cannot keep" in editor.submit(action="save", answer=answer).json()["error"]
    editor.submit(action="add", question="r")
    assert read_last_row(case_path) == {"question": "r", "answer": "half \ud83d"}


@pytest.mark.parametrize("key", ["checks", " Checks", "id"])
def test_other_keys_cannot_set_reserved_key(write_cases, open_editor, key):
    write_cases([{"question": "q", "answer": "a"}])
    response = open_editor(0).submit(action="save", other_keys=json.dumps({key: "json"}))
    assert "cannot include" in response.json()["error"]


@for_each_format
@pytest.mark.parametrize("is_removed", [False, True], ids=["present", "removed"])
def test_save_as_new_case_copies_all_keys(write_cases, open_editor, file_format, is_removed):
    other_row = {"question": "other", "answer": "a"}
    write_cases([FULL_ROW, other_row], file_format)
    original = load("mine").cases[0]
    editor = open_editor(0)
    if is_removed:
        write_cases([other_row], file_format)
    assert editor.submit(action="add", question="And when?").status_code == 303
    copied_case = load("mine").cases[-1]
    assert serialize_case_row(copied_case) == serialize_case_row(original) | {
        "id": copied_case.id,
        "question": "And when?",
    }


def test_copy_keeps_unnamed_csv_column(write_cases, open_editor):
    case_path = write_cases([], "csv")
    case_path.write_text(",question,answer\n7,q,a\n")
    open_editor(0).submit(action="add", question="r")
    assert case_path.read_text() == ",question,answer\n7,q,a\n7,r,a\n"


@pytest.fixture
def open_trace(write_cases, write_benchmark, open_form):
    """Record a failing run of `row`, and return the form of its trace, set to `kept`."""

    def open_trace(row):
        write_cases([row])
        write_benchmark([{"question": "q", "answer": "a"}], name="kept", checks=["equals"])
        run("mine", lambda messages: "wrong", run_id="one")
        form = open_form(f"/run/one/mine/case?id={row['id']}")
        form.fields["into"] = "kept"
        return form

    return open_trace


def test_trace_copy_has_all_keys(open_trace, project):
    assert open_trace(FULL_ROW).submit().status_code == 303
    assert {"id": "full"} | read_last_row(project / "kept.jsonl") == FULL_ROW


def test_trace_copy_of_removed_case_has_its_checks(open_trace, write_cases, project):
    form = open_trace(FULL_ROW)
    write_cases([{"question": "other", "answer": "a"}])
    form.submit()
    assert read_last_row(project / "kept.jsonl")["checks"] == FULL_ROW["checks"]


def test_trace_copy_takes_python_check_only_from_case_file(open_trace, write_cases, project):
    (project / "rules.py").write_text(
        "from ubench_tasks import check\n@check\ndef is_short(output):\n    return True\n"
    )
    form = open_trace(FULL_ROW | {"checks": [{"python": "rules:is_short"}]})
    assert form.submit().status_code == 303
    write_cases([{"question": "other", "answer": "a"}])
    assert "only in the history" in form.submit(question="again").json()["error"]


def test_trace_copy_keeps_type_of_answer(open_trace, project):
    open_trace({"id": "c", "question": "How many?", "answer": 12}).submit(question="And now?")
    assert read_last_row(project / "kept.jsonl") == {"question": "And now?", "answer": 12}


SECRET_ROW = {"id": "c", "question": f"Is {SECRET} valid?", "answer": "no", "context": SECRET}


def test_trace_copy_restores_redacted_values(open_trace, project):
    SECRETS.add_secrets(SECRET)
    form = open_trace(SECRET_ROW)
    assert SECRET not in json.dumps(form.fields)
    form.submit(question=form.fields["question"] + " Why?")
    expected = SECRET_ROW | {"question": f"Is {SECRET} valid? Why?"}
    assert {"id": "c"} | read_last_row(project / "kept.jsonl") == expected


def test_trace_copy_never_writes_redaction_marker(open_trace, write_cases, project):
    SECRETS.add_secrets(SECRET)
    form = open_trace(SECRET_ROW)
    write_cases([{"question": "other", "answer": "a"}])
    assert REDACTION_MARKER in form.submit().json()["error"]
    assert REDACTION_MARKER in form.submit(question="Only the context is redacted.").json()["error"]
    assert REDACTION_MARKER not in (project / "kept.jsonl").read_text()


@pytest.mark.parametrize("action", ["save", "add"])
def test_editor_shows_markers_and_saves_secrets(write_cases, open_editor, web_client, action):
    other_secret = "pk-test-5d2e91aa07c3"
    SECRETS.add_secrets(SECRET, other_secret)
    row = {"question": f"{SECRET} {other_secret}", "answer": SECRET, "context": SECRET}
    case_path = write_cases([row])
    editor = open_editor(0)
    assert SECRET not in web_client.get(LIST_URL).text + web_client.get(editor.url).text
    first_marker, second_marker = editor.fields["question"].split()
    other_keys = editor.fields["other_keys"].replace("{", '{"note": 1,')
    editor.submit(action=action, question=f"{second_marker} {first_marker}", other_keys=other_keys)
    assert read_last_row(case_path) == row | {"question": f"{other_secret} {SECRET}", "note": 1}


def test_redacted_case_is_not_offered_for_labelling(write_benchmark, web_client):
    SECRETS.add_secrets(SECRET)
    write_benchmark([SECRET_ROW], checks=[{"criterion": "It is kind."}])
    run("mine", lambda messages: "Gladly.", judge=lambda text: "yes")
    assert "No reply is waiting" in web_client.get(f"{LIST_URL}/label?check=criterion").text


@pytest.mark.parametrize(
    ("original", "expected"),
    [
        ("question,answer\nq,a\nr,b\n", "question,answer,block\nq,a,true\nr,b,\n"),
        (
            'Ours;;\r\n\r\nquestion;answer;note\r\nq;a\r\n;;\r\n"r\r\ns";b;"x;y"',
            'Ours;;;\r\n\r\nquestion;answer;note;block\r\nq;a;;true\r\n;;;\r\n"r\r\ns";b;"x;y";',
        ),
        (
            "\ufeffquestion,answer\nq,a\nquestion,answer\nr,b\n",
            "\ufeffquestion,answer,block\nq,a,true\nquestion,answer,block\nr,b,\n",
        ),
    ],
    ids=["plain", "title_and_short_row", "repeated_header"],
)
def test_block_keeps_csv_rectangular(write_cases, open_form, original, expected):
    case_path = write_cases([], "csv")
    case_path.write_bytes(original.encode())
    open_form(LIST_URL, "/cases").submit(action="block")
    assert case_path.read_bytes().decode() == expected


def test_delete_rejects_relative_run_name(write_benchmark, web_client):
    write_benchmark()
    run("mine", str, run_id="kept")
    assert web_client.delete("/runs/last").status_code == 404
    assert load_run("kept").id == "kept"
