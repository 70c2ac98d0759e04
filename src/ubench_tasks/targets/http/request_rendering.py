"""Renders a request template as an HTTP request.

Each value is inserted once, after the template is parsed, so it cannot change the structure.
"""

import json
from collections.abc import Callable, Iterator
from urllib.parse import quote, urlencode

from ubench_tasks.records import as_text
from ubench_tasks.targets.http.client import HttpRequest
from ubench_tasks.targets.http.request_templates import RequestTemplate
from ubench_tasks.templating import placeholders

_URL_RESERVED_CHARACTERS = "%/:?#[]@!$&'()*+,;="
_FORM_CONTENT_TYPE = "application/x-www-form-urlencoded"
_READ_METHODS = ("GET", "HEAD")

type PlaceholderResolver = Callable[[str], object]
"""Returns the value of a placeholder, given its name."""


def iter_placeholder_names(json_value: object) -> Iterator[str]:
    """Yield the name of each `{placeholder}` in the strings at any depth of `json_value`."""
    if isinstance(json_value, str):
        yield from placeholders.find_placeholder_names(json_value)
    elif isinstance(json_value, dict | list):
        for item in json_value.values() if isinstance(json_value, dict) else json_value:
            yield from iter_placeholder_names(item)


def render_request(template: RequestTemplate, resolve: PlaceholderResolver) -> HttpRequest:
    """Return the HTTP request for `template`, with each placeholder filled by `resolve(name)`.

    Values are encoded for the URL, header or body. An empty body of a GET or HEAD is omitted, and
    those methods are idempotent by default. `Content-Type` defaults to plain text for a string
    body, and otherwise to JSON.
    """
    method = template.method.upper()
    url = quote(_render_text(template.url, resolve, _percent_encode), safe=_URL_RESERVED_CHARACTERS)
    headers = {
        header_name: _render_text(header_template, resolve, _encode_header_value)
        for header_name, header_template in template.headers.items()
    }
    content_type = next(
        (value for header_name, value in headers.items() if header_name.lower() == "content-type"),
        "",
    )
    is_read = method in _READ_METHODS
    is_idempotent = is_read if template.idempotent is None else template.idempotent
    if template.body is None or (is_read and not template.body):
        return HttpRequest(method, url, headers, None, is_idempotent)
    body_text = _render_body(template.body, content_type, resolve)
    if not content_type:
        is_plain_text = isinstance(template.body, str)
        headers["Content-Type"] = (
            "text/plain; charset=utf-8" if is_plain_text else "application/json"
        )
    return HttpRequest(method, url, headers, body_text.encode(errors="replace"), is_idempotent)


def _render_body(body_template: object, content_type: str, resolve: PlaceholderResolver) -> str:
    """Return the filled `body_template` as plain text, a form or JSON, by `content_type`."""
    is_form = _FORM_CONTENT_TYPE in content_type
    if isinstance(body_template, str) and "json" not in content_type:
        return _render_text(body_template, resolve, _percent_encode if is_form else str)
    if is_form and isinstance(body_template, dict):
        return urlencode(
            {key: as_text(_render_json(item, resolve)) for key, item in body_template.items()}
        )
    return json.dumps(_render_json(body_template, resolve))


def _render_text(
    template_text: str, resolve: PlaceholderResolver, encode: Callable[[str], str] = str
) -> str:
    """Fill the placeholders of `template_text`, passing each value through `encode`.

    A leading `{env.NAME}` is a base URL, and is not encoded.
    """
    first_name = next(iter(placeholders.find_placeholder_names(template_text)), "")
    base_url = ""
    if first_name.startswith("env.") and template_text.startswith(f"{{{first_name}}}"):
        base_url = as_text(resolve(first_name))
        template_text = template_text.removeprefix(f"{{{first_name}}}")
    return base_url + placeholders.fill_placeholders(
        template_text, lambda placeholder_name: encode(as_text(resolve(placeholder_name)))
    )


def _render_json(json_value: object, resolve: PlaceholderResolver) -> object:
    """Fill every string in `json_value`. A lone placeholder keeps the JSON type of its value."""
    if isinstance(json_value, dict):
        return {key: _render_json(item, resolve) for key, item in json_value.items()}
    if isinstance(json_value, list):
        return [_render_json(item, resolve) for item in json_value]
    if not isinstance(json_value, str):
        return json_value
    inner_text = json_value[1:-1]
    if placeholders.find_placeholder_names(json_value) == [inner_text]:
        return resolve(inner_text)
    return _render_text(json_value, resolve)


def _percent_encode(text: str) -> str:
    """Percent-encode every reserved character of `text`, including `/`."""
    return quote(text, safe="", errors="replace")


def _encode_header_value(text: str) -> str:
    """Percent-encode `text` if it is not printable: a header cannot contain a line break."""
    return text if text.isprintable() else _percent_encode(text)
