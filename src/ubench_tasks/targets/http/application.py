"""An application behind HTTP, described by a request template."""

import json
import os
import re
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from copy import replace
from functools import partial
from pathlib import Path
from typing import Literal

from aiohttp import BaseConnector, ClientSession, TCPConnector

from ubench_tasks.config.options import TargetOptions
from ubench_tasks.data.columns import may_reveal_answer
from ubench_tasks.errors import UbenchError
from ubench_tasks.files import project
from ubench_tasks.parsing.json_values import MISSING, get_at_path, split_json_path
from ubench_tasks.parsing.normalization import normalize_key
from ubench_tasks.records import Case, HttpCall, Reply, Request, as_text, hash_json
from ubench_tasks.records.chat import to_openai_messages
from ubench_tasks.records.evidence import TargetCapabilities
from ubench_tasks.redaction import (
    REDACTION_MARKER,
    SECRETS,
    SecretRegistry,
    find_secret_values,
    is_ordinary_word,
    is_secret_name,
)
from ubench_tasks.responses import catch_rejection
from ubench_tasks.responses.base import ResponseContext
from ubench_tasks.responses.framing import NOT_JSON, parse_json
from ubench_tasks.responses.http_bodies import (
    HttpBody,
    MissingOutputError,
    ResponsePaths,
    merge_event_fields,
    parse_http_body,
    read_http_document,
)
from ubench_tasks.targets.base import Identity, Target
from ubench_tasks.targets.call_error import CallError
from ubench_tasks.targets.concurrency import DEFAULT_CONCURRENCY, iter_completed, run_coroutine
from ubench_tasks.targets.declared_identity import build_declared_identity
from ubench_tasks.targets.dispatch import MESSAGE_INPUT_KEYS
from ubench_tasks.targets.http.client import CallLog, HttpClient
from ubench_tasks.targets.http.request_rendering import iter_placeholder_names, render_request
from ubench_tasks.targets.http.request_templates import (
    ApplicationTemplate,
    LitmusApplicationTemplate,
    RequestTemplate,
    read_application_template,
)
from ubench_tasks.targets.loopback import LOOPBACK_HOSTS

_QUESTION_PLACEHOLDERS = {"query", "question", "messages"}
_AUTH_TOKEN_VARIABLE = "UBENCH_AUTH_TOKEN"


