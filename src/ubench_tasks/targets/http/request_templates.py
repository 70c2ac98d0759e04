"""The file that describes an HTTP application, in our format or as a Litmus template."""

import json
from collections.abc import Mapping
from contextlib import suppress
from operator import not_
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from ubench_tasks.files.disk import read_json
from ubench_tasks.files.litmus import expand_file_references, parse_embedded_json
from ubench_tasks.files.validation import StrictModel, Text
from ubench_tasks.files.yaml_document import YamlDocument
from ubench_tasks.templating.placeholders import escape_placeholders

REQUEST_KEYS = ("request", "pre", "post")
"""The keys of an `ApplicationTemplate` whose value is a `RequestTemplate`."""
LITMUS_KEYS = {
    "request": "test_request",
    "pre": "test_pre_request",
    "post": "test_post_request",
    "input": "template_input_field",
    "output": "template_output_field",
}
"""Litmus's name for each key of an `ApplicationTemplate`."""


class RequestTemplate(StrictModel):
    """One HTTP request, with `{name}` placeholders in its URL, headers and body."""

    url: str
    method: str = Field(default="POST", pattern="^[A-Za-z]+$")
    headers: dict[str, Text] = {}
    body: Any = None
    idempotent: bool | None = None
    """Whether it may be retried after it reached the server. By default, only GET and HEAD may."""

    @field_validator("body")
    @classmethod
    def parse_embedded_body(cls, body: Any) -> Any:
        """Parse `body` if it is a JSON object or array in a string; else return it unchanged.

        Placeholders are then filled in the parsed value, so no value is pasted into JSON text.
        """
        with suppress(ValueError, TypeError):
            parsed_body = json.loads(body)
            if isinstance(parsed_body, dict | list):
                return parsed_body
        return body


class ApplicationTemplate(StrictModel):
    """The requests that one case sends to an application, and the JSON paths into its response."""

    request: RequestTemplate
    pre: RequestTemplate | None = None
    post: RequestTemplate | None = None
    input: str = ""
    """The path in `request` that receives the question, if no placeholder does."""
    output: str = ""
    """The path of the answer."""
    tool_calls: str = Field(default="", exclude_if=not_)
    """The path of the tool calls, if the response lists them."""
    context: str = Field(default="", exclude_if=not_)
    """The path of the retrieved passages, if the response lists them."""


class LitmusApplicationTemplate(ApplicationTemplate):
    """An application from a Litmus template. Its output is compared as text, even an object."""


def read_application_template(path: Path) -> ApplicationTemplate:
    """Return the description of an HTTP application's requests in the YAML or JSON file `path`.

    A `.json` file with the key `test_request` is converted from the format of Google's Litmus
    evaluation tool. Raise `UbenchError` if the file is invalid.
    """
    if path.suffix.lower() != ".json":
        yaml_document = YamlDocument(path)
        return ApplicationTemplate.parse_data(yaml_document.data, yaml_document.locate)
    json_document = read_json(path)
    if isinstance(json_document, dict) and "test_request" in json_document:
        return convert_litmus_application(json_document, path)
    return ApplicationTemplate.parse_data(json_document, lambda _: str(path))


def convert_litmus_application(
    litmus_data: Mapping[str, Any], location: object
) -> ApplicationTemplate:
    """Convert `litmus_data`, a template of Google's Litmus evaluation tool, to our format.

    It gives the main, pre and post requests, with file references in their bodies expanded, and the
    input and output paths. `location`, the template's path or a description, locates those files
    and the `UbenchError` for invalid data.
    """
    fields = {
        key: _parse_litmus_request(litmus_data, LITMUS_KEYS[key], location) for key in REQUEST_KEYS
    }
    for request_fields in fields.values():
        if isinstance(request_fields, dict) and "body" in request_fields:
            parsed_body = RequestTemplate.parse_embedded_body(request_fields["body"])
            request_fields["body"] = expand_file_references(
                parsed_body, location, escape_placeholders
            )
    fields |= {key: litmus_data.get(LITMUS_KEYS[key]) or "" for key in ("input", "output")}
    return LitmusApplicationTemplate.parse_data(fields, lambda _: str(location))


def _parse_litmus_request(litmus_data: Mapping[str, Any], litmus_key: str, location: object) -> Any:
    """Return the HTTP request fields under `litmus_key` in `litmus_data`, parsed if JSON text.

    Fields that are None or "" are omitted. Return None if there is no `url`, and a value that is
    not an object unchanged. `location` is for error messages.
    """
    request_fields = parse_embedded_json(litmus_data, litmus_key, location)
    if not isinstance(request_fields, dict):
        return request_fields
    if not request_fields.get("url"):
        return None
    return {key: value for key, value in request_fields.items() if value not in (None, "")}
