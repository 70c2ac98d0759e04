"""The strict pydantic base class and field types for documents that users write."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)

from ubench_tasks.errors import UbenchError, format_unknown_choice

type KeyPath = tuple[str | int, ...]
"""The keys and list indices that lead to a value in a document."""
type Locator = Callable[[KeyPath], str]
"""Returns the `file:line` of a key path."""

_MESSAGES_BY_ERROR_TYPE = {
    "missing": "this key is required",
    "model_type": "expected a mapping of keys to values",
}


def _coerce_number_to_string(value: object) -> object:
    """Return `value` as a string if it is a number, and otherwise unchanged.

    Users do not quote numeric text in YAML.
    """
    return str(value) if type(value) in (int, float) else value


def ensure_list(value: object) -> list[Any]:
    """Return `value` if it is a list, otherwise a list that contains only `value`."""
    return value if isinstance(value, list) else [value]


def _reject_blank_strings(texts: list[str]) -> list[str]:
    """Return `texts`. Raise `ValueError` if the list is empty or contains a blank string."""
    if not texts or not all(text.strip() for text in texts):
        raise ValueError(f"expected at least one string and no empty one, got {texts!r}")
    return texts


Text = Annotated[str, BeforeValidator(_coerce_number_to_string, json_schema_input_type=str | float)]
"""A string, or a number that is converted to one."""
TextList = Annotated[
    list[Text], BeforeValidator(ensure_list, json_schema_input_type=Text | list[Text])
]
"""A list of strings, or a single string."""
NonBlankTextList = Annotated[TextList, AfterValidator(_reject_blank_strings)]
"""One or more strings, none of them blank."""


class _UnknownKeyError(ValueError):
    """Carries the offending `key` through pydantic, so that its line can be reported."""

    def __init__(self, message: str, key: str | int) -> None:
        """Store the error `message` and the unknown `key`."""
        super().__init__(message)
        self.key = key


class StrictModel(BaseModel):
    """An immutable model that does not coerce types and rejects unknown keys."""

    model_config = ConfigDict(
        strict=True, extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: object) -> object:
        """Return `data`. For a key that is not a field, raise an error that suggests one."""
        if isinstance(data, dict):
            valid_keys = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in valid_keys:
                    raise _UnknownKeyError(format_unknown_choice("key", str(key), valid_keys), key)
        return data

    @classmethod
    def parse_data(cls, data: object, locate: Locator, key_path: KeyPath = ()) -> Self:
        """Validate `data`, which is at `key_path` in its document, and return the model.

        Raise `UbenchError` for the first validation error, at the line that `locate` returns.
        """
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            first_error = error.errors()[0]
        error_path: KeyPath = (*key_path, *first_error["loc"])
        cause = first_error.get("ctx", {}).get("error")
        if isinstance(cause, _UnknownKeyError):
            raise UbenchError(str(cause), locate((*error_path, cause.key)))
        message = str(cause or _MESSAGES_BY_ERROR_TYPE.get(first_error["type"], first_error["msg"]))
        dotted_path = ".".join(key for key in error_path if isinstance(key, str))
        if dotted_path:
            message = f"{dotted_path}: {message}"
        raise UbenchError(message, locate(error_path))
