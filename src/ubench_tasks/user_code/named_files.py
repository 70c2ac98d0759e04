"""Finds the files that a module names, for uses of them that no audit event has shown."""

import re
from collections.abc import Iterator
from pathlib import Path

from ubench_tasks.files import project

_PATH_LITERAL = re.compile(r"""["']([\w./-]{1,200})["']""")
_WRITING_LINE = re.compile(r"""write|dump|save|\.to_\w+\(|["'][wax]b?\+?["']""")
_EXISTENCE_TEST = re.compile(r"\b(?:exists|isfile|is_file)\(")


def find_named_files(module_path: Path, project_root: Path) -> Iterator[Path]:
    """Return the existing files that string literals in the Python module `module_path` name.

    Literals are resolved against the module's directory, `project_root`, and directories that other
    literals name. Python files, benchmark definitions, names without a dot, and names on lines that
    appear to write a file are omitted.
    """
    source_text = module_path.read_text("utf-8", errors="replace")
    return filter(Path.is_file, _iter_named_paths(source_text, module_path, project_root))


def find_tested_paths(module_path: Path, project_root: Path) -> Iterator[Path]:
    """Yield each path that a string literal in `module_path` names, whether or not it exists.

    Nothing is yielded unless the module calls `exists`, `isfile` or `is_file`. Literals are
    resolved against the module's directory and `project_root`.
    """
    source_text = module_path.read_text("utf-8", errors="replace")
    if _EXISTENCE_TEST.search(source_text):
        yield from _iter_named_paths(source_text, module_path, project_root)


def _iter_named_paths(source_text: str, module_path: Path, project_root: Path) -> Iterator[Path]:
    """Yield each file path, existing or not, that a string literal in the code `source_text` names.

    A literal is resolved against the directory of `module_path`, `project_root`, and each directory
    that another literal names. It is skipped if it has no dot, names a Python file or a benchmark
    definition, or occurs on a line that appears to write a file.
    """
    literals: set[str] = set()
    written_literals: set[str] = set()
    for line in source_text.splitlines():
        is_writing = _WRITING_LINE.search(line)
        (written_literals if is_writing else literals).update(_PATH_LITERAL.findall(line))
    literals -= written_literals
    base_directories = {module_path.parent, project_root}
    base_directories |= {
        base_directory / literal
        for base_directory in base_directories
        for literal in literals
        if (base_directory / literal).is_dir()
    }
    for literal in sorted(literal for literal in literals if "." in literal):
        if not (literal.endswith(".py") or project.is_benchmark_file(literal)):
            yield from (base_directory / literal for base_directory in base_directories)
