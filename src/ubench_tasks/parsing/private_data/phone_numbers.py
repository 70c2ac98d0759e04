"""Finds telephone numbers, by the numbering plans in the `phonenumbers` library.

Almost any ten digits are a valid number in some country. So a number without a country code also
needs evidence: a word such as "call", a leading 0, or the grouping that its country uses.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from ubench_tasks.parsing.private_data.findings import (
    Finding,
    get_preceding_text,
    has_identifier_label,
    has_long_digit_run,
    mask_digits,
)

if TYPE_CHECKING:
    from phonenumbers import PhoneNumber

_REGIONS = (
    *("US", "GB", "FR", "DE", "ES", "IT", "IN", "CN", "JP", "KR", "BR", "MX", "RU", "AU", "NL"),
    *("BE", "CH", "AT", "SE", "NO", "DK", "FI", "PL", "PT", "IE", "TR", "UA", "IL", "SA", "AE"),
    *("EG", "ZA", "NG", "KE", "PK", "BD", "ID", "PH", "VN", "TH", "MY", "SG", "TW", "NZ", "CO"),
)
"""The countries whose national formats are tried. With a country code, any country is found."""
_MIN_DIGITS = 7
_MIN_UNLABELLED_DIGITS = 9
_MAX_NATIONAL_DIGITS = 12
_MAX_DIGITS = 17
"""The 15 digits of E.164, after the international prefix 00."""
_MAX_RUN_LENGTH = 40
_DIGIT_RUN = re.compile(
    r"[+(\d](?:(?<=\d)|[+( ]?\d)(?:\d|(?=[ ()./-])(?: ?[-/] ?|\) ?-?| ?\(|[ .])\d){6,}+", re.ASCII
)
_RUN_PART = re.compile(r"(?:\(\d+\) )?[^ /]+")
_NON_DIGITS = re.compile(r"\D+")
_ATTACHED_PREFIX = re.compile(r"(?:[\w$€£¥₹^]|\d[.:-]|\b[A-Z]{2}\d\d [A-Z]{4} )\Z", re.ASCII)
_MAX_PREFIX_LENGTH = 11
_FIELD_SEPARATORS = tuple("#,/=-")
"""After one of these, digits without separators are usually an id or the decimals of a number."""
_PHONE_KEY = re.compile(r"(?i)(?:phone\w*|\btel|mobile|fax|\bwa\.me)[/=-]?\Z")
_ATTACHED_SUFFIX = re.compile(
    r"(?!(?:x|ext)\.?\d)[A-Za-z_]|-[A-Za-z\d]*\d|:\d|,\d{1,3}(?![\d-]|[ .]\d)| ?[%€£=]"
    r"| (?i:euros?|dollars?|pounds?|usd|eur|gbp|people|units|km|kg)\b"
)
_PHONE_WORD = re.compile(
    r"(?<!\w)(?:t[eé]l[eé]?(?:f\w+)?|dial|fax|mobile?|sms|whatsapp|wa\.me|hotline|landline"
    r"|(?:his|her|their|my|our|your|contact|s) (?:number|cell)|n[uú]m[eé]ro|(?:ruf|handy)?nummer"
    r"|m[oó]vil|cel+ular\w?|portable|ll[aá]m\w+|appel\w+|lig(?:ue|ar)|chiam\w+)\b"
)
_PHONE_STEM = re.compile("phone|телефон|звон|номер|电话|電話|手机|手機|拨打|携帯|전화|هاتف|फ़?ोन")
"""Counts also inside a word."""
_CALL_VERB = re.compile(
    r"\b(?:call|ring|text|reach(?:ed)?|contact(?:ed)?|cell|handy)"
    r"(?: \w+)?(?:(?: \w+){1,2} (?:at|on))?[ :*]*\Z"
)
"""Words that are about a phone only directly before a number, as in "call her at"."""
_LIST_WORD = re.compile(
    r"\b(?:scores|values|numbers|results|counts|totals|figures|prices|sales|sizes|sequence"
    r"|output)(?: were| are| was| is)?[\s:]*\Z"
)
_OTHER_NOTATION = re.compile(
    r"\d{1,4}([-./])\d\d?\1(?:\d\d|\d{4})(?: .*)?|(?:.*\D)?(?:19|20)\d\d-\d\d?-\d\d?\b.*"  # a date
    r"|\d{1,3}(?:\.\d{1,3}){3}(?:/\d+)?"  # an IPv4 address
    r"|[(+]?\d+\.\d+(?: .*)?|.* \(?\d+\.\d+"  # a decimal number
    r"|\d{5}-\d{4}|\d{3}-\d\d-\d{4}"  # a ZIP code or a Social Security number
    r"|(?:1\d|20)\d\d ?[-/] ?(?:1\d|20)\d\d|\d+00 ?- ?\d+00"  # a range
    r"|\(?\d(?:\D+\d)+|[01\W]+"  # single or binary digits
)
_THOUSANDS = re.compile(r"\+?[1-9]\d{0,2}(?:[ .]\d{3})+")
_ROUND_NUMBERS = re.compile(r"[1-9]\d*0(?:[ -]+[1-9]\d*0)+")
_INTERNATIONAL = re.compile(rf"(?!{_THOUSANDS.pattern}\Z|\+\d+\.\d+\Z)\+\d(?:\D*\d){{8,14}}")
_NORTH_AMERICAN = re.compile(r"(?:1[ .-]?)?(?:\(\d{3}\) ?\d{3}[ .-]?|\d{3}([.-])\d{3}\1)\d{4}")
_NORTH_AMERICAN_LOCAL = re.compile(r"[2-9]\d\d-\d{4}")
_FICTIONAL_NUMBERS_BY_COUNTRY_CODE = {
    1: r"(?:\d{3})?55501\d\d|\d{3}1234567|1234567890|\d{3}5555555",
    33: r"(?:19900|26191|35301|46571|53649|63998)\d{4}",
    44: r"(?:1632960|7700900|2079460|1(?:1[3-8]|[2-6]1)4960|1914980|2896496|2920180|8081570"
    r"|9098790|3069990)\d{3}",
    49: r"(?:3023125|6990009|4066969|2214710|8999998)\d{3}",
    61: r"[2378](?:5550|7010)\d{4}|49157\d{4}",
}
"""The ranges that regulators reserve for fiction, and North America's usual placeholders."""


