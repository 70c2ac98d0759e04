"""Operations on any target, which use its capabilities and optional protocols, or a default."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from ubench_tasks.records import Case, Message, Request
from ubench_tasks.targets.base import InputValidator, SessionProvider, Target, TokenCounter
from ubench_tasks.user_code.import_graph import find_imported_files

MESSAGE_INPUT_KEYS = ("history", "system", "tool_results")
"""The per-case inputs that are sent as messages other than the question."""
_CHARACTERS_PER_TOKEN = 4


def adapt_messages(target: Target, messages: Sequence[Message]) -> tuple[Message, ...]:
    """Return `messages`, joined into one user message if `target` receives only the question."""
    if target.capabilities.accepts_messages:
        return tuple(messages)
    return (Message("user", "\n\n".join(message.content for message in messages)),)


def iter_unsupported_inputs(target: Target, case: Case) -> Iterator[str]:
    """Yield the key of each input of `case`, such as `history`, that would not reach `target`.

    A target may report those itself. Otherwise they are the case's `history`, `system` and
    `tool_results` if it receives only the question, and none if it accepts messages.
    """
    if isinstance(target, InputValidator):
        yield from target.iter_unsupported_inputs(case)
    elif not target.capabilities.accepts_messages:
        yield from (input_key for input_key in MESSAGE_INPUT_KEYS if case.inputs.get(input_key))


def count_prompt_tokens(target: Target, requests: Sequence[Request]) -> int:
    """Return the prompt tokens of `requests`, estimated if `target` has no tokenizer.

    The result is their total. The estimate is four characters per token, over only the last message
    if `target` receives only the question.
    """
    if isinstance(target, TokenCounter):
        return target.count_prompt_tokens(requests)
    first_sent_index = 0 if target.capabilities.accepts_messages else -1
    character_count = sum(
        len(message.content)
        for request in requests
        for message in request.messages[first_sent_index:]
    )
    return character_count // _CHARACTERS_PER_TOKEN


def open_session(target: Target, first_request: Request) -> AbstractContextManager[Target]:
    """Return a context manager of the target for the conversation that `first_request` starts.

    It yields `target` itself, unless that has set-up and teardown for each conversation. Entering
    and exiting it may raise `CallError`.
    """
    if isinstance(target, SessionProvider):
        return target.open_session(first_request)
    return nullcontext(target)


def list_source_files(target: Target) -> list[Path]:
    """Return the file that defines `target`, and the project modules that this file imports.

    Return an empty list if it has no such file.
    """
    if not (target.definition_file and target.definition_file.is_file()):
        return []
    return [target.definition_file, *find_imported_files(target.definition_file)]
