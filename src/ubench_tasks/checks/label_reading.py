"""Reads the expected labels of a case and the predicted label of a reply."""

import json
import re
from typing import NamedTuple

from ubench_tasks.checks.answer_fields import is_json_expected
from ubench_tasks.checks.base import Context
from ubench_tasks.checks.extraction_options import LabelReadingCheck
from ubench_tasks.parsing.extraction.labels import extract_label_answer
from ubench_tasks.parsing.extraction.vocabulary import LabelVocabulary
from ubench_tasks.parsing.markup import normalize_rich_text
from ubench_tasks.parsing.normalization import normalize_key, normalize_text
from ubench_tasks.parsing.patterns import find_last_capture
from ubench_tasks.parsing.words import contains_phrase, extract_label
from ubench_tasks.records import Case, as_text

_NO_LABEL_IN_REPLY = "the reply has no label"
_JSON_OBJECT_START = re.compile(r'\{\s*+"[^"\n]{1,80}+"\s*+:')
_MAX_QUOTED_REPLY_LENGTH = 30
_OUTER_PUNCTUATION = "\"'()[].! "


class PredictedLabel(NamedTuple):
    """The normalized label of a reply, or None and the reason why it has none."""

    label: str | None
    reason: str = ""
    short_reply: str = ""
    """Without a label: the normalized reply, if it is short enough for a reason to quote it."""


def get_expected_labels(case: Case) -> list[str]:
    """Return the normalized labels that are correct for `case`; empty if it has no label.

    They are its answer, or the key "label" of an answer that is an object. A list gives
    alternatives.
    """
    answer = case.answer
    if isinstance(answer, str):
        label = extract_label(answer)
        return [label] if label else []
    is_object = isinstance(answer, dict)
    if is_object:
        answer = next(
            (value for key, value in answer.items() if normalize_key(key) == "label"), None
        )
    alternatives = answer if isinstance(answer, list) else [answer]
    label_texts = (as_text(label) for label in alternatives if not isinstance(label, dict | list))
    return list(filter(None, map(normalize_text if is_object else extract_label, label_texts)))


def _select_answer_field(context: Context) -> Context:
    """Return `context`, with an application's JSON reply narrowed to a field such as "answer".

    It is unchanged for a text reply, if the object has the key "label" or no answer field, or if
    the expected answer is JSON.
    """
    if not context.reply.is_structured or "label" in context.normalized_fields:
        return context
    return context if is_json_expected(context.expected) else context.answer_context


def _expects_object(context: Context) -> bool:
    """Return whether the label in `context` must be the key "label" of a JSON object.

    It need not if the expected object only wraps the value of a data column named `label`.
    """
    expected = context.expected
    return isinstance(expected, dict) and not (context.has_label_column and len(expected) == 1)


def read_predicted_label(context: Context, check: LabelReadingCheck) -> PredictedLabel:
    """Return the normalized label of the reply in `context`, under the options of `check`.

    That is the key "label" of its JSON object, or else what is extracted from its text, unless the
    case expects an object. Raise `TimeoutError` if the option `pattern` times out.
    """
    if _expects_object(context):
        return _read_label_field(context)
    if context.reply.is_structured and "label" not in context.normalized_fields:
        context = context.answer_context
    text = context.output
    has_label_field = "{" in text and "label" in context.normalized_fields
    if has_label_field and isinstance(context.expected, dict):
        return _read_label_field(context)
    if check.pattern:
        capture = find_last_capture(check.pattern, text)
        if capture is None:
            return PredictedLabel(None, check.describe_pattern_mismatch())
        text = capture
    elif has_label_field and (context.reply.is_structured or not check.strict):
        text = as_text(context.normalized_fields["label"])
    elif not check.strict:
        return _extract_text_label(context)
    if check.strict:
        return _read_strict_label(text, context.vocabulary)
    label = context.vocabulary.find_bare_label(text) or extract_label(text)
    return PredictedLabel(label or None, _NO_LABEL_IN_REPLY)


def _extract_text_label(context: Context) -> PredictedLabel:
    """Return the label that the text of the reply in `context` gives as its answer."""
    if context.reply.finish_reason == "length":
        return PredictedLabel(None, f"the reply was truncated {context.reply.truncation}")
    # Malformed JSON, or two different objects, must not pass as prose.
    is_json = "{" in context.output and _JSON_OBJECT_START.search(context.output)
    if is_json and context.parsed_object.error:
        return PredictedLabel(None, context.parsed_object.error)
    extraction = extract_label_answer(context.output, context.vocabulary, context.input)
    if extraction.answer:
        return PredictedLabel(extraction.answer)
    is_short = len(context.output) <= _MAX_QUOTED_REPLY_LENGTH
    short_reply = extract_label(context.output) if is_short else ""
    return PredictedLabel(None, extraction.describe_failure("label"), short_reply)


def _read_label_field(context: Context) -> PredictedLabel:
    """Return the value of the key "label" in the JSON object of the reply in `context`."""
    label_field = context.normalized_fields.get("label")
    label = None if isinstance(label_field, dict | list) else as_text(label_field)
    return PredictedLabel(label or None, context.parsed_object.error or _NO_LABEL_IN_REPLY)


def _read_strict_label(text: str, vocabulary: LabelVocabulary) -> PredictedLabel:
    """Return `text` as a label, if only letter case and outer punctuation distinguish the two."""
    normalized_text = normalize_text(text)
    if normalized_text in vocabulary.labels:
        return PredictedLabel(normalized_text)
    label = extract_label(text)
    is_bare = label.strip(_OUTER_PUNCTUATION) == normalized_text.strip(_OUTER_PUNCTUATION)
    if is_bare and label and (label in vocabulary.labels or " " not in label):
        return PredictedLabel(vocabulary.find_numeric_label(label) or label)
    return PredictedLabel(None, "the reply is not a bare label, which `strict` requires")


def is_unknown_label(context: Context, label: str | None) -> bool:
    """Return whether `label`, read from the reply in `context`, is invalid, as an error message is.

    A label is valid if a case expects it, or if it is one word of the system prompt. Return False
    for a reply with the key "label", and for a benchmark without labels.
    """
    if not context.labels or label in context.labels or "label" in context.normalized_fields:
        return False
    if label is None or " " in label:
        return True
    # The system prompt may offer a label that no case expects.
    system_prompts = (message.content for message in context.prompt[:1] if message.role == "system")
    return not any(
        contains_phrase(normalize_rich_text(system_prompt), label)
        for system_prompt in system_prompts
    )


def extract_canonical_answer(context: Context, check: LabelReadingCheck) -> str | None:
    """Return the answer of the reply in `context` in a normalized form, for comparing replies.

    That is its label, under the options of `check`, if the benchmark has labels, and otherwise its
    JSON object or its text. Return None if the reply is empty, truncated or not a valid label.
    """
    expects_label = bool(get_expected_labels(context.case))
    if expects_label and _expects_object(context):
        return _read_label_field(context).label
    answer_context = _select_answer_field(context)
    fields = answer_context.normalized_fields
    if answer_context.parsed_object.fields is not None and not (expects_label or check.pattern):
        return json.dumps(fields, sort_keys=True, ensure_ascii=False)
    if context.reply.finish_reason == "length" and not fields:
        return None
    is_label_column = expects_label and isinstance(context.expected, dict)
    if context.labels or check.pattern or check.strict or is_label_column:
        label = read_predicted_label(context, check).label
        return None if is_unknown_label(answer_context, label) else label
    return extract_label(as_text(fields.get("label", answer_context.output))) or None
