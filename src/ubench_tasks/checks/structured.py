"""Checks on the JSON in a reply."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PrivateAttr, model_validator

from ubench_tasks.checks.base import PASSED, Bounds, Check, Context, JsonObjectCheck, passed_unless
from ubench_tasks.checks.labels import is_same_value
from ubench_tasks.checks.text import RegexPattern
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.json_schemas import build_validator
from ubench_tasks.files.validation import Text
from ubench_tasks.files.yaml_document import YamlDocument
from ubench_tasks.parsing.json_values import (
    MISSING,
    find_json_document,
    find_json_object,
    get_at_path,
    parse_strict_json,
)
from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.parsing.patterns import has_match
from ubench_tasks.parsing.words import contains_phrase
from ubench_tasks.records import Case, Score, as_text

_CONDITION_OPTIONS = frozenset(("equals", "one_of", "contains", "regex", "min", "max"))


class JsonCheck(Check):
    """Passes if the entire reply is valid JSON."""

    serialized_name = "Json"

    def score(self, context: Context) -> Score:
        """Pass if the entire reply in `context`, apart from its reasoning, is strict JSON."""
        try:
            parse_strict_json(context.output)
        except ValueError as error:
            return Score(False, f"it is not JSON: {getattr(error, 'msg', error)}")
        return PASSED


class JsonSchemaCheck(JsonObjectCheck):
    """Passes if the JSON in the reply is valid under a JSON Schema."""

    serialized_name = "JsonSchema"
    inline: dict[str, Any] | None = Field(default=None, alias="schema")
    file: str | None = None
    _schema: object = PrivateAttr()
    _validator: Any = PrivateAttr()

    shorthand = "file"

    def load_resources(self, directory: Path, source_location: str) -> list[Path]:
        """Compile the option `schema`, or the schema in the option `file` below `directory`.

        Return that file in a list, if there is one. Raise `UbenchError` at `source_location` unless
        exactly one of the two options is set.
        """
        if (self.inline is None) == (self.file is None):
            message = (
                "json_schema takes either `schema` or `file`, or else uses the benchmark's "
                "`response_format`"
            )
            raise UbenchError(message, source_location)
        self._schema = YamlDocument(directory / self.file).data if self.file else self.inline
        self._validator = build_validator(self._schema, source_location)
        return [directory / self.file] if self.file else []

    def build_definition(self) -> dict[str, object]:
        """Return the check's kind and options as JSON data, to detect changes between runs.

        The JSON Schema is included under "inline", even if it was loaded from the option `file`.
        """
        return super().build_definition() | {"inline": self._schema}

    def score(self, context: Context) -> Score:
        """Pass if the reply in `context` contains JSON that is valid under the schema.

        The reason of a failure is the first violation.
        """
        document = find_json_document(context.output, allow_nan=False)
        if document is MISSING:
            return Score(False, find_json_object(context.output, allow_nan=False).error)
        error = next(self._validator.iter_errors(document), None)
        return PASSED if error is None else Score(False, f"{error.json_path}: {error.message}")


class _ConditionCheck(Bounds, JsonObjectCheck):
    """A check that JSON values satisfy the conditions in its options."""

    path: Text = ""
    equals: Any = None
    one_of: list[Any] | None = None
    contains: Text | None = None
    regex: RegexPattern | None = None

    @property
    def has_condition(self) -> bool:
        """Whether `equals`, `one_of`, `contains`, `regex`, `min` or `max` is set."""
        return not _CONDITION_OPTIONS.isdisjoint(self.model_fields_set)

    def describe_violation(
        self, value: Any, value_name: str, expected_value: object = MISSING
    ) -> str | None:
        """Return a message for the first condition that the JSON `value` violates, or None.

        The conditions are the options `equals`, `one_of`, `contains`, `regex`, `min` and `max`.
        `expected_value`, if passed, is the default for `equals`. The message refers to `value` as
        `value_name`. `MISSING` as `value` is a violation.
        """
        if value is MISSING:
            return f"{value_name} is missing"
        normalized_value = normalize_value(value)
        if "equals" in self.model_fields_set:
            expected_value = self.equals
        if expected_value is not MISSING and not _is_any_of(normalized_value, [expected_value]):
            return f"{value_name} is {value!r}, not {expected_value!r}"
        if self.one_of is not None and not _is_any_of(normalized_value, self.one_of):
            return f"{value_name} is {value!r}, not {' or '.join(map(repr, self.one_of))}"
        if self.contains is not None and not _contains_item_or_words(
            normalized_value, normalize_value(self.contains)
        ):
            return f"{value_name} does not contain {self.contains!r}"
        if self.regex and not has_match(self.regex, as_text(value)):
            return f"{value_name} does not match {self.regex}"
        if not self.has_bounds:
            return None
        if type(value) not in (int, float):
            return f"{value_name} is {value!r}, which is no number"
        return self.describe_bound_violation(value, value_name)


def _is_any_of(normalized_value: object, alternatives: Sequence[object]) -> bool:
    """Return whether `normalized_value` equals one of `alternatives`, once that is normalized."""
    return any(
        is_same_value(normalized_value, normalize_value(alternative))
        for alternative in alternatives
    )


def _contains_item_or_words(value: object, required_text: str) -> bool:
    """Return whether `required_text` equals an item of `value`, if that is a list.

    For any other `value`, return whether its text contains `required_text` at word boundaries.
    """
    if isinstance(value, list):
        return required_text in map(as_text, value)
    return contains_phrase(as_text(value), required_text)


class FieldCheck(_ConditionCheck):
    """Passes if the value at `path` meets a condition; by default, equals the expected answer's."""

    serialized_name = "FieldValue"
    shorthand = "path"

    def fault(self, case: Case) -> str | None:
        """Return an error message if there is nothing to compare the reply with; else None.

        That is so if no condition such as `equals` or `regex` is set, and the expected answer of
        `case` has no value at the JSON path in the option `path`.
        """
        if self.has_condition or get_at_path(case.answer, self.path) is not MISSING:
            return None
        return f"the answer has no {self.path}"

    def score(self, context: Context) -> Score:
        """Pass if the value at the option `path` of the reply's JSON meets the check's conditions.

        These are options such as `equals`, `regex` or `min`. Without any, the value must equal that
        of the expected answer in `context`. A reply without JSON or without that value fails.
        """
        document = find_json_document(context.output)
        if document is MISSING:
            return Score(False, context.parsed_object.error)
        actual_value = get_at_path(document, self.path)
        expected_value = MISSING if self.has_condition else get_at_path(context.expected, self.path)
        return passed_unless(
            self.describe_violation(actual_value, self.path or "it", expected_value)
        )


