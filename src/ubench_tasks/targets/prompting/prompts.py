"""Renders a request as the text that a model continues, and parses calls from its raw output."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import replace
from functools import partial
from itertools import groupby
from typing import Any

from ubench_tasks.files.tool_definitions import get_parameter_schemas
from ubench_tasks.parsing.reasoning import strip_reasoning
from ubench_tasks.parsing.tool_calls import TextAndCalls, format_tool_calls, split_calls
from ubench_tasks.records import Message, Reply, Request
from ubench_tasks.records.chat import extract_passages, parse_tool_calls, to_openai_messages
from ubench_tasks.targets.prompting.call_template import inspect_call_template, write_tool_result
from ubench_tasks.targets.prompting.chat_template import render_turns

TRANSCRIPT_STOP = "\nUser:"
"""The stop string for a model without a chat template, which would invent the next turn."""

_TRANSCRIPT_FORMATS = {"system": "{}\n\n", "user": "User: {}\n", "assistant": "Assistant: {}\n\n"}
_TOOL_INSTRUCTION = (
    "You can call these tools:\n{}\nTo call one, write just this:\n"
    '<tool_call>\n{{"name": "NAME", "arguments": {{"KEY": VALUE}}}}\n</tool_call>'
)


def inline_tool_messages(messages: Sequence[Message]) -> list[Message]:
    """Return `messages` with calls as assistant text and results as user text.

    Consecutive messages of one role are merged. This suits a model without native tool support.
    """
    role_groups = groupby(map(_convert_tool_message, messages), lambda message: message.role)
    return [
        Message(role, "\n".join(message.content for message in role_messages))
        for role, role_messages in role_groups
    ]


def _convert_tool_message(message: Message) -> Message:
    """Return `message` in a form for a model without native tool support.

    A tool result becomes a user message in `<tool_response>` tags, and a tool call an assistant
    message in `<tool_call>` tags. Other messages are unchanged.
    """
    role, content = message
    if role == "tool":
        return Message("user", write_tool_result(content))
    if role == "tool_call":
        return Message("assistant", format_tool_calls([json.loads(content)]))
    return Message(role, content)


def add_instructions(request: Request, describe_tools: bool = True) -> Sequence[Message]:
    """Return the messages of `request`, with its response format described in the system prompt.

    With `describe_tools`, its tools are described there too.
    """
    instructions = []
    if request.tools and describe_tools:
        tool_lines = (
            json.dumps(tool["function"], ensure_ascii=False) for tool in json.loads(request.tools)
        )
        instructions.append(_TOOL_INSTRUCTION.format("\n".join(tool_lines)))
    if request.response_format:
        schema = json.loads(request.response_format).get("json_schema", {}).get("schema")
        if schema:
            schema_json = json.dumps(schema, ensure_ascii=False)
            instructions.append(
                f"Reply with nothing but JSON that meets this schema: {schema_json}"
            )
        else:
            instructions.append("Reply with nothing but JSON.")
    if not instructions:
        return request.messages
    first_message, *later_messages = request.messages
    if first_message.role == "system":
        system_prompt = "\n\n".join([first_message.content, *instructions])
        return [Message("system", system_prompt), *later_messages]
    return [Message("system", "\n\n".join(instructions)), *request.messages]


def render_transcript(messages: Sequence[Message]) -> str:
    """Return `messages` as a "User: … Assistant:" prompt, for a model without a chat template."""
    turn_texts = (
        _TRANSCRIPT_FORMATS[role].format(content)
        for role, content in inline_tool_messages(messages)
    )
    return "".join(turn_texts) + "Assistant:"


def apply_chat_template[Prompt](
    messages: Sequence[Message], template: Callable[[list[dict[str, str]]], Prompt]
) -> Prompt:
    """Return `template` applied to `messages`.

    If the template rejects or drops the system prompt, that is prepended to the first turn.
    """
    from jinja2 import TemplateError

    def render_messages(turns: Sequence[Message]) -> Prompt:
        """Apply the template to `turns` in OpenAI's form."""
        return template(to_openai_messages(turns, for_template=True))

    system_message, *turns = messages
    if system_message.role != "system":
        return render_messages(messages)
    with suppress(TemplateError):
        prompt = render_messages(messages)
        has_system_text = isinstance(prompt, str) and system_message.content in prompt
        if has_system_text or prompt != render_messages(turns):
            return prompt
    merged_turn = Message(turns[0].role, f"{system_message.content}\n\n{turns[0].content}")
    return render_messages([merged_turn, *turns[1:]])


