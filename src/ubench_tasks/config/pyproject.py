"""Reads the models that a project sets under `[tool.ubench]`: by level, as judges, and by name."""

import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ubench_tasks.config.options import LEVELS, TARGET_OPTIONS, find_keyword_error
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files import project
from ubench_tasks.files.disk import read_text

type ModelEntry = dict[str, Any]
"""The key `model` and the options of that model, from the user's TOML."""

_TOP_LEVEL_KEYS = (*LEVELS, "judge", "judges", "models")
_MODEL_NAME = re.compile(r"\w[\w.-]*")


class ProjectSettings(NamedTuple):
    """The contents of `[tool.ubench]`."""

    roles: dict[str, ModelEntry]
    """The entry of each level, of the default judge and of each named judge."""
    models: dict[str, ModelEntry]
    """The entries of `[tool.ubench.models]`."""


@dataclass(frozen=True)
class _PyprojectFile:
    """The `path` and `text` of a `pyproject.toml`."""

    path: Path
    text: str

    def locate_key(self, key: str) -> str:
        """Return `file:line` for the first `key` under `[tool.ubench]`, or else only the file."""
        key_pattern = rf"(?:^\s*|[.{{,]\s*)[\"']?{re.escape(key)}[\"']?\s*[]=.]"
        key_match = re.search(rf"(?ms)^\[tool\.ubench\b.*?{key_pattern}", self.text)
        if key_match is None:
            return str(self.path)
        line_number = self.text.count("\n", 0, key_match.end()) + 1
        return f"{self.path}:{line_number}"


def load_project_settings(project_root: Path) -> ProjectSettings:
    """Return the models that `[tool.ubench]` configures in the `pyproject.toml` of `project_root`.

    The result has the model and options for each test level (unit, integration, acceptance) and
    judge, and for each named model. It is empty if the file or the table is missing. An invalid one
    raises `UbenchError`.
    """
    pyproject_path = project_root / project.PYPROJECT_FILENAME
    pyproject_text = read_text(pyproject_path) if pyproject_path.is_file() else ""
    if "ubench" not in pyproject_text:
        return ProjectSettings({}, {})
    try:
        table = tomllib.loads(pyproject_text).get("tool", {}).get("ubench", {})
    except tomllib.TOMLDecodeError as error:
        raise UbenchError(f"invalid TOML: {error}", pyproject_path) from None
    pyproject = _PyprojectFile(pyproject_path, pyproject_text)
    _validate_table(table, pyproject)
    named_models = _parse_entries(table.pop("models", {}), {}, pyproject)
    named_judges = table.pop("judges", {})
    roles = _parse_entries(table | named_judges, named_models, pyproject)
    return ProjectSettings(roles, named_models)


def find_named_model(model: object, project_root: Path | None = None) -> ModelEntry:
    """Return the model and options that the alias `model` has in `[tool.ubench.models]`, or {}.

    The `pyproject.toml` is that of `project_root`, by default the current project. If it defines
    aliases, a bare name that is neither one of them nor a path raises `UbenchError`, as a probable
    typo.
    """
    if not (isinstance(model, str) and _MODEL_NAME.fullmatch(model)):
        return {}
    named_models = load_project_settings(project_root or project.find_root()).models
    if named_models and model not in named_models and not Path(model).exists():
        advice = f"for a model on the hub, write hf:{model}"
        raise UbenchError(f"{format_unknown_choice('model', model, named_models)}; {advice}")
    return named_models.get(model, {})


