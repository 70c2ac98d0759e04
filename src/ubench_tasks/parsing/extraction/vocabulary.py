"""The labels that an extraction can recognize, and how to find one at an index of a text."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cached_property
from string import ascii_lowercase, digits

from ubench_tasks.parsing.numbers import parse_number
from ubench_tasks.parsing.words import extract_label

_MIN_LETTER_COUNT = 10
_MIN_LIST_WORD_COUNT = 3
_MAX_SEARCHED_TOKEN_COUNT = 50
_MAX_DECORATION_LENGTH = 80
# If a benchmark has one label of a family, a reply can give any other.
_LABEL_FAMILIES = (
    frozenset({"yes", "no"}),
    frozenset({"true", "false"}),
    frozenset({"valid", "invalid"}),
    frozenset({"positive", "negative", "neutral", "mixed"}),
    frozenset(digits),
)
_UNSPACED_CHARACTERS = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"
# Underscores, and hyphens between letters, separate tokens as spaces do.
_TOKEN = re.compile(
    rf"(?:[\s_]|(?<=[^\W\d])-(?=[^\W\d]))*+([^\W_{_UNSPACED_CHARACTERS}]++|\S)", re.DOTALL
)
_MENTION_START = re.compile(rf"[^\W_{_UNSPACED_CHARACTERS}]++|\S")
# A capital letter on its own. "A" and "I" before a word are words themselves.
_LETTER = re.compile(r"[A-Z](?<![\w~\\].)(?![\w'(])(?!(?<=[AI]) (?!or\b|and\b|is\b))")


class LabelVocabulary:
    """The normalized labels of a benchmark, with the labels that those imply.

    "yes" implies "no", and a single letter implies the letters of a multiple-choice question.

    Attributes:
        labels: The benchmark's own labels.
        numeric_labels: Those that the cases state as numbers.
        has_letters: Whether any label is a single letter from a to z.
    """

    def __init__(self, labels: Iterable[str] = (), numeric_labels: Iterable[str] = ()) -> None:
        """Store `labels`. Those in `numeric_labels` also match other spellings of their value."""
        self.labels = frozenset(labels)
        self.numeric_labels = frozenset(numeric_labels)
        self._labels_by_value: dict[Decimal | None, str] = {
            value: label
            for label in sorted(self.numeric_labels)
            if (value := parse_number(label)) is not None
        }
        self._max_bare_length = max(map(len, self.labels), default=0) + _MAX_DECORATION_LENGTH
        self.has_letters = any(
            letter in self.labels or f"({letter})" in self.labels for letter in ascii_lowercase
        )

    @cached_property
    def _implied_labels(self) -> frozenset[str]:
        """The members of each family of labels, such as yes and no, that the benchmark uses."""
        families = [family for family in _LABEL_FAMILIES if family & self.labels]
        if self.has_letters:
            last_letter = max(self.labels & set(ascii_lowercase), default="a")
            letter_count = max(_MIN_LETTER_COUNT, ascii_lowercase.index(last_letter) + 1)
            families.append(frozenset(ascii_lowercase[:letter_count]))
        return frozenset().union(*families)

    @cached_property
    def is_closed(self) -> bool:
        """Whether every possible label is known, so that an unknown word cannot be a rival."""
        return bool(self.labels) and self.labels <= self._implied_labels

    @cached_property
    def _labels_by_key(self) -> dict[str, str]:
        """Each label by its tokens, joined with spaces. A proper prefix of a label maps to ""."""
        labels_by_key: dict[str, str] = {}
        spellings = [(label, label) for label in sorted(self._implied_labels)]
        for label in sorted(self.labels):
            spellings.append((extract_label(label), label))
            if label.count(" ") + 1 >= _MIN_LIST_WORD_COUNT:  # A word list can gain commas.
                spellings.append((label.replace(" ", ", "), label))
            spellings.append((label.rstrip("?"), label))
        for spelling, label in [*spellings, *((label, label) for label in sorted(self.labels))]:
            keys = [key for key, _ in _iter_keys(spelling, 0)]
            for key in keys:
                labels_by_key.setdefault(key, "")
            if keys:
                labels_by_key[keys[-1]] = label
        return labels_by_key

    def match_label(self, text: str, index: int = 0) -> tuple[str, int] | None:
        """Return the longest label that starts at `index` of `text` and its end index, or None."""
        longest_match = None
        for key, end in _iter_keys(text, index):
            label = self._labels_by_key.get(key)
            if label is None:
                break
            if label:
                longest_match = (label, end)
        return longest_match

    def find_label(self, normalized_text: str) -> str | None:
        """Return the label that all of `normalized_text` spells, or None."""
        if normalized_text in self.labels:
            return normalized_text
        label_match = self.match_label(normalized_text)
        if label_match and label_match[1] == len(normalized_text):
            return label_match[0]
        return self.find_numeric_label(normalized_text)

    def find_bare_label(self, text: str) -> str | None:
        """Return the label that `text` is, apart from markup, quotes or "Answer:", or None."""
        if text in self.labels:
            return text
        if len(text) > self._max_bare_length:
            return None
        return self.find_label(extract_label(text))

    def find_numeric_label(self, numeral: str) -> str | None:
        """Return the numeric label that has the value of `numeral`, or None."""
        return self._labels_by_value.get(parse_number(numeral)) if self._labels_by_value else None

    @cached_property
    def _first_tokens(self) -> list[str]:
        """The distinct first tokens of the labels, except for single letters."""
        tokens = {key.split()[0] for key in self._labels_by_key}
        return sorted(
            tokens - set(ascii_lowercase) if self.has_letters and self.is_closed else tokens
        )

    def may_occur_in(self, lowercase_text: str) -> bool:
        """Return False if a quick search shows that `lowercase_text` contains no label."""
        if self.has_letters or len(self._first_tokens) > _MAX_SEARCHED_TOKEN_COUNT:
            return True
        is_found = any(token in lowercase_text for token in self._first_tokens)
        return is_found or bool(self.numeric_labels) or not lowercase_text.isascii()

    def iter_mentions(self, text: str) -> Iterator[str]:
        """Yield the labels that occur in `text`. A letter counts only if it cannot be a word."""
        if not self.may_occur_in(text.lower()):
            return
        end = 0
        for token in (_MENTION_START if self._first_tokens else _LETTER).finditer(text):
            if token.start() < end or f" {token[0].casefold()}" not in self._labels_by_key:
                continue
            is_latin_letter = len(token[0]) == 1 and token[0].casefold() in ascii_lowercase
            label_match = self.match_label(text, token.start())
            if label_match is None:
                continue
            label, end = label_match
            if not is_latin_letter or end > token.end() or _LETTER.match(text, token.start()):
                yield label


NO_LABELS = LabelVocabulary()


def _iter_keys(text: str, index: int) -> Iterator[tuple[str, int]]:
    """Yield the lookup key and end index of each sequence of tokens from `index` of `text`."""
    key = ""
    while token := _TOKEN.match(text, index):
        key += f" {token[1].casefold()}"
        index = token.end()
        yield key, index
