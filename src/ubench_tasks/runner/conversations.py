"""Generates the replies to multi-turn cases: scripted turns, tool loops and simulated users."""

from collections.abc import Callable, Generator, Iterable, Sequence
from copy import replace
from enum import Enum, auto
from functools import partial
from itertools import chain, count, islice

from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.parsing.reasoning import strip_reasoning
from ubench_tasks.records import Case, Message, Reply, Request, as_text
from ubench_tasks.records.chat import build_assistant_turn
from ubench_tasks.redaction import SECRETS
from ubench_tasks.runner.evidence import apply_capabilities
from ubench_tasks.targets import Target, open_session
from ubench_tasks.targets.call_error import CallError
from ubench_tasks.targets.generation_client import GenerationClient


class _Speaker(Enum):
    """The party that is to answer a request."""

    APPLICATION = auto()
    USER = auto()


type _Conversation = Generator[tuple[_Speaker, Request], Reply, Reply]
"""Yields each request with its speaker, is sent the reply, and returns the combined reply."""
type _BatchResponder = Callable[[_Speaker, Sequence[Request]], Sequence[Reply | None]]
"""Returns a speaker's reply to each request of a batch, or None where it has none."""

_MISSING_TOOL_RESULT = {"error": "this tool is not available now"}
_USER_PROMPT = (
    "You play a person who is chatting with an assistant. Your goal: {goal}\n"
    "Write only your next message. Once the goal is reached, or cannot be, write just DONE."
)
_USER_PROMPT_ROLE_NAMES = {"user": "You", "assistant": "Assistant"}
_USER_MAX_NEW_TOKENS = 256


def generate_case_replies(
    client: GenerationClient,
    target: Target,
    get_user_simulator: Callable[[], Target],
    case_requests: Sequence[tuple[Case, Request]],
    max_steps: Sequence[int],
) -> list[Reply]:
    """Return the reply of `target` to each of `case_requests`, in order, through `client`.

    A conversation gives one combined reply. `max_steps` has each case's limit on the rounds of tool
    calls in a turn. `get_user_simulator` is called only for a case in which a model simulates the
    user. A stateful target bypasses the cache, and gets one session for each conversation; a
    session failure becomes an error reply.
    """
    single_turn_requests = {
        index: request
        for index, (case, request) in enumerate(case_requests)
        if not case.is_conversation
    }
    single_turn_replies = client.generate_replies(target, list(single_turn_requests.values()))
    replies = dict(zip(single_turn_requests, single_turn_replies, strict=True))

    def start_conversations() -> dict[int, _Conversation]:
        """Return, by index, a new conversation for each case that has no reply yet."""
        return {
            index: _iter_conversation_turns(case, request, max_steps[index])
            for index, (case, request) in enumerate(case_requests)
            if index not in replies
        }

    def generate_batch(
        application_client: GenerationClient,
        application: Target,
        speaker: _Speaker,
        requests: Sequence[Request],
    ) -> Sequence[Reply]:
        """Generate the replies of `speaker`: the `application`, or else the simulated user."""
        if speaker is _Speaker.APPLICATION:
            return application_client.generate_replies(application, requests)
        return client.generate_replies(get_user_simulator(), requests)

    def look_up_batch(speaker: _Speaker, requests: Sequence[Request]) -> Sequence[Reply | None]:
        """Return the saved reply to each of `requests`, or None, without calling a model.

        `speaker` selects whose replies: those of the target or of the simulated user.
        """
        speaker_target = target if speaker is _Speaker.APPLICATION else get_user_simulator()
        return client.get_saved_replies(speaker_target, requests)

    capabilities = target.capabilities
    if capabilities.is_stateful:
        uncached_client = replace(client, cache=False, journal=None)
        for index, conversation in start_conversations().items():
            _, first_request = case_requests[index]
            try:
                with open_session(target, first_request) as session:
                    responder = partial(generate_batch, uncached_client, session)
                    replies |= _run_conversations({index: conversation}, responder)
            except CallError as error:
                replies[index] = Reply(error=str(error))
    elif max_active := target.max_concurrent_conversations:
        # A target that keeps state must get all turns of a conversation, or none. So the fully
        # saved conversations are replayed first, and the others are generated from their start.
        replies |= _run_conversations(start_conversations(), look_up_batch)
        responder = partial(generate_batch, replace(client, reuse=False), target)
        replies |= _run_conversations(start_conversations(), responder, max_active)
    else:
        responder = partial(generate_batch, client, target)
        replies |= _run_conversations(start_conversations(), responder)
    # A target may learn its capabilities from its replies, so they are read again.
    capabilities = target.capabilities
    return [
        apply_capabilities(capabilities, request, replies[index])
        for index, (_, request) in enumerate(case_requests)
    ]