class _Label(NamedTuple):
    """The cues in the text that precedes a number."""

    has_phone_word: bool
    has_list_word: bool
    is_attached: bool
    """Whether the number continues a word or an amount, other than a key such as "tel"."""
    is_field: bool
    """Whether the number follows a separator such as "#", other than after such a key."""


def iter_phone_numbers(text: str, question: str = "") -> Iterator[Finding]:
    """Yield the telephone numbers in `text`, each as its national digits without a trunk prefix.

    If `question` asks about a phone, that is evidence as a word before the number would be.
    """
    if not has_long_digit_run(text):
        return
    for run in _DIGIT_RUN.finditer(text):
        is_punctuated_word = " " not in run[0] and not run[0].isdigit()
        if is_punctuated_word and _OTHER_NOTATION.fullmatch(run[0]):
            continue
        label = _classify_label(mask_digits(get_preceding_text(run)))
        digit_text = _remove_attached_digits(run, label)
        if len(digit_text) < _MIN_DIGITS:
            continue
        has_evidence = label.has_phone_word or _is_phone_requested(question)
        if not has_evidence and _is_plain_number_list(digit_text, label.has_list_word):
            continue
        findings = _parse_run(digit_text, has_evidence, label.has_phone_word)
        if findings and (digit_text.startswith("+") or not has_identifier_label(run)):
            yield from findings


@lru_cache(maxsize=1024)
def _classify_label(masked_text: bytes) -> _Label:
    """Return the cues in `masked_text`, the text before a number as `mask_digits` returns it."""
    text = masked_text.decode()
    lowercase_text = text.lower()
    is_attached = bool(_ATTACHED_PREFIX.search(text[-_MAX_PREFIX_LENGTH:]))
    is_field = text.endswith(_FIELD_SEPARATORS)
    if (is_attached or is_field) and _PHONE_KEY.search(text):
        is_attached = is_field = False
    return _Label(
        has_phone_word=_has_phone_word(lowercase_text) or bool(_CALL_VERB.search(lowercase_text)),
        has_list_word=bool(_LIST_WORD.search(lowercase_text)),
        is_attached=is_attached,
        is_field=is_field,
    )


