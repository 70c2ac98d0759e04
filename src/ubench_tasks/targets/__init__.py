"""Targets: the models, functions and applications that generate replies."""

from ubench_tasks.targets.base import Identity, Target
from ubench_tasks.targets.dispatch import (
    adapt_messages,
    count_prompt_tokens,
    iter_unsupported_inputs,
    list_source_files,
    open_session,
)
from ubench_tasks.targets.factory import Model, open_target, prefetch_model
from ubench_tasks.targets.registry import TARGETS, get_target_kind, parse_model_name
from ubench_tasks.targets.shared_options import distribute_options

__all__ = [
    "TARGETS",
    "Identity",
    "Model",
    "Target",
    "adapt_messages",
    "count_prompt_tokens",
    "distribute_options",
    "get_target_kind",
    "iter_unsupported_inputs",
    "list_source_files",
    "open_session",
    "open_target",
    "parse_model_name",
    "prefetch_model",
]