class HttpTarget(Target):
    """The target `http:FILE`. Each case has its own cookies, pre-request and post-request."""

    accepts = ("calls", "http")
    returns_raw_body = False
    """Whether a reply is the unparsed body of the response, for the template editor to show."""

    def __init__(self, template_file: str, options: TargetOptions) -> None:
        """Read the request template in `template_file`, and the environment values that it uses.

        `options` sets the concurrency, timeout and retries. Raise `UbenchError` if the template is
        invalid, would send the expected answer, or needs an unset variable.
        """
        if template_file.startswith("//"):
            raise UbenchError(
                "http: takes a template file; for a model, use openai:NAME --base-url"
            )
        self.name = f"http:{os.path.relpath(template_file or '.', project.find_root())}"
        self.definition_file = Path(template_file)
        self._options = options
        self.application = insert_question_placeholder(
            read_application_template(self.definition_file), template_file
        )
        template_data = self.application.model_dump()
        self.endpoint_id = f"template {hash_json(template_data)}"
        self.client = HttpClient(self.name, options)
        SECRETS.add_secrets(*find_secret_values(template_data))
        self._placeholder_names = set(iter_placeholder_names(template_data))
        accepts_messages = bool(self._placeholder_names & {"messages", "system"})
        self.capabilities = TargetCapabilities(
            system_prompt=accepts_messages,
            accepts_messages=accepts_messages,
            accepts_case_fields=True,
            is_stateful=True,
            is_remote=not _is_loopback_url(self.application.request.url),
        )
        for placeholder_name in self._placeholder_names:
            if may_reveal_answer(split_json_path(placeholder_name)[0]):
                message = f"{{{placeholder_name}}} would send the application the expected answer"
                raise UbenchError(message, template_file)
        self.environment_values = {
            placeholder_name: _read_environment_value(placeholder_name, template_file)
            for placeholder_name in self._placeholder_names
            if get_environment_variable_name(placeholder_name)
        }
        """The value of each placeholder that an environment variable fills."""

    def has_placeholder(self, case_key: str) -> bool:
        """Return whether the request template has a placeholder for the case field `case_key`.

        A path within the field, such as `{case_key.name}`, counts. Names are compared after
        normalization.
        """
        return any(
            normalize_key(split_json_path(placeholder_name)[0]) == normalize_key(case_key)
            for placeholder_name in self._placeholder_names
        )

    def iter_unsupported_inputs(self, case: Case) -> Iterator[str]:
        """Yield the key of each input of `case`, such as its history, that cannot be sent.

        Those are the non-empty message inputs for which the request template has neither a
        placeholder nor `{messages}`. Raise `UbenchError` if `case` expects tool calls, and the
        template sets an `output` path but no `tool_calls` path.
        """
        hides_tool_calls = self.application.output and not self.application.tool_calls
        if case.expected_calls is not None and hides_tool_calls:
            advice = "add `tool_calls:` with their path in the response"
            raise UbenchError(
                f"{case.source_location} expects tool calls; {advice}", self.definition_file
            )
        for input_key in MESSAGE_INPUT_KEYS:
            if case.inputs.get(input_key) and not (
                self.has_placeholder(input_key) or self.has_placeholder("messages")
            ):
                yield input_key

    def identity(self) -> Identity | None:
        """Return the cache identity: the template, its environment values and the app's version.

        Return None, which disables the cache, unless the option `app_version` or `app_source` is
        set.
        """
        settings = {
            "template": self.application.model_dump(),
            "environment": self.environment_values,
        }
        return build_declared_identity(self._options, settings)

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        """Send each of `requests` in its own session, and yield each index with its reply.

        By default the requests are concurrent, unless the template has a `pre` or `post` request.
        """
        may_share_state = self.application.pre or self.application.post
        default_concurrency = 1 if may_share_state else DEFAULT_CONCURRENCY
        concurrency = self._options.get("concurrency") or default_concurrency
        create_connector = partial(TCPConnector, limit=0)
        return iter_completed(self._generate_reply, requests, concurrency, create_connector)

    async def _generate_reply(self, request: Request, connector: BaseConnector) -> Reply:
        """Return the reply to a single-turn `request`, sent in a new session on `connector`.

        The template's `pre` and `post` requests are sent around it. A `CallError` becomes an error
        reply. The reply includes the log of all HTTP calls.
        """
        http_calls: list[HttpCall] = []
        try:
            async with self._open_case_session(request, connector, http_calls) as case_session:
                reply = await case_session.generate_reply(request)
        except CallError as error:
            reply = Reply(error=str(error))
        return replace(reply, http_calls=http_calls)

    @contextmanager
    def open_session(self, first_request: Request) -> Iterator[Target]:
        """Yield a target that sends all turns of one conversation with the same cookies.

        The template's `pre` request is sent on entry and its `post` request on exit, both filled
        from `first_request`.
        """
        exit_stack = AsyncExitStack()
        session_manager = self._open_case_session(first_request, None, [])
        try:
            yield run_coroutine(exit_stack.enter_async_context(session_manager))
        finally:
            run_coroutine(exit_stack.aclose())

    @asynccontextmanager
    async def _open_case_session(
        self, first_request: Request, connector: BaseConnector | None, http_calls: list[HttpCall]
    ) -> AsyncIterator[_CaseSession]:
        """Yield an HTTP session for one case, between the template's `pre` and `post` requests.

        Both are filled from `first_request`. `post` is also sent after an exception, and its own
        failure is then ignored. Calls are logged in `http_calls`. If `connector` is None, the
        session creates its own.
        """
        async with self.client.create_session(connector) as session:
            case_session = _CaseSession(self, session, http_calls)
            try:
                await case_session.send_hook("pre", self.application.pre, first_request)
                yield case_session
            except BaseException:
                with suppress(CallError, UbenchError):
                    await case_session.send_hook("post", self.application.post, first_request)
                raise
            await case_session.send_hook("post", self.application.post, first_request)


