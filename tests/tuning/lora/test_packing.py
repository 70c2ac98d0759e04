"""`SequencePacker` gives the losses and gradients of one forward pass per example."""

import random
from copy import replace

import pytest
import torch
from tiny_models import PACKED_MODEL_TYPES, make_tiny_model

from ubench_tasks.tuning.lora import packing
from ubench_tasks.tuning.lora.packing import SequencePacker, TokenizedExample

PREFIX_LENGTH = 6
PREFIX_TOKEN_IDS = range(3, 50)
SUFFIX_TOKEN_IDS = range(50, 90)
EXAMPLE_SHAPES = [("a", 5, 3), ("b", 4, 2), ("a", 3, 2), ("c", 4, 1), ("b", 9, 8)]
"""The prefix key, the suffix length, and the answer's offset in the suffix."""


def make_batch():
    rng = random.Random(0)
    prefixes = {key: rng.choices(PREFIX_TOKEN_IDS, k=PREFIX_LENGTH) for key in "abc"}
    return [
        TokenizedExample(
            [*prefixes[prefix_key], *rng.choices(SUFFIX_TOKEN_IDS, k=suffix_length)],
            PREFIX_LENGTH + answer_offset,
            prefix_key,
        )
        for prefix_key, suffix_length, answer_offset in EXAMPLE_SHAPES
    ]


def compute_reference_loss(model, example):
    token_ids = torch.tensor(example.token_ids)
    logits = model(token_ids[None]).logits[0, example.answer_start - 1 : -1]
    label_ids = token_ids[example.answer_start :]
    return torch.nn.functional.cross_entropy(logits, label_ids, reduction="sum")


def compute_suffix_gradients(model, losses):
    """Return the gradients of the suffix tokens' embeddings. By design, a prefix gets none."""
    [gradients] = torch.autograd.grad(losses.sum(), model.get_input_embeddings().weight)
    return gradients[SUFFIX_TOKEN_IDS.start : SUFFIX_TOKEN_IDS.stop]


@pytest.mark.parametrize("model_type", [name for name in PACKED_MODEL_TYPES if name != "gemma3"])
@pytest.mark.parametrize("max_unfused_length", [0, 99], ids=["fused", "unfused"])
def test_packer_matches_unpacked_losses_and_gradients(model_type, max_unfused_length, monkeypatch):
    monkeypatch.setattr(packing, "_MAX_UNFUSED_LENGTH", max_unfused_length)
    model = make_tiny_model(model_type)
    batch = make_batch()

    packer = SequencePacker(model, batch)
    packs = list(packer.iter_packs(batch))
    assert len(packs) == (5 if model_type == "gemma2" else 1)

    actual_losses = torch.cat([packer.compute_losses(pack) for pack in packs])
    expected_losses = torch.stack([compute_reference_loss(model, example) for example in batch])
    torch.testing.assert_close(actual_losses, expected_losses, atol=2e-3, rtol=1e-3)
    actual_gradients = compute_suffix_gradients(model, actual_losses)
    expected_gradients = compute_suffix_gradients(model, expected_losses)
    torch.testing.assert_close(actual_gradients, expected_gradients, atol=2e-3, rtol=1e-3)

    long_batch = [
        replace(example, token_ids=[*example.token_ids, *[5] * 30], prefix_key="")
        for example in batch
    ]
    has_short_window = (getattr(model.config, "sliding_window", None) or 99) < 99
    long_packs = list(SequencePacker(model, long_batch).iter_packs(long_batch))
    assert len(long_packs) == (5 if has_short_window else 1)
