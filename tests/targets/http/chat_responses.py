"""Builds the responses of a mock Chat Completions server."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from aiohttp import web


class ReceivedRequest(NamedTuple):
    time: float
    headers: Mapping[str, str]
    body: dict


def build_completion(content, finish_reason="stop", **message_fields):
    choice = {"message": {"content": content, **message_fields}, "finish_reason": finish_reason}
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    return web.json_response({"choices": [choice], "usage": usage})


def make_handler(build_response, received_requests=None):
    """Return a handler that responds with `build_response()` and logs to `received_requests`."""

    async def handle_request(request):
        if received_requests is not None:
            request_body = await request.json()
            received_requests.append(
                ReceivedRequest(time.monotonic(), request.headers, request_body)
            )
        return build_response()

    return handle_request
