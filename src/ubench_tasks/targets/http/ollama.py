"""A model that Ollama serves, through its native API: only that can disable prompt truncation."""

import json
import os
import re
from contextlib import suppress
from http import HTTPStatus
from operator import attrgetter
from typing import Any

from aiohttp import ClientSession
from yarl import URL

from ubench_tasks.config.options import TargetOptions
from ubench_tasks.errors import UbenchError
from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.records import HttpCall
from ubench_tasks.responses.base import format_excerpt
from ubench_tasks.targets.call_error import CallError
from ubench_tasks.targets.concurrency import run_coroutine
from ubench_tasks.targets.http.client import CallLog, HttpRequest
from ubench_tasks.targets.http.completions import ChatCompletion
from ubench_tasks.targets.http.openai import OpenAiTarget
from ubench_tasks.targets.http.provider_capabilities import ChatBody

_DEFAULT_PORT = 11434
_MIN_VERSION = (0, 13)
_SOURCE_BUILD_VERSION = (0, 0)
_SAMPLING_KEYS = ("temperature", "stop", "seed", "top_p", "frequency_penalty", "presence_penalty")
_THINK_BY_EFFORT = {"none": False, "minimal": "low", "xhigh": "high"}
_LOOPBACK_BY_WILDCARD = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
_CONTEXT_OVERFLOW_MESSAGE = (
    "the prompt is longer than Ollama's context; "
    """raise it with --extra-body '{"options": {"num_ctx": 16384}}'"""
)


class OllamaTarget(OpenAiTarget):
    """The target `ollama/NAME`."""

    _name_prefix = "ollama/"
    _api_key_variable = "OLLAMA_API_KEY"

    def __init__(self, model_name: str, options: TargetOptions) -> None:
        """Open the model `model_name` on the server at the option `base_url` or `OLLAMA_HOST`."""
        super().__init__(model_name, options)
        root_path = self._completions_url.path.removesuffix("/chat/completions").removesuffix("/v1")
        self._api_url = self._completions_url.with_path(f"{root_path}/api", keep_query=True)
        self._is_version_verified = False

    def _get_default_base_url(self) -> str:
        """Return the `/v1` URL of the server in `OLLAMA_HOST`, by default 127.0.0.1:11434."""
        return f"{parse_ollama_host(os.environ.get('OLLAMA_HOST', ''))}/v1"

    def load(self) -> None:
        """Query the server's version once; raise `UbenchError` if it is too old or unreachable."""
        if not self._is_version_verified:
            run_coroutine(self._verify_version())
            self._is_version_verified = True

    async def _verify_version(self) -> None:
        """Query the server's version; raise `UbenchError` if that fails or it is before 0.13.

        Older servers cannot disable prompt truncation. A source build, version 0.0, is accepted.
        """
        version_url = str(self._api_url / "version")
        http_request = HttpRequest("GET", version_url, self._headers, is_idempotent=True)
        async with self._client.create_session() as session:
            try:
                response_text, _ = await self._client.send_with_retries(
                    session, http_request, attrgetter("text"), CallLog([], http_request)
                )
            except CallError as error:
                raise UbenchError(f"{self.name}: {error}") from None
        if version_match := re.search(r'"version":\s*"(\d+)\.(\d+)', response_text):
            version = (int(version_match[1]), int(version_match[2]))
            if version == _SOURCE_BUILD_VERSION or version >= _MIN_VERSION:
                return
        cause = "only Ollama 0.13 or later can disable prompt truncation"
        raise UbenchError(
            f"{self.name}: {cause}, but the server reports {format_excerpt(response_text)}"
        )

    async def _post_completion(
        self, body: ChatBody, session: ClientSession, http_calls: list[HttpCall]
    ) -> tuple[ChatCompletion, float]:
        """Send `body` once to `/api/chat`; return the reply in OpenAI's form and the latency.

        The call uses `session` and is logged in `http_calls`. Raise `CallError` if it fails, such
        as for a prompt that exceeds the context length.
        """
        native_body = _convert_to_native_body(body)
        try:
            response, latency_seconds = await self._post_json(
                self._api_url / "chat", native_body, session, http_calls, message_path="message"
            )
        except CallError as error:
            if error.status == HTTPStatus.BAD_REQUEST and "context" in error.response_text:
                raise CallError(_CONTEXT_OVERFLOW_MESSAGE, status=error.status) from None
            raise
        finish_reason = response.get("done_reason") if response.get("done") else "abort"
        completion = {
            "choices": [{"message": response["message"], "finish_reason": finish_reason}],
            "usage": {
                "prompt_tokens": response.get("prompt_eval_count"),
                "completion_tokens": response.get("eval_count"),
            },
        }
        return completion, latency_seconds


