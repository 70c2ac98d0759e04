"""Classifies the numerals of a sentence: which can be an answer, and which are only context."""

import re
from enum import IntEnum
from functools import lru_cache

from ubench_tasks.parsing.extraction.discourse import DISJUNCTION, convert_to_lowercase
from ubench_tasks.parsing.extraction.quantities import parse_quantity
from ubench_tasks.parsing.extraction.result import Extraction, reject_candidates
from ubench_tasks.parsing.numbers import (
    evaluate_numeral,
    is_continuation,
    is_date_or_time,
    iter_numerals,
)

_CONTEXT_LENGTH = 40
_LAST_WORD_LENGTH = len(" september. ")
_MONTH = (
    r"\b(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)\b\.?"
)
_YEAR = re.compile(r"(?:1[5-9]|20)\d\d")
_DAY = re.compile(r"[0-3]?\d")
_BEFORE_YEAR = re.compile(
    rf"(?:{_MONTH}(?: \d\d?(?:st|nd|rd|th)?)?,?|\b(?:in|as of|end of|for|since|during"
    r"|from|year|fiscal|fy|q[1-4](?: of)?|the|its)|'s|\b(?:19|20)\d\d,? (?:to|and|vs\.?)) \Z"
)
_AFTER_YEAR = re.compile(r"\s*+(?:$|[^\w\s%]|(?![a-z]+s\b)[a-z]|(?:is|was|as)\b)")
_MONTH_BEFORE = re.compile(rf"{_MONTH} \Z")
_MONTH_AFTER = re.compile(rf"(?:st|nd|rd|th)? (?:of )?{_MONTH}")
_NAME_BEFORE = re.compile(
    r"(?:[a-z]{2}-|\b(?:step|page|p\.|table|figure|section|note|item|line|question|error) #?)\Z"
)
_YEAR_RANGE = re.compile(r"(?:19|20)\d\d-(?:19|20)\d\d")
# A value that only puts the answer into perspective.
_REFERENCE_BEFORE = re.compile(r"(?:(?:up|down) from|compared (?:to|with)|confidence:) \Z")
_MAX_REFERENCE_LENGTH = len("compared with ")
_MODIFIER_AFTER = re.compile(r"-[a-z]|(?:st|nd|rd|th)\b| (?:decimal|significant)\b")
_PERCENT_AFTER = re.compile(r" ?(?:%|per ?cent\b)")
_APPROXIMATION = r"(?:(?:about|around|approximately|roughly|exactly|maybe|perhaps|possibly) |[~$])*"
_BOUND_BEFORE = re.compile(
    r"(?:\b(?:not|never|neither|nor|(?:more|less|fewer|greater|higher|lower|larger|smaller) than"
    r"|rather than|instead of|(?:is|be|was|are|were|'s|just|well) (?:over|under|above|below|up to)"
    r"|exceeds?|(?:is|be|'s) at (?:least|most))(?: be| equal| equal to)?|n't(?: be| equal)?"
    r"|(?:not|n't) (?:think|believe|sure)(?: [a-z']++){1,4}"
    r"|^\W*(?:over|under|above|below|up to"
    r"|at least|at most)|(?<![-=])(?<![a-z]{3})[<>]=?|[≤≥≠±]|!=|\\(?:pm|[lg]eq?|neq?)"
    r"|不是|超过|\b(?:nicht|pas|no es|não é|(?:más|menos|mais|plus|moins) de|(?:mehr|weniger) als))"
    rf" ?{_APPROXIMATION}\Z"
)
_BOUND_AFTER = re.compile(
    r"\+(?! ?[\d$(])|(?: [a-z]+)? or (?:more|less|fewer|above|below|higher|lower)\b"
    r"| is (?:wrong|incorrect|too \w+|not (?:correct|right|the answer))"
)
_FUNCTION_BEFORE = re.compile(
    r"(?:sqrt|√|∛|\blog|\bln|\bsin|\bcos|\btan|frac|\^|\})[ ({]*\Z|(?:π|pi) ?/ ?\Z"
    r"|(?<![\w'])(?<![\d)] )[a-z] [-+] \Z"
)
_SYMBOL_AFTER = re.compile(
    r" ?(?:\\?pi\b|π|√|\\?sqrt|\^(?!\{?\\circ)|(?:squared|cubed)\b|[-+] ?[b-z](?![\w'-]))"
)
_OPERATOR = re.compile(r"[\s)%]*+(?:[+*/\u00d7÷·x]|\\times|\\cdot|\\div)[\s($]*+")
_ALTERNATIVE = re.compile(rf"%?(?: [a-z]+)?[ ,(]*+{DISJUNCTION},? ?{_APPROXIMATION}")
_RANGE = re.compile(r"%? ?(?:(?:up )?to|through|-+|~|bis|à|到|至) ?")
_CONJUNCTION = re.compile(r" (?:and|y|e|et|und) ")
_BETWEEN = re.compile(rf"\b(?:between|entre|zwischen) {_APPROXIMATION}\Z")
_CHANGE = re.compile(
    r"\b(?:[a-z]+(?:ed|ing)|rose|fell|grew|went|up|down|increase|decrease)s? "
    r"(?<!ranged )(?<!ranging )(?<!varied )(?:from|by) \Z"
)