def _run_conversations(
    conversations: dict[int, _Conversation],
    responder: _BatchResponder,
    max_active: int | None = None,
) -> dict[int, Reply]:
    """Advance up to `max_active` of `conversations` together, in one batch per turn.

    Each is a generator that yields requests and is sent the replies of `responder`. Return their
    final replies under the same keys. A conversation for which `responder` returns None is dropped.
    A `max_active` of None is no limit.
    """
    unstarted_indices = iter(conversations)
    pending_turns: dict[int, tuple[_Speaker, Request]] = {}
    final_replies: dict[int, Reply] = {}
    while True:
        free_count = None if max_active is None else max_active - len(pending_turns)
        for index in islice(unstarted_indices, free_count):
            pending_turns[index] = next(conversations[index])
        if not pending_turns:
            return final_replies
        # The simulated users go first, so that the application gets full batches.
        is_user_pending = any(speaker is _Speaker.USER for speaker, _ in pending_turns.values())
        batch_speaker = _Speaker.USER if is_user_pending else _Speaker.APPLICATION
        batch = {
            index: request
            for index, (speaker, request) in pending_turns.items()
            if speaker is batch_speaker
        }
        for index, reply in zip(batch, responder(batch_speaker, list(batch.values())), strict=True):
            if reply is None:
                del pending_turns[index]
                continue
            try:
                pending_turns[index] = conversations[index].send(reply)
            except StopIteration as stop_iteration:
                final_replies[index] = stop_iteration.value
                del pending_turns[index]


def _iter_conversation_turns(case: Case, first_request: Request, max_steps: int) -> _Conversation:
    """Yield the requests of the conversation in `case`, and return its combined reply.

    Each request comes with its speaker, the application or the simulated user, whose reply must be
    sent back. User turns are scripted or simulated, and tool calls get the results scripted in
    `case`. An error ends the conversation, as does a turn with over `max_steps` rounds of tool
    calls (finish reason "steps").
    """
    prefix_messages = first_request.messages[:-1]
    scripted_turns = (first_request.question, *case.turns)
    messages: list[Message] = []
    # An agent's own tool calls and results, by the index of the message that follows them.
    agent_messages: dict[int, list[Message]] = {}
    replies: list[Reply] = []
    for turn_index in range(case.max_simulated_turns or len(scripted_turns)):
        if case.max_simulated_turns:
            user_request = _build_user_request(case, messages, first_request.repeat)
            user_reply = yield _Speaker.USER, user_request
            if user_reply.error or user_reply.is_refusal:
                reason = user_reply.error or f"it refused: {user_reply.text:.200}"
                return Reply(error=f"the simulated user failed: {reason}")
            user_text = strip_reasoning(user_reply.text)
            if normalize_value(user_text).strip(".!*") in ("", "done"):
                break
        else:
            user_text = scripted_turns[turn_index]
        messages.append(Message("user", user_text))
        for step_index in count():
            request = replace(first_request, messages=(*prefix_messages, *messages))
            reply = yield _Speaker.APPLICATION, request
            replies.append(reply)
            agent_messages[len(messages)] = [
                message for message in reply.transcript[:-1] if message.role != "user"
            ]
            if reply.error:
                break
            reply_text = strip_reasoning(reply.text)
            if not _needs_tool_results(case, reply):
                messages.append(Message("assistant", reply_text))
                break
            messages += build_assistant_turn(reply_text, reply.tool_calls)
            messages += _build_tool_messages(case, reply)
            if step_index == max_steps:
                replies[-1] = replace(reply, finish_reason="steps")
                break
        if replies[-1].error or replies[-1].finish_reason == "steps":
            break
    if not replies:
        return Reply(error="the simulated user ended the mission before its first turn")
    # Checks see an agent's own rounds of tool calls, although those are not sent back to it.
    transcript = []
    for message_index, message in enumerate(messages):
        transcript += [*agent_messages.get(message_index, ()), message]
    return _combine_replies(replies, transcript)


