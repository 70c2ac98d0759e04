"""Applies a tokenizer's chat template, and probes it for its message and reasoning formats."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ubench_tasks.parsing.reasoning import DEFAULT_FORMATS, TAG_PATTERN, ReasoningFormat

type Turns = list[dict[str, Any]]
"""Messages in OpenAI's form."""

QUESTION_PLACEHOLDER = "xQUESTIONx"
ANSWER_PLACEHOLDER = "xANSWERx"
_REASONING_PLACEHOLDER = "xTHOUGHTx"
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


def render_turns(tokenizer: Any, turns: Turns, **template_variables: object) -> str:
    """Return `turns` rendered by the chat template of `tokenizer`, with a generation prompt.

    `template_variables` are passed to `apply_chat_template`. Raise `TemplateError` if the template
    would omit a turn.
    """
    if any("tool_calls" in turn for turn in turns):
        probe_roles: tuple[str, ...] = ("user",)
    else:
        probe_roles = tuple(turn["role"] for turn in turns if turn["role"] != "system")
    if requires_content_parts(tokenizer, str(tokenizer.chat_template), probe_roles):
        turns = _wrap_in_content_parts(turns)
    template_variables = {"tokenize": False, "add_generation_prompt": True, **template_variables}
    return str(tokenizer.apply_chat_template(turns, **template_variables))


def _wrap_in_content_parts(turns: Turns) -> Turns:
    """Return `turns` with each content as a list of one text part."""
    return [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in turns]


@lru_cache(maxsize=64)
def requires_content_parts(tokenizer: Any, chat_template: str, roles: tuple[str, ...]) -> bool:
    """Return whether `tokenizer` renders turns of `roles` only if each content is a list of parts.

    Some templates of vision models drop string content. Raise `TemplateError` if a turn is dropped
    in both forms. `chat_template` is only a part of the cache key.
    """
    from jinja2 import TemplateError

    turns: Turns = [{"role": role, "content": f"xTURN{index}x"} for index, role in enumerate(roles)]
    dropped_roles = []
    for uses_parts in (False, True):
        probe_turns = _wrap_in_content_parts(turns) if uses_parts else turns
        with suppress(TemplateError, TypeError):
            prompt = tokenizer.apply_chat_template(probe_turns, tokenize=False)
            dropped_roles = [turn["role"] for turn in turns if turn["content"] not in prompt]
            if not dropped_roles:
                return uses_parts
    if dropped_roles:
        raise TemplateError(f"it omits a message with the role {dropped_roles[0]!r}")
    return False


def build_effort_options(effort: str | None) -> dict[str, object]:
    """Return the chat-template variables that set the reasoning `effort`, under all known names.

    None gives `{}`, for the model's default. "off" sets `enable_thinking` and `thinking` to False.
    Any other value sets them to True, and is passed as `reasoning_effort` and `reasoning_strength`.
    """
    if effort is None:
        return {}
    if effort == "off":
        return {"enable_thinking": False, "thinking": False}
    return {
        "enable_thinking": True,
        "thinking": True,
        "reasoning_effort": effort,
        "reasoning_strength": effort,
    }


def render_probe_prompt(tokenizer: Any, effort: str | None) -> str:
    """Return a one-turn prompt at the reasoning `effort`, or "" if the template rejects that."""
    from jinja2 import TemplateError

    with suppress(TemplateError, TypeError):
        question_turns = [{"role": "user", "content": QUESTION_PLACEHOLDER}]
        return render_turns(tokenizer, question_turns, **build_effort_options(effort))
    return ""


def detect_reasoning_format(tokenizer: Any) -> ReasoningFormat | None:
    """Return the native reasoning format of the model of `tokenizer`, or None if it shows none.

    Try a rendered turn with reasoning, then `response_template`, then the chat template's source.
    """
    if not getattr(tokenizer, "chat_template", None):
        return None
    response_template = getattr(tokenizer, "response_template", None) or {}
    return (
        _derive_rendered_format(tokenizer)
        or _read_declared_format(response_template.get("fields", {}))
        or _find_mentioned_format(str(tokenizer.chat_template))
    )


def _derive_rendered_format(tokenizer: Any) -> ReasoningFormat | None:
    """Return the delimiters that the chat template of `tokenizer` writes around reasoning.

    They are inferred by rendering a sample turn. Return None if the template fails, omits the
    reasoning, or shows no delimiters.
    """
    from jinja2 import TemplateError

    question_turn = {"role": "user", "content": QUESTION_PLACEHOLDER}
    answer_turn = {"role": "assistant", "content": ANSWER_PLACEHOLDER}
    answer_turn |= dict.fromkeys(_REASONING_KEYS, _REASONING_PLACEHOLDER)

    def render_after_question(turns: Turns, add_generation_prompt: bool) -> str:
        """Return the text that follows the question when `turns` are rendered."""
        rendered_text = render_turns(
            tokenizer, turns, add_generation_prompt=add_generation_prompt, enable_thinking=True
        )
        return rendered_text.partition(QUESTION_PLACEHOLDER)[2]

    try:
        question_suffix = render_after_question([question_turn], False)
        prompt_suffix = render_after_question([question_turn], True)
        conversation_suffix = render_after_question([question_turn, answer_turn], False)
    except TemplateError, TypeError:
        return None
    before_reasoning, _, after_reasoning = conversation_suffix.partition(_REASONING_PLACEHOLDER)
    transition = after_reasoning.partition(ANSWER_PLACEHOLDER)[0].strip()
    if ANSWER_PLACEHOLDER not in after_reasoning or not transition:
        return None
    if not before_reasoning.startswith(prompt_suffix.rstrip()):
        return None
    # Either the model generates the start delimiter, or the generation prompt already has it.
    start_delimiter = (
        before_reasoning.removeprefix(prompt_suffix.rstrip()).strip()
        or prompt_suffix.removeprefix(question_suffix).strip()
    )
    if not start_delimiter:
        return None
    tag_match = TAG_PATTERN.match(transition)
    end_delimiter = tag_match[0] if tag_match else transition
    paired_start_tag = end_delimiter.replace("/", "", 1)
    if paired_start_tag != end_delimiter and start_delimiter.endswith(paired_start_tag):
        start_delimiter = paired_start_tag
    answer_header = transition.removeprefix(end_delimiter).strip()
    return ReasoningFormat(start_delimiter, end_delimiter, answer_header)


def _read_declared_format(response_fields: Mapping[str, Any]) -> ReasoningFormat | None:
    """Return the reasoning delimiters that a tokenizer's `response_template` declares, or None.

    They are the `open` and `close` strings of the first reasoning field in `response_fields` that
    has both.
    """
    for field in filter(None, map(response_fields.get, _REASONING_KEYS)):
        start_delimiter = field.get("open")
        end_delimiter = field.get("close")
        if isinstance(start_delimiter, str) and isinstance(end_delimiter, str):
            return ReasoningFormat(start_delimiter.strip(), end_delimiter.strip())
    return None


def _find_mentioned_format(chat_template: str) -> ReasoningFormat | None:
    """Return the first built-in reasoning format whose end delimiter is in `chat_template`.

    An example is `</think>`. Return None if there is none.
    """
    for reasoning_format in DEFAULT_FORMATS:
        if reasoning_format.end_delimiter in chat_template:
            return reasoning_format
    return None
