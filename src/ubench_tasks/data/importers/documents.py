"""Finds the rows in a document: Rasa, BIG-bench, promptfoo, nested JSON or a list of pairs."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ubench_tasks.data.column_aliases import get_aliases
from ubench_tasks.data.columns import ColumnResolver, is_object_list
from ubench_tasks.data.importers import promptfoo
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.validation import KeyPath, ensure_list
from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.parsing.normalization import normalize_key
from ubench_tasks.records import as_text

SPLIT_KEY = "\0split"
"""The temporary key that names a row's split. The null character keeps it unique."""
_ROW_KEYS = {
    *("question", "messages", "conversations", "vars"),
    *get_aliases("question", "instruction", strict=False),
}
_RASA_ENTITY = re.compile(r"\[([^][]+)\](?:\([^()]*\)|\{[^{}]*\}|\[\{[^][]*\}\])")

type _RowsWithPaths = Iterator[tuple[KeyPath, Any]]


@dataclass(frozen=True)
class DocumentResolver(ColumnResolver):
    """A lenient resolver that also finds the rows in other tools' documents."""

    strict: bool = False
    path: Path = Path()
    notes: list[str] = field(default_factory=list)
    """Receives a message for the user about each format that is detected."""

    def find_nested_rows(self, document: object) -> list[tuple[KeyPath, Any]] | None:
        """Return the rows inside `document` with their key paths, in any known format.

        The formats are promptfoo, Rasa, BIG-bench, `[text, answer]` pairs and nested lists of
        objects. Return None if `document` is itself a row or contains none. Messages for the user
        about the format are appended to `notes`.
        """
        if isinstance(document, list):
            return list(_iter_list_rows(document, ())) if _is_pair_list(document) else None
        if not isinstance(document, dict) or self._is_row(document):
            return None
        if promptfoo.is_configuration(document):
            return list(promptfoo.iter_tests(document, self.path, self, self.notes))
        rasa_entries = get_at_path(document, "nlu", None)
        if is_object_list(rasa_entries):
            self.notes.append(
                "read as Rasa's training data, without its entities, synonyms and lookups"
            )
            return list(_iter_rasa_rows(rasa_entries))
        examples = get_at_path(document, "examples", None)
        if is_object_list(examples) and _is_big_bench_example(examples[0]):
            self.notes.append("read as a BIG-bench task, with its prefix before each input")
            return list(_iter_big_bench_rows(document, self.path))
        return list(self._iter_nested_rows(_find_top_level_lists(document), (), {})) or None

    def _is_row(self, data: Mapping[str, Any]) -> bool:
        """Return whether `data` has a question itself, as opposed to containing rows.

        The question is the column that the user mapped, or else a key such as `input`, `messages`
        or `vars`. A `questions` list of objects does not count.
        """
        if mapped_columns := self.mapping.get("question"):
            return get_at_path(data, mapped_columns.split(",")[0], None) is not None
        return any(
            normalize_key(key) != "questions" or not is_object_list(value)
            for key, value in data.items()
            if normalize_key(key) in _ROW_KEYS
        )

    def _iter_nested_rows(
        self,
        row_lists: Mapping[str, list[Any]],
        key_path: KeyPath,
        inherited_fields: Mapping[str, Any],
    ) -> _RowsWithPaths:
        """Yield the key path, below `key_path`, and the value of each row in `row_lists`.

        An item that only wraps one list of rows is searched recursively. A row gets
        `inherited_fields` and those of its parents, as a SQuAD question does its paragraph. With
        several lists, each row is marked with its list's lowercase key as its split.
        """
        for list_key, items in row_lists.items():
            split_field = {SPLIT_KEY: list_key.lower()} if len(row_lists) > 1 else {}
            for item_path, item in _iter_list_rows(items, (*key_path, list_key)):
                if not isinstance(item, dict):
                    yield item_path, item
                    continue
                child_lists = {} if self._is_row(item) else _find_row_lists(item)
                if len(child_lists) == 1:
                    own_fields = {key: item[key] for key in item if key not in child_lists}
                    parent_fields = {**inherited_fields, **split_field, **own_fields}
                    yield from self._iter_nested_rows(child_lists, item_path, parent_fields)
                else:
                    yield item_path, {**inherited_fields, **item, **split_field}


