"""The queue of low-rated cases in FILE.review.jsonl, and the user's decisions on them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from ubench_tasks.data.columns import ColumnResolver
from ubench_tasks.data.editing.references import Row, RowIndex, RowReference
from ubench_tasks.data.editing.row_files import merge_fields
from ubench_tasks.data.editing.rows import JsonLinesEditor
from ubench_tasks.data.editing.transaction import EditConflictError, FileTransaction, TextChange
from ubench_tasks.data.readers import read_rows
from ubench_tasks.errors import UbenchError
from ubench_tasks.records import as_text, hash_json

REVIEW_SUFFIX = ".review.jsonl"
_REVIEW_METADATA_KEYS = ("id", "rating", "reason", "reviewed")

type ReviewStatus = Literal["review", "valid", "rejected"]
"""The cases with each status are stored in FILE.STATUS.jsonl."""


class ReviewDecision(NamedTuple):
    """Identifies the row that a decision added to the file for `status`."""

    status: ReviewStatus
    reference: RowReference
    removed_id: str = ""
    """The case's id, if it was removed because another row of the valid file has it."""


class StatusFile:
    """The rows of the file for one status. An invalid line is an empty row, listed in `errors`."""

    def __init__(self, path: Path) -> None:
        """Read the rows of the JSON Lines file at `path`, and index them. A missing file has none.

        Keys with null values are dropped. A line that is invalid or has no question becomes an
        empty row, and its message is appended to `errors`.
        """
        self.path = path
        self.rows: list[Row] = []
        self.errors: list[str] = []
        located_rows = read_rows(path) if path.exists() else ()
        for row, location in located_rows:
            if isinstance(row, UbenchError) or "question" not in row:
                error = str(row) if isinstance(row, UbenchError) else f"{location}: no question"
                self.errors.append(error)
                self.rows.append({})
            else:
                self.rows.append(merge_fields(row, {}))
        self.index = RowIndex(self.rows)


def _hash_content(row: Mapping[str, object]) -> str:
    """Return a hash of `row` that does not depend on its id, rating or review status."""
    content = {
        key: value
        for key, value in row.items()
        if key not in _REVIEW_METADATA_KEYS and value is not None
    }
    return hash_json(content)


