"""Writes the files of a new benchmark for `ubench init`."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.file_schema import validate_benchmark_name
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import read_text, write_text
from ubench_tasks.files.project import ensure_state_directory
from ubench_tasks.templating.placeholders import fill_placeholders

DEFINITION_SUFFIX = ".ubench.yaml"
_SCHEMA_FILE_NAME = "benchmark.schema.json"
"""A stored copy of the output of `ubench schema`, which is slow to generate."""
_TEMPLATE_NAMES_BY_SUFFIX = {DEFINITION_SUFFIX: "definition.yaml", ".jsonl": "cases.jsonl"}


@dataclass(frozen=True)
class Scaffold:
    """The contents of a new benchmark's files, by file name suffix, and notes for the user."""

    texts_by_suffix: dict[str, str]
    case_count: int = 0
    """The number of imported test cases; 0 for the starter benchmark."""
    example_count: int = 0
    notes: list[str] = field(default_factory=list)


def parse_base_path(name_or_path: str) -> Path:
    """Return `name_or_path` without `.ubench.yaml`, as the stem of a new benchmark's files.

    Raise `UbenchError` if its last component is not a valid benchmark name.
    """
    base_path = Path(name_or_path.removesuffix(DEFINITION_SUFFIX))
    try:
        validate_benchmark_name(base_path.name)
    except ValueError as error:
        raise UbenchError(str(error)) from None
    return base_path


def verify_name_is_unused(benchmark_name: str) -> None:
    """Raise `UbenchError` if the project already has a benchmark called `benchmark_name`."""
    for entry in discovery.list_project_entries():
        if entry.name == benchmark_name:
            message = f"a benchmark named {benchmark_name} exists already; choose another name"
            raise UbenchError(message, entry.path)


def load_starter_scaffold(benchmark_name: str, template_directory: Path) -> Scaffold:
    """Return the texts of the example definition and case file in `template_directory`.

    Their `name` placeholders are filled with `benchmark_name`. Nothing is written.
    """
    variables = {"name": benchmark_name}
    return Scaffold(
        {
            suffix: fill_placeholders(read_text(template_directory / file_name), variables.get)
            for suffix, file_name in _TEMPLATE_NAMES_BY_SUFFIX.items()
        }
    )


def write_scaffold(scaffold: Scaffold, base_path: Path, template_directory: Path) -> list[Path]:
    """Write each file of `scaffold` to `base_path` plus its suffix, and return the paths.

    The JSON Schema in `template_directory` is copied into the project's state directory, and the
    YAML definition gets a first line that points editors to it. Raise `UbenchError` before anything
    is written if one of the files exists.
    """
    texts_by_path = {
        base_path.with_name(base_path.name + suffix): text
        for suffix, text in scaffold.texts_by_suffix.items()
    }
    for path in texts_by_path:
        if path.exists():
            raise UbenchError("the file exists already; choose another name", path)
    schema_path = ensure_state_directory() / _SCHEMA_FILE_NAME
    write_text(schema_path, read_text(template_directory / _SCHEMA_FILE_NAME))
    modeline = f"# yaml-language-server: $schema={os.path.relpath(schema_path, base_path.parent)}\n"
    definition_path = base_path.with_name(base_path.name + DEFINITION_SUFFIX)
    texts_by_path[definition_path] = modeline + texts_by_path[definition_path]
    # The definition is written last, so that it never refers to a missing file.
    for path, text in reversed(texts_by_path.items()):
        write_text(path, text)
    return list(texts_by_path)
