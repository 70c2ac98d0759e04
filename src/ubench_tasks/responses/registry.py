"""The adapters for libraries' and providers' responses, in the order in which they are tried."""

from collections.abc import Iterable
from typing import Any

from ubench_tasks.responses.base import Adapter, is_object_list
from ubench_tasks.responses.messages import MESSAGE_ADAPTER, MESSAGE_LIST_ADAPTER, PART_LIST_ADAPTER
from ubench_tasks.responses.pipelines import PIPELINE_ADAPTERS
from ubench_tasks.responses.provider_streams import PROVIDER_STREAM_ADAPTERS
from ubench_tasks.responses.providers import PROVIDER_ADAPTERS
from ubench_tasks.responses.pydantic_ai import PYDANTIC_AI_ADAPTERS, PYDANTIC_AI_STREAM_ADAPTER

_STREAM_ADAPTERS = (*PROVIDER_STREAM_ADAPTERS, PYDANTIC_AI_STREAM_ADAPTER)
_WHOLE_ADAPTERS = (
    *PROVIDER_ADAPTERS,
    *PYDANTIC_AI_ADAPTERS,
    *PIPELINE_ADAPTERS,
    MESSAGE_ADAPTER,
    MESSAGE_LIST_ADAPTER,
    PART_LIST_ADAPTER,
)


def find_adapter(adapters: Iterable[Adapter], json_value: Any) -> Adapter | None:
    """Return the first of `adapters` whose format `json_value` has, or None.

    An adapter recognizes one model library's response format, and parses it into a reply.
    """
    return next((adapter for adapter in adapters if adapter.matches(json_value)), None)


def find_stream_adapter(events: Any) -> Adapter | None:
    """Return the parser for the stream chunks `events` of a model API or library, or None.

    The formats include OpenAI, Anthropic and pydantic-ai. None means that `events` is not a list of
    objects in a known format.
    """
    return find_adapter(_STREAM_ADAPTERS, events) if is_object_list(events) else None


def find_library_adapter(json_value: Any) -> Adapter | None:
    """Return the adapter that reads `json_value` as a model library's response, or None.

    `json_value` may be a complete response, a list of stream chunks, or a single chunk, which is
    read as a stream of one.
    """
    if not isinstance(json_value, dict | list):
        return None
    if adapter := find_stream_adapter(json_value) or find_adapter(_WHOLE_ADAPTERS, json_value):
        return adapter
    # One chunk alone is a stream that is incomplete.
    if isinstance(json_value, dict) and (stream_adapter := find_stream_adapter([json_value])):
        return Adapter(bool, lambda chunk, context: stream_adapter.read([chunk], context))
    return None
