"""Files of the project that a function reads decide whether its replies are reused."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest
from programs import UBENCH_EXECUTABLE

from ubench_tasks import run
from ubench_tasks.user_code.imports import import_function, unload_project_modules

APPLICATION = """
import glob, importlib, json, logging, os, sqlite3, subprocess
from pathlib import Path
{at_import}
def answer(question):
    if question == "q2" and os.environ.get("STOP"):
        raise KeyboardInterrupt
    {in_call}
    return {{"label": "a"}}
"""
READERS = {
    "at import": ("PROMPT = open('data/prompt' + '.txt').read()", "pass"),
    "in each call": ("", "Path('data', 'prompt.txt').read_text()"),
    "in a later call": ("", "question == 'q1' and open('data/prompt.txt').close()"),
    "after chdir": ("os.chdir('data')", "open('prompt.txt').close()"),
    "opened for update": ("", "open('data/prompt.txt', 'r+').close()"),
    "by descriptor": ("", "os.close(os.open('data/prompt.txt', os.O_RDONLY))"),
}
WRITERS = {
    "log": ("LOG = open('app.log', 'a', buffering=1)", "print(question, file=LOG)"),
    "state": ("", "p = Path('data/prompt.txt'); p.write_text(p.read_text() + question)"),
    "state in place": (
        "",
        "f = open('data/prompt.txt', 'r+'); f.write(f.read()[:9] + 'x'); f.close()",
    ),
    "renamed state": (
        "STATE = open('data/prompt.txt').read()",
        "Path('new').write_text(STATE + question); os.replace('new', 'data/prompt.txt')",
    ),
    "database": (
        "DB = sqlite3.connect('app.db', autocommit=True); DB.execute('PRAGMA journal_mode=WAL')",
        "DB.execute(f'CREATE TABLE t{os.urandom(4).hex()} (x)')",
    ),
    "subprocess": ("", "subprocess.run('echo $$ > out', shell=True); open('out').close()"),
    "listed directory": ("", "os.listdir('data'); Path('data', os.urandom(4).hex()).touch()"),
}


@pytest.fixture
def write_application(write_benchmark, project):
    """Write a benchmark and a data file, and return a function that writes `app.py`."""
    write_benchmark("aaa")
    (project / "data").mkdir()
    (project / "data/prompt.txt").write_text("one")

    def write_application(at_import, in_call):
        (project / "app.py").write_text(APPLICATION.format(at_import=at_import, in_call=in_call))

    return write_application


def count_cached_replies(**run_options):
    """Run the application, imported anew as in another process."""
    unload_project_modules([])
    return run("mine", "python:app:answer", **run_options)["mine"].cached_count


def interrupt_run(monkeypatch, **run_options):
    """Start the run "first", and interrupt it at its third case."""
    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setenv("STOP", "1")
        count_cached_replies(run_id="first", if_exists="resume", **run_options)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.slow
def test_edited_input_invalidates_cache(write_application, project, reader):
    write_application(*READERS[reader])
    count_cached_replies(app_version="1", record=False)
    assert count_cached_replies(app_version="1", record=False) == 3
    (project / "data/prompt.txt").write_text("two")
    assert count_cached_replies(app_version="1", record=False) == 0
    assert count_cached_replies(app_version="1", record=False) == 3
    (project / "data/prompt.txt").write_text("one")
    assert count_cached_replies(app_version="1", record=False) == 3


@pytest.mark.parametrize(("new_text", "expected_count"), [("one", 2), ("two", 0)])
@pytest.mark.parametrize("reader", ["at import", "in a later call"])
def test_resume_reuses_replies_only_of_unchanged_inputs(
    write_application, project, monkeypatch, reader, new_text, expected_count
):
    write_application(*READERS[reader])
    interrupt_run(monkeypatch)
    (project / "data/prompt.txt").write_text(new_text)
    assert count_cached_replies(run_id="first", if_exists="resume") == expected_count


@pytest.mark.parametrize(
    "in_call", ["Path('extra.md').exists()", "os.path.isfile('extra.md')", "glob.glob('*.md')"]
)
def test_new_file_that_the_function_looks_for_invalidates_cache(
    write_application, project, in_call
):
    write_application("", in_call)
    count_cached_replies(app_version="1", record=False)
    assert count_cached_replies(app_version="1", record=False) == 3
    (project / "extra.md").write_text("Be brief.")
    assert count_cached_replies(app_version="1", record=False) == 0


def test_second_resume_reuses_replies_made_after_the_edit(write_application, project, monkeypatch):
    write_application(*READERS["in each call"])
    interrupt_run(monkeypatch)
    (project / "data/prompt.txt").write_text("two")
    interrupt_run(monkeypatch)
    assert count_cached_replies(run_id="first", if_exists="resume") == 2


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.slow
def test_outputs_do_not_prevent_reuse(write_application, monkeypatch, writer):
    write_application(*WRITERS[writer])
    interrupt_run(monkeypatch)
    assert count_cached_replies(run_id="first", if_exists="resume") == 2
    count_cached_replies(app_version="1", record=False)
    assert count_cached_replies(app_version="1", record=False) == 3


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.slow
def test_outputs_in_app_source_do_not_prevent_reuse(write_application, monkeypatch, writer):
    write_application(*WRITERS[writer])
    interrupt_run(monkeypatch, app_source=["."])
    assert (
        count_cached_replies(run_id="first", if_exists="resume", app_source=["."], cache=False) == 2
    )
    count_cached_replies(app_source=["."], record=False)
    assert count_cached_replies(app_source=["."], record=False) == 3


@pytest.mark.parametrize("name", ["prompt.txt", "new.txt"])
def test_unopened_file_in_app_source_invalidates_replies(
    write_application, project, monkeypatch, name
):
    write_application("", "")
    interrupt_run(monkeypatch, app_source=["data"])
    (project / "data" / name).write_text("two")
    assert count_cached_replies(run_id="first", if_exists="resume", app_source=["data"]) == 0


def test_output_named_by_app_source_still_invalidates_cache(write_application):
    write_application(*WRITERS["state"])
    count_cached_replies(app_source=["data/prompt.txt"], record=False)
    assert count_cached_replies(app_source=["data/prompt.txt"], record=False) == 0


def add_table(database_path):
    """Change the SQLite database at `database_path` by creating a table."""
    with closing(sqlite3.connect(database_path)) as database:
        database.execute(f"CREATE TABLE t{os.urandom(4).hex()} (x)")


@pytest.mark.parametrize(
    ("in_call", "change"),
    [
        ("glob.glob('data/*.txt')", lambda project: (project / "data/new.txt").touch()),
        ("sqlite3.connect('kb.db').close()", lambda project: add_table(project / "kb.db")),
        (
            "importlib.import_module(f'{\"plug\"}in')",
            lambda project: (project / "plugin.py").write_text("LABEL = 'other'"),
        ),
    ],
    ids=["new file in a listing", "database that is only read", "module with a computed name"],
)
def test_other_inputs_invalidate_cache(write_application, project, in_call, change):
    add_table(project / "kb.db")
    (project / "plugin.py").touch()
    write_application("", in_call)
    count_cached_replies(app_version="1", concurrency=2, record=False)
    assert count_cached_replies(app_version="1", record=False) == 3
    change(project)
    assert count_cached_replies(app_version="1", record=False) == 0


def test_input_of_an_already_imported_function_invalidates_cache(write_application, project):
    write_application("PROMPT = (Path(__file__).parent / 'data' / 'prompt.txt').read_text()", "")

    def count_cached_for_object():
        unload_project_modules([])
        function = import_function("app:answer", project)  # as a check would import it
        return run("mine", function, app_version="1", record=False)["mine"].cached_count

    count_cached_for_object()
    assert count_cached_for_object() == 3
    (project / "data/prompt.txt").write_text("two")
    assert count_cached_for_object() == 0


def test_edit_between_runs_of_one_process_invalidates_cache_once(write_application, project):
    write_application(*READERS["in each call"])
    run_options = {"model": "python:app:answer", "app_version": "1", "record": False}
    run("mine", **run_options)
    (project / "data/prompt.txt").write_text("two")
    assert run("mine", **run_options)["mine"].cached_count == 0
    assert run("mine", **run_options)["mine"].cached_count == 3


@pytest.mark.slow
def test_state_saved_at_exit_does_not_prevent_reuse(write_application):
    at_import = "import atexit; P = Path('data/prompt.txt'); S = P.read_text() + 'x'"
    write_application(f"{at_import}; atexit.register(P.write_text, S)", "")
    command = [
        UBENCH_EXECUTABLE,
        "run",
        "--model=python:app:answer",
        "--app-version=1",
        "--no-record",
    ]
    subprocess.run(command, check=True, capture_output=True)
    json_output = subprocess.check_output([*command, "--json"])
    assert json.loads(json_output)["benchmarks"]["mine"]["cached"] == 3
