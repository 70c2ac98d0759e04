"""Small random models, and plain `generate` as the reference for the engine."""

import random

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from ubench_tasks.engine import GenerationRequest

VOCABULARY_SIZE = 96
EOS_TOKEN_ID = 2
COMMON_SETTINGS = {
    "vocab_size": VOCABULARY_SIZE,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 512,
    "initializer_range": 0.3,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": EOS_TOKEN_ID,
}
PACKED_MODEL_TYPES = """
    cohere gemma gemma2 gemma3 gemma3_text gpt2 gpt_neox granite granitemoe granitemoehybrid llama
    mistral mixtral olmo2 phi phi3 qwen2 qwen3 qwen3_moe smollm3 starcoder2
""".split()  # noqa: SIM905
VISION_SETTINGS = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
}
SETTINGS_BY_MODEL_TYPE = {
    "granitemoehybrid": {
        "layer_types": ["attention"] * 2,
        "position_embedding_type": "rope",
        "shared_intermediate_size": 32,
        "mamba_n_heads": 8,
        "mamba_d_state": 8,
        "mamba_chunk_size": 16,
    },
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
    },
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mistral": {"sliding_window": 24},
    "mixtral": {"num_local_experts": 4},
    "qwen2": {"use_sliding_window": True, "sliding_window": 16, "max_window_layers": 1},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "gemma2": {"sliding_window": 16, "attn_logit_softcapping": 1.0},
    "gemma3_text": {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]},
    "gpt2": {"num_key_value_heads": 4, "scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": {"num_key_value_heads": 4},
    "granite": {"attention_multiplier": 0.2, "logits_scaling": 2.0},
    "t5": {"d_kv": 8, "d_ff": 64, "num_decoder_layers": 2, "decoder_start_token_id": 0},
}


class CharacterTokenizer:
    """A tokenizer with one printable character per token."""

    eos_token_id = EOS_TOKEN_ID

    def decode(self, tokens, skip_special_tokens=False):
        return "".join(chr(32 + token) for token in tokens)


def make_tiny_model(model_type="llama", **settings):
    """Return a two-layer model of `model_type` with seeded random weights."""
    torch.manual_seed(0)
    if model_type == "gemma3":  # a text model inside an image wrapper
        text_config = COMMON_SETTINGS | SETTINGS_BY_MODEL_TYPE["gemma3_text"] | settings
        config = AutoConfig.for_model(
            model_type, text_config=text_config, vision_config=VISION_SETTINGS
        )
    else:
        config = AutoConfig.for_model(
            model_type, **(COMMON_SETTINGS | SETTINGS_BY_MODEL_TYPE.get(model_type, {}) | settings)
        )
    model_class = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    return model_class.from_config(config).eval()


def make_prefix_tree_requests(request_count=12, seed=0, max_new_tokens=20, stop=()):
    """Return requests with nested shared prefixes, a duplicate prompt and a prefix of another."""
    rng = random.Random(seed)

    def sample_token_ids(max_length):
        return [rng.randrange(3, VOCABULARY_SIZE) for _ in range(rng.randint(1, max_length))]

    shared_prefix = sample_token_ids(30)
    prefixes = [
        [],
        shared_prefix,
        shared_prefix + sample_token_ids(150),
        shared_prefix + sample_token_ids(10),
    ]
    prompts = [rng.choice(prefixes) + sample_token_ids(12) for _ in range(request_count - 3)]
    return [
        GenerationRequest(prompt, max_new_tokens, stop)
        for prompt in [*prompts, prompts[0], shared_prefix, shared_prefix[:1]]
    ]


def generate_reference_tokens(model, request):
    """Return the token ids that transformers' greedy `generate` gives for `request`."""
    input_ids = torch.tensor([request.prompt_token_ids], device=model.device)
    output_ids = model.generate(
        input_ids=input_ids,
        attention_mask=torch.ones_like(input_ids),
        max_new_tokens=request.max_new_tokens,
        do_sample=False,
    )
    return output_ids[
        0, 1 if model.config.is_encoder_decoder else len(request.prompt_token_ids) :
    ].tolist()