@lru_cache(maxsize=1024)
def _is_indefinite_lead_in(text_before: str) -> bool:
    """Return whether `text_before` makes the next number a bound, a denial or an argument."""
    return bool(_BOUND_BEFORE.search(text_before) or _FUNCTION_BEFORE.search(text_before))


class Role(IntEnum):
    """How likely a numeral is to be the answer. A higher value takes precedence."""

    NAME = 0
    """Part of a name or reference, such as "GPT-4" or "page 3", or a date in digits or a time."""
    ASIDE = 1
    """A day or year, a modifier such as "5-year", a number in brackets or after "up from"."""
    VALUE = 2


class NumericSentence:
    """A sentence without markup, whose numerals are addressed by their index in `numerals`."""

    def __init__(self, text: str) -> None:
        """Find the numerals of `text`. They are classified only on request."""
        self.text = text
        self.numerals = list(iter_numerals(text))
        self._lowercase = convert_to_lowercase(text)

    def _get_text_before(self, index: int) -> str:
        """Return the lower-case characters that immediately precede the numeral at `index`."""
        start = self.numerals[index].start()
        return self._lowercase[max(0, start - _CONTEXT_LENGTH) : start]

    def get_role(self, index: int) -> Role:
        """Return whether the numeral at `index` is a value, an aside or part of a name."""
        numeral = self.numerals[index]
        before = self._get_text_before(index)
        after = self._lowercase[numeral.end() : numeral.end() + _CONTEXT_LENGTH]
        is_day = _DAY.fullmatch(numeral[0]) and (
            _MONTH_BEFORE.search(before[-_LAST_WORD_LENGTH:]) or _MONTH_AFTER.match(after)
        )
        if is_date_or_time(numeral) or _NAME_BEFORE.search(before[-_LAST_WORD_LENGTH:]):
            return Role.NAME
        is_year = (
            _YEAR.fullmatch(numeral[0]) and _BEFORE_YEAR.search(before) and _AFTER_YEAR.match(after)
        )
        if (
            is_day
            or is_year
            or _YEAR_RANGE.fullmatch(numeral[0])
            or _MODIFIER_AFTER.match(after)
            or _REFERENCE_BEFORE.search(before[-_MAX_REFERENCE_LENGTH:])
            or self._is_in_brackets(numeral.start())
        ):
            return Role.ASIDE
        return Role.VALUE

    def _is_in_brackets(self, text_index: int) -> bool:
        """Return whether a parenthesis or bracket is open at `text_index` of the sentence."""
        if "(" not in self.text and "[" not in self.text:
            return False
        return any(
            self.text.count(opening, 0, text_index) > self.text.count(closing, 0, text_index)
            for opening, closing in ("()", "[]")
        )

    def find_last_index(self, role: Role) -> int | None:
        """Return the index of the last numeral that has `role`, or None."""
        indices = reversed(range(len(self.numerals)))
        return next((index for index in indices if self.get_role(index) == role), None)

    def read_numeral(self, index: int) -> Extraction:
        """Return the numeral at `index` as an answer, with any percent sign.

        There is no answer if it is negated, a bound, an operand, or one of several alternatives.
        """
        for left_index in (index - 1, index):
            if 0 <= left_index < len(self.numerals) - 1 and self._is_joined_to_next(left_index):
                return reject_candidates(map(self._spell_numeral, (left_index, left_index + 1)))
        numeral = self.numerals[index]
        before = self._get_text_before(index)
        if (
            not (numeral[0].isdecimal() or evaluate_numeral(numeral).is_finite())
            or _is_indefinite_lead_in(before)
            or _BOUND_AFTER.match(self._lowercase, numeral.end())
            or _SYMBOL_AFTER.match(self._lowercase, numeral.end())
        ):
            return reject_candidates([self._spell_numeral(index)])
        return Extraction(self._spell_numeral(index))

    def _spell_numeral(self, index: int) -> str:
        """Return the numeral at `index` as it is written, with "%" if it is a percentage."""
        numeral = self.numerals[index]
        is_percentage = _PERCENT_AFTER.match(self._lowercase, numeral.end())
        return f"{numeral[0]}%" if is_percentage else numeral[0]

    def _is_joined_to_next(self, index: int) -> bool:
        """Return whether the numeral at `index` and the next form a range, a choice or a term."""
        left, right = self.numerals[index : index + 2]
        separator = self._lowercase[left.end() : right.start()]
        if is_continuation(left, right) or _OPERATOR.fullmatch(separator):
            return True
        if _ALTERNATIVE.fullmatch(separator):
            if index and _OPERATOR.fullmatch(
                self.text, self.numerals[index - 1].end(), left.start()
            ):
                return False  # "48 + 24, or 72" gives the result of the term.
            # "1/4 or 25%" states one number twice.
            quantities = [parse_quantity(self._spell_numeral(index + step)) for step in (0, 1)]
            return len({quantity.fraction for quantity in quantities}) > 1
        if _RANGE.fullmatch(separator):
            return not ("to" in separator and _CHANGE.search(self._get_text_before(index)))
        if separator == ", " and not self.text[right.end() :].strip(". "):  # The end of a list.
            return self.get_role(index) == self.get_role(index + 1) == Role.VALUE
        return bool(
            _CONJUNCTION.search(separator) and _BETWEEN.search(self._get_text_before(index))
        )
