"""The state of a request that is being decoded, and its part of one forward pass."""

from dataclasses import dataclass, field

from ubench_tasks.engine.kv_cache import EMPTY_ARRAY, IntArray
from ubench_tasks.engine.request import GenerationRequest


@dataclass(eq=False, slots=True)
class Sequence:
    """A request with its output so far and its slots in the KV cache."""

    request_index: int
    request: GenerationRequest
    output_token_ids: list[int] = field(default_factory=list)
    slots: IntArray = field(default_factory=lambda: EMPTY_ARRAY)
    """The slot of each token that has been computed or scheduled, from the first token on."""
    token_string: str = ""
    """`token_ids` as one character each, while the sequence is running."""
    cumulative_logprob: float = 0
    is_greedy: bool = True

    @property
    def token_ids(self) -> list[int]:
        """The prompt followed by the output."""
        return [*self.request.prompt_token_ids, *self.output_token_ids]

    @property
    def num_tokens(self) -> int:
        """The length of `token_ids`."""
        return len(self.request.prompt_token_ids) + len(self.output_token_ids)

    @property
    def num_remaining_tokens(self) -> int:
        """The number of tokens that may still be generated."""
        return self.request.max_new_tokens - len(self.output_token_ids)

    @property
    def max_num_tokens(self) -> int:
        """The value of `num_tokens` at the request's token limit."""
        return len(self.request.prompt_token_ids) + self.request.max_new_tokens


@dataclass(frozen=True, slots=True)
class ScheduledChunk:
    """The tokens of `sequence` in one forward pass, of which the last `num_logits` need logits.

    `num_logits` is 0 for a partial prefill, and otherwise one more than the number of draft tokens.
    """

    sequence: Sequence
    token_ids: list[int]
    num_logits: int

    @property
    def draft_token_ids(self) -> list[int]:
        """The speculative tokens at the end of `token_ids`."""
        return self.token_ids[len(self.token_ids) - self.num_logits + 1 :]
