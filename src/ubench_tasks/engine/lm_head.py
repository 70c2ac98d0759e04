"""LM-head candidate pruning: a bfloat16 pass selects the tokens that are scored in float32."""

import torch
from torch import Tensor

from ubench_tasks.engine.kernels import apply_onednn_linear, has_native_kernel, prepack_weight
from ubench_tasks.engine.sampler import NEAR_TIE_MARGIN

_HIDDEN_ROWS_PER_CALL = 128
_WEIGHT_ROWS_PER_CALL = 4096
_BFLOAT16_ROUNDOFF = 2**-8
"""The maximum relative error of rounding to bfloat16."""
_FLOAT32_EPSILON = 2**-23


class PrunedLMHead:
    """Replaces a float32 LM head, and computes logits only for tokens that could be the argmax."""

    def __init__(self, lm_head: torch.nn.Linear) -> None:
        """Make a bfloat16 copy of the weight of `lm_head`, and bound its rounding error."""
        self._weight = lm_head.weight.detach()
        self._bfloat16_weight = prepack_weight(self._weight.bfloat16())
        weight_blocks = self._weight.split(_WEIGHT_ROWS_PER_CALL)
        self._max_weight_norm = max(float(block.norm(dim=1).max()) for block in weight_blocks)
        self._max_weight_error = max(
            float((block - block.bfloat16()).norm(dim=1).max()) for block in weight_blocks
        )
        self.candidate_token_ids: list[int] = []
        """The token of each column of the logits that the last call returned."""

    @staticmethod
    def can_replace(lm_head: torch.nn.Linear) -> bool:
        """Return whether `lm_head` is finite, float32 and bias-free, on a CPU with bfloat16."""
        weight = lm_head.weight
        return (
            lm_head.bias is None
            and weight.dtype == torch.float32
            and has_native_kernel(weight.device, torch.bfloat16)
            and bool(weight.sum().isfinite())
        )

    def __call__(self, hidden_states: Tensor) -> Tensor:
        """Return exact logits for only the tokens that may be, or nearly tie with, a row's argmax.

        `hidden_states` has shape [1, num_rows, hidden_size], and the result [1, num_rows,
        num_candidates]. `candidate_token_ids` is set to the token id of each column.
        """
        is_candidate = torch.zeros(len(self._weight), dtype=torch.bool)
        is_candidate[:2] = True  # the sampler needs a runner-up
        if hidden_states.numel():
            for hidden_rows in hidden_states[0].split(_HIDDEN_ROWS_PER_CALL):
                is_candidate |= self._find_candidates(hidden_rows)
        candidate_ids = is_candidate.nonzero()[:, 0]
        self.candidate_token_ids = candidate_ids.tolist()
        return torch.nn.functional.linear(hidden_states, self._weight[candidate_ids])

    def _find_candidates(self, hidden_rows: Tensor) -> Tensor:
        """Return a mask [vocab_size] of the tokens that may be, or nearly tie with, a row's argmax.

        `hidden_rows` has shape [num_rows, hidden_size].
        """
        rounded_rows = hidden_rows.bfloat16()
        logits = apply_onednn_linear(self._bfloat16_weight, None, rounded_rows)
        top_logits = logits.amax(dim=1).float()
        # Cauchy-Schwarz bounds for the rounding of the inputs, of the weights and of the sum.
        error_bound = (hidden_rows - rounded_rows).norm(dim=1) * self._max_weight_norm
        summation_error = self._max_weight_norm * hidden_rows.shape[1] * _FLOAT32_EPSILON
        error_bound += rounded_rows.float().norm(dim=1) * (self._max_weight_error + summation_error)
        thresholds = top_logits - 2 * error_bound - NEAR_TIE_MARGIN
        # The logits and the thresholds are themselves rounded to bfloat16.
        thresholds -= 3 * _BFLOAT16_ROUNDOFF * torch.maximum(top_logits.abs(), thresholds.abs())
        # Negating `< 0` keeps a token whose logit is NaN.
        return ~(logits.sub_(thresholds.bfloat16()[:, None]).amax(dim=0) < 0)
