"""The content parts of all providers, in one table: LangChain and gateways pass them through."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from ubench_tasks.records import ToolCall, as_text
from ubench_tasks.records.chat import parse_tool_calls
from ubench_tasks.responses.base import (
    ResponseError,
    describe_keys,
    format_excerpt,
    get_first,
    get_string,
)

type PartKind = Literal["text", "refusal", "reasoning", "call", "result", "metadata", "media"]


class ContentPart(NamedTuple):
    """One normalized piece of a message's content. Only the kind `call` has a `call`."""

    kind: PartKind
    text: str = ""
    call: ToolCall | None = None


_HOSTED_TOOLS = (
    *("web_search", "file_search", "computer", "code_interpreter", "local_shell", "shell"),
    *("apply_patch", "video_metadata", "video_read", "code_execution", "google_search"),
    *("google_maps", "url_context", "retrieval"),
)
HOSTED_CALL_TYPES = {f"{tool}_call" for tool in _HOSTED_TOOLS}
"""Calls of a provider's own tools, which have no name but their type."""
CALL_TYPES = {
    *("tool_use", "server_tool_use", "mcp_tool_use", "function_call", "custom_tool_call"),
    *("mcp_call", "mcp_approval_request", "mcp_server_tool_call", "tool_call", "tool-call"),
    *("invalid_tool_call", "server_tool_call", "builtin-tool-call"),
}
_TYPES_BY_KIND: Mapping[PartKind, set[str]] = {
    "text": {"text", "output_text"},
    "refusal": {"refusal"},
    "reasoning": {"thinking", "redacted_thinking", "reasoning", "reasoning_content", "thought"},
    "call": CALL_TYPES | HOSTED_CALL_TYPES,
    "result": {
        *(f"{tool}_{suffix}" for tool in _HOSTED_TOOLS for suffix in ("call_output", "result")),
        *("tool_result", "tool-result", "web_search_tool_result", "web_fetch_tool_result"),
        *("code_execution_tool_result", "bash_code_execution_tool_result", "mcp_tool_result"),
        *("text_editor_code_execution_tool_result", "advisor_tool_result", "function_result"),
        *("function_call_output", "custom_tool_call_output", "mcp_server_tool_result"),
        *("server_tool_result", "tool-return", "builtin-tool-return"),
    },
    # The model's bookkeeping. A call that a `program` makes is an item of its own.
    "metadata": {
        *("tool_search_call", "tool_search_output", "tool_search_result", "additional_tools"),
        *("tool_search_tool_result", "mcp_list_tools", "mcp_tool_listing", "container_upload"),
        *("mcp_approval_response", "compaction", "fallback", "configuration_update"),
        *("reasoning_deadline", "current_time_reminder", "clock_call", "clock_call_output"),
        *("program", "program_output", "processing_call", "processing_result", "system_input"),
    },
    "media": {
        *("image", "image_url", "image_generation_call", "audio", "video", "document", "file"),
        *("text-plain", "speech"),
    },
}
PART_KINDS = {name: part_kind for part_kind, names in _TYPES_BY_KIND.items() for name in names}
"""By a part's `type`."""

_KEYS_BY_KIND: Mapping[PartKind, tuple[str, ...]] = {
    "text": ("text", "citationscontent"),
    "reasoning": ("reasoningcontent",),
    "call": ("functioncall", "toolcall", "executablecode", "tooluse"),
    "result": ("functionresponse", "toolresponse", "codeexecutionresult", "toolresult"),
    "metadata": (
        *("thought", "thoughtsignature", "partmetadata", "mediaresolution", "mediaprocessing"),
        *("videometadata", "speechmetadata", "documentmetadata", "spreadsheetmetadata"),
        *("audiometadata", "imagemetadata", "cachepoint", "guardcontent", "searchresult"),
        *("tooladdition", "toolremoval"),
    ),
    "media": (
        *("inlinedata", "filedata", "audiotranscription"),
        *("image", "document", "video", "audio"),
    ),
}
_KEY_KINDS = {key: part_kind for part_kind, keys in _KEYS_BY_KIND.items() for key in keys}
_TEXT_KEYS = (
    *("text", "thinking", "refusal", "reasoning", "reasoning_content", "reasoningText"),
    *("content", "summary"),
)
_RESULT_KEYS = ("content", "output", "result", "response")


def get_key_kind(key: str) -> PartKind | None:
    """Return the kind of content part, such as "call", that `key` marks, or None if unknown.

    Gemini's and Bedrock's parts have no `type`, so a key such as `functionCall` identifies them.
    """
    return _KEY_KINDS.get(key.replace("_", "").lower())


def get_part_type(content_part: Any) -> str:
    """Return the type that `content_part` declares, or "" if it declares none."""
    return get_string(content_part, "part_kind", "type")


