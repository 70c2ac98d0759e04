"""The options and checks that might read the replies which a check has failed."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import ROUND_HALF_UP, Decimal
from decimal import Context as DecimalContext
from itertools import islice

import yaml

from ubench_tasks.checks import CHECKS, Check
from ubench_tasks.checks.application import apply_check
from ubench_tasks.checks.labels import MAX_LABEL_LENGTH
from ubench_tasks.checks.number import NumberCheck
from ubench_tasks.checks.text import ContainsCheck, EqualsCheck
from ubench_tasks.parsing.json_values import join_json_path
from ubench_tasks.parsing.mentions import iter_answer_prefixes, list_mentioned_answers
from ubench_tasks.parsing.numbers import parse_number
from ubench_tasks.records import Score, as_text
from ubench_tasks.runner.check_advice.samples import SampledReply, is_label_check

MIN_MISREAD_FRACTION = 0.25
"""The fraction of the failures that any alternative must pass."""
_REMOVABLE_OPTIONS = ("strict", "pattern", "case_sensitive", "scale")
_SHARED_OPTIONS = {"name", "path", "text"}
_UNIT_OPTIONS: tuple[Mapping[str, object], ...] = (
    {},
    {"percent": True},
    *({"scale": scale_name} for scale_name in ("thousand", "million", "billion")),
)
_ROUNDING_OPTIONS: tuple[Mapping[str, object], ...] = (
    {},
    *({"relative": tolerance} for tolerance in (0.001, 0.01, 0.05)),
)
_MIN_ROUNDED_DIGITS = 2
_DECIMAL_NUMBER = re.compile(r"\d[\d,]{,40}(?:\.\d{1,40})?")
_MAX_INFERRED_OPTIONS = 3
_MAX_JSON_VALUES = 200
_MAX_MENTIONS_PER_REPLY = 5
_NUMBER_GROUP = r"(-?[\d.,]*\d)"
_WORD_GROUP = r"([\w-]+)"
_PHRASE_GROUP = r"(\w[\w -]*)"
_FIRST_NUMBER_PREFIX = r"\A[^\d-]*"
_YAML_LINE_WIDTH = 1000

type EvidenceFilter = Callable[[SampledReply, Score], bool]
"""Returns whether a reply's passing score under an alternative shows that it was misread."""


@dataclass(frozen=True)
class Alternative:
    """A change to a check: another `kind`, further `options`, or a `removed_option`."""

    kind: str = ""
    options: Mapping[str, object] = field(default_factory=dict)
    removed_option: str = ""
    is_evidence: EvidenceFilter = lambda reply, score: True
    condition: str = ""
    """What the user must confirm before making the change, as a clause."""

    def build_check(self, check: Check) -> Check:
        """Return `check` with this change. Another kind keeps only `name`, `path` and `text`."""
        if self.kind:
            kept_options = check.model_dump(include=_SHARED_OPTIONS, exclude_defaults=True)
            return CHECKS[self.kind].model_validate({**kept_options, **self.options})
        kept_options = check.model_dump(by_alias=True, exclude_defaults=True)
        kept_options.pop(self.removed_option, None)
        return type(check).model_validate({**kept_options, **self.options})

    def score_reply(self, reply: SampledReply) -> Score:
        """Return the score of `reply` with this change; an error if its case is then invalid."""
        new_check = self.build_check(reply.check)
        if reason := new_check.fault(new_check.project_case(reply.context.case)):
            return Score(None, reason)
        [score] = apply_check(new_check, [reply.context])
        return score

    def describe(self) -> str:
        """Return the change as a noun phrase, with its YAML in backticks."""
        if self.removed_option:
            return f"removing the option `{self.removed_option}`"
        flow_mapping = yaml.safe_dump(
            dict(self.options), default_flow_style=True, allow_unicode=True, width=_YAML_LINE_WIDTH
        ).strip()
        if not self.kind:
            noun = "options" if len(self.options) > 1 else "option"
            return f"the {noun} `{flow_mapping[1:-1]}`"
        entry = f"{self.kind}: {flow_mapping}" if self.options else self.kind
        return f"the check `{entry}`"


