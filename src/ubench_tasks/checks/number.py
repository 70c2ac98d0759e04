"""The check that compares the number in a reply with the expected one."""

from decimal import Decimal
from functools import lru_cache
from typing import Literal

from pydantic import ConfigDict, Field

from ubench_tasks.checks.base import Context
from ubench_tasks.checks.extraction_options import ExtractingCheck
from ubench_tasks.checks.text import get_expected_texts
from ubench_tasks.parsing.extraction.numbers import extract_bare_number, extract_number_answer
from ubench_tasks.parsing.extraction.quantities import Quantity, parse_quantity
from ubench_tasks.parsing.markup import strip_markup
from ubench_tasks.parsing.numbers import apply_magnitude, convert_to_decimal, find_last_number
from ubench_tasks.parsing.patterns import find_last_capture
from ubench_tasks.records import Case, Score

_Magnitude = Literal["thousand", "lakh", "million", "crore", "billion", "trillion"]


@lru_cache(maxsize=1024)
def _parse_expected_quantity(expected_text: str) -> Quantity | None:
    """Return the number that `expected_text` gives as an answer, or else its last one, or None."""
    if number_text := extract_number_answer(expected_text).answer:
        return parse_quantity(number_text)
    value = find_last_number(strip_markup(expected_text))
    return Quantity(value) if value is not None and value.is_finite() else None


class NumberCheck(ExtractingCheck):
    """Passes if the number that the reply gives as its answer is the expected one."""

    model_config = ConfigDict(serialize_by_alias=True)

    serialized_name = "Number"
    value: float | None = None
    tolerance: float = Field(default=0, ge=0)
    relative: float = Field(default=0, ge=0)
    percent: bool = False
    """Whether a percentage also equals its fraction, as 25% does 0.25."""
    magnitude: _Magnitude | None = Field(default=None, alias="scale")
    """The option `scale`: the magnitude in which the expected number is stated."""

    shorthand = "value"
    object_reading = "answer"

    def _list_expected_quantities(self, case: Case) -> list[Quantity]:
        """Return the option `value`, or else the number in each expected answer of `case`.

        The list is empty if any of those answers has no number.
        """
        if self.value is not None:
            return [Quantity(convert_to_decimal(self.value))]
        if type(case.answer) is int:
            return [Quantity(Decimal(case.answer))]
        quantities = list(map(_parse_expected_quantity, get_expected_texts(case)))
        return [] if None in quantities else list(filter(None, quantities))

    def fault(self, case: Case) -> str | None:
        """Return an error message if neither the option `value` nor `case` has a number."""
        return None if self._list_expected_quantities(case) else "the answer has no number"

    def score(self, context: Context) -> Score:
        """Pass if the number extracted from the reply in `context` matches an expected one.

        That is the option `value`, or else a number from the case's answers. A reply without a
        single definite number fails. Raise `TimeoutError` if the option `pattern` times out.
        """
        text = find_last_capture(self.pattern, context.output) if self.pattern else context.output
        if text is None:
            return Score(False, self.describe_pattern_mismatch(), extracted="")
        if self.strict:
            extraction = extract_bare_number(text)
        else:
            extraction = extract_number_answer(text, context.input)
        if extraction.answer is None:
            reason = extraction.describe_failure("number")
            if self.strict:
                reason = "the reply is not a bare number, which `strict` requires"
            return Score(False, reason, extracted="")
        actual = parse_quantity(extraction.answer)
        expected_quantities = self._list_expected_quantities(context.case)
        for expected in expected_quantities:
            if actual == expected or self._is_match(actual, expected):
                return Score(True, extracted=extraction.answer)
        alternatives = " or ".join(f"{expected.value:.20g}" for expected in expected_quantities)
        reason = f"its number is {actual.value:.20g}, not {alternatives}"
        return Score(False, reason, extracted=extraction.answer)

    def _is_match(self, actual: Quantity, expected: Quantity) -> bool:
        """Return whether `actual` is `expected`, under `percent`, `scale` and the tolerances.

        `actual` is converted to the unit of `expected`, in which the tolerance is stated.
        """
        actual_values = [actual.value]
        expected_value = expected.value
        if self.magnitude:
            unit = apply_magnitude(Decimal(1), self.magnitude)
            # "$420 million" states its own scale, whereas "420" can be in either.
            actual_values = [actual.value / unit, *([] if actual.has_magnitude else actual_values)]
            if expected.has_magnitude:
                expected_value /= unit
        if self.percent and actual.is_percentage != expected.is_percentage:
            actual_values.append(actual.value.scaleb(-2 if actual.is_percentage else 2))
        return any(
            value == expected_value or self._is_within_tolerance(value, expected_value)
            for value in actual_values
        )

    def _is_within_tolerance(self, actual: Decimal, expected: Decimal) -> bool:
        """Return whether `actual` is within the absolute or the relative tolerance of `expected`.

        Return False if both tolerances are 0.
        """
        max_error = max(
            convert_to_decimal(self.tolerance), convert_to_decimal(self.relative) * abs(expected)
        )
        return max_error > 0 and expected - max_error <= actual <= expected + max_error
