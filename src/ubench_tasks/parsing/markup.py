"""Strips formatting from text: Markdown, and the HTML and LaTeX that models mix into it.

A Markdown parser is unsuitable: it reads `2*3*4` as 234, and takes longer than the rest of a
case's scoring. Every pattern here stops at the next delimiter of its kind, so it runs in linear
time.
"""

import html
import json
import re
from functools import lru_cache
from operator import itemgetter

from ubench_tasks.parsing.normalization import normalize_characters, normalize_text

_LINK = re.compile(r"!?\[([^\[\]]*+)\]\(([^()\s]*+)\)")
_JSON_ESCAPE = re.compile(r"(?:\\u[\da-fA-F]{4})+|\\[nrt\\]")
_ENTITY = re.compile(r"&#?\w{1,8};")
# Each pattern is keyed by a substring that it requires, so most texts skip most patterns.
_REPLACEMENTS = {
    "<": [
        (r"(?i)</?(?:b|i|u|em|strong|code|mark|span)(?: [^<>]*+)?>", ""),
        (r"<sub>(?<=[A-Za-z)]<sub>)(\d++)</sub>(?!\d)", r"\1"),
        (r"(?i)</?(?:p|li|ul|ol|div|br|h[1-6]) ?/?>", " "),
    ],
    "{": [(r"\{,\}", ","), (r"\\[dt]?frac\{(-?\d++)\}\{(\d++)\}", r"\1/\2")],
    "\\": [(r"\\[()\[\],!]", ""), (r"\\([*_`~$%#&.+-])", r"\1")],
    "]": [(_LINK.pattern, r"\1")],
}
_INLINE_WRAPPERS = {
    "\\": [r"\\(?:boxed|text|textbf|mathbf|mathrm)\{([^{}]*+)\}"],
    "`": [r"`(?<!``)`*+([^`]++)`++"],
    "~": [r"~~(?<!~~~)([^~]++)~~"],
    "**": [r"\*\*(?<![\d*]\*\*)\*?+(?=\S)([^*]++)(?<=\S)\*{2,3}"],
    "*": [r"\*(?<![A-Za-z\d]\*)(?=\S)([^*]++)(?<=\S)\*(?![A-Za-z\d])"],
    "_": [r"_(?<![A-Za-z\d_]_)_{,2}+(?=\S)([^_]++)(?<=\S)_{1,3}(?![A-Za-z\d_])"],
}
_REPLACEMENT_PATTERNS = [
    (trigger, re.compile(pattern), replacement)
    for trigger, rules in _REPLACEMENTS.items()
    for pattern, replacement in rules
]
_WRAPPER_PATTERNS = [
    (trigger, re.compile(pattern))
    for trigger, patterns in _INLINE_WRAPPERS.items()
    for pattern in patterns
]
_MAX_WRAPPER_DEPTH = 3
# A code fence, or the markers of a heading, a list item or a block quote.
_BLOCK_MARKERS = re.compile(
    r"(?m)^[ \t]*+(?:(?:```+|~~~+)[\w+-]*+[ \t\r]*+$"
    r"|(?:(?:#{1,6}|[-+*•]|>(?![ >]{0,20}+(?:[\d)\]}]|\.?$)))[ \t]++(?=\S))++)"
)
_MARKUP_CHARACTER = re.compile(r"[<{\\\]`~*_]")
_get_wrapped_text = itemgetter(1)


def strip_markup(text: str) -> str:
    """Return `text` without Markdown, HTML and LaTeX formatting. Links keep their text.

    HTML entities and, in JSON, escapes are decoded. Quotes, dashes and digits become ASCII.
    """
    if "\\" in text and text.startswith(("{", "[", "```json")):
        text = _JSON_ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)
    if "&" in text:
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    if "\n" in text or not text[:1].isalnum():
        text = _BLOCK_MARKERS.sub("", text)
    if _MARKUP_CHARACTER.search(text):
        text = _strip_inline_markup(text)
    # This comes last, since "- 5" written with a minus sign is not a list item.
    return normalize_characters(text)


def _strip_inline_markup(text: str) -> str:
    """Remove tags, escapes and link targets from `text`, and unwrap emphasis, code and LaTeX."""
    for trigger, pattern, replacement in _REPLACEMENT_PATTERNS:
        if trigger in text:
            text = pattern.sub(replacement, text)
    for _ in range(_MAX_WRAPPER_DEPTH):
        previous_text = text
        for trigger, pattern in _WRAPPER_PATTERNS:
            if trigger in text:
                text = pattern.sub(_get_wrapped_text, text)
        if text == previous_text or not _MARKUP_CHARACTER.search(text):
            break
    return text


@lru_cache(maxsize=1024)
def normalize_rich_text(text: str, keep_case: bool = False) -> str:
    """Return `text` without markup, with single spaces, and in lower case unless `keep_case`."""
    return normalize_text(strip_markup(text), keep_case)


def find_link_urls(text: str) -> list[str]:
    """Return the URL of each Markdown link or image in `text`."""
    return [url for _, url in _LINK.findall(text)]
