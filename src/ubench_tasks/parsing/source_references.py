"""Parses the text inside a citation marker into the sources to which it refers."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

SOURCE_KEYWORD = (
    r"(?i:sources?|src|doc(?:ument)?s?|ref(?:erence)?s?|cit(?:e|ations?)|passages?|chunks?"
    r"|context|snippets?|search results?|quellen?|fuentes?|font[ei]s?|bron(?:nen)?|источники?"
    r"|来源|來源|出典|출처)"
)
"""A regular expression for the words that introduce a source's number or name."""
NAMING_KEYWORD = rf"(?!(?i:context|snippet|passage)){SOURCE_KEYWORD}"
"""Those of the words that can introduce a name: "Context: ..." cites nothing."""
NUMBER_LIST = r"\d{1,3}+(?:(?: ?[,;&\u2013\u2014-] ?|,? and )\^?\d{1,3}+)*+"
"""A regular expression for numbers and ranges, such as "1, 3-5"."""
LOCATOR = (
    r"(?i:\b(?:pp?|pages?|sec|sections?|ch|chapter|para|paragraph|lines?)\b\.?[ =]?|§ ?)"
    r"\d[\d.\u2013-]*+"
)
"""A regular expression for a position within a source, such as "p. 3"."""
YEAR = r"(?:1[5-9]|20)\d\d[a-z]?"

_MAX_EXPANDED_RANGE = 20
"""Of a longer range, only the first and the last number are listed."""
_NUMBER_OR_RANGE = re.compile(r"(\d+)(?: ?[\u2013\u2014-] ?(\d+))?")
_LOCATOR = re.compile(LOCATOR)
_LINK_OR_URL = re.compile(r"\[[^\[\]]*+\]\([^()\s]*+\)?|(?:https?://|www\.)\S+")
_NUMBERED_SOURCE = re.compile(rf"(?:{SOURCE_KEYWORD}[ _#-]{{0,2}})?\^?({NUMBER_LIST})")
_NAME_SEPARATOR = re.compile(r"[,;|\[\]()]| and | [\u2013\u2014-] ")
_NO_SOURCE = re.compile(
    r"(?i)(?:none|n/?a|unknown|not |no |unavailable|needed|(?:i|my|we) "
    r"|(?:general|common|own) knowledge)"
    r"(?<!\w(?=\w))"
)
_TITLE_OR_FILE_NAME = re.compile(r"[^\Wa-z_]|\w\.\w")
_LANGUAGE_NAME = re.compile(
    r"Arabic|Chinese|Dutch|English|French|German|Hindi|Italian|Japanese|Korean|Polish|Portuguese"
    r"|Russian|Spanish|Swedish|Turkish|Ukrainian|Vietnamese"
)
"""After "Source:", the common languages name a translation's input, not a document."""
_AUTHOR_OR_YEAR = re.compile(r"[^\W\d_a-z](?:[^\W\d_]|['-])+|\d{4}")


class SourceReference(NamedTuple):
    """One source that a citation refers to, by its number or by terms such as its name."""

    number: int | None = None
    terms: tuple[str, ...] = ()
    """A name or an id, or the authors and the year. The source has all of them."""
    is_zero_based: bool = False
    """Whether `number` counts the sources from 0."""

    def __str__(self) -> str:
        """Return the reference for a message: "[7]", or "Smith 2020"."""
        return " ".join(self.terms) or f"[{self.number}]"


class CitationMarker(NamedTuple):
    """The span of one marker in a text, and the sources to which it refers."""

    start: int
    end: int
    references: Sequence[SourceReference]
    """Empty for markup that only delimits the cited text, such as `[cite_start]`."""
    is_ambiguous: bool = False
    """Whether the span could also be something else, such as an index or a product's name."""


def is_description(references: Sequence[SourceReference]) -> bool:
    """Return whether `references` are all languages or lowercase words, as "training data" is."""
    return all(reference.terms and not _is_title(reference.terms[0]) for reference in references)


def _is_title(name: str) -> bool:
    """Return whether `name` is written like a title or a file name, and is not a language."""
    return bool(_TITLE_OR_FILE_NAME.search(name)) and not _LANGUAGE_NAME.fullmatch(name)


def parse_numbers(text: str) -> list[int]:
    """Return the numbers in `text`, with ranges expanded: "1, 3-5" gives 1, 3, 4 and 5."""
    numbers: list[int] = []
    for first_text, last_text in _NUMBER_OR_RANGE.findall(text):
        first_number = int(first_text)
        last_number = int(last_text or first_text)
        if 0 <= last_number - first_number <= _MAX_EXPANDED_RANGE:
            numbers += range(first_number, last_number + 1)
        else:
            numbers += [first_number, last_number]
    return numbers


@lru_cache(maxsize=1024)
def parse_numbered_sources(text: str) -> Sequence[SourceReference]:
    """Return a reference for each number in `text`, apart from locators such as "p. 3"."""
    return tuple(map(SourceReference, parse_numbers(_LOCATOR.sub("", text))))


def parse_zero_based_sources(text: str) -> list[SourceReference]:
    """Return a reference for each number in `text`, which counts the sources from 0."""
    return [SourceReference(number, is_zero_based=True) for number in parse_numbers(text)]


@lru_cache(maxsize=1024)
def parse_named_sources(text: str) -> Sequence[SourceReference]:
    """Return a reference for each name or number in the list `text`, as in "faq.md, p. 3; doc 2".

    Links, URLs and locators are omitted. There are none in a text such as "none" or "unknown".
    """
    if _NO_SOURCE.match(text.lstrip(" *_")):
        return ()
    references: list[SourceReference] = []
    for segment in _NAME_SEPARATOR.split(_LOCATOR.sub("", _LINK_OR_URL.sub("", text))):
        name = segment.strip(" \t\r*_`\"'.:#")
        if number_match := _NUMBERED_SOURCE.fullmatch(name):
            references += parse_numbered_sources(number_match[1])
        elif any(map(str.isalnum, name)):
            references.append(SourceReference(terms=(name.removeprefix("the "),)))
    return tuple(references)


def parse_authored_sources(text: str) -> list[SourceReference]:
    """Return the authors and year of each work in `text`, as in "Lee & Kim, 2019; Roy 2020"."""
    return [
        SourceReference(terms=tuple(_AUTHOR_OR_YEAR.findall(work_text)))
        for work_text in _LOCATOR.sub("", text).split(";")
    ]