def parse_ollama_host(ollama_host: str) -> str:
    """Return the server URL for `ollama_host`, the value of `OLLAMA_HOST`, by Ollama's rules.

    Without a scheme, the defaults are http and port 11434. An empty or wildcard host, such as
    0.0.0.0, means loopback. Raise `UbenchError` if the address is invalid.
    """
    scheme, _, address = ollama_host.strip().strip("\"'").rpartition("://")
    authority, _, url_path = address.partition("/")
    is_unbracketed_ipv6 = authority.count(":") > 1 and not authority.startswith("[")
    authority_match = re.fullmatch(
        r"\[?(.*?)\]?(?::(\d{1,5}))?", f"[{authority}]" if is_unbracketed_ipv6 else authority
    )
    host, port_text = authority_match.groups() if authority_match else (authority, None)
    default_port = None if scheme else _DEFAULT_PORT
    with suppress(ValueError):
        server_url = URL.build(
            scheme=scheme or "http",
            host=_LOOPBACK_BY_WILDCARD.get(host, host),
            port=int(port_text) if port_text else default_port,
        )
        return f"{server_url}/{url_path}".rstrip("/")
    raise UbenchError(
        f"OLLAMA_HOST must be an address such as 127.0.0.1:{_DEFAULT_PORT}, got {ollama_host!r}"
    )


def _convert_to_native_body(openai_body: ChatBody) -> ChatBody:
    """Return the OpenAI chat request `openai_body` as a body for Ollama's `/api/chat`.

    Sampling parameters and the token limit move into `options`; the reasoning effort becomes
    `think`, and the response format `format`. Streaming and prompt truncation default to off, and
    native fields are kept. Tool messages are modified in place.
    """
    body: dict[str, Any] = {"stream": False, "truncate": False, "shift": False, **openai_body}
    sampling_options = {key: body.pop(key) for key in _SAMPLING_KEYS if key in body}
    if "max_tokens" in body:
        sampling_options["num_predict"] = body.pop("max_tokens")
    body["options"] = sampling_options | body.get("options", {})
    body.pop("chat_template_kwargs", None)
    if reasoning_effort := body.pop("reasoning_effort", None):
        body["think"] = _THINK_BY_EFFORT.get(reasoning_effort, reasoning_effort)
    if response_format := body.pop("response_format", None):
        body["format"] = get_at_path(response_format, "json_schema.schema", "json")
    _convert_tool_messages(body["messages"])
    return body


def _convert_tool_messages(messages: list[dict[str, Any]]) -> None:
    """Convert the tool calls and results in OpenAI `messages` to Ollama's form, in place.

    A call's JSON arguments are parsed if valid, and each result gets the `tool_name` of its call.
    """
    tool_names_by_id = {}
    for message in messages:
        for tool_call in message.get("tool_calls", ()):
            function = tool_call["function"]
            tool_names_by_id[tool_call["id"]] = function["name"]
            with suppress(ValueError):
                function["arguments"] = json.loads(function["arguments"])
        if message["role"] == "tool":
            message["tool_name"] = tool_names_by_id[message["tool_call_id"]]
