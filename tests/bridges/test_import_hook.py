"""Unitxt works on this Python, however it is reached, and a failed import shows its cause."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

NO_HOOK = {"UBENCH_NO_HOOK": "1"}
THIRD_PARTY_CARD_SOURCE = """
import evaluate
import unitxt
from unitxt.card import TaskCard
from unitxt.inference import HFGenerationParamsMixin
from unitxt.loaders import LoadFromDictionary

rows = [{"question": "Why?", "answers": ["So."]}, {"question": "How?", "answers": ["Thus."]}]
card = TaskCard(loader=LoadFromDictionary(data={"test": rows}), task="tasks.qa.open")
options = {"template": "templates.qa.open", "metrics": ["metrics.accuracy"], "split": "test"}
dataset = unitxt.load_dataset(card=card, **options)
assert unitxt.evaluate(["So.", "Else."], dataset).global_scores["accuracy"] == 0.5
options = HFGenerationParamsMixin(max_new_tokens=3)
assert options.to_dict([HFGenerationParamsMixin])["max_new_tokens"] == 3
evaluate.load(unitxt.metric_file)
"""
LOAD_TASK_SOURCE = """
from lm_eval.tasks import TaskManager
from ubench_tasks.bridges import get_builtin_directory
task_manager = TaskManager(include_path=get_builtin_directory("tasks"), include_defaults=False)
task_manager.load(["ubench_refill"])
"""


def run_python(source_code, **environment):
    command = [sys.executable, "-c", source_code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_unitxt_still_needs_the_patch():
    process = run_python("import unitxt", **NO_HOOK)
    assert process.returncode, "Unitxt is fixed: delete _patch_unitxt_dataclass and this test"
    assert "unitxt" in process.stderr.partition("Traceback")[2]


def test_unitxt_card_and_metric_work_without_importing_ubench():
    process = run_python(THIRD_PARTY_CARD_SOURCE)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    "source_code", [LOAD_TASK_SOURCE, "import ubench_tasks.unitxt"], ids=["task", "cards"]
)
def test_tasks_and_cards_load_without_the_hook(source_code):
    process = run_python(source_code, **NO_HOOK)
    assert process.returncode == 0, process.stderr


def test_failed_task_import_shows_its_cause(project):
    (project / "unitxt.py").write_text("raise AttributeError('the real cause')")
    error_output = run_python(LOAD_TASK_SOURCE).stderr
    assert error_output.strip().endswith("AttributeError: the real cause")
    assert "has no function" not in error_output
