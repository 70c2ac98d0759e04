"""Detection of edits to a module that was imported at an unknown time."""

import subprocess
import sys
import time

import pytest

PROGRAM = """
import sys
from pathlib import Path

import app
from ubench_tasks.user_code.imports import has_changed_since_import

if sys.argv[1] == "after":
    Path("app.py").write_text("VERSION = 2")
print(has_changed_since_import(Path("app.py")))
"""


@pytest.mark.parametrize(("edit_time", "expected_output"), [("before", "False"), ("after", "True")])
def test_module_has_changed_only_if_edited_after_process_start(project, edit_time, expected_output):
    (project / "app.py").write_text("VERSION = 1")
    time.sleep(0.03)  # The start time of a process has a resolution of 10 ms.
    output_text = subprocess.check_output([sys.executable, "-c", PROGRAM, edit_time], text=True)
    assert output_text.strip() == expected_output
