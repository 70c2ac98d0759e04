"""Turns each response of a function, an API, an HTTP application or a log into a `Reply`.

An adapter lists what means success. Anything else is an error that names it, and is never scored.
"""

from collections.abc import Callable, Iterable
from typing import Any

from ubench_tasks.errors import describe_exception
from ubench_tasks.records import Reply
from ubench_tasks.responses.application_objects import ANSWER_KEYS, find_tool_calls
from ubench_tasks.responses.base import ResponseContext, ResponseError
from ubench_tasks.responses.reading import read_chunks, read_object

__all__ = ["ANSWER_KEYS", "catch_rejection", "find_tool_calls", "read_response", "read_stream"]


def read_response(response: Any, *, offers_tools: bool = False, question: str = "") -> Reply:
    """Convert `response`, from a function, an API or an application, to a `Reply`.

    A failed or unrecognized response gives a reply with `error`. `offers_tools` says whether the
    request offered tools. `question` is the text that was sent, to recognize its echo and its turn
    in a chat history.
    """
    return catch_rejection(lambda: read_object(response, ResponseContext(question, offers_tools)))


def read_stream(chunks: Iterable[Any], *, offers_tools: bool = False, question: str = "") -> Reply:
    """Combine the `chunks` of a finished response stream into a `Reply`.

    A failed or unrecognized stream gives a reply with `error`. `offers_tools` says whether the
    request offered tools. `question` is the text that was sent, to recognize its echo.
    """
    context = ResponseContext(question, offers_tools)
    return catch_rejection(lambda: read_chunks(list(chunks), context))


def catch_rejection(read_reply: Callable[[], Reply]) -> Reply:
    """Return the result of `read_reply`, or a `Reply` with `error` if the response is unusable.

    That covers `ResponseError`, and the attribute, lookup, type and value errors that a malformed
    response causes. Other exceptions propagate.
    """
    try:
        return read_reply()
    except ResponseError as error:
        return Reply(error=str(error))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        # A response that begins like a known one can contain any nested value.
        return Reply(error=f"the response is malformed ({describe_exception(error)})")
