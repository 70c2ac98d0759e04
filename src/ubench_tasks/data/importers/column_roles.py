"""The assignment of an imported file's columns to the keys of a case."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import islice
from shlex import quote
from typing import Any, NoReturn

from ubench_tasks.data.cells import TableRow, parse_if_structured
from ubench_tasks.data.column_aliases import CASE_KEYS_BY_ALIAS, ColumnRole
from ubench_tasks.data.columns import ColumnResolver
from ubench_tasks.data.importers.answers import parse_choices
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.validation import ensure_list
from ubench_tasks.parsing.normalization import normalize_key
from ubench_tasks.parsing.words import count_words
from ubench_tasks.records import as_text
from ubench_tasks.records.case import is_case_input_key

ANSWER_KEYS = ("answer", "answers", "list")
"""The `--map` keys of an answer: one value, several alternatives, or a list as one value."""
ANSWER_PARTS_KEY = "answer's parts"
"""The key for columns such as `label` and `answer.NAME`, which form an answer together."""
_ID_COLUMN = re.compile(r"(?i:[_ -]id)$|[a-z]I[dD]$|^Unnamed")
_WORD_COUNT_SAMPLE_SIZE = 200


def _is_string_or_integer(value: object) -> bool:
    """Return whether `value` is a string or an integer."""
    return isinstance(value, str | int)


def is_structured(value: object) -> bool:
    """Return whether `value` is a list or a dict, or a string that spells one."""
    return isinstance(parse_if_structured(value), list | dict)


VALUE_TESTS_BY_KEY: dict[str, Callable[[object], bool]] = {
    **dict.fromkeys(("id", "category", "source"), _is_string_or_integer),
    **dict.fromkeys(
        ("tags", "filter"), lambda value: all(map(_is_string_or_integer, ensure_list(value)))
    ),
    **dict.fromkeys(("turns", "checks", "history", "tools", "tool_results"), is_structured),
    "block": lambda value: as_text(value).strip().lower() in ("true", "false", "yes", "no"),
    "system": lambda value: isinstance(value, str) and count_words(value) > 1,
    "mission": lambda value: False,
}
"""A column named like an optional case key supplies it only if every value passes this test."""
OPTIONAL_CASE_KEYS = {*VALUE_TESTS_BY_KEY, "origin"}


class ColumnRoles:
    """The rows of one imported source, and the columns assigned so far to each case key."""

    def __init__(
        self, rows: list[dict[str, Any]], resolver: ColumnResolver, source_name: str
    ) -> None:
        """Start with every column of `rows` unassigned.

        `resolver` supplies the aliases and the user's mapping, and errors name `source_name`.
        """
        self.rows = rows
        self.resolver = resolver
        self.source_name = source_name
        self._row_layouts = dict.fromkeys(map(tuple, rows))
        self.all_columns = list(
            dict.fromkeys(column for layout in self._row_layouts for column in layout)
        )
        self.is_native_format = "question" in self.all_columns and not isinstance(rows[0], TableRow)
        """Whether the source looks like a ubench case file in JSON or YAML."""
        self.columns_by_key: dict[str, list[str]] = {}
        self.unassigned_columns = list(self.all_columns)
        self.extra_field_names: dict[str, str] = {}
        """The key under which each unassigned column is kept in the imported cases."""
        self.feedback_columns: list[str] = []
        self.choice_index_base = 0
        """The number by which an answer refers to the first choice."""

    @property
    def has_labels(self) -> bool:
        """Whether the answer column is named like class labels, and there are no choices.

        Examples are `intent` and `gold_label`. Multiple-choice data never counts.
        """
        answer_columns = self.columns_by_key.get("answer", ())
        has_label_name = any(map(self.is_label_column, answer_columns))
        return has_label_name and "choices" not in self.columns_by_key

    def is_label_column(self, column: str) -> bool:
        """Return whether the name `column` denotes class labels, like `intent` or `gold_label`."""
        normalized_name = normalize_key(column)
        is_alias = normalized_name in self.resolver.get_aliases("label")
        return is_alias or normalized_name.endswith("label")

    def has_role(self, column: str, *roles: ColumnRole) -> bool:
        """Return whether the name `column` is a known synonym for any of `roles`.

        A role is a kind of column, such as "question", whose synonyms include `input` and `prompt`.
        """
        return normalize_key(column) in self.resolver.get_aliases(*roles)

    def is_candidate(self, column: str) -> bool:
        """Return whether `column` could contain a question or an answer, judging by its name.

        Ids, metadata and optional case keys cannot.
        """
        return not (
            column.strip().lower() in OPTIONAL_CASE_KEYS
            or is_case_input_key(column)
            or _ID_COLUMN.search(column)
            or self.has_role(column, "ignored")
            or normalize_key(column) in CASE_KEYS_BY_ALIAS
        )

    def find_by_name(self, normalized_names: Collection[str]) -> list[str]:
        """Return the columns not yet assigned to a case key that match `normalized_names`.

        Those names must be lowercase, without spaces, hyphens or underscores.
        """
        return [
            column
            for column in self.unassigned_columns
            if normalize_key(column) in normalized_names
        ]

    def find_by_role(self, *roles: ColumnRole) -> list[str]:
        """Return the columns not yet mapped to a case field whose names suggest one of `roles`.

        A role is a kind of column, such as "question", which the names `input` and `prompt`
        suggest.
        """
        return self.find_by_name(self.resolver.get_aliases(*roles))

    def find_synonyms(self, columns: Sequence[str], *roles: ColumnRole) -> list[str]:
        """Return the unmapped columns that are other names for `columns`, or [] if that is empty.

        Such a column has a name that suggests one of `roles` (kinds of column, such as "question"),
        and never has a value in the same row as `columns`. This occurs in data concatenated from
        several files.
        """
        if not columns:
            return []
        return [
            column
            for column in self.find_by_role(*roles)
            if column not in columns and not self.are_in_same_row([*columns, column])
        ]

    def are_in_same_row(self, columns: Sequence[str]) -> bool:
        """Return whether any row has several of `columns`. If not, they name the same column."""
        return any(sum(column in layout for column in columns) > 1 for layout in self._row_layouts)

    def iter_values(self, column: str) -> Iterator[Any]:
        """Yield the non-empty values in `column`."""
        values = (row.get(column) for row in self.rows)
        return (value for value in values if value not in (None, ""))

    def are_all_values(self, column: str, predicate: Callable[[Any], object]) -> bool:
        """Return whether `predicate` is true for every non-empty value in `column`."""
        return all(map(predicate, self.iter_values(column)))

    def is_prose_column(self, column: str, min_mean_words: int) -> bool:
        """Return whether the first values in `column` average at least `min_mean_words` words."""
        sample_values = islice(self.iter_values(column), _WORD_COUNT_SAMPLE_SIZE)
        word_counts = [count_words(as_text(value)) for value in sample_values]
        return bool(word_counts) and sum(word_counts) >= min_mean_words * len(word_counts)

    def get_choices(self, row: Mapping[str, Any]) -> dict[str, str]:
        """Return the multiple-choice options of `row` by label, or an empty dict if invalid."""
        values = [row.get(column) for column in self.columns_by_key["choices"]]
        return parse_choices(values if len(values) > 1 else values[0])

    def assign_columns(self, case_key: str, columns: Sequence[str]) -> None:
        """Record that `columns` supply `case_key`, and remove them from the unassigned columns.

        An earlier assignment of `case_key` is replaced. Do nothing if `columns` is empty.
        """
        if columns:
            self.columns_by_key[case_key] = list(columns)
            self.unassigned_columns = [
                column for column in self.unassigned_columns if column not in columns
            ]

    def assign_unambiguous(self, case_key: str, columns: Sequence[str]) -> None:
        """Record that the imported `columns` supply the case field `case_key`, such as "answer".

        Raise `UbenchError` if a row has a value in more than one of them.
        """
        if self.are_in_same_row(columns):
            self.raise_ambiguity(
                f"both {' and '.join(columns)} could be the {case_key}",
                {f"{case_key}={column}": "" for column in columns},
            )
        self.assign_columns(case_key, columns)

    def raise_ambiguity(self, problem: str, map_options: Mapping[str, str]) -> NoReturn:
        """Raise `UbenchError` for `problem`, listing the `--map` values that would resolve it.

        `map_options` maps each value to an explanation, which may be empty.
        """
        lines = [f"{problem}; give one of:"]
        for map_value, explanation in map_options.items():
            comment = f"  # {explanation}" if explanation else ""
            lines.append(f"  --map {quote(map_value)}{comment}")
        raise UbenchError("\n".join(lines), self.source_name)


def get_first_value(row: Mapping[str, Any], columns: Sequence[str]) -> Any:
    """Return the value in `row` of the first of `columns` that is not null, or None."""
    for column in columns:
        if row.get(column) is not None:
            return row[column]
    return None
