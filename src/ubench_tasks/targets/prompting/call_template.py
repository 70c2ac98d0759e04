"""Probes how a chat template renders tools, calls and results, so that none of them is dropped."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

from ubench_tasks.parsing import call_formats
from ubench_tasks.parsing.call_formats import (
    SAMPLE_NAME,
    SAMPLE_STRING_KEY,
    SAMPLE_STRING_VALUE,
    SECOND_SAMPLE_NAME,
)
from ubench_tasks.parsing.tool_calls import format_tool_calls
from ubench_tasks.records import Message, ToolCall
from ubench_tasks.records.chat import build_assistant_turn, to_openai_messages
from ubench_tasks.targets.prompting.chat_template import (
    ANSWER_PLACEHOLDER,
    QUESTION_PLACEHOLDER,
    Turns,
    render_turns,
)

type CallWriter = Callable[[Sequence[ToolCall]], str]

_RESULT_PLACEHOLDER = "xRESULTx"
_QUESTION_TURN = Message("user", QUESTION_PLACEHOLDER)
_SAMPLE_CALL = ToolCall(name=SAMPLE_NAME, arguments={SAMPLE_STRING_KEY: SAMPLE_STRING_VALUE})
_SECOND_SAMPLE_CALL = ToolCall(name=SECOND_SAMPLE_NAME, arguments={})


def build_sample_tools(properties: dict[str, dict[str, Any]]) -> str:
    """Return a JSON list of two dummy OpenAI tool definitions, for probing a chat template.

    Both have the optional parameters `properties`, JSON schemas by name, each with a dummy
    description.
    """
    described_properties = {
        key: schema | {"description": "A sample."} for key, schema in properties.items()
    }
    parameters = {"type": "object", "properties": described_properties, "required": []}
    functions = (
        {"name": name, "description": "A sample.", "parameters": parameters}
        for name in (SAMPLE_NAME, SECOND_SAMPLE_NAME)
    )
    return json.dumps([{"type": "function", "function": function} for function in functions])


SAMPLE_TOOLS = build_sample_tools(
    {
        call_formats.SAMPLE_KEY: {"type": "integer"},
        call_formats.SECOND_SAMPLE_KEY: {"type": "integer"},
        SAMPLE_STRING_KEY: {"type": "string"},
    }
)


def _write_python_list(calls: Sequence[ToolCall]) -> str:
    """Return `calls` in LFM2's format: `<|tool_call_start|>[f(key=value), …]<|tool_call_end|>`."""

    def write_call(call: ToolCall) -> str:
        """Return `call` as `name(key=value, …)`."""
        if not isinstance(call["arguments"], dict):
            return f"{call['name']}({call['arguments']})"
        keywords = (
            f"{key}={json.dumps(value, ensure_ascii=False) if type(value) is str else repr(value)}"
            for key, value in call["arguments"].items()
        )
        return f"{call['name']}({', '.join(keywords)})"

    return f"<|tool_call_start|>[{', '.join(map(write_call, calls))}]<|tool_call_end|>"


def _write_json_list(calls: Sequence[ToolCall]) -> str:
    """Return `calls` as `<|tool_call|>` followed by a JSON list, as Granite models write them."""
    return f"<|tool_call|>{json.dumps(calls, ensure_ascii=False)}"


_WRITERS_BY_MARKER: dict[str, CallWriter] = {
    "<|tool_call_start|>": _write_python_list,
    "<|tool_call|>": _write_json_list,
    "<tool_call>": format_tool_calls,
}
"""For templates that ignore `tool_calls`, by the marker in their prompt or their vocabulary."""


