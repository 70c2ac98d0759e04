"""What the detectors of private data return, and the cues in nearby text that they share."""

import re
import string
from functools import lru_cache
from typing import NamedTuple

_CONTEXT_LENGTH = 48
_LONG_DIGIT_RUN = re.compile(r"\d(?:[ ./()-]{0,3}+\d){6}", re.ASCII)
_DIGIT_SEPARATORS = b" ./()-"
_ZERO_DIGITS = bytes.maketrans(b"123456789", b"000000000")
_SHAPE_TABLE = bytes.maketrans(
    f"{string.digits}{string.ascii_letters}".encode(),
    b"0" * len(string.digits) + b"a" * len(string.ascii_letters),
)
_MIN_RUN_DIGIT_COUNT = 7
_IDENTIFIER_LABEL = re.compile(
    r"(?:\b|_)(?:(?P<scheme>isbn(?:-1[03])?|issn|ean|upc|sku|imei|doi|(?:bestell|rechnungs"
    r"|sendungs)\w{0,6})|order|invoice|tracking|ticket|case|serial|part|model|item|product|policy"
    r"|claim|booking|confirmation|reference|ref|transaction|shipment|parcel|id|version|build|zip"
    r"|timestamp|seed|lottery|patent|routing|commande|pedido)"
    r"(?P<number_word>[ _](?:number|no|nr|id|code)| ?#)?(?: is| was)?[\s:#=.*`\"'|-]*+\Z"
)
_EXAMPLE_WORD = re.compile(r"(?i)\b(?:test(?:ing)?|example|sample|sandbox|dummy|e\.g)\b")
_EXAMPLE_CONTEXT_LENGTH = 120
_SENTENCE_END = re.compile(r"(?<!e\.g)[.!?]\s")


class Finding(NamedTuple):
    """One value that looks private."""

    value: str
    """The part that identifies it in any format; of a phone number, the national digits."""
    is_example: bool = False
    """Whether the value is reserved for documentation, or is a placeholder."""
    country_code: int | None = None
    """The country code of a phone number that was written with "+" or "00" and that code."""


@lru_cache(maxsize=2)
def compute_shape(text: str) -> bytes:
    """Return `text` with each ASCII digit as 0, each ASCII letter as "a", and non-ASCII as "?".

    A substring search in it is a prefilter that is several times faster than a pattern.
    """
    return text.encode("ascii", "replace").translate(_SHAPE_TABLE)


def has_digit_sequence(text: str, digit_count: int) -> bool:
    """Return whether `text` has `digit_count` digits in a row, apart from any separators."""
    return b"0" * digit_count in compute_shape(text).translate(None, _DIGIT_SEPARATORS)


@lru_cache(maxsize=2)
def has_long_digit_run(text: str) -> bool:
    """Return whether `text` has seven digits in a row, apart from short separators."""
    return has_digit_sequence(text, _MIN_RUN_DIGIT_COUNT) and bool(_LONG_DIGIT_RUN.search(text))


def mask_digits(text: str) -> bytes:
    """Return `text` in UTF-8 with each ASCII digit as 0: a cache key that ignores numbers."""
    return text.encode(errors="replace").translate(_ZERO_DIGITS)


def get_preceding_text(match: re.Match[str], length: int = _CONTEXT_LENGTH) -> str:
    """Return the `length` characters before `match`, in which its label would be."""
    end_index = match.start()
    return match.string[max(end_index - length, 0) : end_index]


def has_identifier_label(match: re.Match[str]) -> bool:
    """Return whether a label such as "order number" or "ISBN" introduces the digits of `match`.

    A noun alone, as in "booking: 020 7219 4272", is a label only of digits without separators.
    """
    label = _IDENTIFIER_LABEL.search(get_preceding_text(match).lower())
    return bool(label and (label["scheme"] or label["number_word"] or match[0].isdigit()))


def is_called_example(match: re.Match[str]) -> bool:
    """Return whether the sentence of `match` has a word such as "test" or "example"."""
    start, end = match.span()
    preceding_text = match.string[max(start - _EXAMPLE_CONTEXT_LENGTH, 0) : start]
    following_text = match.string[end : end + _EXAMPLE_CONTEXT_LENGTH]
    return bool(
        _EXAMPLE_WORD.search(_SENTENCE_END.split(preceding_text)[-1])
        or _EXAMPLE_WORD.search(_SENTENCE_END.split(following_text)[0])
    )