def is_result_part(content_part: Any) -> bool:
    """Return whether `content_part` is the result of a tool, in any provider's format."""
    if part_type := get_part_type(content_part):
        return PART_KINDS.get(part_type) == "result"
    return isinstance(content_part, dict) and any(
        get_key_kind(key) == "result" for key, value in content_part.items() if value is not None
    )


def read_content(content: Any) -> list[ContentPart]:
    """Return an assistant message's `content` as parts, such as text, reasoning and tool calls.

    `content` is None, a string or a list in any provider's format. Raise `ResponseError` for
    anything else, and for a media or unknown part.
    """
    if content is None:
        return []
    if isinstance(content, str):
        return [ContentPart("text", content)]
    if isinstance(content, list):
        return [content_part for item in content for content_part in _read_item(item)]
    raise ResponseError(
        f"a message's content must be text or a list of parts: {format_excerpt(content)}"
    )


def _read_item(content_item: Any) -> list[ContentPart]:
    """Return the normalized parts in `content_item`, one element of a message's content.

    A string is one text part. A dict is read by its declared type, or else gives a part for each
    non-null key. Raise `ResponseError` for anything else, or an unsupported part.
    """
    if isinstance(content_item, str):
        return [ContentPart("text", content_item)]
    if not isinstance(content_item, dict):
        raise ResponseError(f"unknown content part {format_excerpt(content_item)}")
    if part_type := get_part_type(content_item):
        return _read_typed_part(part_type, content_item)
    return [
        _read_keyed_part(key, content_item)
        for key, value in content_item.items()
        if value is not None
    ]


def _read_typed_part(part_type: str, content_item: dict[str, Any]) -> list[ContentPart]:
    """Return the normalized parts in `content_item`, a content part of the type `part_type`.

    Usually there is one. A provider's built-in tool gives a call named after its type, a tool
    search gives none, and `mcp_call` gives a call and its result. An unknown or media type raises
    `ResponseError`.
    """
    part_kind = PART_KINDS.get(part_type)
    if part_type in HOSTED_CALL_TYPES:
        arguments = get_first(content_item, "arguments", "action", "operation") or {}
        tool_name = part_type.removesuffix("_call")
        return [ContentPart("call", call=ToolCall(name=tool_name, arguments=arguments))]
    if part_kind == "call" and get_string(content_item, "name").startswith("tool_search_tool"):
        return []
    content_part = _build_part(part_kind, part_type, content_item)
    if part_type == "mcp_call":  # it includes its result
        return [
            content_part,
            ContentPart("result", as_text(get_first(content_item, "output", "error"))),
        ]
    return [content_part]


def _read_keyed_part(part_key: str, content_item: dict[str, Any]) -> ContentPart:
    """Return the part under `part_key` of an untyped `content_item`, as Gemini and Bedrock send.

    Text flagged as `thought` becomes reasoning, and executable code a `code_execution` call. An
    unknown or media key raises `ResponseError`.
    """
    part_kind = get_key_kind(part_key)
    part_value = content_item[part_key]
    if part_kind == "text" and content_item.get("thought"):
        part_kind = "reasoning"
    if part_kind == "call" and isinstance(part_value, dict):
        if "code" in part_value:
            return ContentPart("call", call=ToolCall(name="code_execution", arguments=part_value))
        part_value = part_value | {"tool": get_first(part_value, "toolType", "tool_type")}
    return _build_part(part_kind, part_key, part_value)


def _build_part(part_kind: PartKind | None, part_name: str, part_value: Any) -> ContentPart:
    """Return a `ContentPart` of `part_kind` with the text or the tool call in `part_value`.

    A "metadata" part has neither. Raise a `ResponseError` that names `part_name` if the kind is
    None (unknown) or "media", or if a text or refusal object has no text.
    """
    match part_kind:
        case None:
            raise ResponseError(f"unknown content part {format_excerpt(part_name)!r}")
        case "media":
            raise ResponseError(f"no check can read the content part {part_name!r}")
        case "call":
            return ContentPart(part_kind, call=parse_tool_calls([part_value])[0])
        case "result":
            return ContentPart(part_kind, as_text(get_first(part_value, *_RESULT_KEYS)))
        case "metadata":
            return ContentPart(part_kind)
    if (
        part_kind != "reasoning"
        and isinstance(part_value, dict)
        and get_first(part_value, *_TEXT_KEYS) is None
    ):
        raise ResponseError(
            f"the content part {part_name!r} has no text, only {describe_keys(part_value)}"
        )
    return ContentPart(part_kind, _extract_text(part_value))


def _extract_text(json_value: Any) -> str:
    """Return the text in `json_value`, which providers wrap in objects and lists of their own."""
    if isinstance(json_value, dict):
        return next(filter(None, (_extract_text(json_value.get(key)) for key in _TEXT_KEYS)), "")
    if isinstance(json_value, list):
        return "".join(map(_extract_text, json_value))
    return as_text(json_value)