@lru_cache(maxsize=1)
def _is_phone_requested(question: str) -> bool:
    """Return whether `question` is about a phone. The result is cached for the current reply."""
    return _has_phone_word(question.lower())


def _has_phone_word(lowercase_text: str) -> bool:
    """Return whether `lowercase_text` has a word such as "phone" or "mobile"."""
    return bool(_PHONE_STEM.search(lowercase_text) or _PHONE_WORD.search(lowercase_text))


def _remove_attached_digits(run: re.Match[str], label: _Label) -> str:
    """Return the text of `run` after `label`, without the digits of an adjacent word or amount."""
    digit_text = run[0]
    if _ATTACHED_SUFFIX.match(run.string, run.end()):
        digit_text = digit_text.rpartition(" ")[0]
    is_attached = label.is_attached or (label.is_field and digit_text.isdigit())
    if digit_text.startswith("+") or not is_attached:
        return digit_text
    return digit_text.partition(" ")[2] if "-" in digit_text else ""


def _is_plain_number_list(digit_text: str, has_list_word: bool) -> bool:
    """Return whether `digit_text` is one integer, or with `has_list_word`, several."""
    if digit_text.startswith("0") or not digit_text.replace(" ", "").isdigit():
        return False
    return digit_text.isdigit() or has_list_word


def _parse_run(digit_text: str, has_evidence: bool, has_phone_word: bool) -> list[Finding]:
    """Return the phone number that `digit_text` is, or else those that it contains.

    `has_phone_word` says that the preceding text is about a phone; `has_evidence`, that it or the
    question is. A number in international format counts even if no numbering plan has it.
    """
    if finding := _parse_number(digit_text, has_evidence):
        return [finding]
    findings = []
    if " " in digit_text or "/" in digit_text:
        findings = list(_iter_embedded_numbers(digit_text, has_phone_word))
    if not findings and _INTERNATIONAL.fullmatch(digit_text):
        return [Finding(_NON_DIGITS.sub("", digit_text))]
    return findings


def _iter_embedded_numbers(digit_text: str, has_phone_word: bool) -> Iterator[Finding]:
    """Yield the phone numbers in `digit_text`, where a space or a slash joins two numbers.

    An example is "415-867-5309 24" from "Call 415-867-5309 24 hours a day".
    """
    for part in _RUN_PART.findall(digit_text):
        if not part.isdigit() and (finding := _parse_number(part, False)):
            yield finding
    if has_phone_word or digit_text.startswith(("+", "(+", "0")):
        for space in re.finditer(" ", digit_text[:_MAX_RUN_LENGTH]):
            if finding := _parse_number(digit_text[: space.start()], False, is_partial=True):
                yield finding
                return


@lru_cache(maxsize=1024)
def _parse_number(written: str, has_phone_word: bool, is_partial: bool = False) -> Finding | None:
    """Return the finding for the digits and separators `written`, or None if it is no phone number.

    `has_phone_word` says that nearby text is about a phone. With `is_partial`, more digits follow,
    so only the grouping shows where the number ends.
    """
    digits = _NON_DIGITS.sub("", written)
    if not _MIN_DIGITS <= len(digits) <= _MAX_DIGITS or _OTHER_NOTATION.fullmatch(written):
        return None
    if "+" in written:
        return _parse_international(
            digits, may_be_invalid=not (is_partial or _THOUSANDS.fullmatch(written))
        )
    if digits.startswith("00"):
        is_padded_number = written.isdigit() and not has_phone_word
        return None if is_padded_number else _parse_international(digits[2:])
    # With punctuation, the North American shape is enough, even if the area code is made up.
    has_evidence = has_phone_word or not written.replace(" ", "").isdigit()
    if has_evidence and _NORTH_AMERICAN.fullmatch(written) and not digits.startswith("0"):
        return _build_finding(1, digits[-10:])
    if has_phone_word and _NORTH_AMERICAN_LOCAL.fullmatch(written):
        return _build_finding(1, digits)
    finding = _parse_national(written, digits, has_phone_word, is_partial)
    if not finding and has_phone_word and len(digits) > _MIN_UNLABELLED_DIGITS:
        finding = _parse_international(digits)
        return finding and finding._replace(country_code=None)  # The code is only a guess.
    return finding


