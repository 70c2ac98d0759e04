"""Opens the target that `--model` names."""

import os
import sys
from collections.abc import Callable, Collection
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Unpack, cast

from ubench_tasks.config.options import (
    TARGET_OPTIONS,
    TargetOptions,
    format_flag,
    validate_keywords,
)
from ubench_tasks.config.pyproject import find_named_model
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files import project
from ubench_tasks.targets.base import OpenArguments, Target
from ubench_tasks.targets.local.transformers_objects import (
    is_transformers_object,
    open_transformers_object,
    wrap_model_pair,
)
from ubench_tasks.targets.name_suggestions import suggest_model_name
from ubench_tasks.targets.registry import TARGETS, parse_model_name
from ubench_tasks.user_code.imports import get_module_name, import_object

type Model = str | os.PathLike[str] | Target | Callable[..., Any] | tuple[Any, Any]
"""A `--model` value, a target, a function from question to answer, a transformers pipeline, or a
transformers model with its tokenizer."""


def open_target(model: Model, **options: Unpack[TargetOptions]) -> Target:
    """Return the target for `model`. Pass it to several runs to load a local model only once.

    `model` may be a `--model` value, a path, a function, a transformers object, or a name in
    `[tool.ubench.models]`, whose options `options` override. An open `Target` is returned
    unchanged, and accepts no options. Raise `UbenchError` if one of `options` is unknown, invalid
    or not applicable to `model`.
    """
    if unknown_names := options.keys() - TargetOptions.__annotations__.keys():
        raise UbenchError(
            format_unknown_choice("option", min(unknown_names), TargetOptions.__annotations__)
        )
    explicit_options = {name: value for name, value in options.items() if value is not None}
    if isinstance(model, Target):
        if explicit_options:
            option_name = min(explicit_options)
            raise UbenchError(f"{model.name} is already open; pass {option_name} to open_target")
        return model
    model = os.fspath(model) if isinstance(model, os.PathLike) else wrap_model_pair(model)
    configured_options = find_named_model(model)
    resolved_model = configured_options.pop("model", model)
    merged_options = cast(TargetOptions, configured_options | explicit_options)
    validate_keywords(merged_options)
    target = _create_target(resolved_model, merged_options)
    target.open_arguments = OpenArguments(resolved_model, merged_options)
    if resolved_model != model:
        target.name = f"{model} ({target.name})"
    return target


def _create_target(model: object, options: TargetOptions) -> Target:
    """Return a new target for `model`, a `--model` value or an object, with `options`.

    Aliases from `[tool.ubench.models]` must be resolved already. Raise `UbenchError` if an option
    does not apply to that kind of target. A Hugging Face model with Ray options gives a target that
    runs on a Ray cluster.
    """
    kind, model_name = parse_model_name(model)
    if kind == "python" and (in_memory_target := _open_in_memory_model(model_name, options)):
        _reject_inapplicable_options(options, in_memory_target.accepts, in_memory_target.name)
        return in_memory_target
    target_class: Callable[[object, TargetOptions], Target] = TARGETS[kind]
    _reject_inapplicable_options(options, TARGETS[kind].accepts, model)
    if kind == "hf" and any(TARGET_OPTIONS[option_name].group == "ray" for option_name in options):
        from ubench_tasks.targets.ray.target import ClusterTarget

        return ClusterTarget(model_name, options)
    try:
        return target_class(model_name, options)
    except UbenchError as error:
        if kind == "hf" and (suggestion := suggest_model_name(model_name)):
            raise UbenchError(f"{error}; did you mean {suggestion}?") from error
        raise


def _reject_inapplicable_options(
    options: TargetOptions, accepted_groups: Collection[str], model: object
) -> None:
    """Raise `UbenchError`, naming `model`, for an option outside `accepted_groups`.

    Each of `options` belongs to one group, such as `calls`, `api` or `ray`.
    """
    for option_name in sorted(options):
        if TARGET_OPTIONS[option_name].group not in accepted_groups:
            raise UbenchError(f"{format_flag(option_name)} does not apply to the model {model}")


def _open_in_memory_model(source: object, options: TargetOptions) -> Target | None:
    """Return the target of a transformers model or pipeline, or None if `source` is neither.

    `source` is the object itself, or a `MODULE:NAME` that is imported and then names the target.
    """
    model = source
    if isinstance(source, str):
        model = wrap_model_pair(import_object(source, Path.cwd(), project.find_root()))
    if not is_transformers_object(model):
        return None
    target = open_transformers_object(model, options)
    if isinstance(source, str):
        module_file = getattr(sys.modules.get(get_module_name(source)), "__file__", None)
        target.name = f"python:{source}"
        target.definition_file = Path(module_file).absolute() if module_file else None
    return target


def prefetch_model(model: str | None, revision: str | None) -> None:
    """Start the Hub lookup of `model` in the background, if it is a Hugging Face Hub model.

    A name in `[tool.ubench.models]` is resolved first, and supplies the default `revision`. Do
    nothing for a local directory, or without `huggingface_hub`.
    """
    from ubench_tasks.targets.local.hub import prefetch_snapshot

    configured_options = find_named_model(model)
    kind, model_name = parse_model_name(configured_options.get("model", model))
    revision = revision or configured_options.get("revision")
    if kind == "hf" and find_spec("huggingface_hub") and not Path(model_name).expanduser().is_dir():
        prefetch_snapshot(model_name, revision)