def _needs_tool_results(case: Case, reply: Reply) -> bool:
    """Return whether the tool calls in `reply` are to be answered with the results in `case`.

    That needs `tool_results` in the case, and a reply that is not truncated, has not run its tools
    itself, and has only calls with a name and dict arguments.
    """
    if (
        case.inputs.get("tool_results") is None
        or not reply.tool_calls
        or reply.finish_reason == "length"
    ):
        return False
    has_run_its_tools = any(message.role == "tool" for message in reply.transcript[-2:-1])
    return not has_run_its_tools and all(
        call["name"] and isinstance(call["arguments"], dict) for call in reply.tool_calls
    )


def _build_tool_messages(case: Case, reply: Reply) -> list[Message]:
    """Return a `tool` message for each call in `reply`, with the result that `case` scripts.

    A tool without a scripted result gets an error object that says it is not available.
    """
    tool_results = case.inputs["tool_results"]
    return [
        Message("tool", as_text(tool_results.get(call["name"], _MISSING_TOOL_RESULT)))
        for call in reply.tool_calls
    ]


def _sum_known_amounts[Number: (int, float)](amounts: Iterable[Number | None]) -> Number | None:
    """Return the sum of the `amounts` that are not None, or None if there is none."""
    known_amounts = [amount for amount in amounts if amount is not None]
    return sum(known_amounts) if known_amounts else None


def _combine_replies(replies: Sequence[Reply], transcript: Sequence[Message]) -> Reply:
    """Return the last of `replies` with `transcript`, and the calls, usage and passages of all.

    Tokens and cost are summed, and reasoning and notes are merged. The finish reason is the first
    one other than "stop", if any.
    """
    contexts = [reply.context for reply in replies if reply.context is not None]
    return replace(
        replies[-1],
        transcript=tuple(transcript),
        reasoning="\n\n".join(reply.reasoning for reply in replies if reply.reasoning),
        notes=tuple(dict.fromkeys(note for reply in replies for note in reply.notes)),
        finish_reason=next(
            (reply.finish_reason for reply in replies if reply.finish_reason != "stop"), "stop"
        ),
        tool_calls=tuple(call for reply in replies for call in reply.tool_calls),
        reports_tool_calls=any(reply.reports_tool_calls for reply in replies),
        other_texts=tuple(text for reply in replies for text in reply.other_texts),
        is_finish_reason_known=all(reply.is_finish_reason_known for reply in replies),
        context=tuple(dict.fromkeys(chain(*contexts))) if contexts else None,
        prompt_tokens=_sum_known_amounts(reply.prompt_tokens for reply in replies),
        completion_tokens=_sum_known_amounts(reply.completion_tokens for reply in replies),
        reasoning_tokens=_sum_known_amounts(reply.reasoning_tokens for reply in replies),
        cost=_sum_known_amounts(reply.cost for reply in replies),
    )


def _build_user_request(case: Case, messages: Sequence[Message], repeat_index: int) -> Request:
    """Build the request for the simulated user's next turn in `case`, after `messages`.

    It is a single user message with the case's question as the goal, its passages and the dialogue
    so far, with secrets redacted and without the expected outcome. `repeat_index` is the case's
    repetition number.
    """
    paragraphs = [_USER_PROMPT.format(goal=case.question), *case.passages]
    for role, content in (*case.history, *messages):
        if role in _USER_PROMPT_ROLE_NAMES:
            paragraphs.append(f"{_USER_PROMPT_ROLE_NAMES[role]}: {content}")
    prompt_text = SECRETS.redact_text("\n\n".join([*paragraphs, "Your next message:"]))
    return Request((Message("user", prompt_text),), _USER_MAX_NEW_TOKENS, repeat=repeat_index)
