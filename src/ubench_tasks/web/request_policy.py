"""Restricts a submitted HTTP request template to the hosts and secrets of the project's own."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import write_text
from ubench_tasks.files.project import ensure_state_directory
from ubench_tasks.records import hash_json
from ubench_tasks.targets.http.application import (
    get_environment_variable_name,
    insert_question_placeholder,
)
from ubench_tasks.targets.http.request_rendering import iter_placeholder_names
from ubench_tasks.targets.http.request_templates import (
    REQUEST_KEYS,
    ApplicationTemplate,
    read_application_template,
)

_ORIGIN = re.compile(r"(?:[A-Za-z]+://)?[^/]*")
_ROUTING_HEADERS = re.compile(r"(?i)host|forwarded|x-forwarded-.*")
_ADVICE = "only an edit of the file can add one"

type _KeyPath = tuple[str, ...]


def validate_template(application: ApplicationTemplate, project_templates: Iterable[Path]) -> None:
    """Raise `UbenchError` if the submitted HTTP request template `application` is not allowed.

    It may call only hosts that the trusted files `project_templates` call. It may use a secret (an
    environment variable placeholder) or a Host or forwarding header only with the same text, key
    path and host as one of them.
    """
    project_requests = [
        request
        for path in project_templates
        for request in _iter_requests(read_application_template(path))
    ]
    for origin, request in _iter_requests(insert_question_placeholder(application, "")):
        same_origin_requests = [
            project_request
            for project_origin, project_request in project_requests
            if project_origin == origin
        ]
        if not same_origin_requests:
            raise UbenchError(f"the project's templates do not name the host {origin}; {_ADVICE}")
        allowed_values = set().union(*map(_iter_sensitive_values, same_origin_requests))
        if new_values := set(_iter_sensitive_values(request)) - allowed_values:
            key_path, _ = min(new_values)
            cause = "a new use of a secret or of a routing header"
            raise UbenchError(f"{'.'.join(key_path)} is {cause}; {_ADVICE}")


def get_submitted_template_directory() -> Path:
    """Return the directory for the HTTP request templates that clients submit to the server.

    It is `requests` in the project's state directory. Only the latter is created if missing.
    """
    return ensure_state_directory().resolve() / "requests"


def store_template(application: ApplicationTemplate, project_templates: Iterable[Path]) -> str:
    """Save the submitted HTTP request template `application`, and return its `--model` value.

    The file is named by its hash, in the project's state directory. Raise `UbenchError` if it uses
    a host or a secret in a way that none of `project_templates` does.
    """
    validate_template(application, project_templates)
    template_data = application.model_dump()
    template_path = get_submitted_template_directory() / f"{hash_json(template_data)}.json"
    if not template_path.exists():
        write_text(template_path, json.dumps(template_data, indent=1))
    return f"http:{template_path}"


def _iter_requests(application: ApplicationTemplate) -> Iterator[tuple[str, dict[str, object]]]:
    """Yield the URL origin of each request of `application`, with the rest of that request.

    The requests are the main one and any pre- and post-request. The origin is everything before the
    URL's path, even if that is a placeholder.
    """
    for request_key in REQUEST_KEYS:
        if template := getattr(application, request_key):
            origin = _ORIGIN.findall(template.url)[0]
            yield origin, template.model_dump() | {"url": template.url.removeprefix(origin)}


def _iter_sensitive_values(
    value: object, key_path: _KeyPath = ()
) -> Iterator[tuple[_KeyPath, str]]:
    """Yield the key path and text of each sensitive string in the request data `value`.

    A string is sensitive if it has a placeholder for an environment variable, or is the value of a
    Host or forwarding header. `key_path` is that of `value` itself.
    """
    if isinstance(value, dict | list):
        entries = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in entries:
            yield from _iter_sensitive_values(item, (*key_path, str(key)))
    elif isinstance(value, str):
        is_routing_header = key_path[0] == "headers" and _ROUTING_HEADERS.fullmatch(
            key_path[1].strip()
        )
        if is_routing_header or any(
            map(get_environment_variable_name, iter_placeholder_names(value))
        ):
            yield key_path, value
