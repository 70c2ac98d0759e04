"""Unit benchmarks for LLM applications. Each name is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ubench_tasks.benchmarks.benchmark import Benchmark
    from ubench_tasks.benchmarks.discovery import load
    from ubench_tasks.checks.custom import check
    from ubench_tasks.errors import Skip, UbenchError
    from ubench_tasks.history.reader import load_run
    from ubench_tasks.records import Attempt, Case, Reply, Request, Score
    from ubench_tasks.records.result import Metric, Result, Run
    from ubench_tasks.runner.run import run
    from ubench_tasks.targets import Target, open_target
    from ubench_tasks.tuning.callback import UbenchCallback
    from ubench_tasks.tuning.splits import load_splits

    __version__: str

__all__ = [
    "Attempt",
    "Benchmark",
    "Case",
    "Metric",
    "Reply",
    "Request",
    "Result",
    "Run",
    "Score",
    "Skip",
    "Target",
    "UbenchCallback",
    "UbenchError",
    "__version__",
    "check",
    "load",
    "load_run",
    "load_splits",
    "open_target",
    "run",
]

_MODULES_BY_NAME = {
    "Attempt": "ubench_tasks.records",
    "Benchmark": "ubench_tasks.benchmarks.benchmark",
    "Case": "ubench_tasks.records",
    "Metric": "ubench_tasks.records.result",
    "Reply": "ubench_tasks.records",
    "Request": "ubench_tasks.records",
    "Result": "ubench_tasks.records.result",
    "Run": "ubench_tasks.records.result",
    "Score": "ubench_tasks.records",
    "Skip": "ubench_tasks.errors",
    "Target": "ubench_tasks.targets",
    "UbenchCallback": "ubench_tasks.tuning.callback",
    "UbenchError": "ubench_tasks.errors",
    "check": "ubench_tasks.checks.custom",
    "load": "ubench_tasks.benchmarks.discovery",
    "load_run": "ubench_tasks.history.reader",
    "load_splits": "ubench_tasks.tuning.splits",
    "open_target": "ubench_tasks.targets",
    "run": "ubench_tasks.runner.run",
}


def __getattr__(name: str) -> Any:
    """Import the public attribute `name` on first use, to keep `import ubench_tasks` fast.

    "__version__" gives the installed version. Raise `AttributeError` for an unknown `name`.
    """
    if name == "__version__":
        from importlib.metadata import version

        return version("ubench-tasks")
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES_BY_NAME[name]), name)


def __dir__() -> list[str]:
    """Return the public names of the package, including those that are not imported yet."""
    return list(__all__)
