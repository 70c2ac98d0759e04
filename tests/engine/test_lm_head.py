"""Candidate pruning in bfloat16 never loses the float32 argmax."""

import pytest
import torch

from ubench_tasks.engine.lm_head import PrunedLMHead


def test_pruned_lm_head_keeps_argmax_among_few_candidates():
    torch.manual_seed(0)
    lm_head = torch.nn.Linear(64, 3000, bias=False).requires_grad_(False)
    lm_head.weight[1500:] = lm_head.weight[:1500] * (1 + 2e-3 * torch.randn(1500, 64))
    if not PrunedLMHead.can_replace(lm_head):
        pytest.skip("this processor has no bfloat16 matmul")
    pruned_head = PrunedLMHead(lm_head)
    for hidden_state in 30 * torch.randn(200, 64) ** 3:
        pruned_head(hidden_state[None, None])
        assert int(lm_head(hidden_state).argmax()) in pruned_head.candidate_token_ids
        assert len(pruned_head.candidate_token_ids) < 100
