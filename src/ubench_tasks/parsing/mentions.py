"""Finds where a reply mentions a known answer, and whether it asserts that answer there.

No check uses this to score: it only selects the failures that are evidence of a misread reply.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from ubench_tasks.parsing.extraction.discourse import DISJUNCTION, NEGATION
from ubench_tasks.parsing.normalization import normalize_text
from ubench_tasks.parsing.sentences import split_sentences
from ubench_tasks.parsing.words import contains_phrase

_NEGATION_OR_HEDGE = re.compile(
    rf"{NEGATION}|(?<![a-z]){DISJUNCTION}|\?|\b(?:either|whether|if|unless|between|maybe|perhaps"
    r"|possibly|might|may be|could|unsure|unclear)\b"
)
_TOKEN = re.compile(r"\w+\s*|[^\w\s]+\s*")
_MAX_PREFIX_TOKENS = 4
_MAX_PREFIX_LENGTH = 40


def list_mentioned_answers(text: str, answers: Iterable[str]) -> list[str]:
    """Return those of the normalized `answers` that occur in `text` as whole words.

    A single letter must be a capital in `text`, so that the article "a" is not the choice "A".
    """
    normalized_text = normalize_text(text)
    return [
        answer
        for answer in answers
        if contains_phrase(normalized_text, answer)
        and (len(answer) > 1 or contains_phrase(text, answer.upper()))
    ]


def is_assertion(sentence: str, answer: str, other_answers: Sequence[str]) -> bool:
    """Return whether `sentence`, which mentions the normalized `answer`, asserts it.

    It does not if its other words have a negation, a hedge or a question mark, or one of the
    normalized `other_answers`.
    """
    other_words = re.sub(rf"(?i)(?<!\w){re.escape(answer)}(?!\w)", " ", sentence)
    if _NEGATION_OR_HEDGE.search(normalize_text(other_words)):
        return False
    return not list_mentioned_answers(other_words, other_answers)


def list_mentioning_sentences(text: str, answer: str) -> list[str]:
    """Return the sentences and lines of `text` that mention the normalized `answer`."""
    return [
        sentence for sentence in split_sentences(text) if list_mentioned_answers(sentence, [answer])
    ]


def iter_answer_prefixes(sentence: str, answer: str) -> Iterator[str]:
    """Yield the last one to four words and punctuation runs before `answer` in `sentence`.

    For "Final pick => b" and "b", they are "=> ", "pick => " and "Final pick => ". Only the last
    occurrence of `answer` counts.
    """
    matches = list(re.finditer(rf"(?i)(?<!\w){re.escape(answer)}(?!\w)", sentence))
    if not matches:
        return
    answer_start = matches[-1].start()
    tokens = _TOKEN.findall(sentence[max(answer_start - _MAX_PREFIX_LENGTH, 0) : answer_start])
    for token_count in range(1, min(len(tokens), _MAX_PREFIX_TOKENS) + 1):
        yield "".join(tokens[-token_count:])