def render_model_prompt(request: Request, tokenizer: Any, **template_variables: object) -> str:
    """Return the prompt text of `request` for the model of `tokenizer`.

    Tools and documents are passed to the chat template if it accepts them, and are otherwise
    written into the messages. `template_variables` are passed to the template too.
    """
    if not tokenizer.chat_template:
        return render_transcript(add_instructions(request))

    def render_messages(messages: Sequence[Message], **extra_variables: object) -> str:
        """Apply the chat template to `messages`, with `extra_variables` besides the others."""
        return apply_chat_template(
            messages,
            lambda turns: render_turns(tokenizer, turns, **template_variables, **extra_variables),
        )

    if request.as_documents:
        documents = [
            {"doc_id": document_id, "title": "", "text": passage}
            for document_id, passage in enumerate(extract_passages(request.context), start=1)
        ]
        context_free_request = request.remove_inline_context()
        probe_messages = inline_tool_messages(context_free_request.messages)
        if render_messages(probe_messages, documents=documents) != render_messages(probe_messages):
            request = context_free_request
            template_variables["documents"] = documents
    if request.tools:
        prompt = _render_with_native_tools(request, tokenizer, template_variables)
        if prompt is not None:
            return prompt
    return render_messages(inline_tool_messages(add_instructions(request)))


def _render_with_native_tools(
    request: Request, tokenizer: Any, template_variables: dict[str, Any]
) -> str | None:
    """Return the prompt of `request` with its tools passed to the chat template of `tokenizer`.

    `template_variables` are passed too. Return None if the template does not support tools, raises
    an error or omits them from this prompt.
    """
    from jinja2 import TemplateError

    call_template = inspect_call_template(tokenizer)
    if not call_template.takes_tools:
        return None
    messages = add_instructions(request, describe_tools=False)
    render_without_tools = partial(call_template.render_conversation, **template_variables)
    with suppress(TemplateError, TypeError):
        render_with_tools = partial(render_without_tools, tools=json.loads(request.tools))
        prompt = apply_chat_template(messages, render_with_tools)
        # Some templates omit the tools if there is a system prompt, or if there is none.
        if prompt != apply_chat_template(messages, render_without_tools):
            return prompt
    return None


def has_inline_tools(prompt: str) -> bool:
    """Return whether `prompt` contains "You can call these tools:", our fallback instruction.

    It is added when the chat template cannot render the tools itself.
    """
    return _TOOL_INSTRUCTION.partition("{}")[0] in prompt


def parse_common_calls(reply: Reply, tools_json: str) -> Reply:
    """Return `reply` with tool calls in any common format moved from its text to `tool_calls`.

    `tools_json` has the tool definitions. If it is empty, `reply` is returned unchanged; otherwise
    it is marked with `reports_tool_calls`.
    """
    if not tools_json:
        return reply
    tool_schemas = get_parameter_schemas(tools_json)
    return apply_call_parser(reply, partial(split_calls, tool_schemas=tool_schemas))


def apply_call_parser(reply: Reply, parse_answer: Callable[[str], TextAndCalls]) -> Reply:
    """Return a copy of `reply` with the tool calls that `parse_answer` finds in its answer.

    The text keeps any leading reasoning, followed by the remaining prose. `reports_tool_calls` is
    always set. Nothing else changes if `reply` already has calls or none is found.
    """
    reply = replace(reply, reports_tool_calls=True)
    if reply.tool_calls:
        return reply
    answer_text = strip_reasoning(reply.text)
    prose, calls = parse_answer(answer_text)
    if not calls:
        return reply
    reasoning_text = reply.text[: reply.text.rindex(answer_text)]
    return replace(reply, text=reasoning_text + prose, tool_calls=parse_tool_calls(calls))
