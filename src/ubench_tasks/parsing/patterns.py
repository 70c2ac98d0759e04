"""Searches with a user's regular expression, under a timeout that `re` does not have."""

import re
from functools import lru_cache
from math import inf
from time import monotonic
from typing import Any

_TIMEOUT_SECONDS = 1.0
_MIN_TIMEOUT_SECONDS = 0.02
_MIN_REPEATED_TIMEOUT_SECONDS = 0.002
_MIN_SECONDS_PER_CHARACTER = 1e-6
_RECOVERY_SECONDS = 5.0
# For `re`, braces without a repeat count are literal. `regex` reads `{e}` as fuzzy matching.
_ESCAPE_OR_FUZZY_BRACE = re.compile(r"\\N\{|\\.|(\{)(?=[\d<=+ ]*[deis])", re.DOTALL)


class _Timeout:
    """Shrinks with each timeout in a series, so that a batch of slow searches ends soon."""

    def __init__(self) -> None:
        """Start with a regex search timeout of one second, and no pattern that has timed out."""
        self._seconds = _TIMEOUT_SECONDS
        self._expired_at = -inf
        self._expired_patterns: set[str] = set()

    def get_seconds(self, pattern: str, text_length: int) -> float:
        """Return the timeout for searching `text_length` characters with `pattern`.

        It is shorter after recent timeouts, and is restored five seconds after the last one.
        """
        if monotonic() - self._expired_at > _RECOVERY_SECONDS:
            self._seconds = _TIMEOUT_SECONDS
        has_expired = pattern in self._expired_patterns
        min_seconds = _MIN_REPEATED_TIMEOUT_SECONDS if has_expired else _MIN_TIMEOUT_SECONDS
        return max(self._seconds, min_seconds + text_length * _MIN_SECONDS_PER_CHARACTER)

    def record_expiry(self, pattern: str) -> None:
        """Record that `pattern` timed out, and shorten the following timeouts."""
        self._expired_patterns.add(pattern)
        self._seconds /= 4
        self._expired_at = monotonic()


_TIMEOUT = _Timeout()


@lru_cache(maxsize=4096)
def _compile_pattern(pattern: str) -> Any:
    """Compile `pattern`, in the syntax of `re`, with the `regex` library."""
    import regex

    escaped_pattern = _ESCAPE_OR_FUZZY_BRACE.sub(
        lambda match: r"\{" if match[1] else match[0], pattern
    )
    return regex.compile(escaped_pattern, regex.VERSION0)


def has_match(pattern: str, text: str) -> bool:
    """Return whether `pattern`, in the syntax of `re`, matches anywhere in `text`.

    Raise `TimeoutError` if the search takes too much processor time.
    """
    compiled_pattern = _compile_pattern(pattern)
    try:
        return (
            compiled_pattern.search(text, timeout=_TIMEOUT.get_seconds(pattern, len(text)))
            is not None
        )
    except TimeoutError:
        raise _record_timeout(pattern) from None


def find_last_capture(pattern: str, text: str) -> str | None:
    """Return what the last non-empty match of `pattern` in `text` captures, or None.

    That is its first group that took part in the match, or else the entire match. Raise
    `TimeoutError` if the search takes too much processor time.
    """
    compiled_pattern = _compile_pattern(pattern)
    timeout_seconds = _TIMEOUT.get_seconds(pattern, len(text))
    last_match = None
    try:
        for match in compiled_pattern.finditer(text, timeout=timeout_seconds):
            if match[0] or any(match.groups()):
                last_match = match
    except TimeoutError:
        raise _record_timeout(pattern) from None
    if last_match is None:
        return None
    captures: list[str] = [group for group in last_match.groups() if group is not None]
    return captures[0] if captures else str(last_match[0])


def _record_timeout(pattern: str) -> TimeoutError:
    """Record that a search with `pattern` timed out, and return the error that says so."""
    _TIMEOUT.record_expiry(pattern)
    return TimeoutError(
        f"the pattern {pattern} timed out; rewrite it so that it does not backtrack, "
        "for example with possessive quantifiers such as `++`"
    )
