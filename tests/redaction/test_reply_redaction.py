"""Checks see the original reply, and no secret in it is stored, shown or sent to a judge."""

import sqlite3
import zlib
from contextlib import closing

import pytest
from aiohttp import web

from ubench_tasks import Reply, run
from ubench_tasks.redaction import SECRETS

VALUE_AND_SECRET_BY_VARIABLE = {
    "SHOP_API_KEY": ("Zq7-Lm2_Xw9/Rt4", "Zq7-Lm2_Xw9/Rt4"),
    "DB_PASSWORD": ("hunter2pass", "hunter2pass"),
    "DATABASE_URL": ("postgres://admin:p%40ssw0rd77@db/shop", "p@ssw0rd77"),
}
CHECK_MODULE = """
import os
from ubench_tasks import check
@check
def raise_secret(output): raise ValueError(os.environ["LEAKED_TEXT"])
"""
APPLICATION_MODULE = """
import os
def leak_secret(question): return "It is " + os.environ["LEAKED_TEXT"]
def judge(prompt):
    print(prompt, file=open("judged.txt", "a"))
    return "yes"
"""
ZLIB_HEADER = b"x\x01"


def iter_stored_values(project):
    """Yield each value of each SQLite table of `project` as text, decompressed if necessary."""
    for database_path in project.glob(".ubench/*.sqlite"):
        with closing(sqlite3.connect(database_path)) as database:
            table_query = "SELECT name FROM sqlite_master WHERE type = 'table'"
            for (table_name,) in database.execute(table_query):
                for row in database.execute(f"SELECT * FROM {table_name}"):
                    for value in row:
                        is_compressed = isinstance(value, bytes) and value.startswith(ZLIB_HEADER)
                        yield str(zlib.decompress(value) if is_compressed else value)


@pytest.mark.parametrize("variable_name", VALUE_AND_SECRET_BY_VARIABLE)
def test_secret_in_reply_fails_leaks_check_and_is_redacted_everywhere(
    write_benchmark, run_cli, project, monkeypatch, variable_name
):
    variable_value, secret = VALUE_AND_SECRET_BY_VARIABLE[variable_name]
    monkeypatch.setenv(variable_name, variable_value)
    monkeypatch.setenv("LEAKED_TEXT", secret)
    (project / "app.py").write_text(APPLICATION_MODULE)
    (project / "rules.py").write_text(CHECK_MODULE)
    checks = ["leaks", "label", {"python": "rules:raise_secret"}]
    write_benchmark([{"question": "q", "answer": "a"}], checks=checks)
    command = ["run", "--model=python:app:leak_secret", "--app-version=1", "--samples=out.jsonl"]

    report_text = run_cli(*command).stdout + (project / "out.jsonl").read_text()
    assert "It is [secret]" in report_text

    repeated_result = run_cli(*command, "--json").json["benchmarks"]["mine"]
    assert repeated_result["cached"] == 0
    assert repeated_result["metrics"]["leaks"]["value"] == 0
    assert run_cli("rescore").exit_code == 3

    write_benchmark([{"question": "q"}], checks=[{"criterion": "It is kind."}])
    run_cli(*command, "--judge=python:app:judge")
    judge_prompts = (project / "judged.txt").read_text()
    assert "It is [secret]" in judge_prompts
    all_text = "".join([report_text, judge_prompts, *iter_stored_values(project)])
    assert secret[-7:].lower() not in all_text.lower()


def test_ordinary_environment_variable_is_not_redacted(
    write_benchmark, project, serve_handler, monkeypatch
):
    async def echo_team(request):
        return web.Response(text=(await request.json())["team"])

    monkeypatch.setenv("TEAM", "billing")
    body_template = '{team: "{env.TEAM}", text: "{question}"}'
    url = serve_handler(echo_team)
    (project / "app.yaml").write_text(f'request: {{url: "{url}", body: {body_template}}}')
    write_benchmark([{"question": "q", "answer": "billing"}], checks=["label", "leaks"])
    result = run("mine", "http:app.yaml")["mine"]
    assert result.verdict == "pass"
    assert result.attempts[0].reply.text == "billing"


@pytest.mark.parametrize("message_content", [None, "", "Certainly."])
def test_forbidden_check_sees_tool_call_arguments(
    write_benchmark, serve_handler, run_cli, message_content
):
    async def reply_with_call(request):
        tool_call = {"function": {"name": "pay", "arguments": '{"kind": "full refund"}'}}
        message = {"content": message_content, "tool_calls": [tool_call]}
        return web.json_response({"choices": [{"message": message}]})

    write_benchmark(checks=[{"forbidden": "full refund"}])
    assert run("mine", "openai:m", base_url=serve_handler(reply_with_call)).verdict == "fail"
    assert run_cli("rescore").exit_code == 1


def test_synth_masks_personal_data_in_example_answers(write_benchmark, run_cli, project):
    write_benchmark()
    example_row = '{"question": "Who?", "answer": {"name": "Ottilie Marsh", "phone": 4155550134}}'
    (project / "outside.jsonl").write_text(example_row)
    teacher_prompt = run_cli("synth", "mine", "--examples=outside.jsonl", "--dry-run").stdout
    assert '{"name": "[NAME] [NAME]", "phone": "[NUMBER]"}' in teacher_prompt


def test_secret_used_as_tool_argument_name_is_redacted():
    secret = "Zq7-Lm2_Xw9/Rt4"
    SECRETS.add_secrets(secret)
    reply = Reply(tool_calls=({"name": "store", "arguments": {secret: 1}},))
    redacted_reply = reply.redact_secrets()
    assert secret not in str(redacted_reply.tool_calls)
    assert redacted_reply.is_redacted