class ReviewQueue:
    """Moves cases between the review file at `path` and its valid and rejected files."""

    def __init__(self, path: Path) -> None:
        """Manage the cases awaiting manual review in FILE.review.jsonl at `path`.

        Decisions move them to FILE.valid.jsonl or FILE.rejected.jsonl beside it. No file is read
        yet.
        """
        self._path_prefix = str(path).removesuffix(REVIEW_SUFFIX)

    def read_file(self, status: ReviewStatus) -> StatusFile:
        """Read FILE.STATUS.jsonl, the cases with `status`. A missing file has no rows."""
        return StatusFile(Path(f"{self._path_prefix}.{status}.jsonl"))

    def build_decision_lookup(self) -> Callable[[Row], ReviewStatus | None]:
        """Return a function that gives a row's earlier manual decision: valid, rejected or None.

        Rows match by content, whatever their rating. Of several identical cases with different
        decisions, the one with the row's id decides.
        """
        statuses_by_key: dict[tuple[str, str | None], ReviewStatus] = {}
        decided_statuses: tuple[ReviewStatus, ...] = ("valid", "rejected")
        for status in decided_statuses:
            for row in self.read_file(status).rows:
                if row and (status == "rejected" or row.get("reviewed")):
                    content_hash = _hash_content(row)
                    statuses_by_key[content_hash, as_text(row.get("id"))] = status
                    statuses_by_key[content_hash, None] = status

        def get_decision(row: Row) -> ReviewStatus | None:
            """Return the earlier manual decision on `row`: "valid", "rejected" or None.

            A decided row with the same content and id takes precedence over one with only the same
            content.
            """
            content_hash = _hash_content(row)
            exact_status = statuses_by_key.get((content_hash, as_text(row.get("id"))))
            return exact_status or statuses_by_key.get((content_hash, None))

        return get_decision

    def record_decision(self, reference: RowReference, status: ReviewStatus) -> ReviewDecision:
        """Move the row `reference` from the cases awaiting review to the file for `status`.

        An accepted row is marked `reviewed`, and loses its id if that is taken. Return a record for
        undoing the move. Raise `EditConflictError` if the row has changed or moved.
        """
        review_file = self.read_file("review")
        destination_file = self.read_file(status)
        row_index = review_file.index.find_unchanged(reference)
        if row_index is None or not review_file.rows[row_index]:
            raise EditConflictError(
                "this case is no longer waiting, or has changed; reload the page"
            )
        row_id = as_text(review_file.rows[row_index].get("id"))
        field_updates: dict[str, object] = {"reviewed": True if status == "valid" else None}
        # The valid file is read as a case file, whose ids must be unique.
        used_ids = {as_text(row.get("id")) for row in destination_file.rows} - {""}
        removed_id = ""
        if status == "valid" and row_id in used_ids:
            field_updates["id"] = None
            removed_id = row_id
        new_reference = _move_row(review_file, row_index, destination_file, field_updates)
        return ReviewDecision(status, new_reference, removed_id)

    def find_decided_row(self, decision: ReviewDecision) -> Row | None:
        """Return the row that `decision` moved, or None if it has since changed or moved."""
        status_file = self.read_file(decision.status)
        row_index = status_file.index.find_unchanged(decision.reference)
        return None if row_index is None else status_file.rows[row_index]

    def undo_decision(self, decision: ReviewDecision) -> None:
        """Move the row of `decision` back to the end of the file of cases awaiting review.

        Its `reviewed` key is removed, and an id that the decision removed is restored. Raise
        `EditConflictError` if the row has changed or moved since.
        """
        status_file = self.read_file(decision.status)
        row_index = status_file.index.find_unchanged(decision.reference)
        if row_index is None or not status_file.rows[row_index]:
            raise EditConflictError("this decision is undone already, or its case has changed")
        field_updates: dict[str, object] = {"reviewed": None}
        if decision.removed_id:
            field_updates["id"] = decision.removed_id
        _move_row(status_file, row_index, self.read_file("review"), field_updates)


def _move_row(
    source: StatusFile, row_index: int, destination: StatusFile, field_updates: Row
) -> RowReference:
    """Move the row at `row_index` of `source` to `destination`, and return its new reference.

    Both files are rewritten. The row is appended with `field_updates`, in which None removes a key,
    before it is removed, so that a crash cannot lose it. Raise `EditConflictError` if either file
    changes concurrently, and `UbenchError` unless `source` has one case on each line.
    """
    changes = FileTransaction()
    source_text = changes.get_text(source.path)
    source_editor = JsonLinesEditor(source.path, source_text, ColumnResolver())
    if source_editor.row_count != len(source.rows):
        raise UbenchError("expected one case on each line", source.path)
    row_text = source_editor.get_row_text(row_index, field_updates)
    changes.edit_file(
        destination.path,
        lambda text: JsonLinesEditor(destination.path, text, ColumnResolver()).append_row_text(
            row_text
        ),
    )
    changes[source.path] = TextChange(source_text, source_editor.remove_row(row_index))
    expected_source_rows = [*source.rows[:row_index], *source.rows[row_index + 1 :]]
    moved_row = merge_fields(source.rows[row_index], field_updates)
    expected_destination_rows = [*destination.rows, moved_row]

    def verify_files() -> None:
        """Raise a conflict unless both files now contain exactly the expected rows."""
        if (
            StatusFile(source.path).rows != expected_source_rows
            or StatusFile(destination.path).rows != expected_destination_rows
        ):
            raise EditConflictError("the files have just been changed elsewhere; reload the page")

    changes.commit(verify_files)
    return RowIndex(expected_destination_rows).get_reference(len(destination.rows))
