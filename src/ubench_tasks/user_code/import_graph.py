"""Finds the project's modules that a Python file imports, without running or parsing it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from ubench_tasks.files import project

# Parsing a large application would take seconds. This pattern errs towards too many matches.
_IMPORT_STATEMENT = re.compile(
    r"(?:\bfrom +([\w.]+) +)?\bimport +(\([^()]*\)|(?:\\\r?\n|[\w .,*])+)"
    r"|(?:import_module|__import__)\(\s*[\"']([\w.]+)"
)


def find_imported_files(entry_path: Path) -> list[Path]:
    """Return the project's files that `entry_path` imports, including transitively and lazily.

    The source is scanned as text, so the sorted list may have false positives. It omits
    `entry_path`, and is empty if that is not a `.py` file or is in site-packages.
    """
    project_root = project.find_root()
    entry_path = entry_path.resolve()
    if entry_path.suffix != ".py" or "site-packages" in entry_path.parts:
        return []
    search_directories = _list_search_directories(project_root)
    source_paths = {entry_path}
    pending_paths = [entry_path]
    visited_candidates: set[Path] = set()
    while pending_paths:
        source_path = pending_paths.pop()
        candidates = set(_iter_candidates(source_path, [*search_directories, source_path.parent]))
        for candidate in candidates - visited_candidates:
            module_paths = {candidate.with_name(f"{candidate.name}.py"), candidate / "__init__.py"}
            for module_path in module_paths - source_paths:
                if module_path.is_file():
                    source_paths.add(module_path)
                    pending_paths.append(module_path)
        visited_candidates |= candidates
    return sorted(source_paths - {entry_path})


def _list_search_directories(project_root: Path) -> list[Path]:
    """Return `project_root` and the directories of `sys.path` in it, except site-packages."""
    directories = [project_root]
    for path_entry in sys.path:
        directory = Path(path_entry).resolve()
        if directory.is_relative_to(project_root) and "site-packages" not in directory.parts:
            directories.append(directory)
    return [directory for directory in dict.fromkeys(directories) if directory.is_dir()]


def _iter_candidates(source_path: Path, search_directories: list[Path]) -> Iterator[Path]:
    """Yield each path, without `.py`, at which a module imported by `source_path` could be.

    Absolute imports are resolved against each of `search_directories`. Parent packages and the
    file's directory are included, and the paths need not exist.
    """
    yield source_path.parent  # its own package
    source_text = source_path.read_text("utf-8", errors="replace")
    for from_module, imported_names, dynamic_name in _IMPORT_STATEMENT.findall(source_text):
        level = len(from_module) - len(from_module.lstrip("."))
        base_directories = source_path.parents[level - 1 : level] if level else search_directories
        for imported_name in re.findall(r"[\w.*]+", imported_names or dynamic_name):
            components = list(filter(None, f"{from_module}.{imported_name}".split(".")))
            for base_directory in base_directories:
                for depth in range(1, len(components) + 1):
                    yield base_directory.joinpath(*components[:depth])
