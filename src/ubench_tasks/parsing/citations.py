"""Finds and removes citation markers, in the styles that assistants write.

Pass the text with its markup, which shows what is code and what is a link. Every pattern is bounded
or stops at the next delimiter of its kind, so it runs in linear time.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from operator import attrgetter

from ubench_tasks.parsing.bracketed_numbers import classify_brackets
from ubench_tasks.parsing.source_lists import read_source_line, read_source_section
from ubench_tasks.parsing.source_references import (
    LOCATOR,
    NAMING_KEYWORD,
    NUMBER_LIST,
    SOURCE_KEYWORD,
    YEAR,
    CitationMarker,
    SourceReference,
    is_description,
    parse_authored_sources,
    parse_named_sources,
    parse_numbered_sources,
    parse_zero_based_sources,
)

_ASCII_BY_WIDE_CHARACTER = dict(
    zip("\u3010\u3011\uff3b\uff3d\uff08\uff09\uff1a\uff0c\u00a0\u202f", "[][]():,  ", strict=True)
)
_TAG_OR_HEADING = re.compile(r"<|# |:(?<![\d)]:)")
"""In ASCII text, precedes each marker's number that is not within brackets or parentheses."""
_CODE = re.compile(r"`(?<!``)`*+[^`]++`++")
_MARKER_START = re.compile(r"[\[(<:]")
_LINK_TARGET = r"(?:\([^()\s]{1,500}+\))?"
_OPTIONAL_LOCATOR = rf"(?:[,:]? ?{LOCATOR})?"
_NUMBER_BRACKETS = rf"\[\[? ?{NUMBER_LIST}{_OPTIONAL_LOCATOR} ?\\?\]\]?{_LINK_TARGET}"
_LABEL = (
    rf"(?:{SOURCE_KEYWORD}(?:[ _]?(?i:id))?|(?i:web|id|file|page|attached_file)(?=:)|(?<=\[)[SD])"
)
_LABELLED_NUMBERS = rf"{_LABEL}[ _.:#-]{{0,3}}{NUMBER_LIST}{_OPTIONAL_LOCATOR}"
_FILE_NAME = r"[\w./-]{1,80}\.(?:pdf|docx?|txt|md|html?|pptx?|xlsx?|csv)(?:#page=\d+)?"
_SUPERSCRIPT_DIGITS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_PLAIN_BY_SUPERSCRIPT = str.maketrans(f"{_SUPERSCRIPT_DIGITS}⁻˒", "0123456789-,")
_SUPERSCRIPT_CONTEXT_LENGTH = 16
_LETTER = rf"[^\W\d_{_SUPERSCRIPT_DIGITS}]"
_CITED_TEXT_END = re.compile(
    rf"(?:{_LETTER}{{4}}|[.,;:!?\"\u201d\u3002%\[⁽]|{_LETTER}{{3}}[)*]+) ?\Z"
)
_UNIT_OR_FUNCTION = re.compile(
    r"(?i)(?:met(?:er|re)s?|inch(?:es)?|feet|foot|miles?|yards?|units?|seconds?|radius|side|length"
    r"|sigma|(?:sin|cos|tan)h)\Z"
)
_SURNAME = (
    r"(?!(?:Jan|Febr)uary|(?:March|April|May|June|July|August|Spring|Summer|Fall|Autumn|Winter"
    r"|Jan|Feb|Mar|Apr|Jul|Aug|Sept?|Oct|Nov|Dec|Since|In|From|Until|FY|Fiscal|Updated|Born"
    r"|Founded|Est)\b|(?:Septem|Octo|Novem|Decem)ber)"
    r"[A-ZÀ-Þ][^\W\d_]{1,30}+(?:['-][^\W\d_]{1,30}+)?"
)
_SCHOLARLY_NOTATION = re.compile(rf"et al| & |\d[a-z]\b|{LOCATOR}")
"""Distinguishes a cited work from a place or an event with a year, such as "(Paris, 2024)"."""
_REFERENCE_CODE_STARTS = ("(ref", "(Ref", "(REF")
"""Start a booking's or an order's code as often as a citation."""
_AUTHORS = rf"{_SURNAME}(?:(?:,? (?:and|&) |,? ){_SURNAME}){{0,5}}(?: et al\.?)?"
_WORK = rf"{_AUTHORS},? ?{YEAR}{_OPTIONAL_LOCATOR}"
_WORK_LIST = (
    r"(?=[A-ZÀ-Þsec][^()\[\]\d]{2,150}+\d{4})(?:see |e\.g\., |cf\. )?"
    rf"(?P<sources>{_WORK}(?:; {_WORK}){{0,9}})"
)
_NARRATIVE_AUTHORS = (
    rf"(?P<introduction>(?i:according to|see|per|by) )?\b(?P<authors>{_SURNAME}"
    rf"(?: (?:and|&) {_SURNAME})?(?P<et_al> et al\.?)?) \Z"
)
_MAX_AUTHORS_LENGTH = 60
_REPORTING_VERB = re.compile(
    r",? (?:also )?(?:f(?:ou|i)nd|show|report|argue|note|state|suggest|observe|conclude|propose"
    r"|demonstrate|describe|claim|wr[io]te|sa(?:y|id))"
)

