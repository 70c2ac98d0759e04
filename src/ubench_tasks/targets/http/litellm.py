"""Any provider that LiteLLM supports. LiteLLM translates and signs a call; our client sends it."""

import os
from contextvars import ContextVar
from copy import replace
from dataclasses import dataclass
from functools import cache, wraps
from http import HTTPStatus
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from aiohttp import ClientSession

from ubench_tasks.config.options import TargetOptions
from ubench_tasks.dependencies import require_extra
from ubench_tasks.errors import UbenchError, describe_exception
from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.records import HttpCall
from ubench_tasks.redaction import SECRETS
from ubench_tasks.responses import read_response
from ubench_tasks.responses.base import format_excerpt
from ubench_tasks.responses.framing import parse_json
from ubench_tasks.responses.registry import find_library_adapter
from ubench_tasks.targets.base import Identity
from ubench_tasks.targets.call_error import CallError
from ubench_tasks.targets.declared_identity import build_declared_identity
from ubench_tasks.targets.http.chat import ChatTarget, parse_base_url
from ubench_tasks.targets.http.client import CallLog, HttpClient, HttpRequest
from ubench_tasks.targets.http.completions import REJECTION_KEY, ChatCompletion
from ubench_tasks.targets.http.provider_capabilities import ChatBody
from ubench_tasks.targets.loopback import LOOPBACK_HOSTS

if TYPE_CHECKING:
    import httpx

_TRANSPORT_HEADERS = ("accept-encoding", "connection", "content-length", "host")
"""Headers that our client sets itself."""
_COMPLETION_DEFAULTS = {"max_retries": 0, "num_retries": 0, "caching": False, "drop_params": False}


@dataclass
class _RequestInterceptor:
    """Sends, through our client, the single HTTP request that one LiteLLM call may make."""

    client: HttpClient
    session: ClientSession
    http_calls: list[HttpCall]
    is_used: bool = False
    latency_seconds: float = 0
    response_text: str = ""
    error: CallError | UbenchError | None = None

    async def send_request(self, httpx_request: httpx.Request) -> httpx.Response:
        """Send LiteLLM's `httpx_request` through our HTTP client; return a 200 JSON response.

        The call is logged, and its response text and latency are stored. An error is stored in
        `error` and re-raised, because LiteLLM wraps it. Only one request is allowed: a second
        raises the stored error or `CallError`.
        """
        import httpx

        if self.is_used:
            raise self.error or CallError("LiteLLM made a second request")
        self.is_used = True
        headers = {
            header_name: value
            for header_name, value in httpx_request.headers.items()
            if header_name not in _TRANSPORT_HEADERS
        }
        url = str(httpx_request.url)
        http_request = HttpRequest(httpx_request.method, url, headers, await httpx_request.aread())
        call_log = CallLog(self.http_calls, replace(http_request, url=url.partition("?")[0]))
        try:
            self.response_text, self.latency_seconds = await self.client.send_once(
                self.session, http_request, attrgetter("text"), call_log
            )
        except (CallError, UbenchError) as error:
            self.error = error
            raise
        return httpx.Response(
            HTTPStatus.OK,
            headers={"content-type": "application/json"},
            text=self.response_text,
            request=httpx_request,
        )


_ACTIVE_INTERCEPTOR: ContextVar[_RequestInterceptor | None] = ContextVar(
    "interceptor", default=None
)


@cache
def _import_litellm() -> Any:
    """Import and return `litellm`, with environment variables set to prevent its downloads.

    `httpx.AsyncClient.send` is patched, once, to route requests through our HTTP client while
    `_ACTIVE_INTERCEPTOR` is set; other uses of httpx are unaffected. Raise `UbenchError` if LiteLLM
    is not installed.
    """
    require_extra("providers", "litellm")
    # Otherwise it would download its price list and other tables, and read the project's `.env`.
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    import httpx
    import litellm

    litellm.suppress_debug_info = True
    litellm.disable_hf_tokenizer_download = True
    original_send = httpx.AsyncClient.send

    @wraps(original_send)
    async def send_request(
        client: httpx.AsyncClient, request: httpx.Request, **httpx_keywords: Any
    ) -> httpx.Response:
        """Send `request` through the active interceptor, or else as httpx would."""
        if interceptor := _ACTIVE_INTERCEPTOR.get():
            return await interceptor.send_request(request)
        return await original_send(client, request, **httpx_keywords)

    httpx.AsyncClient.send = send_request  # type: ignore[method-assign,assignment]
    return litellm


