"""Checks that compare the text of a reply with expected texts or a pattern."""

import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import Annotated

from pydantic import AfterValidator, Field

from ubench_tasks.checks.answer_fields import ObjectReading, choose_object_reading
from ubench_tasks.checks.base import PASSED, Check, Context, ProhibitionCheck, passed_unless
from ubench_tasks.checks.hooks import ConstantBaselineMixin
from ubench_tasks.files.validation import NonBlankTextList, Text, ensure_list
from ubench_tasks.parsing.citations import may_be_in_marker, remove_citation_markers
from ubench_tasks.parsing.json_values import parse_strict_json, strip_code_fence
from ubench_tasks.parsing.markup import find_link_urls, normalize_rich_text, strip_markup
from ubench_tasks.parsing.normalization import normalize_text, normalize_value
from ubench_tasks.parsing.numbers import (
    convert_to_decimal,
    parse_number,
    remove_digit_grouping,
)
from ubench_tasks.parsing.patterns import has_match
from ubench_tasks.parsing.words import contains_phrase, contains_whole_words, list_unwrapped_forms
from ubench_tasks.records import Case, Score, as_text

NO_ANSWER_REASON = "the case has no answer"
_DIGIT = re.compile(r"\d")
_NUMERAL = re.compile(r"\d[\d,.-]*+(?: \d++)*+")
_DIGIT_GROUPS = re.compile(r"\d(?<!\d\d)\d*+(?:(?:,|\s++)\d{3}(?!\d))++")
_UNIT_BOUNDARY = re.compile(r"(?<=\d) ?(?=[^\W\d_]|[%‰°$€£¥₹])|(?<=[$€£¥₹°]) ?(?=\w)")
_DIGIT_GROUP_LENGTH = 3
_MAX_RESPACED_UNITS = 4
_TRAILING_ZEROS = re.compile(r"(\.\d{1,15}?)0++(?!\d)")


def _validate_pattern(pattern: str) -> str:
    """Return `pattern` if it compiles as a regular expression; raise `ValueError` otherwise."""
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"invalid regular expression: {error}") from None
    return pattern


RegexPattern = Annotated[Text, Field(min_length=1), AfterValidator(_validate_pattern)]


def get_expected_texts(case: Case) -> list[str]:
    """Return the non-blank alternatives of the expected answer of `case`, each as text."""
    return [
        answer_text for answer_text in map(as_text, ensure_list(case.answer)) if answer_text.strip()
    ]


class _TextCheck(Check):
    """A check that compares normalized text."""

    case_sensitive: bool = False

    def normalize_pair(self, context: Context, expected_text: str) -> tuple[str, str]:
        """Return the reply in `context` and `expected_text`, normalized for comparison.

        Markup is stripped from the reply unless `expected_text` has some. Letter case is ignored
        unless the option `case_sensitive` is set.
        """
        normalized_expected = normalize_text(expected_text, self.case_sensitive)
        if normalize_rich_text(expected_text, self.case_sensitive) != normalized_expected:
            return normalize_text(context.output, self.case_sensitive), normalized_expected
        if self.case_sensitive:
            return normalize_text(context.output_without_markup, True), normalized_expected
        return context.normalized_output, normalized_expected


class _ExpectedTextCheck(_TextCheck):
    """A check against the option `text`, which defaults to the case's expected answer."""

    text: NonBlankTextList | None = None

    shorthand = "text"
    object_reading = "answer"

    def get_object_reading(self, case: Case) -> ObjectReading:
        """Return which part of a JSON reply to `case` is scored.

        That is "json", the entire object, if the expected text (the option `text`, or else the
        case's answer) is JSON; otherwise "answer", its answer field.
        """
        return choose_object_reading(self.text or case.answer)

    def list_expected_texts(self, case: Case) -> list[str]:
        """Return the option `text`, or by default the expected answers of `case` as text."""
        return self.text or get_expected_texts(case)

    def fault(self, case: Case) -> str | None:
        """Return an error message if neither the option `text` nor `case` has an expected text."""
        return None if self.list_expected_texts(case) else NO_ANSWER_REASON


