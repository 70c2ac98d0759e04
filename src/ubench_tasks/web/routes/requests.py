"""The page that edits the request template of an HTTP application, and sends trial requests."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Form, Query, Response

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.data.editing.documents import EditableDocument
from ubench_tasks.data.editing.lines import read_raw_text
from ubench_tasks.data.editing.transaction import FileTransaction
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import read_json
from ubench_tasks.files.litmus import parse_embedded_json
from ubench_tasks.parsing.json_values import join_json_path, parse_strict_json
from ubench_tasks.records import Reply
from ubench_tasks.runner.plan import serialize_case_fields
from ubench_tasks.targets import open_target
from ubench_tasks.targets.generation_client import GenerationClient
from ubench_tasks.targets.http.application import HttpTarget
from ubench_tasks.targets.http.request_templates import (
    LITMUS_KEYS,
    REQUEST_KEYS,
    ApplicationTemplate,
    RequestTemplate,
    convert_litmus_application,
    read_application_template,
)
from ubench_tasks.web import request_policy
from ubench_tasks.web.catalog import get_choice
from ubench_tasks.web.dependencies import CatalogDep
from ubench_tasks.web.forms import EDIT_LOCK, EditForm, EditFormDep, FormField, NormalizedText
from ubench_tasks.web.rendering import redirect_to, render_page

router = APIRouter(include_in_schema=False)

_TRIAL_TIMEOUT = 60
_MAX_TREE_ROWS = 2000
_MAX_TREE_DEPTH = 30
_MAX_VALUE_LENGTH = 300


class _TreeRow(NamedTuple):
    """One node of a JSON value in the tree in which the user clicks a field."""

    json_path: str
    label: str
    value_text: str
    """Empty for a collection whose entries follow."""
    depth: int


@router.get("/benchmark/{benchmark_name}/request")
def show_request_editor(
    benchmark_name: str, file_name: Annotated[str, Query(alias="file")], catalog: CatalogDep
) -> Response:
    """Render the editor of `file_name`, a file with the HTTP requests to an application."""
    benchmark = catalog.load_benchmark(benchmark_name)
    project_templates = catalog.list_request_templates(benchmark)
    template_path = get_choice("request template", file_name, project_templates)
    field_texts = _read_field_texts(template_path)
    return _render_editor(benchmark, file_name, field_texts, benchmark.cases[0].question)


@router.post("/benchmark/{benchmark_name}/request")
def submit_request_form(
    benchmark_name: str,
    catalog: CatalogDep,
    form: EditFormDep,
    action: Annotated[Literal["try", "save"], Form()],
    file_name: Annotated[NormalizedText, Form(alias="file")],
    question: FormField = "",
) -> Response:
    """Save the HTTP requests in `form` to `file_name`, or test them, according to `action`.

    "save" redirects to the benchmark. "try" sends `question` without saving, and renders the editor
    with the raw response or the error.
    """
    benchmark = catalog.load_benchmark(benchmark_name)
    templates_by_name = catalog.list_request_templates(benchmark)
    template_path = get_choice("request template", file_name, templates_by_name)
    project_templates = list(templates_by_name.values())
    if action == "save":
        _save_template(template_path, form, project_templates)
        return redirect_to("benchmark", benchmark_name)
    field_texts = {key: form.get(key, "") for key in LITMUS_KEYS}
    try:
        # Without an output field, the reply is the complete response.
        application = _build_application(template_path, field_texts | {"output": ""})
        model_name = request_policy.store_template(application, project_templates)
        reply = _send_trial_request(model_name, benchmark, question)
    except UbenchError as error:
        reply = Reply(error=str(error))
    return _render_editor(benchmark, file_name, field_texts, question, reply)


def _render_editor(
    benchmark: Benchmark,
    file_name: str,
    field_texts: Mapping[str, str],
    question: str,
    reply: Reply | None = None,
) -> Response:
    """Render the form that edits `file_name`, the HTTP request template of `benchmark`.

    `field_texts` and the test `question` fill its fields. The request, and the test response
    `reply` if given, are also shown as JSON trees in which the user selects a field.
    """
    request_text = field_texts["request"]
    with suppress(ValueError, TypeError, KeyError):
        request = parse_strict_json(request_text)
        request_text = json.dumps(
            request | {"body": RequestTemplate.parse_embedded_body(request["body"])}
        )
    return render_page(
        "request.html",
        f"Requests in {file_name}",
        benchmark=benchmark,
        file_name=file_name,
        field_texts=field_texts,
        question=question,
        reply=reply,
        request_tree=_build_json_tree(request_text),
        response_tree=_build_json_tree(reply.text if reply else ""),
    )


def _build_json_tree(json_text: str) -> list[_TreeRow]:
    """Return a row for each node of `json_text`, up to 2,000, or [] if it is not valid JSON."""
    with suppress(ValueError):
        return list(islice(_iter_tree_rows(parse_strict_json(json_text)), _MAX_TREE_ROWS))
    return []


def _iter_tree_rows(
    value: object, json_path: str = "", label: str = "", depth: int = 0
) -> Iterator[_TreeRow]:
    """Yield a display row for each node of the JSON `value` at `json_path`, depth first.

    A row has the node's path, label, indentation and, for a leaf, truncated JSON text. `label` is
    the key or index of `value`, and is empty for the root, which gets no row. Nodes at `depth` 30
    are not expanded.
    """
    children: list[tuple[str | int, str, object]] = []
    if isinstance(value, dict) and depth < _MAX_TREE_DEPTH:
        children = [(key, key or '""', item) for key, item in value.items()]
    elif isinstance(value, list) and depth < _MAX_TREE_DEPTH:
        children = [(index, f"[{index}]", item) for index, item in enumerate(value)]
    if label:
        value_text = "" if children else json.dumps(value, ensure_ascii=False)[:_MAX_VALUE_LENGTH]
        yield _TreeRow(json_path, label, value_text, depth - 1)
    for key, child_label, item in children:
        yield from _iter_tree_rows(item, join_json_path(json_path, key), child_label, depth + 1)


def _is_litmus_template(template_path: Path) -> bool:
    """Return whether `template_path` is JSON with the key `test_request` of Google's Litmus."""
    return template_path.suffix.lower() == ".json" and "test_request" in read_json(template_path)


