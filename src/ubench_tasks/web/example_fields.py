"""Merges the examples in the prompt form with those on disk.

The field `examples` lists the keys of the examples in order. The key of a saved example is its row
reference, and its fields are named `example.KEY.NAME`.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ubench_tasks.benchmarks.editing import build_examples
from ubench_tasks.data.editing.references import RowReference
from ubench_tasks.data.editing.row_files import PlannedRow, RowFile
from ubench_tasks.data.editing.transaction import EditConflictError
from ubench_tasks.errors import UbenchError
from ubench_tasks.parsing.json_values import parse_strict_json
from ubench_tasks.records import as_text
from ubench_tasks.web.case_fields import format_fields, parse_copy, parse_edit
from ubench_tasks.web.forms import EditForm, FieldConflictError

_CONFLICT_ADVICE = "so nothing was saved; undo your change of it, or reload the examples"


class ExampleFields(NamedTuple):
    """One example as the prompt form shows it."""

    key: str
    id: str
    field_texts: dict[str, str]


def format_examples(example_file: RowFile) -> list[ExampleFields]:
    """Return the form fields of each few-shot example in `example_file`, except blocked ones.

    A blocked example is one that its "block" key disables.
    """
    examples = build_examples(example_file, example_file.plan_unchanged())
    return [
        ExampleFields(
            str(example_file.index.get_reference(index)), as_text(row.get("id")), format_fields(row)
        )
        for index, row in enumerate(example_file.rows)
        if not examples[index].is_blocked
    ]


def plan_examples(example_file: RowFile, form: EditForm) -> list[PlannedRow]:
    """Return the rows that `example_file` should have after the few-shot edits of `form`.

    The form can add, edit, remove and reorder examples. Changes on disk since it was loaded are
    kept; raise `EditConflictError` if one concerns an example that the form changes too. Nothing is
    written.
    """
    loaded_keys = form.get_original("examples").split()
    form_keys = list(dict.fromkeys(form.get("examples", form.get_original("examples")).split()))
    saved_keys = set(loaded_keys)
    kept_keys = set(form_keys)
    form_rows: list[PlannedRow] = []
    for example_number, key in enumerate(form_keys, start=1):
        prefix = f"example.{key}."
        reference = RowReference.parse(key) if key in saved_keys else None
        try:
            row = _plan_example(example_file, form.get_section(prefix), reference)
        except FieldConflictError as conflict:
            raise FieldConflictError(
                {prefix + name: text for name, text in conflict.disk_texts.items()}
            ) from None
        except UbenchError as error:
            raise type(error)(f"example {example_number}: {error}") from None
        if row:
            form_rows.append(row)
    removed_indices = {_find_removed_index(example_file, key) for key in saved_keys - kept_keys}
    removed_indices.discard(None)
    submitted_order = [key for key in form_keys if key in saved_keys]
    loaded_order = [key for key in loaded_keys if key in kept_keys]
    is_reordered = submitted_order != loaded_order
    row_plan = _merge_order(len(example_file.rows), form_rows, is_reordered=is_reordered)
    return [row for row in row_plan if row.source_index not in removed_indices]


def _plan_example(
    example_file: RowFile, example_form: EditForm, reference: RowReference | None
) -> PlannedRow | None:
    """Return the row to write for `example_form`, the submitted fields of one few-shot example.

    `reference` identifies the example in `example_file`, or is None for a new one. Return None for
    a new example that is blank, or an unedited one that is no longer on disk; raise
    `EditConflictError` for an edited one that is not. An answer such as 1.10 is kept as text, by
    setting the type in `example_form`.
    """
    rows = example_file.rows
    blank_texts = format_fields({})
    edited_answer = example_form.get_edited_fields(["answer"]).get("answer", "")
    if _is_noncanonical_number(edited_answer) and example_form.get("answer_type") != "JSON":
        example_form["answer_type"] = "text"
    if reference is None:
        is_blank = all(
            example_form.get(name, text).strip() == text for name, text in blank_texts.items()
        )
        return None if is_blank else PlannedRow(None, parse_copy(example_form, {}, rows))
    row_index = example_file.index.find(reference)
    if row_index is not None:
        return PlannedRow(row_index, parse_edit(example_form, rows[row_index], rows))
    if example_form.get_edited_fields(blank_texts):
        raise EditConflictError(f"it was removed or changed on disk, {_CONFLICT_ADVICE}")
    return None


def _is_noncanonical_number(text: str) -> bool:
    """Return whether `text` is a number that a prompt would spell differently, as 1.10 is 1.1."""
    with suppress(ValueError):
        value = parse_strict_json(text.strip())
        return type(value) in (int, float) and as_text(value) != text.strip()
    return False


def _find_removed_index(example_file: RowFile, key: str) -> int | None:
    """Return the index in `example_file` of a few-shot example that the user has removed.

    `key` is a serialized `RowReference`, which identifies the row by its content at page load.
    Return None if the example is gone already, and raise `EditConflictError` if it has changed on
    disk.
    """
    reference = RowReference.parse(key)
    index = example_file.index.find_unchanged(reference)
    if index is None and example_file.index.has_candidate(reference):
        raise EditConflictError(
            f"an example that you removed was changed on disk, {_CONFLICT_ADVICE}"
        )
    return index


def _merge_order(
    row_count: int, form_rows: Sequence[PlannedRow], *, is_reordered: bool
) -> list[PlannedRow]:
    """Return the rows to write: a file's `row_count` rows merged with the submitted `form_rows`.

    A row that is not in the form keeps its position. A new row, which has no `source_index`,
    follows its predecessor in the form. The form's order replaces that on disk only if
    `is_reordered`.
    """
    rows_by_predecessor: dict[int | None, list[PlannedRow]] = defaultdict(list)
    predecessor_index = None
    for row in form_rows:
        if row.source_index is not None:
            predecessor_index = row.source_index
        rows_by_predecessor[predecessor_index].append(row)
    form_indices = [index for index in rows_by_predecessor if index is not None]
    next_indices = iter(form_indices if is_reordered else sorted(form_indices))
    row_plan = list(rows_by_predecessor[None])
    for row_index in range(row_count):
        if row_index in rows_by_predecessor:
            row_plan += rows_by_predecessor[next(next_indices)]
        else:
            row_plan.append(PlannedRow(row_index))
    return row_plan
