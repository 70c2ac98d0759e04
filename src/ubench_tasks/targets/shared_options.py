"""Distributes the options of one command among several models."""

from collections.abc import Mapping, Sequence

from ubench_tasks.config.options import TARGET_OPTIONS, format_flag
from ubench_tasks.config.pyproject import find_named_model
from ubench_tasks.errors import UbenchError
from ubench_tasks.targets.registry import TARGETS, get_target_kind

_PER_MODEL_OPTIONS = ("base_url", "api_key_env", "price")


def distribute_options(
    models: Sequence[str | None], options: Mapping[str, object]
) -> list[dict[str, object]]:
    """Return, for each of `models`, those of `options` that it accepts.

    An option that no model accepts goes to all of them, so that `open_target` rejects it. Among
    several models, one named in `[tool.ubench.models]` takes no URL, key, price or option that it
    configures itself. Raise `UbenchError` if such an option is set and then applies to no model.
    """
    has_several_models = len(models) > 1
    names_per_model = [_list_accepted_options(model) for model in models]
    if has_several_models:
        for model, accepted_names in zip(models, names_per_model, strict=True):
            if configured_options := find_named_model(model):
                accepted_names -= {*configured_options, *_PER_MODEL_OPTIONS}
    unaccepted_names = options.keys() - set().union(*names_per_model)
    for option_name in sorted(unaccepted_names):
        is_per_model = option_name in _PER_MODEL_OPTIONS or any(
            option_name in find_named_model(model) for model in models
        )
        if options[option_name] is not None and is_per_model and has_several_models:
            advice = "set it for each under [tool.ubench.models]"
            raise UbenchError(
                f"{format_flag(option_name)} applies to none of these models; {advice}"
            )
    return [
        {
            option_name: option_value
            for option_name, option_value in options.items()
            if option_name in accepted_names or option_name in unaccepted_names
        }
        for accepted_names in names_per_model
    ]


def _list_accepted_options(model: str | None) -> set[str]:
    """Return the names of the options that the target class of `model` accepts; none for None."""
    if not model:
        return set()
    accepted_groups = TARGETS[get_target_kind(model)].accepts
    return {name for name, option in TARGET_OPTIONS.items() if option.group in accepted_groups}
