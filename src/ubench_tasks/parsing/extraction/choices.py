"""Parses the options of a question, so that a reply can give one by its text."""

import re
from functools import lru_cache
from string import ascii_lowercase

from ubench_tasks.parsing.words import extract_label

_OPTION = re.compile(
    r"(?:^[ \t*-]*+\(?|(?<=\s)(?:\(|(?=[A-Z][.)] )))([A-Z]|[a-z](?=\)))[.):]\**[ \t]", re.M
)
_MAX_QUESTION_LENGTH = 20_000
_MIN_OPTION_COUNT = 2
_PLAIN_WORDS = re.compile(r"[A-Za-z0-9]++(?: [A-Za-z0-9]++)*+")
_FIRST_WORD = re.compile(r"[A-Za-z]++(?= )")
_WORD_AFTER_MARKER = re.compile(
    r"[.):](?<=[a-z].)(?<![a-z][a-z].)\**+[ \t][^a-z\n]*+(?:\\[a-z]++\{)?(?=([a-z]++))"
)
_ENUMERATION = re.compile(r"(?<![\w-])[\w-]++(?:, [\w-]++){0,30},? or [\w-]++(?! \w)")
_ENUMERATION_SEPARATOR = re.compile(r",? or |, ")


def may_start_option(question: str, phrase: str) -> bool:
    """Return False if a quick search shows that no option of `question` starts like `phrase`."""
    first_word = _FIRST_WORD.match(phrase)
    if first_word is None:
        return True
    return first_word[0].lower() in _find_words_after_punctuation(question)


@lru_cache(maxsize=1)
def _find_words_after_punctuation(question: str) -> frozenset[str]:
    """Return the lower-case words of `question` that could follow the marker of an option."""
    return frozenset(_WORD_AFTER_MARKER.findall(question[-_MAX_QUESTION_LENGTH:].lower()))


def find_option_letter(question: str, option_text: str) -> str | None:
    """Return the lower-case letter of the only option of `question` that is `option_text`.

    Return None if there is no such option, or several.
    """
    # Parsing and normalizing all options would take longer than the rest of an extraction.
    plain_words = max(_PLAIN_WORDS.findall(option_text), key=len, default="").lower()
    if plain_words not in question[-_MAX_QUESTION_LENGTH:].lower():
        return None
    letters = [
        letter
        for letter, option in zip(ascii_lowercase, parse_options(question), strict=False)
        if option
        and plain_words in option.lower()
        and extract_label(option) == extract_label(option_text)
    ]
    return letters[0] if len(letters) == 1 else None


def find_offered_labels(question: str, label: str) -> list[str]:
    """Return the words of a list such as "a, b or c" in `question` that has `label`, or []."""
    if " or " not in question:
        return []
    for enumeration in _ENUMERATION.findall(question[-_MAX_QUESTION_LENGTH:].lower()):
        offered_labels = _ENUMERATION_SEPARATOR.split(enumeration)
        if label in offered_labels:
            return offered_labels
    return []


@lru_cache(maxsize=256)
def parse_options(question: str) -> tuple[str, ...]:
    """Return the text of each option in `question`, starting with that of option A.

    Options are marked "A.", "A)" or "(A)", in alphabetical order. Of several lists, as in a
    few-shot prompt, the last counts.
    """
    question = question[-_MAX_QUESTION_LENGTH:]
    markers: list[re.Match[str]] = []
    current_markers: list[re.Match[str]] = []
    for marker in _OPTION.finditer(question):
        option_index = ord(marker[1].lower()) - ord("a")
        if option_index == 0:
            current_markers = [marker]
        elif option_index == len(current_markers):
            current_markers.append(marker)
            markers = current_markers
    if len(markers) < _MIN_OPTION_COUNT:
        return ()
    ends = [*(marker.start() for marker in markers[1:]), len(question)]
    return tuple(
        question[marker.end() : end].partition("\n")[0].rstrip(" ,;")
        for marker, end in zip(markers, ends, strict=True)
    )
