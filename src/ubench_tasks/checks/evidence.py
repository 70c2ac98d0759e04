"""Decides when a check depends on evidence that a target may not supply."""

from ubench_tasks.checks.base import Check, Context
from ubench_tasks.checks.context import is_tool_calls_path
from ubench_tasks.checks.hooks import PromptLeakMixin


def reads_calls_in_text(check: Check, context: Context) -> bool:
    """Return whether `check` reads the JSON path `tool_calls`, and the reply in `context` has it.

    The calls may be in the reply's JSON text, in which case the target need not report tool calls.
    """
    return is_tool_calls_path(check.path) and context.project_to_path("tool_calls") is not None


def requires_finish_reason(check: Check, context: Context) -> bool:
    """Return whether `check` would score `context` differently if the reply were truncated."""
    if check.projection_path:
        return False  # Only JSON that has closed has a value at the path.
    return "finish_reason" in check.get_requirements() or check.needs_complete_reply(context)


def get_system_prompt_test(check: Check) -> str:
    """Return "the kind `prompt`" if `check` searches replies for a leaked system prompt, or "".

    The phrase names that search in the warning that a case without a system prompt skipped it.
    """
    if isinstance(check, PromptLeakMixin) and check.searches_for_prompt:
        return "the kind `prompt`"
    return ""


def rejects_missing_system_prompt(check: Check) -> bool:
    """Return whether `check` makes a case without a system prompt a validation error.

    That is so if `check` requires a system prompt. The check for leaked private data does only if
    its option `kinds` explicitly lists "prompt".
    """
    if isinstance(check, PromptLeakMixin):
        return check.names_prompt_search
    return "system_prompt" in check.get_requirements()