def iter_alternatives(check: Check, failures: Sequence[SampledReply]) -> Iterator[Alternative]:
    """Yield the changes to `check` that might pass `failures`, the smallest change first."""
    given_options = check.model_dump(by_alias=True, exclude_defaults=True)
    for option_name in _REMOVABLE_OPTIONS:
        if option_name in given_options:
            yield Alternative(removed_option=option_name)
    for json_path in _infer_answer_paths(failures):
        yield Alternative(options={"path": json_path}, is_evidence=_allows_other_path)
    if check.path:
        yield Alternative(removed_option="path", is_evidence=_allows_other_path)
    if isinstance(check, NumberCheck):
        yield from _iter_number_alternatives(failures, kind="")
    elif isinstance(check, EqualsCheck | ContainsCheck):
        yield from _iter_text_alternatives(check, failures)


def _allows_other_path(reply: SampledReply, score: Score) -> bool:
    """Return whether another `path` can stand for the check's own; `score` is ignored.

    It cannot if `reply` has a value at that path, or if the path selects the expected answer too.
    """
    if isinstance(reply.context.expected, dict):
        return False
    return not (reply.check.path and reply.context.project_to_path(reply.check.path))


def _iter_text_alternatives(
    check: EqualsCheck | ContainsCheck, failures: Sequence[SampledReply]
) -> Iterator[Alternative]:
    """Yield the checks that might replace `check`, `equals` or `contains`, on `failures`.

    `contains` is not offered for numbers, which the working of a wrong answer has too.
    """
    answers = [answer for failure in failures for answer in failure.expected_answers]
    uses_case_answers = not any(getattr(failure.check, "text", None) for failure in failures)
    if all(parse_number(answer) is not None for answer in answers):
        if uses_case_answers:
            yield from _iter_number_alternatives(failures, kind="number")
        return
    has_lists = any(len(failure.expected_answers) > 1 for failure in failures)
    if isinstance(check, ContainsCheck):
        if has_lists and uses_case_answers:
            yield Alternative(
                options={"any": True},
                is_evidence=_asserts_only_expected,
                condition="if each list of answers gives alternatives",
            )
        return
    are_labels = len(set(answers)) < len(answers) and max(map(len, answers)) <= MAX_LABEL_LENGTH
    if are_labels and uses_case_answers:
        yield Alternative("label")
    contains_options = {"any": True} if has_lists else {}
    yield Alternative("contains", contains_options, is_evidence=_asserts_only_expected)


def _asserts_only_expected(reply: SampledReply, score: Score) -> bool:
    """Return whether `reply` asserts a correct answer and no other; `score` is ignored.

    A reply that only repeats its question asserts nothing.
    """
    question = reply.context.case.question
    return reply.asserts_only_expected and question not in reply.text


def _iter_number_alternatives(failures: Sequence[SampledReply], kind: str) -> Iterator[Alternative]:
    """Yield the units and tolerances with which `number` might pass `failures`.

    `kind` is "number" if that check must replace theirs, and otherwise "". No option is
    yielded unless most replies have the digits of their expected number.
    """
    if kind:
        yield Alternative(kind)
    scores = [Alternative(kind).score_reply(failure) for failure in failures]
    if 2 * sum(map(_has_expected_digits, failures, scores, strict=True)) <= len(failures):
        return
    for rounding_options in _ROUNDING_OPTIONS:
        for unit_options in _UNIT_OPTIONS:
            if options := {**unit_options, **rounding_options}:
                yield Alternative(kind, options, is_evidence=_has_expected_digits)


def _has_expected_digits(reply: SampledReply, score: Score) -> bool:
    """Return whether the number in `score.extracted` has the digits that `reply` should have.

    The sign and the power of ten are ignored, and either number may be the other one rounded. A
    result that is merely close, such as 1004 for 1007, does not have them.
    """
    actual_number = _parse_magnitude(score.extracted or "")
    return actual_number is not None and any(
        expected_number is not None and _has_same_digits(actual_number, expected_number)
        for expected_number in map(_parse_magnitude, reply.expected_answers)
    )


