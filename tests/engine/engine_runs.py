"""Runs the engine on tiny models, and compares its output with that of `generate`."""

import torch
from tiny_models import CharacterTokenizer, generate_reference_tokens

from ubench_tasks.engine import Engine
from ubench_tasks.engine.config import EngineConfig
from ubench_tasks.engine.model_runner import ModelRunner

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
ONE_ARCHITECTURE_PER_PATH = ["llama", "bloom", "lfm2"]
SHARE_EVERY_PREFIX = EngineConfig(
    num_kv_slots=5000,
    max_num_batched_tokens=99,
    min_shared_prefix_length=1,
    min_shared_prefix_products=0,
)
SELF_CHECK_SLOTS = 16


def run_engine(model, requests, config=None):
    """Return the completions of `requests` in order, asserting that each has exactly one."""
    indexed_completions = list(Engine(model, CharacterTokenizer(), config).generate(requests))
    assert sorted(index for index, _ in indexed_completions) == list(range(len(requests)))
    return [completion for _, completion in sorted(indexed_completions)]


def get_support(model):
    """Return the `ModelSupport` that the engine finds for `model`."""
    return Engine(model, CharacterTokenizer()).model_support


def assert_matches_generate(model, requests, is_packed=True, config=None):
    """Assert that the engine and `model.generate` give the same tokens for `requests`."""
    assert (get_support(model).path == "packed") == is_packed
    output_ids = [completion.token_ids for completion in run_engine(model, requests, config)]
    assert output_ids == [generate_reference_tokens(model, request) for request in requests]


def record_pass_sizes(monkeypatch):
    """Return a list that collects the token count of each packed pass after the self-check."""
    pass_sizes = []
    original_method = ModelRunner.compute_logits

    def compute_and_record(runner, chunks):
        if runner.config.num_kv_slots > SELF_CHECK_SLOTS:
            pass_sizes.append(sum(len(chunk.token_ids) for chunk in chunks))
        return original_method(runner, chunks)

    monkeypatch.setattr(ModelRunner, "compute_logits", compute_and_record)
    return pass_sizes
