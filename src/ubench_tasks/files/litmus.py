"""Conventions of Litmus's template files: JSON embedded in strings, and `[FILE: …]` references."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import read_text

FILE_REFERENCE = re.compile(r"\[FILE:([^]\n\"]{1,1000})\]")


def parse_embedded_json(template_data: Mapping[str, Any], key: str, location: object) -> Any:
    """Return the value of `key` in `template_data`, parsed as JSON if it is a string.

    `template_data` is a test template of the LLM testing tool Litmus, which stores values in either
    form. A missing or blank value gives None, and invalid JSON raises `UbenchError` at `location`.
    """
    value = template_data.get(key)
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value.strip() or "null")
    except ValueError as error:
        raise UbenchError(f"`{key}` is not valid JSON: {error}", location) from None


def expand_file_references(value: Any, location: object, escape: Callable[[str], str] = str) -> Any:
    """Return the JSON `value` with each `[FILE: name]` replaced by the text of files/name.

    `escape` is applied to the text. `location` is the path of the file that contains `value`, and
    files/ is beside it. Raise `UbenchError` for a reference to a missing file, or for any reference
    if `location` is not a path.
    """
    if isinstance(value, dict):
        return {key: expand_file_references(item, location, escape) for key, item in value.items()}
    if isinstance(value, list):
        return [expand_file_references(item, location, escape) for item in value]
    if not isinstance(value, str):
        return value
    return FILE_REFERENCE.sub(
        lambda match: escape(read_text(_resolve_file_reference(match[1], location))), value
    )


def _resolve_file_reference(reference: str, location: object) -> Path:
    """Return the path of `reference` in the directory files/ beside the file `location`.

    Only the base name of `reference` is used, which prevents path traversal. Raise `UbenchError` if
    there is no such file, or if `location` is not a path.
    """
    file_name = re.split(r"[/\\]", reference.strip())[-1]
    if isinstance(location, Path):
        referenced_path = location.parent / "files" / file_name
        if referenced_path.is_file():
            return referenced_path
    raise UbenchError(f"[FILE: …] needs files/{file_name} beside the template's file", location)
