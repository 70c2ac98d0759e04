"""Builds validators for the JSON Schemas that users write for replies and tool arguments."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.parsing.patterns import has_match

# Annotations, and the keywords that `jsonschema` evaluates as part of another keyword.
_AUXILIARY_KEYWORDS = """
    $anchor $comment $defs $dynamicAnchor $id $recursiveAnchor $schema $vocabulary contentEncoding
    contentMediaType contentSchema default definitions deprecated description discriminator else
    example examples exclusiveMaximum exclusiveMinimum externalDocs id maxContains minContains
    nullable propertyOrdering readOnly then title writeOnly
""".split()  # noqa: SIM905
_UNCHECKED_FORMATS = re.compile(r"int\d+|float|double|byte|binary|password|uuid\d|(\w+-)?path")
"""Formats that OpenAPI and pydantic write as type hints, not as constraints."""
_KEYWORDS_READING_PATTERN_PROPERTIES = {"additionalProperties", "unevaluatedProperties"}

type _KeywordValidator = Callable[[Any, Any, Any, Any], object]
"""`jsonschema` calls it with the validator, the keyword's value, the instance and the schema."""


def build_validator(schema: object, location: str) -> Any:
    """Return a `jsonschema` validator for `schema`. It never fetches a remote `$ref`.

    Raise `UbenchError` at `location` if `schema` is invalid or has an unknown keyword or format.
    """
    from jsonschema import SchemaError, validators
    from referencing import Registry

    if not isinstance(schema, dict):
        raise UbenchError(f"a JSON Schema must be an object, got {type(schema).__name__}", location)
    base_class = validators.validator_for(schema)
    try:
        base_class.check_schema(schema)
    except SchemaError as error:
        message = f"invalid JSON Schema: {error.json_path}: {error.message}"
        raise UbenchError(message, location) from None
    _reject_unknown_keywords(schema, base_class, location)
    # With `$schema`, a `$ref` to the root would switch back to the library's default validator.
    root_schema = {key: value for key, value in schema.items() if key != "$schema"}
    validator_class = _add_pattern_timeouts(base_class)
    return validator_class(
        root_schema, registry=Registry(), format_checker=base_class.FORMAT_CHECKER
    )


@cache
def _add_pattern_timeouts(validator_class: Any) -> Any:
    """Return a subclass of `validator_class` whose regular expression searches have a timeout."""
    from jsonschema import ValidationError, validators

    def validate_pattern(
        validator: Any, pattern: str, instance: Any, _: object
    ) -> Iterator[object]:
        """Yield an error if the string `instance` does not match `pattern`."""
        if validator.is_type(instance, "string") and not has_match(pattern, instance):
            yield ValidationError(f"{instance!r} does not match {pattern!r}")

    def validate_pattern_properties(
        validator: Any, subschemas: dict[str, Any], instance: Any, _: object
    ) -> Iterator[object]:
        """Yield the errors of each property of `instance` that matches a key of `subschemas`."""
        if not validator.is_type(instance, "object"):
            return
        for key in instance:
            for pattern, subschema in subschemas.items():
                if has_match(pattern, key):
                    yield from validator.descend(instance[key], subschema, path=key)

    keyword_validators: dict[str, _KeywordValidator] = {
        "pattern": validate_pattern,
        "patternProperties": validate_pattern_properties,
    }
    for keyword in validator_class.VALIDATORS.keys() & _KEYWORDS_READING_PATTERN_PROPERTIES:
        keyword_validators[keyword] = _wrap_property_keyword(validator_class.VALIDATORS[keyword])
    return validators.extend(validator_class, keyword_validators)


def _wrap_property_keyword(validate_keyword: _KeywordValidator) -> _KeywordValidator:
    """Wrap `validate_keyword`, which would search `patternProperties` itself with no timeout.

    `validate_keyword` implements `additionalProperties` or `unevaluatedProperties`. The wrapper
    matches the patterns with a timeout, and passes the matching keys as `properties` instead.
    """

    def validate_with_listed_keys(validator: Any, value: Any, instance: Any, schema: Any) -> object:
        """Replace `patternProperties` in `schema` by the matching keys, then apply the keyword."""
        if "patternProperties" in schema and validator.is_type(instance, "object"):
            schema = dict(schema)
            patterns = schema.pop("patternProperties")
            matching_keys = [
                key for key in instance if any(has_match(pattern, key) for pattern in patterns)
            ]
            schema["properties"] = dict.fromkeys(matching_keys, True) | schema.get("properties", {})
        return validate_keyword(validator, value, instance, schema)

    return validate_with_listed_keys


def _reject_unknown_keywords(schema: object, validator_class: Any, location: str) -> None:
    """Raise `UbenchError` for an unknown keyword or format in `schema` or its subschemas.

    JSON Schema ignores them, so a typo would let every instance pass. Keywords that begin with
    `x-`, and type-hint formats such as `int32`, are allowed.
    """
    from referencing import Resource
    from referencing.jsonschema import DRAFT202012

    valid_keywords = {*validator_class.VALIDATORS, *_AUXILIARY_KEYWORDS}
    valid_formats = validator_class.FORMAT_CHECKER.checkers
    pending_resources = [Resource.from_contents(schema, DRAFT202012)]
    while pending_resources:
        resource = pending_resources.pop()
        pending_resources += resource.subresources()
        subschema = resource.contents if isinstance(resource.contents, dict) else {}
        for keyword in subschema:
            if keyword not in valid_keywords and not keyword.startswith("x-"):
                message = format_unknown_choice("schema keyword", keyword, valid_keywords)
                raise UbenchError(f"{message}; a custom keyword must begin with x-", location)
        format_name = subschema.get("format")
        if not format_name or format_name in valid_formats:
            continue
        if not _UNCHECKED_FORMATS.fullmatch(format_name):
            raise UbenchError(format_unknown_choice("format", format_name, valid_formats), location)
