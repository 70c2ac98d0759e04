"""Finds where a reply marks its answer: "Answer:", "the answer is", a box, tags or bold text.

Keywords are located with `str.rfind`, and patterns run only next to them. A single pattern over the
entire reply would take several times as long as the rest of a case's scoring.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ubench_tasks.parsing.extraction.discourse import (
    find_line_end,
    find_line_start,
    is_hypothetical,
)

MAX_OCCURRENCES = 40
"""How many occurrences of one marker are inspected, from the end of the reply."""
_MAX_SPAN_LENGTH = 1000

_ANSWER_KEYWORDS = ("answer", "antwo", "respuesta", "rispost", "respost", "jawaban", "cevap")
_NON_ASCII_ANSWER_KEYWORDS = (
    *("réponse", "ответ", "відповідь", "odpowiedź", "đáp án", "答案", "答え", "正解", "回答"),
    *("정답", "답변", "उत्तर", "الإجابة", "الجواب", "คำตอบ"),
)
_ADVERB = r"(?:\w+ly|therefore|thus|then|still|indeed|also|most|here|now)"
_COPULA = (
    r"(?:(?:is|(?:would|should|must|will|has to|(?:seems|appears) to) be|remains"
    r"|ist|lautet|es|est|é|è|adalah|to(?=:)|là|هي|هو)(?![\w'])|(?<!不)[是为為]|选|は|[은는]|คือ)"
)
# What follows a keyword: a qualifier such as "to this question", and then a copula or a colon.
_CONNECTOR = re.compile(
    rf"""(?:(?<=antwo)o?r[td]|(?<=[is]post)a|nya)?(?![a-z])
    (?:[ ](?:choice|option|letter|label|correcta|correcte|correta|corretta|finale?))?
    (?:[ ](?:to|for|of|among|from|based[ ]on|that|which|in)[ ][^\n.:]{{1,120}}?
        |[ ]?\([^()\n]{{1,40}}\))??
    [*_"'}}]*+
    (?:,?(?:[ ]{_ADVERB},?){{0,2}}[ ]?(?P<copula>{_COPULA})[*_}}]*+(?:[ ]?:)?
        |[ ]?(?::|=>?|->|→|-(?=[ ]))
        |(?P<heading>(?=[ \r]*+\n)))""",
    re.VERBOSE,
)
_HEADING_LEAD_IN = re.compile(r"[\W\d_]*+(?:(?:the|final|correct|my) )*+")
_SPAN_PADDING = re.compile(r"(?:[*_]++(?=\s)|\s++|\$\$|\\\[|```\w*+(?=\s))*+")
_TAG = re.compile(
    r"<(?P<name>(?:final[_ -]?)?answer|label|category|class|classification|intent|sentiment|choice"
    r"|result|output|solution|verdict|prediction|team|topic)>(?P<value>(?:[^<]|<(?!/?(?P=name)>)){0,1000}+)</(?P=name)>"
)
_BRACE = re.compile(r"[{}]")
_BOLD = re.compile(r"\*\*(?<![\d*]\*\*)(?=\S)([^*\n]{1,300}+)\*\*|<(?:b|strong)>([^<\n]{1,300}+)</")


class MarkedSpan(NamedTuple):
    """The part of a reply that a marker presents as the answer."""

    start: int
    end: int
    is_enclosed: bool = False
    """Whether the marker also delimits the end, as a box does. If not, `end` ends the line."""
    follows_copula: bool = False
    """Whether the marker is a phrase such as "the answer is", which can also start a comment."""
    keyword: str = ""
    """The word that marks the span, if there is one."""


def find_answer_spans(text: str, lowercase_text: str) -> list[MarkedSpan]:
    """Return the spans of `text` that are explicitly marked as the answer, from last to first.

    The markers are the word "answer" in several languages, `\\boxed{}`, tags and `####`.
    `lowercase_text` is `text` in lower case, with the same indices.
    """
    keywords: tuple[str, ...] = _ANSWER_KEYWORDS
    if not text.isascii():
        keywords += _NON_ASCII_ANSWER_KEYWORDS
    spans = find_keyword_spans(lowercase_text, keywords)
    if "\\boxed" in text:
        spans += _iter_boxes(text)
    if "</" in text:
        spans += (
            MarkedSpan(*tag.span("value"), is_enclosed=True)
            for tag in _TAG.finditer(lowercase_text)
        )
    if (index := text.rfind("####")) >= 0:
        # Followed by a letter or by more lines, it can also be a Markdown heading.
        span = build_line_span(text, index + len("####"))
        value = text[span.start : span.end].strip()
        if " " not in value or span.end == len(text):
            spans.append(span._replace(follows_copula=True))
    return sorted(spans, reverse=True)


def find_keyword_spans(lowercase_text: str, keywords: Sequence[str]) -> list[MarkedSpan]:
    """Return the spans after "KEYWORD:" or "KEYWORD is" for any of `keywords`, from last to first.

    A hypothetical, such as "if the answer is" or "the wrong answer is", marks nothing.
    """
    spans = []
    for keyword in keywords:
        if keyword not in lowercase_text:
            continue
        for index in iter_occurrences(lowercase_text, keyword):
            connector = _CONNECTOR.match(lowercase_text, index + len(keyword))
            if connector and _is_marker(lowercase_text, index, connector):
                span = build_line_span(lowercase_text, connector.end())
                follows_copula = bool(connector["copula"]) and not connector[0].endswith(":")
                spans.append(MarkedSpan(span.start, span.end, False, follows_copula, keyword))
    return sorted(spans, reverse=True)


def _is_marker(lowercase_text: str, keyword_index: int, connector: re.Match[str]) -> bool:
    """Return whether the keyword at `keyword_index`, followed by `connector`, states an answer."""
    if "a" <= lowercase_text[keyword_index - 1 : keyword_index] <= "z":
        return False
    if connector["heading"] is not None:
        line_start = find_line_start(lowercase_text, keyword_index)
        return bool(_HEADING_LEAD_IN.fullmatch(lowercase_text, line_start, keyword_index))
    return not is_hypothetical(lowercase_text, keyword_index)


def iter_occurrences(text: str, substring: str) -> Iterator[int]:
    """Yield the last `MAX_OCCURRENCES` indices of `substring` in `text`, from last to first."""
    index = len(text)
    for _ in range(MAX_OCCURRENCES):
        index = text.rfind(substring, 0, index)
        if index < 0:
            return
        yield index


def build_line_span(text: str, index: int) -> MarkedSpan:
    """Return the rest of the line at `index` of `text`, or if that is blank, the next line."""
    padding = _SPAN_PADDING.match(text, index)
    start = padding.end() if padding else index
    return MarkedSpan(start, find_line_end(text, start, _MAX_SPAN_LENGTH))


def _iter_boxes(text: str) -> Iterator[MarkedSpan]:
    """Yield the content of each `\\boxed{}` in `text` whose braces are balanced."""
    for index in iter_occurrences(text, "\\boxed{"):
        start = index + len("\\boxed{")
        depth = 1
        for brace in _BRACE.finditer(text, start, start + _MAX_SPAN_LENGTH):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                yield MarkedSpan(start, brace.start(), is_enclosed=True)
                break


def find_bold_spans(text: str) -> list[MarkedSpan]:
    """Return the bold parts of `text` in order, or none if there are too many to mark an answer."""
    if "**" not in text and "</" not in text:
        return []
    spans = [
        MarkedSpan(*bold.span(bold.lastindex or 0), is_enclosed=True)
        for bold in islice(_BOLD.finditer(text), MAX_OCCURRENCES + 1)
    ]
    return spans if len(spans) <= MAX_OCCURRENCES else []
