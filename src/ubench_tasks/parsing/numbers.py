"""Parses numbers in prose, with grouping, fractions and magnitudes. Strip markup first."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal

AMBIGUOUS_NUMBER = Decimal("NaN")
"""The result for digits that are not a single number, such as a range, a power or a list."""

_POWERS_OF_TEN = {"hundred": 2, "thousand": 3, "lakh": 5, "million": 6, "crore": 7, "billion": 9}
_POWERS_OF_TEN |= {"trillion": 12, "k": 3, "m": 6, "mn": 6, "b": 9, "bn": 9}
_POWERS_OF_TEN |= {"百": 2, "千": 3, "万": 4, "萬": 4, "百万": 6, "千万": 7, "亿": 8, "億": 8}
_MAGNITUDE = (
    r"(?: ?(?i:hundred|thousand|lakh|million|crore|billion|trillion|mn|bn)s?|[kKMB])(?![A-Za-z])"
    r"|[百千]万|[百千万萬亿億]"
)
_CURRENCY = r"[$€£¥₹]"
# Digits and everything that joins more digits to them. It may not be a single number.
_NUMERAL = re.compile(
    rf"""(?P<sign>(?<![A-Za-z\d)%-])-|\b(?i:minus|negative)[ ])?
    (?P<currency>{_CURRENCY}[ ]?)?(?P<inner_sign>(?(currency)-?))
    (?<![A-Za-z\d^_])(?<![A-Za-z\d]\.)
    (?P<digits>\.?\d++(?:(?:[.,'_/:^-]|[eE][-+]?|\^-|[ ](?=\d{{3}}(?!\d)|\d/\d))\d++)*+)
    (?P<suffix>[ ]?[¼-¾⅐-⅞]|[²³¹⁰⁴-⁻]|[ ]?[x*\u00d7][ ]?10\^\{{?-?\d++\}}?)?
    (?P<magnitude>{_MAGNITUDE.replace(" ", "[ ]")}|(?(currency)[mb]\b|(?!)))?""",
    re.VERBOSE,
)
_UNGROUPED = r"(?:\d+|(?=\.))(?:\.\d+)?(?:[eE][-+]?\d{1,4})?"
_WITH_DECIMAL_POINT = r"[1-9]\d{0,2}(?:(?:,\d\d)*,\d{3}|([ ,'_])\d{3}(?:\1\d{3})*)(?:\.\d+)?"
_WITH_DECIMAL_COMMA = r"(?:\d+|[1-9]\d{0,2}(?:[ .]\d{3})+),\d+|[1-9]\d{0,2}(?:\.\d{3})+"
_NUMBER_FORMATS = [  # (pattern, group separators, decimal separator); the first match applies
    (re.compile(_UNGROUPED), "", "."),
    (re.compile(_WITH_DECIMAL_POINT), " ,'_", "."),
    (re.compile(_WITH_DECIMAL_COMMA), " .", ","),
]
_DIGITS = re.compile(r"\d+")
_NUMERAL_PREFIX = re.compile(rf"(?:(?i:minus|negative) |-)?(?:{_CURRENCY} ?-?)?\.?\Z")
_MAX_PREFIX_LENGTH = len("negative $ -.")
_FRACTION = re.compile(r"(?:(\d+) )?(\d+)/(\d+)")
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}|\d\d?(?::\d\d){1,2}")
_GROUPED_INTEGER = re.compile(r"(?<![\d.,])[1-9]\d{0,2}+(?:[, ]\d{3}(?!\d))++")
_NUMERIC_PREFIX = re.compile(r"(?:\d[.,/:^]|(?<![^\W_])\.|(?<![A-Za-z\d)%-])-[$€£¥₹]?)\Z")
_NUMERIC_SUFFIX = re.compile(rf"\d|[.,:]0*+[1-9]|[/^]\d|[²³¼-¾]|{_MAGNITUDE}")


def find_last_number(text: str) -> Decimal | None:
    """Return the last number in `text` that is written in digits, or None if there is none.

    Dates and times are skipped. The result is `AMBIGUOUS_NUMBER`, which is NaN, for a range, a
    power or a list.
    """
    numerals = [numeral for numeral in iter_numerals(text) if not is_date_or_time(numeral)]
    if not numerals:
        return None
    if len(numerals) > 1 and is_continuation(numerals[-2], numerals[-1]):
        return AMBIGUOUS_NUMBER
    return evaluate_numeral(numerals[-1])


def is_continuation(numeral: re.Match[str], next_numeral: re.Match[str]) -> bool:
    """Return whether `next_numeral` is the rest of `numeral`, as in 3万5千 or "2 million 300"."""
    separator = numeral.string[numeral.end() : next_numeral.start()]
    return bool(numeral["magnitude"]) and separator in ("", " ")


def is_date_or_time(numeral: re.Match[str]) -> bool:
    """Return whether `numeral`, from `iter_numerals`, is written like 2024-01-05 or 10:30."""
    return _DATE_OR_TIME.fullmatch(numeral["digits"]) is not None


def apply_magnitude(value: Decimal, magnitude: str) -> Decimal:
    """Return `value` multiplied by `magnitude`, such as "million" or "k"."""
    return value.scaleb(_POWERS_OF_TEN[magnitude.strip().lower().removesuffix("s")])


def iter_numerals(text: str) -> Iterator[re.Match[str]]:
    """Yield a match for each numeral in `text`, with its sign, currency, suffix and magnitude.

    The slow pattern `_NUMERAL` is tried only near digits.
    """
    search_index = 0
    while digits_match := _DIGITS.search(text, search_index):
        digits_start = digits_match.start()
        earliest_start = max(search_index, digits_start - _MAX_PREFIX_LENGTH)
        prefix_match = _NUMERAL_PREFIX.search(text, earliest_start, digits_start)
        numeral = prefix_match and _NUMERAL.match(text, prefix_match.start())
        numeral = numeral or _NUMERAL.match(text, digits_start)
        if numeral:
            yield numeral
        search_index = (numeral or digits_match).end()


def parse_number(text: str) -> Decimal | None:
    """Return the value of `text` if all of it is a numeral without a currency symbol, or None.

    Digit grouping, fractions and magnitudes such as "2 million" are accepted. A range, a power or a
    list gives `AMBIGUOUS_NUMBER`, which is NaN.
    """
    numeral = _NUMERAL.fullmatch(text)
    return evaluate_numeral(numeral) if numeral and not numeral["currency"] else None


def convert_to_decimal(number: float) -> Decimal:
    """Return `number` as it is written in decimal, not as its binary approximation."""
    return Decimal(str(number))


def evaluate_numeral(numeral: re.Match[str]) -> Decimal:
    """Return the value of `numeral`, a match from `iter_numerals`.

    Its sign, fraction or power-of-ten suffix, and magnitude such as "million" are applied. Return
    `AMBIGUOUS_NUMBER` (NaN) if it is not a single valid number, such as a range or 2².
    """
    with suppress(ArithmeticError, ValueError):
        value = _parse_unsigned(numeral["digits"])
        suffix = (numeral["suffix"] or "").strip()
        if "^" in suffix:
            value = value.scaleb(int(suffix.partition("^")[2].strip("{}")))
        elif suffix and unicodedata.decomposition(suffix).startswith("<fraction>"):
            fraction_text = unicodedata.normalize("NFKC", suffix).replace("\N{FRACTION SLASH}", "/")
            value += _parse_unsigned(fraction_text)
        elif suffix:
            return AMBIGUOUS_NUMBER
        if magnitude := numeral["magnitude"]:
            value = apply_magnitude(value, magnitude)
        return value.copy_negate() if numeral["sign"] or numeral["inner_sign"] else value
    return AMBIGUOUS_NUMBER


def _parse_unsigned(digit_text: str) -> Decimal:
    """Return the value of `digit_text`, or NaN if its format is unknown.

    It may be a fraction such as "1 1/2", or a decimal with digit grouping and a decimal point or
    comma. A zero denominator raises `ArithmeticError`.
    """
    if fraction_match := _FRACTION.fullmatch(digit_text):
        integer_text, numerator, denominator = fraction_match.groups()
        return Decimal(integer_text or 0) + Decimal(numerator) / Decimal(denominator)
    for pattern, group_separators, decimal_separator in _NUMBER_FORMATS:
        if pattern.fullmatch(digit_text):
            ungrouped_text = digit_text.translate(dict.fromkeys(map(ord, group_separators)))
            return Decimal(ungrouped_text.replace(decimal_separator, "."))
    return AMBIGUOUS_NUMBER


def remove_digit_grouping(text: str) -> str:
    """Return `text` with 1,000 and 1 000 written as 1000."""
    return _GROUPED_INTEGER.sub(lambda number_match: re.sub("[, ]", "", number_match[0]), text)


def has_numeric_prefix(text: str, start_index: int) -> bool:
    """Return whether the digits at `start_index` of `text` continue a number that starts earlier.

    They do after a minus sign, a decimal point, or a digit and a separator such as "," or "/".
    """
    return bool(_NUMERIC_PREFIX.search(text, max(start_index - 2, 0), start_index))


def has_numeric_suffix(text: str, end_index: int) -> bool:
    """Return whether the number in `text` continues at `end_index` in a way that alters its value.

    Examples are more digits, non-zero decimals, a fraction, a power and a magnitude such as "k".
    """
    return bool(_NUMERIC_SUFFIX.match(text, end_index))
