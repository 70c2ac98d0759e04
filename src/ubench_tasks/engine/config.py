"""Batch sizes and the cost model for a device. They affect the speed, never an output."""

from dataclasses import dataclass
from typing import Any

import torch

_MIN_CPU_KV_CACHE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class EngineConfig:
    """The limits of the scheduler and the attention layout. The defaults suit a CPU."""

    num_kv_slots: int
    """The capacity of the KV cache, in tokens."""
    max_num_batched_tokens: int = 768
    """The token budget of one forward pass."""
    forward_overhead: float = 30
    """The fixed cost of a forward pass, in tokens."""
    key_gather_cost: float = 10
    """The cost of gathering one key from the KV cache, in query-key products."""
    attention_call_overhead: float = 6_000
    """The fixed cost of an attention call, in query-key products."""
    max_keys_per_call: int = 4_096
    """The keys gathered for one attention call, so that they stay in the processor's cache."""
    min_shared_prefix_length: int = 48
    """The minimum length of a prefix that is attended to once for all of its queries."""
    min_shared_prefix_products: float = 4_000
    """The minimum number of query-key products that such a prefix must account for."""


def get_free_cuda_memory(device: torch.device | str) -> int:
    """Return the free bytes on `device`, including what torch has reserved but not allocated."""
    unallocated_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unallocated_bytes


def get_engine_config(model: Any, kv_bytes_per_token: int) -> EngineConfig:
    """Return the default batch sizes, KV cache capacity and cost model for the device of `model`.

    The KV cache gets half of the free memory on CUDA, and elsewhere a quarter of the weights' size,
    but at least 256 MiB. `kv_bytes_per_token` converts that to tokens.
    """
    if model.device.type == "cuda":
        return EngineConfig(
            num_kv_slots=get_free_cuda_memory(model.device) // 2 // kv_bytes_per_token,
            max_num_batched_tokens=8_192,
            forward_overhead=1_000,
            key_gather_cost=30,
            attention_call_overhead=2_000_000,
            max_keys_per_call=131_072,
        )
    weight_bytes = sum(parameter.numel() * parameter.itemsize for parameter in model.parameters())
    kv_cache_bytes = max(_MIN_CPU_KV_CACHE_BYTES, weight_bytes // 4)
    return EngineConfig(num_kv_slots=kv_cache_bytes // kv_bytes_per_token)
