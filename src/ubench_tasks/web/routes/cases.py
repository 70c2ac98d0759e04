"""The pages that add, edit, block and remove cases. A form names its case by a row reference."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Response

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.editing import open_case_file
from ubench_tasks.data.editing.references import Row, RowReference
from ubench_tasks.data.editing.row_files import PlannedRow, RowFile
from ubench_tasks.data.editing.transaction import EditConflictError
from ubench_tasks.data.loader import build_cases
from ubench_tasks.errors import UbenchError
from ubench_tasks.history.reader import open_history
from ubench_tasks.web.case_fields import format_fields, parse_copy, parse_edit
from ubench_tasks.web.catalog import Catalog, get_choice
from ubench_tasks.web.dependencies import CatalogDep
from ubench_tasks.web.forms import EditFormDep, FormField, NormalizedText, edit_benchmark
from ubench_tasks.web.recorded_cases import RecordedCase
from ubench_tasks.web.rendering import PAGE_SIZE, redirect_to, render_page

router = APIRouter(include_in_schema=False)


@router.get("/benchmark/{benchmark_name}/case")
def show_case_editor(
    benchmark_name: str,
    catalog: CatalogDep,
    case_id: Annotated[str, Query(alias="id")] = "",
    reference: str = "",
) -> Response:
    """Render the editor of a case of `benchmark_name`, or of a new one by default.

    `reference` identifies the case's row by content; `case_id` redirects to such a URL. A case that
    has left the file is shown as an editor last showed it, to be saved as a new one.
    """
    benchmark = catalog.load_benchmark(benchmark_name)
    case_file = open_case_file(benchmark)
    if case_id:  # An id can pass to another case, so the browser's history gets the reference.
        id_reference = case_file.index.get_reference(
            get_choice("case", case_id, benchmark.case_indices)
        )
        return redirect_to("benchmark", benchmark_name, "case", reference=id_reference)
    row: Row = {}
    page_title = "A new case"
    draft_key = ""
    row_index = None
    if reference:
        parsed_reference = RowReference.parse(reference)
        draft_key = parsed_reference.draft_key
        row_index = case_file.index.find(parsed_reference)
        if row_index is None:
            row = catalog.get_remembered_row(parsed_reference) or {}
            page_title = "A case that is no longer in the file"
            reference = reference if row else ""
        else:
            row = case_file.rows[row_index]
            page_title = f"Case {list(benchmark.case_indices)[row_index]}"
            current_reference = case_file.index.get_reference(row_index)
            catalog.remember_row(current_reference, row)
            reference = str(current_reference)
    return render_page(
        "case.html",
        page_title,
        benchmark=benchmark,
        reference=reference,
        draft_key=draft_key,
        is_saved=row_index is not None,
        row=row,
        field_texts=format_fields(row),
    )


@router.post("/benchmark/{benchmark_name}/case")
def save_case(
    benchmark_name: str,
    catalog: CatalogDep,
    form: EditFormDep,
    action: Annotated[Literal["save", "add"], Form()],
    reference: FormField = "",
) -> Response:
    """Save `form` to the case file of `benchmark_name`, and redirect to its list of cases.

    The `action` "save" updates the row with `reference`, and raises `EditConflictError` if that is
    gone. "add" appends a case, with the remaining keys of the row with `reference` if one is given.
    """
    with edit_benchmark(catalog, benchmark_name) as (benchmark, transaction):
        case_file = open_case_file(benchmark)
        rows = case_file.rows
        row_plan = case_file.plan_unchanged()
        if action == "add":
            source_row = _get_source_row(catalog, case_file, reference)
            row_index = len(rows)
            row_plan.append(PlannedRow(None, parse_copy(form, source_row, rows)))
        else:
            edited_index = case_file.index.find(RowReference.parse(reference))
            if edited_index is None:
                cause = "this case was removed or replaced on disk, so nothing was saved"
                raise EditConflictError(f"{cause}; you can save it as a new case")
            row_index = edited_index
            row_plan[row_index] = PlannedRow(row_index, parse_edit(form, rows[row_index], rows))
        case_file.rewrite(transaction, row_plan)
    return _redirect_to_row(benchmark_name, row_index)


@router.post("/benchmark/{benchmark_name}/cases")
def apply_case_action(
    benchmark_name: str,
    catalog: CatalogDep,
    reference: FormField,
    action: Annotated[Literal["block", "unblock", "remove"], Form()],
) -> Response:
    """Block (exclude from runs), unblock or remove a case, and redirect to the list of cases.

    `reference` identifies its row in the case file of `benchmark_name`. Raise `EditConflictError`
    if that row has changed on disk.
    """
    with edit_benchmark(catalog, benchmark_name) as (benchmark, transaction):
        case_file = open_case_file(benchmark)
        row_index = case_file.index.find_unchanged(RowReference.parse(reference))
        if row_index is None:
            raise EditConflictError(
                "this case was changed on disk, so nothing was saved; reload the page"
            )
        row_plan = case_file.plan_unchanged()
        if action == "remove":
            del row_plan[row_index]
        else:
            block_value = True if action == "block" else None  # None removes the key.
            row_plan[row_index] = PlannedRow(row_index, {"block": block_value})
        case_file.rewrite(transaction, row_plan)
    return _redirect_to_row(benchmark_name, min(row_index, len(row_plan) - 1))


@router.post("/run/{run_id}/{benchmark_name}/case")
def copy_recorded_case(
    run_id: str,
    benchmark_name: str,
    catalog: CatalogDep,
    form: EditFormDep,
    case_id: Annotated[NormalizedText, Form(alias="id")],
    fingerprint: FormField,
    destination_name: Annotated[NormalizedText, Form(alias="into")],
) -> Response:
    """Append the case `case_id` of `benchmark_name` in the run `run_id` to another case file.

    The copy has the edits of `form`, and goes to the benchmark `destination_name`, to which this
    redirects. If that is the same benchmark, the copy's `origin` field defaults to the original's
    id, so that statistics treat both as one cluster. Raise `UbenchError` if the run's case no
    longer has the content hash `fingerprint`, or if the destination has the same inputs already.
    """
    with open_history() as history:
        attempts = history.iter_attempts(history.get_run(run_id).id, benchmark_name, {case_id})
        case = get_choice("case", case_id, {attempt.case.id: attempt.case for attempt in attempts})
    if case.fingerprint != fingerprint:
        raise EditConflictError(
            f"the run {run_id} was replaced, so nothing was saved; reload the page"
        )
    recorded_case = RecordedCase(case, catalog, benchmark_name)
    with edit_benchmark(catalog, destination_name) as (benchmark, transaction):
        case_file = open_case_file(benchmark)
        new_row = recorded_case.build_copy(form, case_file.rows)
        duplicate_id = _find_duplicate_id(benchmark, new_row)
        if duplicate_id is not None:
            raise UbenchError(
                f"{destination_name} has this question already, as the case {duplicate_id}"
            )
        if destination_name == benchmark_name:  # The copy is no independent evidence.
            new_row.setdefault("origin", recorded_case.original_id)
        case_file.rewrite(transaction, [*case_file.plan_unchanged(), PlannedRow(None, new_row)])
    return _redirect_to_row(destination_name, len(case_file.rows))


def _find_duplicate_id(benchmark: Benchmark, new_row: Row) -> str | None:
    """Return the id of a case of `benchmark` with the same inputs as `new_row`, or None.

    The inputs are the question, the follow-up turns and the extra fields such as context.
    """
    [new_case] = build_cases([(new_row, "the new case")])
    new_inputs = (new_case.question, new_case.fields, new_case.turns)
    for case in benchmark.all_cases:
        if (case.question, case.fields, case.turns) == new_inputs:
            return case.id
    return None


def _get_source_row(catalog: Catalog, case_file: RowFile, reference: str) -> Row:
    """Return the row to copy for a new case, or {} if `reference` is empty.

    `reference` identifies the row by its content. It comes from the rows that `catalog` cached when
    the editor showed them, or else from `case_file`. Raise `EditConflictError` if neither has it.
    """
    if not reference:
        return {}
    parsed_reference = RowReference.parse(reference)
    remembered_row = catalog.get_remembered_row(parsed_reference)
    if remembered_row is not None:
        return remembered_row
    row_index = case_file.index.find(parsed_reference)
    if row_index is None:
        cause = "the case to copy is no longer in the file"
        raise EditConflictError(f"{cause}, so nothing was saved; reload the page")
    return case_file.rows[row_index]


def _redirect_to_row(benchmark_name: str, row_index: int) -> Response:
    """Return a redirect to the page of `benchmark_name` that lists row `row_index`."""
    page_offset = row_index // PAGE_SIZE * PAGE_SIZE
    return redirect_to("benchmark", benchmark_name, skip=page_offset or None)
