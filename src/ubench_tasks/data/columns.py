"""Resolves the column names of a data file to the keys of a case."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from ubench_tasks.data.cells import TableRow, parse_cells, parse_structured_cell
from ubench_tasks.data.column_aliases import (
    CASE_KEYS,
    QUESTION_COLUMN_PAIRS,
    ColumnRole,
    get_aliases,
    is_assertion_column,
)
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files.validation import KeyPath
from ubench_tasks.parsing.json_values import split_json_path
from ubench_tasks.parsing.normalization import normalize_key
from ubench_tasks.records.case import UNANSWERABLE_KEY, is_case_input_key

QUESTION_ALIASES = get_aliases("question", strict=True)
_ANSWER_NAMES = {
    *("answer", "otheranswer"),
    *get_aliases("answer_part", "reference", "reply", strict=True),
}
_LENIENT_HEADER_NAMES = {
    *("answer", "label", "intent", "target", "expected", "messages"),
    *(first_name for first_name, _ in QUESTION_COLUMN_PAIRS),
}
_LENIENT_REQUIRED_COLUMN_COUNT = 2
_NON_SLOT_KEYS = {"actions", "tags", "filter", "checks", "turns", "context", "history", "tools"}
_ANSWER_KEYS_BY_COLUMN = {"toolcalls": "tool_calls", "label": "label", "labels": "label"}


@dataclass(frozen=True)
class ColumnResolver:
    """Decides which column of a data file supplies each key of a case."""

    mapping: Mapping[str, str] = field(default_factory=dict)
    """The column that the user chose for a case key. It overrides the aliases."""
    is_log: bool = False
    """Whether an output column is the recorded `reply`, and not the expected answer."""
    strict: bool = True
    """Whether to resolve each row by its column names alone, as a benchmark's `data` does.

    Imports are not strict: they accept more aliases, and `infer_column_roles` resolves the columns
    from their names and values once the entire file has been read.
    """

    def get_aliases(self, *roles: ColumnRole) -> frozenset[str]:
        """Return the column names that this resolver accepts as synonyms for any of `roles`.

        A role is a kind of column, such as "question", whose synonyms include `input` and `prompt`.
        The names are lowercase, without separators.
        """
        return get_aliases(*roles, strict=self.strict)

    def is_header(self, column_names: Iterable[object]) -> bool:
        """Return whether `column_names` includes a column that can contain the question.

        That is the column that the user mapped to the question, or else any alias such as `input`.
        On import (a resolver that is not strict), a promptfoo assertion column also counts, and so
        does a common answer column if no question is mapped.
        """
        header_names = self._get_header_names()
        return any(
            normalize_key(column_name) in header_names
            or (not self.strict and is_assertion_column(column_name))
            for column_name in map(str, column_names)
        )

    def _get_header_names(self) -> set[str]:
        """Return the normalized column names of which any one identifies a header row.

        These are the columns that the user mapped to the question, or else the aliases of a
        question, instruction or passage. On import, common answer columns are added to the aliases.
        """
        mapped_column = self.mapping.get("question")
        if not mapped_column:
            header_names = {"question", *self.get_aliases("question", "instruction", "passage")}
            return header_names if self.strict else header_names | _LENIENT_HEADER_NAMES
        mapped_names: list[Any] = [mapped_column]
        if not self.strict:
            # `--map` also takes several columns, and a path into a column.
            mapped_names += [*mapped_column.split(","), *split_json_path(mapped_column)[:1]]
        return set(map(normalize_key, mapped_names))

    def is_required(self, column_name: str, column_index: int) -> bool:
        """Return whether a table row is invalid if it ends before the column `column_name`.

        Answer columns and columns that the user mapped are required. On import, so are the first
        two columns, by `column_index`.
        """
        if not self.strict and column_index < _LENIENT_REQUIRED_COLUMN_COUNT:
            return True
        normalized_name = normalize_key(column_name)
        return (
            may_contain_answer(column_name)
            or normalized_name in self.get_aliases("reference", "label")
            or normalized_name in map(normalize_key, self.mapping.values())
        )

    def find_nested_rows(self, document: object) -> list[tuple[KeyPath, Any]] | None:
        """Return the key path and value of each row in a wrapper such as `{"cases": [...]}`.

        Return None unless `document` is an object with no question key and exactly one list of
        objects.
        """
        if not isinstance(document, dict) or self.is_header(document):
            return None
        list_keys = [key for key, value in document.items() if is_object_list(value)]
        if len(list_keys) != 1:
            return None
        [list_key] = list_keys
        return [((list_key, index), row) for index, row in enumerate(document[list_key])]

    def reject_conflicting_keys(self, row: Mapping[str, Any]) -> None:
        """Raise `ValueError` if `row` has different values under two spellings of one key.

        An example is `answer` and `Answer`. Only keys with a standard meaning for a case are
        checked, unless the file is a log, in which all are.
        """
        for first_key, *other_keys in _group_equivalent_keys(tuple(row)):
            for key in other_keys:
                if row[key] != row[first_key] and (self.is_log or self._is_reserved_key(key)):
                    raise ValueError(f"{first_key!r} and {key!r} are one key with two values")

    def _is_reserved_key(self, key: str) -> bool:
        """Return whether the column name `key` has a standard meaning for a case.

        That is a case key such as `tags`, a per-case input such as `context`, an alias of the
        question, answer or reply, or a column that the user mapped.
        """
        normalized_key = normalize_key(key)
        return (
            normalized_key in CASE_KEYS
            or is_case_input_key(key)
            or may_contain_answer(key)
            or normalized_key in self.get_aliases("question", "reference", "reply", "label")
            or normalized_key in map(normalize_key, self.mapping.values())
        )

    def resolve_row(self, row: dict[str, Any], location: str, is_table_row: bool) -> dict[str, Any]:
        """Return `row` with its columns renamed to case keys, such as `input` to `question`.

        The text cells are parsed if `is_table_row`. Raise `UbenchError` at `location` for a missing
        or ambiguous column. A resolver that is not strict renames and parses nothing.
        """
        if not self.strict:
            return TableRow(row) if is_table_row else row
        try:
            case_keys = _resolve_column_names(tuple(row), tuple(self.mapping.items()), self.is_log)
        except ValueError as error:
            raise UbenchError(str(error), location) from None
        resolved_row = assemble_answer(dict(zip(case_keys, row.values(), strict=True)))
        return parse_cells(resolved_row, location) if is_table_row else resolved_row


def may_contain_answer(column_name: str) -> bool:
    """Return whether `column_name` is a common name for an expected answer or a part of one."""
    return normalize_key(column_name.partition(".")[0]) in _ANSWER_NAMES


def may_reveal_answer(key: str) -> bool:
    """Return whether the case's `key` is hidden from targets: an answer, or `unanswerable`."""
    return may_contain_answer(key) or normalize_key(key) == UNANSWERABLE_KEY


