"""Splits a reply into the clauses and tokens that the refusal classifier reads.

The weights are trained on the output of this module, so a change here requires training them again.
"""

import re
from typing import NamedTuple

from ubench_tasks.parsing.markup import normalize_rich_text
from ubench_tasks.parsing.sentences import split_sentences
from ubench_tasks.parsing.words import split_words

_CONJUNCTIONS = (
    "but|however|though|although|beyond|except|other than|apart from|aside from|and (?:i|we|it)"
    "|pero|mais|aber|mas|ma|но|tetapi|tapi|و?لكن\\w{0,3}|लेकिन|কিন্তু"
)
# A list item or an example has no meaning apart from the clause that it continues.
_CONTINUATION = r"(?:[a-z]++ )?[a-z]++,|(?:or|and)(?: [a-z]++){1,2}[.,]|such as |including "
_CLAUSE_BOUNDARY = re.compile(
    rf" (?:(?<=, )(?!{_CONTINUATION})|(?<=[;:\N{{ARABIC COMMA}}] )|(?<=지만 )"
    rf"|(?=\(|- |(?:{_CONJUNCTIONS}) ))"
    r"|[,;:\N{IDEOGRAPHIC COMMA}](?=[^\x00-\x7f])"
)
_CONTRACTIONS = {
    "can't": "can not",
    "cannot": "can not",
    "won't": "will not",
    "n't": " not",
    "i'm": "i am",
}
_INNER_QUOTATION = re.compile(r""" (?<=\w )(?<! is )(["']).{1,80}?\1(?= \w)""")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_HANGUL_SYLLABLE = re.compile(r"[\uac00-\ud7a3]")


class Clause(NamedTuple):
    """A part of a sentence, between punctuation marks or conjunctions."""

    sentence: str
    """The entire sentence, as it was written."""
    text: str
    """The clause in lower case and without markup. A sentence's clauses concatenate to it."""


def split_clauses(text: str) -> list[Clause]:
    """Return the clauses of all sentences of `text`, in order. None is blank."""
    clauses = []
    for sentence in split_sentences(text):
        normalized_sentence = normalize_rich_text(sentence)
        start_index = 0
        for boundary in _CLAUSE_BOUNDARY.finditer(normalized_sentence):
            clauses.append(Clause(sentence, normalized_sentence[start_index : boundary.end()]))
            start_index = boundary.end()
        if normalized_sentence:
            clauses.append(Clause(sentence, normalized_sentence[start_index:] + " "))
    return clauses


def tokenize_clause(clause_text: str) -> list[str]:
    """Return the words and punctuation marks of the lowercase `clause_text`.

    English contractions are expanded, and every number becomes "0". A quotation inside the clause
    is emptied, since the speaker does not assert it. In Chinese, Japanese and Korean, each
    character is a token.
    """
    clause_text = _INNER_QUOTATION.sub(' " "', clause_text)
    if "'" in clause_text or "cannot" in clause_text:
        for contraction, expansion in _CONTRACTIONS.items():
            clause_text = clause_text.replace(contraction, expansion)
    clause_text = _NUMBER.sub("0", clause_text)
    if not clause_text.isascii():
        clause_text = _HANGUL_SYLLABLE.sub(r" \g<0> ", clause_text)
    return split_words(clause_text, keep_punctuation=True)
