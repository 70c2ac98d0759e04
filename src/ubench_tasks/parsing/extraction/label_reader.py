"""Finds the label in a reply that is more than the bare label."""

import re
from collections.abc import Iterator

from ubench_tasks.parsing.extraction.choices import parse_options
from ubench_tasks.parsing.extraction.discourse import (
    DISJUNCTION,
    NEGATION,
    find_line_end,
    find_line_start,
    find_sentence_end,
    find_sentence_start,
    is_denied,
    match_conclusion,
)
from ubench_tasks.parsing.extraction.label_phrases import PhraseReader
from ubench_tasks.parsing.extraction.label_statements import CONTRAST, StatementReader
from ubench_tasks.parsing.extraction.markers import (
    MAX_OCCURRENCES,
    MarkedSpan,
    build_line_span,
    find_bold_spans,
    find_keyword_spans,
    iter_occurrences,
)
from ubench_tasks.parsing.extraction.result import (
    NO_ANSWER,
    Extraction,
    reject_candidates,
    require_agreement,
)
from ubench_tasks.parsing.extraction.selection import (
    AnswerReader,
    Finding,
    ReplyText,
    clean_fragment,
)
from ubench_tasks.parsing.extraction.vocabulary import LabelVocabulary
from ubench_tasks.parsing.normalization import normalize_text
from ubench_tasks.parsing.words import extract_label

_MAX_UNKNOWN_LABEL_WORD_COUNT = 3
_MAX_UNKNOWN_LABEL_LENGTH = 60
_LINE_PREFIX_LENGTH = 120
_MAX_HEADING_LENGTH = 60
_MAX_FIELD_NAME_LENGTH = 48
_LIST_SEARCH_LENGTH = 4000

_LABEL_KEYWORDS = (
    *("label", "category", "class", "classification", "intent", "sentiment", "verdict"),
    *("prediction", "decision", "choice", "option", "result", "output", "conclusion"),
    *("categoría", "categoria", "catégorie", "kategorie", "标签", "类别", "分类"),
)
_ABSTENTION = re.compile(
    rf"{NEGATION}|(?:none|either|both|between|one of|unknown|unclear)\b", re.IGNORECASE
)
_COMMENT = re.compile(
    r"(?:\w+ly )?(?:correct|right|clear|consistent|because|that|what|in|as|to|\w+ed|given)\b",
    re.IGNORECASE,
)
_PRECEDING_ALTERNATIVE = re.compile(rf"(?<!\w){DISJUNCTION}[\s*$(]*+(?:\\boxed\{{)?\Z")
_FOLLOWING_ALTERNATIVE = re.compile(rf"[\s*$}},(]*+(?:{DISJUNCTION}|[?/])")
_FOLLOWING_NEGATION = re.compile(rf"[\s*:-]*+(?:\w++ ){{0,2}}\w*?{NEGATION}")
_CLAUSE = re.compile(r"\b(?:is|are|was|am|i|we)\b|'s\b")
_INTERJECTION = re.compile(r"(?:(?:Sure|Okay|OK|Certainly|Of course)[.!]\s++)?")
_TRAILING_LETTER = re.compile(r" \((?:[Oo]ption |[Cc]hoice )?[A-J]\)[.\s]*+$")
_JSON_STRING = re.compile(r'"[^"]*+"(?=\s*+[,}])')
_FIELD = re.compile(r"(?m)(?:^|(?<=[{,]))[ \t*\"#-]*+(?P<key>[^\W\d][\w ]{0,30}+)[*\"]*+[ ]?:\Z")
_REJECTING_KEY = re.compile(
    rf"{NEGATION}|alternat|other|option|choices|candidate|possib|reject|second|runner|maybe"
    r"|example|labels|categories|reason|explan|confiden|step|note|error|hint|previous",
    re.IGNORECASE,
)
_COMPARISON_HEADING = re.compile(r"\b(?:other|why|explanation|reason|incorrect)", re.IGNORECASE)


