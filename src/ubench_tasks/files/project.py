"""Locates the user's project, the files in it, and the directory of ubench's state."""

import os
from collections.abc import Container, Iterator
from pathlib import Path

from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import write_text
from ubench_tasks.files.git import list_ignored_paths

PYPROJECT_FILENAME = "pyproject.toml"
CALIBRATION_FILENAME = "calibration.json"
BENCHMARK_SUFFIXES = (".ubench.yaml", ".ubench.yml")
_ROOT_MARKERS = (".ubench", PYPROJECT_FILENAME, ".git")
_TOOL_DIRECTORIES = {
    ".git",
    ".hg",
    ".ubench",
    "node_modules",
    "site-packages",
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
}


def find_root(start_directory: Path | None = None) -> Path:
    """Return the project root: the nearest directory with `.ubench`, `pyproject.toml` or `.git`.

    The search goes up from `start_directory`, by default the working directory, which is also the
    result if no directory matches.
    """
    start_directory = (start_directory or Path()).resolve()
    for directory in (start_directory, *start_directory.parents):
        if any((directory / marker).exists() for marker in _ROOT_MARKERS):
            return directory
    return start_directory


def is_project_file(path: Path) -> bool:
    """Return whether `path` is inside the project and not part of an installed package.

    The project root is the nearest directory with `.ubench`, `pyproject.toml` or `.git`, from the
    working directory up.
    """
    return path.resolve().is_relative_to(find_root()) and "site-packages" not in path.parts


def is_tool_file(relative_path: Path) -> bool:
    """Return whether `relative_path` is in a version control, cache or dependency directory.

    Examples are `.git`, `.ubench`, `__pycache__` and `node_modules`.
    """
    return not _TOOL_DIRECTORIES.isdisjoint(relative_path.parts)


def is_benchmark_file(file_name: str) -> bool:
    """Return whether `file_name` ends in `.ubench.yaml` or `.ubench.yml`, in any letter case."""
    return file_name.lower().endswith(BENCHMARK_SUFFIXES)


def get_sibling_path(benchmark_path: Path, suffix: str) -> Path:
    """Return `NAME.<suffix>` in the directory of `benchmark_path`, which is `NAME.ubench.yaml`."""
    base_name = benchmark_path.name.partition(".ubench.")[0]
    return benchmark_path.with_name(f"{base_name}.{suffix}")


def iter_benchmark_files(directory: Path) -> Iterator[Path]:
    """Iterate over the `*.ubench.yaml` and `*.ubench.yml` files below `directory`.

    Paths that git ignores, virtual environments, and cache and dependency directories are skipped.
    """
    if directory.name in _TOOL_DIRECTORIES or (directory / "pyvenv.cfg").exists():
        return iter(())
    return iter_files(directory, BENCHMARK_SUFFIXES, list_ignored_paths(directory))


def iter_files(
    directory: Path, suffix: str | tuple[str, ...], excluded_paths: Container[Path] = ()
) -> Iterator[Path]:
    """Yield the files below `directory` that end in `suffix`, following symbolic links.

    `suffix` must be lowercase, and matches file names in any letter case. Virtual environments,
    directories such as `.git` and `node_modules`, and `excluded_paths` are skipped.
    """
    visited_directories = set()
    for parent, subdirectory_names, file_names in os.walk(directory, followlinks=True):
        real_parent = os.path.realpath(parent)
        is_environment = "pyvenv.cfg" in file_names or "conda-meta" in subdirectory_names
        if is_environment or real_parent in visited_directories:
            subdirectory_names.clear()
            continue
        visited_directories.add(real_parent)
        subdirectory_names[:] = sorted(
            subdirectory_name
            for subdirectory_name in subdirectory_names
            if subdirectory_name not in _TOOL_DIRECTORIES
            and Path(parent, subdirectory_name) not in excluded_paths
        )
        for file_name in sorted(file_names):
            if file_name.lower().endswith(suffix):
                file_path = Path(parent, file_name)
                if file_path not in excluded_paths and file_path.is_file():
                    yield file_path


def get_state_directory() -> Path:
    """Return the directory of the run history and the caches, without creating it.

    It is the environment variable `UBENCH_HOME`, or else `.ubench` in the project root.
    """
    return Path(os.environ.get("UBENCH_HOME") or find_root() / ".ubench")


def ensure_state_directory() -> Path:
    """Return the directory of the history and the caches, and create it if it is missing.

    A new one gets a `.gitignore` that ignores everything. Raise `UbenchError` if it cannot be
    created.
    """
    state_directory = get_state_directory()
    if not state_directory.is_dir():
        try:
            write_text(state_directory / ".gitignore", "*\n")
        except UbenchError as error:
            advice = "pass --no-record to run without the history, or set UBENCH_HOME"
            raise UbenchError(f"{error}; {advice}") from None
    return state_directory