def _find_row_lists(data: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return the values of `data` that are lists of objects or of pairs, by key."""
    return {
        key: value for key, value in data.items() if is_object_list(value) or _is_pair_list(value)
    }


def _find_top_level_lists(document: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return the row lists of `document`, or else those one level down, by dotted key."""
    return _find_row_lists(document) or {
        f"{outer_key}.{inner_key}": inner_value
        for outer_key, outer_value in document.items()
        if isinstance(outer_value, dict)
        for inner_key, inner_value in outer_value.items()
        if is_object_list(inner_value)
    }


def _is_pair(value: object) -> bool:
    """Return whether `value` is a list of two items, the first of them a string."""
    return isinstance(value, list) and len(value) == 2 and isinstance(value[0], str)


def _is_pair_list(value: object) -> bool:
    """Return whether `value` is a list that starts with a `[text, answer]` pair."""
    return isinstance(value, list) and bool(value) and _is_pair(value[0])


def _iter_list_rows(items: list[Any], key_path: KeyPath) -> _RowsWithPaths:
    """Yield the path below `key_path` and the value of each of `items`, converting pairs to rows.

    A `[text, answer]` pair becomes a dict with the keys `text` and `class`, or `text` and `answer`
    if any pair's answer contains a space. Other items are unchanged.
    """
    has_multiword_answers = any(" " in as_text(item[1]) for item in items if _is_pair(item))
    answer_column = "answer" if has_multiword_answers else "class"
    for index, item in enumerate(items):
        row = {"text": item[0], answer_column: item[1]} if _is_pair(item) else item
        yield (*key_path, index), row


def _iter_rasa_rows(nlu_entries: list[Any]) -> _RowsWithPaths:
    """Yield the key path and a `text` and `intent` row for each example in Rasa's `nlu_entries`.

    Entity markup is reduced to its text. Blank examples and entries without an intent are skipped.
    """
    for entry_index, entry in enumerate(nlu_entries):
        intent = get_at_path(entry, "intent", None)
        if not intent:
            continue
        examples = get_at_path(entry, "examples", None)
        if isinstance(examples, str):
            examples = [line.strip().removeprefix("-") for line in examples.splitlines()]
        for example in ensure_list(examples or []):
            annotated_text = as_text(get_at_path(example, "text", example))
            if text := _RASA_ENTITY.sub(r"\1", annotated_text).strip():
                yield ("nlu", entry_index), {"text": text, "intent": intent}


def _is_big_bench_example(example: dict[str, Any]) -> bool:
    """Return whether `example` has BIG-bench's `input`, and `target` or `target_scores`."""
    normalized_keys = set(map(normalize_key, example))
    return "input" in normalized_keys and bool(normalized_keys & {"target", "targetscores"})


def _iter_big_bench_rows(task: dict[str, Any], path: Path) -> _RowsWithPaths:
    """Yield the key path and row of each example of the BIG-bench `task`.

    The input gets the task's prefixes and the choices, and the top-scoring choices are the targets.
    Scores that are not numbers yield a `UbenchError` for `path`.
    """
    task_prefix = as_text(get_at_path(task, "task_prefix", "")).strip()
    input_prefix = as_text(get_at_path(task, "example_input_prefix", "")).lstrip()
    for example_index, example in enumerate(get_at_path(task, "examples")):
        key_path = ("examples", example_index)
        input_text = input_prefix + as_text(get_at_path(example, "input", ""))
        targets = get_at_path(example, "target", None)
        if target_scores := get_at_path(example, "target_scores", None):
            if not _is_score_table(target_scores):
                message = f"the target_scores of example {example_index + 1} are not all numbers"
                yield key_path, UbenchError(message, path)
                continue
            best_score = max(target_scores.values())
            targets = [choice for choice, score in target_scores.items() if score == best_score]
            # The choices are sorted because the file often lists the correct one first.
            choice_lines = "".join(f"\n- {choice}" for choice in sorted(target_scores))
            input_text += f"\nChoices:{choice_lines}"
        yield key_path, {"input": f"{task_prefix}\n\n{input_text}".strip(), "targets": targets}


def _is_score_table(value: object) -> bool:
    """Return whether `value` is a dict whose values are all numbers."""
    return isinstance(value, dict) and set(map(type, value.values())) <= {int, float}
