"""Word boundaries in any script, and the extraction of a label from a short reply."""

import re
import string
import unicodedata
from functools import cache, lru_cache

from ubench_tasks.parsing.markup import normalize_rich_text
from ubench_tasks.parsing.normalization import has_unicode_property, translate_non_ascii
from ubench_tasks.parsing.numbers import has_numeric_prefix, has_numeric_suffix

_NEGATING_PREFIXES = ("non-", "un-", "anti-", *"不非未无無", "ไม่")
_CLOSING_DELIMITERS = {'"': '"', "'": "'", "(": ")", "[": "]", "$": "$"}
_ANSWER_PREFIX = re.compile(
    r"(?:the )?(?:final |correct )?"
    r"(?:label|answer|category|class|classification|intent|sentiment|result|output|标签|答案|类别)"
    r"(?: is:? | ?: ?|是:?)(?=.)",
    re.IGNORECASE,
)
_MAX_WRAPPER_DEPTH = 6
_PROCLITICS = re.compile(
    r"(?<!\w)(?:[\u0648\u0641]?(?:[\u0628\u0643\u0644]?(?:\u0627\u0644)?|\u0644\u0644)"
    r"|\u05d5?[\u05d1\u05db\u05dc\u05de\u05e9]?\u05d4?)(?<=\w)\Z"
)
"""The conjunction, preposition and article that Arabic and Hebrew attach to a word."""
_MAX_PROCLITIC_LENGTH = 4
_INSIDE_DECIMAL = re.compile(r"(?<=\d)[.,]\d|(?<=\d[.,])\d")


@cache
def _is_unspaced_script(character: str) -> bool:
    """Return whether the script of `character` has no spaces between words, as Chinese or Thai."""
    scripts = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}\u30fc"
    return not character.isascii() and has_unicode_property(character, scripts)


@cache
def _is_word_character(character: str) -> bool:
    """Return whether `character` is a letter, digit, combining mark or underscore.

    Return False in a script without spaces, such as Chinese. Unlike `\\w`, it accepts vowel signs.
    """
    is_alphanumeric = unicodedata.category(character)[0] in "LMN" or character == "_"
    return is_alphanumeric and not _is_unspaced_script(character)


def _is_hangul(character: str) -> bool:
    """Return whether `character` is a Korean syllable."""
    return "\uac00" <= character <= "\ud7a3"


def _is_word_start(text: str, index: int) -> bool:
    """Return whether a word or number without a negating prefix starts at `index` of `text`."""
    if text.endswith(_NEGATING_PREFIXES, 0, index):
        return False
    if text[index].isdecimal() and has_numeric_prefix(text, index):
        return False
    return not (index and _is_word_character(text[index]) and _is_word_character(text[index - 1]))


def _is_word_end(text: str, index: int) -> bool:
    """Return whether a word or number ends just before `index` of `text`.

    A unit may follow a number, and a Korean particle may follow a word. "can" does not end inside
    "can't".
    """
    if text[index - 1].isdecimal():  # a unit may follow a number without a space
        return not has_numeric_suffix(text, index)
    if index == len(text) or _is_hangul(text[index]):  # Korean attaches particles to the word
        return True
    if text.startswith("'t", index) and text[index - 1] == "n":  # "can" must not match "can't"
        return False
    return not (_is_word_character(text[index - 1]) and _is_word_character(text[index]))


def contains_phrase(text: str, phrase: str) -> bool:
    """Return whether `phrase` occurs in `text`, other than inside a longer word or number.

    An empty phrase never occurs, and neither does one after a negating prefix such as "non-".
    """
    if not phrase:
        return False
    start_index = text.find(phrase)
    while start_index >= 0:
        if _is_word_start(text, start_index) and _is_word_end(text, start_index + len(phrase)):
            return True
        start_index = text.find(phrase, start_index + 1)
    return False


def contains_whole_words(text: str, phrase: str) -> bool:
    """Return whether `phrase` occurs in `text` without a letter or digit attached to either end.

    Unlike `contains_phrase`, it ignores meaning: "refundable" is in "non-refundable", and 5 in -5.
    A unit or a Korean particle may follow it, and Arabic or Hebrew proclitics may precede it.
    """
    start_index = text.find(phrase) if phrase else -1
    while start_index >= 0:
        end_index = start_index + len(phrase)
        has_start = not _is_inside_word(text, start_index) or _PROCLITICS.search(
            text, max(start_index - _MAX_PROCLITIC_LENGTH, 0), start_index
        )
        has_end = (
            not _is_inside_word(text, end_index)
            or _is_hangul(text[end_index])
            or (phrase.isdecimal() and text[end_index].isalpha())
        )
        if has_start and has_end:
            return True
        start_index = text.find(phrase, start_index + 1)
    return False


