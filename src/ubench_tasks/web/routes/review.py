"""The page on which people accept or reject the cases that `ubench validate` found doubtful."""

from itertools import islice
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Form, Query, Response

from ubench_tasks.curation.review import ReviewDecision, ReviewQueue
from ubench_tasks.data.editing.references import Row, RowReference
from ubench_tasks.errors import UbenchError
from ubench_tasks.web.catalog import get_choice
from ubench_tasks.web.dependencies import CatalogDep
from ubench_tasks.web.forms import EDIT_LOCK, FormField, NormalizedText
from ubench_tasks.web.rendering import PAGE_SIZE, redirect_to, render_page

router = APIRouter(include_in_schema=False)

Destination = Literal["valid", "rejected"]


class _PendingRows(NamedTuple):
    """The first page of the rows of a review file."""

    total_count: int
    rows: list[tuple[RowReference, Row]]
    errors: list[str]
    """The messages for its malformed lines, or for the entire file."""


@router.get("/review")
def show_review_queue(
    catalog: CatalogDep,
    file_name: Annotated[str, Query(alias="file")] = "",
    destination: Annotated[Destination, Query(alias="pile")] = "valid",
    reference: str = "",
    removed_id: str = "",
) -> Response:
    """Render the cases that `ubench validate` left for a person to accept or reject.

    They are read from the project's `*.review.jsonl` files. The parameters identify the previous
    decision, for an undo button: the row `reference` was moved from `file_name` to the
    `destination` file, and `removed_id` is its id if that was dropped as a duplicate.
    """
    review_paths = catalog.list_review_files()
    pending_by_file = {}
    for review_name, review_path in review_paths.items():
        pending = _read_pending_rows(review_path)
        if pending.rows or pending.errors:
            pending_by_file[review_name] = pending
    decided_row = None
    undo_fields = {}
    if file_name in review_paths and reference:
        decision = ReviewDecision(destination, RowReference.parse(reference), removed_id)
        decided_row = ReviewQueue(review_paths[file_name]).find_decided_row(decision)
        undo_fields = _build_undo_fields(file_name, decision)
    return render_page(
        "review.html",
        "Cases that wait for review",
        pending_by_file=pending_by_file,
        decided_row=decided_row,
        undo_fields=undo_fields,
    )


@router.post("/review")
def apply_review_action(
    catalog: CatalogDep,
    file_name: Annotated[NormalizedText, Form(alias="file")],
    reference: FormField,
    action: Annotated[Literal["accept", "reject", "undo"], Form()],
    destination: Annotated[Destination, Form(alias="pile")] = "valid",
    removed_id: FormField = "",
) -> Response:
    """Move a case out of the `*.review.jsonl` file `file_name`, and redirect to the review page.

    `reference` identifies its row. The `action` "accept" moves it to the `*.valid.jsonl` file and
    "reject" to the `*.rejected.jsonl` file. "undo" moves it back from the `destination` file, and
    restores `removed_id` as its id.
    """
    review_queue = ReviewQueue(get_choice("review file", file_name, catalog.list_review_files()))
    parsed_reference = RowReference.parse(reference)
    with EDIT_LOCK:
        if action == "undo":
            review_queue.undo_decision(ReviewDecision(destination, parsed_reference, removed_id))
            return redirect_to("review")
        decision = review_queue.record_decision(
            parsed_reference, "valid" if action == "accept" else "rejected"
        )
    return redirect_to("review", **_build_undo_fields(file_name, decision))


def _build_undo_fields(file_name: str, decision: ReviewDecision) -> dict[str, object]:
    """Return the parameters with which a later request can undo the accept or reject `decision`.

    `file_name` is the `*.review.jsonl` file from which the case was moved.
    """
    return {
        "file": file_name,
        "pile": decision.status,
        "reference": decision.reference,
        "removed_id": decision.removed_id,
    }


def _read_pending_rows(review_path: Path) -> _PendingRows:
    """Return the count and the first page of the cases that await a decision in `review_path`.

    A malformed line or an unreadable file is returned as an error message, and not raised.
    """
    try:
        review_file = ReviewQueue(review_path).read_file("review")
    except UbenchError as error:
        return _PendingRows(0, [], [str(error)])
    referenced_rows = (
        (review_file.index.get_reference(row_index), row)
        for row_index, row in enumerate(review_file.rows)
        if row
    )
    return _PendingRows(
        total_count=len(review_file.rows) - len(review_file.errors),
        rows=list(islice(referenced_rows, PAGE_SIZE)),
        errors=review_file.errors[:PAGE_SIZE],
    )
