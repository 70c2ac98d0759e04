"""Sends HTTP requests with timeouts and retries, and decides which errors abort the entire run."""

import asyncio
import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from ubench_tasks.config.options import TargetOptions
from ubench_tasks.errors import UbenchError, describe_exception
from ubench_tasks.files.disk import MEGABYTE
from ubench_tasks.records import HttpCall
from ubench_tasks.redaction import SECRETS, SecretRegistry
from ubench_tasks.responses.base import format_excerpt
from ubench_tasks.responses.http_bodies import HttpBody
from ubench_tasks.targets.call_error import CallError
from ubench_tasks.targets.concurrency import DEFAULT_TIMEOUT, describe_timeout
from ubench_tasks.targets.http.retry_after import parse_retry_after
from ubench_tasks.targets.loopback import LOOPBACK_HOSTS

DEFAULT_RETRIES = 4
MAX_BODY_BYTES = 16 * MEGABYTE
_MAX_WAIT_SECONDS = 120
_INITIAL_BACKOFF_SECONDS = 0.25
_MAX_BACKOFF_DOUBLINGS = 6
_MAX_BACKOFF_JITTER = 1.5
_CONNECT_TIMEOUT_SECONDS = 10
_MAX_LOGGED_CHARACTERS = 65_536
_ACCESS_DENIED_STATUSES = (401, 402)
_WRONG_ENDPOINT_STATUSES = (301, 302, 307, 308, 403, 404, 405)
# OpenAI sends this with status 429, and Gemini and Anthropic with 400.
_ACCESS_DENIED_MESSAGE = re.compile("insufficient_quota|API_KEY_INVALID|credit balance is too low")


@dataclass(frozen=True)
class HttpRequest:
    """One HTTP request, ready to send."""

    method: str
    url: str
    """Already percent-encoded."""
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    is_idempotent: bool = False
    """Whether it may be retried after the server has received it."""


@dataclass
class CallLog:
    """Records each attempt at one HTTP request for the trace. Headers are never recorded."""

    entries: list[HttpCall]
    redacted_request: HttpRequest
    omits_bodies: bool = False
    """True for a request whose bodies are confidential, such as a login."""
    case_secrets: SecretRegistry = field(default_factory=SecretRegistry)
    """Secrets of this case alone, which are redacted in addition to the global ones."""

    def record_attempt(self, outcome: str, seconds: float, response_text: str = "") -> None:
        """Append one HTTP attempt to `entries`: its request, `outcome`, `seconds` and response.

        All texts are redacted and truncated. With `omits_bodies`, the request body and
        `response_text` are omitted.
        """
        request = self.redacted_request
        entry = HttpCall(
            method=self._sanitize_text(request.method),
            url=self._sanitize_text(request.url),
            outcome=self._sanitize_text(outcome),
        )
        if not self.omits_bodies:
            entry["request"] = self._sanitize_text((request.body or b"").decode())
            entry["response"] = self._sanitize_text(response_text)
        entry["seconds"] = seconds
        self.entries.append(entry)

    def _sanitize_text(self, text: str) -> str:
        """Return `text` without secrets, truncated to `_MAX_LOGGED_CHARACTERS`."""
        redacted_text = SECRETS.redact_text(self.case_secrets.redact_text(text))
        excess_count = len(redacted_text) - _MAX_LOGGED_CHARACTERS
        if excess_count <= 0:
            return redacted_text
        return f"{redacted_text[:_MAX_LOGGED_CHARACTERS]}… ({excess_count:,} more characters)"