class _CaseSession(Target):
    """The HTTP requests of one case, which share cookies and can use earlier responses."""

    def __init__(
        self, target: HttpTarget, session: ClientSession, http_calls: list[HttpCall]
    ) -> None:
        """Send the requests of `target` through `session`, and log them in `http_calls`."""
        self.name = target.name
        self._target = target
        self._session = session
        self._http_calls = http_calls
        self._case_secrets = SecretRegistry()
        """The values taken from the response to the pre-request, such as an access token."""
        self._responses: dict[str, object] = {}
        """The parsed responses, under the placeholder names `pre`, `post` and `last`."""

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        """Send `requests` one after another in this session, and yield each index and reply."""
        for index, request in enumerate(requests):
            yield index, run_coroutine(self.generate_reply(request))

    async def send_hook(
        self, hook_name: Literal["pre", "post"], template: RequestTemplate | None, request: Request
    ) -> None:
        """Send `template`, the request before or after a case, filled from `request`.

        Its response is kept for placeholders that start with `hook_name`. Do nothing if `template`
        is None. Raise `CallError` if it fails.
        """
        if not template:
            return
        try:
            self._responses[hook_name], _ = await self._send_template(
                template, request, _parse_json_or_text, omits_bodies=hook_name == "pre"
            )
        except CallError as error:
            raise CallError(f"the {hook_name}-request failed: {error}") from None

    async def generate_reply(self, request: Request) -> Reply:
        """Send the application's HTTP request, filled from `request`, and return its reply.

        The reply includes the latency and this session's HTTP call log. A `CallError` becomes an
        error reply, with secrets redacted.
        """
        template = self._target.application.request
        try:
            reply, latency_seconds = await self._send_template(
                template, request, partial(self._read_reply, request)
            )
        except CallError as error:
            return Reply(
                error=self._case_secrets.redact_text(str(error)), http_calls=self._http_calls
            )
        return replace(reply, seconds=latency_seconds, http_calls=self._http_calls)

    async def _send_template[Value](
        self,
        template: RequestTemplate,
        request: Request,
        parse_body: Callable[[HttpBody], Value],
        *,
        omits_bodies: bool = False,
    ) -> tuple[Value, float]:
        """Fill `template` from `request`, and send it with retries.

        Return the result of `parse_body` and the latency in seconds, or raise `CallError`. Each
        attempt is logged with secrets redacted, and with `omits_bodies` without the request and
        response bodies.
        """
        http_request = render_request(template, partial(self._resolve_placeholder, request))
        redacted_request = render_request(template, partial(self._resolve_redacted, request))
        call_log = CallLog(self._http_calls, redacted_request, omits_bodies, self._case_secrets)
        return await self._target.client.send_with_retries(
            self._session, http_request, parse_body, call_log
        )

    def _read_reply(self, request: Request, response_body: HttpBody) -> Reply:
        """Return the reply to `request` at the template's JSON paths in `response_body`.

        The parsed body is stored for `{last.PATH}` placeholders. A rejected response gives a
        redacted error reply, and a missing output raises a retryable `CallError`. If the target has
        `returns_raw_body` set, the reply is the unparsed body.
        """
        if self._target.returns_raw_body:
            return Reply(response_body.text)
        application = self._target.application
        paths = ResponsePaths(application.output, application.tool_calls, application.context)

        def read_body() -> Reply:
            """Parse the body, keep it for `{last.PATH}`, and return its reply."""
            document = parse_http_body(response_body)
            self._responses["last"] = merge_event_fields(document)
            context = ResponseContext(request.question, bool(request.tools))
            try:
                return read_http_document(document, paths, context)
            except MissingOutputError as error:
                raise CallError(str(error), is_retryable=True) from None

        reply = catch_rejection(read_body)
        if isinstance(application, LitmusApplicationTemplate):
            reply = replace(reply, is_structured=False)
        if reply.error:
            reply = replace(reply, error=self._case_secrets.redact_text(reply.error))
        return reply

    def _resolve_redacted(self, request: Request, placeholder_name: str) -> object:
        """Return the value of `placeholder_name` for the log, or a marker if it is secret.

        Environment values and values from the response to the `pre` request are secret. The latter
        are also registered for redaction in this case's other texts.
        """
        value = self._resolve_placeholder(request, placeholder_name)
        if split_json_path(placeholder_name)[0] == "pre":
            self._case_secrets.add_secrets(as_text(value))
            return REDACTION_MARKER
        return REDACTION_MARKER if placeholder_name in self._target.environment_values else value

    def _resolve_placeholder(self, request: Request, placeholder_name: str) -> object:
        """Return the value of `placeholder_name` for `request`; raise `CallError` if none.

        A path into `last`, the previous response, gives None before the first response.
        """
        if placeholder_name in self._target.environment_values:
            return self._target.environment_values[placeholder_name]
        variables = self._build_variables(request)
        if split_json_path(placeholder_name)[0] == "last" and "last" not in variables:
            return None
        value = get_at_path(variables, placeholder_name)
        if value is MISSING:
            placeholder = f"{{{placeholder_name}}}"
            raise CallError(
                f"the placeholder {placeholder} has no value; "
                f"to send it literally, write {{{placeholder}}}"
            )
        return value

    def _build_variables(self, request: Request) -> dict[str, object]:
        """Return, by name, the values that a request template's placeholders can use.

        They are the case's fields, this session's earlier responses (`pre`, `post`, `last`), and
        the `question`, `query`, `messages`, `system`, `tools` and `response_format` of `request`,
        which no field overrides. The question omits its inline context if that has a placeholder.
        """
        sends_context_separately = any(map(self._target.has_placeholder, ("context", "contexts")))
        question = (
            request.remove_inline_context() if sends_context_separately else request
        ).question
        first_message = request.messages[0]
        return {
            "context": "",
            "history": [],
            **json.loads(request.fields or "{}"),
            **self._responses,
            "query": question,
            "question": question,
            "tools": json.loads(request.tools or "[]"),
            "response_format": json.loads(request.response_format or "null"),
            "messages": to_openai_messages(request.messages),
            "system": first_message.content if first_message.role == "system" else "",
        }


