"""Highlighting of differences and unsupported claims in a text."""

import re
from collections.abc import Container, Iterable, Sequence
from difflib import SequenceMatcher
from itertools import groupby

from ubench_tasks.parsing.citations import find_citation_markers
from ubench_tasks.reports.document import Span

_TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)


def mark_differences(text: str, reference_texts: Iterable[str]) -> list[Span]:
    """Return `text` with the words highlighted that differ from any of `reference_texts`."""
    tokens = _TOKEN.findall(text)
    marked_indices: set[int] = set()
    for reference_text in reference_texts:
        matcher = SequenceMatcher(None, tokens, _TOKEN.findall(reference_text), autojunk=False)
        for operation, start, end, _, _ in matcher.get_opcodes():
            if operation != "equal" and "".join(tokens[start:end]).strip():
                marked_indices.update(range(start, end))
    return _build_spans(tokens, marked_indices)


def mark_claims(text: str, claims: Iterable[str]) -> list[Span]:
    """Return `text` as spans, with the first occurrence of each of `claims` highlighted.

    `claims` are statements from `text`. Each is matched by its words, because its markup and
    citations have been stripped. One that is not found is ignored.
    """
    characters = list(text)
    for marker in find_citation_markers(text):
        characters[marker.start : marker.end] = " " * (marker.end - marker.start)
    uncited_text = "".join(characters)
    marked_indices: set[int] = set()
    for claim in claims:
        words = re.findall(r"\w+", claim)
        if words and (match := re.search(r"\W+".join(words), uncited_text)):
            marked_indices.update(range(*match.span()))
    return _build_spans(text, marked_indices) if marked_indices else [Span(text)]


def _build_spans(tokens: Sequence[str], marked_indices: Container[int]) -> list[Span]:
    """Join `tokens` into alternating spans, with those at `marked_indices` highlighted."""
    return [
        Span("".join(tokens[index] for index in indices), "marked" if is_marked else "")
        for is_marked, indices in groupby(range(len(tokens)), marked_indices.__contains__)
    ]