class HttpClient:
    """The HTTP client of one target. All its calls share the rate-limit state."""

    def __init__(self, target_name: str, options: TargetOptions) -> None:
        """Read `timeout` and `retries` from `options`. `target_name` prefixes fatal errors.

        If `retries` is unset, it defaults to `DEFAULT_RETRIES`, and HTTP 429 responses do not count
        against it for the first two minutes.
        """
        self._target_name = target_name
        self._timeout = options.get("timeout") or DEFAULT_TIMEOUT
        max_retries = options.get("retries")
        self._max_retries = DEFAULT_RETRIES if max_retries is None else max_retries
        self._retry_on_rate_limit = max_retries is None
        self._proxies_by_origin: dict[tuple[str, str | None], str | None] = {}
        self._has_succeeded = False
        self._rate_limit_end = 0.0
        self._rate_limit_start: float | None = None

    def create_session(
        self, connector: aiohttp.BaseConnector | None = None
    ) -> aiohttp.ClientSession:
        """Return a session with its own cookie jar, on the shared `connector` or a new one."""
        return aiohttp.ClientSession(
            connector=connector or aiohttp.TCPConnector(limit=0),
            connector_owner=connector is None,
            cookie_jar=aiohttp.CookieJar(unsafe=True),  # accepts cookies from IP addresses too
            timeout=aiohttp.ClientTimeout(self._timeout, sock_connect=_CONNECT_TIMEOUT_SECONDS),
        )

    async def send_with_retries[Value](
        self,
        session: aiohttp.ClientSession,
        request: HttpRequest,
        parse_body: Callable[[HttpBody], Value],
        call_log: CallLog,
    ) -> tuple[Value, float]:
        """Send `request`, retrying transient errors, and log each attempt in `call_log`.

        Return the result of `parse_body` and the latency in seconds of the attempt that succeeded.
        Raise `CallError` if none did, or `UbenchError` if the error is fatal to the run.
        """
        send_attempt = partial(self.send_once, session, request, parse_body, call_log)
        return await self.call_with_retries(send_attempt, is_idempotent=request.is_idempotent)

    async def send_once[Value](
        self,
        session: aiohttp.ClientSession,
        request: HttpRequest,
        parse_body: Callable[[HttpBody], Value],
        call_log: CallLog,
    ) -> tuple[Value, float]:
        """Send `request` once; return the result of `parse_body` and the latency in seconds.

        The attempt is recorded in `call_log`, also if it raises `CallError`.
        """
        start_time = time.perf_counter()
        response_text = ""
        try:
            response_body = await self._fetch_body(session, request)
            response_text = response_body.text
            parsed_body = parse_body(response_body)
        except CallError as error:
            call_log.record_attempt(str(error), time.perf_counter() - start_time, response_text)
            raise
        latency_seconds = time.perf_counter() - start_time
        call_log.record_attempt("answered", latency_seconds, response_text)
        return parsed_body, latency_seconds

    async def call_with_retries[Value](
        self, send_attempt: Callable[[], Awaitable[Value]], *, is_idempotent: bool
    ) -> Value:
        """Return the result of `send_attempt`, retrying a retryable `CallError` with backoff.

        A request that reached the server is retried only if `is_idempotent`. An HTTP 429 also
        delays this client's other calls. Raise the last `CallError` if no retry is allowed, or
        `UbenchError` for an error that aborts the run, such as denied access.
        """
        attempt_count = 0
        counted_error_count = 0
        while True:
            await self._wait_for_rate_limit()
            try:
                attempt_result = await send_attempt()
            except CallError as error:
                attempt_count += 1
                if not self._is_exempt_from_retry_limit(error):
                    counted_error_count += 1
                can_retry = (
                    error.is_retryable
                    and (is_idempotent or not error.was_delivered)
                    and counted_error_count <= self._max_retries
                )
                if self._is_fatal(error, can_retry=can_retry):
                    raise UbenchError(f"{self._target_name}: {error}") from None
                if error.status == HTTPStatus.TOO_MANY_REQUESTS:
                    retry_time = time.monotonic() + error.retry_after_seconds
                    self._rate_limit_end = max(self._rate_limit_end, retry_time)
                if not can_retry or error.retry_after_seconds > _MAX_WAIT_SECONDS:
                    raise
                await asyncio.sleep(max(error.retry_after_seconds, _compute_backoff(attempt_count)))
            else:
                self._rate_limit_start = None
                return attempt_result

    async def _wait_for_rate_limit(self) -> None:
        """Sleep until the delay that an HTTP 429 imposed on this client's calls has passed.

        Raise `CallError` instead if more than `_MAX_WAIT_SECONDS` remain.
        """
        while (wait_seconds := self._rate_limit_end - time.monotonic()) > 0:
            if wait_seconds > _MAX_WAIT_SECONDS:
                raise CallError(f"not sent: the rate limit ends in {wait_seconds:,.0f} s")
            await asyncio.sleep(wait_seconds)

    def _is_exempt_from_retry_limit(self, error: CallError) -> bool:
        """Return whether `error` is an HTTP 429 that does not count as a failed attempt.

        That is so for the first `_MAX_WAIT_SECONDS` of a series, unless the user set `retries`. The
        first such error starts that timer.
        """
        if error.status != HTTPStatus.TOO_MANY_REQUESTS or not self._retry_on_rate_limit:
            return False
        self._rate_limit_start = self._rate_limit_start or time.monotonic()
        return time.monotonic() - self._rate_limit_start < _MAX_WAIT_SECONDS

    def _is_fatal(self, error: CallError, *, can_retry: bool) -> bool:
        """Return whether `error` aborts the entire run instead of failing one case.

        Denied access always does, and a wrong endpoint does before the first success. A failed
        connection does unless a call has succeeded and `can_retry` is set.
        """
        is_connection_error = not error.was_delivered and not error.status
        if is_connection_error:
            return not (self._has_succeeded and can_retry)
        if error.status in _ACCESS_DENIED_STATUSES:
            return True
        if _ACCESS_DENIED_MESSAGE.search(error.response_text):
            return True
        return error.status in _WRONG_ENDPOINT_STATUSES and not self._has_succeeded

    async def _fetch_body(self, session: aiohttp.ClientSession, request: HttpRequest) -> HttpBody:
        """Send `request` once, following no redirect, and return the body of its 2xx response.

        Raise `CallError` for any other status, a timeout or a connection error, and `UbenchError`
        for an invalid URL. A success is recorded, which makes later connection and endpoint errors
        less often fatal.
        """
        try:
            url = URL(request.url, encoded=True)
            async with session.request(
                request.method,
                url,
                headers=request.headers,
                data=request.body,
                allow_redirects=False,  # a redirect could carry the question and key to any host
                proxy=self._get_proxy(url),
            ) as response:
                response_text = await _read_response_text(response)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            cause = SECRETS.redact_text(str(error)) if isinstance(error, OSError) else ""
            message = f"the server is unreachable. {cause}"
            raise CallError(message, is_retryable=True, was_delivered=False) from None
        except TimeoutError:
            raise CallError(describe_timeout(self._timeout), is_retryable=True) from None
        except aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError:
            message = f"{self._target_name}: the URL must be a valid http or https URL"
            raise UbenchError(message) from None
        except aiohttp.ClientPayloadError as error:
            message = f"the response is incomplete ({describe_exception(error)})"
            raise CallError(SECRETS.redact_text(message), is_retryable=True) from None
        except (aiohttp.ClientError, LookupError, ValueError) as error:
            raise CallError(
                SECRETS.redact_text(describe_exception(error)), is_retryable=True
            ) from None
        if not HTTPStatus.OK <= response.status < HTTPStatus.MULTIPLE_CHOICES:
            raise _build_status_error(response, response_text)
        self._has_succeeded = True
        headers = response.headers
        return HttpBody(
            response_text,
            response.content_type if "Content-Type" in headers else "",
            has_framing="Content-Length" in headers or "Transfer-Encoding" in headers,
            status=response.status,
        )

    def _get_proxy(self, url: URL) -> str | None:
        """Return the environment's proxy for `url`, or None for a direct connection."""
        origin = (url.scheme, url.host)
        if origin not in self._proxies_by_origin:
            is_direct = url.host in LOOPBACK_HOSTS or proxy_bypass(url.host or "")
            self._proxies_by_origin[origin] = None if is_direct else getproxies().get(url.scheme)
        return self._proxies_by_origin[origin]


