"""The base class of chat APIs: retries, parameter negotiation, reasoning and the budget."""

import json
import logging
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass, field
from functools import partial

from aiohttp import ClientSession
from yarl import URL

from ubench_tasks.config.options import DEFAULT_REASONING_TOKENS, TargetOptions
from ubench_tasks.errors import UbenchError
from ubench_tasks.records import HttpCall, Reply, Request
from ubench_tasks.records.evidence import TargetCapabilities
from ubench_tasks.redaction import SECRETS, find_secret_values
from ubench_tasks.targets.base import Target
from ubench_tasks.targets.call_error import CallError
from ubench_tasks.targets.concurrency import DEFAULT_CONCURRENCY, iter_completed
from ubench_tasks.targets.http.budget import Budget
from ubench_tasks.targets.http.client import HttpClient
from ubench_tasks.targets.http.completions import (
    ChatCompletion,
    TokenUsage,
    infer_finish_reason,
    read_completion,
    read_token_usage,
    reject_untagged_reasoning,
)
from ubench_tasks.targets.http.provider_capabilities import (
    TOKEN_LIMIT_KEYS,
    ChatBody,
    ProviderCapabilities,
)

_UNEXPECTED_REASONING_NOTE = "the model reasons although --reasoning is off"
_MIN_CHARACTERS_PER_TOKEN = 2
"""Gives an upper estimate of the prompt tokens from the length of a request's body."""


@dataclass
class _Exchange:
    """The session, HTTP calls and costs of all attempts at one request."""

    session: ClientSession
    http_calls: list[HttpCall] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)


