"""Turns the rows of an imported source into filtered, distinct cases, accounting for every row."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ubench_tasks.data.duplicates import DeduplicatedCases, deduplicate_cases
from ubench_tasks.data.importers.sources import ImportedSource, ImportOptions
from ubench_tasks.data.loader import parse_rows
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files.validation import ensure_list
from ubench_tasks.parsing.normalization import normalize_key, normalize_value
from ubench_tasks.records import Case, as_text
from ubench_tasks.records.serialization import serialize_case_row


@dataclass(frozen=True)
class ImportResult:
    """The distinct cases of a source, and what happened to its other rows."""

    distinct: DeduplicatedCases
    """The cases that passed the filters, before the limit is applied."""
    row_errors: list[str]
    valid_row_count: int
    filtered_count: int
    """The number of valid rows that `--where` or `--matching` excluded."""


def import_cases(source: ImportedSource, options: ImportOptions) -> ImportResult:
    """Validate the rows of `source`, apply the filters in `options`, and merge duplicates.

    Return the distinct cases, the errors of the invalid rows, which are skipped, and the counts of
    valid and filtered-out rows. The limit in `options` is not applied.
    """
    parsed_rows = parse_rows(source.rows)
    matching_cases = _filter_cases(parsed_rows.cases, options)
    return ImportResult(
        distinct=deduplicate_cases(matching_cases),
        row_errors=parsed_rows.errors,
        valid_row_count=len(parsed_rows.cases),
        filtered_count=len(parsed_rows.cases) - len(matching_cases),
    )


def import_splits(
    source: ImportedSource, options: ImportOptions
) -> tuple[DeduplicatedCases, DeduplicatedCases]:
    """Return the test cases and the training cases of `source`, each deduplicated.

    Only the test cases are filtered by `options`, and there may be no training cases. Raise
    `UbenchError` for an invalid row, or if there are no test rows.
    """
    source_path = Path(options.source)
    test_cases = _filter_cases(parse_rows(source.rows).require_cases(source_path), options)
    training_cases = []
    if source.training_rows:
        training_cases = parse_rows(source.training_rows).require_cases(source_path)
    return deduplicate_cases(test_cases), deduplicate_cases(training_cases)


def _filter_cases(cases: Sequence[Case], options: ImportOptions) -> list[Case]:
    """Return the `cases` that satisfy the `--where` and `--matching` filters in `options`.

    The pattern is searched in the question and passages, ignoring case. Raise `UbenchError` for an
    invalid pattern or an unknown key.
    """
    matching_cases = _filter_by_values(cases, options.conditions)
    if options.pattern is None:
        return matching_cases
    try:
        pattern = re.compile(options.pattern, re.IGNORECASE)
    except re.error as error:
        message = f"--matching must be a regular expression, got {options.pattern!r}: {error}"
        raise UbenchError(message) from None
    return [
        case for case in matching_cases if any(map(pattern.search, (case.question, *case.passages)))
    ]


def _filter_by_values(cases: Sequence[Case], conditions: Iterable[tuple[str, str]]) -> list[Case]:
    """Return the `cases` in which each key of `conditions` has one of the values given for it.

    Keys and values are normalized, and a list matches by any item. Raise `UbenchError` for a key
    that no remaining case has.
    """
    values_by_key = defaultdict(list)
    for key, value in conditions:
        values_by_key[key].append(value)
    if not values_by_key:
        return list(cases)
    candidates = [(case, _collect_filter_fields(case)) for case in cases]
    for key, values in values_by_key.items():
        normalized_key = normalize_key(key)
        if candidates and not any(normalized_key in fields for _, fields in candidates):
            _, first_fields = candidates[0]
            raise UbenchError(format_unknown_choice("column", key, first_fields))
        accepted_values = set(normalize_value(values))
        candidates = [
            (case, fields)
            for case, fields in candidates
            if accepted_values.intersection(_normalize_values(fields.get(normalized_key)))
        ]
    return [case for case, _ in candidates]


def _normalize_values(value: object) -> list[str]:
    """Return `value`, or each item of the list `value`, as normalized text."""
    return list(map(as_text, normalize_value(ensure_list(value))))


def _collect_filter_fields(case: Case) -> dict[str, object]:
    """Return the values of `case` that `--where` can filter by, under normalized keys.

    They are the keys of its `metadata`, of an answer that is an object, and of the case itself; the
    later ones take precedence.
    """
    filter_fields: dict[str, object] = {}
    for mapping in (case.fields.get("metadata"), case.answer, serialize_case_row(case)):
        if isinstance(mapping, dict):
            filter_fields |= mapping
    return {normalize_key(key): value for key, value in filter_fields.items()}
