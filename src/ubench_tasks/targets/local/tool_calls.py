"""Parses a local model's tool calls, after a round trip of sample calls has proven the parser."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from ubench_tasks.files.tool_definitions import get_parameter_schemas
from ubench_tasks.parsing.call_formats import SAMPLE_NAME, SECOND_SAMPLE_NAME, derive_call_format
from ubench_tasks.parsing.reasoning import split_reasoning, truncate_at_stop
from ubench_tasks.parsing.tool_calls import (
    ParsedCall,
    TextAndCalls,
    build_malformed_call,
    split_calls,
)
from ubench_tasks.records import Reply, ToolCall
from ubench_tasks.records.chat import (
    build_assistant_turn,
    extract_message_tool_calls,
    parse_tool_calls,
)
from ubench_tasks.targets.local.reasoning import ReasoningController, ReasoningOptions
from ubench_tasks.targets.prompting.call_template import (
    SAMPLE_TOOLS,
    CallTemplate,
    build_sample_tools,
    inspect_call_template,
)
from ubench_tasks.targets.prompting.prompts import apply_call_parser, parse_common_calls

if TYPE_CHECKING:
    from ubench_tasks.engine import Completion, GenerationRequest

type _TextParser = Callable[[str, str], TextAndCalls]
"""Splits a reply's text into prose and calls, given the tools as JSON."""

_PROBE_PARAMETERS: dict[str, tuple[dict[str, Any], object]] = {
    "note": ({"type": "string"}, "Two words, then 5: done."),
    "code": ({"type": "string", "nullable": True}, "12345"),
    "count": ({"type": "integer"}, -7),
    "ratio": ({"type": "number"}, 0.5),
    "urgent": ({"type": "boolean"}, True),
    "tags": ({"type": "array", "items": {"type": "string"}}, ["first", "second"]),
    "limits": ({"type": "object"}, {"most": 2}),
}
"""The schema and the value of each argument in the round trip."""
_PROBE_TOOLS = build_sample_tools({key: schema for key, (schema, _) in _PROBE_PARAMETERS.items()})
_PROBE_CALL = ToolCall(
    name=SAMPLE_NAME, arguments={key: value for key, (_, value) in _PROBE_PARAMETERS.items()}
)
_EMPTY_CALL = ToolCall(name=SECOND_SAMPLE_NAME, arguments={})
_PROBE_PROSE = f"There is no need for {SAMPLE_NAME}, or for {SECOND_SAMPLE_NAME}"
_MARKUP_BEFORE = r"[<>{\[=@|$][\s\"']*(?:\w+[\s:=\"']+)?"
_MARKUP_AFTER = r"[\"']?(?:[<>{(\[|])"
_PROMPT_TAIL_TOKENS = 64
"""Enough tokens to contain a start delimiter of reasoning at the end of a prompt."""


