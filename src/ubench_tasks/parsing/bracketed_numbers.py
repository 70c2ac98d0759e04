"""Decides whether numbers in square brackets are a citation, or an index, interval or list."""

import re
import string
from typing import Literal

type BracketReading = Literal["citation", "ambiguous", "value"]
"""How brackets read: as a citation, as an index, interval or list ("value"), or as either."""

_CONTEXT_LENGTH = 48
"""The number of characters before the brackets that are examined."""
_NAME_CHARACTERS = f"{string.ascii_letters}{string.digits}_.$"
_IDENTIFIER = re.compile(
    r"_|^[a-z]{2,}[A-Z]|[A-Za-z]\.[a-z]|^\$[a-z]|^[a-z]+\d|^[a-z]\Z"
    r"|^(?:arr|array|arg[sv]|buf|dp|df|lst|matrix|nums|str|vec|vector|[xy]s)\Z"
)
_COLLECTION_NOUN = re.compile(
    r"items|data|list|values|results?|rows?|columns?|numbers|elements|parts|lines|words|names"
    r"|users|scores|match|shape|tokens|keys|fields|[A-Z]"
)
"""Words that are as common as the names of variables as they are in prose."""
_PROGRAMMING_TERM = re.compile(
    r"(?i)\b(?:(?:index(?:es|ing)?|indices|elements?|array|variable|python|javascript|evaluates?)\b"
    r"[^.!?\n]*|(?:use|print|try|write|access) \w+|\(\w+)\Z|= \w+\Z"
)
_OPERATOR_AFTER = re.compile(r" ?[-+*/!<>]?=| [+*] |\.[a-z_]+[(.\[]|\[[a-z'\"]")
_CLAUSE_END = re.compile(r"[*_\"')]*+(?:[.,;:!?]|[ \t]*+(?:[\r\n|]|\Z)|[^\x00-\x7f])")
_VALUE_OPERATORS = ("=", "\u2208", "\u2192", "\u222a", "\u00d7", "[", "->", "\\in")
_VALUE_NOUNS = {"interval", "range", "list", "array", "vector", "matrix", "domain", "shape"}
_VALUE_NOUNS |= {"tuple", "index", "indices", "output", "answer", "number", "option"}
_COPULAS = {"is", "are", "be", "equals", "becomes", "gives", "returns", "yields", "prints", "get"}
_PREPOSITIONS = {"in", "on", "over", "to", "into", "of", "within", "between", "from", "for", "like"}
_INPUT_VERBS = {"press", "dial", "click", "tap", "select", "choose", "enter", "type"}
"""Precede a key or a menu item, as in "press [1]". Most are also nouns."""
_REPORTING_WORD = re.compile(
    r"as|according|based|refer|shown|found|(?:describ|stat|mention|not|report|discuss|explain|outlin"
    r"|specifi|document|detail|cit|indicat)ed"
)
"""Precedes a preposition that introduces a source, as in "stated in [1, 2]"."""


def classify_brackets(text: str, start: int, end: int, numbers: list[int]) -> BracketReading:
    """Return how `text[start:end]`, one or more adjacent brackets that list `numbers`, reads.

    "30 days[1]." is a citation. "items[1] = 2" and "lies in [1, 10]" are values.
    """
    preceding_text = text[max(start - _CONTEXT_LENGTH, 0) : start]
    if _OPERATOR_AFTER.match(text, end):
        return "value"
    attached_name = preceding_text.removeprefix(preceding_text.rstrip(_NAME_CHARACTERS))
    if attached_name[-1:].isalnum():
        if 0 in numbers or _IDENTIFIER.search(attached_name):
            return "value"
        is_at_clause_end = bool(_CLAUSE_END.match(text, end))
        return _classify_attached_brackets(preceding_text, attached_name, is_at_clause_end)
    if preceding_text.endswith(("_", "]")) and 0 in numbers:
        return "value"
    is_list = len(numbers) > 1 and text.count("[", start, end) == 1
    return _classify_separate_brackets(preceding_text, numbers, is_list)


def _classify_attached_brackets(
    preceding_text: str, word: str, is_at_clause_end: bool
) -> BracketReading:
    """Return how brackets read that follow `word`, the end of `preceding_text`, without a space."""
    has_programming_term = _PROGRAMMING_TERM.search(preceding_text)
    if _COLLECTION_NOUN.fullmatch(word):
        return "ambiguous" if is_at_clause_end and not has_programming_term else "value"
    if has_programming_term:
        return "ambiguous" if is_at_clause_end else "value"
    return "citation" if is_at_clause_end else "ambiguous"


def _classify_separate_brackets(
    preceding_text: str, numbers: list[int], is_list: bool
) -> BracketReading:
    """Return how brackets with `numbers` read after `preceding_text`, which ends in no word.

    `is_list` says that one pair of brackets has several numbers, as an interval does.
    """
    operator_text = preceding_text.rstrip(" ")
    if operator_text.endswith(_VALUE_OPERATORS) or (is_list and operator_text.endswith("],")):
        return "value"
    line_text = preceding_text.rpartition("\n")[2]
    previous_word, last_word = ["", "", *line_text.lower().rstrip(" :*-").split()][-2:]
    follows_copula = last_word in _COPULAS
    if previous_word in _VALUE_NOUNS and (follows_copula or last_word == "of"):
        return "value"
    if last_word in _VALUE_NOUNS:  # "the range [1, 5]", but perhaps "on the waiting list [1]"
        return "value" if is_list or ":" in line_text[-4:] else "ambiguous"
    if is_list and (0 in numbers or follows_copula):
        return "value"
    if last_word in _PREPOSITIONS and not _REPORTING_WORD.fullmatch(previous_word):
        return "value" if is_list else "ambiguous"
    if last_word in _INPUT_VERBS:
        return "ambiguous"
    has_repeats = is_list and len(set(numbers)) < len(numbers)
    is_introduced_list = is_list and operator_text.endswith(":")
    if follows_copula or not last_word or has_repeats or is_introduced_list or 0 in numbers:
        return "ambiguous"
    return "citation"