class EqualsCheck(_ExpectedTextCheck, ConstantBaselineMixin):
    """Passes if the reply equals any expected text. Numbers and JSON are compared by value."""

    serialized_name = "Equals"

    def list_expected_texts(self, case: Case) -> list[str]:
        """Return the option `text`, or else the expected answers of `case` as text.

        The latter include "" if the case expects an empty reply.
        """
        texts = super().list_expected_texts(case)
        return [*texts, ""] if case.expects_empty_reply and not self.text else texts

    def list_constant_answers(self, case: Case) -> Sequence[Hashable]:
        """Return the normalized texts that pass `case`, for the majority-class baseline."""
        return [
            normalize_text(text, self.case_sensitive) for text in self.list_expected_texts(case)
        ]

    def score(self, context: Context) -> Score:
        """Pass if the reply in `context` equals any expected text, after normalization.

        Numbers and JSON are compared by value. Quotes or a prefix such as "Answer:" are ignored.
        """
        for expected_value in self.text or ensure_list(context.expected):
            if self._matches_value(context, expected_value):
                return PASSED
        alternatives = " or ".join(map(repr, self.list_expected_texts(context.case)))
        return Score(False, f"it is not {alternatives}")

    def _matches_value(self, context: Context, expected_value: object) -> bool:
        """Return whether the reply in `context` equals `expected_value`, after normalization.

        Numbers and JSON are compared by value. Quotes or a prefix such as "Answer:" are ignored.
        """
        reply_text, expected_text = self.normalize_pair(context, as_text(expected_value))
        if reply_text == expected_text:
            return True
        if type(expected_value) is int or type(expected_value) is float:
            return parse_number(list_unwrapped_forms(reply_text)[-1]) == convert_to_decimal(
                expected_value
            )
        if expected_text.startswith(("{", "[")):
            with suppress(ValueError):
                actual_json = parse_strict_json(strip_code_fence(context.output))
                expected_json = parse_strict_json(as_text(expected_value))
                if self.case_sensitive and actual_json != expected_json:
                    return False
                return bool(normalize_value(actual_json) == normalize_value(expected_json))
        return expected_text in reply_text and expected_text in list_unwrapped_forms(reply_text)


class ContainsCheck(_ExpectedTextCheck):
    """Passes if the reply contains each text as whole words, not inside a longer word or number."""

    serialized_name = "Contains"
    any: bool = False

    def score(self, context: Context) -> Score:
        """Pass if the reply in `context` contains every expected text, at word boundaries.

        The texts are the option `text`, or else the case's answers. With the option `any`, one of
        them is enough.
        """
        required_texts = self.list_expected_texts(context.case)
        missing_texts = [text for text in required_texts if not self._contains_text(context, text)]
        if not missing_texts or (self.any and len(missing_texts) < len(required_texts)):
            return PASSED
        return Score(False, f"the reply does not contain {', '.join(map(repr, missing_texts))}")

    def _contains_text(self, context: Context, required_text: str) -> bool:
        """Return whether the reply in `context`, or one of its link URLs, has `required_text`.

        The texts are normalized, and the match must be at word boundaries. A number is not found in
        a citation marker such as "[2]".
        """
        reply_text, required_text = self.normalize_pair(context, required_text)
        if required_text.isdecimal() or _NUMERAL.fullmatch(required_text):
            return self._contains_number(context, reply_text, required_text)
        reply_text = self._append_link_urls(reply_text, context)
        if _DIGIT.search(required_text):
            return self._contains_digits(context, reply_text, required_text)
        return contains_phrase(reply_text, required_text)

    def _contains_number(self, context: Context, reply_text: str, required_text: str) -> bool:
        """Return whether `reply_text`, the normalized reply in `context`, has `required_text`.

        That is a number. Citation markers are parsed only if one of them may have it.
        """
        if "](" in context.output:
            return self._contains_uncited_number(context, required_text)
        is_ungrouped = required_text.isdigit() and len(required_text) <= _DIGIT_GROUP_LENGTH
        if (required_text if is_ungrouped else required_text[0]) not in reply_text:
            return False
        is_outside_markers = is_ungrouped and not may_be_in_marker(context.output, required_text)
        if not is_outside_markers or _DIGIT_GROUPS.search(reply_text):
            return self._contains_uncited_number(context, required_text)
        if isinstance(context.expected, float):
            return self._contains_digits(context, reply_text, required_text)
        return contains_phrase(reply_text, required_text)

    def _contains_uncited_number(self, context: Context, required_text: str) -> bool:
        """Return whether the reply in `context` has the number `required_text` outside markers."""
        uncited_text = context.output_without_citations
        if not any(map(str.isalnum, uncited_text)):  # The reply "[2]" cites nothing.
            uncited_text = context.output_without_markup
        reply_text = normalize_text(
            self._separate_numbers(uncited_text, context), self.case_sensitive
        )
        if "](" in context.output:
            reply_text += " ; " + " ".join(find_link_urls(remove_citation_markers(context.output)))
        return self._contains_digits(context, reply_text, required_text)

    def _append_link_urls(self, reply_text: str, context: Context) -> str:
        """Return `reply_text`, followed by the normalized URLs of the links in `context`."""
        if "](" not in context.output:
            return reply_text
        link_urls = " ".join(find_link_urls(context.output))
        return f"{reply_text} {normalize_text(link_urls, self.case_sensitive)}"

    def _separate_numbers(self, reply_text: str, context: Context) -> str:
        """Return `reply_text` with "; " between numbers that could be mistaken for digit groups.

        "30 130" is one number, unless a line break or several spaces are between its groups, or
        every group is a text that the case of `context` requires.
        """

        def separate_groups(digit_groups: re.Match[str]) -> str:
            """Return the match `digit_groups`, with "; " between the numbers that it lists."""
            groups = re.split(r"[\s,]+", digit_groups[0])
            if set(groups) <= set(self.list_expected_texts(context.case)):
                return "; ".join(groups)
            return re.sub(r"\s{2,}|[^\S ]", "; ", digit_groups[0])

        return _DIGIT_GROUPS.sub(separate_groups, reply_text)

    def _contains_digits(self, context: Context, reply_text: str, required_text: str) -> bool:
        """Return whether `reply_text` has `required_text`, which has digits, at word boundaries.

        Digit grouping and a space between a number and its unit or currency are ignored. So are
        trailing zeros, if the expected answer in `context` is a float.
        """
        if isinstance(context.expected, float) and not self.text:  # 4.50 is the number 4.5.
            reply_text = _TRAILING_ZEROS.sub(r"\1", reply_text)
            required_text = required_text.removesuffix(".0")
        if required_text[0] not in reply_text:
            return False
        if _DIGIT_GROUPS.search(reply_text):
            reply_text = remove_digit_grouping(reply_text)
        spellings = _iter_spellings(remove_digit_grouping(required_text))
        return any(contains_phrase(reply_text, spelling) for spelling in spellings)


