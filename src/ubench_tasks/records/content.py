"""Extracts the text of a message in a case, and rejects content parts that are not text."""

from collections.abc import Mapping
from typing import Any

from ubench_tasks.records.values import as_text

_TEXT_PART_TYPES = {"text", "input_text", "output_text", "refusal"}
_REASONING_PART_TYPES = {"thinking", "redacted_thinking", "reasoning"}
_CALL_PART_TYPES = {"tool_use", "function_call", "custom_tool_call", "tool_call", "tool-call"}
_MEDIA_PART_TYPES = {
    *("image", "image_url", "input_image", "audio", "audio_url", "input_audio"),
    *("video", "video_url", "file", "input_file", "document", "resource"),
    *("inline_data", "inlineData", "file_data", "fileData"),
}
_PAYLOAD_KEYS = ("image_url", "data", "source", "url", "base64", "file_id", "file_data", "file_url")
_DATA_RECORD_KEYS = {"text", "content", "page_content", "name", "id"}


def extract_text(content: object) -> str:
    """Return the text of `content`, without its reasoning and tool-call parts.

    A number, a list of scalars and an object that is not a content part are structured answers,
    and are returned as JSON.

    Raises:
        ValueError: If `content` has any other type of part.
    """
    if isinstance(content, dict) and (_is_media_part(content) or content.get("type") == "text"):
        content = [content]
    if not isinstance(content, list) or not any(isinstance(item, dict) for item in content):
        return "" if content == [] else as_text(content)
    texts = []
    for content_part in content:
        part_type = _get_part_type(content_part)
        if isinstance(content_part, str):
            texts.append(content_part)
        elif part_type in _TEXT_PART_TYPES:
            texts.append(as_text(content_part.get("text") or content_part.get("refusal")))
        elif part_type not in _REASONING_PART_TYPES | _CALL_PART_TYPES:
            raise _create_unsupported_part_error(part_type)
    return "".join(texts)


def extract_message_text(message: object, role: str) -> str:
    """Return the text under `content` or `value` of the chat `message`; "" if it is no dict.

    Raise `ValueError` for images or another unsupported content part. If `role` is "tool", a list
    that is not all text parts is returned as JSON, unless it contains media.
    """
    if not isinstance(message, dict):
        return ""
    if message.get("images"):  # Ollama keeps images beside the content.
        raise _create_unsupported_part_error("images")
    content = message.get("content")
    if content in (None, ""):
        content = message.get("value")
    if role == "tool" and isinstance(content, list):
        reject_media_parts(content)
        if not all(isinstance(item, dict) and item.get("type") == "text" for item in content):
            return as_text(content)
    return extract_text(content)


def list_call_parts(message: Mapping[str, Any]) -> list[object]:
    """Return the content parts of `message` that are tool calls."""
    content = message.get("content")
    if not isinstance(content, list):
        return []
    return [item for item in content if _get_part_type(item) in _CALL_PART_TYPES]


def reject_media_parts(value: object) -> None:
    """Raise `ValueError` if `value` is, or lists, an image, audio, video or file content part."""
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict) and _is_media_part(item):
            raise _create_unsupported_part_error(_get_part_type(item))


def _get_part_type(content_part: object) -> str:
    """Return the type of the message's `content_part`, such as "text" or "image".

    Without a `type` field, it is inferred from the keys, as Gemini and Bedrock require. A string is
    "text", and any other non-dict gives the name of its Python type.
    """
    if isinstance(content_part, str):
        return "text"
    if not isinstance(content_part, dict):
        return type(content_part).__name__
    if "type" in content_part:
        return as_text(content_part["type"])
    if content_part.get("thought"):
        return "thinking"
    for key in content_part:
        if key in _MEDIA_PART_TYPES:
            return str(key)
    return "text" if "text" in content_part else next(iter(content_part), "{}")


def _is_media_part(value: Mapping[str, Any]) -> bool:
    """Return whether `value` is an image, audio, video or file part with its payload.

    The payload is required because ordinary data may also have the key or the type `file`.
    """
    part_type = _get_part_type(value)
    if part_type not in _MEDIA_PART_TYPES:
        return False
    if "type" not in value:
        return len(value) == 1 and isinstance(value[part_type], dict)
    has_payload = any(key in value for key in (part_type, *_PAYLOAD_KEYS))
    return has_payload and not value.keys() & _DATA_RECORD_KEYS


def _create_unsupported_part_error(part_type: str) -> ValueError:
    """Return the error for a content part of `part_type`, which cannot be sent."""
    return ValueError(f"unsupported content part {part_type!r}: only text can be sent")