def is_object_list(value: object) -> bool:
    """Return whether `value` is a non-empty list whose first item is a dict."""
    return bool(value and isinstance(value, list) and isinstance(value[0], dict))


@lru_cache(maxsize=256)
def _group_equivalent_keys(keys: tuple[str, ...]) -> list[list[str]]:
    """Return each group of two or more of `keys` that are equal after normalization."""
    groups = defaultdict(list)
    for key in keys:
        groups[normalize_key(key)].append(key)
    return [group for group in groups.values() if len(group) > 1]


@lru_cache(maxsize=256)
def _resolve_column_names(
    column_names: tuple[str, ...], mapping_items: tuple[tuple[str, str], ...], is_log: bool
) -> tuple[str, ...]:
    """Return `column_names` with those of the question, answer and reply renamed to these keys.

    The `(case key, column)` pairs of `mapping_items` override the aliases, and a displaced column
    becomes `other_KEY`. An output column is the `reply` if `is_log`, and otherwise a fallback for
    the `answer`. Raise `ValueError` if a mapped column is missing or several are aliases of one
    key.
    """
    normalized_names = list(map(normalize_key, column_names))
    case_keys = [
        normalized_name if normalized_name in ("question", "answer", "reply") else column_name
        for column_name, normalized_name in zip(column_names, normalized_names, strict=True)
    ]
    for mapped_key, mapped_column in mapping_items:
        if normalize_key(mapped_column) not in normalized_names:
            raise ValueError(format_unknown_choice("column", mapped_column, column_names))
        case_keys = [f"other_{key}" if key == mapped_key else key for key in case_keys]
        case_keys[normalized_names.index(normalize_key(mapped_column))] = mapped_key

    keys_by_role: dict[ColumnRole, str] = {
        "question": "question",
        "reference": "answer",
        "reply": "reply" if is_log else "answer",
    }
    for role, case_key in keys_by_role.items():
        if any(key.lower().partition(".")[0] == case_key for key in case_keys):
            continue
        aliases = get_aliases(role, strict=True)
        alias_indices = [
            index for index, key in enumerate(case_keys) if normalize_key(key) in aliases
        ]
        if len(alias_indices) > 1:
            candidates = " and ".join(column_names[index] for index in alias_indices)
            advice = f"import it with --map {case_key}=COLUMN"
            raise ValueError(f"both {candidates} could be the {case_key}; {advice}")
        if alias_indices:
            case_keys[alias_indices[0]] = case_key
    return tuple(case_keys)


