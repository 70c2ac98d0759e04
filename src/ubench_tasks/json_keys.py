"""Declares the key under which each field of a dataclass is stored.

A field's Python name never reaches storage, so it can be renamed freely:

    created_at: Annotated[float, JsonKey("made")]

`records.serialization` reads these declarations. They have a module of their own so that packages
below `records`, such as `stats`, can make them too.
"""

from annotationlib import Format
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from typing import get_type_hints


@dataclass(frozen=True)
class JsonKey:
    """The key of a field in JSON. Users have stored it, so it must never change."""

    name: str | None


NOT_SERIALIZED = JsonKey(None)
"""Marks a field that is omitted from JSON."""


@cache
def get_json_keys(record_type: type) -> Mapping[str, str]:
    """Return the JSON key of each serialized field of `record_type`, by attribute name, in order.

    Raises:
        TypeError: If `record_type` is not a dataclass, or a field declares no `JsonKey`.
    """
    annotations = get_type_hints(record_type, include_extras=True, format=Format.FORWARDREF)
    json_keys = {}
    for field in fields(record_type):
        metadata = getattr(annotations[field.name], "__metadata__", ())
        json_key = next((item for item in metadata if isinstance(item, JsonKey)), None)
        if json_key is None:
            raise TypeError(
                f"field `{record_type.__name__}.{field.name}` must be annotated with a `JsonKey` "
                "or `NOT_SERIALIZED`"
            )
        if json_key.name is not None:
            json_keys[field.name] = json_key.name
    return json_keys


@cache
def get_attribute_names(record_type: type) -> Mapping[str, str]:
    """Return the attribute name of each serialized field of `record_type`, by JSON key."""
    return {key: attribute_name for attribute_name, key in get_json_keys(record_type).items()}
