"""The engine's input and output types."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

type TokenIds = Sequence[int]
type FinishReason = Literal["stop", "length"]

_MAX_ESTIMATED_OUTPUT_TOKENS = 1024


class ReasoningParser(Protocol):
    """Separates the reasoning of one output from its answer. Stop strings apply to the answer."""

    max_answer_tokens: int

    def find_answer_start(self, output_token_ids: TokenIds) -> int | None:
        """Return the index of the answer in `output_token_ids`, or None until it is known."""

    def split_output(self, output_token_ids: TokenIds) -> tuple[str, str] | None:
        """Return the reasoning and the answer of `output_token_ids`; None without reasoning."""


@dataclass(frozen=True, slots=True)
class GenerationRequest:
    """A tokenized prompt to continue, to compute next-token logits for, or to score."""

    prompt_token_ids: TokenIds
    max_new_tokens: int
    stop: tuple[str, ...] = ()
    logit_token_ids: tuple[int, ...] = ()
    """If set, return the logits of these tokens after the prompt instead of generating."""
    continuation_token_ids: tuple[int, ...] = ()
    """If set, return the log-likelihood of these tokens after the prompt instead of generating."""
    priority: int = 0
    """Lower values are scheduled first."""
    reasoning_parser: ReasoningParser | None = None
    """If set, `max_new_tokens` limits the reasoning and the answer together."""

    @property
    def is_scoring(self) -> bool:
        """Whether the request asks for logits or a log-likelihood, and generates no text."""
        return bool(self.logit_token_ids or self.continuation_token_ids)

    @property
    def estimated_length(self) -> int:
        """The prompt length plus `max_new_tokens`, the latter capped at 1,024, to size a batch."""
        return len(self.prompt_token_ids) + min(self.max_new_tokens, _MAX_ESTIMATED_OUTPUT_TOKENS)


@dataclass(frozen=True, slots=True)
class Completion:
    """The result of one `GenerationRequest`."""

    text: str = ""
    """The answer, without the EOS token or stop string."""
    token_ids: TokenIds = ()
    """All generated tokens, including the EOS token or stop string."""
    finish_reason: FinishReason = "stop"
    error: str | None = None
    logits: Sequence[float] = ()
    """The logit of each of the request's `logit_token_ids`."""
    logprob: float = 0
    """The log-likelihood of the request's `continuation_token_ids`."""
    is_greedy: bool = True
    """Whether greedy decoding would generate the request's `continuation_token_ids`."""
    reasoning: str = ""
    answer_start: int = 0
    """The index in `token_ids` of the first token after the reasoning."""


type IndexedCompletion = tuple[int, Completion]
"""A completion with the index of its request."""
