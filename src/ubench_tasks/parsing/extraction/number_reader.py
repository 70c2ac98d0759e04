"""Finds the number in a reply that is more than the bare number."""

import re
from collections.abc import Iterator
from itertools import islice

from ubench_tasks.parsing.citations import remove_citation_markers
from ubench_tasks.parsing.extraction.discourse import (
    WINDOW_LENGTH,
    find_sentence_end,
    find_sentence_start,
    match_conclusion,
)
from ubench_tasks.parsing.extraction.markers import (
    MAX_OCCURRENCES,
    MarkedSpan,
    build_line_span,
    find_bold_spans,
)
from ubench_tasks.parsing.extraction.numerals import NumericSentence, Role
from ubench_tasks.parsing.extraction.quantities import PLAIN_NUMBER, parse_quantity
from ubench_tasks.parsing.extraction.result import NO_ANSWER, Extraction, reject_candidates
from ubench_tasks.parsing.extraction.selection import (
    AnswerReader,
    Finding,
    ReplyText,
    clean_fragment,
)
from ubench_tasks.parsing.numbers import iter_numerals

_PLAIN_CLAUSE = re.compile(r"(?:[A-Za-z]++ )*+\$?[0-9]++(?:\.[0-9]++)?%?(?: [a-z]++){0,3}\.?")
_LAST_DIGIT = re.compile(r"(?s:.*)\d")
_IGNORED_TEXT = re.compile(r"<<[^<>\n]*+>>|https?://\S++|^\s*+\d\d?[.)]\s++(?=\S)")
_CITATION_CHARACTER = re.compile(r"[^ -~\n]|[\[(<]|[Ss]ources?\W*:")
_HEADING = re.compile(r"^(?:Step|Part|Case) \d|:$")
_LIST_ITEM = re.compile(r"\s*+(?:[-*+•|]|\d\d?[.)])\s")
_LIST_NUMBER = re.compile(r"[\s#*]*+\d\d?[.)]\**\s")
_LEADING_FILLER = re.compile(
    r"(?:[\s\"'(\[{$~≈=:\\]|(?:about|approximately|approx|around|roughly|exactly|usd)\b)*+",
    re.IGNORECASE,
)
_UNIT = re.compile(r"[%$)\s]*+(?:[^\W\d][\w/²³°]*+\s*+){0,3}+[.!]?\s*+")
_ABSTENTION = re.compile(r"(?:unknown|unclear|none|n/a|not|cannot|impossible)\b", re.IGNORECASE)
_EXPLANATION = re.compile(r"[;(]|,? (?:because|since|as|which|given)\b")
_INABILITY = re.compile(
    r"\bI(?: cannot| can't| do not| don't|(?: am|'m) (?:unable|not))\b(?:(?! but | so )[^,;:])*+\Z"
    r"|\b[Ii]f the answer is \Z"
)
_DENIAL_PREFILTER = re.compile(r"n[o']t |unable |f the answer")
_ALGEBRAIC_TERM = re.compile(r"\d[xyz!]\s*+$")
_NEGATED_VERB = re.compile(r"(?:\bnot|n't) [a-z]++ \Z")
_NEGATION = re.compile(r"\b(?:not|no|never|cannot)\b|n't\b")
_PREPOSITION = re.compile(r"\b(?:in|for|over|after|at|from|within|across)(?: the| all)? \Z")
_MAX_LEAD_IN_LENGTH = 80
_MAX_OPENING_OFFSET = 20
_FINAL_LINE_PREFIX = "\nA:"


def _parse_sentence(fragment: str, keeps_citations: bool = True) -> NumericSentence:
    """Return `fragment` without markup, calculator annotations, URLs and a list number.

    Citation markers are removed too, unless `keeps_citations` and they have its only digits.
    """
    if _CITATION_CHARACTER.search(fragment):
        uncited_fragment = remove_citation_markers(fragment)
        if not keeps_citations or _LAST_DIGIT.match(uncited_fragment):
            fragment = uncited_fragment
    return NumericSentence(clean_fragment(_IGNORED_TEXT.sub("", fragment)))


