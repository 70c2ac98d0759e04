"""Reports as terminal output, CSV and JSON."""

import csv
import io

import pytest
from report_records import SECRET, make_attempt, make_report

from ubench_tasks.redaction import SECRETS
from ubench_tasks.reports.document import Chart, Table, make_heading, make_line
from ubench_tasks.reports.progress import print_regression, show_progress_bar
from ubench_tasks.reports.renderers import render_csv, render_json
from ubench_tasks.reports.terminal import print_blocks


def render_csv_rows(*rows):
    return list(csv.reader(io.StringIO(render_csv(make_report(rows=rows)))))


def test_render_json_writes_one_line():
    assert render_json(make_report()) == '{"key": 1}\n'


def test_render_csv_has_column_for_each_key():
    assert render_csv_rows({"a": 1}, {"b": 2}) == [["a", "b"], ["1", ""], ["", "2"]]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("=1+1", "'=1+1"),
        (" @sum", "' @sum"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        (-1, "-1"),
        ('a,"b"\nc', 'a,"b"\nc'),
        (("é", 1), '["é", 1]'),
        ({"label": "a"}, '{"label": "a"}'),
    ],
)
def test_render_csv_escapes_formulas_and_encodes_collections(value, expected):
    assert render_csv_rows({"value": value})[1] == [expected]


def test_print_blocks_separates_headings_but_not_lines(capsys):
    chart = Chart("omitted", True, {}, {})
    print_blocks([make_line("one"), chart, make_line("two"), make_heading("three")])
    assert capsys.readouterr().out == "one\ntwo\n\nthree\n"


def test_print_blocks_omits_empty_column(capsys):
    print_blocks([Table(["name", "unused"], [["value", ""]])])
    output_lines = capsys.readouterr().out.splitlines()
    assert output_lines[0].split() == ["name"]
    assert output_lines[-1].split() == ["value"]


@pytest.mark.parametrize(
    "build_block",
    [make_line, lambda text: Table(["header"], [[text]]), lambda text: Table([text], [["cell"]])],
    ids=["line", "cell", "header"],
)
def test_print_blocks_shows_untrusted_text_literally(capsys, build_block):
    SECRETS.add_secrets(SECRET)
    print_blocks([build_block(f"[bold]x[/bold] :smile: \x1b[2J {SECRET}")])
    assert "[bold]x[/bold] :smile: \\x1b[2J [secret]" in capsys.readouterr().out


def test_show_progress_bar_is_disabled_without_terminal(capsys):
    with show_progress_bar() as progress_callback:
        assert progress_callback is None


def test_print_regression_writes_case_and_reason_to_stderr(capsys):
    print_regression("mine", make_attempt("c1", "b"))
    assert capsys.readouterr().err == "worse: mine c1 'question c1': equals: differs\n"
