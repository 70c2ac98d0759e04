"""A reply is never reused in a later process after a detectable change."""

import json
import subprocess

import pytest
from programs import UBENCH_EXECUTABLE
from saved_models import save_model

pytestmark = pytest.mark.slow

APP_SOURCE = "def answer(question):\n    from shop import labels\n    return labels.of(question)\n"
LABELS_SOURCE = """
import os
def of(question):
    if question == "q1" and os.path.exists("stop"):
        raise KeyboardInterrupt
    return {"label": "%s"}
"""


@pytest.fixture
def application_project(write_benchmark, project):
    """A project with an application, data files and a cycle of symbolic links."""
    write_benchmark()
    for directory_name in ("shop", "data/build", "elsewhere"):
        (project / directory_name).mkdir(parents=True)
    (project / "data/link").symlink_to(project / "elsewhere")
    (project / "elsewhere/loop").symlink_to(project / "data")
    (project / "app.py").write_text(APP_SOURCE)
    (project / "shop/labels.py").write_text(LABELS_SOURCE % "a")
    for file_name in ("data/build/a.txt", "data/.env", "elsewhere/b.txt"):
        (project / file_name).write_text("one")
    return project


def count_cached_in_subprocess(*cli_arguments):
    """Return how many replies a `ubench` process reused, or None if it printed no result."""
    process = subprocess.run([UBENCH_EXECUTABLE, *cli_arguments, "--json"], capture_output=True)
    return json.loads(process.stdout)["benchmarks"]["mine"]["cached"] if process.stdout else None


@pytest.mark.parametrize(
    ("identity_option", "file_names"),
    [
        ("--app-source=data", ["data/build/a.txt", "data/.env", "elsewhere/b.txt"]),
        ("--app-version=1", ["app.py", "shop/labels.py"]),
    ],
)
def test_changed_file_invalidates_cache(application_project, identity_option, file_names):
    cli_arguments = ["run", "--model=python:app:answer", identity_option]
    assert count_cached_in_subprocess(*cli_arguments) == 0
    assert count_cached_in_subprocess(*cli_arguments) == 2
    for file_path in map(application_project.joinpath, file_names):
        file_path.write_text(file_path.read_text() + "\n# changed\n")
        assert count_cached_in_subprocess(*cli_arguments) == 0


@pytest.mark.parametrize(("is_edited", "expected_count"), [(False, 1), (True, 0)])
def test_resume_detects_an_edit_to_an_imported_module(
    application_project, is_edited, expected_count
):
    (application_project / "stop").touch()
    assert not count_cached_in_subprocess("run", "--model=python:app:answer")
    (application_project / "stop").unlink()
    if is_edited:
        (application_project / "shop/labels.py").write_text(LABELS_SOURCE % "other")
    assert count_cached_in_subprocess("resume") == expected_count


def test_lm_eval_cache_distinguishes_models_at_one_path(tmp_path):
    from lm_eval.api.instance import Instance
    from lm_eval.api.model import CachingLM

    from ubench_tasks.bridges.lm_eval_model import UbenchLM

    def generate_text(seed, may_generate=True):
        language_model = UbenchLM(str(save_model(tmp_path / "model", seed)))
        if not may_generate:
            language_model.generate_until = None
        request = Instance("generate_until", {}, ("Hello", {"max_gen_toks": 6, "until": []}), 0)
        return CachingLM(language_model, str(tmp_path / "cache.db")).generate_until([request])[0]

    first_text = generate_text(seed=0)
    assert generate_text(seed=1) != first_text
    assert generate_text(seed=0, may_generate=False) == first_text
    assert first_text.reply.finish_reason == "length"
