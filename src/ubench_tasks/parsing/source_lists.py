"""Reads the sources that are listed after "Sources:" or under a heading such as "References"."""

import re
from collections.abc import Sequence

from ubench_tasks.parsing.source_references import (
    NAMING_KEYWORD,
    NUMBER_LIST,
    CitationMarker,
    SourceReference,
    is_description,
    parse_named_sources,
    parse_numbered_sources,
)

_LIST_ITEM = re.compile(r"\s*\n[ \t]*+(?:[-*•]|\d{1,3}[.)]) ([^\n]{1,300})")
_SOURCE_HEADING = re.compile(
    r"[\n.!?\u3002](?:(?<=\n)[ #>*_-]*+|(?<=[.!?]) [*_]*+|(?<=\u3002))"
    rf"(?P<keyword>(?!(?i:doc|ref(?:erence)?\b)){NAMING_KEYWORD})[*_ ]{{0,3}}\Z"
)
"""Precedes the colon. "Documents:" and "Reference: 12345" introduce no sources."""
_NEXT_HEADING = re.compile(rf"(?:# {NAMING_KEYWORD}|{NAMING_KEYWORD}[*_ ]{{0,3}}:)[*_ \r]*+\Z")
"""Ends a list. Otherwise each of many nested headings would read all later items again."""
_SENTENCE_END = re.compile(r"\n|(?<=\w\w)[.!?] (?=[A-Z])|\u3002")
_MAX_SOURCE_LINE_LENGTH = 300
_MAX_HEADING_LENGTH = 20


def read_source_line(match: re.Match[str]) -> CitationMarker | None:
    """Return the marker for a line or sentence such as "Sources: …", with the list below it.

    `match` starts at the colon. Return None unless a word such as "Sources" precedes it.
    """
    text, colon_index = match.string, match.start()
    if colon_index > _MAX_HEADING_LENGTH:
        preceding_text = text[colon_index - _MAX_HEADING_LENGTH : colon_index]
    else:  # The start of the text is the start of a line.
        preceding_text = f"\n{text[:colon_index]}"
    heading = _SOURCE_HEADING.search(preceding_text)
    if not heading:
        return None
    heading_length = len(preceding_text) - heading.start("keyword")
    return _read_source_list(text, colon_index - heading_length, match.end())


def read_source_section(match: re.Match[str]) -> CitationMarker:
    """Return the marker for the Markdown heading `match`, such as "# Sources", and its list."""
    return _read_source_list(match.string, *match.span("keyword"))


def _read_source_list(text: str, start: int, heading_end: int) -> CitationMarker:
    """Return the marker for the heading `text[start:heading_end]` and the sources after it."""
    following_text = text[heading_end : heading_end + _MAX_SOURCE_LINE_LENGTH]
    source_texts = _SENTENCE_END.split(following_text, maxsplit=1)[:1]
    end = heading_end + len(source_texts[0])
    if not source_texts[0].strip(" \r*_"):
        while list_item := _LIST_ITEM.match(text, end):
            if _NEXT_HEADING.search(list_item[1]):
                break
            source_texts.append(list_item[1])
            end = list_item.end()
    references = [
        reference for line in source_texts for reference in _parse_source_line(line.strip(" *_"))
    ]
    return CitationMarker(start, end, references, is_description(references))


def _parse_source_line(line: str) -> Sequence[SourceReference]:
    """Return the sources in one `line` of a list. After a label such as "[1]", it is a title."""
    if label_match := re.match(rf"(?:\[{NUMBER_LIST}\][ ,]*+)++", line):
        return parse_numbered_sources(label_match[0])
    return parse_named_sources(line)
