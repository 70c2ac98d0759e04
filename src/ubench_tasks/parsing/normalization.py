"""Normalizes equivalent spellings of characters, text, keys and JSON values."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

_ASCII_PUNCTUATION = {
    "\N{IDEOGRAPHIC FULL STOP}": ".",
    "\N{HALFWIDTH IDEOGRAPHIC FULL STOP}": ".",
    "\N{DEVANAGARI DANDA}": ".",
    "\N{ARABIC FULL STOP}": ".",
    "\N{ARABIC DECIMAL SEPARATOR}": ".",
    "\N{ARABIC THOUSANDS SEPARATOR}": ",",
    "\N{MODIFIER LETTER APOSTROPHE}": "'",
    "\N{ACUTE ACCENT}": "'",
    "\N{FRACTION SLASH}": "/",
    "\N{LEFT BLACK LENTICULAR BRACKET}": "[",
    "\N{RIGHT BLACK LENTICULAR BRACKET}": "]",
}
_SUBSCRIPT_AFTER_NAME = re.compile(r"[₀-₉](?<=[A-Za-z)].)[₀-₉]*+(?!\d)")
"""The subscript in H₂O, but not the base in 101₂ or log₂8."""
_NON_ASCII_SPAN = re.compile(r"[^\x00-\x7f](?:[\x00-\x7f]{0,8}+[^\x00-\x7f]++)*+")
"""Includes short ASCII gaps, so that a text in another script is a single match."""


def has_unicode_property(character: str, properties: str) -> bool:
    r"""Return whether `character` has one of `properties`, written like `\p{Han}\p{Dash}`.

    `unicodedata` does not expose these properties.
    """
    import regex

    return bool(regex.match(f"[{properties}]", character))


class _NormalizationTable(dict[int, str]):
    """A table for `str.translate` that computes each character's normal form on first use."""

    def __missing__(self, code_point: int) -> str:
        """Compute, cache and return the normal form of the character `code_point`."""
        self[code_point] = _normalize_character(chr(code_point))
        return self[code_point]


def _normalize_character(character: str) -> str:
    """Return the form of `character` in which texts are compared.

    Quotes, dashes, digits and full stops become ASCII, and an invisible character becomes "".
    Superscripts, subscripts and fractions are unchanged. Any other character gets its NFKC form.
    """
    if character.isascii():
        return character
    if character in _ASCII_PUNCTUATION:
        return _ASCII_PUNCTUATION[character]
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    if has_unicode_property(character, r"\p{Default_Ignorable_Code_Point}"):
        return ""
    if has_unicode_property(character, r"\p{Dash}"):
        return "-"
    if has_unicode_property(character, r"\p{Quotation_Mark}"):
        unicode_name = unicodedata.name(character)
        return "'" if "SINGLE" in unicode_name or "APOSTROPHE" in unicode_name else '"'
    # NFKC would also make x² equal x2, and 1½ equal 11/2.
    if unicodedata.decomposition(character).startswith(("<super>", "<sub>", "<fraction>")):
        return character
    return unicodedata.normalize("NFKC", character)


_NORMALIZATION_TABLE = _NormalizationTable()


def translate_non_ascii(text: str, table: dict[int, str]) -> str:
    """Return `text.translate(table)`, for a `table` that changes no ASCII character of `text`.

    One non-ASCII character makes `str.translate` look up every character, so ASCII is skipped.
    """
    return _NON_ASCII_SPAN.sub(lambda span: span[0].translate(table), text)


def normalize_characters(text: str) -> str:
    """Return `text` with ASCII quotes, dashes and digits, NFKC letters and nothing invisible."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", translate_non_ascii(text, _NORMALIZATION_TABLE))


@lru_cache(maxsize=1024)
def normalize_text(text: str, keep_case: bool = False) -> str:
    """Return `text` stripped, with single spaces, and case-folded unless `keep_case`.

    Quotes, dashes and digits become ASCII, letters get their NFKC form, and invisible characters
    are removed. H₂O becomes H2O.
    """
    text = " ".join(normalize_characters(text).split())
    if not text.isascii():
        text = _SUBSCRIPT_AFTER_NAME.sub(
            lambda match: unicodedata.normalize("NFKC", match[0]), text
        )
    if keep_case:
        return text
    if text.isascii():
        return text.lower()
    # Case folding turns the Turkish İ into an i and a separate combining dot.
    return unicodedata.normalize("NFC", text.casefold().replace("i\N{COMBINING DOT ABOVE}", "i"))


@lru_cache(maxsize=1024)
def normalize_key(key: str) -> str:
    """Return `key` in lower case, without hyphens, underscores and spaces.

    Thus `body-part`, `body_part`, `Body Part` and `bodyPart` are equal.
    """
    return re.sub(r"[-_ ]", "", normalize_text(key))


def normalize_value(value: object) -> Any:
    """Return a copy of the JSON `value` for a comparison that ignores case and spacing.

    At any depth, strings are case-folded and get single spaces, keys also lose hyphens, underscores
    and spaces, booleans become "true" or "false", and null becomes "". Numbers are unchanged.
    """
    if isinstance(value, str):
        return normalize_text(value)
    if isinstance(value, dict):
        return {normalize_key(key): normalize_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [normalize_value(item) for item in value]
    if isinstance(value, bool):  # as a string, so that True differs from 1
        return str(value).lower()
    return "" if value is None else value
