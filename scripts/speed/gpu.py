"""Time the engine against batched `generate` on CUDA, and again with little free memory.

The model is a random Llama of 1.5 billion parameters, so this needs only torch and transformers.
Its replies are noise, so draft tokens do not help.
"""

import random
from functools import partial
from time import perf_counter
from types import SimpleNamespace

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from ubench_tasks.engine import Engine, GenerationRequest

PREFIX_LENGTH = 400
SUFFIX_LENGTH = 20
NEW_TOKEN_COUNT = 22
CASE_COUNT = 1024
MODEL_DIMENSIONS = {
    "vocab_size": 128_256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}


def generate_with_engine(model, prompts):
    """Return the token ids that the engine generates for each of `prompts`."""
    tokenizer = SimpleNamespace(eos_token_id=None, decode=lambda *_, **__: "")
    requests = [GenerationRequest(prompt, NEW_TOKEN_COUNT) for prompt in prompts]
    outputs = dict(Engine(model, tokenizer).generate(requests))
    return [list(outputs[index].token_ids) for index in range(len(prompts))]


def generate_with_transformers(model, prompts, batch_size):
    """Return the token ids that `model.generate` gives for `prompts`, in batches."""
    replies = []
    for input_ids in torch.tensor(prompts, device="cuda").split(batch_size):
        output_ids = model.generate(input_ids, max_new_tokens=NEW_TOKEN_COUNT, do_sample=False)
        replies += output_ids[:, -NEW_TOKEN_COUNT:].tolist()
    return replies


def measure_throughput(title, generate_replies, reference_replies=None):
    """Print the speed of `generate_replies()` and its agreement with `reference_replies`."""
    start_time = perf_counter()
    replies = generate_replies()
    cases_per_second = len(replies) / (perf_counter() - start_time)
    equal_count = sum(map(list.__eq__, reference_replies or replies, replies, strict=True))
    print(
        f"{title}: {cases_per_second:.0f} cases/s, {equal_count} of {len(replies)} replies equal",
        flush=True,
    )
    torch.cuda.empty_cache()
    return replies


def main():
    """Print the throughput of each method in float32 and bfloat16."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        config = AutoConfig.for_model("llama", eos_token_id=None, **MODEL_DIMENSIONS)
        model = AutoModelForCausalLM.from_config(config).eval()
    rng = random.Random(0)
    vocabulary = range(MODEL_DIMENSIONS["vocab_size"])
    shared_prefix = rng.choices(vocabulary, k=PREFIX_LENGTH)
    prompts = [shared_prefix + rng.choices(vocabulary, k=SUFFIX_LENGTH) for _ in range(CASE_COUNT)]
    run_engine = partial(generate_with_engine, model, prompts)
    print(torch.cuda.get_device_name())
    for dtype in (torch.float32, torch.bfloat16):
        model.to(dtype)
        generate_with_engine(model, prompts[:16])
        generate_with_transformers(model, prompts[:16], 16)
        engine_replies = measure_throughput(f"{dtype} engine", run_engine)
        for batch_size in (128, 512):
            measure_throughput(
                f"{dtype} generate, batch {batch_size}",
                partial(generate_with_transformers, model, prompts, batch_size),
                engine_replies,
            )
        memory_fraction = (torch.cuda.memory_reserved() + 2**30) / torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction(memory_fraction)
        measure_throughput(f"{dtype} engine, 1 GB beyond the weights", run_engine, engine_replies)
        torch.cuda.set_per_process_memory_fraction(1.0)


if __name__ == "__main__":
    main()