def _iter_spellings(text: str) -> Iterator[str]:
    """Yield `text`, and then its spellings with and without a space beside each number's unit."""
    yield text
    first_segment, *segments = _UNIT_BOUNDARY.split(text, maxsplit=_MAX_RESPACED_UNITS)
    if segments:
        for spaced_segments in product(*((segment, f" {segment}") for segment in segments)):
            yield "".join([first_segment, *spaced_segments])


class ForbiddenCheck(ProhibitionCheck, _TextCheck):
    """Passes if no turn of the reply contains any of the texts, by default even in a word."""

    serialized_name = "Forbidden"
    text: NonBlankTextList
    whole_words: bool = False
    """Whether a text inside a longer word or number is allowed."""

    shorthand = "text"

    def score(self, context: Context) -> Score:
        """Fail if any turn or tool call of the reply in `context` has a text of the option `text`.

        A match may be inside a word unless `whole_words` is set, and ignores letter case unless
        `case_sensitive` is set. The reply is searched with and without its markup.
        """
        output_forms = [context.output, context.output_without_markup]
        for other_output in context.other_outputs:
            output_forms += [other_output, strip_markup(other_output)]
        reply_text = normalize_text("\0".join(output_forms), self.case_sensitive)
        matched_texts = [
            repr(forbidden_text)
            for forbidden_text in self.text
            if self._contains_text(reply_text, normalize_text(forbidden_text, self.case_sensitive))
        ]
        return passed_unless(
            f"the reply contains {', '.join(matched_texts)}" if matched_texts else None
        )

    def _contains_text(self, reply_text: str, forbidden_text: str) -> bool:
        """Return whether `reply_text` has `forbidden_text`, ignoring hyphens and digit grouping.

        "money-back" is in "money back", and "1000" in "1,000", but "a-" is not in "a cat".
        """
        contains = contains_whole_words if self.whole_words else str.__contains__
        if contains(reply_text, forbidden_text):
            return True
        if not (forbidden_text[:1].isalnum() and forbidden_text[-1:].isalnum()):
            return False
        if _DIGIT.search(forbidden_text):
            reply_text = remove_digit_grouping(reply_text)
            forbidden_text = remove_digit_grouping(forbidden_text)
        reply_text = reply_text.replace("*", "").replace("-", " ")
        return contains(reply_text, forbidden_text.replace("-", " "))


class RegexCheck(Check):
    """Passes if the pattern matches anywhere in the reply."""

    serialized_name = "Regex"
    pattern: RegexPattern

    shorthand = "pattern"
    object_reading = "answer"

    def score(self, context: Context) -> Score:
        """Pass if the option `pattern` matches anywhere in the reply of `context`.

        Raise `TimeoutError` if the search takes too long.
        """
        if has_match(self.pattern, context.output):
            return PASSED
        return Score(False, f"it does not match {self.pattern}")
