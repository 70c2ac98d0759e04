"""Shared-prefix attention is exact with either kernel, and close in half precision."""

from dataclasses import replace

import pytest
import torch
from engine_runs import SHARE_EVERY_PREFIX, assert_matches_generate, run_engine
from tiny_models import make_prefix_tree_requests, make_tiny_model

from ubench_tasks.engine import attention, kernels


@pytest.mark.parametrize("use_onednn", [False, True])
def test_shared_prefix_attention_matches_generate(use_onednn, monkeypatch):
    if use_onednn and not kernels.has_onednn(torch.device("cpu")):
        pytest.skip("this processor has no oneDNN")
    monkeypatch.setattr(attention, "should_use_onednn_attention", lambda *_: use_onednn)
    assert_matches_generate(
        make_tiny_model(), make_prefix_tree_requests(), config=SHARE_EVERY_PREFIX
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_logprobs_are_close_to_float32(dtype):
    model = make_tiny_model("qwen2").to(dtype)
    requests = [
        replace(request, continuation_token_ids=(5, 6)) for request in make_prefix_tree_requests()
    ]

    def compute_logprobs():
        completions = run_engine(model, requests, SHARE_EVERY_PREFIX)
        return [completion.logprob for completion in completions]

    half_precision_logprobs = compute_logprobs()
    model.float()
    assert half_precision_logprobs == pytest.approx(compute_logprobs(), rel=0.05)