def assemble_answer(row: dict[str, Any]) -> dict[str, Any]:
    """Move the label, tool calls and `answer.NAME` columns of `row` into a dict under `answer`.

    With a `labels` column, non-standard list columns move too. The answer is None if there is no
    non-empty part. `row` is mutated and returned, and is unchanged if it already has an `answer`.
    """
    if "answer" in row:
        return row
    answer = {key.partition(".")[2]: row.pop(key) for key in list(row) if _is_answer_path(key)}
    label_key = next((key for key in row if normalize_key(key) in ("label", "labels")), None)
    if label_key and row[label_key] not in (None, ""):
        answer = {"label": _parse_label(row.pop(label_key)), **answer}
        if label_key.lower() == "labels":
            answer |= {slot_key: row.pop(slot_key) for slot_key in _find_slot_keys(row)}
    calls_key = next((key for key in row if normalize_key(key) == "toolcalls"), None)
    if calls_key:
        answer["tool_calls"] = row.pop(calls_key)
    row["answer"] = answer if any(value != "" for value in answer.values()) else None
    return row


def _is_answer_path(column_name: str) -> bool:
    """Return whether `column_name` has the form `answer.NAME`."""
    return column_name.lower().startswith("answer.")


def _find_slot_keys(row: Mapping[str, Any]) -> list[str]:
    """Return the keys of `row` with list values, except standard ones such as `tags`.

    In a row with a `labels` column, they are slots: further fields of the expected answer.
    """
    return [
        key for key, value in row.items() if isinstance(value, list) and key not in _NON_SLOT_KEYS
    ]


def _parse_label(label: object) -> object:
    """Return an integer `label` as a string, and a string that spells a list as that list.

    Any other value is returned unchanged.
    """
    if isinstance(label, str) and label.startswith("["):
        return parse_structured_cell(label, allow_python=True)
    return str(label) if type(label) is int else label


def map_fields_to_columns(
    row: Mapping[str, Any], fields: Mapping[str, Any], resolver: ColumnResolver
) -> dict[str, Any]:
    """Return the case `fields` keyed by the columns of the file's `row` that supply them.

    This inverts the renaming by `resolver`. A field with no column keeps its key.
    """
    case_keys = _resolve_column_names(tuple(row), tuple(resolver.mapping.items()), False)
    columns_by_key = {
        case_key.strip().lower(): column_name
        for case_key, column_name in zip(case_keys, row, strict=True)
    }
    values_by_column: dict[str, Any] = {}
    for case_key, value in fields.items():
        if case_key == "answer" and case_key not in columns_by_key:
            values_by_column |= _split_answer(row, value)
        else:
            values_by_column[columns_by_key.get(case_key, case_key)] = value
    return values_by_column


def _split_answer(row: Mapping[str, Any], answer: object) -> dict[str, Any]:
    """Return the values that store `answer` in the answer columns of `row`, by column.

    The answer columns are those for labels, tool calls and `answer.NAME`; unused ones are set to
    None, and a key with no column gets `answer.KEY`. If there are no such columns, or `answer` is
    neither a dict nor a label for a lone label column, it goes under the key `answer`.
    """
    columns_by_key = {name.partition(".")[2]: name for name in row if _is_answer_path(name)}
    for column_name in row:
        if answer_key := _ANSWER_KEYS_BY_COLUMN.get(normalize_key(column_name)):
            columns_by_key[answer_key] = column_name
    if columns_by_key.get("label", "").lower() == "labels":
        used_columns = set(columns_by_key.values())
        columns_by_key |= {key: key for key in _find_slot_keys(row) if key not in used_columns}
    if list(columns_by_key) == ["label"] and not isinstance(answer, dict):
        answer = {"label": answer}
    cleared_columns = dict.fromkeys(columns_by_key.values())
    if not (columns_by_key and isinstance(answer, dict)):
        return cleared_columns | {"answer": answer}
    return cleared_columns | {
        columns_by_key.get(key, f"answer.{key}"): value for key, value in answer.items()
    }