class CallParser:
    """Parses the calls of one tokenizer's model, from text with or without its special tokens."""

    def __init__(self, tokenizer: Any, has_special_tokens: bool) -> None:
        """Select the parser that reads back sample calls in the format of `tokenizer`.

        `has_special_tokens` is whether the replies to parse keep their special tokens. If no parser
        works, `error` states the reason.
        """
        self._tokenizer = tokenizer
        self._has_special_tokens = has_special_tokens
        self._reasoning_controller = ReasoningController(tokenizer, ReasoningOptions())
        self._parse_text: _TextParser = _parse_common_formats
        self._uses_response_template = has_special_tokens and bool(
            _get_response_template(tokenizer)
        )
        self.error = ""
        """Why calls cannot be parsed, or "" if the round trip succeeded."""
        if tokenizer.chat_template:
            self._select_parser(inspect_call_template(tokenizer))

    def _select_parser(self, call_template: CallTemplate) -> None:
        """Select the first parser that reads back sample tool calls rendered by `call_template`.

        The tokenizer's `response_template` is disabled if it fails that test. If the template takes
        tools and no parser works, set `error`. A template without a known call format gets a
        fallback parser, untested.
        """
        if call_template.garbles_calls:
            if call_template.takes_tools and not self._uses_response_template:
                self._set_error("the chat template renders a call without its name or arguments")
            return
        if not call_template.declares_format:
            self._parse_text = _parse_undeclared_format
            return
        failures = []
        for parse_text in self._iter_text_parsers(call_template):
            if not (failure := self._run_round_trip(call_template, parse_text)):
                self._parse_text = parse_text
                break
            failures.append(failure)
        if self._uses_response_template and call_template.renders_calls:
            parse_text = partial(self._apply_response_template, prompt="")
            self._uses_response_template = not self._run_round_trip(call_template, parse_text)
        if failure and call_template.takes_tools and not self._uses_response_template:
            self._set_error(failures[0])

    def _iter_text_parsers(self, call_template: CallTemplate) -> Iterator[_TextParser]:
        """Yield candidate functions that split a reply's text into prose and tool calls.

        The first is for the format inferred from how `call_template` renders sample calls, if one
        can be inferred. The last is for the common formats.
        """

        def render_calls(calls: Sequence[Any]) -> str:
            """Return the text that the model would generate to make `calls`."""
            return self._simulate_reply(call_template, calls, SAMPLE_TOOLS)

        if call_format := derive_call_format(render_calls, call_template.plain_turn):
            yield lambda text, tools_json: call_format.split_calls(
                text, get_parameter_schemas(tools_json)
            )
        yield _parse_common_formats

    def _simulate_reply(
        self, call_template: CallTemplate, calls: Sequence[ToolCall], tools_json: str
    ) -> str:
        """Return the decoded text of a model that makes `calls` as its template writes them."""
        text = call_template.write_turn(build_assistant_turn("", calls), tools_json)
        token_ids = self._tokenizer.encode(text, add_special_tokens=False)
        return str(
            self._tokenizer.decode(token_ids, skip_special_tokens=not self._has_special_tokens)
        )

    def _run_round_trip(self, call_template: CallTemplate, parse_text: _TextParser) -> str:
        """Test `parse_text` on sample tool calls rendered by the chat template `call_template`.

        Return an error message if it misparses one or finds a call in plain prose, and otherwise
        "".
        """
        for calls in ([_PROBE_CALL], [_EMPTY_CALL], [_PROBE_CALL, _EMPTY_CALL, _PROBE_CALL]):
            text = self._simulate_reply(call_template, calls, _PROBE_TOOLS)
            if len(calls) > 1 and not text:  # the template takes one call in a turn
                continue
            parsed_calls = parse_tool_calls(parse_text(text, _PROBE_TOOLS)[1])
            # As JSON, so that True differs from 1.
            if json.dumps(parsed_calls, sort_keys=True) != json.dumps(calls, sort_keys=True):
                return f"a sample call, rendered as {text[:160]!r}, is not parsed back unchanged"
        if parse_text(_PROBE_PROSE, _PROBE_TOOLS)[1]:
            return "a call cannot be distinguished from prose that mentions the tool"
        return ""

    def _set_error(self, cause: str) -> None:
        """Set `error` to say that tool calls cannot be parsed because of `cause`, with a remedy.

        If they could be parsed with special tokens kept, the message blames their removal instead.
        """
        advice = (
            "set `response_template` in its tokenizer_config.json, or serve it and use `openai:`"
        )
        if not self._has_special_tokens and not get_call_parser(self._tokenizer).error:
            cause = "this back end drops their special tokens"
            advice = "use --model ubench"
        self.error = f"the model's tool calls cannot be parsed: {cause}; {advice}"

    def _apply_response_template(
        self, reply: str | list[int], tools_json: str, prompt: str | list[int]
    ) -> TextAndCalls:
        """Return the prose and tool calls in `reply`, by the tokenizer's `response_template`.

        `reply` and the `prompt` before it are text or token ids, and `tools_json` defines the
        tools. Return `("", [])` if parsing fails.
        """
        with suppress(ValueError, KeyError, TypeError):
            message = self._tokenizer.parse_response(
                reply, prefix=prompt, tools=json.loads(tools_json)
            )
            return message.get("content") or "", list(extract_message_tool_calls(message))
        return "", []

    def parse_text(self, reply: Reply, tools_json: str) -> Reply:
        """Return `reply` with calls of the tools in `tools_json` moved from text to `tool_calls`.

        It is marked with `reports_tool_calls`. Calls that it already has are kept without parsing.
        """
        return apply_call_parser(
            reply, lambda answer_text: self._split_answer(answer_text, tools_json)
        )

    def parse_tokens(
        self, reply: Reply, tools_json: str, request: GenerationRequest, completion: Completion
    ) -> Reply:
        """Return `reply` with the tool calls parsed from the tokens of `completion`, and its prose.

        Special tokens are included in parsing. `request` supplies the prompt, and `tools_json` the
        tools. If no call is found, the reply's text is searched for the common formats instead.
        """
        prose = ""
        calls: list[ParsedCall] = []
        if self._uses_response_template:
            prose, calls = self._apply_response_template(
                list(completion.token_ids), tools_json, list(request.prompt_token_ids)
            )
        if not calls:
            prose, calls = self._split_answer(self._decode_answer(request, completion), tools_json)
        if not calls:
            return parse_common_calls(reply, tools_json)
        return replace(
            reply, text=prose, tool_calls=parse_tool_calls(calls), reports_tool_calls=True
        )

    def _decode_answer(self, request: GenerationRequest, completion: Completion) -> str:
        """Return the text of `completion` after its reasoning, up to a stop string of `request`.

        Special tokens are kept, except a final one such as EOS. A message header that names a
        called tool is prepended.
        """
        decode = self._tokenizer.decode
        controller = self._reasoning_controller
        prompt_tail = decode(list(request.prompt_token_ids[-_PROMPT_TAIL_TOKENS:]))
        open_format = controller.find_open_format(prompt_tail)
        token_ids = list(completion.token_ids)
        if token_ids and not controller.strip_special_tokens(decode(token_ids[-1:])):
            token_ids.pop()
        sections = split_reasoning(decode(token_ids), controller.formats, open_format)
        answer_text = truncate_at_stop(sections.answer, request.stop)
        if "to=functions." in sections.answer_header:  # the header names the tool
            return sections.answer_header + answer_text
        return answer_text

    def _split_answer(self, answer_text: str, tools_json: str) -> TextAndCalls:
        """Split `answer_text` into prose without special tokens, and calls of `tools_json`.

        If a call is malformed, the text is parsed again without special tokens, and that result is
        used if it repairs every call.
        """
        strip_special_tokens = self._reasoning_controller.strip_special_tokens
        prose, calls = self._parse_text(answer_text, tools_json)
        if _has_malformed_call(calls):  # a stray special token may be the only defect
            stripped_text = strip_special_tokens(answer_text)
            stripped_prose, stripped_calls = self._parse_text(stripped_text, tools_json)
            if len(stripped_calls) >= len(calls) and not _has_malformed_call(stripped_calls):
                prose, calls = stripped_prose, stripped_calls
        return strip_special_tokens(prose).strip(), calls


