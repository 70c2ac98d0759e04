"""Small random models with a real tokenizer, saved as users save theirs.

torch and transformers are imported on use, so that collecting a test module stays quick.
"""

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT_TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


def make_byte_tokenizer(template=CHAT_TEMPLATE):
    """Return a tokenizer with one token per byte and the chat `template`."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    vocabulary = ["</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend_tokenizer = Tokenizer(
        models.BPE({token: token_id for token_id, token in enumerate(vocabulary)}, [])
    )
    backend_tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend_tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(
        tokenizer_object=backend_tokenizer, eos_token="</s>", chat_template=template
    )


def save_model(directory, seed=0, template=CHAT_TEMPLATE, context_length=4096):
    """Save a tiny Llama with random weights from `seed`, and return `directory`."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(seed)
    dimensions = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    config = AutoConfig.for_model(
        "llama",
        vocab_size=257,
        num_attention_heads=2,
        eos_token_id=0,
        initializer_range=0.3,
        max_position_embeddings=context_length,
        **dimensions,
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    make_byte_tokenizer(template).save_pretrained(directory)
    return directory


def save_adapter(model_directory, directory, seed=0):
    """Save a random LoRA adapter for the model in `model_directory`, and return `directory`."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    base_model = AutoModelForCausalLM.from_pretrained(str(model_directory))
    torch.manual_seed(seed)
    lora_config = LoraConfig(target_modules="all-linear", init_lora_weights=False, lora_alpha=64)
    get_peft_model(base_model, lora_config).save_pretrained(directory)
    return directory


def save_scripted_model(directory, tokenizer, start_position, reply_text):
    """Save a model that generates `reply_text` from `start_position` on, whatever its prompt."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    token_ids = tokenizer.encode(reply_text, add_special_tokens=False)
    dimensions = {
        "n_embd": 64,
        "n_layer": 1,
        "n_head": 2,
        "n_positions": start_position + len(token_ids) + 80,
    }
    special_token_ids = {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": None}
    config = AutoConfig.for_model(
        "gpt2",
        vocab_size=len(tokenizer),
        tie_word_embeddings=False,
        **dimensions,
        **special_token_ids,
    )
    model = AutoModelForCausalLM.from_config(config).requires_grad_(False)
    transformer, token_embeddings = model.transformer, torch.randn(len(tokenizer), 64).sign()
    for weight in (
        transformer.wte.weight,
        transformer.h[0].attn.c_proj.weight,
        transformer.h[0].mlp.c_proj.weight,
    ):
        weight.zero_()
    model.lm_head.weight.copy_(token_embeddings)
    transformer.wpe.weight[:] = token_embeddings[tokenizer.eos_token_id]
    transformer.wpe.weight[start_position - 1 : start_position - 1 + len(token_ids)] = (
        token_embeddings[token_ids]
    )
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory
