"""Reads the label with which a phrase starts, as in "(B) Paris" or "billing, because".

A label counts only if it fills its position: what follows it must end the phrase or start an
explanation. That rejects "billing or shipping" and "No idea" even if the other label is unknown.
"""

import re

from ubench_tasks.parsing.extraction.choices import (
    find_option_letter,
    may_start_option,
    parse_options,
)
from ubench_tasks.parsing.extraction.discourse import DISJUNCTION, WINDOW_LENGTH, find_sentence_end
from ubench_tasks.parsing.extraction.result import Extraction, reject_candidates
from ubench_tasks.parsing.extraction.selection import clean_fragment
from ubench_tasks.parsing.extraction.vocabulary import LabelVocabulary
from ubench_tasks.parsing.numbers import has_numeric_suffix

_MAX_FILLER_COUNT = 8
_MAX_REJECTION_WORD_COUNT = 4
_CLASS_NOUN = (
    r"(?:option|choice|answer|letter|label|category|class|intent|sentiment|tone|team|department"
    r"|queue|issue|problem|inquiry|query|question|request|matter|review|message|email|ticket|one)"
)
# A word or symbol that can precede a label without changing its meaning.
_FILLER = re.compile(
    r"\s*+(?:[\"'`*$({\[:,]|>(?! ?\d)|-\s|[\u2190-\u2bff\U0001f300-\U0001faff]|选项|故?选"
    r"|(?:the|an?|option|choice|letter|answer|label|category|class|opción|opção|la|die|most|likely"
    r"|probably|clearly|definitely|obviously|simply|indeed|actually|really|therefore|thus|then"
    r"|overall|mostly|very|quite|strongly|highly|extremely|overwhelmingly|generally|largely|mainly"
    r"|primarily|predominantly|logically|deductively|total of|i think|it is|it's)\b)\s*+",
    re.IGNORECASE,
)
_ENUMERATOR = re.compile(r"\(?[A-Z][.)]\s++")
_CLOSERS = re.compile(r"(?:[\"`*$)}\]]|'(?!\w)|\s++[}$](?!\d))*+")
_TRAILING_NOUN = re.compile(rf"(?:[ -](?:related|support|{_CLASS_NOUN})\b){{1,2}}", re.IGNORECASE)
_EXPLANATION = (
    r"(?:because|since|as(?! well)|given|due|based|which|with|i\.e|overall|here|porque|weil"
    r"|according to|towards?|(?:in|for) (?:this|tone|nature|total|all))\b"
)
_PHRASE_END = re.compile(
    rf"\s*+(?:$|[.!;:](?![!-~])|[.!]++[\"'*)]|\.\.|--|[(\[\u2190-\u2bff\U0001f300-\U0001faff]|<[/|]"
    rf"|{_EXPLANATION}|です|입니다|है)|\s++[-|]\s",
    re.IGNORECASE,
)
_CLAUSE_AFTER_COMMA = re.compile(
    rf",\s*+(?:$|\"[\w ]++\"\s?:|\w++:|{_EXPLANATION}"
    r"|(?:the|an?|it|this|that|there|they|he|she|we|i|you|not|so|although|though"
    r"|\w+ing (?!or\b|and\b)\w+)\b)",
    re.IGNORECASE,
)
_SUBJECT = re.compile(r"(?: |-)(?:it|i|he|she|they|we|you|that|this|there|the)\b", re.IGNORECASE)
_ALTERNATIVE = re.compile(
    rf"[\s,.(\[-]*+(?:{DISJUNCTION}|[/&?](?!/)"
    r"|and\b(?! (?:it|this|that|the|i|he|she|they|not|so|\S++ is)\b))"
    r"|[\s,(\[-]*+(?:maybe|perhaps|possibly)\b",
    re.IGNORECASE,
)
_DOUBT = re.compile(
    r"(?:could|might|may|can) (?:also|equally|(?:just )?as well) be\b|\bno idea\b|\bnot sure\b",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"\bi(?: do not| don't| cannot| can't| can|(?: am|'m) unable to) (?:know|help|answer)\b"
    r"|\b(?:cannot|can't) (?:tell|say)\b|(?:not |im)possible to (?:determine|tell|say|know)\b"
    r"|\bit(?: is|'s) unclear\b",
    re.IGNORECASE,
)
_REJECTION = re.compile(
    r"(?:[\s:(-]++(?:no|wrong|incorrect|unlikely|n/a|not (?:applicable|relevant|correct))"
    r"[\s.,;)]*+$"
    r"|: ?(?:false|[\d.]++%?)[\s,}]*+$|[\s:-]++does(?: not|n't) (?:apply|fit|match)"
    r"|.{0,80}?(?:\b(?:is|'s|be)|[:-]) (?:wrong|incorrect|not (?:correct|right|it|the answer))\b)",
    re.IGNORECASE,
)
_OPTION_COMMENT = re.compile(r" \([A-J]\)(?! \S++ \()|,? (?:because|since|which)\b")
_SECOND_LETTER = re.compile(
    r"(?:(?:\b(?:or|and)|,) (?:option )?|^-(?=\())\(?([A-Z])[).](?: (?!is\b|are\b)|\.?$)"
)
_NUMERIC_OPTION = re.compile(r" \$?\d")
_NEGATION = re.compile(r"\b(?:not|cannot)\b|n't\b")
_NEXT_OPTION = re.compile(r" \(?([B-J])[.)] \S++ (?:\S++ )*?\(?[C-J][.)] ")
_LIST_SEPARATOR = re.compile(r"(?:^|[,;|]|\b(?:but|with|to|be) )[\s,;.:|(\[-]*+", re.IGNORECASE)
_LIST_ITEM_END = re.compile(r"[)\]]*+(?:$|[,.;]|: ?\d| \(| too\b| as well\b)")
_REASON = re.compile(r"\b(?:because|since|while|as|not|no|nothing|than|unlike)\b(?= \w)|n't\b")
_OPERATION = re.compile(r" ?[-+*/=] ?\(?-?\d")
_SINGLE_WORD = re.compile(r"\s*+[.;:(|-]\s*+[^\W\d\u0e00-\ud7ff]++[.)]?\s*+$")
_NUMERAL = re.compile(r"-?\d++(?:,\d{3})*+(?:\.\d++)?")
_RATING_SCALE = re.compile(r"/(?:5|10)\b| out of \d++")
_UNIT = re.compile(rf"%|{_RATING_SCALE.pattern}| (?!to\b|is\b|or\b|and\b)[a-z]++")


class PhraseReader:
    """Reads labels from the phrases of a reply to one question."""

    def __init__(self, vocabulary: LabelVocabulary, question: str) -> None:
        """Store the known labels, and the `question` whose options a phrase can quote."""
        self._vocabulary = vocabulary
        self._question = question

    def read_fragment(self, fragment: str, is_marked: bool = False) -> Extraction | None:
        """Return the known label or the option with which `fragment` starts, or None."""
        if " " not in fragment and (label := self._vocabulary.find_bare_label(fragment)):
            return Extraction(label)
        phrase = clean_fragment(fragment)
        extraction = self.read_phrase(phrase, is_marked)
        if extraction and extraction.answer:
            return extraction
        return self.read_option_text(phrase) or extraction

    def read_phrase(self, phrase: str, is_marked: bool = False) -> Extraction | None:
        """Return the label with which `phrase`, a line without markup, starts.

        The result has no answer if the phrase offers an alternative to the label or rejects it. It
        is None if the phrase does not start with a label that fills its position. If the phrase
        `is_marked` as the answer, a word such as "wrong" after a letter is part of the option.
        """
        index = 0
        for _ in range(_MAX_FILLER_COUNT):
            if extraction := self._read_label(phrase, index, is_marked):
                return extraction
            filler = _FILLER.match(phrase, index)
            if not self._vocabulary.has_letters:
                filler = _ENUMERATOR.match(phrase, index) or filler
            if not filler:
                break
            index = filler.end()
        return None

    def read_option_text(self, phrase: str) -> Extraction | None:
        """Return the letter of the option whose text is the first sentence of `phrase`, or None."""
        if not (self._vocabulary.has_letters and self._question):
            return None
        if not may_start_option(self._question, phrase):
            return None
        sentence = phrase[: find_sentence_end(phrase, 0)]
        uncommented_sentence = _OPTION_COMMENT.split(sentence, maxsplit=1)[0]
        for option_text in dict.fromkeys((phrase, sentence, uncommented_sentence)):
            if letter := find_option_letter(self._question, option_text):
                return Extraction(self._vocabulary.find_label(letter) or letter)
        return None

    def _read_label(self, phrase: str, index: int, is_marked: bool) -> Extraction | None:
        """Return the label at exactly `index` of `phrase`, judged by what follows it, or None."""
        label_match = self._match_label(phrase, index)
        if label_match is None:
            return None
        label, end = label_match
        if not any(map(str.isalnum, label)):
            # Brackets around a label such as "] )" belong to the answer.
            is_alone = not (phrase[:index] + phrase[end:]).strip("\"'`. ")
            return Extraction(label) if is_alone else None
        closers = _CLOSERS.match(phrase, end)
        tail = phrase[closers.end() if closers else end :]
        is_letter = end - index == 1 and phrase[index].isalpha() and self._vocabulary.has_letters
        if is_letter and phrase[end : end + 1] in (")", ".", ":"):
            return self._read_lettered_option(label, tail, is_marked)
        if not tail:
            return Extraction(label)
        if is_letter and is_marked and _NUMERIC_OPTION.match(tail):
            return self._read_lettered_option(label, tail, is_marked)
        if is_letter and tail.startswith(("(", "[")):  # A function or an index, such as F(x).
            return None
        if phrase.startswith("I, ", index) and not is_marked:  # The pronoun.
            return None
        if label[-1].isdecimal() and "=" in tail and _OPERATION.match(tail):
            return None
        if is_letter and self.read_option_text(tail.lstrip(" ,-")) == Extraction(label):
            return Extraction(label)
        suffix = (_UNIT if label[-1].isdecimal() else _TRAILING_NOUN).match(tail)
        if suffix and label != "no":  # "No answer" and "no one" are not the label.
            tail = tail[suffix.end() :]
        is_phrase_end = self._is_phrase_end(label, tail)
        is_listed = not is_phrase_end and tail.startswith(",")
        if (
            is_listed
            or _ALTERNATIVE.match(tail)
            or (is_phrase_end and self._is_withdrawn(label, tail))
        ):
            return reject_candidates([label, *self._vocabulary.iter_mentions(tail)])
        return Extraction(label) if is_phrase_end else None

    def _match_label(self, phrase: str, index: int) -> tuple[str, int] | None:
        """Return the label at `index` of `phrase` and its end. A number must be complete."""
        label_match = self._vocabulary.match_label(phrase, index)
        numeral = _NUMERAL.match(phrase, index)
        if numeral is None:
            return label_match
        if label_match is None or label_match[1] < numeral.end():
            label = self._vocabulary.find_numeric_label(numeral[0])
            label = label or self._vocabulary.find_label(numeral[0].replace(",", ""))
            label_match = (label, numeral.end()) if label else None
        if label_match and has_numeric_suffix(phrase, label_match[1]):
            return label_match if _RATING_SCALE.match(phrase, label_match[1]) else None
        return label_match

    def _read_lettered_option(self, letter: str, tail: str, is_marked: bool) -> Extraction | None:
        """Return `letter`, which is punctuated as an option, unless the `tail` after it objects.

        The tail can be any text, since it usually quotes the option. It objects if it is another
        option's text, names a second letter, or, unless `is_marked`, calls the option wrong.
        """
        if tail[:1] == "." and tail[1:2].isalnum():  # An abbreviation such as "e.g.".
            return None
        option_text = tail.lstrip(".: -")
        if not option_text:
            return Extraction(letter)
        quoted_option = self.read_option_text(option_text)
        if quoted_option == Extraction(letter):
            return quoted_option
        sentence = tail[: find_sentence_end(tail, 1)]
        claim = _REASON.split(sentence, maxsplit=1)[0]
        rivals = [
            rival.lower()
            for rival in _SECOND_LETTER.findall(claim)
            if self._vocabulary.find_label(rival.lower()) or f"({rival})" in claim
        ]
        if not is_marked:  # An echo of the options on one line.
            rivals += [rival.lower() for rival in _NEXT_OPTION.findall(tail[:WINDOW_LENGTH])]
        if quoted_option and quoted_option.answer:
            rivals.append(quoted_option.answer)
        if _ALTERNATIVE.match(tail):
            rivals += self._vocabulary.iter_mentions(sentence)
        is_rejected = (
            not is_marked
            and _REJECTION.match(sentence)
            and not any(mention != letter for mention in self._vocabulary.iter_mentions(sentence))
        )
        # Option A with a negation that the question lacks starts a review of all options.
        starts_review = (
            letter == "a"
            and not is_marked
            and _NEGATION.search(sentence)
            and parse_options(self._question)
        )
        is_doubted = _DOUBT.search(sentence) or (not is_marked and _REFUSAL.search(sentence))
        if set(rivals) - {letter} or is_rejected or starts_review or is_doubted:
            return reject_candidates([letter, *rivals])
        return Extraction(letter)

    def _is_phrase_end(self, label: str, tail: str) -> bool:
        """Return whether `tail`, the text after `label`, ends the phrase or starts a comment."""
        if _PHRASE_END.match(tail) or _CLAUSE_AFTER_COMMA.match(tail):
            return True
        if tail.startswith(","):
            # In an open vocabulary, the next word could be an unknown label.
            return self._vocabulary.is_closed
        return label in ("yes", "no") and bool(_SUBJECT.match(tail))

    def _is_withdrawn(self, label: str, tail: str) -> bool:
        """Return whether `tail`, the text after `label`, doubts it or lists another label."""
        if not tail.strip(".! "):
            return False
        sentence = tail[: find_sentence_end(tail, 0)]
        if _DOUBT.search(sentence) or _REFUSAL.search(sentence):
            return True
        if _REJECTION.match(sentence) and len(sentence.split()) <= _MAX_REJECTION_WORD_COUNT:
            return True
        if self._lists_rival(label, tail):
            return True
        return not self._vocabulary.is_closed and bool(_SINGLE_WORD.match(tail))

    def _lists_rival(self, label: str, tail: str) -> bool:
        """Return whether `tail` lists a label besides `label`, before any reason or negation."""
        statement = tail[: find_sentence_end(tail, 1)]
        reason = _REASON.search(statement)
        search_end = min(reason.start() if reason else len(tail), find_sentence_end(tail, 0))
        for separator in _LIST_SEPARATOR.finditer(statement, 0, search_end):
            rival, end = self._vocabulary.match_label(statement, separator.end()) or (label, 0)
            if rival != label and (
                _LIST_ITEM_END.match(statement, end) or _ALTERNATIVE.match(statement, end)
            ):
                return True
        return False
