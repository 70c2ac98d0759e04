"""Finds the phrases with which a reply takes back an answer, such as "no, wait"."""

import re
from typing import NamedTuple

from ubench_tasks.parsing.extraction.markers import iter_occurrences

# One of these substrings starts every match of `_CORRECTION`.
_KEYWORDS = (
    *("wait", "actually", "second thought", "correction", "edit:", "i mean", "scratch that"),
    *("sorry", "oops", "i was wrong", "my mistake", "just kidding", "i cannot ", "no,", "hmm"),
    *("that is ", "that's ", "this is ", "this does"),
)
_CORRECTION = re.compile(
    r"(?:(?<=[^\w\s])|(?<=[^\w\s] )|(?<=\n)|(?<=\bbut )|(?<=\bno )|(?<=\bo[rhn] ))"
    r"(?:(?P<retraction>(?:wait|hmm+)\W++no\b|(?:(?<=no )|(?<=no, ))wait\b|scratch that"
    r"|just kidding|oops|i was wrong|my mistake|(?:correction|edit):|second thoughts?"
    r"|i cannot (?:provide an )?answer)"
    r"|(?P<objection>th(?:at|is)(?: is|'s| does) "
    r"(?:wrong|incorrect|not (?:right|correct|it|apply|the (?:right|correct)))\b)"
    r"|(?:wait|hmm+)(?=[,.!:]| -)|(?:(?<!, )|(?<=no, ))actually\b|i meant?\b|sorry(?=,)"
    r"|(?<=[.!]\s)no(?=,))"
)
_PADDING = re.compile(r"(?:[\s,.:;!-]++|(?:no|wait|actually|sorry)[,.!]\s(?=\s*\S))*+")
_VERIFICATION = re.compile(r"let(?: me|'s| us)\b")
_TWO_SENTENCE_ENDS = re.compile(r"(?:[^.!?\n]*+[.!?\n][\W_]*+){2}")


class Correction(NamedTuple):
    """A phrase that can take back an earlier answer."""

    end: int
    """The index at which a replacement for the answer would start."""
    is_retraction: bool
    """Whether it voids the answer, as "scratch that" does. "Actually" can also add a remark."""


def find_corrections(lowercase_text: str, answer_index: int) -> list[Correction]:
    """Return the corrections of the answer at `answer_index` of `lowercase_text`, last first.

    An objection such as "that is wrong" refers to the answer only directly after its sentence.
    """
    remainder = lowercase_text[answer_index:]
    if " " not in remainder:
        return []
    indices = [
        answer_index + index
        for keyword in _KEYWORDS
        if keyword in remainder
        for index in iter_occurrences(remainder, keyword)
    ]
    corrections = []
    for index in sorted(indices, reverse=True):
        phrase = _CORRECTION.match(lowercase_text, index)
        if phrase is None:
            continue
        if phrase["objection"] and _TWO_SENTENCE_ENDS.match(lowercase_text, answer_index, index):
            continue
        padding = _PADDING.match(lowercase_text, phrase.end())
        end = padding.end() if padding else phrase.end()
        if phrase.lastgroup or not _VERIFICATION.match(lowercase_text, end):
            corrections.append(Correction(end, is_retraction=bool(phrase.lastgroup)))
    return corrections
