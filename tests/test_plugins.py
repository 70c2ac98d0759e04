"""Checks, targets and suites from a package that is installed beside this one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ubench_tasks import UbenchError, open_target
from ubench_tasks.checks import CHECKS, Check
from ubench_tasks.plugins import Registry

pytestmark = pytest.mark.slow

PACKAGE_FILES = {
    "pyproject.toml": """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "parrots"
version = "1"
[project.entry-points."ubench.checks"]
ends_with = "parrots:EndsWith"
label = "parrots:EndsWith"
broken = "parrots:Missing"
no_check = "parrots:Parrot"
[project.entry-points."ubench.targets"]
parrot = "parrots:Parrot"
[project.entry-points."ubench.suites"]
parrots = "parrots"
""",
    "parrots/__init__.py": """
from ubench_tasks import Reply, Target
from ubench_tasks.checks import Check
from ubench_tasks.checks.base import passed_unless

class EndsWith(Check):
    text: str
    shorthand = "text"
    def score(self, context):
        return passed_unless(None if context.output.endswith(self.text) else "it ends otherwise")

class Parrot(Target):
    accepts = ("calls",)
    def __init__(self, name, options):
        self.name, self.ending = f"parrot:{name}", name * (options.get("concurrency") or 1)
    def generate(self, requests):
        for index, request in enumerate(requests):
            yield index, Reply(request.question + self.ending)
""",
    "parrots/polly.ubench.yaml": "name: polly\ndata: {test: p.jsonl}\nchecks: [ends_with: a]\n",
    "parrots/p.jsonl": '{"question": "Who?"}\n',
}


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """Install the package in `PACKAGE_FILES` into a new directory, and return that."""
    source_directory = tmp_path_factory.mktemp("parrots")
    (source_directory / "parrots").mkdir()
    for file_name, file_text in PACKAGE_FILES.items():
        (source_directory / file_name).write_text(file_text)
    install_directory = source_directory / "site"
    pip_command = [sys.executable, "-m", "pip", "install", "--target", install_directory]
    subprocess.run([*pip_command, source_directory], check=True, capture_output=True)
    return install_directory


@pytest.fixture
def run_program(site_directory, write_benchmark):
    """Write a benchmark, and return a function that runs a program with the package installed."""
    write_benchmark([{"question": "one"}, {"question": "two"}], checks=[{"ends_with": "!!"}])

    def run_with_plugins(program_name, *arguments):
        search_path = filter(None, [str(site_directory), os.environ.get("PYTHONPATH")])
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(search_path)}
        program_path = Path(sys.executable).with_name(program_name)
        return subprocess.run(
            [program_path, *arguments], capture_output=True, text=True, env=environment
        )

    return run_with_plugins


def test_plugins_work_in_ubench_run(run_program):
    run_command = ["ubench", "run", "--model=parrot:!"]
    assert run_program(*run_command, "--concurrency=2").returncode == 0
    assert "it ends otherwise" in run_program(*run_command).stdout
    assert "--dtype does not" in run_program(*run_command, "--dtype=x").stderr


def test_plugins_work_in_pytest(run_program):
    assert "1 passed" in run_program("pytest", "--ubench-model=parrot:!!").stdout
    assert "1 failed" in run_program("pytest", "--ubench-model=parrot:?").stdout


def test_plugins_work_in_lm_eval(run_program):
    assert run_program("ubench", "export").returncode == 0
    task_options = ["--include_path=tasks", "--tasks=ubench_mine"]
    model_options = ["--model=ubench", "--model_args=pretrained=parrot:!,concurrency=2"]
    output_options = ["--output_path=out", "--log_samples", "--apply_chat_template"]
    process = run_program("lm_eval", *task_options, *model_options, *output_options)
    assert process.returncode == 0, process.stderr
    [samples_path] = Path("out").rglob("samples*")
    sample_rows = list(map(json.loads, samples_path.read_text().splitlines()))
    assert [row["resps"] for row in sample_rows] == [[["one!!"]], [["two!!"]]]
    assert [row["ends_with"] for row in sample_rows] == [1, 1]


def test_plugin_suite_is_listed_and_recorded_by_name(run_program):
    assert "polly" in run_program("ubench", "list").stdout
    process = run_program("ubench", "run", "polly", "--model=parrot:a", "--json")
    run_json = json.loads(process.stdout)
    assert run_json["verdict"] == "pass"
    assert run_json["benchmarks"]["polly"]["setup"]["file"] == "polly"


@pytest.fixture
def check_registry(site_directory, monkeypatch):
    """Return a new registry of checks that sees the installed package."""
    monkeypatch.syspath_prepend(site_directory)
    return Registry("ubench.checks", Check)


def test_registry_prefers_a_built_in_check(check_registry):
    assert check_registry["label"] is CHECKS["label"]


@pytest.mark.parametrize(
    ("check_name", "expected_error"),
    [("broken", "cannot load parrots:Missing"), ("no_check", "must be a Check, got Parrot")],
)
def test_registry_rejects_an_invalid_entry_point(check_registry, check_name, expected_error):
    with pytest.raises(UbenchError, match=expected_error):
        check_registry[check_name]


def test_misspelled_target_kind_suggests_the_plugin(site_directory, monkeypatch):
    monkeypatch.syspath_prepend(site_directory)
    with pytest.raises(UbenchError, match="did you mean 'parrot'"):
        open_target("parot:x")
