"""The finish reasons of all providers, in one table: gateways and frameworks pass them through."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from ubench_tasks.responses.base import ResponseError, format_excerpt, get_first

type Finish = Literal["stop", "length"]

FINISH_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
TOOL_CALL_REASONS = ("tool_calls", "tool_use", "function_call")
COMPLETE_REASONS = {
    *("stop", "stop_sequence", "end_turn", "eos", "eos_token", "complete", "completed"),
    *(*TOOL_CALL_REASONS, "tool_call", "requires_action"),
}
TRUNCATED_REASONS = {
    *("length", "max_tokens", "max_output_tokens", "model_length"),
    *("model_context_window_exceeded", "continuation"),
}
FILTERED_REASONS = {
    *("content_filter", "content_filtered", "refusal", "guardrail_intervened", "sensitive"),
    *("safety", "recitation", "language", "blocklist", "prohibited_content", "spii"),
    *("image_safety", "image_prohibited_content", "image_recitation", "model_armor"),
    *("escalation", "pup_limited_disabled", "error_toxic"),
}
FAILED_REASONS = {
    *("error", "failed", "cancelled", "abort", "server_timeout", "network_error", "repetition"),
    *("insufficient_system_resource", "budget_exceeded", "reasoning_deadline_exceeded"),
    *("malformed_function_call", "malformed_tool_use", "malformed_model_output"),
    *("malformed_response", "schema_enforcement_failed", "missing_thought_signature"),
    *("unexpected_tool_call", "too_many_tool_calls", "max_messages", "no_image", "image_other"),
    *("other", "finish_reason_unspecified", "load", "unload"),
}
UNFINISHED_REASONS = {
    *("in_progress", "queued", "idle", "incomplete", "requires_continuation", "steered"),
    *("pause_turn", "compaction", "suspended", "interrupted"),
}
_REPEATED_REASON = re.compile(r"(.{3,}?)\1+")
_METADATA_KEYS = ("response_metadata", "metadata", "meta", "details")
_CAUSES = (
    (FILTERED_REASONS, "the provider filtered the reply"),
    (FAILED_REASONS, "the provider failed to finish the reply"),
    (UNFINISHED_REASONS, "the reply is not finished"),
)


def read_finish_reason(finish_reason: Any) -> Finish:
    """Map a provider's `finish_reason` to "stop" or "length". None and "" mean "stop".

    Raise `ResponseError` for a filtered, failed or unfinished reply, and for an unknown value.
    """
    if finish_reason is None or finish_reason == "":
        return "stop"
    normalized_reason = format_excerpt(finish_reason).lower().replace("-", "_")
    # LangChain concatenates the reasons of the chunks that it adds up.
    if repetition_match := _REPEATED_REASON.fullmatch(normalized_reason):
        normalized_reason = repetition_match[1]
    if normalized_reason in COMPLETE_REASONS:
        return "stop"
    if normalized_reason in TRUNCATED_REASONS:
        return "length"
    for failure_reasons, cause in _CAUSES:
        if normalized_reason in failure_reasons:
            raise ResponseError(f"{cause}: finish reason {format_excerpt(finish_reason)!r}")
    raise ResponseError(f"unknown finish reason {format_excerpt(finish_reason)!r}")


def get_finish_reason(response: Mapping[str, Any]) -> Any:
    """Return the raw finish reason at the top level of a provider's `response`, or None.

    LiteLLM's `native_finish_reason` and OpenAI's `incomplete_details.reason` take precedence over
    `finish_reason`, `stop_reason` and their variants.
    """
    # LiteLLM maps a reason that it does not know, and several failures, to "stop".
    native_reason = get_first(response.get("provider_specific_fields"), "native_finish_reason")
    incomplete_reason = get_first(response.get("incomplete_details"), "reason")
    return native_reason or incomplete_reason or get_first(response, *FINISH_KEYS)


def find_finish_reason(json_object: Mapping[str, Any]) -> Any:
    """Return the finish reason in an application's `json_object` or its metadata, or None.

    It is the raw value, except that `truncated: true` and `stop_type: limit` give "length".
    """
    # `stop_type` is llama.cpp's field.
    if json_object.get("truncated") is True or json_object.get("stop_type") == "limit":
        return "length"
    candidate_objects = (json_object, *(json_object.get(key) for key in _METADATA_KEYS))
    finish_reasons = (
        get_finish_reason(candidate)
        for candidate in candidate_objects
        if isinstance(candidate, Mapping)
    )
    return next(filter(None, finish_reasons), None)