def _get_file_key(template_path: Path, field_name: str) -> str:
    """Return the key under which the file `template_path` stores the form field `field_name`.

    It differs from the field's name only in a template of Google's Litmus.
    """
    return LITMUS_KEYS[field_name] if _is_litmus_template(template_path) else field_name


def _read_field_texts(template_path: Path) -> dict[str, str]:
    """Return the form's text for each field of the HTTP request template at `template_path`.

    "input" and "output" are the paths of the question and of the reply. "request", "pre" and "post"
    are requests formatted as JSON, with `[FILE: …]` references unresolved. An absent field is "".
    Raise `UbenchError` if the file is invalid.
    """
    read_application_template(template_path)  # Raises if the template is invalid.
    template_data = EditableDocument(template_path, read_raw_text(template_path)).data
    field_texts = {
        field_name: str(template_data.get(_get_file_key(template_path, field_name)) or "")
        for field_name in ("input", "output")
    }
    for field_name in REQUEST_KEYS:
        request = parse_embedded_json(
            template_data, _get_file_key(template_path, field_name), template_path
        )
        field_texts[field_name] = (
            json.dumps(request, indent=2, ensure_ascii=False) if request else ""
        )
    return field_texts


def _parse_field_texts(field_texts: Mapping[str, str]) -> dict[str, object]:
    """Return the values of the request editor's `field_texts`, by field name.

    The main, pre- and post-request are parsed as JSON, or are None if blank; other texts are
    stripped. Raise `UbenchError` for invalid JSON.
    """
    field_values: dict[str, object] = {name: text.strip() for name, text in field_texts.items()}
    for field_name in field_texts.keys() & REQUEST_KEYS:
        try:
            field_values[field_name] = parse_strict_json(field_texts[field_name].strip() or "null")
        except ValueError as error:
            raise UbenchError(f"`{field_name}` is not valid JSON: {error}") from None
    return field_values


def _build_application(template_path: Path, field_texts: Mapping[str, str]) -> ApplicationTemplate:
    """Parse the form's `field_texts` into the template of the HTTP requests to an application.

    The file `template_path` only determines the format: that of Google's Litmus, or the native one.
    Raise `UbenchError` if the texts are invalid.
    """
    field_values = _parse_field_texts(field_texts)
    if _is_litmus_template(template_path):
        litmus_data = {LITMUS_KEYS[name]: value for name, value in field_values.items()}
        return convert_litmus_application(litmus_data, template_path)
    return ApplicationTemplate.parse_data(field_values, lambda _: "")


def _send_trial_request(model_name: str, benchmark: Benchmark, question: str) -> Reply:
    """Send `question` to the HTTP application `model_name`, and return its redacted raw response.

    The rest of the request is that of the first case of `benchmark`. It is neither cached nor
    retried.
    """
    case = replace(benchmark.cases[0], question=question)
    request = benchmark.build_request(case)
    request = replace(request, fields=serialize_case_fields(case, request))
    target = HttpTarget(model_name.removeprefix("http:"), {"retries": 0, "timeout": _TRIAL_TIMEOUT})
    target.returns_raw_body = True
    return GenerationClient(cache=False).generate_replies(target, [request])[0].redact_secrets()


def _save_template(template_path: Path, form: EditForm, project_templates: list[Path]) -> None:
    """Write the edited fields of `form` to the HTTP request template at `template_path`.

    Nothing is saved, and `UbenchError` is raised, if the result is invalid, if it uses a host or a
    secret in a way that none of `project_templates` does, or if an edited field has changed on disk
    too.
    """
    with EDIT_LOCK:
        disk_texts = _read_field_texts(template_path)
        edited_texts = form.get_validated_edits(disk_texts)
        application = _build_application(template_path, disk_texts | edited_texts)
        request_policy.validate_template(application, project_templates)
        transaction = FileTransaction()
        for field_name, value in _parse_field_texts(edited_texts).items():
            file_key = _get_file_key(template_path, field_name)
            transaction.edit_file(template_path, partial(_set_key, template_path, file_key, value))
        transaction.commit(lambda: open_target(f"http:{template_path}"))


def _set_key(template_path: Path, file_key: str, value: object, file_text: str) -> str:
    """Return `file_text`, the content of `template_path`, with `value` under `file_key`.

    If the old value is a JSON document in a string and `value` is a dict, that string is edited.
    """
    document = EditableDocument(template_path, file_text)
    old_value = document.data.get(file_key)
    if isinstance(old_value, str) and old_value.strip() and isinstance(value, dict):
        embedded_document = EditableDocument(template_path, old_value, is_json=True)
        embedded_document.set_value((), value)
        value = embedded_document.text
    document.set_value((file_key,), value)
    return document.text
