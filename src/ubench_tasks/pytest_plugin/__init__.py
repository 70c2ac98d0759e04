"""The pytest plugin. pytest loads it in every project, so it imports everything else lazily."""

import sys
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from ubench_tasks.config import options

if TYPE_CHECKING:
    from ubench_tasks.records import Run

_HAS_BENCHMARK_FILES = pytest.StashKey[bool]()
_BENCHMARKS_IN_IGNORED_DIRECTORIES = pytest.StashKey[dict[Path, list[Path]]]()
_FLAG_PREFIX = "ubench-"


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the options of `ubench run` to `parser` as `--ubench-*`, and `--ubench-per-case`."""
    option_group = parser.getgroup("ubench", "unit benchmarks")
    for table in options.OPTION_GROUPS.values():
        for option_name, option in table.items():
            option_group.addoption(
                options.format_flag(option_name, _FLAG_PREFIX), **option.build_argparse_keywords()
            )
    option_group.addoption(
        "--ubench-per-case",
        action="store_true",
        help="one test per case, for benchmarks in which all cases must pass",
    )


def pytest_configure(config: pytest.Config) -> None:
    """Register the markers `ubench` and `ubench_LEVEL` (unit, integration or acceptance).

    Raise `pytest.UsageError` if the command line repeats a model or judge option that is not
    repeatable.
    """
    typed_flags = [str(argument).partition("=")[0] for argument in config.invocation_params.args]
    for option_name, option in (options.TARGET_OPTIONS | options.JUDGE_OPTIONS).items():
        flag_name = options.format_flag(option_name, _FLAG_PREFIX)
        if not option.repeatable and typed_flags.count(flag_name) > 1:
            raise pytest.UsageError(f"{flag_name} is given twice")
    config.addinivalue_line("markers", "ubench: a test from a benchmark file")
    for level in options.LEVELS:
        config.addinivalue_line("markers", f"ubench_{level}: uses the model of the level {level}")


@pytest.hookimpl(wrapper=True)
def pytest_ignore_collect(
    collection_path: Path, config: pytest.Config
) -> Generator[None, bool | None, bool | None]:
    """Return whether pytest skips `collection_path`, making an exception for benchmark files.

    A directory that matches `norecursedirs` in `config`, such as build/, is entered for its
    benchmark files alone. `--ignore` still applies.
    """
    from ubench_tasks.files import project

    is_ignored = yield
    benchmarks_by_directory = config.stash.setdefault(_BENCHMARKS_IN_IGNORED_DIRECTORIES, {})
    for directory, benchmark_paths in benchmarks_by_directory.items():
        if collection_path.is_relative_to(directory):
            return not any(path.is_relative_to(collection_path) for path in benchmark_paths)
    if is_ignored and _is_ignored_only_by_default(collection_path, config):
        benchmarks_by_directory[collection_path] = list(
            project.iter_benchmark_files(collection_path)
        )
        return not benchmarks_by_directory[collection_path]
    return is_ignored


def _is_ignored_only_by_default(path: Path, config: pytest.Config) -> bool:
    """Return whether `path` is a directory that matches `norecursedirs` but no `--ignore`."""
    if not any(map(path.match, config.getini("norecursedirs"))):
        return False
    patterns = (*(config.getoption("ignore") or ()), *(config.getoption("ignore_glob") or ()))
    is_explicitly_ignored = any(path.full_match(Path(pattern).absolute()) for pattern in patterns)
    return not is_explicitly_ignored and path.is_dir()


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """Return a collector for `file_path` if its name is that of a benchmark file, or None.

    A match is also flagged in the config's stash, which enables the plugin's later hooks.
    """
    from ubench_tasks.files.project import is_benchmark_file

    if not is_benchmark_file(file_path.name):
        return None
    from ubench_tasks.pytest_plugin.items import BenchmarkFile

    parent.config.stash[_HAS_BENCHMARK_FILES] = True
    return BenchmarkFile.from_parent(parent, path=file_path)


def pytest_collection_modifyitems(config: pytest.Config) -> None:
    """Raise `pytest.UsageError` if a filter in `config` matches no collected benchmark."""
    if config.stash.get(_HAS_BENCHMARK_FILES, False):
        from ubench_tasks.pytest_plugin.session import get_plugin_state

        get_plugin_state(config).validate_selection()


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    """Print the session's warnings on skipped benchmarks and on results to `terminalreporter`.

    Print nothing if no benchmark file was collected.
    """
    if config.stash.get(_HAS_BENCHMARK_FILES, False):
        from ubench_tasks.pytest_plugin.session import get_plugin_state

        for note in get_plugin_state(config).notes:
            terminalreporter.line(f"ubench: {note}", yellow=True)


def pytest_unconfigure() -> None:
    """Limit how long threads left by the application under test can delay the exit of pytest.

    Do nothing if no application code has run.
    """
    if "ubench_tasks.user_code.isolation" in sys.modules:  # Otherwise no application has run.
        from ubench_tasks.user_code.shutdown import limit_exit_time

        limit_exit_time()


@pytest.fixture
def llm(request: pytest.FixtureRequest) -> Callable[..., str]:
    """Provide `llm(question, system=..., max_new_tokens=...)`, which returns a model's answer.

    The model is that of `--ubench-model`, or else the project's model for the test's marker:
    `ubench_unit` (the default), `ubench_integration` or `ubench_acceptance`.
    """
    from ubench_tasks.pytest_plugin.session import get_plugin_state

    marked_levels = [
        level for level in options.LEVELS if request.node.get_closest_marker(f"ubench_{level}")
    ]
    level = marked_levels[-1] if marked_levels else "unit"
    return get_plugin_state(request.config).build_llm_function(level, request.path.parent)


@pytest.fixture
def ubench(request: pytest.FixtureRequest) -> Callable[..., Run]:
    """Provide `ubench(benchmarks, model, **options)`, which runs benchmarks and returns the run.

    It fails the test if a benchmark fails or is inconclusive, or if none ran.
    """
    from ubench_tasks.pytest_plugin.session import get_plugin_state

    return get_plugin_state(request.config).run_and_assert
