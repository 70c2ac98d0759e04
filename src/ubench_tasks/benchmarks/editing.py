"""Converts an edit of a benchmark's prompt or cases to changes of the files that define them."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.prompt_template import PromptTemplate
from ubench_tasks.benchmarks.validation import validate_cases, validate_examples
from ubench_tasks.data.columns import ColumnResolver
from ubench_tasks.data.editing.documents import EditableDocument
from ubench_tasks.data.editing.lines import replace_text
from ubench_tasks.data.editing.row_files import PlannedRow, RowFile, merge_fields
from ubench_tasks.data.editing.transaction import EditConflictError, FileTransaction
from ubench_tasks.data.loader import build_cases
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.yaml_document import YamlDocument
from ubench_tasks.records import Case, hash_json


@dataclass(frozen=True)
class EditablePrompt:
    """The editable parts of a benchmark's prompt."""

    system: str
    template: str
    examples: tuple[Case, ...]

    @classmethod
    def from_benchmark(cls, benchmark: Benchmark) -> EditablePrompt:
        """Return the system prompt, template text and few-shot examples of `benchmark`."""
        template_text = benchmark.template.text if benchmark.template else ""
        return cls(benchmark.system, template_text, benchmark.examples)

    def apply_to(self, benchmark: Benchmark) -> Benchmark:
        """Return a copy of `benchmark` with this system prompt, template and few-shot examples.

        Raise `UbenchError` if one of those is invalid, or makes a case invalid. No file is written.
        """
        validate_examples(self.examples)
        template = PromptTemplate(self.template, "the template") if self.template else None
        edited_benchmark = replace(
            benchmark, system=self.system, template=template, examples=self.examples
        )
        validate_cases(edited_benchmark)
        return edited_benchmark


def require_editable(benchmark: Benchmark) -> None:
    """Raise `UbenchError` if `benchmark` is built in, and therefore read-only."""
    if discovery.is_built_in(benchmark):
        raise UbenchError("a built-in benchmark cannot be edited; copy it into your project")


def set_document_values(
    changes: FileTransaction, path: Path, values: Mapping[tuple[Any, ...], object]
) -> None:
    """Add to `changes` an edit that sets `values`, by key path, in the YAML or JSON file `path`.

    A string that ended in a newline still does.
    """

    def edit_text(document_text: str) -> str:
        """Return the YAML or JSON `document_text` with each of `values` set at its key path.

        A string that ended in a newline still does, unless the new one is empty.
        """
        document = EditableDocument(path, document_text)
        for key_path, new_value in values.items():
            parent = document.get_value(key_path[:-1])
            key = key_path[-1]
            old_value = parent.get(key) if isinstance(parent, dict) else parent[key]
            had_newline = isinstance(old_value, str) and old_value.endswith("\n")
            if had_newline and isinstance(new_value, str) and new_value:
                new_value = new_value.rstrip() + "\n"
            document.set_value(key_path, new_value)
        return document.text

    changes.edit_file(path, edit_text)


def find_prompt_files(benchmark_path: Path) -> dict[str, Path]:
    """Return the files that the benchmark file `benchmark_path` names for parts of its prompt.

    The keys are "system", "prompt" and "examples". A part that is inline or absent is omitted.
    """
    document_data = YamlDocument(benchmark_path).data
    return {
        key: benchmark_path.parent / str(document_data[key].get("file"))
        for key in ("system", "prompt", "examples")
        if isinstance(document_data.get(key), dict)
    }


