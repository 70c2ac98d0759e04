"""Reads the non-streamed responses of model APIs, as SDK objects or as raw JSON."""

from copy import replace
from typing import Any

from ubench_tasks.records import Reply, ToolCall
from ubench_tasks.responses.base import (
    Adapter,
    ResponseContext,
    ResponseError,
    format_excerpt,
    get_first,
    get_string,
    is_object_list,
)
from ubench_tasks.responses.content import ContentPart
from ubench_tasks.responses.finish_reasons import get_finish_reason, read_finish_reason
from ubench_tasks.responses.messages import (
    ChatMessage,
    build_reply,
    get_last_turn,
    read_assistant_message,
    read_last_turn,
    reject_blocked_prompt,
)

_COMPLETION_KEYS = {
    *("object", "choices", "created", "model", "usage", "system_fingerprint", "service_tier"),
    *("metadata", "moderation", "prompt_filter_results", "prompt_logprobs", "prompt_token_ids"),
    "timings",
}


def reject_provider_error(response: Any) -> None:
    """Raise `ResponseError` if `response` has a non-empty `error` or `errors` field."""
    if error := get_first(response, "error", "errors"):
        raise ResponseError(f"the provider reports an error: {format_excerpt(error)}")


def _is_chat_completion(json_value: Any) -> bool:
    """Return whether `json_value` comes from OpenAI's Chat Completions or Completions API."""
    if get_string(json_value, "object") in ("chat.completion", "text_completion"):
        return True
    choices = get_first(json_value, "choices")
    return is_object_list(choices) and (
        isinstance(choices[0].get("message"), dict)
        or {"text", "finish_reason"} <= choices[0].keys()
    )


def read_chat_completion(completion: dict[str, Any], context: ResponseContext) -> Reply:
    """Return the reply in the first choice of an OpenAI chat or legacy `completion`.

    The message texts of the other choices become its `other_texts`. Raise `ResponseError` for an
    error, no choices, or a finish reason that means failure.
    """
    reject_provider_error(completion)
    if not is_object_list(completion.get("choices")):
        raise ResponseError("the completion has no choices")
    choice, *other_choices = completion["choices"]
    reject_provider_error(choice)
    is_chat = isinstance(choice.get("message"), dict)
    message = choice["message"] if is_chat else {"content": choice.get("text")}
    # vLLM's `stop_reason` is the stop string or token, and no finish reason.
    finish_reason = get_finish_reason(choice | {"stop_reason": None})
    reply = build_reply(
        [read_assistant_message(message, finish_reason)], context, reports_tool_calls=is_chat
    )
    other_contents = (
        get_first(other_choice.get("message"), "content") for other_choice in other_choices
    )
    other_texts = tuple(content for content in other_contents if isinstance(content, str))
    return replace(reply, other_texts=other_texts)


def _is_openai_response(json_value: Any) -> bool:
    """Return whether `json_value` comes from OpenAI's Responses API."""
    return get_string(json_value, "object") == "response"


def _is_interaction(json_value: Any) -> bool:
    """Return whether `json_value` comes from Gemini's Interactions API."""
    if not (isinstance(json_value, dict) and "status" in json_value):
        return False
    steps = json_value.get("steps")
    return (
        "previous_interaction_id" in json_value
        or json_value.get("object") == "interaction"
        or (
            is_object_list(steps)
            and any(step.get("type") == "model_output" for step in steps or ())
        )
    )


def read_item_response(response: dict[str, Any], context: ResponseContext) -> Reply:
    """Return the reply in a `response` of OpenAI's Responses or Gemini's Interactions API.

    Without an assistant item, the reply is empty. Raise `ResponseError` for an error, or a failed
    or unfinished status.
    """
    reject_provider_error(response)
    finish_reason = get_finish_reason(response) or response.get("status")
    read_finish_reason(finish_reason)
    messages = read_last_turn(get_first(response, "output", "steps") or [])
    if not any(message.role == "assistant" for message in messages):
        messages.append(ChatMessage("assistant"))
    last_index = max(index for index, message in enumerate(messages) if message.role == "assistant")
    if finish_reason:
        messages[last_index] = replace(messages[last_index], finish_reason=finish_reason)
    return build_reply(messages, context)


