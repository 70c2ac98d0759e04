"""Infers which imported columns contain the expected answer, and in what form."""

from collections.abc import Sequence

from ubench_tasks.data.cells import parse_if_structured
from ubench_tasks.data.importers.answers import extract_final_number, is_binary_feedback
from ubench_tasks.data.importers.column_roles import (
    ANSWER_KEYS,
    ANSWER_PARTS_KEY,
    ColumnRoles,
    get_first_value,
)
from ubench_tasks.parsing.normalization import normalize_key
from ubench_tasks.records import as_text


def infer_answer_columns(roles: ColumnRoles) -> None:
    """Record in `roles` which imported columns have the expected answer and user feedback.

    Also record whether the answer lists alternatives, and whether choices are numbered from 0 or 1.
    Columns that the user mapped take precedence, and none is assigned if none fits. Raise
    `UbenchError`, with the `--map` options, if the choice is ambiguous.
    """
    is_mapped = any(key.partition(".")[0] in ANSWER_KEYS for key in roles.resolver.mapping)
    path_columns = [
        column for column in roles.unassigned_columns if column.lower().startswith("answer.")
    ]
    if not (is_mapped or path_columns):
        _assign_answer_by_name(roles)
    answer_key = next((key for key in ANSWER_KEYS if key in roles.columns_by_key), None)
    if answer_key is None:
        roles.assign_columns(ANSWER_PARTS_KEY, roles.find_by_role("answer_part") + path_columns)
        return
    answer_columns = roles.columns_by_key[answer_key]
    if all(
        normalize_key(column) == "answer" or roles.has_role(column, "reply")
        for column in answer_columns
    ):
        _infer_feedback_columns(roles, answer_columns[0], is_mapped)
    if "choices" in roles.columns_by_key:
        roles.choice_index_base = _infer_choice_index_base(roles, answer_columns)
    elif answer_key == "answer" and roles.has_role(answer_columns[0], "alternatives"):
        roles.columns_by_key["answers"] = roles.columns_by_key.pop("answer")
    elif answer_key == "answer" and not (roles.is_native_format and answer_columns == ["answer"]):
        _reject_list_answers(roles, answer_columns[0])


def _assign_answer_by_name(roles: ColumnRoles) -> None:
    """Assign the expected answer in `roles` to an imported column, judging by its name.

    A reference such as `expected` takes precedence over a reply or a label column. A column named
    just `label` is assigned here only in multiple choice. With no such name and no per-case checks,
    fall back to worked solutions or the only remaining column. Raise `UbenchError` if several fit.
    """
    reference_columns = roles.find_by_name({"answer"}) or roles.find_by_role("reference")
    if reference_columns:
        synonym_columns = roles.find_synonyms(reference_columns, "reference", "reply")
        roles.assign_unambiguous("answer", reference_columns + synonym_columns)
        return
    part_columns = roles.find_by_role("answer_part")
    reply_columns = roles.find_by_role("reply")
    label_columns = [
        column
        for column in roles.unassigned_columns
        if column not in part_columns and roles.is_label_column(column)
    ]
    label_text_columns = roles.find_by_name({"labeltext", "labelname"})
    grade_columns = part_columns + label_columns
    if label_text_columns and not reply_columns:
        roles.assign_columns("answer", label_text_columns[:1])
    elif reply_columns and grade_columns and roles.are_in_same_row(reply_columns + grade_columns):
        roles.raise_ambiguity(
            f"both {reply_columns[0]} and {grade_columns[0]} could be the answer",
            {f"answer={column}": "" for column in reply_columns + grade_columns},
        )
    elif part_columns:
        if "choices" in roles.columns_by_key:
            roles.assign_columns("answer", part_columns)
    elif reply_columns or label_columns:
        roles.assign_unambiguous("answer", reply_columns or label_columns)
    elif "checks" not in roles.columns_by_key:
        _assign_answer_by_elimination(roles)


def _assign_answer_by_elimination(roles: ColumnRoles) -> None:
    """Record a column of worked solutions, or the only unassigned one, as the expected answer.

    `roles` maps an imported file's columns to case fields, and is mutated unless no column fits.
    Ids, metadata and passages are not eligible. If the file is not in ubench's own format, its
    category column is.
    """
    solution_columns = [
        column
        for column in roles.find_by_name({"solution"})
        if roles.are_all_values(column, extract_final_number)
    ]
    candidate_columns = [
        column
        for column in roles.unassigned_columns
        if roles.is_candidate(column) and not roles.has_role(column, "passage")
    ]
    category_columns = [] if roles.is_native_format else roles.columns_by_key.get("category", [])
    if solution_columns:
        roles.assign_columns("answer", solution_columns)
    elif len(candidate_columns) + len(category_columns) == 1:
        roles.assign_columns("answer", candidate_columns or roles.columns_by_key.pop("category"))


def _infer_feedback_columns(roles: ColumnRoles, answer_column: str, is_mapped: bool) -> None:
    """Find the imported columns of user feedback, such as thumbs up, on `answer_column`.

    They are appended to `roles.feedback_columns`. Raise `UbenchError` if `answer_column` is a
    logged model reply whose feedback is not binary, unless `is_mapped` (the user chose that
    column). A non-binary `rating` or `score` is otherwise ignored.
    """
    for feedback_column in roles.find_by_role("feedback"):
        if roles.are_all_values(feedback_column, is_binary_feedback):
            roles.feedback_columns.append(feedback_column)
        elif roles.has_role(answer_column, "reply") and not is_mapped:
            problem = (
                f"{answer_column} is a recorded reply, "
                f"and its {feedback_column} may say that it was wrong"
            )
            advice = f"with `ubench import --where {feedback_column}=VALUE` to keep only good ones"
            roles.raise_ambiguity(problem, {f"answer={answer_column}": advice})
        elif normalize_key(feedback_column) not in ("rating", "score"):
            roles.feedback_columns.append(feedback_column)


def _infer_choice_index_base(roles: ColumnRoles, answer_columns: Sequence[str]) -> int:
    """Return 1 if the answers in `answer_columns` number their choices from 1, otherwise 0.

    The evidence is an imported multiple-choice row, in `roles.rows`, whose answer equals its number
    of choices and is not the text of a choice.
    """
    for row in roles.rows:
        answer_text = as_text(get_first_value(row, answer_columns))
        choices = roles.get_choices(row)
        if answer_text == str(len(choices)) and answer_text not in choices.values():
            return 1
    return 0


def _reject_list_answers(roles: ColumnRoles, answer_column: str) -> None:
    """Raise `UbenchError` if a value in `answer_column` is a list of two or more strings.

    Such a list may be alternatives or one answer, so the message gives a `--map` option for each.
    """
    if any(map(_has_several_strings, roles.iter_values(answer_column))):
        map_options = {
            f"answers={answer_column}": "any one of them is correct",
            f"list={answer_column}": "the list is the answer",
        }
        problem = f"{answer_column} contains lists, which can be read in two ways"
        roles.raise_ambiguity(problem, map_options)


def _has_several_strings(value: object) -> bool:
    """Return whether `value` is, or spells, a list of two or more strings."""
    items = parse_if_structured(value)
    if not isinstance(items, list):
        return False
    return len(items) > 1 and all(isinstance(item, str) for item in items)
