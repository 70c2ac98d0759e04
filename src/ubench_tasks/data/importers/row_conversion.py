"""Converts imported rows to the rows of a case file, according to the roles of their columns."""

from collections.abc import Mapping, Sequence
from typing import Any

from ubench_tasks.data.cells import TableRow, parse_cells, parse_if_structured
from ubench_tasks.data.columns import assemble_answer
from ubench_tasks.data.importers import answers
from ubench_tasks.data.importers.column_roles import (
    ANSWER_KEYS,
    ANSWER_PARTS_KEY,
    ColumnRoles,
    get_first_value,
)
from ubench_tasks.data.tables import LocatedRow
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.validation import ensure_list
from ubench_tasks.records import as_text


class RowConverter:
    """Converts the rows of one source, and counts rejected replies and worked solutions."""

    def __init__(self, roles: ColumnRoles) -> None:
        """Convert imported rows by `roles`, which says which columns supply each case key.

        The counts of replies with negative feedback and of worked solutions start at zero.
        """
        self._roles = roles
        self.rejected_reply_count = 0
        self.worked_solution_count = 0

    def convert_row(self, row: dict[str, Any] | UbenchError, location: str) -> LocatedRow:
        """Return the imported `row` under the keys of a case, together with `location`.

        Table cells are parsed and the answer is normalized, which may update the converter's
        counts. If `row` is an error or is invalid, a `UbenchError` is returned in its position, not
        raised.
        """
        if isinstance(row, UbenchError):
            return row, location
        try:
            case_row = assemble_answer(self._rename_columns(row))
            if isinstance(row, TableRow):
                case_row = parse_cells(case_row, location)
            self._normalize_answer(case_row, row)
        except ValueError as error:
            return UbenchError(str(error), location), location
        except UbenchError as error:
            return error, location
        return case_row, location

    def _rename_columns(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values of the imported `row` under their case keys and extra field names.

        Several question columns are joined, several context columns become one list, and any other
        key takes its first non-null column. Multiple-choice options and skipped columns are
        omitted.
        """
        case_row = {
            extra_field_name: row[column]
            for column, extra_field_name in self._roles.extra_field_names.items()
            if column in row
        }
        for case_key, columns in self._roles.columns_by_key.items():
            if case_key == ANSWER_PARTS_KEY:
                case_row |= {column: row[column] for column in columns if column in row}
            elif case_key == "question" and len(columns) > 1:
                case_row[case_key] = self._join_question(row, columns)
            elif case_key == "context" and len(columns) > 1:
                case_row[case_key] = _collect_passages(row, columns)
            elif case_key in ANSWER_KEYS:
                case_row["answer"] = get_first_value(row, columns)
            elif case_key not in ("skip", "choices"):
                case_row[case_key] = get_first_value(row, columns)
        return case_row

    def _join_question(self, row: Mapping[str, Any], columns: Sequence[str]) -> str:
        """Return the non-blank `columns` of `row` joined into one question.

        Each is prefixed by its column name, unless there is only one or the first is an
        instruction.
        """
        all_texts = {column: as_text(row.get(column)).strip() for column in columns}
        texts_by_column = {column: text for column, text in all_texts.items() if text}
        if len(texts_by_column) == 1 or self._roles.has_role(columns[0], "instruction"):
            return "\n\n".join(texts_by_column.values())
        return "\n".join(f"{column}: {text}" for column, text in texts_by_column.items())

    def _normalize_answer(self, case_row: dict[str, Any], source_row: Mapping[str, Any]) -> None:
        """Rewrite the answer of the imported `case_row` in place, using the original `source_row`.

        A multiple-choice answer becomes its option's label, accepted alternatives a list of texts,
        and a worked solution its final number. Negative user feedback removes the answer and
        excludes the case from runs. The converter counts the last two.
        """
        answer = case_row["answer"]
        columns_by_key = self._roles.columns_by_key
        feedback_values = map(source_row.get, self._roles.feedback_columns)
        if "choices" in columns_by_key:
            self._apply_choices(case_row, source_row)
        elif any(map(answers.is_negative_feedback, feedback_values)):
            case_row |= {"answer": None, "rejected": answer, "block": True}
            self.rejected_reply_count += 1
        elif "answers" in columns_by_key:
            answer = answers.parse_alternatives(answer, has_context=bool(case_row.get("context")))
            case_row["answer"] = answer
        elif "list" in columns_by_key or _is_single_list_answer(answer):
            case_row["answer"] = as_text(parse_if_structured(answer)) or None
        if final_number := answers.extract_final_number(case_row["answer"]):
            case_row |= {"answer": answers.parse_number(final_number), "solution": answer}
            self.worked_solution_count += 1

    def _apply_choices(self, case_row: dict[str, Any], source_row: Mapping[str, Any]) -> None:
        """Append the choices of `source_row` to the question of `case_row`, in place.

        Its answer becomes the label of a choice. Raise `ValueError` if the choices are invalid or
        the answer matches none.
        """
        choices = self._roles.get_choices(source_row)
        if not choices:
            raise ValueError("the choices must be a list of 1 to 26 items")
        question = as_text(case_row["question"])
        choice_lines = "".join(f"\n{label}. {text}" for label, text in choices.items())
        # A blank question stays blank, so that validation rejects it.
        case_row["question"] = question + choice_lines if question.strip() else ""
        if case_row["answer"] is not None:
            index_base = self._roles.choice_index_base
            case_row["answer"] = answers.find_choice_label(case_row["answer"], choices, index_base)


def _is_single_list_answer(answer: object) -> bool:
    """Return whether `answer` is a list with an item that is neither a string nor a dict.

    Such a list, as of numbers, is one answer and not a list of alternatives.
    """
    return isinstance(answer, list) and not all(isinstance(item, str | dict) for item in answer)


def _collect_passages(row: Mapping[str, Any], columns: Sequence[str]) -> list[Any]:
    """Return the passages in all `columns` of `row` as one flat list."""
    values = (parse_if_structured(row[column]) for column in columns if row.get(column))
    return [passage for value in values for passage in ensure_list(value)]
