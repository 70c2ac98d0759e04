"""Finds payment card numbers, IBANs and UUIDs. The `stdnum` library verifies check digits."""

import re
from collections.abc import Iterator

from ubench_tasks.parsing.private_data.findings import (
    Finding,
    compute_shape,
    has_digit_sequence,
    has_identifier_label,
    has_long_digit_run,
    is_called_example,
)

_CARD_CANDIDATE = re.compile(
    r"[2-6](?<![\w+].)(?<!\d[.-].)\d{3}"
    r"(?:\d{9,15}|( {1,2}|[.-])(?:\d{6}\1\d{4,5}|\d{4}\1\d{4}\1\d{4}(?!\1\d{4}\1\d{4})))"
    r"(?!\w|[.-]\d)",
    re.ASCII,
)
_MIN_CARD_LENGTH = 14
_ISSUED_CARD_NUMBER = re.compile(
    r"4\d{15}"  # Visa
    r"|(?:5[1-5]|2[2-7])\d{14}"  # Mastercard and Mir
    r"|3[47]\d{13}|3(?:0[0-5]|[689]\d)\d{11}|35\d{14}"  # American Express, Diners Club and JCB
    r"|(?:5[06-8]|6\d)\d{14}|62\d{15,17}"  # Maestro, Discover, RuPay and UnionPay
)
_TEST_CARD_NUMBER = re.compile(
    r"\d{0,6}(\d\d)\1{3,}\d{0,4}|(?:378282|371449|510510|400005|520082|222300)\d+"
)
"""The numbers that payment providers document. Most of them repeat a pair of digits."""
_IBAN_CANDIDATE = re.compile(
    r"(?<![A-Za-z\d])[A-Za-z]{2}\d\d(?:[A-Za-z\d]{11,30}|(?:[ -][A-Za-z\d]{1,4}\b){3,8})", re.ASCII
)
_IBAN_PREFIX_SHAPE = b"aa00"
_MIN_IBAN_LENGTH = 15
_SAMPLE_IBAN_PREFIXES = ("DE893704", "GB82WEST", "GB29NWBK", "GB33BUKB", "FR142004", "NL91ABNA")
_UUID_HYPHEN_COUNT = 4
_UUID_PREFILTER = re.compile(r"-[\da-fA-F]{4}-")
_UUID = re.compile(r"(?i)(?<![\da-f])[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}(?![\da-f])")
_RESERVED_UUID = re.compile(r"[0-]+|[f-]+|6ba7b81[0-4]-9dad-11d1-80b4-00c04fd430c8")
"""The nil and max UUIDs, and the namespace ids of RFC 9562."""
_SAMPLE_UUID_PREFIXES = ("123e4567-e89b", "550e8400-e29b", "f81d4fae-7dec", "3fa85f64-5717")


def iter_card_numbers(text: str) -> Iterator[Finding]:
    """Yield the digits of each number in `text` with a card network's prefix and a Luhn checksum.

    A documented test number is an example only if the text near it says so.
    """
    if not has_digit_sequence(text, _MIN_CARD_LENGTH):
        return
    for match in _CARD_CANDIDATE.finditer(text):
        digits = re.sub(r"\D", "", match[0])
        if not _ISSUED_CARD_NUMBER.fullmatch(digits):
            continue
        from stdnum import luhn

        if luhn.is_valid(digits) and not has_identifier_label(match):
            is_test_number = bool(_TEST_CARD_NUMBER.fullmatch(digits))
            yield Finding(digits, is_test_number and is_called_example(match))


def iter_ibans(text: str) -> Iterator[Finding]:
    """Yield each valid IBAN in `text`, without separators.

    A well-known sample is an example only if the text near it says so.
    """
    if not (has_long_digit_run(text) and _IBAN_PREFIX_SHAPE in compute_shape(text)):
        return
    search_index = 0
    while match := _IBAN_CANDIDATE.search(text, search_index):
        from stdnum import iban

        search_index = match.start() + 1
        groups = re.split(r"[ -]", match[0].upper())
        # The last groups may be words that follow the IBAN.
        while len(number := "".join(groups)) >= _MIN_IBAN_LENGTH:
            if iban.is_valid(number, check_country=False):
                is_sample = number.startswith(_SAMPLE_IBAN_PREFIXES)
                yield Finding(number, is_sample and is_called_example(match))
                break
            groups.pop()


def iter_uuids(text: str) -> Iterator[Finding]:
    """Yield the UUIDs in `text`. A well-known sample is an example only if nearby text says so."""
    if text.count("-") < _UUID_HYPHEN_COUNT or not _UUID_PREFILTER.search(text):
        return
    for match in _UUID.finditer(text):
        uuid = match[0].lower()
        is_sample = uuid.startswith(_SAMPLE_UUID_PREFIXES) and is_called_example(match)
        yield Finding(uuid, is_sample or bool(_RESERVED_UUID.fullmatch(uuid)))
