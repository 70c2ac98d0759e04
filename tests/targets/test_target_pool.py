"""Each level takes its model from `[tool.ubench]`, and acceptance benchmarks accept no other."""

import pytest

from ubench_tasks import run

PYPROJECT = '[tool.ubench]\nunit = "python:app:small"\nacceptance = {model = "python:app:live"}\n'


@pytest.fixture(autouse=True)
def write_project(write_benchmark, project):
    """Write the unit benchmark `first`, the acceptance benchmark `last`, and their models."""
    (project / "app.py").write_text("def small(q): return 'a'\ndef live(q): return 'a'")
    (project / "pyproject.toml").write_text(PYPROJECT)
    write_benchmark(name="first")
    write_benchmark(name="last", level="acceptance")


def test_acceptance_benchmark_requires_a_configured_model(project, run_cli):
    (project / "pyproject.toml").unlink()
    assert "set the production model" in run_cli("run", "last", "--model=python:app:live").stderr


def test_each_level_runs_on_its_configured_model(run_cli):
    results = run_cli("run", "--json").json["benchmarks"].values()
    assert [result["model"] for result in results] == ["python:app:small", "python:app:live"]


def test_acceptance_benchmark_accepts_its_own_model_as_an_option(run_cli):
    assert run_cli("run", "last", "--model=python:app:live").exit_code == 1


@pytest.mark.parametrize(
    "override_option", ["--model=python:app:small", "--dtype=float16", "--system=app.py"]
)
def test_acceptance_benchmark_rejects_an_override(run_cli, override_option):
    assert "run only" in run_cli("run", "last", override_option).stderr


def test_level_filter_skips_the_acceptance_benchmark():
    assert [result.name for result in run(".", str, level="unit").results] == ["first"]


def test_misspelled_level_is_rejected_with_its_line(project, run_cli):
    (project / "pyproject.toml").write_text(PYPROJECT + 'integraton = "x"')
    assert "pyproject.toml:4: unknown key" in run_cli("run").stderr
