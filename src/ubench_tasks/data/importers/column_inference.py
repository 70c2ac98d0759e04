"""Infers the role of each imported column from its name and values, and rejects ambiguity."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from ubench_tasks.data.cells import parse_if_structured
from ubench_tasks.data.column_aliases import CASE_KEYS_BY_ALIAS, QUESTION_COLUMN_PAIRS
from ubench_tasks.data.columns import ColumnResolver, may_contain_answer
from ubench_tasks.data.importers.answer_inference import infer_answer_columns
from ubench_tasks.data.importers.column_roles import (
    ANSWER_KEYS,
    OPTIONAL_CASE_KEYS,
    VALUE_TESTS_BY_KEY,
    ColumnRoles,
    is_structured,
)
from ubench_tasks.data.loader import is_probable_typo
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.parsing.normalization import normalize_key
from ubench_tasks.records import as_text
from ubench_tasks.records.case import is_case_input_key

_LOGGER = logging.getLogger(__name__)
_SINGLE_CHOICE_COLUMN = re.compile(r"(?:option|choice|op)?[a-j]|(?:option|choice|sol)\d")
_KEYS_TRUSTED_IN_NATIVE_FORMAT = ("origin", "mission", "system")
_MIN_PASSAGE_WORDS = 2
_MIN_PROSE_WORDS = 4


def infer_column_roles(
    rows: list[dict[str, Any]],
    resolver: ColumnResolver,
    source_name: str,
    *,
    reject_unused_text: bool,
) -> ColumnRoles:
    """Return which columns of `rows` supply each case key, such as the question and the answer.

    The user's mapping in `resolver` comes first, then inference from names and values. Nested
    values may be added to `rows` as columns, and the remaining columns become extra fields. Raise
    `UbenchError` for `source_name`, with the `--map` options, if an assignment is ambiguous or,
    with `reject_unused_text`, if a column of prose is unassigned.
    """
    _add_path_columns(rows, resolver.mapping)
    roles = ColumnRoles(rows, resolver, source_name)
    if not rows:
        return roles
    for case_key, map_value in resolver.mapping.items():
        roles.assign_columns(case_key, _find_mapped_columns(roles, map_value))
    if "question" not in roles.columns_by_key:
        _infer_question_columns(roles)
    _infer_choice_columns(roles)
    _infer_optional_keys(roles)
    infer_answer_columns(roles)
    _infer_context_columns(roles)
    if reject_unused_text:
        _reject_unused_text_columns(roles)
    for column in roles.unassigned_columns:
        roles.extra_field_names[column] = _choose_extra_field_name(roles, column)
        case_key = column.strip().lower()
        if case_key in OPTIONAL_CASE_KEYS and case_key not in roles.columns_by_key:
            message = "%s: the column %s is ignored; to use it as a case key, give --map %s=%s"
            _LOGGER.warning(message, source_name, column, case_key, column)
    return roles


def _add_path_columns(rows: list[dict[str, Any]], mapping: Mapping[str, str]) -> None:
    """Add nested values to `rows` as top-level columns, named by their path, in place.

    The paths are the values of the `--map` `mapping` that have a dot or a bracket, and
    `question.KEY` for each key of a question that is an object. That object is then removed.
    """
    paths = [
        path.strip()
        for map_value in mapping.values()
        for path in map_value.split(",")
        if re.search(r"[.[]", path)
    ]
    first_question = get_at_path(rows[0], "question") if rows else None
    if isinstance(first_question, dict):  # as in ARC
        paths += [f"question.{key}" for key in first_question]
    if not paths:
        return
    for row in rows:
        parsed_row = {column: parse_if_structured(value) for column, value in row.items()}
        existing_names = set(map(normalize_key, row))
        for path in paths:
            value = get_at_path(parsed_row, path, None)
            if value is not None and normalize_key(path) not in existing_names:
                row[path] = value
        for column, value in list(row.items()):
            if normalize_key(column) == "question" and isinstance(value, dict):
                del row[column]


def _find_mapped_columns(roles: ColumnRoles, map_value: str) -> list[str]:
    """Return the imported file's columns that `map_value` names, singly or comma-separated.

    `map_value` is the COLUMN of a `--map KEY=COLUMN` option, and is matched against
    `roles.all_columns`, ignoring case and separators. Raise `UbenchError` for an unknown column.
    """
    matching_columns = [
        column for column in roles.all_columns if normalize_key(column) == normalize_key(map_value)
    ]
    if matching_columns:
        return matching_columns
    if "," not in map_value:
        raise UbenchError(
            format_unknown_choice("column", map_value, roles.all_columns), roles.source_name
        )
    return [
        column
        for column_name in map_value.split(",")
        for column in _find_mapped_columns(roles, column_name.strip())
    ]


def _is_scalar(value: object) -> bool:
    """Return whether `value` is neither a dict nor a list."""
    return not isinstance(value, dict | list)


def _infer_question_columns(roles: ColumnRoles) -> None:
    """Choose the imported columns that supply each case's question, and record them in `roles`.

    The preference is a `question` column, a pair such as premise and hypothesis, then a synonym
    such as `input`. Instruction columns go before a single column. Raise `UbenchError` if several
    columns fit, or none does.
    """
    question_columns = [
        column
        for column in roles.find_by_name({"question"})
        if roles.are_all_values(column, _is_scalar)
    ]
    if not question_columns:
        for pair_names in QUESTION_COLUMN_PAIRS:
            pair_columns = roles.find_by_name(pair_names)
            if len(pair_columns) == len(pair_names):
                roles.assign_columns("question", pair_columns)
                return
        question_columns = _find_question_aliases(roles)
    question_columns += roles.find_synonyms(question_columns, "question")
    instruction_columns = roles.find_by_role("instruction")
    if question_columns or instruction_columns:
        roles.assign_unambiguous("question", question_columns)
        roles.assign_columns("question", instruction_columns + question_columns)
    else:
        _assign_question_by_elimination(roles)


def _find_question_aliases(roles: ColumnRoles) -> list[str]:
    """Return the unassigned columns named like a question, such as `query` or `input`.

    A `text` column can also be a passage, so it is appended only if there is at most one other.
    """
    alias_columns = [
        column for column in roles.find_by_role("question") if not roles.has_role(column, "passage")
    ]
    if len(alias_columns) > 1:
        return alias_columns
    return alias_columns + roles.find_by_name({"text"})


def _assign_question_by_elimination(roles: ColumnRoles) -> None:
    """Assign the question in `roles` to the only passage column, or else the only eligible one.

    Answers, ids and metadata are not eligible. Raise `UbenchError`, with `--map` suggestions,
    unless there is exactly one such column and the file also has an answer or `checks` column.
    """
    answer_names = {
        "answer",
        *roles.resolver.get_aliases("reference", "reply", "answer_part", "label"),
    }
    non_answer_columns = [
        column for column in roles.unassigned_columns if normalize_key(column) not in answer_names
    ]
    candidate_columns = roles.find_by_role("passage") or [
        column for column in non_answer_columns if roles.is_candidate(column) or column == "source"
    ]
    has_expectation = (
        non_answer_columns != roles.unassigned_columns or "checks" in non_answer_columns
    )
    if len(candidate_columns) != 1 or not has_expectation:
        map_options = {
            f"question={path}": ""
            for column in non_answer_columns
            for path in _list_text_paths(roles, column)
        }
        roles.raise_ambiguity(
            "no column is called question, query or input", map_options or {"question=COLUMN": ""}
        )
    roles.assign_columns("question", candidate_columns)


def _list_text_paths(roles: ColumnRoles, column: str) -> list[str]:
    """Return the paths of the strings in the first non-empty value of the imported `column`.

    That is `column` itself for a string, `column.KEY` for each string in an object, `column.0` for
    a list of strings, or else none. The rows are in `roles`. The paths are suggested to the user
    for the `--map` option.
    """
    first_value = next(roles.iter_values(column), None)
    if isinstance(first_value, str):
        return [column]
    if isinstance(first_value, dict):
        return [f"{column}.{key}" for key, item in first_value.items() if isinstance(item, str)]
    if isinstance(first_value, list) and first_value and isinstance(first_value[0], str):
        return [f"{column}.0"]
    return []


def _infer_choice_columns(roles: ColumnRoles) -> None:
    """Assign the multiple-choice options in `roles`: one list column, or one per option.

    A choices column that the user mapped as context is reassigned. Nothing is assigned if there are
    no such columns, or the user mapped the choices.
    """
    list_columns = [
        column
        for column in roles.find_by_role("choices")
        if roles.are_all_values(column, is_structured)
    ]
    # As context, the choices would reach the model without their labels.
    if any(roles.has_role(column, "choices") for column in roles.columns_by_key.get("context", ())):
        list_columns = roles.columns_by_key.pop("context")
    if "choices" in roles.columns_by_key:
        return
    option_columns = [
        column
        for column in roles.unassigned_columns
        if _SINGLE_CHOICE_COLUMN.fullmatch(normalize_key(column))
        and roles.are_all_values(column, _is_scalar)
    ]
    if list_columns:
        roles.assign_columns("choices", list_columns[:1])
    elif len(option_columns) > 1:
        roles.assign_columns("choices", option_columns)


def _infer_optional_keys(roles: ColumnRoles) -> None:
    """Map imported columns named like optional case fields, such as `Tags`, to those fields.

    The mapping is recorded in `roles`. A column is mapped only if all its values are valid for the
    field, so that an unrelated column of that name changes nothing. A context column and some
    columns of ubench's own file format are not tested. A column is skipped if a row has both it and
    a column that is already mapped to the field.
    """
    case_ids = {
        as_text(value)
        for column in roles.find_by_name({"id"})
        for value in roles.iter_values(column)
    }
    value_tests = VALUE_TESTS_BY_KEY | {"origin": lambda value: as_text(value) in case_ids}
    for column in list(roles.unassigned_columns):
        snake_case_name = column.strip().lower().replace(" ", "_")
        case_key = CASE_KEYS_BY_ALIAS.get(normalize_key(column), snake_case_name)
        if case_key == "contexts":
            case_key = "context"
        assigned_columns = roles.columns_by_key.get(case_key, [])
        if assigned_columns and roles.are_in_same_row([column, *assigned_columns]):
            continue
        is_trusted = (
            roles.is_native_format
            and column == case_key
            and case_key in _KEYS_TRUSTED_IN_NATIVE_FORMAT
        )
        has_valid_values = case_key in value_tests and roles.are_all_values(
            column, value_tests[case_key]
        )
        if case_key == "context" or is_trusted or has_valid_values:
            roles.assign_columns(case_key, [*assigned_columns, column])


def _infer_context_columns(roles: ColumnRoles) -> None:
    """Map imported columns of prose, such as `passage` or `article`, to the cases' context.

    The mapping is recorded in `roles`, and an existing context mapping is kept. If the answers are
    class labels and there is a context, columns of logged model replies are appended to the
    question, since they are what is classified.
    """
    if "context" not in roles.columns_by_key:
        passage_columns = [
            column
            for column in roles.find_by_role("passage")
            if roles.is_prose_column(column, _MIN_PASSAGE_WORDS)
        ]
        roles.assign_columns("context", passage_columns)
    if roles.has_labels and "context" in roles.columns_by_key:
        # The label classifies a recorded reply against the passage, so the model needs the reply.
        question_columns = roles.columns_by_key["question"] + roles.find_by_role("reply")
        roles.assign_columns("question", question_columns)


def _reject_unused_text_columns(roles: ColumnRoles) -> None:
    """Raise `UbenchError` for an unassigned column of prose in `roles`, which the model may need.

    Prose averages at least four words. Ids, metadata and columns that may leak the answer are
    exempt, and nothing is raised if the cases have neither answers nor checks.
    """
    if not any(key.startswith((*ANSWER_KEYS, "checks")) for key in roles.columns_by_key):
        return
    for column in roles.unassigned_columns:
        may_leak_answer = (
            roles.has_role(column, "reference", "feedback")
            or may_contain_answer(column)
            or any(word in normalize_key(column) for word in ("answer", "solution", "expected"))
        )
        if (
            roles.is_candidate(column)
            and not may_leak_answer
            and roles.are_all_values(column, lambda value: isinstance(value, str))
            and roles.is_prose_column(column, _MIN_PROSE_WORDS)
        ):
            question_value = ",".join([*roles.columns_by_key.get("question", ()), column])
            skip_value = ",".join([*roles.columns_by_key.get("skip", ()), column])
            map_options = {
                f"question={question_value}": "the model sees it",
                f"skip={skip_value}": "it does not",
            }
            roles.raise_ambiguity(f"the model may need the column {column}", map_options)


def _choose_extra_field_name(roles: ColumnRoles, column: str) -> str:
    """Return the key under which the unassigned `column` is kept in imported cases.

    That is `column` itself, with the prefix `own_` or `other_` if a case file would read it as a
    standard key or as a typo of one.
    """
    lowercase_name = column.strip().lower()
    if lowercase_name in ("question", "answer"):
        return f"other_{lowercase_name}"
    has_answer = not roles.feedback_columns and any(
        key.startswith(ANSWER_KEYS) for key in roles.columns_by_key
    )
    is_reserved = (
        lowercase_name in OPTIONAL_CASE_KEYS
        or is_case_input_key(column)
        or is_probable_typo(column)
        or (may_contain_answer(column) and not has_answer)
    )
    return f"own_{lowercase_name}" if is_reserved else column