type _MarkerReader = Callable[[re.Match[str]], CitationMarker | None]


def _build_reader(parse_sources: Callable[[str], Sequence[SourceReference]]) -> _MarkerReader:
    """Return a reader that passes the group `sources` of a match, or "", to `parse_sources`."""

    def read_marker(match: re.Match[str]) -> CitationMarker:
        """Return the marker that spans all of `match`."""
        references = parse_sources(match["sources"] or "")
        is_ambiguous = match[0].startswith(_REFERENCE_CODE_STARTS) or (
            match[0].startswith("(") and is_description(references)
        )
        return CitationMarker(*match.span(), references, is_ambiguous)

    return read_marker


def _read_number_brackets(match: re.Match[str]) -> CitationMarker | None:
    """Return the marker for `match`, such as "[1][2]", or None for an index, interval or list."""
    if "(" in match[0]:  # A link is never a value.
        brackets_text = re.sub(_LINK_TARGET, "", match[0])
        return CitationMarker(*match.span(), parse_numbered_sources(brackets_text))
    references = parse_numbered_sources(match[0])
    numbers = [reference.number or 0 for reference in references]
    reading = classify_brackets(match.string, *match.span(), numbers)
    if reading == "value":
        return None
    return CitationMarker(*match.span(), references, reading == "ambiguous")


def _read_file_search_marker(match: re.Match[str]) -> CitationMarker:
    """Return the marker for OpenAI's "[4:0†faq.md]": by its file name, or else by its number."""
    if not re.fullmatch(r"source|L\d+(?:-L\d+)?|", match["name"]):
        references = [SourceReference(terms=(match["name"],))]
    else:
        references = [SourceReference(int(match["index"]), is_zero_based=bool(match["message"]))]
    return CitationMarker(*match.span(), references)


def _parse_source_ids(text: str) -> list[SourceReference]:
    """Return a reference for each id in `text`, the inside of a marker of OpenAI's web search."""
    source_ids = re.findall(r"turn\d+[a-z]+\d+", text) or text.split("\ue202")[:1]
    return [SourceReference(terms=(source_id,)) for source_id in source_ids]


def _parse_cohere_sources(text: str) -> list[SourceReference]:
    """Return the documents in Cohere's "0,2", or in "0:[1,2]", which starts with a call's index."""
    return parse_zero_based_sources(re.sub(r"\d{1,3}:", "", text))


def _read_superscript(match: re.Match[str]) -> CitationMarker | None:
    """Return the marker for the superscript digits of `match`, or None for a power such as m²."""
    start, end = match.span()
    preceding_text = match.string[max(start - _SUPERSCRIPT_CONTEXT_LENGTH, 0) : start]
    digit_text = match["sources"].translate(_PLAIN_BY_SUPERSCRIPT)
    is_isotope = preceding_text.endswith(" ") and match.string[end : end + 1].isalpha()
    is_first_power = digit_text == "1" and preceding_text[-1:].isalnum()  # Nobody writes x¹.
    if is_isotope or not (is_first_power or _CITED_TEXT_END.search(preceding_text)):
        return None
    if digit_text in ("2", "3") and _UNIT_OR_FUNCTION.search(preceding_text):
        return None
    return CitationMarker(start, end, parse_numbered_sources(digit_text))


def _read_author_year(match: re.Match[str]) -> CitationMarker:
    """Return the marker for "(Smith et al., 2020)". A name and a year alone are ambiguous."""
    is_ambiguous = not _SCHOLARLY_NOTATION.search(match[0])
    return CitationMarker(*match.span(), parse_authored_sources(match["sources"]), is_ambiguous)


