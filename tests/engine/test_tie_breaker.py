"""A near tie is decided independently of the batch and of earlier sequences."""

import pytest
import torch
from engine_runs import ONE_ARCHITECTURE_PER_PATH, run_engine
from tiny_models import PACKED_MODEL_TYPES, make_prefix_tree_requests, make_tiny_model

from ubench_tasks.engine.config import EngineConfig
from ubench_tasks.engine.tie_breaker import TieBreaker


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ONE_ARCHITECTURE_PER_PATH)
def test_near_ties_are_independent_of_batch(model_type):
    model = make_tiny_model(model_type, tie_word_embeddings=False)
    head_weight = model.get_output_embeddings().weight.data
    head_weight[48:] = head_weight[:48] * (1 + 1e-7 * torch.randn(48, 32))  # all are near ties
    requests = make_prefix_tree_requests(max_new_tokens=8)
    small_config = EngineConfig(num_kv_slots=1, max_num_batched_tokens=5)
    batched_completions = run_engine(model, requests)
    assert batched_completions == [
        run_engine(model, [request], small_config)[0] for request in requests
    ]


@pytest.mark.parametrize("model_type", PACKED_MODEL_TYPES)
def test_tie_breaker_logits_are_bitwise_independent_of_previous_sequence(model_type, monkeypatch):
    monkeypatch.setattr("ubench_tasks.engine.tie_breaker._CHUNK_SIZE", 8)
    model = make_tiny_model(model_type)
    token_ids = list(range(3, 40))
    previous_sequences = token_ids, token_ids[:16], [*token_ids[:20], 5], [*token_ids, 5], [5]
    reused_breaker = TieBreaker(model, 40)
    with torch.inference_mode():
        expected_logits = TieBreaker(model, 64).compute_logits(token_ids)
        for previous_ids in previous_sequences:
            reused_breaker.compute_logits(previous_ids)
            assert torch.equal(reused_breaker.compute_logits(token_ids), expected_logits)
        reference_logits = model(torch.tensor([token_ids])).logits[0, -1:]
        assert torch.allclose(expected_logits, reference_logits, atol=1e-3)
