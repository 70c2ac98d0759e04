"""These fail when an installed SDK gains a finish reason or a content part that is not listed."""

import dataclasses
import typing

import botocore.session
import ollama
import pytest
from anthropic import types as anthropic_types
from anthropic.types import beta as anthropic_beta
from google.genai import interactions
from google.genai import types as gemini_types
from langchain_core.messages.content import KNOWN_BLOCK_TYPES
from openai import types as openai_types
from openai.types import chat, responses
from openai.types.chat import chat_completion, chat_completion_chunk
from pydantic_ai import messages as pydantic_ai_messages

from ubench_tasks.responses import finish_reasons
from ubench_tasks.responses.content import PART_KINDS, get_key_kind
from ubench_tasks.responses.provider_streams import (
    ANTHROPIC_DELTA_KEYS,
    ANTHROPIC_EVENT_TYPES,
    BEDROCK_EVENT_KEYS,
)

BEDROCK = botocore.session.get_session().get_service_model("bedrock-runtime")
FINISH_REASON_SETS = [
    finish_reasons.COMPLETE_REASONS,
    finish_reasons.TRUNCATED_REASONS,
    finish_reasons.FILTERED_REASONS,
    finish_reasons.FAILED_REASONS,
    finish_reasons.UNFINISHED_REASONS,
]


def flatten_annotation(annotation):
    """Return the classes and literal values that a type annotation admits."""
    if hasattr(annotation, "__value__"):
        return flatten_annotation(annotation.__value__)
    type_arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is typing.Annotated:
        type_arguments = type_arguments[:1]
    if not type_arguments:
        return [annotation]
    return [
        union_member
        for type_argument in type_arguments
        for union_member in flatten_annotation(type_argument)
    ]


def get_literals(annotation):
    return {
        union_member
        for union_member in flatten_annotation(annotation)
        if isinstance(union_member, str)
    }


def get_field_literals(annotation, field_name="type"):
    pydantic_models = (
        union_member
        for union_member in flatten_annotation(annotation)
        if hasattr(union_member, "model_fields")
    )
    field_infos = (model.model_fields[field_name] for model in pydantic_models)
    return {
        literal for field_info in field_infos for literal in get_literals(field_info.annotation)
    }


SDK_FINISH_REASONS = {
    "openai-chat": get_field_literals(chat_completion.Choice, "finish_reason"),
    "openai-chunk": get_field_literals(chat_completion_chunk.Choice, "finish_reason"),
    "openai-completion": get_field_literals(openai_types.CompletionChoice, "finish_reason"),
    "openai-status": get_literals(responses.ResponseStatus),
    "openai-incomplete": get_field_literals(responses.response.IncompleteDetails, "reason"),
    "anthropic": get_literals(anthropic_types.StopReason),
    "anthropic-beta": get_literals(anthropic_beta.BetaStopReason),
    "gemini": {reason.value for reason in gemini_types.FinishReason},
    "gemini-interaction": get_field_literals(interactions.Interaction, "status"),
    "bedrock": set(BEDROCK.shape_for("StopReason").enum),
    "pydantic-ai": get_literals(pydantic_ai_messages.FinishReason),
    "pydantic-ai-state": get_literals(
        typing.get_type_hints(pydantic_ai_messages.ModelResponse)["state"]
    ),
}
SDK_PART_TYPES = {
    "openai-item": get_field_literals(responses.ResponseOutputItem) - {"message"},
    "openai-content": get_field_literals(
        responses.ResponseOutputMessage.model_fields["content"].annotation
    ),
    "anthropic": get_field_literals(anthropic_types.ContentBlock),
    "anthropic-beta": get_field_literals(anthropic_beta.BetaContentBlock),
    "gemini-step": get_field_literals(interactions.Step)
    - {"user_input", "model_output", "UNKNOWN"},
    "gemini-content": get_field_literals(interactions.Content) - {"UNKNOWN"},
    # A chunk is joined before it is read, and a non-standard block is unknown by definition.
    "langchain": {name for name in KNOWN_BLOCK_TYPES if not name.endswith("_chunk")}
    - {"non_standard"},
    "pydantic-ai": {
        part.part_kind
        for part in flatten_annotation(pydantic_ai_messages.ModelResponsePart)
        if dataclasses.is_dataclass(part)
    },
}
SDK_PART_KEYS = {
    "gemini": set(gemini_types.Part.model_fields),
    "bedrock": set(BEDROCK.shape_for("ContentBlock").members),
    "bedrock-delta": set(BEDROCK.shape_for("ContentBlockDelta").members) - {"citation"},
}


@pytest.mark.parametrize("sdk", SDK_FINISH_REASONS)
def test_every_finish_reason_is_listed(sdk):
    sdk_reasons = {reason.lower() for reason in SDK_FINISH_REASONS[sdk]}
    assert sdk_reasons
    assert sdk_reasons.difference(*FINISH_REASON_SETS) == set()


def test_no_finish_reason_is_listed_twice():
    assert len(set().union(*FINISH_REASON_SETS)) == sum(map(len, FINISH_REASON_SETS))


@pytest.mark.parametrize("sdk", SDK_PART_TYPES)
def test_every_part_type_is_listed(sdk):
    assert SDK_PART_TYPES[sdk]
    assert SDK_PART_TYPES[sdk] - PART_KINDS.keys() == set()


@pytest.mark.parametrize("sdk", SDK_PART_KEYS)
def test_every_part_key_is_listed(sdk):
    assert SDK_PART_KEYS[sdk]
    assert [key for key in SDK_PART_KEYS[sdk] if get_key_kind(key) is None] == []


def test_every_stream_event_is_listed():
    bedrock_events = set(BEDROCK.shape_for("ConverseStreamOutput").members)
    assert {name for name in bedrock_events if not name.endswith("Exception")} == BEDROCK_EVENT_KEYS
    assert get_field_literals(anthropic_beta.BetaRawContentBlockDelta) == set(ANTHROPIC_DELTA_KEYS)
    assert get_field_literals(anthropic_beta.BetaRawMessageStreamEvent) < ANTHROPIC_EVENT_TYPES


def test_messages_without_typed_parts_have_no_new_field():
    openai_fields = {"role", "content", "refusal", "annotations", "audio"}
    openai_fields |= {"function_call", "tool_calls"}
    assert set(chat.ChatCompletionMessage.model_fields) == openai_fields
    assert get_field_literals(chat.ChatCompletionMessageToolCallUnion) == {"function", "custom"}
    ollama_fields = {"role", "content", "thinking", "images", "tool_name", "tool_calls"}
    assert set(ollama.Message.model_fields) == ollama_fields
