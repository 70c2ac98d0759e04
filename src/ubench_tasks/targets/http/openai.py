"""A model behind an OpenAI-compatible server."""

import json
import os
from copy import replace
from functools import partial
from typing import Any

from aiohttp import ClientSession
from yarl import URL

from ubench_tasks.config.options import TargetOptions
from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.records import HttpCall
from ubench_tasks.redaction import SECRETS, find_secret_values
from ubench_tasks.responses.base import format_excerpt
from ubench_tasks.responses.http_bodies import HttpBody
from ubench_tasks.targets.base import Identity
from ubench_tasks.targets.call_error import CallError
from ubench_tasks.targets.declared_identity import build_declared_identity
from ubench_tasks.targets.http.chat import ChatTarget, parse_base_url
from ubench_tasks.targets.http.client import CallLog, HttpRequest
from ubench_tasks.targets.http.completions import ChatCompletion
from ubench_tasks.targets.http.provider_capabilities import TOKEN_LIMIT_KEYS, ChatBody
from ubench_tasks.targets.loopback import LOOPBACK_HOSTS

_OPENAI_BASE_URL = "https://api.openai.com/v1"


class OpenAiTarget(ChatTarget):
    """The target `openai:NAME`, for OpenAI, Azure, vLLM or any other Chat Completions API."""

    _name_prefix = "openai:"
    _api_key_variable = "OPENAI_API_KEY"

    def __init__(self, model_name: str, options: TargetOptions) -> None:
        """Open the model `model_name` at the option `base_url`, or else at the default URL.

        The API key comes from the environment. Raise `UbenchError` if the URL is invalid or a
        required key is missing.
        """
        base_url = parse_base_url(options.get("base_url") or self._get_default_base_url())
        base_path = base_url.path.rstrip("/").removesuffix("/chat/completions")
        url = base_url.with_path(f"{base_path}/chat/completions", keep_query=True)
        is_openai = url.host == URL(_OPENAI_BASE_URL).host
        super().__init__(
            self._name_prefix + model_name,
            options,
            server_name=f"{url.host}:{url.port}",
            is_remote=url.host not in LOOPBACK_HOSTS,
            token_limit_keys=TOKEN_LIMIT_KEYS[::-1] if is_openai else TOKEN_LIMIT_KEYS,
            unsupported_parameters=["chat_template_kwargs"] if is_openai else [],
        )
        self._model_name = model_name
        self._completions_url = url
        self.endpoint_id = f"{url.host}:{url.port}{url.path}"
        SECRETS.add_secrets(*find_secret_values(str(url)))
        self._headers = {"Content-Type": "application/json"}
        if api_key := self._read_api_key(self._api_key_variable, is_required=is_openai):
            self._headers["Authorization"] = f"Bearer {api_key}"
            if "api-version" in url.query:  # a deployment route of Azure
                self._headers["api-key"] = api_key

    def _get_default_base_url(self) -> str:
        """Return `OPENAI_BASE_URL` from the environment, or else OpenAI's own URL."""
        return os.environ.get("OPENAI_BASE_URL") or _OPENAI_BASE_URL

    def identity(self) -> Identity | None:
        """Return the cache identity: the model, URL, generation options and app version.

        Return None, which disables the cache, unless the option `app_version` or `app_source` is
        set.
        """
        settings = {"model": self._model_name, "url": str(self._completions_url)}
        return build_declared_identity(self._options, settings | self._get_generation_settings())

    async def _post_completion(
        self, body: ChatBody, session: ClientSession, http_calls: list[HttpCall]
    ) -> tuple[ChatCompletion, float]:
        """POST `body` once to `/chat/completions`; return the completion and the latency.

        The call uses `session` and is logged in `http_calls`. Raise `CallError` if it fails.
        """
        return await self._post_json(
            self._completions_url, body, session, http_calls, message_path="choices.0.message"
        )

    async def _post_json(
        self,
        url: URL,
        body: ChatBody,
        session: ClientSession,
        http_calls: list[HttpCall],
        *,
        message_path: str,
    ) -> tuple[Any, float]:
        """POST `body` with the model's name to `url`; return the JSON response and the latency.

        Raise `CallError` unless the response has an object at `message_path`.
        """
        encoded_body = json.dumps({"model": self._model_name, **body}).encode()
        http_request = HttpRequest("POST", str(url), self._headers, encoded_body)
        call_log = CallLog(http_calls, replace(http_request, url=str(url.with_query(None))))
        parse_body = partial(_parse_json_response, message_path=message_path)
        return await self._client.send_once(session, http_request, parse_body, call_log)


def _parse_json_response(response_body: HttpBody, message_path: str) -> object:
    """Return the parsed JSON of `response_body`, which must have an object at `message_path`.

    Raise a retryable `CallError` if it does not, if it is not JSON, or if it has an `error` field.
    """
    try:
        response = json.loads(response_body.text)
    except ValueError, RecursionError:
        content_type = response_body.content_type or "missing"
        cause = f"the response is not JSON (content type {content_type})"
    else:
        if get_at_path(response, "error", None):
            cause = "the server sent an error"
        elif isinstance(get_at_path(response, message_path), dict):
            return response
        else:
            cause = "the response has no message"
    raise CallError(f"{cause}: {format_excerpt(response_body.text)}", is_retryable=True)
