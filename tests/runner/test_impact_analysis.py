"""`--changed` skips a benchmark only if no change can affect it."""

import subprocess

import pytest

from ubench_tasks import run

MODEL_OPTION = "--model=python:model:answer"


def run_git(*arguments):
    """Run git with `arguments` in the project, as a test author."""
    author_options = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *author_options, *arguments], check=True, capture_output=True)


@pytest.fixture
def edit_and_run(write_benchmark, project, run_cli):
    """Commit a project; return a function that edits a file and lists the benchmarks that run."""
    (project / "app/deep").mkdir(parents=True)
    for file_name in ("prompt.txt", "other.txt", "app/deep/bot.py", "app/old.py", "notes.txt"):
        (project / file_name).write_text("one = 1")
    (project / "helper.py").write_text("def fine(output): return True")
    (project / "rules.py").write_text("import helper, ubench_tasks as u\nok = u.check(helper.fine)")
    (project / "model.py").write_text("import wording\ndef answer(q, messages): return q")
    (project / "wording.py").write_text("one = 1")
    write_benchmark(name="coded", sources=["app/**/*.py"], checks=[{"python": "rules:ok"}])
    write_benchmark(name="prompted", system={"file": "prompt.txt"}, sources=["app/deep"])
    write_benchmark(name="unscoped")
    run_git("init", "-b", "main")
    run_git("add", ".")
    run_git("commit", "-m", "1")
    run_git("switch", "-c", "b")

    def list_affected_benchmarks(file_name, *extra_options, changed_option="--changed"):
        edited_path = project / file_name
        edited_path.write_text(edited_path.read_text() + "\n")
        cli_result = run_cli("run", MODEL_OPTION, "--json", *extra_options, changed_option)
        return list(cli_result.json["benchmarks"])

    return list_affected_benchmarks


@pytest.mark.parametrize(
    ("file_name", "extra_options", "expected_names"),
    [
        ("notes.txt", [], ["unscoped"]),
        ("prompt.txt", [], ["prompted", "unscoped"]),
        ("app/old.py", [], ["coded", "unscoped"]),
        ("helper.py", [], ["coded", "unscoped"]),
        ("rules.py", [], ["coded", "unscoped"]),
        ("model.py", [], ["coded", "prompted", "unscoped"]),
        ("wording.py", [], ["coded", "prompted", "unscoped"]),
        ("other.txt", ["--system=other.txt"], ["coded", "prompted", "unscoped"]),
    ],
)
def test_changed_skips_only_provably_unaffected_benchmarks(
    edit_and_run, file_name, extra_options, expected_names
):
    assert edit_and_run(file_name, *extra_options) == expected_names


def test_changed_rejects_a_clean_tree_and_an_unknown_reference(edit_and_run, run_cli):
    clean_tree_result = run_cli("run", "--changed", MODEL_OPTION)
    assert clean_tree_result.exit_code == 2
    assert "origin/main" in clean_tree_result.stderr
    assert run_cli("run", "--changed=nowhere", MODEL_OPTION).exit_code == 2


def test_changed_since_a_branch_includes_commits_and_deletions(edit_and_run, project):
    edit_and_run("prompt.txt")
    run_git("commit", "-am", "2")
    (project / "app/old.py").unlink()
    assert edit_and_run("notes.txt") == ["coded", "unscoped"]
    affected_since_main = edit_and_run("notes.txt", changed_option="--changed=main")
    assert affected_since_main == ["coded", "prompted", "unscoped"]


def test_changed_follows_app_source_given_as_one_string(edit_and_run, project):
    (project / "notes.txt").write_text("edited")
    changed_run = run(
        ["coded", "prompted"], "python:model:answer", app_source="notes.txt", changed="HEAD"
    )
    assert [result.name for result in changed_run.results] == ["coded", "prompted"]
