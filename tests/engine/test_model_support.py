"""The engine names the reason why a model cannot take the packed path."""

from engine_runs import get_support
from peft import PromptTuningConfig, get_peft_model
from tiny_models import make_tiny_model


def test_model_support_rejects_prompt_tuning_adapter():
    adapter_config = PromptTuningConfig(num_virtual_tokens=3, task_type="CAUSAL_LM")
    model = get_peft_model(make_tiny_model(), adapter_config)
    assert "not a plain LoRA" in get_support(model).fallback_reason


def test_self_check_detects_token_mixing_outside_attention():
    model = make_tiny_model()
    model.model.layers[0].mlp.register_forward_hook(
        lambda _, __, mlp_output: mlp_output + mlp_output.cumsum(1) / 50
    )
    assert "mixes tokens outside standard attention" in get_support(model).fallback_reason
