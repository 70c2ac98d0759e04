"""Reads the test cases and the judge prompt of a Litmus template."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ubench_tasks.data.loader import build_cases
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import read_json, read_text
from ubench_tasks.files.litmus import FILE_REFERENCE, expand_file_references, parse_embedded_json
from ubench_tasks.records import Case

_DEFAULT_MISSION_TURNS = 5
_CASE_KEYS = {"query": "question", "response": "answer"}


@dataclass(frozen=True)
class LitmusTemplate:
    """The parts of a Litmus template that define a benchmark."""

    name: str
    cases: tuple[Case, ...]
    judge_prompt: str
    has_request: bool
    files: tuple[Path, ...]
    """The files that it references with `[FILE: …]`."""


def read_litmus_template(path: Path) -> LitmusTemplate:
    """Parse `path`, a JSON test template of Litmus, Google's LLM testing tool.

    Return its name, cases, judge prompt and referenced files. The file may also be just the list of
    its rows. If it describes conversations with a simulated user, each case gets their turn limit.
    Raise `UbenchError` if there are no rows.
    """
    document = read_json(path)
    if isinstance(document, list):
        document = {"template_data": document}
    rows = (
        parse_embedded_json(document, "template_data", path) if isinstance(document, dict) else None
    )
    if not isinstance(rows, list) or not rows:
        raise UbenchError(
            "invalid Litmus template: `template_data` must be a non-empty list of rows", path
        )
    shared_fields = {}
    if str(document.get("template_type")).lower() == "test mission":
        max_turns = document.get("mission_duration") or _DEFAULT_MISSION_TURNS
        shared_fields["mission"] = int(max_turns) if str(max_turns).isdecimal() else max_turns
    return LitmusTemplate(
        name=str(document.get("template_id") or path.stem),
        cases=build_cases(_iter_case_rows(rows, shared_fields, path)),
        judge_prompt=str(document.get("template_llm_prompt") or "").strip(),
        has_request=bool(document.get("test_request")),
        files=_find_referenced_files(path),
    )


def _find_referenced_files(template_path: Path) -> tuple[Path, ...]:
    """Return the files that `[FILE: …]` references in the JSON file `template_path` name.

    Only existing entries of the directory `files` beside it are returned.
    """
    references = FILE_REFERENCE.findall(read_text(template_path))
    return tuple(
        file_path
        for file_path in (template_path.parent / "files").glob("*")
        if any(file_path.name in reference for reference in references)
    )


def _iter_case_rows(
    rows: Sequence[Any], shared_fields: Mapping[str, object], template_path: Path
) -> Iterator[tuple[Any, str]]:
    """Yield (case row, location in `template_path`) for each of `rows`, from Google's Litmus.

    The keys "query" and "response" become "question" and "answer", `shared_fields` are added, and
    `[FILE: …]` references outside the answer are expanded.
    """
    for row_number, row in enumerate(rows, start=1):
        case_row = row
        if isinstance(row, dict):
            fields: dict[Any, Any] = {
                _CASE_KEYS.get(key.strip().lower(), key): value for key, value in row.items()
            }
            answer = fields.get("answer")
            fields |= {**shared_fields, "answer": None if answer == "" else answer}
            case_row = {
                key: value if key == "answer" else expand_file_references(value, template_path)
                for key, value in fields.items()
            }
        yield case_row, f"{template_path}: row {row_number}"
