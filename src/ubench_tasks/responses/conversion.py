"""Converts a Python object to the JSON values that adapters read."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from math import isfinite
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from ubench_tasks.parsing.json_values import MAX_DEPTH
from ubench_tasks.responses.base import ResponseError
from ubench_tasks.responses.pydantic_ai import dump_pydantic_ai_object, is_pydantic_ai_object


def is_convertible(value: Any) -> bool:
    """Return whether `value` has a type that is supported as a target's response or stream chunk.

    Those are strings, numbers, enums, mappings, lists, dataclass instances, objects with
    `model_dump`, and pydantic-ai objects.
    """
    return (
        isinstance(value, str | Mapping | list | int | float | Enum)
        or hasattr(value, "model_dump")
        or (is_dataclass(value) and not isinstance(value, type))
        or is_pydantic_ai_object(value)
    )


def get_type_name(value: Any) -> str:
    """Return the type of `value` with its module, such as `numpy.ndarray`.

    The module is omitted for a built-in type.
    """
    value_type = type(value)
    return f"{value_type.__module__}.{value_type.__qualname__}".removeprefix("builtins.")


def convert_to_json(value: Any, depth: int = 0) -> Any:
    """Return `value` as JSON values. NaN and infinity become null, as in JavaScript.

    Tuples become lists, keys strings, and models and dataclasses dicts. `depth` is the current
    nesting level. Raise `ResponseError` beyond `MAX_DEPTH`, or for an object that JSON cannot
    represent.
    """
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        return float(value) if isfinite(value) else None
    if depth > MAX_DEPTH:
        raise ResponseError(f"it is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, Mapping):
        return {_convert_key(key): convert_to_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json(item, depth + 1) for item in value]
    return convert_to_json(_dump_object(value), depth + 1)


def _convert_key(mapping_key: Any) -> str:
    """Return `mapping_key` as a string, which JSON requires."""
    return mapping_key if type(mapping_key) is str else str(convert_to_json(mapping_key))


def _dump_object(value: Any) -> Any:
    """Convert `value` one level towards JSON, or raise `ResponseError` if that is impossible.

    A model or dataclass becomes a dict, an array a list, and bytes base64. Nested values may remain
    unconverted.
    """
    if is_pydantic_ai_object(value):
        return dump_pydantic_ai_object(value)
    if isinstance(value, BaseModel):
        # SDKs build their models without validation, so a field can have an unexpected type.
        return BaseModel.model_dump(value, by_alias=True, warnings=False)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if hasattr(value, "tolist"):  # NumPy's and torch's arrays and scalars
        return value.tolist()
    try:
        return to_jsonable_python(value, bytes_mode="base64")
    except PydanticSerializationError:
        message = f"it contains a {get_type_name(value)}, which JSON cannot represent"
        raise ResponseError(message) from None
