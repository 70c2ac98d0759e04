"""The exceptions of the public API, and the formatting of their messages."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from ubench_tasks.redaction import SECRETS

_MAX_LISTED_CHOICES = 50


class UbenchError(Exception):
    """Invalid input or usage. The commands print it without a traceback and exit with 2.

    Args:
        message: What is invalid and how to correct it. Secrets in it are redacted.
        location: The file, or `file:line`, with which to prefix `message`.
    """

    def __init__(self, message: str, location: object = None) -> None:
        """Store `message`, prefixed with any `location` (file or `file:line`), secrets redacted."""
        super().__init__(SECRETS.redact_text(f"{location}: {message}" if location else message))


class Skip(Exception):
    """Raised by a check that does not apply to a case. `pytest.skip` has the same effect.

    Its one argument is the reason, which the result's notes show.
    """


def format_unknown_choice(kind: str, name: str, choices: Iterable[str]) -> str:
    """Return the error message for a `name` that is not among the `choices` of a `kind`.

    It suggests the closest choice, and lists the valid ones.
    """
    sorted_choices = sorted(choices)
    close_matches = get_close_matches(name, sorted_choices, n=1)
    suggestion = f" (did you mean {close_matches[0]!r}?)" if close_matches else ""
    listed_choices = ", ".join(sorted_choices[:_MAX_LISTED_CHOICES]) or "nothing"
    if len(sorted_choices) > _MAX_LISTED_CHOICES:
        listed_choices += ", …"
    return f"unknown {kind} {name!r}{suggestion}; choose from: {listed_choices}"


def describe_exception(error: BaseException) -> str:
    """Return the type and message of `error`, raised by third-party code, on one line."""
    try:
        message = str(error)
    except Exception:  # Its `__str__` is third-party code too.
        message = ascii(error.args)
    return " ".join(f"{type(error).__name__}: {message}".split()).removesuffix(":")


def format_names(names: Sequence[str], max_count: int = 20) -> str:
    """Join the first `max_count` of `names` with commas, and state how many are omitted."""
    listed_names = ", ".join(names[:max_count])
    omitted_count = len(names) - max_count
    return f"{listed_names} and {omitted_count:,} more" if omitted_count > 0 else listed_names