def _iter_numeric_sentences(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of the last sentences of `text` that have a digit, last first."""
    limit = len(text)
    while last_digit := _LAST_DIGIT.match(text, 0, limit):
        index = last_digit.end() - 1
        limit = find_sentence_start(text, index)
        end = find_sentence_end(text, index)
        line_start = text.rfind("\n", max(0, limit - WINDOW_LENGTH), index) + 1
        is_list_number = _LIST_NUMBER.fullmatch(text, line_start, end) and text[end - 1] != "\n"
        if not is_list_number:
            yield limit, end


class NumberReader(AnswerReader):
    """Reads the number of a reply to one question."""

    def extract_answer(self, reply_text: str) -> Extraction:
        """Return the number that `reply_text` gives. A plain clause needs no search for markers."""
        if _PLAIN_CLAUSE.fullmatch(reply_text):
            sentence = NumericSentence(reply_text)
            if sentence.get_role(0) == Role.VALUE:
                return self._read_unmarked_numeral(sentence, 0)
        return super().extract_answer(reply_text)

    def find_explicit_spans(self, reply: ReplyText) -> list[MarkedSpan]:
        """Return the marked spans of `reply`, from last to first, including a line "A: 72"."""
        spans = super().find_explicit_spans(reply)
        if (index := reply.text.rfind(_FINAL_LINE_PREFIX)) >= 0 and "\nB:" not in reply.text:
            spans.append(build_line_span(reply.text, index + len(_FINAL_LINE_PREFIX)))
            spans.sort(reverse=True)
        return spans

    def read_marked_span(self, reply: ReplyText, span: MarkedSpan) -> Extraction | None:
        """Return the number in `span` of `reply`.

        Return None if it has none, or if it is only the first step of a solution that goes on.
        """
        end = min(span.end, find_sentence_end(reply.text, span.start))
        fragment = reply.text[span.start : span.end if span.is_enclosed else end]
        if span.is_enclosed:
            return self._read_enclosed_span(reply, span)
        if plain_number := PLAIN_NUMBER.fullmatch(fragment.rstrip()):
            is_list_number = end < span.end and reply.text[span.start - 1] == "\n"
            return None if is_list_number else Extraction(plain_number[1])
        sentence = _parse_sentence(fragment)
        if not sentence.numerals:
            return NO_ANSWER if _ABSTENTION.match(sentence.text) else None
        first_numeral = sentence.numerals[0]
        statement = _EXPLANATION.split(sentence.text[first_numeral.end() :], maxsplit=1)[0]
        is_leading = _LEADING_FILLER.fullmatch(sentence.text, 0, first_numeral.start())
        is_direct = is_leading and (span.follows_copula or _UNIT.fullmatch(statement))
        if not is_direct and _has_further_steps(reply.text, end):
            return None
        if not is_leading and span.follows_copula and _LAST_DIGIT.match(reply.text, end):
            return self._read_bold_number(fragment)  # As in "the answer is found by adding 4".
        if is_leading and "=" not in statement and sentence.get_role(0) != Role.NAME:
            return sentence.read_numeral(0)
        return self._read_bold_number(fragment) or self._read_answer_sentence(sentence)

    def _read_enclosed_span(self, reply: ReplyText, span: MarkedSpan) -> Extraction:
        """Return the single number in `span` of `reply`, a box or a pair of tags."""
        content = reply.text[span.start : span.end].rpartition("=")[2]
        sentence = _parse_sentence(content)
        values = self._read_values(sentence, Role.ASIDE)
        if len(values) != 1 or _ALGEBRAIC_TERM.search(sentence.text):
            return _reject_extractions(values)
        # The rest of the sentence can add a percent sign or a magnitude, or an alternative.
        start = find_sentence_start(reply.text, span.start)
        surroundings = _parse_sentence(reply.text[start : find_sentence_end(reply.text, span.end)])
        if values[0].answer:
            for index in reversed(range(len(surroundings.numerals))):
                if surroundings.numerals[index]["digits"] == sentence.numerals[-1]["digits"]:
                    return surroundings.read_numeral(index)
        return values[0]

    def _read_values(self, sentence: NumericSentence, min_role: Role) -> list[Extraction]:
        """Return an extraction for each numeral of `sentence` whose role is at least `min_role`."""
        indices = range(len(sentence.numerals))
        return [
            sentence.read_numeral(index)
            for index in indices
            if sentence.get_role(index) >= min_role
        ]

    def _omit_given_numbers(self, extractions: list[Extraction]) -> list[Extraction]:
        """Return those `extractions` whose number is not in the question; if none, all."""
        if len(extractions) < 2:
            return extractions
        given_digits = {numeral["digits"] for numeral in iter_numerals(self._question)}
        new_extractions = [
            extraction
            for extraction in extractions
            if not extraction.answer
            or next(iter_numerals(extraction.answer))["digits"] not in given_digits
        ]
        return new_extractions or extractions

    def _read_answer_sentence(self, sentence: NumericSentence) -> Extraction | None:
        """Return the last value of `sentence` that the question does not have, or None."""
        if "=" in sentence.text.partition("(")[0]:
            index = sentence.find_last_index(Role.VALUE)
            return None if index is None else sentence.read_numeral(index)
        values = self._read_values(sentence, Role.VALUE) or self._read_values(sentence, Role.ASIDE)
        return self._omit_given_numbers(values)[-1] if values else None

    def _read_bold_number(self, fragment: str) -> Extraction | None:
        """Return the number that `fragment`, a sentence, has in bold, or None if it has none."""
        bold_spans = find_bold_spans(fragment)
        if not bold_spans or _LIST_NUMBER.match(fragment):
            return None
        sentence = _parse_sentence(fragment)
        extractions = []
        for span in bold_spans:
            bold_text = fragment[span.start : span.end]
            if _HEADING.search(bold_text) or fragment.startswith("**:", span.end):
                continue
            bold_sentence = _parse_sentence(bold_text)
            first_index = len(
                _parse_sentence(fragment[: span.start], keeps_citations=False).numerals
            )
            indices = range(len(sentence.numerals))[first_index:][: len(bold_sentence.numerals)]
            values = [index for index in indices if sentence.get_role(index) == Role.VALUE]
            extractions += self._omit_given_numbers(list(map(sentence.read_numeral, values)))[-1:]
        extractions = self._omit_given_numbers(extractions)
        distinct_values = {
            extraction.answer and parse_quantity(extraction.answer).fraction
            for extraction in extractions
        }
        if len(distinct_values) > 1 and "=" not in fragment:
            return _reject_extractions(extractions)
        return extractions[-1] if extractions else None

    def find_implicit_answer(self, reply: ReplyText) -> Finding | None:
        """Return the number of `reply`, which has no explicit answer, or None.

        That is the number of a concluding sentence, or else one that opens the reply, or else one
        in bold, or else the last.
        """
        text = reply.text
        last_number = self._find_last_number(text)
        if last_number is None:
            return None
        last_start = last_number.start
        last_sentence = text[last_start : find_sentence_end(text, last_start)]
        if bold_number := self._read_bold_number(last_sentence):
            last_number = Finding(bold_number, last_start)
        if not last_start or match_conclusion(last_sentence):
            return last_number
        opening = self._read_opening(text)
        if opening and opening.answer and not _is_operand(opening, last_sentence):
            return Finding(opening, 0)
        if bold_number and not _LIST_ITEM.match(last_sentence):
            return last_number
        return self._find_bold_number(text, last_start, bool(bold_number)) or last_number

    def _find_last_number(self, text: str) -> Finding | None:
        """Return the last value in `text` and the start of its sentence, or else the last aside."""
        last_aside = None
        for start, end in islice(_iter_numeric_sentences(text), MAX_OCCURRENCES):
            sentence = _parse_sentence(text[start:end], keeps_citations=end - start == len(text))
            if sentence.text.endswith("?"):  # A question or an offer of help asserts nothing.
                continue
            index = self._find_result_index(sentence)
            if index is not None:
                return Finding(self._read_unmarked_numeral(sentence, index), start)
            if last_aside is None and (index := sentence.find_last_index(Role.ASIDE)) is not None:
                last_aside = Finding(self._read_unmarked_numeral(sentence, index), start)
                if match_conclusion(sentence.text):
                    break
        return last_aside

    def _find_result_index(self, sentence: NumericSentence) -> int | None:
        """Return the index of the last value of `sentence`, or None if it has none.

        A condition that the question gives, as in "18 dollars in 2 days", is passed over if the
        value before it is new.
        """
        index = sentence.find_last_index(Role.VALUE)
        if not index or not _PREPOSITION.search(_get_lead_in(sentence, index)):
            return index
        given_digits = {numeral["digits"] for numeral in iter_numerals(self._question)}
        if (
            sentence.numerals[index]["digits"] in given_digits
            and sentence.numerals[index - 1]["digits"] not in given_digits
            and sentence.get_role(index - 1) == Role.VALUE
        ):
            return index - 1
        return index

    def _read_unmarked_numeral(self, sentence: NumericSentence, index: int) -> Extraction:
        """Return the numeral at `index` of `sentence`, unless its clause is a refusal or a denial.

        "She did not sell 5" is an answer only if the question has a negation too.
        """
        extraction = sentence.read_numeral(index)
        lead_in = _get_lead_in(sentence, index)
        if not _DENIAL_PREFILTER.search(lead_in):
            return extraction
        is_denial = _NEGATED_VERB.search(lead_in) and not _NEGATION.search(self._question)
        if is_denial or _INABILITY.search(lead_in):
            return reject_candidates(extraction.list_values())
        return extraction

    def _read_opening(self, text: str) -> Extraction | None:
        """Return the number of the first sentence of `text`, if that has only a unit besides."""
        if _LIST_NUMBER.match(text) and text.lstrip("#* ").startswith(("1.", "1)")) and "2" in text:
            return None
        fragment = text[: find_sentence_end(text, 0)]
        if not any(map(str.isdecimal, fragment[:_MAX_OPENING_OFFSET])) or text[:2] in ("- ", "* "):
            return None
        sentence = _parse_sentence(fragment)
        if len(sentence.numerals) != 1:
            return None
        start, end = sentence.numerals[0].span()
        if _LEADING_FILLER.fullmatch(sentence.text, 0, start) and _UNIT.fullmatch(
            sentence.text, end
        ):
            return sentence.read_numeral(0)
        return None

    def _find_bold_number(self, text: str, last_start: int, ends_in_bold: bool) -> Finding | None:
        """Return the bold number of `text` that precedes its last number, or None.

        That is one in the first sentence, or else the last one, unless a calculation follows it or
        the sentence of the last number, at `last_start`, has its own (`ends_in_bold`).
        """
        spans = [span for span in find_bold_spans(text) if span.start < last_start]
        if not spans:
            return None
        first_end = find_sentence_end(text, 0)
        number = None if _LIST_ITEM.match(text) else self._read_bold_number(text[:first_end])
        if number and not _is_operand(number, text[last_start:]):
            return Finding(number, 0)
        for span in reversed(spans):
            start, end = find_sentence_start(text, span.start), find_sentence_end(text, span.end)
            if ends_in_bold or _LIST_ITEM.match(text, start) or _has_further_steps(text, end):
                break
            if number := self._read_bold_number(text[start:end]):
                return Finding(number, start)
        return None


def _get_lead_in(sentence: NumericSentence, index: int) -> str:
    """Return the characters of `sentence` that immediately precede the numeral at `index`."""
    start = sentence.numerals[index].start()
    return sentence.text[max(0, start - _MAX_LEAD_IN_LENGTH) : start]


def _is_operand(number: Extraction, last_sentence: str) -> bool:
    """Return whether `last_sentence` calculates with `number`, which is then only a step."""
    calculation = last_sentence[:WINDOW_LENGTH].rpartition("=")[0]
    if not number.answer or _LIST_ITEM.match(calculation):
        return False
    operands = {numeral["digits"] for numeral in iter_numerals(calculation)}
    return next(iter_numerals(number.answer))["digits"] in operands


def _has_further_steps(text: str, index: int) -> bool:
    """Return whether a calculation, or a conclusion with a number, follows `index` of `text`."""
    if "=" in text[index:]:
        return True
    last_start, _ = next(_iter_numeric_sentences(text), (0, 0))
    return last_start >= index and match_conclusion(text, last_start) is not None


def _reject_extractions(extractions: list[Extraction]) -> Extraction:
    """Return an extraction without an answer that lists the numbers of all `extractions`."""
    return reject_candidates(
        value for extraction in extractions for value in extraction.list_values()
    )
