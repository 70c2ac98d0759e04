"""Checks on an answer that has one label, and optionally other fields."""

from collections.abc import Hashable, Sequence
from copy import replace
from functools import lru_cache

from ubench_tasks.checks.base import PASSED, Check, Context, JsonObjectCheck, passed_unless
from ubench_tasks.checks.extraction_options import LabelReadingCheck
from ubench_tasks.checks.hooks import ConstantBaselineMixin, LabelOptionMixin
from ubench_tasks.checks.label_reading import PredictedLabel, is_unknown_label, read_predicted_label
from ubench_tasks.checks.label_reading import get_expected_labels as get_expected_labels
from ubench_tasks.files.validation import Text
from ubench_tasks.parsing.json_values import find_json_object, get_at_path, parse_strict_json
from ubench_tasks.parsing.normalization import normalize_key, normalize_value
from ubench_tasks.records import Case, Score, as_text

MAX_LABEL_LENGTH = 40
"""An expected answer with more characters than this is free text rather than a label."""
NO_LABEL_REASON = "the answer has no label"


def score_label(context: Context, predicted: PredictedLabel) -> Score:
    """Return a score that passes if `predicted` is a correct label of the case in `context`."""
    if predicted.label is None and not predicted.short_reply:
        return Score(False, predicted.reason, extracted="")
    correct_labels = get_expected_labels(context.case)
    if predicted.label and predicted.label in correct_labels:
        return _build_passing_score(predicted.label)
    actual_text = predicted.label or predicted.short_reply
    reason = f"label is {actual_text!r}, not {' or '.join(map(repr, correct_labels))}"
    return Score(False, reason, extracted=predicted.label or "")


@lru_cache(maxsize=1024)
def _build_passing_score(label: str) -> Score:
    """Return a passing score whose extracted answer is `label`. Equal scores share one object."""
    return Score(True, extracted=label)


def get_expected_fields(case: Case) -> dict[str, object]:
    """Return the fields of the expected answer of `case`, except for the label."""
    fields = case.answer if isinstance(case.answer, dict) else {}
    return {key: value for key, value in fields.items() if normalize_key(key) != "label"}


def is_same_value(actual: object, expected: object) -> bool:
    """Return whether normalized `actual` and `expected` are equal; the number 5 equals "5"."""
    return actual == expected or as_text(actual) == as_text(expected)


def find_field_mismatches(context: Context) -> dict[str, str]:
    """Return, by key, why each expected non-label field is incorrect in the reply of `context`."""
    reasons_by_key = {}
    for key, expected_value in get_expected_fields(context.case).items():
        normalized_key = normalize_key(key)
        if normalized_key not in context.normalized_fields:
            reasons_by_key[key] = f"{key} is missing"
        elif not is_same_value(
            context.normalized_fields[normalized_key], normalize_value(expected_value)
        ):
            actual_value = get_at_path(context.parsed_object.fields, key, None)
            reasons_by_key[key] = f"{key} is {actual_value!r}, not {expected_value!r}"
    return reasons_by_key


def _describe_field_mismatches(context: Context) -> str | None:
    """Return why the non-label fields of the JSON reply in `context` differ from those expected.

    Return "" if they match, and the parse error if the reply has no JSON object.
    """
    if context.parsed_object.fields is None:
        return context.parsed_object.error
    return "; ".join(find_field_mismatches(context).values())


def _build_fields_key(case: Case) -> str:
    """Return the normalized fields of the answer of `case`, except "label", as a sorted string.

    Cases that expect the same fields get the same string.
    """
    return repr(sorted(normalize_value(get_expected_fields(case)).items()))


class LabelCheck(LabelReadingCheck, JsonObjectCheck, ConstantBaselineMixin):
    """Passes if the reply's label is the expected one, or any of a list."""

    serialized_name = "Label"

    def fault(self, case: Case) -> str | None:
        """Return an error message if the answer of `case` has no label, or else None."""
        return None if get_expected_labels(case) else NO_LABEL_REASON

    def list_constant_answers(self, case: Case) -> Sequence[Hashable]:
        """Return the normalized labels that are correct for `case`."""
        return get_expected_labels(case)

    def score(self, context: Context) -> Score:
        """Pass if the label of the reply in `context` is one of the expected labels."""
        return score_label(context, read_predicted_label(context, self))


class FieldMatchCheck(JsonObjectCheck, ConstantBaselineMixin):
    """Passes if every field of the expected answer, except for the label, has its value."""

    serialized_name = "Placeholders"

    def fault(self, case: Case) -> str | None:
        """Return an error message if `case` expects no field but "label", or else None."""
        return None if get_expected_fields(case) else "the answer has no fields besides a label"

    def list_constant_answers(self, case: Case) -> Sequence[Hashable]:
        """Return a list with one string that encodes the non-label fields that `case` expects."""
        return [_build_fields_key(case)]

    def score(self, context: Context) -> Score:
        """Pass if the reply's JSON object in `context` has each expected field except "label".

        Keys and values are compared after normalization. Extra fields are ignored.
        """
        return passed_unless(_describe_field_mismatches(context))