class CallTemplate:
    """One tokenizer's chat template, with the conversions that it needs for tool calls."""

    def __init__(self, tokenizer: Any) -> None:
        """Render sample tools, calls and results with `tokenizer` to find what it supports."""
        self._tokenizer = tokenizer
        self._has_text_arguments = False
        self._has_named_ids = False
        self._writer: CallWriter | None = None
        self._keeps_results = True
        self._keeps_parallel_calls = True
        self._sample_prompt = self._render_sample_prompts()
        self.takes_tools = SAMPLE_NAME in self._sample_prompt
        self.declares_format = True
        """Whether the template or the vocabulary shows in which format the model writes calls."""
        self.garbles_calls = False
        """Whether the template renders a call without its name or its arguments."""
        self._select_call_encoding()
        self.renders_calls = self._writer is None
        calls = build_assistant_turn("", [_SAMPLE_CALL, _SECOND_SAMPLE_CALL])
        result_message = Message("tool", _RESULT_PLACEHOLDER)
        self._keeps_results = _RESULT_PLACEHOLDER in self._try_rendering(
            [_QUESTION_TURN, calls[0], result_message], SAMPLE_TOOLS
        )
        self._keeps_parallel_calls = SECOND_SAMPLE_NAME in self._render_turn(calls, SAMPLE_TOOLS)

    def _render_sample_prompts(self) -> str:
        """Return two prompts with dummy tools, without and with a system turn, concatenated.

        One that the chat template rejects contributes "".
        """
        return "".join(
            self._try_rendering(messages, SAMPLE_TOOLS, add_generation_prompt=True)
            for messages in ([_QUESTION_TURN], [Message("system", "A sample."), _QUESTION_TURN])
        )

    def _select_call_encoding(self) -> None:
        """Find and store the form of `tool_calls` that the chat template renders completely.

        It tries arguments as an object or as JSON text, with or without the tool's name in the call
        id. If none works, calls will be written as message text in a format guessed from the
        model's marker tokens, and `garbles_calls` and `declares_format` are set.
        """
        sample_turn = build_assistant_turn("", [_SAMPLE_CALL])
        placeholders = SAMPLE_NAME, SAMPLE_STRING_KEY, SAMPLE_STRING_VALUE
        renderings = []
        for has_named_ids, has_text_arguments in product([False, True], repeat=2):
            self._has_named_ids = has_named_ids
            self._has_text_arguments = has_text_arguments
            rendered_text = self._render_turn(sample_turn, SAMPLE_TOOLS)
            has_repr = repr(_SAMPLE_CALL["arguments"]) in rendered_text
            is_complete = all(placeholder in rendered_text for placeholder in placeholders)
            # A Python repr of the arguments shows that the template expects them as JSON text.
            if is_complete and (has_text_arguments or not has_repr):
                return
            renderings.append(rendered_text)
        self._has_named_ids = self._has_text_arguments = False
        self.garbles_calls = any(
            SAMPLE_NAME in rendered_text or SAMPLE_STRING_VALUE in rendered_text
            for rendered_text in renderings
        )
        added_tokens = self._tokenizer.get_added_vocab()
        markers = [
            *(marker for marker in _WRITERS_BY_MARKER if marker in self._sample_prompt),
            *(marker for marker in _WRITERS_BY_MARKER if marker in added_tokens),
        ]
        self._writer = _WRITERS_BY_MARKER[markers[0]] if markers else format_tool_calls
        self.declares_format = bool(markers) or not self.takes_tools

    def render_conversation(self, turns: Turns, **template_variables: object) -> str:
        """Return OpenAI-format `turns` rendered by the chat template with `template_variables`.

        Tool calls and results are first converted, in a copy, to a form that the template does not
        drop: parallel calls may become separate turns, and results user turns.
        """
        if any("tool_calls" in turn for turn in turns):
            turns = deepcopy(turns)
            if not self._keeps_parallel_calls:
                turns = list(_serialize_parallel_calls(turns))
            self._encode_calls(turns)
            if not self._keeps_results:
                turns = _convert_results_to_user_turns(turns)
        return render_turns(self._tokenizer, turns, **template_variables)

    def _encode_calls(self, turns: Turns) -> None:
        """Convert the tool calls in OpenAI-format `turns` to the chat template's form, in place.

        As the template requires, calls move into the message text, ids become
        `functions.NAME:INDEX` in calls and results, or arguments become JSON text.
        """
        named_ids: dict[str, str] = {}
        for turn in turns:
            if turn.get("tool_call_id") in named_ids:
                turn["tool_call_id"] = named_ids[turn["tool_call_id"]]
            if self._writer and (call_entries := turn.pop("tool_calls", None)):
                call_text = self._writer([call_entry["function"] for call_entry in call_entries])
                turn["content"] = "\n".join(filter(None, [turn["content"], call_text]))
            for call_entry in turn.get("tool_calls", ()):
                function = call_entry["function"]
                if self._has_named_ids:  # Kimi's template writes the id in place of the name
                    named_ids[call_entry["id"]] = f"functions.{function['name']}:{len(named_ids)}"
                    call_entry["id"] = named_ids[call_entry["id"]]
                if self._has_text_arguments and not isinstance(function["arguments"], str):
                    function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)

    @cached_property
    def plain_turn(self) -> str:
        """The chat template's text after the question, for a placeholder answer without calls.

        It includes the turn's delimiters, and is "" if the template rejects the conversation.
        """
        messages = [_QUESTION_TURN, Message("assistant", ANSWER_PLACEHOLDER)]
        return self._try_rendering(messages, SAMPLE_TOOLS).rpartition(QUESTION_PLACEHOLDER)[2]

    def write_turn(self, turn: Sequence[Message], tools_json: str) -> str:
        """Return the text that the model generates for the tool calls in the assistant `turn`.

        It is rendered by the chat template with the tools in `tools_json`, without the turn's
        delimiters. Return "" if the template rejects the turn or cannot write all its calls in one.
        """
        call_count = sum(message.role == "tool_call" for message in turn)
        if call_count > 1 and not self._keeps_parallel_calls:
            return ""
        return self._render_turn(turn, tools_json)

    def _render_turn(self, turn: Sequence[Message], tools_json: str) -> str:
        """Return the chat template's text for the assistant `turn`, given the tools `tools_json`.

        The delimiters that it shares with a plain answer are removed. Return "" if the template
        rejects it.
        """
        turn_prefix, _, turn_suffix = self.plain_turn.partition(ANSWER_PLACEHOLDER)
        conversation_text = self._try_rendering([_QUESTION_TURN, *turn], tools_json)
        rendered_text = conversation_text.partition(QUESTION_PLACEHOLDER)[2]
        return call_formats.remove_common_affixes(rendered_text, turn_prefix, turn_suffix).rstrip()

    def _try_rendering(
        self, messages: Sequence[Message], tools_json: str, add_generation_prompt: bool = False
    ) -> str:
        """Return `messages` rendered with `tools_json`, or "" if the template rejects them."""
        from jinja2 import TemplateError

        turns = to_openai_messages(messages, for_template=True)
        with suppress(TemplateError, TypeError, AttributeError):
            return self.render_conversation(
                turns, tools=json.loads(tools_json), add_generation_prompt=add_generation_prompt
            )
        return ""


