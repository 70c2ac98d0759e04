"""Splits text into sentences, and into overlapping windows that fit a judge's context."""

import re

_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z][a-z]\.)(?<!\.\w\.)(?<!^\d\.)\s+(?![a-z])|\n+|(?<=[\u3002\uff01\uff1f])",
    re.MULTILINE,
)


def split_sentences(text: str) -> list[str]:
    """Return the sentences and lines of `text` that contain a letter or a digit."""
    segments = (segment.strip() for segment in _SENTENCE_END.split(text))
    return [segment for segment in segments if any(map(str.isalnum, segment))]


def split_windows(text: str, max_length: int) -> list[str]:
    """Split `text` into windows of up to `max_length` characters that overlap by at least 1/4."""
    min_overlap = max_length // 4
    boundary_slack = max_length // 8
    windows = []
    start_index = 0
    while start_index + max_length < len(text):
        max_end = start_index + max_length
        end_index = _find_boundary(text, max_end - boundary_slack, max_end)
        windows.append(text[start_index:end_index])
        max_start = end_index - min_overlap
        start_index = _find_boundary(text, max_start - boundary_slack, max_start)
    return [*windows, text[start_index:]]


def _find_boundary(text: str, min_index: int, max_index: int) -> int:
    """Return the index at which to split `text`, from `min_index` to `max_index`.

    It follows the last newline in that range, else the last full stop before a space, else the last
    space. Return `max_index` if there is none.
    """
    for separator in ("\n", ". ", " "):
        separator_index = text.rfind(separator, min_index, max_index)
        if separator_index >= 0:
            return separator_index + 1
    return max_index