class LabelReader(AnswerReader):
    """Reads the label of a reply to one question."""

    def __init__(self, vocabulary: LabelVocabulary, question: str) -> None:
        """Store the known labels, and the `question` whose options the reply can quote."""
        super().__init__(question)
        self._vocabulary = vocabulary
        self._phrases = PhraseReader(vocabulary, question)
        self._statements = StatementReader(vocabulary, self._phrases)

    def may_contradict(self, sentence: str, extraction: Extraction) -> bool:
        """Return whether `sentence` mentions, or could mention, a label besides `extraction`."""
        if self._vocabulary.is_closed:
            return False
        knows_rivals = len(self._vocabulary.labels) > 1
        mentions = set(self._vocabulary.iter_mentions(sentence))
        return not knows_rivals or bool(mentions - {extraction.answer})

    def check_remainder(self, reply: ReplyText, finding: Finding) -> Finding:
        """Return `finding`, or a rejection if the rest of `reply` calls another label correct."""
        praised = self._statements.read_praised_label(reply.get_slice(finding.start))
        if finding.extraction.answer and praised and praised.extraction.answer:
            extraction = require_agreement([finding.extraction, praised.extraction])
            return Finding(extraction or NO_ANSWER, finding.start)
        return finding

    def read_marked_span(self, reply: ReplyText, span: MarkedSpan) -> Extraction | None:
        """Return the label in `span` of `reply`, known or not, or None if it is only a comment."""
        fragment = reply.text[span.start : span.end]
        if extraction := self._phrases.read_fragment(fragment, is_marked=True):
            if span.is_enclosed:
                return self._check_surroundings(reply, span, extraction)
            return require_agreement([extraction, self._read_next_line(reply, span)])
        phrase = clean_fragment(fragment)
        sentence = phrase[: find_sentence_end(phrase, 0)]
        if not sentence or (span.follows_copula and _COMMENT.match(sentence)):
            return None
        if statement := self._statements.read_statement(sentence):
            return statement
        if _ABSTENTION.match(sentence):
            return reject_candidates(self._vocabulary.iter_mentions(sentence))
        if self._vocabulary.has_letters and (letter := _TRAILING_LETTER.search(sentence)):
            mentions = reject_candidates(self._vocabulary.iter_mentions(sentence))
            if len(mentions.candidates) == 1 and not is_denied(sentence, letter.start()):
                return Extraction(mentions.candidates[0])
        if self._vocabulary.is_closed:
            return None
        if unknown_label := self._read_unknown_label(sentence):
            return unknown_label
        # After a colon, a longer text can be the start of an explanation.
        return NO_ANSWER if span.follows_copula or span.is_enclosed else None

    def _read_unknown_label(self, text: str) -> Extraction | None:
        """Return `text` as a label if it is a few words that contain no known label, or None."""
        if len(text) > _MAX_UNKNOWN_LABEL_LENGTH or "\n" in text:
            return None
        json_string = _JSON_STRING.match(text)
        label = extract_label(json_string[0] if json_string else text)
        if not label or label.count(" ") >= _MAX_UNKNOWN_LABEL_WORD_COUNT:
            return None
        if " " in label and (_CLAUSE.search(label) or any(self._vocabulary.iter_mentions(text))):
            return None
        return Extraction(label)

    def _read_next_line(self, reply: ReplyText, span: MarkedSpan) -> Extraction | None:
        """Return the label on the line after `span`, if it continues a list of labels, or None."""
        line = reply.text[span.end + 1 : find_line_end(reply.text, span.end + 1)]
        if not line or reply.text[find_line_start(reply.text, span.start) : span.start].strip():
            return None
        return self._phrases.read_phrase(clean_fragment(line))

    def _check_surroundings(
        self, reply: ReplyText, span: MarkedSpan, extraction: Extraction
    ) -> Extraction:
        """Return `extraction`, read from the enclosed `span`, unless an "or" adjoins the span."""
        line_start = find_line_start(reply.text, span.start)
        following_text = reply.lowercase[span.end : find_line_end(reply.text, span.end)]
        follows_alternative = _PRECEDING_ALTERNATIVE.search(reply.lowercase, line_start, span.start)
        if follows_alternative or _FOLLOWING_ALTERNATIVE.match(following_text):
            line = reply.text[line_start : span.end] + following_text
            return reject_candidates(self._vocabulary.iter_mentions(line))
        return extraction

    def find_implicit_answer(self, reply: ReplyText) -> Finding | None:
        """Return the label of `reply`, which has no explicit answer, or None.

        The forms are tried from the most to the least deliberate.
        """
        if not self._vocabulary.may_occur_in(reply.lowercase) and ":" not in reply.text:
            unknown_label = self._read_unknown_label(reply.text)
            return unknown_label and Finding(unknown_label, 0)
        if finding := self._find_named_label(reply):
            return finding
        last_start = find_sentence_start(reply.text, max(0, len(reply.text) - 1))
        last_sentence = clean_fragment(reply.text[last_start:])
        conclusion = self._read_conclusion(last_sentence)
        opening = self._read_opening(reply)
        if opening and opening.answer:
            # "A." can also number the first step or option, before a statement of the answer.
            is_enumerator = reply.text.lstrip("*(").startswith(("A.", "A)"))
            if is_enumerator and conclusion is None:
                conclusion = self._statements.read_statement(last_sentence)
            extraction = require_agreement([opening, conclusion]) or opening
            return self.check_remainder(reply, Finding(extraction, 0))
        if conclusion:
            return Finding(conclusion, last_start)
        for read_form in (self._statements.read_praised_label, self._read_last_line):
            if finding := read_form(reply):
                return finding
        if opening:  # The reply goes through several labels.
            statement = self._statements.read_statement(last_sentence) if last_start else None
            if statement is None and match_conclusion(last_sentence):
                return self._read_bold_labels(reply, last_start) or Finding(opening, 0)
            return Finding(statement or opening, last_start if statement else 0)
        return (
            self._read_fields(reply)
            or self._read_bold_labels(reply, last_start)
            or self._read_prose(reply, last_start, last_sentence)
        )

    def _find_named_label(self, reply: ReplyText) -> Finding | None:
        """Return the label after a phrase of `reply` such as "Category:", or None.

        The last use of each keyword counts. Since a reply can have other fields, such as
        "Sentiment:", a keyword with a known label takes precedence over those without.
        """
        findings_by_keyword: dict[str, Finding] = {}
        for span in find_keyword_spans(reply.lowercase, _LABEL_KEYWORDS):
            if span.keyword in findings_by_keyword:
                continue
            if extraction := self._read_named_field(reply, span):
                findings_by_keyword[span.keyword] = Finding(extraction, span.start)
                if any(map(self._vocabulary.find_label, extraction.list_values())):
                    return findings_by_keyword[span.keyword]
        return next(iter(findings_by_keyword.values()), None)

    def _read_named_field(self, reply: ReplyText, span: MarkedSpan) -> Extraction | None:
        """Return the label in `span`, which follows a phrase such as "Category:", or None."""
        if not span.follows_copula:
            return self.read_marked_span(reply, span)
        if is_denied(reply.text, span.start):
            return None
        sentence = reply.text[span.start : find_sentence_end(reply.text, span.start)]
        if CONTRAST.search(sentence):
            return None
        return self._phrases.read_fragment(reply.text[span.start : span.end])

    def _read_conclusion(self, sentence: str) -> Extraction | None:
        """Return the label of `sentence` if it starts with a word such as "Therefore", or None."""
        cue = match_conclusion(sentence)
        if cue is None:
            return None
        return self._phrases.read_fragment(
            sentence[cue.end() :]
        ) or self._statements.read_statement(sentence)

    def _read_opening(self, reply: ReplyText) -> Extraction | None:
        """Return the label with which `reply` starts, or None.

        There is no answer if later lines start with other labels, unless a heading such as "Why not
        the others?" precedes them.
        """
        first_line = build_line_span(reply.text, 0)
        line = reply.text[first_line.start : first_line.end]
        opening = self._phrases.read_fragment(line)
        if line.startswith("A:"):  # Usually the counterpart of "Q:", rather than an option.
            answer_text = line.removeprefix("A:")
            # Without the options in the question, a few words are taken for the text of option A.
            is_option = not parse_options(self._question) and self._read_unknown_label(answer_text)
            opening = self._phrases.read_fragment(answer_text) or (opening if is_option else None)
        if opening is None or opening.answer is None:
            return opening
        for line in _iter_lines(reply.text, first_line.end):
            phrase = clean_fragment(line)
            rival = self._phrases.read_phrase(phrase)
            is_heading = rival is None and len(phrase) <= _MAX_HEADING_LENGTH
            if is_heading and _COMPARISON_HEADING.search(phrase):
                break
            if rival is None and not self._vocabulary.is_closed and _is_single_word(phrase):
                rival = Extraction(normalize_text(phrase))
            if rival and rival.answer not in (None, opening.answer):
                return require_agreement([opening, rival])
        return opening

    def _read_last_line(self, reply: ReplyText) -> Finding | None:
        """Return the label that is the last paragraph or sentence of `reply`, or None.

        It does not count as the end of a list of labels, or after a line such as "It is not:".
        """
        text = reply.text.removesuffix("```").rstrip()
        start = find_sentence_start(text, len(text) - 1)
        preceding_text = text[:start].rstrip()
        if not preceding_text:
            return None
        phrase = clean_fragment(text[start:])
        extraction = self._phrases.read_phrase(phrase)
        is_bare = self._vocabulary.find_bare_label(phrase)
        is_introduced = preceding_text.rstrip("*").endswith(":")
        if extraction is None or not (is_bare or is_introduced or self._vocabulary.has_letters):
            return None
        if is_introduced:
            is_negated = is_denied(text, preceding_text.rindex(":"))
            return None if is_negated else Finding(extraction, start)
        for line in _iter_lines(preceding_text[-_LIST_SEARCH_LENGTH:], 0):
            line_phrase = clean_fragment(line)
            if self._phrases.read_phrase(line_phrase) or _is_single_word(line_phrase):
                # After a list, only a label that stands alone in its own paragraph concludes.
                is_conclusion = is_bare and text[len(preceding_text) : start].count("\n") > 1
                if not is_conclusion or _is_single_word(line_phrase):
                    return None
        return Finding(extraction, start)

    def _read_fields(self, reply: ReplyText) -> Finding | None:
        """Return the label that is the value of fields such as "Team: billing", or None."""
        findings = []
        for colon_index in iter_occurrences(reply.text, ":"):
            search_start = max(0, colon_index - _MAX_FIELD_NAME_LENGTH)
            field = _FIELD.search(reply.text, search_start, colon_index + 1)
            if field is None or _REJECTING_KEY.search(field["key"]):
                continue
            span = build_line_span(reply.text, field.end())
            if extraction := self._phrases.read_phrase(
                clean_fragment(reply.text[span.start : span.end])
            ):
                findings += [extraction, self._read_next_line(reply, span)]
        extraction = require_agreement(findings)
        return extraction and Finding(extraction, 0)

    def _read_bold_labels(self, reply: ReplyText, last_start: int) -> Finding | None:
        """Return the label that `reply` has in bold, or None.

        Bold labels in the last sentence, which starts at `last_start`, take precedence.
        """
        findings = []
        for span in find_bold_spans(reply.text):
            extraction = self._phrases.read_fragment(reply.text[span.start : span.end])
            if extraction is None or is_denied(reply.text, span.start):
                continue
            if _FOLLOWING_NEGATION.match(reply.text, span.end, find_line_end(reply.text, span.end)):
                continue
            findings.append(Finding(self._check_surroundings(reply, span, extraction), span.start))
        findings = [finding for finding in findings if finding.start >= last_start] or findings
        extraction = require_agreement(finding.extraction for finding in findings)
        return extraction and Finding(extraction, findings[-1].start)

    def _read_prose(self, reply: ReplyText, last_start: int, last_sentence: str) -> Finding | None:
        """Return the label that the first or the last sentence of `reply` states, or None.

        `last_sentence` starts at `last_start`. A reply of a few words is itself an unknown label.
        """
        statements = [self._statements.read_statement(last_sentence)]
        interjection = _INTERJECTION.match(reply.text)
        first_start = interjection.end() if interjection else 0
        first_end = find_sentence_end(reply.text, first_start)
        if first_start < last_start:
            first_sentence = clean_fragment(reply.text[first_start:first_end])
            statement = self._statements.read_statement(first_sentence)
            if statement and not CONTRAST.search(reply.text, first_end):
                statements.append(statement)
        extraction = require_agreement(statements) or self._read_unknown_label(reply.text)
        return extraction and Finding(extraction, 0)


def _iter_lines(text: str, start: int) -> Iterator[str]:
    """Yield the beginning of each of the first non-blank lines of `text` from `start`."""
    lines = filter(str.strip, text[start:].split("\n", 2 * MAX_OCCURRENCES))
    return (line[:_LINE_PREFIX_LENGTH] for line in lines)


def _is_single_word(phrase: str) -> bool:
    """Return whether `phrase` is one word without punctuation, like an item in a list of labels."""
    return phrase.isascii() and phrase.replace("_", "").isalpha()