def _validate_table(table: Mapping[str, Any], pyproject: _PyprojectFile) -> None:
    """Validate the top level of `table`, the contents of `[tool.ubench]` in `pyproject`.

    Raise `UbenchError` with the line for an unknown key, a `judges` or `models` that is not a
    table, or a model name with characters other than letters, digits, "_", "-" and ".".
    """
    for key in table:
        if key not in _TOP_LEVEL_KEYS:
            raise UbenchError(
                format_unknown_choice("key", key, _TOP_LEVEL_KEYS), pyproject.locate_key(key)
            )
    for key in ("judges", "models"):
        subtable = table.get(key, {})
        if not isinstance(subtable, dict):
            raise UbenchError(
                f'{key} must be a table of NAME = "MODEL", got {type(subtable).__name__}',
                pyproject.locate_key(key),
            )
    for model_name in table.get("models", {}):
        if not _MODEL_NAME.fullmatch(model_name):
            raise UbenchError(
                f"a model name must contain only letters, digits, _, - and ., got {model_name!r}",
                pyproject.locate_key(model_name),
            )


def _parse_entries(
    raw_entries: Mapping[str, object],
    named_models: Mapping[str, ModelEntry],
    pyproject: _PyprojectFile,
) -> dict[str, ModelEntry]:
    """Return each of the TOML `raw_entries` as a dict of `model` and its options.

    An entry is a model string or a table. It is validated, and its paths resolved. One whose model
    is a key of `named_models` inherits that one's model and options. An invalid entry raises
    `UbenchError` with its line in `pyproject`.
    """
    entries = {}
    for entry_name, raw_entry in raw_entries.items():
        if isinstance(raw_entry, dict):
            entry = _convert_structured_values(raw_entry)
        else:
            entry = {"model": raw_entry}
        if error_message := _find_entry_error(entry):
            raise UbenchError(f"{entry_name}: {error_message}", pyproject.locate_key(entry_name))
        base_entry = named_models.get(entry["model"])
        entry = _resolve_paths(entry, pyproject.path.parent)
        if base_entry:
            entry = base_entry | entry | {"model": base_entry["model"]}
        entries[entry_name] = entry
    return entries


def _convert_structured_values(entry: ModelEntry) -> ModelEntry:
    """Return a copy of `entry`, with a `price` list joined by commas and `extra_body` as JSON.

    Values that are not a list or a dict, respectively, are unchanged.
    """
    converted_entry = dict(entry)
    if isinstance(entry.get("price"), list):
        converted_entry["price"] = ",".join(map(str, entry["price"]))
    if isinstance(entry.get("extra_body"), dict):
        converted_entry["extra_body"] = json.dumps(entry["extra_body"], default=str)
    return converted_entry


def _find_entry_error(entry: Mapping[str, object]) -> str | None:
    """Return why `entry`, a model's table in `pyproject.toml`, is invalid, or None.

    It must have a string `model`, no `api_key`, and only known options with valid values.
    """
    if "api_key" in entry:
        return "api_key must not be stored in this file; name its variable with api_key_env"
    for option_name in entry:
        if option_name not in TARGET_OPTIONS:
            return format_unknown_choice("option", option_name, TARGET_OPTIONS)
    if "model" not in entry:
        return "model is required"
    if not isinstance(entry["model"], str):
        return f"model must be a string, got {type(entry['model']).__name__}"
    for option_name in sorted(entry):
        if error_message := find_keyword_error(option_name, entry[option_name]):
            return error_message
    return None


def _resolve_paths(entry: ModelEntry, project_root: Path) -> ModelEntry:
    """Return a copy of `entry` with its relative paths joined to `project_root`.

    They are `app_source`, the file of an `http:` model, and a `model` or `adapter` that names an
    existing directory.
    """
    resolved_entry = dict(entry)
    for option_name, value in entry.items():
        if option_name == "app_source":
            sources = [value] if isinstance(value, str) else value
            resolved_entry[option_name] = [str(project_root / source) for source in sources]
        elif option_name == "model" and value.startswith("http:"):
            resolved_entry[option_name] = f"http:{project_root / value.removeprefix('http:')}"
        elif option_name in ("model", "adapter") and (project_root / value).is_dir():
            resolved_entry[option_name] = str(project_root / value)
    return resolved_entry
