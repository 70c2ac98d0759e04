"""Scheduling, prefix caching and speculative decoding save work and change no output."""

import random
from dataclasses import replace

import pytest
from engine_runs import record_pass_sizes, run_engine
from tiny_models import (
    CharacterTokenizer,
    generate_reference_tokens,
    make_prefix_tree_requests,
    make_tiny_model,
)

from ubench_tasks.engine import Engine, GenerationRequest
from ubench_tasks.engine.config import EngineConfig


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_output_is_independent_of_config_order_and_batch(seed):
    rng = random.Random(seed)
    model = make_tiny_model("mistral")
    requests = make_prefix_tree_requests(16, seed, max_new_tokens=rng.choice([1, 12, 70]))
    default_completions = run_engine(model, requests)
    sampled_indices = rng.sample(range(len(requests)), 11)
    config = EngineConfig(
        num_kv_slots=rng.choice([1, 300, 5000]),
        max_num_batched_tokens=rng.choice([3, 40, 2000]),
        forward_overhead=rng.choice([0, 1e4]),
        key_gather_cost=rng.choice([0, 1e3]),
        attention_call_overhead=rng.choice([0, 1e9]),
        min_shared_prefix_length=rng.choice([1, 10, 48]),
        min_shared_prefix_products=rng.choice([0, 4000]),
    )
    completions = run_engine(model, [requests[index] for index in sampled_indices], config)
    assert completions == [default_completions[index] for index in sampled_indices]


def test_prefix_cache_computes_each_prefix_tree_node_once(monkeypatch):
    pass_sizes = record_pass_sizes(monkeypatch)
    requests = [
        GenerationRequest([*range(3, 90), branch_id, leaf_id, 5], 1)
        for branch_id in (7, 8, 9)
        for leaf_id in (7, 8)
    ]
    config = EngineConfig(num_kv_slots=1000, max_num_batched_tokens=50)
    run_engine(make_tiny_model(), requests[::2] + requests[1::2], config)
    assert sum(pass_sizes) == 87 + 3 + 6 + 6


def test_prefix_cache_of_owned_model_survives_completed_but_not_interrupted_call(monkeypatch):
    pass_sizes = record_pass_sizes(monkeypatch)
    requests = [GenerationRequest([*range(start_id, 90), 5], 6) for start_id in (3, 4, 5)]
    expected_ids = [generate_reference_tokens(make_tiny_model(), request) for request in requests]
    engine = Engine(make_tiny_model(), CharacterTokenizer(), owns_model=True)

    def generate_token_ids():
        pass_sizes.clear()
        return [completion.token_ids for _, completion in sorted(engine.generate(requests))]

    assert generate_token_ids() == expected_ids
    assert generate_token_ids() == expected_ids
    assert sum(pass_sizes) < 30

    next(engine.generate(requests))
    assert generate_token_ids() == expected_ids
    assert sum(pass_sizes) > 250


def test_drafts_from_earlier_output_reduce_forward_passes(monkeypatch):
    pass_sizes = record_pass_sizes(monkeypatch)
    request = GenerationRequest([5, 6, 7], 40)
    config = EngineConfig(num_kv_slots=43, max_num_batched_tokens=16)
    completion, repeated_completion = run_engine(make_tiny_model(), [request, request], config)
    assert completion == repeated_completion
    assert len(pass_sizes) < len(completion.token_ids) * 1.5


def test_scheduler_finishes_high_priority_requests_first():
    requests = [
        replace(request, priority=1 if index < 30 else 0)
        for index, request in enumerate(make_prefix_tree_requests(40))
    ]
    finish_order = [
        index for index, _ in Engine(make_tiny_model(), CharacterTokenizer()).generate(requests)
    ]
    assert min(finish_order[:8]) >= 30
