"""The installed package works outside the checkout, and leaves lm-eval as it found it."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
from importlib.metadata import version
from pathlib import Path

import pytest
from mock_providers import API_KEY, MockOpenAI
from programs import find_program

pytestmark = pytest.mark.slow

REPOSITORY_ROOT = Path(__file__).parents[1]
STARTUP_FILES = ("ubench_tasks.pth", "ubench_tasks.start")
UNITXT_SCRIPT = """
import unitxt
import ubench_tasks.unitxt
rows = unitxt.load_dataset(card="cards.ubench.refill", split="test")
print(unitxt.evaluate(['{"label": "refill"}'] * len(rows), rows).global_scores["label"])
"""
LIST_TASKS_SCRIPT = """
import lm_eval.tasks
names = lm_eval.tasks.TaskManager().all_tasks
print(lm_eval.__file__, "gsm8k" in names, "ubench_emergency" in names)
"""


def run_command(*command, **options):
    """Run `command`, assert that it succeeds, and return its standard output."""
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture
def isolated_python(tmp_path):
    """A new environment that shares this one's libraries, but not its install of this package."""
    venv.create(tmp_path / "env")
    [site_packages] = (tmp_path / "env").glob("lib/*/site-packages")
    (site_packages / "zz_borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return tmp_path / "env/bin/python"


@pytest.fixture
def repository(tmp_path):
    """A git repository with a copy of the files that the package is built from."""
    repository_root = tmp_path / "repository"
    for name in ("src", "tasks", "cards", "light"):
        shutil.copytree(REPOSITORY_ROOT / name, repository_root / name)
    for name in ("pyproject.toml", "README.md", ".gitignore", *STARTUP_FILES):
        shutil.copy(REPOSITORY_ROOT / name, repository_root)
    author_options = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for git_arguments in (["init"], ["add", "."], [*author_options, "commit", "-m", "test"]):
        run_command("git", *git_arguments, cwd=repository_root)
    return repository_root


def run_pip(python, command, *arguments):
    """Run pip's `command` with the interpreter `python`."""
    return run_command(python, "-m", "pip", command, *arguments)


@pytest.mark.skipif(not os.environ.get("CI"), reason="it installs every library again; set CI=1")
def test_wheel_install_runs_every_front_end_on_latest_python(repository, model_directory, tmp_path):
    run_command(find_program("python3.15"), "-m", "venv", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    [site_packages] = (tmp_path / "env").glob("lib/*/site-packages")
    for path in Path(sysconfig.get_path("purelib")).glob("nvidia*"):
        (site_packages / path.name).symlink_to(path)  # gigabytes, and the same for every Python
    run_command(sys.executable, "-m", "build", repository)
    run_pip(python, "install", "--no-compile", *repository.glob("dist/*.whl"), "pytest")
    arguments = [
        "--model=ubench",
        f"--model_args=pretrained={model_directory}",
        "--apply_chat_template",
    ]
    results_table = run_command(
        python, "-m", "lm_eval", "--tasks=ubench_healthcare", "--limit=2", *arguments
    )
    assert "ubench_emergency" in results_table
    assert "Groups" in results_table
    assert float(run_command(python, "-c", UNITXT_SCRIPT).split()[-1]) == pytest.approx(
        0.65, abs=0.01
    )
    assert "shop.jsonl" in run_command(python.with_name("ubench"), "init", "shop")
    Path("shop_app.py").write_text(
        "import ubench_tasks\n"
        "answers = {case.question: case.answer for case in ubench_tasks.load('shop').cases}\n"
        "def answer(question): return answers[question]\n"
    )
    ubench_executable, model_spec = python.with_name("ubench"), "python:shop_app:answer"
    assert "PASS" in run_command(ubench_executable, "run", f"--model={model_spec}")
    assert "2 passed" in run_command(
        python, "-m", "pytest", "-W", "error", f"--ubench-model={model_spec}"
    )
    ray_process = subprocess.run(
        [ubench_executable, "run", f"--model={model_directory}", "--ray=auto"], capture_output=True
    )
    [error_line] = ray_process.stderr.decode().splitlines()
    assert ray_process.returncode == 2
    assert "needs Python 3.14" in error_line
    assert "<table" in run_command(python.with_name("ubench"), "report", "--format=html")
    registry_script = (
        "import lm_eval.models, lm_eval.api.registry as r; print('ubench' in r.model_registry)"
    )
    assert (
        run_command(python, "-c", registry_script, env=os.environ | {"UBENCH_NO_HOOK": "1"}).strip()
        == "False"
    )
    shutil.rmtree(tmp_path / "env")  # several gigabytes


@pytest.mark.skipif(not os.environ.get("CI"), reason="it installs libraries; set CI=1")
def test_light_install_runs_api_benchmark(
    repository, tmp_path, serve_handler, write_benchmark, monkeypatch
):
    run_command(find_program("python3.15"), "-m", "venv", tmp_path / "env")
    python, ubench_executable = tmp_path / "env/bin/python", tmp_path / "env/bin/ubench"
    run_pip(python, "install", f"git+{repository.as_uri()}#subdirectory=light", "pytest")
    installed_files = (path for path in (tmp_path / "env").rglob("*") if not path.is_symlink())
    assert sum(path.stat().st_size for path in installed_files) < 250e6
    cases = [
        {"question": question, "answer": question, "origin": question[0]}
        for question in ("a1", "a2", "b1", "c1")
    ]
    write_benchmark(cases, checks=["equals", "length"], gates={"equals": 0.9})
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", serve_handler(MockOpenAI().handle_request))
    assert "PASS" in run_command(ubench_executable, "run", "--model=openai:m", "--quick")
    assert "1 passed" in run_command(python, "-m", "pytest", "--ubench-model=openai:m")
    assert "openai:m" in run_command(ubench_executable, "leaderboard")
    for heavy_arguments in (
        ["run", "--model=org/name"],
        ["import", "hf:x", "--out=x"],
        ["size", "--drop=0.1"],
    ):
        [error_line] = subprocess.run(
            [ubench_executable, *heavy_arguments], capture_output=True, text=True
        ).stderr.splitlines()
        assert "comes with the full install: pip install" in error_line


def test_git_install_and_uninstall_keep_editable_lm_eval_working(
    isolated_python, repository, tmp_path
):
    python = isolated_python
    lm_eval_requirement = f"lm-eval=={version('lm-eval')}"
    run_pip(
        python,
        "download",
        "--no-deps",
        "--no-binary=lm-eval",
        "--dest",
        tmp_path,
        lm_eval_requirement,
    )
    [archive_path] = tmp_path.glob("*.tar.gz")
    with tarfile.open(archive_path) as archive_file:
        archive_file.extractall(tmp_path / "lm_eval_source", filter="data")
    [source_directory] = (tmp_path / "lm_eval_source").iterdir()
    options = ("--no-deps", "--ignore-installed")
    run_pip(
        python,
        "install",
        *options,
        "--config-settings=editable_mode=compat",
        "-e",
        source_directory,
    )
    run_pip(python, "install", *options, f"git+{repository.as_uri()}")
    lm_eval_init_path = str(source_directory / "lm_eval/__init__.py")
    assert run_command(python, "-c", LIST_TASKS_SCRIPT).split() == [
        lm_eval_init_path,
        "True",
        "True",
    ]
    run_pip(python, "uninstall", "--yes", "ubench-tasks")
    assert run_command(python, "-c", LIST_TASKS_SCRIPT).split() == [
        lm_eval_init_path,
        "True",
        "False",
    ]
