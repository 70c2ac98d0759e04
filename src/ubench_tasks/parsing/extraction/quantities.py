"""The value of an extracted number."""

import re
from decimal import Decimal
from typing import NamedTuple

from ubench_tasks.parsing.numbers import evaluate_numeral, iter_numerals

PLAIN_NUMBER = re.compile(r"(\$?-?[0-9]{1,40}+(?:\.[0-9]{1,40}+)?%?)\.?")
"""A number that needs no context to be read. Its group omits a final full stop."""


class Quantity(NamedTuple):
    """The value of an extracted number, and how it is written."""

    value: Decimal
    """The value including any magnitude. That of "25%" is 25."""
    is_percentage: bool = False
    has_magnitude: bool = False
    """Whether a word such as "million" is part of the number."""

    @property
    def fraction(self) -> Decimal:
        """The value, divided by 100 if it is a percentage."""
        return self.value.scaleb(-2) if self.is_percentage else self.value


def parse_quantity(number_text: str) -> Quantity:
    """Return the quantity in `number_text`, which is the answer of a number extraction."""
    if number_text.isdecimal():
        return Quantity(Decimal(number_text))
    numeral = next(iter_numerals(number_text))
    has_magnitude = bool(numeral["magnitude"])
    return Quantity(evaluate_numeral(numeral), number_text.endswith("%"), has_magnitude)