def _read_file_mention(match: re.Match[str]) -> CitationMarker:
    """Return the marker for "(faq.md, p. 2)". Without a locator, it is ambiguous."""
    is_ambiguous = not _SCHOLARLY_NOTATION.search(match.string, match.end("sources"), match.end())
    return CitationMarker(*match.span(), parse_named_sources(match["sources"]), is_ambiguous)


def _read_narrative_year(match: re.Match[str]) -> CitationMarker | None:
    """Return the marker for the year in "Smith (2020) found", or None as in "Titanic (1997)"."""
    start, end = match.span()
    window_start = max(start - _MAX_AUTHORS_LENGTH, 0)
    authors = _compile_pattern(_NARRATIVE_AUTHORS).search(match.string, window_start, start)
    if not authors:
        return None
    if not (
        authors["introduction"] or authors["et_al"] or _REPORTING_VERB.match(match.string, end)
    ):
        return None
    return CitationMarker(start, end, parse_authored_sources(f"{authors['authors']} {match[0]}"))


_read_numbers = _build_reader(parse_numbered_sources)
_read_names = _build_reader(parse_named_sources)

# Each style has a substring that it requires, if possible one character, which is found fastest.
# Where markers overlap, the first to start counts.
_STYLES: list[tuple[str, str, _MarkerReader]] = [
    # [1], [1, 3-5], [1][2], [[1]](URL), and Bedrock's %[1]%
    ("%", rf"%\[(?P<sources>{NUMBER_LIST})\]%", _read_numbers),
    ("[", rf"{_NUMBER_BRACKETS}(?:\\?{_NUMBER_BRACKETS})*+", _read_number_brackets),
    # Markdown's footnotes [^1] and [^note], and Copilot's [^1^]
    ("^", r"\[\^(?P<sources>\d{1,3}|[A-Za-z]{2}[\w-]{0,40})\^?\]", _read_names),
    # Azure's [doc1], Gemini's [cite: 1, 2], Perplexity's [web:1], (Source 2, p. 3)
    *(
        (
            opening,
            rf"\{opening}(?:see )?(?P<sources>{_LABELLED_NUMBERS}"
            rf"(?:(?:[,;] ?| and ){_LABELLED_NUMBERS})*+)\{closing}{_LINK_TARGET}",
            _read_numbers,
        )
        for opening, closing in ("[]", "()")
    ),
    ("_", r"\[cite_(?:start|end)\](?P<sources>)", _read_numbers),
    # (Source: faq.md), [Source: FAQ, p. 3], [faq.md]
    (
        "(",
        rf"\({NAMING_KEYWORD} ?: ?(?P<sources>(?:[^()\n]|\([^()\n]*+\)){{1,300}}+)\)",
        _read_names,
    ),
    ("[", rf"\[{NAMING_KEYWORD} ?: ?(?P<sources>[^\[\]\n]{{1,300}}+)\]", _read_names),
    ("[", rf"\[(?P<sources>{_FILE_NAME}){_OPTIONAL_LOCATOR}\](?!\(http)", _read_names),
    (
        "(",
        rf"\((?<!\]\()(?:see )?(?P<sources>{_FILE_NAME}){_OPTIONAL_LOCATOR}\)",
        _read_file_mention,
    ),
    # OpenAI's file search and web search. The latter's delimiters are private-use characters.
    (
        "†",
        r"\[(?P<message>\d{1,4}:)?(?P<index>\d{1,4})†(?P<name>[^\[\]\n†]{0,200}+)"
        r"(?:†[^\[\]\n]*+)?\]",
        _read_file_search_marker,
    ),
    (
        "\ue200",
        "\ue200(?:file)?cite\ue202(?P<sources>[^\ue200\ue201]{1,500}+)\ue201",
        _build_reader(_parse_source_ids),
    ),
    (
        "cite",
        r"(?:file)?cite(?P<sources>(?:turn\d{1,3}[a-z]{1,12}\d{1,3})++)",
        _build_reader(_parse_source_ids),
    ),
    (
        "cite",
        r"(?::contentReference)?\[oaicite:(?P<sources>\d{1,3})\](?:\{index=\d+\})?",
        _build_reader(parse_zero_based_sources),
    ),
    # Cohere's <co: 0>…</co: 0> and <co>…</co: 0:[1]>, and Bedrock's <source>1</source>
    (
        "<",
        r"</?co(?:: ?(?P<sources>(?:\d{1,3}+[,:\[\] ]{1,4}){0,30}\d{0,3}))?>",
        _build_reader(_parse_cohere_sources),
    ),
    ("<", r"<source>(?P<sources>[^<>]{1,300}+)</source>", _read_names),
    # Claude's <cite index="0-2">, with the index of a document and of its sentence
    (
        "<",
        r"<cite index=\"(?P<sources>\d{1,3})[\d:,-]*+\">",
        _build_reader(parse_zero_based_sources),
    ),
    # Superscripts
    ("<", rf"<sup>\[?(?P<sources>{NUMBER_LIST})\]?</sup>", _read_superscript),
    (
        "",
        rf"(?P<sources>[{_SUPERSCRIPT_DIGITS}]{{1,3}}+(?:[,˒⁻][{_SUPERSCRIPT_DIGITS}]{{1,3}}+)*+)",
        _read_superscript,
    ),
    # (Smith et al., 2020; Lee & Kim, 2019), and Smith (2020)
    ("(", rf"\({_WORK_LIST}\)", _read_author_year),
    ("[", rf"\[{_WORK_LIST}\]", _read_author_year),
    ("(", rf"\({YEAR}{_OPTIONAL_LOCATOR}\)", _read_narrative_year),
    # "Sources: …" as a line or a sentence
    (":", r":(?<![\d)]:)(?!//)", read_source_line),
    # The same list under a Markdown heading
    ("#", rf"# (?P<keyword>{NAMING_KEYWORD})(?= *\r?\n)", read_source_section),
]
_TRIGGERS = {trigger for trigger, _, _ in _STYLES if trigger}


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile `pattern` on its first use, so that importing this module stays fast."""
    return re.compile(pattern)


def _select_styles(text: str) -> Sequence[tuple[re.Pattern[str], _MarkerReader]]:
    """Return the pattern and the reader of each style whose trigger is in `text`."""
    triggers = tuple(filter(text.__contains__, _TRIGGERS))
    return _compile_styles(triggers, text.isascii())


@lru_cache(maxsize=256)
def _compile_styles(
    triggers: tuple[str, ...], is_ascii: bool
) -> Sequence[tuple[re.Pattern[str], _MarkerReader]]:
    """Return the styles that have one of `triggers`, and unless `is_ascii`, those without one."""
    return [
        (_compile_pattern(pattern), read_marker)
        for trigger, pattern, read_marker in _STYLES
        if trigger in triggers or not (trigger or is_ascii)
    ]


def iter_citation_markers(text: str) -> Iterator[CitationMarker]:
    """Yield the citation markers of `text` outside code, style by style. They may overlap."""
    if not text.isascii():
        for wide_character, ascii_character in _ASCII_BY_WIDE_CHARACTER.items():
            text = text.replace(wide_character, ascii_character)
    if "`" in text:
        text = _CODE.sub(_mask_code, text)
    for pattern, read_marker in _select_styles(text):
        for match in pattern.finditer(text):
            if marker := read_marker(match):
                yield marker


def _mask_code(code_match: re.Match[str]) -> str:
    """Return the code span `code_match` at the same length, without what could start a marker."""
    return _MARKER_START.sub(" ", code_match[0])


def find_citation_markers(text: str) -> list[CitationMarker]:
    """Return the citation markers of `text` in order, without those inside another marker."""
    markers: list[CitationMarker] = []
    for marker in sorted(iter_citation_markers(text), key=attrgetter("start")):
        if not markers or marker.start >= markers[-1].end:
            markers.append(marker)
    return markers


def may_be_in_marker(text: str, substring: str) -> bool:
    """Return False only if no citation marker of `text` has `substring`, without parsing any."""
    if not text.isascii() or text.count(substring) != 1:
        return True
    preceding_text = text[: text.index(substring)]
    return (
        preceding_text.rfind("[") > preceding_text.rfind("]")
        or preceding_text.rfind("(") > preceding_text.rfind(")")
        or _TAG_OR_HEADING.search(preceding_text) is not None
    )


def remove_citation_markers(text: str) -> str:
    """Return `text` without its citation markers, including the ambiguous ones.

    "It takes 5 days [2]." gives "It takes 5 days.". Call this before `strip_markup`, which turns
    the link "[2](URL)" into "2".
    """
    segments = []
    index = 0
    for marker in find_citation_markers(text):
        segment = text[index : marker.start].removesuffix("\\")
        index = marker.end
        if not text[index : index + 1].isalnum():
            segment = segment.removesuffix(" ")
        elif segment[-1:].isalnum() and marker.references:
            segment += " "
        segments.append(segment)
    return "".join([*segments, text[index:]])
