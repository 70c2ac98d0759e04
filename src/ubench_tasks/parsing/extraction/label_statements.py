"""Reads the label that a sentence asserts, as in "This is a billing issue" or "B is correct"."""

import re

from ubench_tasks.parsing.extraction.discourse import (
    convert_to_lowercase,
    find_sentence_start,
    is_denied,
    is_hypothetical,
)
from ubench_tasks.parsing.extraction.label_phrases import PhraseReader
from ubench_tasks.parsing.extraction.markers import iter_occurrences
from ubench_tasks.parsing.extraction.result import Extraction, reject_candidates, require_agreement
from ubench_tasks.parsing.extraction.selection import Finding, ReplyText
from ubench_tasks.parsing.extraction.vocabulary import LabelVocabulary

_MAX_PRAISE_LENGTH = 40
_PRAISE_KEYWORDS = (
    "correct",
    "right",
    "best",
    "better",
    "appropriate",
    "accurate",
    "is the answer",
)
_PRAISE = re.compile(
    r"(?: (?:is|would be|seems to be)(?: \w+ly| also)? (?:the |a )?(?:most )?"
    r"| ?[-:(] ?\**(?:this is )?)"
    r"(?:correct|right|best|better|appropriate|accurate)"
    r"(?: (?:answer|option|choice|label|category|one|fit|match)\b|\**(?=[.!,)\n]|$| because))"
    r"| is the answer\b"
)
_CLAUSE_START = re.compile(
    r"(?s:.*)(?:[.;]|\b(?:so|that|think|but|therefore|thus)\b|(?<=however),|(?P<list_separator>,|\band))\s"
)
_LINK = re.compile(
    r"(?:\b(?:is|are|was|(?<!\bto )be|(?:seems|appears|likely|out|considered|found|has) to be|as"
    r"|about|under|to|into|think|say|choose|pick|select|go with|seems|(?:looks|sounds) like"
    r"|label it|contact|expresses|conveys|matches|has|have|es|est|ist)|'s|'m going with)\b:? "
    r"|(?<!不)(?:是|属于)"
)
CONTRAST = re.compile(r"\b(?:but|however|instead|rather|actually)\b(?! than)", re.IGNORECASE)
_CONDITION = re.compile(r"\?|\b(?:if|whether|unless|depending)\b")


class StatementReader:
    """Reads labels from the sentences of a reply to one question."""

    def __init__(self, vocabulary: LabelVocabulary, phrases: PhraseReader) -> None:
        """Store the known labels, and the reader of the `phrases` within a sentence."""
        self._vocabulary = vocabulary
        self._phrases = phrases

    def read_statement(self, sentence: str) -> Extraction | None:
        """Return the label that `sentence` asserts, as in "This is a billing issue", or None."""
        lowercase_sentence = convert_to_lowercase(sentence)
        extractions = []
        for link in _LINK.finditer(lowercase_sentence):
            phrase = sentence[link.end() :]
            extraction = self._phrases.read_phrase(phrase) or self._phrases.read_option_text(phrase)
            if extraction is None:
                continue
            if _CONDITION.search(lowercase_sentence):
                return None
            if link[0] == "to " and (range_start := self._read_last_word(sentence[: link.start()])):
                return reject_candidates([range_start, *extraction.list_values()])
            # In "The one that is not true is (B)", the negation belongs to the subject.
            if self._vocabulary.has_letters and link[0] == "is " and phrase.startswith("("):
                if is_hypothetical(lowercase_sentence, link.start()):
                    continue
            elif is_denied(sentence, link.start()):
                continue
            if extraction.answer and CONTRAST.search(phrase):
                mentions = reject_candidates(self._vocabulary.iter_mentions(phrase))
                if len(mentions.candidates) > 1 or not self._vocabulary.is_closed:
                    extraction = mentions
            extractions.append(extraction)
        return require_agreement(extractions)

    def _read_last_word(self, text: str) -> str | None:
        """Return the label that the last word of `text` is, or None."""
        return self._vocabulary.find_label(text.rstrip().rpartition(" ")[2].lower())

    def read_praised_label(self, reply: ReplyText) -> Finding | None:
        """Return the label that `reply` calls correct, as in "B is the best option", or None."""
        findings = []
        for keyword in _PRAISE_KEYWORDS:
            if keyword not in reply.lowercase:
                continue
            for index in iter_occurrences(reply.lowercase, keyword):
                search_start = max(0, index - _MAX_PRAISE_LENGTH)
                praises = _PRAISE.finditer(
                    reply.lowercase, search_start, index + _MAX_PRAISE_LENGTH
                )
                praise = next((match for match in praises if match.end() > index), None)
                if praise is None or praise.start() > index:
                    continue
                start = find_sentence_start(reply.text, index)
                if extraction := self._read_subject(reply, start, praise.start()):
                    findings.append(Finding(extraction, index))
        extraction = require_agreement(finding.extraction for finding in findings)
        return extraction and Finding(extraction, findings[0].start)

    def _read_subject(self, reply: ReplyText, start: int, end: int) -> Extraction | None:
        """Return the label that is the subject of the clause of `reply` that ends at `end`.

        `start` is the start of the sentence. Return None if there is no such label.
        """
        if is_denied(reply.text, end):
            return None
        clause_start = _CLAUSE_START.match(reply.lowercase, start, end)
        clause = reply.text[clause_start.end() : end] if clause_start else ""
        # After a comma or "and", the clause can be the last item of a list.
        if (
            clause_start
            and not clause_start["list_separator"]
            and self._vocabulary.find_bare_label(clause)
        ):
            return self._phrases.read_fragment(clause)
        sentence_subject = self._phrases.read_fragment(reply.text[start:end])
        return sentence_subject or self._phrases.read_fragment(clause)
