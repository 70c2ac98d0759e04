"""The base class of targets, and the optional protocols that a target may implement."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from ubench_tasks.records import Case, Reply, Request
from ubench_tasks.records.evidence import TargetCapabilities


@dataclass(frozen=True)
class Identity:
    """Every setting and file that affects a target's replies. Its hash is part of the cache key."""

    settings: Mapping[str, object]
    """JSON-serializable values."""
    files: Mapping[str, Path]
    """The files whose contents are hashed, each under a stable name called its role."""


@dataclass(frozen=True)
class OpenArguments:
    """The arguments with which `open_target` opened a target, after resolving a named model."""

    model: object = None
    options: Mapping[str, Any] = field(default_factory=dict)


class Target:
    """Anything that generates replies to requests: a model, a function or an application.

    A subclass must set `name` and implement `generate`. Everything else is optional, as are the
    protocols `TokenCounter`, `InputValidator` and `SessionProvider`.
    """

    name: str
    """The display name in reports and in the history."""
    accepts: Collection[str] = ()
    """The option groups that apply to it, such as `calls` or `api`. Other options are rejected."""
    capabilities: TargetCapabilities = TargetCapabilities()
    """What applies to all its requests and replies. A subclass may define it as a property."""
    max_concurrent_conversations: int | None = None
    """How many conversations may be in progress at once; None if it keeps no state."""
    endpoint_id: str = ""
    """The endpoint that serves it, if `name` does not identify one."""
    definition_file: Path | None = None
    """The file that defines it. Its replies may also depend on other files."""
    open_arguments: OpenArguments = OpenArguments()
    """Set by `open_target`, so that a run can be repeated."""

    def __init_subclass__(cls) -> None:
        """Keep subclasses usable as dict keys: `@dataclass` removes an inherited `__hash__`."""
        if "__hash__" not in vars(cls):
            cls.__hash__ = object.__hash__  # type: ignore[method-assign]

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        """Yield the index of each of `requests` with its reply, once, in completion order.

        A request that fails gets `Reply(error=…)`. Subclasses must override this method, which
        raises `NotImplementedError`.
        """
        raise NotImplementedError

    def identity(self) -> Identity | None:
        """Return the settings and files that key the reply cache, or None to disable the cache.

        The default implementation returns None.
        """
        return None

    def load(self) -> None:
        """Prepare for `generate`, so that loading does not count towards reply latency.

        The default implementation does nothing.
        """


@runtime_checkable
class TokenCounter(Protocol):
    """A target with a tokenizer. For any other, token counts are estimated."""

    def count_prompt_tokens(self, requests: Sequence[Request]) -> int:
        """Return the total number of tokens in the prompts of `requests`."""


@runtime_checkable
class InputValidator(Protocol):
    """A target whose supported inputs do not follow from `capabilities.accepts_messages`."""

    def iter_unsupported_inputs(self, case: Case) -> Iterator[str]:
        """Yield the key of each per-case input of `case` that would not reach the target."""


@runtime_checkable
class SessionProvider(Protocol):
    """A stateful target that needs set-up and teardown around each conversation."""

    def open_session(self, first_request: Request) -> AbstractContextManager[Target]:
        """Return a context manager of the target that answers all turns of one conversation.

        Entering and exiting it may raise `CallError`.
        """
