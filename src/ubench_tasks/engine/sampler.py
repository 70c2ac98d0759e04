"""Greedy sampling and scoring from logits, with detection of near ties."""

from collections.abc import Iterable
from math import isnan

import torch
from torch import Tensor

from ubench_tasks.engine.request import Completion, GenerationRequest, TokenIds

NEAR_TIE_MARGIN = 4e-4
"""The gap between the top two float32 logits below which a batch's rounding may swap them."""
NEAR_TIE_RELATIVE_MARGIN = 2e-5
"""The same gap as a fraction of the top logit, for models with large logits."""
NEAR_TIE = -1
"""Returned in place of a token id if the top two logits are within the margin."""
NON_FINITE = -2
"""Returned in place of a token id if the top logit is NaN or infinite."""
NON_FINITE_ERROR = "the model computed NaN or infinity; try float32"
_LOGSUMEXP_ROWS = 128


def apply_repetition_penalty(
    logits: Tensor, context_token_ids: Iterable[TokenIds], penalty: float
) -> None:
    """Apply `penalty` in place to `logits`, of shape [num_rows, vocab_size].

    `context_token_ids` contains the tokens that precede each row. Their logits are divided by
    `penalty` if positive, and multiplied by it if negative.
    """
    for row_logits, token_ids in zip(logits, context_token_ids, strict=True):
        unique_ids = torch.tensor(list(set(token_ids)), device=logits.device)
        repeated_logits = row_logits[unique_ids]
        row_logits[unique_ids] = torch.where(
            repeated_logits < 0, repeated_logits * penalty, repeated_logits / penalty
        )


def build_logits_completion(logits: Tensor, request: GenerationRequest) -> Completion:
    """Return a completion with the entries of `logits` [vocab_size] at `request.logit_token_ids`.

    If one of them is NaN or infinite, the completion has only an error.
    """
    requested_logits = logits[list(request.logit_token_ids)].float()
    if not requested_logits.isfinite().all():
        return Completion(error=NON_FINITE_ERROR)
    return Completion(logits=requested_logits.tolist())


def compute_logprobs(logits: Tensor, token_ids: TokenIds) -> tuple[list[float], list[bool]]:
    """Return the log-probability of each of `token_ids`, and whether each is the argmax.

    `logits` has shape [len(token_ids), vocab_size].
    """
    target_ids = torch.tensor(token_ids, dtype=torch.long, device=logits.device)[:, None]
    target_logits = logits.gather(-1, target_ids)[:, 0].float()
    normalizers = torch.cat([rows.float().logsumexp(-1) for rows in logits.split(_LOGSUMEXP_ROWS)])
    is_argmax = logits.argmax(-1) == target_ids[:, 0]
    return (target_logits - normalizers).tolist(), is_argmax.tolist()


def build_logprob_completion(logprob: float, is_greedy: bool) -> Completion:
    """Return a completion without text that has the log-probability `logprob` of a continuation.

    `is_greedy` is whether greedy decoding would generate that continuation. The completion has an
    error if `logprob` is NaN.
    """
    error = NON_FINITE_ERROR if isnan(logprob) else None
    return Completion(error=error, logprob=logprob, is_greedy=is_greedy)


def _find_top_two(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the top logit, its token id and the runner-up logit of each row of `logits`.

    This is several times faster than `topk`.
    """
    top_logits, top_token_ids = logits.max(dim=-1, keepdim=True)
    runner_up_logits = logits.scatter_(-1, top_token_ids, -torch.inf).amax(dim=-1)
    logits.scatter_(-1, top_token_ids, top_logits)
    return top_logits[..., 0], top_token_ids[..., 0], runner_up_logits


def sample_greedy(logits: Tensor, *, detect_ties: bool) -> list[int]:
    """Return the argmax of each row of `logits`, of shape [num_rows, vocab_size].

    A row gives the negative sentinel `NON_FINITE` if its top logit is NaN or infinite. With
    `detect_ties`, it gives `NEAR_TIE` if its top two logits are within rounding error.
    """
    top_logits, token_ids, runner_up_logits = _find_top_two(logits)
    if detect_ties:
        margins = (top_logits.abs() * NEAR_TIE_RELATIVE_MARGIN).clamp(min=NEAR_TIE_MARGIN)
        token_ids[top_logits - runner_up_logits < margins] = NEAR_TIE
    token_ids[~top_logits.isfinite()] = NON_FINITE
    sampled_token_ids: list[int] = token_ids.tolist()
    return sampled_token_ids