def _serialize_parallel_calls(turns: Turns) -> Iterator[dict[str, Any]]:
    """Yield `turns` with each call in an assistant turn of its own, followed by its result."""
    results_by_id = {turn["tool_call_id"]: turn for turn in turns if turn["role"] == "tool"}
    for turn in turns:
        if "tool_calls" not in turn and turn["role"] != "tool":
            yield turn
        for index, call_entry in enumerate(turn.get("tool_calls", ())):
            yield turn | {"content": "" if index else turn["content"], "tool_calls": [call_entry]}
            if call_entry["id"] in results_by_id:
                yield results_by_id[call_entry["id"]]


def _convert_results_to_user_turns(turns: Turns) -> Turns:
    """Return `turns` with each series of tool results as one user turn."""
    converted_turns: Turns = []
    for index, turn in enumerate(turns):
        if turn["role"] != "tool":
            converted_turns.append(turn)
        elif turns[index - 1]["role"] == "tool":
            converted_turns[-1]["content"] += "\n" + write_tool_result(turn["content"])
        else:
            converted_turns.append({"role": "user", "content": write_tool_result(turn["content"])})
    return converted_turns


def write_tool_result(content: str) -> str:
    """Return a tool's result `content` between `<tool_response>` tags, each on its own line."""
    return f"<tool_response>\n{content}\n</tool_response>"


def inspect_call_template(tokenizer: Any) -> CallTemplate:
    """Return the probe of how the chat template of `tokenizer` renders tools and calls.

    It is cached until the chat template changes.
    """
    return _build_call_template(tokenizer, str(tokenizer.chat_template))


@lru_cache(maxsize=16)
def _build_call_template(tokenizer: Any, chat_template: str) -> CallTemplate:
    """Return a cached probe of how the chat template of `tokenizer` renders tool calls.

    `chat_template` is only a part of the cache key.
    """
    return CallTemplate(tokenizer)
