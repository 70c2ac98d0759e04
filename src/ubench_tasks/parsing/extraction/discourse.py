"""Sentence boundaries, and the words that negate, hedge or conclude a statement.

Every function that looks around an index reads a window of fixed size, so that calling it for each
marker of a reply takes linear time.
"""

import re
from functools import lru_cache

WINDOW_LENGTH = 400
"""The number of characters before or after an index within which a sentence boundary is sought."""

DISJUNCTION = (
    r"(?:(?<![^\W_])(?:and/or|or|nor|versus|vs|o|ou|oder|oppure|или)\b|或|还是|または|또는)"
)
"""A pattern for "or" in several languages."""
NEGATION = (
    r"(?:\b(?:not|never|neither|nor|cannot|nothing|no|without|except|unlike|than|instead of"
    r"|unlikely|unrelated|irrelevant|wrong(?:ly)?|incorrect(?:ly)?|doubt|unable|avoid|misclassified"
    r"|(?:refuse|decline|fail|hard|difficult|impossible|mistake|too \w+)s? to|can only"
    r"|(?:far|different) from|anything but|false that"
    r"|rul\w+ out|eliminat\w+|exclud\w+|nicht|keine?|pas|não|non|не)\b"
    r"|n't\b|不(?=是|属于|选))"
)
"""A pattern for a word that denies what follows it in its clause."""

# A full stop after a single letter, as in "B. Paris" or "e.g.", does not end a sentence.
_SENTENCE_END = re.compile(
    r"[\n.!?](?:(?<=\n)|(?<!\b[A-Za-z]\.)[*_\"')]*+(?:[ \t]++|$|(?=[\u3000-\ud7ff])))"
)
_QUOTATION = re.compile(r'"[^"]*+"')
_LAST_PUNCTUATION = re.compile(r".*[.!?]")
_CLAUSE_START = re.compile(
    r"(?s:.*)(?:[,;:\n]|[.!?]\s|\s-\s"
    r"|\b(?:so|(?<!anything )but|therefore|thus|hence|and(?= the ))\b)"
)
# A view that the reply attributes to others, or to itself at an earlier time.
_ATTRIBUTION = (
    r"(?:(?:some|many|people|others|you|they) (?:\w++ )?(?:say|think|believe|claim|argue)"
    r"|(?:s?he|customer|user|student) (?:says|claims|thinks)|i (?:\w++ )?thought)"
)
_DENIAL = re.compile(
    rf"{NEGATION}|\b{_ATTRIBUTION}\b|\b(?:if|whether|unless|either|suppos\w+|assuming|could|might|may|maybe|perhaps"
    r"|possibly|tempting|although|though|while|whereas|unsure|initially|at first"
    r"|(?:worst|least likely) answer|(?:check|verify) that)\b"
)
_HYPOTHETICAL_LEAD_IN = re.compile(
    rf"\b(?:(?:if|whether|unless|suppose|assum\w++|doubt|unsure|no way|{_ATTRIBUTION}"
    r"|(?:might|may|could) (?!conclude)\w++"
    r"|(?:not|\w++'t|never|cannot|unable) (?:\w++ ){0,2}?"
    r"(?:think|believe|say|sure|certain|mean|conclude|confirm|true(?= that)))"
    r"(?: that)? (?:\w++ ){0,3}"
    r"|(?:wrong|incorrect|previous|earlier|initial|original|first|other|another|alternative"
    r"|tempting|possible|second[ -]best|next[ -]best|secondary|student's|least likely|worst"
    r"|example|sub)[ _-]"
    r"|(?:format|form|with|like|write)[: ]++[\"'`](?:the )?)[*_]*+\Z"
)
_MAX_LEAD_IN_LENGTH = 60
_CONCLUSION = re.compile(
    r"[\W_]*+(?:so|therefore|thus|hence|consequently|overall|altogether|finally|total"
    r"|in (?:conclusion|summary|short|total|all)|(?:this|that) means|donc|por (?:lo )?tanto"
    r"|portanto|quindi|итак|所以|因此)(?![a-z])[,:]?\s*",
    re.IGNORECASE,
)


def convert_to_lowercase(text: str) -> str:
    """Return `text` in lower case, with each character at its original index."""
    return text.replace("İ", "I").lower()  # Only this letter would become two characters.


def find_sentence_end(text: str, index: int) -> int:
    """Return the index just after the sentence of `text` that contains `index`."""
    limit = min(len(text), index + WINDOW_LENGTH)
    boundary = _SENTENCE_END.search(text, index, limit)
    return boundary.end() if boundary else limit


def find_sentence_start(text: str, index: int) -> int:
    """Return the index at which the sentence of `text` that contains `index` starts."""
    start = find_line_start(text, index)
    limit = index
    while punctuation := _LAST_PUNCTUATION.match(text, start, limit):
        limit = punctuation.end() - 1
        boundary = _SENTENCE_END.match(text, limit)
        if boundary and boundary.end() <= index:
            return boundary.end()
    return start


def find_line_start(text: str, index: int) -> int:
    """Return the start of the line of `text` that contains `index`, or else that of the window."""
    limit = max(0, index - WINDOW_LENGTH)
    return max(limit, text.rfind("\n", limit, index) + 1)


def find_line_end(text: str, index: int, max_length: int = WINDOW_LENGTH) -> int:
    """Return the end of the line of `text` that contains `index`, within `max_length`."""
    line_end = text.find("\n", index, index + max_length)
    return line_end if line_end >= 0 else min(len(text), index + max_length)


def is_denied(text: str, index: int) -> bool:
    """Return whether the clause of `text` before `index` negates or hedges what follows."""
    lead_in = _QUOTATION.sub("", text[find_line_start(text, index) : index]).lower()
    clause_start = _CLAUSE_START.match(lead_in)
    return _DENIAL.search(lead_in, clause_start.end() if clause_start else 0) is not None


def is_hypothetical(lowercase_text: str, index: int) -> bool:
    """Return whether words such as "if the" or "the wrong" precede `index` of `lowercase_text`."""
    limit = max(0, index - _MAX_LEAD_IN_LENGTH)
    lead_in_start = max(limit, *(lowercase_text.rfind(mark, limit, index) for mark in "\n.,"))
    return _is_hypothetical_lead_in(lowercase_text[lead_in_start:index])


@lru_cache(maxsize=1024)
def _is_hypothetical_lead_in(lead_in: str) -> bool:
    """Return whether `lead_in` ends like "if the". Most replies share a few, such as "so the"."""
    return _HYPOTHETICAL_LEAD_IN.search(lead_in) is not None


def match_conclusion(text: str, sentence_start: int = 0) -> re.Match[str] | None:
    """Return the match of a word such as "Therefore" at `sentence_start` of `text`, or None."""
    return _CONCLUSION.match(text, sentence_start)
