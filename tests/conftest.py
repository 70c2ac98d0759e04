"""Fixtures and options for all tests."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from hypothesis import settings

from ubench_tasks.cli import main
from ubench_tasks.redaction import SECRETS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = ["pytester", "programs", "browsing", "ray_cluster"]
ISOLATED_VARIABLES = ["UBENCH_HOME", "UBENCH_JUDGE", "UBENCH_STORE", "UBENCH_TOKEN"]
ISOLATED_VARIABLES += ["OPENAI_API_KEY", "OPENAI_BASE_URL", "OLLAMA_HOST", "OLLAMA_API_KEY"]


SLOWEST_MODULES = ["test_install", "test_docs", "test_ray", "test_tuning", "test_pytest_plugin"]
EXPENSIVE_MARKERS = {"model", "service", "slow"}
HEAVY_TEST_DIRECTORIES = {
    Path(__file__).parent / name
    for name in ("bridges", "engine", "responses", "targets/local", "tuning", "web")
}
"""Their modules import torch, lm-eval, providers' SDKs or the web stack, which takes seconds."""


def pytest_addoption(parser):
    parser.addoption(
        "--fast", action="store_true", help="run only quick tests that need no model or service"
    )


def pytest_ignore_collect(collection_path, config):
    """Under `--fast`, do not import the modules in `HEAVY_TEST_DIRECTORIES`."""
    if config.getoption("--fast") and collection_path in HEAVY_TEST_DIRECTORIES:
        return True
    return None


def pytest_collection_modifyitems(config, items):
    """Apply `--fast`, and start `SLOWEST_MODULES` first so that the workers finish together."""
    if config.getoption("--fast"):
        config.hook.pytest_deselected(items=[item for item in items if is_expensive(item)])
        items[:] = [item for item in items if not is_expensive(item)]
    module_ranks = {module_name: rank for rank, module_name in enumerate(SLOWEST_MODULES)}
    items.sort(key=lambda item: module_ranks.get(item.path.stem, len(module_ranks)))


def is_expensive(item):
    """Return whether the test `item` has one of `EXPENSIVE_MARKERS` or uses the browser."""
    marker_names = {marker.name for marker in item.iter_markers()}
    return "browser" in item.fixturenames or not marker_names.isdisjoint(EXPENSIVE_MARKERS)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Run each test in an empty project, and unload the modules that it imported from there."""
    project_directory = tmp_path / "project"
    (project_directory / ".git").mkdir(parents=True)
    monkeypatch.chdir(project_directory)
    for name in ISOLATED_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(SECRETS, "_patterns", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    preloaded_modules = sys.modules.copy()
    yield project_directory
    for name, module in list(sys.modules.items()):
        if module is preloaded_modules.get(name):
            continue
        if str(vars(module).get("__file__") if module else "").startswith(str(project_directory)):
            del sys.modules[name]


@pytest.fixture
def write_benchmark(project):
    """Return a function that writes a benchmark and returns the path of its definition."""

    def write_benchmark_files(cases=("a", "b"), name="mine", **definition):
        """Write `cases`; a string is the expected label of the question q0, q1, and so on."""
        case_rows = [
            {"question": f"q{case_index}", "answer": {"label": case}}
            if isinstance(case, str)
            else case
            for case_index, case in enumerate(cases)
        ]
        (project / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in case_rows))
        default_definition = {"name": name, "data": {"test": f"{name}.jsonl"}, "checks": ["label"]}
        benchmark_path = project / f"{name}.ubench.yaml"
        benchmark_path.write_text(yaml.safe_dump(default_definition | definition, sort_keys=False))
        return benchmark_path

    return write_benchmark_files


@dataclass
class CliResult:
    """The exit code and captured output of one `ubench` command."""

    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs `ubench` in this process and returns a `CliResult`."""

    def run_command(*arguments):
        capsys.readouterr()
        try:
            exit_code = main(list(map(str, arguments)))
        except SystemExit as system_exit:
            exit_code = system_exit.code
        return CliResult(exit_code, *capsys.readouterr())

    return run_command


@pytest.fixture
def model_directory(tmp_path):
    """Save a tiny random model, and return its directory."""
    from saved_models import save_model

    return save_model(tmp_path / "model")


@pytest.fixture
def serve_handler():
    """Return a function that serves an aiohttp handler on loopback and returns its URL."""
    from aiohttp import web

    from ubench_tasks.targets.concurrency import run_coroutine

    app_runners = []

    async def start_application(handler):
        app = web.Application()
        app.router.add_route("*", "/{path:(?s:.*)}", handler)
        app_runners.append(app_runner := web.AppRunner(app, shutdown_timeout=0.1))
        await app_runner.setup()
        await web.TCPSite(app_runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{app_runner.addresses[0][1]}"

    yield lambda handler: run_coroutine(start_application(handler))
    for app_runner in app_runners:
        run_coroutine(app_runner.cleanup())