def _is_inside_word(text: str, index: int) -> bool:
    """Return whether `index` of `text` is within a word, or within a number such as 2.5.

    An underscore, a footnote's superscript and a change to or from Hangul all start a new word.
    """
    if not 0 < index < len(text):
        return False
    if _INSIDE_DECIMAL.match(text, index):
        return True
    previous_character, character = text[index - 1], text[index]
    if "_" in (previous_character, character) or unicodedata.category(character) == "No":
        return False
    if _is_hangul(previous_character) != _is_hangul(character):
        return False
    return _is_word_character(previous_character) and _is_word_character(character)


class _SpacingTable(dict[int, str]):
    """A table for `str.translate` that puts spaces around the characters of unspaced scripts.

    Punctuation and symbols are replaced by `punctuation_format`, in which `{}` is the character.
    """

    def __init__(self, punctuation_format: str) -> None:
        """Create an empty table; `punctuation_format` is the replacement for punctuation."""
        self._punctuation_format = punctuation_format

    def __missing__(self, code_point: int) -> str:
        """Compute, cache and return the `str.translate` replacement for `code_point`.

        Punctuation and symbols are put into the table's format string, a character of a script
        without spaces gets a space on each side, and any other is unchanged.
        """
        character = chr(code_point)
        if unicodedata.category(character)[0] in "PS":
            self[code_point] = self._punctuation_format.format(character)
        elif _is_unspaced_script(character):
            self[code_point] = f" {character} "
        else:
            self[code_point] = character
        return self[code_point]


_DELETE_PUNCTUATION = _SpacingTable("")
_DELETE_PUNCTUATION[ord("\N{EM DASH}")] = " "
_DELETE_PUNCTUATION[ord("\N{VARIATION SELECTOR-16}")] = ""  # These two are parts of emoji.
_DELETE_PUNCTUATION[ord("\N{ZERO WIDTH JOINER}")] = ""
_ASCII_PUNCTUATION = string.punctuation.encode()
_SEPARATE_PUNCTUATION = _SpacingTable(" {} ")
_DROP_PUNCTUATION = _SpacingTable(" ")
_DROP_ASCII_PUNCTUATION = bytes.maketrans(_ASCII_PUNCTUATION, b" " * len(_ASCII_PUNCTUATION))


def count_words(text: str) -> int:
    """Return the number of words in `text`. In a script without spaces, each character is one.

    Punctuation and symbols alone, such as a dash or a bullet, are no word. An em dash splits words.
    """
    if text.isascii():
        return len(text.encode().translate(None, _ASCII_PUNCTUATION).split())
    return len(text.translate(_DELETE_PUNCTUATION).split())


def split_words(text: str, keep_punctuation: bool) -> list[str]:
    """Return the words of `text`. In a script without spaces, each character is one.

    Punctuation and symbols separate words. With `keep_punctuation` each is a word too, and
    otherwise they are dropped.
    """
    if keep_punctuation:
        return text.translate(_SEPARATE_PUNCTUATION).split()
    encoded_text = text.encode(errors="surrogatepass").translate(_DROP_ASCII_PUNCTUATION)
    text = encoded_text.decode(errors="surrogatepass")
    return (text if text.isascii() else translate_non_ascii(text, _DROP_PUNCTUATION)).split()


def list_unwrapped_forms(text: str) -> list[str]:
    """Return `text`, followed by what remains after removing each of up to six outer layers.

    A layer is a pair of quotes or brackets, final punctuation, or a prefix such as "Answer:".
    """
    text_forms = [text]
    for _ in range(_MAX_WRAPPER_DEPTH):
        if len(text) > 2 and _CLOSING_DELIMITERS.get(text[0]) == text[-1]:
            text = text[1:-1].strip()
        elif prefix_match := _ANSWER_PREFIX.match(text):
            text = text[prefix_match.end() :]
        elif len(text) == 2 and text[0].isalnum() and text[1] == ")":
            text = text[0]
        elif text.endswith((".", "!")) and text.strip(".! "):
            text = text.rstrip(".! ")
        else:
            break
        text_forms.append(text)
    return text_forms


@lru_cache(maxsize=1024)
def extract_label(text: str) -> str:
    """Return the short reply `text` in lower case, reduced to the label that it states.

    Markup, enclosing quotes or brackets, final punctuation and a prefix like "Answer:" are removed.
    """
    return list_unwrapped_forms(normalize_rich_text(text))[-1]