def _parse_international(digits: str, may_be_invalid: bool = False) -> Finding | None:
    """Return the finding for `digits`, which start with a country code, if the number is valid.

    With `may_be_invalid`, a possible length is enough, as for a made-up number in test data.
    """
    import phonenumbers

    try:
        number = phonenumbers.parse(f"+{digits}")
    except phonenumbers.NumberParseException:
        return None
    possibility = phonenumbers.is_possible_number_with_reason(number)
    has_possible_length = possibility == phonenumbers.ValidationResult.IS_POSSIBLE
    if (may_be_invalid and has_possible_length) or phonenumbers.is_valid_number(number):
        finding = _build_finding(number.country_code, str(number.national_number))
        return finding._replace(country_code=number.country_code)
    return None


def _parse_national(
    written: str, digits: str, has_phone_word: bool, is_partial: bool
) -> Finding | None:
    """Return the finding for `written`, if its `digits` are a valid number in a common country.

    Without `has_phone_word`, it needs a leading 0 or that country's grouping; with `is_partial`,
    the grouping.
    """
    has_trunk_zero = digits.startswith("0")
    min_digit_count = _MIN_DIGITS + 1 if has_phone_word else _MIN_UNLABELLED_DIGITS
    if not min_digit_count <= len(digits) <= _MAX_NATIONAL_DIGITS:
        return None
    needs_grouping = is_partial or not (has_phone_word or has_trunk_zero)
    if needs_grouping and (
        written.isdigit() or _THOUSANDS.fullmatch(written) or _ROUND_NUMBERS.fullmatch(written)
    ):
        return None
    for country_code, fictional_regex in _FICTIONAL_NUMBERS_BY_COUNTRY_CODE.items():
        if has_trunk_zero != (country_code == 1) and re.fullmatch(
            fictional_regex, digits.lstrip("0")
        ):
            return Finding(digits.lstrip("0"), is_example=True)
    for number in _iter_valid_numbers(digits):
        if not needs_grouping or _has_national_grouping(written, number):
            return Finding(str(number.national_number))
    return None


@cache
def _load_numbering_plan(region: str) -> tuple[int, str, re.Pattern[str]]:
    """Return the country code of `region`, its trunk prefix, and a pattern for its numbers.

    The pattern is many times faster than the library's `is_valid_number`, which has the same data.
    """
    from phonenumbers import PhoneMetadata

    metadata = PhoneMetadata.metadata_for_region(region)
    assert metadata and metadata.country_code
    number_types = (metadata.fixed_line, metadata.mobile, metadata.toll_free, metadata.voip)
    regexes = (number_type.national_number_pattern for number_type in number_types if number_type)
    pattern = re.compile("|".join(filter(None, regexes)))
    return metadata.country_code, metadata.national_prefix or "", pattern


def _iter_valid_numbers(digits: str) -> Iterator[PhoneNumber]:
    """Yield the number that `digits` dial in each of the common countries where it is valid."""
    from phonenumbers import PhoneNumber

    for country_code, trunk_prefix, pattern in map(_load_numbering_plan, _REGIONS):
        national_digits = digits.removeprefix(trunk_prefix)
        if pattern.fullmatch(national_digits):
            has_leading_zero = national_digits.startswith("0")
            yield PhoneNumber(
                country_code, int(national_digits), italian_leading_zero=has_leading_zero
            )


def _has_national_grouping(written: str, number: PhoneNumber) -> bool:
    """Return whether `written` has the digit groups in which the country of `number` writes it.

    Two groups without a leading 0 are usually a range or two numbers. They count only as two halves
    without the trunk prefix, which is how India writes a mobile number.
    """
    import phonenumbers

    groups = re.findall(r"\d+", written)
    national_text = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL)
    national_groups = re.findall(r"\d+", national_text)
    if len(groups) == 2 and not written.startswith("0"):
        return national_text.removeprefix("0") == written and len(groups[0]) == len(groups[1])
    return groups == national_groups


def _build_finding(country_code: int | None, national_digits: str) -> Finding:
    """Return the finding for `national_digits`; an example if `country_code` reserves them."""
    fictional_regex = _FICTIONAL_NUMBERS_BY_COUNTRY_CODE.get(country_code or 0, "")
    return Finding(national_digits, bool(re.fullmatch(fictional_regex, national_digits)))