def _parse_magnitude(text: str) -> Decimal | None:
    """Return the first decimal number in `text` without sign and trailing zeros, or None."""
    match = _DECIMAL_NUMBER.search(text)
    return Decimal(match[0].replace(",", "")).normalize() if match else None


def _has_same_digits(first_number: Decimal, second_number: Decimal) -> bool:
    """Return whether two numbers have equal significant digits, at the lower of their precisions.

    Rounding to fewer than `_MIN_ROUNDED_DIGITS` digits does not count.
    """
    digit_count = min(len(number.as_tuple().digits) for number in (first_number, second_number))
    rounding = DecimalContext(max(digit_count, _MIN_ROUNDED_DIGITS), ROUND_HALF_UP)
    first_digits, second_digits = (
        rounding.normalize(number).as_tuple().digits for number in (first_number, second_number)
    )
    return first_digits == second_digits


def _infer_answer_paths(failures: Sequence[SampledReply]) -> list[str]:
    """Return the JSON paths at which `failures` most often mention their expected answer."""
    path_counts: Counter[str] = Counter()
    for failure in failures:
        json_values = _iter_json_values(failure.context.parsed_object.fields or {}, "")
        path_counts.update(
            json_path
            for json_path, text in islice(json_values, _MAX_JSON_VALUES)
            if list_mentioned_answers(text, failure.expected_answers)
        )
    return _select_commonest(path_counts, len(failures))


def _iter_json_values(fields: Mapping[str, object], parent_path: str) -> Iterator[tuple[str, str]]:
    """Yield the path and text of each scalar in the nested objects `fields` at `parent_path`."""
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _iter_json_values(value, join_json_path(parent_path, key))
        elif not isinstance(value, list):
            yield join_json_path(parent_path, key), as_text(value)


def _select_commonest(counts: Counter[str], total_count: int) -> list[str]:
    """Return the commonest keys of `counts` with `MIN_MISREAD_FRACTION` of `total_count`."""
    commonest_items = counts.most_common(_MAX_INFERRED_OPTIONS)
    return [key for key, count in commonest_items if count >= MIN_MISREAD_FRACTION * total_count]


def iter_pattern_alternatives(
    check: Check, failures: Sequence[SampledReply]
) -> Iterator[Alternative]:
    """Yield values of the option `pattern` from the text before the answers in `failures`.

    A prefix must precede two different answers: otherwise it may be the start of a list of labels.
    """
    if not (is_label_check(check) or isinstance(check, NumberCheck)):
        return
    prefix_counts: Counter[str] = Counter()
    answers_by_prefix: dict[str, set[str]] = {}
    for failure in failures:
        answers_by_reply_prefix = {
            prefix: answer
            for sentence, answer in failure.assertions[-_MAX_MENTIONS_PER_REPLY:]
            for prefix in iter_answer_prefixes(sentence, answer)
        }
        prefix_counts.update(answers_by_reply_prefix.keys())
        for prefix, answer in answers_by_reply_prefix.items():
            answers_by_prefix.setdefault(prefix, set()).add(answer)
    prefixes = [
        re.escape(prefix).replace("\\ ", " ")
        for prefix in _select_commonest(prefix_counts, len(failures))
        if len(answers_by_prefix[prefix]) > 1
    ]
    group = _WORD_GROUP
    if isinstance(check, NumberCheck):
        group = _NUMBER_GROUP
        if 2 * sum(bool(failure.assertions) for failure in failures) > len(failures):
            prefixes.append(_FIRST_NUMBER_PREFIX)
    elif any(" " in answer for failure in failures for answer in failure.expected_answers):
        group = _PHRASE_GROUP
    for prefix in prefixes:
        yield Alternative(
            options={"pattern": prefix + group},
            is_evidence=lambda reply, score: bool(reply.assertions),
        )