def build_prompt_changes(
    benchmark: Benchmark,
    new_prompt: EditablePrompt,
    example_plan: Sequence[PlannedRow] | None = None,
) -> FileTransaction:
    """Return the uncommitted file edits that give `benchmark` the prompt `new_prompt`.

    The system prompt, template and few-shot examples are each edited where they are defined:
    inline, or in their own file. `example_plan` lists the example rows after the edit, each with
    the index of its saved row, if any. By default they are matched by content.
    """
    changes = FileTransaction()
    old_prompt = EditablePrompt.from_benchmark(benchmark)
    paths_by_key = find_prompt_files(benchmark.path)
    for key, old_text, new_text in (
        ("system", old_prompt.system, new_prompt.system),
        ("prompt", old_prompt.template, new_prompt.template),
    ):
        if new_text == old_text:
            continue
        if key in paths_by_key:
            changes.edit_file(paths_by_key[key], partial(replace_text, new_content=new_text))
        else:
            set_document_values(changes, benchmark.path, {(key,): new_text})
    example_file = open_example_file(benchmark)
    if example_plan is None:
        example_plan = _match_examples(example_file, new_prompt.examples)
    if example_plan == example_file.plan_unchanged():
        return changes
    if example_file.rows and example_plan:
        example_file.rewrite(changes, example_plan)
    else:  # A file of examples cannot be empty, so without examples it is no longer referenced.
        inline_rows = [merge_fields({}, planned_row.fields) for planned_row in example_plan]
        set_document_values(changes, benchmark.path, {("examples",): inline_rows})
    return changes


def serialize_example(case: Case) -> dict[str, object]:
    """Return the few-shot example `case` as a row: "question", "answer" and its other fields."""
    return {"question": case.question, "answer": case.answer, **case.fields}


def open_example_file(benchmark: Benchmark) -> RowFile:
    """Return the rows of the few-shot examples of `benchmark`, inline or in their own file."""
    if examples_path := find_prompt_files(benchmark.path).get("examples"):
        return RowFile(examples_path)
    return RowFile(benchmark.path, inline_key="examples")


def build_examples(example_file: RowFile, plan: Sequence[PlannedRow]) -> tuple[Case, ...]:
    """Return the few-shot examples that `example_file` would have after the row edits in `plan`.

    Examples that are disabled by a `block` flag in their row are included. Nothing is written.
    """
    located_rows = []
    for example_number, planned_row in enumerate(plan, start=1):
        source_index = planned_row.source_index
        saved_row = {} if source_index is None else example_file.rows[source_index]
        merged_row = merge_fields(saved_row, planned_row.fields)
        located_rows.append((merged_row, f"example {example_number}"))
    return build_cases(located_rows)


def _match_examples(example_file: RowFile, examples: Sequence[Case]) -> list[PlannedRow]:
    """Return the rows that `example_file` must have to contain the few-shot `examples`.

    Each is the index of a saved row with the same content, or else the fields of a new row. Saved
    rows that are disabled by a `block` flag keep their indices.
    """
    saved_examples = build_examples(example_file, example_file.plan_unchanged())
    indices_by_hash: dict[str, deque[int]] = defaultdict(deque)
    for row_index, example in enumerate(saved_examples):
        if not example.is_blocked:
            indices_by_hash[hash_json(serialize_example(example))].append(row_index)
    plan = []
    for example in examples:
        # Merging drops the keys of empty cells.
        example_row = merge_fields({}, serialize_example(example))
        if matching_indices := indices_by_hash[hash_json(example_row)]:
            plan.append(PlannedRow(matching_indices.popleft()))
        else:
            plan.append(PlannedRow(None, example_row))
    for row_index, example in enumerate(saved_examples):
        if example.is_blocked:
            plan.insert(row_index, PlannedRow(row_index))
    return plan


def list_cases_in_file_order(benchmark: Benchmark) -> list[Case]:
    """Return all test cases of `benchmark` in file order, including those flagged as disabled."""
    if not benchmark.blocked_cases:
        return list(benchmark.cases)
    return sorted(benchmark.all_cases, key=lambda case: benchmark.case_indices[case.id])


@lru_cache(maxsize=8)
def open_case_file(benchmark: Benchmark) -> RowFile:
    """Return an editable view of the file of test cases of `benchmark`.

    Raise `EditConflictError` if its number of rows has changed since the benchmark was loaded.
    """
    is_litmus = benchmark.test_file == benchmark.path
    columns = benchmark.test_columns or ColumnResolver()
    case_file = RowFile(benchmark.test_file, columns, is_litmus=is_litmus)
    if len(case_file.rows) != len(benchmark.case_indices):
        raise EditConflictError(
            "the file changed while it was read; reload the page", benchmark.test_file
        )
    return case_file