def _has_malformed_call(calls: Sequence[ParsedCall]) -> bool:
    """Return whether any of the tool `calls` has an empty name, which marks it as unparsable."""
    return not all(call["name"] for call in calls)


def _parse_common_formats(text: str, tools_json: str) -> TextAndCalls:
    """Split `text` into its prose and its calls of `tools_json` in any common format."""
    return split_calls(text, get_parameter_schemas(tools_json))


def _parse_undeclared_format(text: str, tools_json: str) -> TextAndCalls:
    """Split `text` into prose and calls of `tools_json`, for a model of unknown call format.

    The common formats are parsed. If the remaining prose has a tool's name next to markup, such as
    a bracket, all of it becomes one more, malformed call, and the prose is "".
    """
    prose, calls = _parse_common_formats(text, tools_json)
    name_regex = f"(?:{'|'.join(map(re.escape, get_parameter_schemas(tools_json)))})"
    if re.search(rf"{_MARKUP_BEFORE}{name_regex}\b|\b{name_regex}{_MARKUP_AFTER}", prose):
        return "", [*calls, build_malformed_call(prose)]
    return prose, calls


def _get_response_template(tokenizer: Any) -> object:
    """Return the `response_template` of `tokenizer`, or None."""
    return getattr(tokenizer, "response_template", None)


def get_call_parser(tokenizer: Any, has_special_tokens: bool = True) -> CallParser:
    """Return the tool-call parser for `tokenizer`, cached until one of its templates changes.

    `has_special_tokens` is whether the replies to parse keep their special tokens.
    """
    templates = str(tokenizer.chat_template), repr(_get_response_template(tokenizer))
    return _build_call_parser(tokenizer, templates, has_special_tokens)


@lru_cache(maxsize=16)
def _build_call_parser(
    tokenizer: Any, templates: tuple[str, str], has_special_tokens: bool
) -> CallParser:
    """Return a cached tool-call parser for `tokenizer`; `templates` only keys the cache.

    `has_special_tokens` is whether the replies to parse keep their special tokens.
    """
    return CallParser(tokenizer, has_special_tokens)


def extract_tool_calls(
    reply: Reply,
    tools_json: str,
    tokenizer: Any,
    *,
    generation: tuple[GenerationRequest, Completion] | None = None,
    keeps_special_tokens: bool = False,
) -> Reply:
    """Return `reply` with its calls of the tools in `tools_json` moved from text to `tool_calls`.

    Calls are parsed in the format of the model's `tokenizer`, from the tokens of `generation` or
    else from the reply's text, which has no special tokens unless `keeps_special_tokens`. If that
    format cannot be parsed, `reports_tool_calls` is False, a note says why, and a reply that names
    a tool is an error.

    If `tokenizer` is None, the common call formats are parsed instead. If `tools_json` is empty,
    `reply` is returned unchanged.
    """
    if not tools_json or tokenizer is None:
        return parse_common_calls(reply, tools_json)
    parser = get_call_parser(tokenizer, bool(generation) or keeps_special_tokens)
    if parser.error:
        may_call = any(name in reply.text for name in get_parameter_schemas(tools_json))
        error = reply.error or (parser.error if may_call else None)
        notes = (*reply.notes, parser.error)
        return replace(reply, error=error, reports_tool_calls=False, notes=notes)
    if generation:
        return parser.parse_tokens(reply, tools_json, *generation)
    return parser.parse_text(reply, tools_json)
