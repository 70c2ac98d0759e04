"""The steps of an extraction that labels and numbers share.

A reply loses a leading echo of the question, and is cut where it runs on into a new one. Its last
explicit answer then wins over any implicit one, unless the reply retracts it.
"""

import re
from itertools import islice
from typing import NamedTuple

from ubench_tasks.parsing.extraction.corrections import find_corrections
from ubench_tasks.parsing.extraction.discourse import (
    WINDOW_LENGTH,
    convert_to_lowercase,
    find_sentence_end,
)
from ubench_tasks.parsing.extraction.markers import MarkedSpan, find_answer_spans
from ubench_tasks.parsing.extraction.result import NO_ANSWER, Extraction, reject_candidates
from ubench_tasks.parsing.extraction.run_on import NEW_QUESTION, find_unheaded_run_on
from ubench_tasks.parsing.markup import strip_markup
from ubench_tasks.parsing.normalization import normalize_characters

_MAX_HEADER_COUNT = 4
_MIN_ECHO_LENGTH = 20
_QUOTATION_LENGTH = 120
_PREAMBLE = re.compile(r"(?:#|sure\b|ok\b|okay\b|let\b|here\b)[^\n]*+|[^\n]*:", re.IGNORECASE)
_LATEX_WRAPPER = re.compile(
    r"\\(?:boxed|text\w{0,2}|math\w{2}|mbox)\s?\{|\\(?:left|right|displaystyle|q?quad)\b|\\[ ;]"
)


class ReplyText(NamedTuple):
    """A reply with normalized characters, and its lower-case form with the same indices."""

    text: str
    lowercase: str

    def get_slice(self, start: int, end: int | None = None) -> ReplyText:
        """Return the part of the reply from `start` to `end`, without outer whitespace."""
        return ReplyText(self.text[start:end].strip(), self.lowercase[start:end].strip())


class Finding(NamedTuple):
    """An extraction, and the index in the reply after which a correction can replace it."""

    extraction: Extraction
    start: int


class AnswerReader:
    """Reads one kind of answer from the parts of a reply. Subclasses implement the reading."""

    def __init__(self, question: str) -> None:
        """Store the `question` that the reply answers."""
        self._question = question

    def read_marked_span(self, reply: ReplyText, span: MarkedSpan) -> Extraction | None:
        """Return the answer in `span` of `reply`, or None if the span is only a comment."""
        raise NotImplementedError

    def find_implicit_answer(self, reply: ReplyText) -> Finding | None:
        """Return the answer of `reply`, which has no explicit one, or None."""
        raise NotImplementedError

    def may_contradict(self, sentence: str, extraction: Extraction) -> bool:
        """Return whether `sentence`, in which no answer was found, may oppose `extraction`."""
        return False

    def check_remainder(self, reply: ReplyText, finding: Finding) -> Finding:
        """Return the explicit `finding`, or a rejection if the rest of `reply` has a rival."""
        return finding

    def find_explicit_spans(self, reply: ReplyText) -> list[MarkedSpan]:
        """Return the spans of `reply` that are marked as its answer, from last to first."""
        return find_answer_spans(reply.text, reply.lowercase)

    def extract_answer(self, reply_text: str) -> Extraction:
        """Return the answer that `reply_text` gives, or `NO_ANSWER` if it has no candidate."""
        if len(self._question) >= _MIN_ECHO_LENGTH:
            reply_text = reply_text.removeprefix(self._question.strip())
        text = normalize_characters(reply_text).strip()
        reply = self._remove_run_on(ReplyText(text, convert_to_lowercase(text)))
        window_start = max(0, len(reply.text) - WINDOW_LENGTH)
        finding = self._find_answer(reply) or Finding(NO_ANSWER, window_start)
        return self._apply_corrections(reply, finding)

    def _remove_run_on(self, reply: ReplyText) -> ReplyText:
        """Return `reply` without a new question that it invents after answering, and the rest."""
        if run_on_index := find_unheaded_run_on(reply.text):
            head = reply.get_slice(0, run_on_index)
            is_end_token = reply.text[run_on_index] == "<"
            if is_end_token or self._find_explicit_answer(head):
                reply = head
        for header in islice(NEW_QUESTION.finditer(reply.text), _MAX_HEADER_COUNT):
            head = reply.get_slice(0, header.start())
            if NEW_QUESTION.match(f"\n{head.text}"):  # The reply is a series of its own questions.
                break
            if self._find_explicit_answer(head) or self._starts_new_question(head, header):
                return head
        return reply

    def _starts_new_question(self, head: ReplyText, header: re.Match[str]) -> bool:
        """Return whether `header`, after `head` without an explicit answer, starts a run-on.

        It does not as a Markdown heading, after a preamble, or if it restates the question. A line
        such as "Input: 5 V" can also be part of a solution, so `head` must have an answer then.
        """
        line = header.string[header.end() : header.end() + _QUOTATION_LENGTH].partition("\n")[0]
        is_restatement = line.strip() and line.strip() in self._question
        if is_restatement or header["markup"] or _PREAMBLE.fullmatch(head.text):
            return False
        starts_paragraph = header.string.endswith("\n", 0, header.start())
        if header["question"] and starts_paragraph:
            return True
        finding = self.find_implicit_answer(head)
        return bool(finding and finding.extraction.answer)

    def _find_answer(self, reply: ReplyText) -> Finding | None:
        """Return the explicit answer of `reply`, or else its implicit one, or None."""
        return self._find_explicit_answer(reply) or self.find_implicit_answer(reply)

    def _find_explicit_answer(self, reply: ReplyText) -> Finding | None:
        """Return the last explicit answer of `reply`, or None.

        "The answer is not A" gives way to an earlier explicit answer other than A.
        """
        denial = None
        denied_values: set[str] = set()
        for span in self.find_explicit_spans(reply):
            extraction = self.read_marked_span(reply, span)
            if extraction is None:
                continue
            finding = Finding(extraction, span.start)
            if extraction.candidates and reply.lowercase.startswith("not ", span.start):
                denial = denial or finding
                denied_values.update(extraction.candidates)
            elif extraction.answer in denied_values:
                break
            else:
                return self.check_remainder(reply, finding)
        return denial

    def _apply_corrections(self, reply: ReplyText, finding: Finding) -> Extraction:
        """Return the extraction of `finding`, or what a later correction in `reply` puts for it.

        A retraction such as "scratch that" voids it. A word such as "actually" replaces it with the
        answer in its own sentence, and voids it if that could have another one.
        """
        extraction = finding.extraction
        for start, is_retraction in find_corrections(reply.lowercase, finding.start):
            end = None if is_retraction else find_sentence_end(reply.text, start)
            correction = reply.get_slice(start, end)
            if replacement := self._find_answer(correction):
                return replacement.extraction
            if is_retraction or self.may_contradict(correction.text, extraction):
                return reject_candidates(extraction.list_values())
        return extraction


def clean_fragment(fragment: str) -> str:
    """Return `fragment` without markup, including LaTeX commands whose braces it cuts off."""
    fragment = strip_markup(fragment)
    if "\\" in fragment:
        fragment = _LATEX_WRAPPER.sub(" ", fragment).replace("\\times", "\N{MULTIPLICATION SIGN}")
    return fragment.replace("**", "").strip()