class ExactMatchCheck(LabelReadingCheck, JsonObjectCheck, ConstantBaselineMixin):
    """Passes if the label and all other fields that the expected answer has are correct."""

    serialized_name = "Exact"

    def fault(self, case: Case) -> str | None:
        """Return an error message if `case` expects neither a label nor a field, or else None."""
        return (
            None
            if get_expected_labels(case) or get_expected_fields(case)
            else "the case has no answer"
        )

    def list_constant_answers(self, case: Case) -> Sequence[Hashable]:
        """Return a (label, encoded other fields) pair for each correct label of `case`."""
        return [(label, _build_fields_key(case)) for label in get_expected_labels(case) or [""]]

    def score(self, context: Context) -> Score:
        """Pass if the reply in `context` has the expected label and all other expected fields."""
        label_score = PASSED
        if get_expected_labels(context.case):
            label_score = score_label(context, read_predicted_label(context, self))
        field_reason = get_expected_fields(context.case) and _describe_field_mismatches(context)
        if not field_reason:
            return label_score
        reason = "; ".join(dict.fromkeys(filter(None, [label_score.reason, field_reason])))
        return Score(False, reason, extracted=label_score.extracted)


class _SingleLabelCheck(LabelCheck, LabelOptionMixin):
    """A check whose metric is a rate for the one label in its option `label`."""

    label: Text

    shorthand = "label"

    @property
    def normalized_label(self) -> str:
        """`label`, normalized as expected and predicted labels are."""
        return as_text(normalize_value(self.label))

    def get_named_labels(self) -> Sequence[str]:
        """Return a list with the option `label`."""
        return [self.label]

    def list_constant_answers(self, case: Case) -> Sequence[Hashable]:
        """Return no answers, since a rate for one label has no majority-class baseline."""
        return ()


class RecallCheck(_SingleLabelCheck):
    """The fraction of the cases that expect `label` whose reply has that label."""

    serialized_name = "Recall"

    def applies_to(self, case: Case) -> bool:
        """Return whether the option `label` is the only correct label of `case`."""
        return get_expected_labels(case) == [self.normalized_label]


class FalsePositiveRateCheck(_SingleLabelCheck):
    """The fraction of the cases that do not expect `label` whose reply has that label.

    A reply without a known label is a false positive, so that nonsense cannot pass the gate.
    """

    serialized_name = "FalseAlarm"
    default_better = "lower"

    def applies_to(self, case: Case) -> bool:
        """Return whether the option `label` is not a correct label of `case`."""
        return self.normalized_label not in get_expected_labels(case)

    def score(self, context: Context) -> Score:
        """Score True, a failure, if the reply in `context` has the option `label` as its label.

        A reply without a valid label scores True too.
        """
        predicted = read_predicted_label(context, self)
        label = predicted.label
        if label in (None, self.normalized_label) or is_unknown_label(context, label):
            return replace(score_label(context, predicted), value=True)
        return Score(False, extracted=label)


def describe_shape_mismatch(actual: object, expected: object, value_name: str) -> str | None:
    """Return the first difference in keys or types between `actual` and `expected`, or None.

    `value_name` names `actual` in the message. List items are compared with the first expected
    item, integers equal floats, and an expected null allows any type.
    """
    if isinstance(expected, dict):
        if not isinstance(actual, dict) or actual.keys() != expected.keys():
            return f"{value_name} is not an object with just the keys {', '.join(expected)}"
        reasons = (describe_shape_mismatch(actual[key], expected[key], key) for key in expected)
        return next(filter(None, reasons), None)
    if isinstance(expected, list):
        if value_name == "label" and expected:  # The list contains alternatives.
            return describe_shape_mismatch(actual, expected[0], value_name)
        if not isinstance(actual, list):
            return f"{value_name} is not a list"
        if not expected:
            return None
        reasons = (
            describe_shape_mismatch(item, expected[0], f"an item of {value_name}")
            for item in actual
        )
        return next(filter(None, reasons), None)
    is_same_type = type(actual) is type(expected) or {type(actual), type(expected)} == {int, float}
    return None if is_same_type or expected is None else f"{value_name} has the wrong type"


class FormatCheck(Check):
    """Passes if the reply is only a JSON object, with exactly the expected keys and types."""

    serialized_name = "Format"

    def fault(self, case: Case) -> str | None:
        """Return an error message if the answer of `case` is not a JSON object, or else None."""
        return None if isinstance(case.answer, dict) else "the answer is not an object"

    def score(self, context: Context) -> Score:
        """Pass if the raw reply in `context` is only JSON, with the expected keys and types.

        Those come from the expected answer, whose values are not compared. Extra keys and any text
        around the JSON fail.
        """
        try:
            actual_json = parse_strict_json(context.reply.text.strip())
        except ValueError:
            parse_error = find_json_object(context.output, allow_nan=False).error
            return Score(False, parse_error or "there is text around the JSON object")
        return passed_unless(describe_shape_mismatch(actual_json, context.expected, "the reply"))