def is_gemini_response(json_value: Any) -> bool:
    """Return whether `json_value` is a response or chunk of Gemini's generateContent API."""
    if not isinstance(json_value, dict):
        return False
    if not {"promptFeedback", "prompt_feedback", "usageMetadata"}.isdisjoint(json_value):
        return True
    candidates = json_value.get("candidates")
    return is_object_list(candidates) and (
        get_first(json_value["candidates"][0].get("content"), "parts") is not None
        or "finishReason" in json_value["candidates"][0]
    )


def get_gemini_history(response: dict[str, Any]) -> list[Any]:
    """Return the automatic function calling history in Gemini's `response`, or [].

    It has the messages of the tool calls that the SDK ran itself.
    """
    history_keys = ("automaticFunctionCallingHistory", "automatic_function_calling_history")
    return list(get_first(response, *history_keys) or ())


def read_gemini_response(response: dict[str, Any], context: ResponseContext) -> Reply:
    """Return the reply in the first candidate of Gemini's `response`, with its tool calls.

    Those include the calls that the SDK ran itself, and search grounding as a `google_search` call.
    Raise `ResponseError` for an error, a blocked prompt or no candidates.
    """
    reject_provider_error(response)
    reject_blocked_prompt(response)
    if not is_object_list(response.get("candidates")):
        raise ResponseError("the response has no candidates")
    candidate = response["candidates"][0]
    content = candidate.get("content") or {}
    tool_history = [item for item in get_last_turn(get_gemini_history(response)) if item != content]
    final_message = read_assistant_message(content, get_finish_reason(candidate))
    grounding_metadata = get_first(candidate, "groundingMetadata", "grounding_metadata")
    if search_queries := get_first(grounding_metadata, "webSearchQueries", "web_search_queries"):
        search_call = ToolCall(name="google_search", arguments={"queries": search_queries})
        final_message = replace(
            final_message, parts=[ContentPart("call", call=search_call), *final_message.parts]
        )
    return build_reply([*read_last_turn(tool_history), final_message], context)


def _is_bedrock_response(json_value: Any) -> bool:
    """Return whether `json_value` comes from Bedrock's Converse API."""
    message = get_first(get_first(json_value, "output"), "message")
    return isinstance(message, dict) and ("stopReason" in json_value or "role" in message)


def _read_bedrock_response(response: dict[str, Any], context: ResponseContext) -> Reply:
    """Return the reply in a `response` of Bedrock's Converse API."""
    message = read_assistant_message(response["output"]["message"], response.get("stopReason"))
    return build_reply([message], context)


def is_ollama_response(json_value: Any) -> bool:
    """Return whether `json_value` is a response or chunk of Ollama's native API."""
    return (
        isinstance(json_value, dict)
        and "done" in json_value
        and not {"model", "done_reason"}.isdisjoint(json_value)
        and (isinstance(json_value.get("message"), dict) or "response" in json_value)
    )


def read_ollama_response(response: dict[str, Any], context: ResponseContext) -> Reply:
    """Return the reply in a `response` of Ollama's `chat` or `generate`.

    Its field `context` has token ids, not passages, and is ignored. Raise `ResponseError` for an
    error, an image, or if `done` is false.
    """
    reject_provider_error(response)
    if response["done"] is False:
        raise ResponseError("the reply is not finished: `done` is false")
    finish_reason = response.get("done_reason")
    if isinstance(response.get("message"), dict):
        return build_reply([read_assistant_message(response["message"], finish_reason)], context)
    if response.get("image"):
        raise ResponseError("no check can read the content part 'image'")
    content_parts = [
        ContentPart("reasoning", get_string(response, "thinking")),
        ContentPart("text", get_string(response, "response")),
    ]
    message = ChatMessage("assistant", content_parts, finish_reason)
    return build_reply([message], context, reports_tool_calls=False)


PROVIDER_ADAPTERS = (
    Adapter(_is_chat_completion, read_chat_completion, format_keys=_COMPLETION_KEYS),
    Adapter(_is_openai_response, read_item_response),
    Adapter(_is_interaction, read_item_response),
    Adapter(is_gemini_response, read_gemini_response),
    Adapter(_is_bedrock_response, _read_bedrock_response),
    Adapter(is_ollama_response, read_ollama_response),
)
"""Anthropic's response is a message, which `messages.MESSAGE` reads."""