class EachItemCheck(_ConditionCheck):
    """Passes if every item of the list at `path`, or `field` of every item, meets a condition."""

    serialized_name = "Each"
    field: Text = ""
    allow_empty: bool = False

    @model_validator(mode="after")
    def _require_condition(self) -> Self:
        """Return this check; raise `ValueError` if no option like `equals` sets a condition."""
        if not self.has_condition:
            raise ValueError("a condition is required: equals, one_of, contains, regex, min or max")
        return self

    def score(self, context: Context) -> Score:
        """Pass if each item of the list at the option `path` of the reply's JSON is valid.

        An item, or its value at the option `field`, must meet conditions such as `equals`, `regex`
        or `min`. A reply in `context` without such a list fails; so does an empty list, unless the
        option `allow_empty` is set.
        """
        document = find_json_document(context.output)
        if document is MISSING:
            return Score(False, context.parsed_object.error)
        items = get_at_path(document, self.path)
        if not isinstance(items, list):
            return Score(False, f"{self.path or 'it'} is no list")
        if not items and not self.allow_empty:
            return Score(False, f"{self.path or 'it'} is empty")
        for item_index, item in enumerate(items):
            value_name = ".".join(filter(None, [self.path, str(item_index), self.field]))
            if violation := self.describe_violation(get_at_path(item, self.field), value_name):
                return Score(False, violation)
        return PASSED