def _compute_backoff(attempt_count: int) -> float:
    """Return the seconds to wait after `attempt_count` (at least 1) failed attempts.

    The delay doubles with each attempt from 0.25 s up to 16 s, plus up to 50% random jitter.
    """
    doubling_count = min(attempt_count - 1, _MAX_BACKOFF_DOUBLINGS)
    return _INITIAL_BACKOFF_SECONDS * 2.0**doubling_count * random.uniform(1, _MAX_BACKOFF_JITTER)


async def _read_response_text(response: aiohttp.ClientResponse) -> str:
    """Return the decoded body of `response`, or raise `CallError` beyond `MAX_BODY_BYTES`."""
    body_bytes = bytearray()
    async for chunk in response.content.iter_any():
        body_bytes += chunk
        if len(body_bytes) > MAX_BODY_BYTES:
            raise CallError(f"the response exceeds the limit of {MAX_BODY_BYTES // MEGABYTE} MB")
    return body_bytes.decode(response.charset or "utf-8-sig", errors="replace")


def _build_status_error(response: aiohttp.ClientResponse, response_text: str) -> CallError:
    """Return the `CallError` for a non-2xx `response`, with an excerpt of `response_text`.

    It is retryable for 408, 429 and 5xx, and includes the server's retry delay. A 429 is marked as
    not delivered, so that a non-idempotent request may be retried too.
    """
    status = response.status
    is_rate_limit = status == HTTPStatus.TOO_MANY_REQUESTS
    is_server_error = status >= HTTPStatus.INTERNAL_SERVER_ERROR
    return CallError(
        f"HTTP {status}: {format_excerpt(response_text)}".removesuffix(": "),
        is_retryable=is_rate_limit or is_server_error or status == HTTPStatus.REQUEST_TIMEOUT,
        was_delivered=not is_rate_limit,
        status=status,
        response_text=response_text,
        retry_after_seconds=parse_retry_after(response.headers, response_text),
    )
