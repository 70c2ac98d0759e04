"""Normalizes imported answers: multiple choice, worked solutions, alternatives and feedback."""

import json
import re
from collections.abc import Mapping
from string import ascii_uppercase

from ubench_tasks.data.cells import parse_if_structured
from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.parsing.normalization import normalize_key, normalize_text
from ubench_tasks.records import as_text

UNANSWERABLE = "I don't know"
_FINAL_NUMBER = re.compile(
    r"(?:\n|\s)#### *(-?[$€£]?\d[\d,./]*)\s*\Z|\\boxed\{(-?[\d,.]+)\}[^\\]*\Z"
)
_NEGATIVE_FEEDBACK = {
    *("down", "thumbsdown", "👎", "negative", "bad", "dislike"),
    *("false", "no", "0", "incorrect", "wrong", "rejected"),
}
_POSITIVE_FEEDBACK = {
    *("up", "thumbsup", "👍", "positive", "good", "like"),
    *("true", "yes", "1", "correct", "right", "accepted"),
}


def extract_final_number(answer: object) -> str | None:
    """Return the final number of the worked solution `answer` as text, or None.

    It must come at the end, after GSM8K's `####` or in MATH's LaTeX `boxed` command.
    """
    if not isinstance(answer, str) or not ("####" in answer or "boxed" in answer):
        return None
    match = _FINAL_NUMBER.search(answer)
    return match[1] or match[2] if match else None


def parse_number(text: str) -> object:
    """Return `text` as a number, ignoring commas, or unchanged if it is a fraction or price."""
    try:
        return json.loads(text.replace(",", ""))
    except ValueError:
        return text


def parse_alternatives(value: object, has_context: bool) -> object:
    """Return the distinct answer texts in `value`, a list of strings or of SQuAD spans.

    A single answer is returned as a string, and a non-list `value` as it is. An empty list gives "I
    don't know" if `has_context`, and otherwise None.
    """
    alternatives = parse_if_structured(value)
    if isinstance(alternatives, dict) and isinstance(alternatives.get("text"), list):
        alternatives = alternatives["text"]
    if not isinstance(alternatives, list):
        return alternatives
    answer_texts = list(
        dict.fromkeys(as_text(get_at_path(span, "text", span)) for span in alternatives)
    )
    if not answer_texts:
        return UNANSWERABLE if has_context else None
    return answer_texts if len(answer_texts) > 1 else answer_texts[0]


def is_negative_feedback(feedback: object) -> bool:
    """Return whether the value `feedback` rejects a reply, like "thumbs down" or -1."""
    feedback_text = normalize_text(as_text(feedback))
    return feedback_text == "-1" or normalize_key(feedback_text) in _NEGATIVE_FEEDBACK


def is_binary_feedback(feedback: object) -> bool:
    """Return whether the value `feedback` is blank, or clearly approves or rejects a reply."""
    normalized_text = normalize_key(as_text(feedback).strip())
    if not normalized_text:
        return True
    return is_negative_feedback(feedback) or normalized_text in _POSITIVE_FEEDBACK


def parse_choices(value: object) -> dict[str, str]:
    """Return the texts of the multiple-choice options in `value`, by label.

    `value` is a list, a dict by label, a dict of `text` and `label` lists, or a string that spells
    one. The labels are A, B and so on unless it supplies them, and empty list items are skipped.
    Any other value, or a list of over 26 items, gives an empty dict.
    """
    choices = parse_if_structured(value)
    if isinstance(choices, dict):
        choice_texts = get_at_path(choices, "text")
        if isinstance(choice_texts, list):
            labels = get_at_path(choices, "label", ascii_uppercase)
            choices = dict(zip(labels, choice_texts, strict=False))
        return {as_text(label): as_text(text) for label, text in choices.items()}
    if not isinstance(choices, list) or len(choices) > len(ascii_uppercase):
        return {}
    texts_by_label = {}
    for letter, choice in zip(ascii_uppercase, choices, strict=False):
        if choice not in (None, ""):
            label = as_text(get_at_path(choice, "label", letter))
            choice_text = as_text(get_at_path(choice, "text", choice))
            texts_by_label[label] = re.sub(rf"\A\(?{letter}\)\s*", "", choice_text)
    return texts_by_label


def find_choice_label(answer: object, choices: Mapping[str, str], index_base: int) -> str:
    """Return the label of the choice that `answer` gives by label, by text or by index.

    `index_base` is the index of the first choice. Raise `ValueError` if no choice matches.
    """
    answer_text = as_text(answer).strip()
    for label in choices:
        if label.lower() == answer_text.strip("().").lower():
            return label
    if type(answer) is not int:
        for label, choice_text in choices.items():
            if choice_text.strip().lower() == answer_text.lower():
                return label
    if answer_text.isdecimal() and 0 <= int(answer_text) - index_base < len(choices):
        return list(choices)[int(answer_text) - index_base]
    raise ValueError(f"the answer {answer_text!r} matches none of the choices")
