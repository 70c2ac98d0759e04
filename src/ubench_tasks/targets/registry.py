"""The registered kinds of target, and the parsing of `KIND:NAME`."""

import re
from pathlib import Path
from typing import Any

from ubench_tasks.config.pyproject import find_named_model
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.plugins import Registry
from ubench_tasks.targets.base import Target
from ubench_tasks.targets.name_suggestions import suggest_model_name

TARGETS = Registry[Any]("ubench.targets", Target)
"""Target classes by kind. `KIND:NAME` calls the class with the name and the options."""
_KIND_AND_NAME = re.compile(r"(ollama)/(.*)|([a-z][\w-]+):(.*)", re.DOTALL)


def parse_model_name(model: object) -> tuple[str, Any]:
    """Split the `--model` value `model` into its kind and the argument of that kind's class.

    `"openai:gpt"` gives `("openai", "gpt")`. An object has the kind `python`, and a string without
    a prefix the kind `hf`. Raise `UbenchError` for an unknown prefix, unless `model` is an existing
    path.
    """
    if not isinstance(model, str):
        return "python", model
    kind, model_name = "hf", model
    if prefix_match := _KIND_AND_NAME.fullmatch(model):
        kind = prefix_match[1] or prefix_match[3]
        model_name = prefix_match[2] or prefix_match[4] or ""
    if kind in TARGETS.list_built_in_names() or kind in TARGETS:
        return kind, model_name
    if Path(model).exists():
        return "hf", model
    if suggestion := suggest_model_name(model):
        raise UbenchError(f"for {model}, write {suggestion}")
    raise UbenchError(format_unknown_choice("kind of model", kind, TARGETS))


def get_target_kind(model: str) -> str:
    """Return the kind of `model`, such as `hf` or `openai`.

    `model` is a `--model` value, or a name from `[tool.ubench.models]`.
    """
    kind, _ = parse_model_name(find_named_model(model).get("model", model))
    return kind
