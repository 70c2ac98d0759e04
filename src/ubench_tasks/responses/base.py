"""The adapter interface, its error, and accessors for untrusted JSON values."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any

from ubench_tasks.records import Reply, as_text
from ubench_tasks.redaction import SECRETS

_MAX_QUOTED_LENGTH = 300


class ResponseError(Exception):
    """A response is not recognised, or does not mean success."""


@dataclass(frozen=True, slots=True)
class ResponseContext:
    """The facts about the request that an adapter needs."""

    question: str = ""
    offers_tools: bool = False
    output_path: str = ""
    """The JSON path of the text in each event of an application's stream, if configured."""


@dataclass(frozen=True, slots=True)
class Adapter:
    """Reads one kind of response, given as JSON values. `read` may raise `ResponseError`."""

    matches: Callable[[Any], bool]
    read: Callable[[Any, ResponseContext], Reply]
    format_keys: Container[str] | None = None
    """The keys of its format, if applications may add fields of their own beside them."""


def get_first(json_value: Any, *keys: str) -> Any:
    """Return the value of the first of `keys` that is not null in `json_value`.

    Return None if there is none, or if `json_value` is not an object.
    """
    if isinstance(json_value, dict):
        for key in keys:
            if json_value.get(key) is not None:
                return json_value[key]
    return None


def get_string(json_value: Any, *keys: str) -> str:
    """Return the first non-null value of `keys` in `json_value` if it is a string, else ""."""
    field_value = get_first(json_value, *keys)
    return field_value if isinstance(field_value, str) else ""


def is_object_list(json_value: Any) -> bool:
    """Return whether `json_value` is a non-empty array of objects."""
    return (
        isinstance(json_value, list)
        and bool(json_value)
        and all(isinstance(item, dict) for item in json_value)
    )


def format_excerpt(value: Any) -> str:
    """Return the start of `value` on one printable line, without secrets, for an error message."""
    single_line = " ".join(SECRETS.redact_text(as_text(value)).split())[:_MAX_QUOTED_LENGTH]
    return "".join(filter(str.isprintable, single_line))


def describe_keys(json_object: Mapping[str, Any]) -> str:
    """Return the non-null keys of `json_object`, comma-separated, or "none" if it has none."""
    return (
        format_excerpt(
            ", ".join(key for key, field_value in json_object.items() if field_value is not None)
        )
        or "none"
    )