def _parse_json_or_text(response_body: HttpBody) -> object:
    """Return the JSON value of `response_body`, or its text if it is not JSON."""
    json_value = parse_json(response_body.text)
    return response_body.text if json_value is NOT_JSON else json_value


def _is_loopback_url(url_template: str) -> bool:
    """Return whether `url_template` names this machine literally, without a placeholder."""
    return any(
        re.match(rf"\w+://\[?{re.escape(host)}([]:/]|$)", url_template) for host in LOOPBACK_HOSTS
    )


def _read_environment_value(placeholder_name: str, template_file: str) -> str:
    """Return the stripped environment variable that fills `placeholder_name`, such as `env.NAME`.

    Raise `UbenchError`, located at `template_file`, if it is unset or blank. The value is
    registered for redaction, unless it is an ordinary word or a URL without a path and the
    variable's name does not suggest a secret.
    """
    variable_name = get_environment_variable_name(placeholder_name)
    value = os.environ.get(variable_name, "").strip()
    if not value:
        message = f"{{{placeholder_name}}} needs the environment variable {variable_name}"
        raise UbenchError(message, template_file)
    is_bare_url = re.fullmatch(r"https?://[\w.:-]+/?", value)
    if is_secret_name(variable_name) or not (is_ordinary_word(value) or is_bare_url):
        SECRETS.add_secrets(value)
    return value


def get_environment_variable_name(placeholder_name: str) -> str:
    """Return the environment variable that fills `placeholder_name`, or "" if none does.

    `env.NAME` gives `NAME`, and `auth_token` gives `UBENCH_AUTH_TOKEN`.
    """
    if placeholder_name == "auth_token":
        return _AUTH_TOKEN_VARIABLE
    return placeholder_name.removeprefix("env.") if placeholder_name.startswith("env.") else ""


def insert_question_placeholder(
    application: ApplicationTemplate, template_file: str
) -> ApplicationTemplate:
    """Return `application` with `{query}` in its request, at the JSON path `application.input`.

    Return it unchanged if a placeholder already sends the question. Raise `UbenchError`, located at
    `template_file`, if that path does not exist.
    """
    template_data = application.model_dump()
    if _QUESTION_PLACEHOLDERS & set(iter_placeholder_names(template_data)):
        return application
    *parent_steps, last_step = split_json_path(application.input) or [""]
    container = (
        get_at_path(template_data["request"], ".".join(parent_steps)) if parent_steps else None
    )
    if isinstance(container, dict):
        container[last_step] = "{query}"
    elif isinstance(container, list) and get_at_path(container, last_step) is not MISSING:
        container[int(last_step)] = "{query}"
    else:
        message = "the request has no placeholder for the question; put {question} in it"
        raise UbenchError(message, template_file)
    return type(application).model_validate(template_data)
