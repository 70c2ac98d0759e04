"""Finds benchmarks by name, group or path, in the project and in the suites of packages."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

from ubench_tasks import suites
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.file_schema import get_default_name
from ubench_tasks.benchmarks.litmus import read_litmus_benchmark
from ubench_tasks.benchmarks.loader import read_benchmark
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files import project
from ubench_tasks.files.yaml_document import YamlDocument
from ubench_tasks.plugins import Registry

SUITES = Registry[ModuleType]("ubench.suites", ModuleType)
"""Each suite is a package with benchmark files in or below its directory."""
BUILT_IN_DIRECTORY = Path(suites.__path__[0])
"""The directory of the built-in suites."""
_FILE_SUFFIXES = (".yaml", ".yml", ".json")
_ANY_GROUP = "*"
"""The group of an unreadable file. It matches every group, so that loading reports the error."""

type BenchmarkReference = str | os.PathLike[str] | Benchmark
"""A benchmark, its name or file, the name of a group, or a directory of benchmark files."""


@dataclass(frozen=True)
class BenchmarkEntry:
    """The name and groups of a benchmark file, which are read without loading the benchmark."""

    name: str
    groups: tuple[str, ...]
    path: Path


def _read_entry(benchmark_path: Path) -> BenchmarkEntry:
    """Return the name, groups and path of the benchmark file `benchmark_path`, without its cases.

    A group is a name that selects several benchmarks. An unreadable file is named after its path,
    and is in every group.
    """
    try:
        document_data = YamlDocument(benchmark_path).data
    except UbenchError:
        document_data = None
    if isinstance(document_data, dict):
        benchmark_name = document_data.get("name", get_default_name(benchmark_path))
        if isinstance(benchmark_name, str):
            groups = document_data.get("groups", [])
            group_names = tuple(map(str, groups if isinstance(groups, list) else [groups]))
            return BenchmarkEntry(benchmark_name, group_names, benchmark_path)
    return BenchmarkEntry(benchmark_path.name.rsplit(".", 2)[0], (_ANY_GROUP,), benchmark_path)


@cache
def _scan_suite(suite_name: str) -> list[BenchmarkEntry]:
    """Return the name, groups and path of each benchmark in the installed package `suite_name`.

    The result is cached. Raise `UbenchError` if the suite is a single module and not a package.
    """
    package_directories = getattr(SUITES[suite_name], "__path__", None)
    if not package_directories:
        raise UbenchError(f"the suite {suite_name} must be a package, and not a single module")
    benchmark_paths = project.iter_files(Path(package_directories[0]), project.BENCHMARK_SUFFIXES)
    return list(map(_read_entry, benchmark_paths))


def list_suite_entries(built_in_only: bool = False) -> list[BenchmarkEntry]:
    """Return the name, groups and path of each benchmark that an installed package provides.

    With `built_in_only`, only this package's own benchmarks are listed.
    """
    suite_names = SUITES.list_built_in_names() if built_in_only else SUITES
    return [entry for suite_name in suite_names for entry in _scan_suite(suite_name)]


def load_built_in_benchmarks() -> list[Benchmark]:
    """Load and return every benchmark that ships with this package."""
    return [read_benchmark(entry.path) for entry in list_suite_entries(built_in_only=True)]


def list_project_entries() -> tuple[BenchmarkEntry, ...]:
    """Return the name, groups and path of each benchmark file in the user's project.

    The paths are relative to the working directory.
    """
    return tuple(
        _read_entry(Path(os.path.relpath(benchmark_path)))
        for benchmark_path in project.iter_benchmark_files(project.find_root())
        if BUILT_IN_DIRECTORY not in benchmark_path.parents
    )


def is_built_in(benchmark: Benchmark) -> bool:
    """Return whether `benchmark` comes from this or another installed package, not the project."""
    benchmark_path = benchmark.path.resolve()
    if BUILT_IN_DIRECTORY.resolve() in benchmark_path.parents:
        return True
    if project.is_project_file(benchmark_path):
        return False
    return any(entry.path.resolve() == benchmark_path for entry in list_suite_entries())


def get_project_root(benchmark: Benchmark) -> Path:
    """Return the root of the project that contains `benchmark`, whose settings apply to it.

    For a benchmark of an installed package, that is the project of the working directory.
    """
    return project.find_root(None if is_built_in(benchmark) else benchmark.path.parent)


def _match_entries(name: str, entries: Sequence[BenchmarkEntry]) -> list[Path]:
    """Return the paths of those `entries` that have `name`, or else of those in that group.

    `name` may have the prefix "ubench_". An existing group also matches unreadable files, so that
    loading reports them. The list is empty if nothing matches.
    """
    names = {name, name.removeprefix("ubench_")}
    if benchmark_paths := [entry.path for entry in entries if entry.name in names]:
        return benchmark_paths
    if all(names.isdisjoint(entry.groups) for entry in entries):
        return []
    group_names = names | {_ANY_GROUP}
    return [entry.path for entry in entries if not group_names.isdisjoint(entry.groups)]


def _resolve_reference(
    reference: str, get_project_entries: Callable[[], Sequence[BenchmarkEntry]]
) -> list[Path]:
    """Return the benchmark files for `reference`: a benchmark or group name, a file or a directory.

    Names are looked up in `get_project_entries()`, then among built-in benchmarks, then in other
    installed packages. A path with a suffix is returned even if it does not exist. Raise
    `UbenchError` if nothing else matches.
    """
    reference_path = Path(reference)
    # A bare name means a benchmark before it means a file, such as a script or a report.
    if reference_path.name == reference and reference_path.suffix.lower() not in _FILE_SUFFIXES:
        benchmark_paths = (
            _match_entries(reference, get_project_entries())
            or _match_entries(reference, list_suite_entries(built_in_only=True))
            or _match_entries(reference, list_suite_entries())
        )
        if benchmark_paths:
            return benchmark_paths
    if reference_path.is_dir():
        if benchmark_paths := list(project.iter_benchmark_files(reference_path)):
            return benchmark_paths
    elif reference_path.suffix or reference_path.is_file():
        return [reference_path]
    entries = (*get_project_entries(), *list_suite_entries())
    valid_names = {name for entry in entries for name in (entry.name, *entry.groups)}
    raise UbenchError(format_unknown_choice("benchmark", reference, valid_names - {_ANY_GROUP}))


def _read_benchmark_file(benchmark_path: Path, has_judge: bool) -> Benchmark:
    """Load and return the benchmark in `benchmark_path`, a YAML file or a JSON file.

    JSON is read as a test template of Litmus, Google's LLM testing tool. If that has no judge
    prompt, it is scored by a judge with `has_judge`, and otherwise by text equality.
    """
    if benchmark_path.suffix.lower() == ".json":
        return read_litmus_benchmark(benchmark_path, has_judge)
    return read_benchmark(benchmark_path)


def find_benchmarks(
    references: BenchmarkReference | Iterable[BenchmarkReference], has_judge: bool = False
) -> list[Benchmark]:
    """Load the benchmarks that `references` identify by name, group or path, each once.

    A project's names shadow those of installed packages, and two files with one name raise
    `UbenchError`. `has_judge` affects only a JSON test template of Google's Litmus without a judge
    prompt: a judge then scores it, instead of text equality.
    """
    if isinstance(references, str | os.PathLike | Benchmark):
        references = [references]
    get_project_entries = cache(list_project_entries)
    benchmarks_by_name: dict[str, Benchmark] = {}
    for reference in references:
        benchmarks: Iterable[Benchmark]
        if isinstance(reference, Benchmark):
            benchmarks = [reference]
        else:
            benchmark_paths = _resolve_reference(os.fspath(reference), get_project_entries)
            benchmarks = (_read_benchmark_file(path, has_judge) for path in benchmark_paths)
        for benchmark in benchmarks:
            first_path = benchmarks_by_name.setdefault(benchmark.name, benchmark).path
            if first_path.resolve() != benchmark.path.resolve():
                message = f"{first_path} has the name {benchmark.name!r} too"
                raise UbenchError(message, benchmark.path)
    return list(benchmarks_by_name.values())


def load(reference: BenchmarkReference) -> Benchmark:
    """Load the benchmark that `reference`, a name or a path, identifies.

    Raise `UbenchError` if it matches none, or several.
    """
    benchmarks = find_benchmarks([reference])
    if len(benchmarks) > 1:
        raise UbenchError(f"{reference} matches {len(benchmarks)} benchmarks; name one")
    return benchmarks[0]