class ChatTarget(Target):
    """A model behind a chat API. A subclass implements `_post_completion`."""

    accepts = ("calls", "http", "api", "reasoning")

    def __init__(
        self,
        name: str,
        options: TargetOptions,
        *,
        server_name: str,
        is_remote: bool,
        token_limit_keys: tuple[str, ...],
        unsupported_parameters: Collection[str],
    ) -> None:
        """Set up the HTTP client, spending limit and reasoning effort of `name` from `options`.

        `server_name` identifies the server in error messages, and `is_remote` is False if it is on
        this machine. `token_limit_keys` are the request parameter names to try for the token limit,
        in order. `unsupported_parameters` are not sent unless the option `extra_body` sets them.
        """
        self.name = name
        # A server on this machine may be the project's own application.
        self.capabilities = TargetCapabilities(
            tool_calls=True, is_remote=is_remote, is_application=not is_remote
        )
        self._options = options
        self._extra_body = _parse_extra_body(options.get("extra_body"))
        SECRETS.add_secrets(*find_secret_values([self._extra_body, options.get("base_url")]))
        self._client = HttpClient(f"{name} at {server_name}", options)
        self._budget = Budget(options)
        reasoning_effort = options.get("reasoning")
        reasoning_tokens = options.get("reasoning_tokens")
        self._is_reasoning_requested = reasoning_effort != "off" and bool(
            reasoning_effort or reasoning_tokens
        )
        self._provider = ProviderCapabilities(
            token_limit_keys=token_limit_keys,
            reasoning_budget=reasoning_tokens or DEFAULT_REASONING_TOKENS,
            reasoning_effort=reasoning_effort,
            is_reasoning_model=self._is_reasoning_requested,
            rejected_parameters=frozenset(unsupported_parameters),
        )

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        """Send `requests` concurrently, and yield each index and reply as it completes."""
        concurrency = self._options.get("concurrency") or DEFAULT_CONCURRENCY
        create_session = self._client.create_session
        return iter_completed(self._generate_reply, requests, concurrency, create_session)

    async def _post_completion(
        self, body: ChatBody, session: ClientSession, http_calls: list[HttpCall]
    ) -> tuple[ChatCompletion, float]:
        """Send the chat request `body` once; return the completion and the latency in seconds.

        A subclass implements this, using `session` and logging the call in `http_calls`. The base
        method raises `NotImplementedError`.
        """
        raise NotImplementedError

    def _read_api_key(self, default_variable: str = "", *, is_required: bool = False) -> str:
        """Return the API key from the environment, or "", and register it for redaction.

        The option `api_key_env` names the variable, or else `default_variable` does. Raise
        `UbenchError` if the key is empty, and either `is_required` or that option is set.
        """
        configured_variable = self._options.get("api_key_env")
        variable_name = configured_variable or default_variable
        api_key = os.environ.get(variable_name, "").strip()
        SECRETS.add_secrets(api_key)
        if not api_key and (configured_variable or is_required):
            raise UbenchError(f"{self.name} needs a key in {variable_name}, or another --base-url")
        return api_key

    def _get_generation_settings(self) -> dict[str, object]:
        """Return the options that affect replies and thus belong in the reply cache's key.

        They are the extra request body under `extra`, and `reasoning` and `reasoning_tokens` if
        set.
        """
        settings: dict[str, object] = {"extra": self._extra_body}
        for option_name in ("reasoning", "reasoning_tokens"):
            if option_value := self._options.get(option_name):
                settings[option_name] = option_value
        return settings

    async def _generate_reply(self, request: Request, session: ClientSession) -> Reply:
        """Return the reply to `request`, with the HTTP calls and the cost of all its attempts."""
        exchange = _Exchange(session)
        reply = await self._negotiate_reply(request, exchange)
        total_cost = sum(exchange.costs) if exchange.costs else None
        return replace(reply, cost=total_cost, http_calls=exchange.http_calls)

    async def _negotiate_reply(self, request: Request, exchange: _Exchange) -> Reply:
        """Return the reply to `request`, adapting its parameters to the provider as needed.

        It is sent again without a parameter that the provider rejects, or with a higher token limit
        if reasoning exhausted the first. Any other failure gives an error reply. `exchange`
        collects the calls and costs.
        """
        provider = self._provider
        while True:
            provider = provider.merge_findings(self._provider)
            send_attempt = partial(self._send_attempt, request, provider, exchange)
            try:
                reply = await self._client.call_with_retries(send_attempt, is_idempotent=True)
            except CallError as error:
                adapted_provider = provider.adapt_to_error(error, request, self._extra_body)
                if adapted_provider == provider:
                    return Reply(error=str(error))
                provider = adapted_provider
                continue
            has_reasoning = bool(reply.reasoning or reply.reasoning_tokens)
            is_empty = not (reply.text.strip() or reply.tool_calls or reply.error)
            is_truncated = reply.finish_reason == "length"
            is_reasoning_model = has_reasoning or (is_empty and is_truncated)
            self._share_findings(replace(provider, is_reasoning_model=is_reasoning_model))
            if (
                is_reasoning_model
                and (is_empty or is_truncated)
                and not provider.is_reasoning_model
            ):
                continue  # the reasoning consumed the token limit, so retry with its budget
            notes = [*reply.notes, *provider.iter_notes()]
            if has_reasoning and provider.reasoning_effort == "off":
                notes.append(_UNEXPECTED_REASONING_NOTE)
            return replace(reply, notes=tuple(notes))

    def _share_findings(self, provider: ProviderCapabilities) -> None:
        """Merge the rejected parameters and reasoning-model flag of `provider` into this target.

        Later requests then use them. A warning is logged for each newly rejected parameter. Call
        this only after a successful call, because an error may have been misinterpreted.
        """
        new_rejections = provider.rejected_parameters - self._provider.rejected_parameters
        for parameter_name in sorted(new_rejections):
            consequence = "; its replies are not greedy" if parameter_name == "temperature" else ""
            logging.getLogger(__name__).warning(
                "%s rejects %s%s", self.name, parameter_name, consequence
            )
        self._provider = self._provider.merge_findings(provider)

    async def _send_attempt(
        self, request: Request, provider: ProviderCapabilities, exchange: _Exchange
    ) -> Reply:
        """Send `request` once, with the parameters that `provider` accepts; return its reply.

        The call waits for the spending budget and is charged to it, also after a timeout.
        `exchange` collects the HTTP call and its cost. Raise `CallError` if the call fails or the
        budget is exhausted.
        """
        merged_body = provider.build_body(request) | self._extra_body
        body = {key: value for key, value in merged_body.items() if value is not None}
        max_prompt_tokens = len(json.dumps(body)) // _MIN_CHARACTERS_PER_TOKEN
        estimate_cost = partial(self._budget.compute_cost, max_prompt_tokens)
        min_cost = estimate_cost(request.max_new_tokens) or 0
        max_cost = estimate_cost(request.max_new_tokens + provider.reasoning_budget) or 0

        def record_cost(usage: TokenUsage) -> None:
            """Charge `usage` to the budget, or the token limit if a count is missing."""
            if usage.prompt_tokens is None or usage.reply_tokens is None:
                cost = estimate_cost(provider.compute_token_limit(request))
            else:
                cost = self._budget.compute_cost(usage.prompt_tokens, usage.reply_tokens)
            self._budget.record_cost(cost or 0, max_cost)
            if cost is not None:
                exchange.costs.append(cost)

        async with self._budget.reserve_cost(min_cost, max_cost):
            try:
                completion, latency_seconds = await self._post_completion(
                    body, exchange.session, exchange.http_calls
                )
            except CallError as error:
                if error.was_delivered and not error.status:  # a timeout, for one, is billed too
                    record_cost(TokenUsage())
                raise
            record_cost(read_token_usage(completion))
        is_reasoning_requested = (
            self._is_reasoning_requested and "reasoning_effort" not in provider.rejected_parameters
        )
        reply = read_completion(completion, request, is_reasoning_requested=is_reasoning_requested)
        if provider.reasoning_effort is None:
            reply = reject_untagged_reasoning(reply)
        token_limit = next((body[key] for key in TOKEN_LIMIT_KEYS if key in body), None)
        return replace(infer_finish_reason(reply, completion, token_limit), seconds=latency_seconds)


def parse_base_url(base_url: str) -> URL:
    """Parse `base_url`; raise `UbenchError` unless it is an HTTP URL without credentials."""
    with suppress(ValueError):
        url = URL(base_url)
        if url.scheme in ("http", "https") and url.host and not url.user:
            return url
    # The value is not quoted, because it may contain a password.
    raise UbenchError(
        "the base URL must be an http or https URL without credentials, "
        "such as http://127.0.0.1:8000/v1"
    )


def _parse_extra_body(extra_body_json: str | None) -> ChatBody:
    """Parse `--extra-body`, the JSON fields to add to each request; None or "" gives `{}`.

    Raise `UbenchError` unless `extra_body_json` is a JSON object.
    """
    with suppress(ValueError):
        extra_body = json.loads(extra_body_json or "{}")
        if isinstance(extra_body, dict):
            return extra_body
    raise UbenchError('--extra-body must be a JSON object, such as {"temperature": 0.7}')
