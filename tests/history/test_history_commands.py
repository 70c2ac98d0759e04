"""The commands that read the history: output formats, output files and an empty history."""

import csv
import io
import json
import re

import pytest
from markdown_it import MarkdownIt

from ubench_tasks import run


@pytest.mark.parametrize(
    "reply_text",
    ["<img src=x onerror=alert(1)>", "=1+1", "a|b\\|c\n# d", "[x](//e.com) `@team` www.e.com"],
)
def test_reports_escape_reply_in_every_format(run_cli, write_benchmark, project, reply_text):
    write_benchmark("a")
    run("mine", lambda _: reply_text)

    markdown_report = run_cli("show", "--format=markdown").stdout
    rendered_html = MarkdownIt("commonmark").enable("table").render(markdown_report)
    html_outside_code = re.sub("<code>.*?</code>", "", rendered_html)
    assert not re.search("<img|<a |<h1|@team|www", html_outside_code)
    table_rows = rendered_html.split("<tbody>")[-1].split("<tr>")[1:]
    assert {table_row.count("<td>") for table_row in table_rows} == {4}

    [csv_row] = csv.DictReader(io.StringIO(run_cli("show", "--format=csv").stdout))
    assert csv_row["reply"] == (f"'{reply_text}" if reply_text.startswith("=") else reply_text)

    assert run_cli("report").exit_code == 0
    html_report = (project / ".ubench/report.html").read_text()
    assert "<svg" in html_report
    assert not re.search("<img|<script|<link|href=", html_report)


def test_out_infers_format_and_does_not_overwrite(run_cli, write_benchmark, project):
    write_benchmark("a")
    run("mine", str)
    assert run_cli("leaderboard", "--out=board.json").exit_code == 0
    assert "mine" in json.loads((project / "board.json").read_text())["benchmarks"]
    assert "--overwrite" in run_cli("leaderboard", "--out=board.json").stderr


@pytest.mark.parametrize("command", ["runs", "leaderboard", "health", "show", "compare", "report"])
def test_command_on_empty_history_creates_no_file(run_cli, project, command):
    cli_result = run_cli(command)
    assert re.search("(?i)no (complete |finished )?run", cli_result.stdout + cli_result.stderr)
    assert not (project / ".ubench").exists()


def test_show_keeps_settings_of_models_with_same_name(run_cli, write_benchmark, project):
    (project / "pyproject.toml").write_text(
        "[tool.ubench]\n"
        'unit = {model = "python:json:dumps", app_version = "small"}\n'
        'integration = {model = "python:json:dumps", app_version = "large"}\n'
    )
    write_benchmark(name="one")
    write_benchmark(name="two", level="integration")
    run(["one", "two"])
    results = run_cli("show", "--json").json["benchmarks"].values()
    app_versions = [result["setup"]["model"]["settings"]["app_version"] for result in results]
    assert app_versions == ["small", "large"]