def _attach_provider_error(completion: dict[str, object], response_text: str) -> ChatCompletion:
    """Return LiteLLM's `completion` with any error that the provider's `response_text` implies.

    The message goes under `REJECTION_KEY` in a copy. `completion` is returned unchanged if there is
    no error or the response format is unknown. LiteLLM itself reports an unknown finish reason as
    "stop", and drops an unknown content part.
    """
    provider_response = parse_json(response_text)
    if not find_library_adapter(provider_response):
        return completion
    error_message = read_response(provider_response).error
    return completion | {REJECTION_KEY: error_message} if error_message else completion


class LiteLlmTarget(ChatTarget):
    """The target `litellm:PROVIDER/NAME`."""

    def __init__(self, model: str, options: TargetOptions) -> None:
        """Open `model`, written `PROVIDER/NAME`, with the URL, key and limits in `options`.

        Raise `UbenchError` if LiteLLM does not know the provider, or if it is Ollama.
        """
        provider_name, _, model_name = model.partition("/")
        if provider_name.startswith("ollama"):
            raise UbenchError(
                f"write ollama/{model_name}, which stops Ollama from truncating a prompt"
            )
        if not model_name or provider_name not in _import_litellm().provider_list:
            raise UbenchError(f"litellm:{model} names no provider; expected litellm:PROVIDER/NAME")
        base_url = options.get("base_url")
        url = parse_base_url(base_url) if base_url else None
        self.endpoint_id = f"{url.host}:{url.port}{url.path}" if url else ""
        super().__init__(
            f"litellm:{model}",
            options,
            server_name=self.endpoint_id or provider_name,
            is_remote=not url or url.host not in LOOPBACK_HOSTS,
            token_limit_keys=("max_tokens",),
            unsupported_parameters=["chat_template_kwargs"],
        )
        self._connection_keywords = {
            "model": model,
            "api_base": base_url,
            "api_key": self._read_api_key() or None,
        }

    def identity(self) -> Identity | None:
        """Return the cache identity: the model, URL, generation options and app version.

        Return None, which disables the cache, unless the option `app_version` or `app_source` is
        set.
        """
        settings = {"model": self.name, "url": self._connection_keywords["api_base"]}
        return build_declared_identity(self._options, settings | self._get_generation_settings())

    async def _post_completion(
        self, body: ChatBody, session: ClientSession, http_calls: list[HttpCall]
    ) -> tuple[ChatCompletion, float]:
        """Send `body` once through LiteLLM; return the completion and its latency in seconds.

        The HTTP call uses `session` and is logged in `http_calls`. Raise `CallError` if it fails,
        or `UbenchError` if LiteLLM is misconfigured.
        """
        interceptor = _RequestInterceptor(self._client, session, http_calls)
        completion_keywords = _COMPLETION_DEFAULTS | self._connection_keywords | body
        try:
            with _ACTIVE_INTERCEPTOR.set(interceptor):
                model_response = await _import_litellm().acompletion(**completion_keywords)
        except Exception as error:
            raise interceptor.error or self._convert_litellm_error(error, interceptor) from None
        finally:
            interceptor.is_used = True  # a task that LiteLLM started may outlive the call
        completion = model_response.model_dump()
        if not isinstance(get_at_path(completion, "choices.0.message"), dict):
            raise CallError("the response has no message", is_retryable=True)
        completion = _attach_provider_error(completion, interceptor.response_text)
        return completion, interceptor.latency_seconds

    def _convert_litellm_error(
        self, error: Exception, interceptor: _RequestInterceptor
    ) -> CallError | UbenchError:
        """Return, without raising it, the exception that replaces LiteLLM's `error`.

        If `interceptor` had sent the request, it is a retryable `CallError`. Otherwise a rejected
        parameter gives a `CallError` with status 400, and anything else `UbenchError`.
        """
        cause = format_excerpt(describe_exception(error))
        if interceptor.is_used:
            return CallError(f"the response is not usable: {cause}", is_retryable=True)
        if isinstance(error, _import_litellm().BadRequestError):
            response_text = SECRETS.redact_text(str(error))
            return CallError(cause, status=HTTPStatus.BAD_REQUEST, response_text=response_text)
        return UbenchError(f"{self.name}: {cause}")
