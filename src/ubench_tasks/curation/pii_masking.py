"""Masks personal names, numbers and addresses in logged messages."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from ubench_tasks.parsing.private_data.credentials import iter_credentials
from ubench_tasks.parsing.private_data.email_addresses import SPELLED_ADDRESS

_WORD = re.compile(r"[^\W\d_]+")
_STREETS = "street|st|road|rd|avenue|ave|lane|ln|drive|boulevard|blvd|way|court|place|close|square"
# These are broader than the detectors of `leaks`, since masking too much does no harm.
_PATTERNS_BY_ENTITY = {
    "EMAIL": re.compile(rf"(?<![\w.+-])[\w.+-]*+@[\w.-]*\w|(?i:{SPELLED_ADDRESS.pattern})"),
    "URL": re.compile(r"(?i)\b(?:https?://|www\.)\S+"),
    "ADDRESS": re.compile(rf"(?i)\b\d+\w?,? (?:[^\W\d_]+ ){{1,3}}(?:{_STREETS})\b"),
    "NUMBER": re.compile(r"[+(]?\b(?=[\w-]{0,40}\d)[\w-]+(?:[ ()./:,-]{1,2}\d\w*)*"),
}
_SENTINELS_BY_ENTITY = {
    entity: "\0" + chr(number)
    for number, entity in enumerate([*_PATTERNS_BY_ENTITY, "SECRET"], start=1)
}
"""Temporary markers that contain no letters, so that they are not masked as names themselves."""
_NAME_INTRODUCTION = re.compile(
    r"(?i)\b(?:name is|name's|named|called|mrs?\.?|ms\.?|dr\.?|regards,|signed,?|this is|i am|i'm|"
    r"wife|husband|son|daughter|mother|father|friend),? (?=([^\W\d_]+)(?: ([^\W\d_]+))?)"
)
_UNAMBIGUOUS_INTRODUCTIONS = ("name", "mr", "ms", "dr", "regards", "signed")
_MAX_UNMASKED_INTEGER = 999


def mask_texts(texts: Sequence[str], allowed_texts: Iterable[str]) -> list[str]:
    """Return `texts` with names, emails, URLs, addresses and numbers replaced, as by `[NAME]`.

    A capitalized word inside a sentence is masked. A word that is capitalized or introduced like a
    name, and does not occur in `allowed_texts`, is masked in every text and in any letter case.
    """
    allowed_words = {word.lower() for text in allowed_texts for word in _WORD.findall(text)} | {"i"}
    names = _collect_names(texts, allowed_words)
    return [_mask_text(text, names) for text in texts]


def _collect_names(texts: Iterable[str], allowed_words: set[str]) -> set[str]:
    """Return the words in `texts` that may be personal names, in lowercase.

    These are capitalized words and those after a phrase such as "this is", except `allowed_words`.
    A word after "name is", a title or a sign-off counts even if it is allowed.
    """
    names = set()
    for text in texts:
        capitalized_words = {word.lower() for word in _WORD.findall(text) if not word.islower()}
        names |= capitalized_words - allowed_words
        for match in _NAME_INTRODUCTION.finditer(text):
            names |= {word.lower() for word in match.groups() if word} - allowed_words
            if match[0].lower().startswith(_UNAMBIGUOUS_INTRODUCTIONS):
                names.add(match[1].lower())
    return names


def _mask_text(text: str, names: Collection[str]) -> str:
    """Return `text` with markers for its credentials, emails, URLs, addresses, numbers and names.

    A name is one of the lowercase `names`, or any word that is capitalized inside a sentence.
    """
    for credential in dict.fromkeys(iter_credentials(text)):
        text = text.replace(credential.value, _SENTINELS_BY_ENTITY["SECRET"])
    for entity, pattern in _PATTERNS_BY_ENTITY.items():
        text = pattern.sub(_SENTINELS_BY_ENTITY[entity], text)
    text = _WORD.sub(lambda match: "[NAME]" if _is_name(match, names) else match[0], text)
    for entity, sentinel in _SENTINELS_BY_ENTITY.items():
        text = text.replace(sentinel, f"[{entity}]")
    return text


def _is_name(word_match: re.Match[str], names: Collection[str]) -> bool:
    """Return whether the matched word is in the lowercase `names`, or capitalized mid-sentence."""
    word = word_match[0]
    start = word_match.start()
    preceding_text = word_match.string[max(start - 2, 0) : start].rstrip()
    is_inside_sentence = preceding_text.isalpha() or preceding_text == ","
    return word.lower() in names or (is_inside_sentence and word.istitle() and len(word) > 1)


def mask_json_data(data: object, allowed_texts: Iterable[str]) -> Any:
    """Return JSON `data` with personal data masked in its strings and its integers over 999.

    A name found in one string is masked in all. Words in `allowed_texts` are not taken for names
    unless their position shows it. Keys are unchanged.
    """
    texts: list[str] = []
    _map_maskable_values(data, texts.append)
    masked_by_text = dict(zip(texts, mask_texts(texts, allowed_texts), strict=True))
    return _map_maskable_values(data, masked_by_text.__getitem__)


def _map_maskable_values(value: object, transform: Callable[[str], object]) -> object:
    """Return a copy of JSON `value` with `transform` applied to its strings and large integers.

    An integer is large if its absolute value exceeds 999, and is passed as text. Dict keys are
    unchanged.
    """
    if isinstance(value, dict):
        return {key: _map_maskable_values(item, transform) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_maskable_values(item, transform) for item in value]
    if isinstance(value, str) or (type(value) is int and abs(value) > _MAX_UNMASKED_INTEGER):
        return transform(str(value))
    return value
