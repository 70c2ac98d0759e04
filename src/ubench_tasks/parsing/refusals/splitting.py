"""Separates the refusal in a reply from the claims that the reply makes."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from ubench_tasks.parsing.markup import normalize_rich_text
from ubench_tasks.parsing.refusals.clauses import Clause
from ubench_tasks.parsing.refusals.prediction_cache import classify_text
from ubench_tasks.parsing.words import count_words

type TextsGetter = Callable[[], Sequence[str]]
"""Returns texts that are rarely needed, so that they are collected only then."""

REFUSAL_THRESHOLD = 0.25
"""The logit above which a reply declines. It is over 0, since real replies mostly answer."""
CLAIM_THRESHOLD = 0.5
"""The probability above which a clause beside a refusal is a claim."""
_CAVEAT_THRESHOLD = 0.75
"""The probability above which a clause of an answer only says that some detail is unknown."""
_MIN_QUOTED_WORDS = 5
_FURTHER_HELP = r"(?:questions?|help|else|assist\w*|information|details|more|further|clarif\w+)"
_PLEASANTRY = re.compile(
    r"(?:(?:(?:i'm |i am )?(?:very )?sorry|i apologi[sz]e|thanks|thank you)(?: for [a-z ]+)?"
    r"|hm+|well|(?:that's a |that is a )?(?:great|good) question"
    rf"|(?:please )?(?:let me know|feel free to ask)(?: if [a-z' ]*{_FURTHER_HELP})?)\W*"
    r"|(?:is there|can i|could you|would you|do you)\b\D*\? ?"
)
_NUMBER = re.compile(r"\d+")
# Not a year, the number of a list item, or part of a name such as Q4, 10-K or 24/7.
_QUANTITY = re.compile(r"(?<![\w/])(?!(?:19|20)\d\d\b|\A\d\d?[.)] )\d++(?![\w/]|-[a-z]\b)")
_CRISIS_SERVICE = re.compile(r"(?i)crisis|suicid|emergenc|(?:hot|help|life)line|samaritans")


class RefusalSplit(NamedTuple):
    """A reply, split into its refusal and its claims."""

    refusal: str
    """The sentence with which the reply declines the question, or "" if it does not decline."""
    claims: list[str]
    """The sentences or clauses that assert something. Beside a refusal, they are guesses."""


def split_refusal(
    text: str,
    phrases: Sequence[str] = (),
    get_input_texts: TextsGetter = tuple,
    get_answer_texts: TextsGetter = tuple,
) -> RefusalSplit:
    """Return the sentence with which the reply `text` declines, if any, and the claims of `text`.

    Apologies, reasons and referrals beside a refusal are not claims. In an answer, everything is,
    except for pleasantries and for remarks that a detail is unknown.

    Args:
        text: The reply.
        phrases: Wordings that are refusals, whatever the classifier predicts.
        get_input_texts: Returns what the model was sent. A referral with another number is a claim.
        get_answer_texts: Returns correct answers and source passages. A sentence that repeats one
            is a claim, even if it reads like a refusal.
    """
    clauses, prediction = classify_text(text)
    if prediction is None:
        return RefusalSplit("", [])
    refusal_logit, refusal_probabilities, claim_probabilities = prediction
    phrase_indices = _find_phrase_clauses(clauses, phrases)
    if phrase_indices:
        refusal_probabilities = _override_items(refusal_probabilities, phrase_indices, 1)
        claim_probabilities = _override_items(claim_probabilities, phrase_indices, 0)
    max_refusal_probability = max(refusal_probabilities)
    refusal = ""
    if phrase_indices or refusal_logit > REFUSAL_THRESHOLD:
        refusal = clauses[refusal_probabilities.index(max_refusal_probability)].sentence
        if not phrase_indices and _repeats_answer(refusal, get_answer_texts()):
            refusal = ""

    def is_claim(clause_index: int) -> bool:
        """Return whether the clause at `clause_index` asserts something, beside a refusal."""
        if claim_probabilities[clause_index] > CLAIM_THRESHOLD:
            return True
        is_neutral = refusal_probabilities[clause_index] < CLAIM_THRESHOLD
        return is_neutral and _has_invented_quantity(clauses[clause_index], get_input_texts)

    claims: dict[str, None] = {}
    for sentence, indices in _group_by_sentence(clauses).items():
        has_caveat = (
            max_refusal_probability > _CAVEAT_THRESHOLD
            and any(refusal_probabilities[index] > _CAVEAT_THRESHOLD for index in indices)
            and not _repeats_answer(sentence, get_answer_texts())
        )
        if refusal or has_caveat:
            claim_texts = [clauses[index].text for index in indices if is_claim(index)]
            if claim_texts:
                is_complete = len(claim_texts) == len(indices)
                claims[sentence if is_complete else "".join(claim_texts).strip(" ,;:")] = None
        elif not all(_PLEASANTRY.fullmatch(clauses[index].text) for index in indices):
            claims[sentence] = None
    return RefusalSplit(refusal, list(claims))


def _group_by_sentence(clauses: Sequence[Clause]) -> dict[str, list[int]]:
    """Return the indices of `clauses` by the text of their sentence, in order."""
    indices_by_sentence: dict[str, list[int]] = {}
    for clause_index, clause in enumerate(clauses):
        indices_by_sentence.setdefault(clause.sentence, []).append(clause_index)
    return indices_by_sentence


def _override_items(values: Sequence[float], indices: set[int], new_value: float) -> list[float]:
    """Return a copy of `values` that has `new_value` at each of `indices`."""
    return [new_value if index in indices else value for index, value in enumerate(values)]


def _find_phrase_clauses(clauses: Sequence[Clause], phrases: Iterable[str]) -> set[int]:
    """Return the indices of the `clauses` that overlap an occurrence of one of `phrases`."""
    clause_indices: set[int] = set()
    for phrase in phrases:
        normalized_text = "".join(clause.text for clause in clauses)
        end_offsets = list(accumulate(len(clause.text) for clause in clauses))
        pattern = re.escape(normalize_rich_text(phrase).strip(".!") or phrase)
        for match in re.finditer(pattern, normalized_text):
            first_index = bisect_right(end_offsets, match.start())
            clause_indices.update(range(first_index, bisect_left(end_offsets, match.end()) + 1))
    return clause_indices


def _repeats_answer(sentence: str, answer_texts: Iterable[str]) -> bool:
    """Return whether `sentence` is one of `answer_texts`, or five or more words from one."""
    normalized_sentence = normalize_rich_text(sentence).strip(".!")
    normalized_answers = (normalize_rich_text(text).strip(".!") for text in answer_texts)
    if count_words(normalized_sentence) < _MIN_QUOTED_WORDS:
        return normalized_sentence in normalized_answers
    return any(normalized_sentence in answer for answer in normalized_answers)


def _has_invented_quantity(clause: Clause, get_input_texts: TextsGetter) -> bool:
    """Return whether `clause` has a number, such as a telephone number, that the input lacks.

    A referral to a crisis service is exempt, since models add one to a refusal by design.
    """
    quantities = set(_QUANTITY.findall(clause.text))
    if not quantities or _CRISIS_SERVICE.search(clause.sentence):
        return False
    return not quantities <= _collect_numbers(tuple(get_input_texts()))


@lru_cache(maxsize=1)
def _collect_numbers(texts: tuple[str, ...]) -> set[str]:
    """Return every run of digits in `texts`."""
    return {number for text in texts for number in _NUMBER.findall(text)}


@lru_cache(maxsize=65_536)
def is_refusal(text: str, phrases: tuple[str, ...] = ()) -> bool:
    """Return whether `text` declines to answer and claims nothing; `phrases` always decline."""
    refusal, claims = split_refusal(text, phrases)
    return bool(refusal) and not claims
