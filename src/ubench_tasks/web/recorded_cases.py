"""Copies a case from a recorded run, whose history is redacted and can be written by others."""

from collections.abc import Sequence
from contextlib import suppress
from copy import replace
from typing import Any

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.editing import open_case_file
from ubench_tasks.checks import CHECKS, Check
from ubench_tasks.data.editing.references import Row
from ubench_tasks.errors import UbenchError
from ubench_tasks.records import Case, as_text
from ubench_tasks.records.case import get_case_field
from ubench_tasks.records.redaction import hash_unredacted_field
from ubench_tasks.records.serialization import serialize_case_row
from ubench_tasks.redaction import REDACTION_MARKER, SECRETS
from ubench_tasks.web.case_fields import parse_copy
from ubench_tasks.web.catalog import Catalog
from ubench_tasks.web.forms import EditForm

_COPIED_FIELDS = (
    *("question", "answer", "fields", "turns", "checks"),
    *("tags", "origin", "category", "source", "filter"),
)
_MAX_ECHOED_CHECK_LENGTH = 200


class RecordedCase:
    """A `case` from a run of `benchmark_name`, with redacted values restored from the case file."""

    def __init__(self, case: Case, catalog: Catalog, benchmark_name: str) -> None:
        """Serialize `case`, from a past run of `benchmark_name`, as `row`, a row for a case file.

        Secrets that the run history has redacted are restored from that benchmark in `catalog`, if
        it still has the case. `original_id` is the case's id or, for a perturbed variant, that of
        its original.
        """
        self._case = case
        self._benchmark: Benchmark | None = None
        self._file_row: Row = {}
        with suppress(UbenchError):  # The benchmark may have been removed since the run.
            self._benchmark = catalog.load_benchmark(benchmark_name)
        self.row: Row = serialize_case_row(case)
        self.original_id = case.variant_of or case.id
        file_cases = self._benchmark.all_cases if self._benchmark else ()
        for file_case in file_cases:
            if self.original_id in (file_case.id, SECRETS.redact_identifier(file_case.id)):
                self._restore_values(file_case)

    def build_copy(self, form: EditForm, rows: Sequence[Row]) -> dict[str, Any]:
        """Return this case from a past run as a new case file row, with the edits of `form`.

        `rows` are those of the destination file, whose answers determine the answer's type if this
        case has none. Raise `UbenchError` if the row would have a redaction marker, or a check
        found only in the run history that can import code, read a file or name a judge model.
        """
        new_row = parse_copy(form, self.row, rows)
        if self._case.original_hashes:
            self._reject_redaction_markers(new_row)
        _validate_checks(self._case, new_row.get("checks", []), self._benchmark)
        return new_row

    def _restore_values(self, file_case: Case) -> None:
        """Restore the redacted secrets in `row`, a past run's case, from `file_case`, that on disk.

        A field that has changed since the run keeps its value from the run. `original_id` becomes
        the id of `file_case`, whose row is stored too.
        """
        unchanged_fields: dict[str, Any] = {
            name: get_case_field(file_case, name)
            for name in _COPIED_FIELDS
            if hash_unredacted_field(self._case, name) == hash_unredacted_field(file_case, name)
        }
        row = serialize_case_row(replace(self._case, **unchanged_fields))
        if self._benchmark and unchanged_fields.get("tags"):  # A `Case` has lowercase tags.
            row_index = self._benchmark.case_indices[file_case.id]
            row["tags"] = open_case_file(self._benchmark).rows[row_index]["tags"]
        self.row = row
        self._file_row = serialize_case_row(file_case)
        self.original_id = file_case.id

    def _reject_redaction_markers(self, new_row: Row) -> None:
        """Raise `UbenchError` if `new_row` has a redaction marker in place of a secret.

        Markers that the case file has under the same key are literal text, and are allowed.
        """
        for key, value in new_row.items():
            marker_count = as_text({key: value}).count(REDACTION_MARKER)
            file_marker_count = as_text(self._file_row.get(key)).count(REDACTION_MARKER)
            if marker_count > file_marker_count:
                cause = f"{key} has {REDACTION_MARKER} for a value that is not in the case file"
                raise UbenchError(f"{cause}, so nothing was saved")


def _validate_checks(
    recorded_case: Case, check_entries: Sequence[object], source_benchmark: Benchmark | None
) -> None:
    """Raise `UbenchError` if one of `check_entries` of `recorded_case` is unsafe to copy.

    Others can write to the history, so a check that can import code, read a file or name a judge
    model is accepted only if a case of `source_benchmark` has the same entry.
    """
    file_cases = source_benchmark.all_cases if source_benchmark else ()
    project_entries = [entry for case in file_cases for entry in case.checks]
    for entry in check_entries:
        if entry not in project_entries and not _is_self_contained(entry):
            check_text = as_text(entry)[:_MAX_ECHOED_CHECK_LENGTH]
            cause = f"the check {check_text} of the case {recorded_case.id} is only in the history"
            raise UbenchError(f"{cause}, so nothing was saved; add the case in the file")


def _is_self_contained(check_entry: object) -> bool:
    """Return whether `check_entry` imports no code, reads no file and names no judge model.

    It is an item of a case's "checks" list. An unknown or malformed one yields False.
    """
    options_by_kind = {check_entry: None} if isinstance(check_entry, str) else check_entry
    return isinstance(options_by_kind, dict) and all(
        kind in CHECKS
        and CHECKS[kind].load_resources is Check.load_resources
        and not (isinstance(check_options, dict) and "judges" in check_options)
        for kind, check_options in options_by_kind.items()
    )
