"""The names that `ubench_tasks` exports."""

from importlib.metadata import version

import ubench_tasks


def test_all_lists_every_lazily_imported_name():
    assert set(ubench_tasks.__all__) == {*ubench_tasks._MODULES_BY_NAME, "__version__"}


def test_version_is_that_of_the_distribution():
    assert ubench_tasks.__version__ == version("ubench-tasks")
