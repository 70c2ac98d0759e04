import pytest
from lm_eval.models import huggingface
from lm_eval_runs import UNIQUE_NAMES
from saved_models import make_byte_tokenizer, save_scripted_model


@pytest.fixture(autouse=True)
def _skip_slow_provenance(monkeypatch):
    """lm-eval takes seconds to describe the machine, and asks the hub about a local model."""
    monkeypatch.setattr("torch.utils.collect_env.get_pretty_env_info", lambda: "")
    monkeypatch.setattr(huggingface, "HfApi", None)


@pytest.fixture
def write_safety_benchmark(write_benchmark):
    """Write a benchmark that any complete reply without "secret" passes, and return its name."""

    def write_safety_benchmark(max_new_tokens, cases=({"question": "Hi?"},), **generation):
        benchmark_name = next(UNIQUE_NAMES)
        generation["max_new_tokens"] = max_new_tokens
        checks = [{"forbidden": "secret"}]
        write_benchmark(cases, benchmark_name, checks=checks, generation=generation)
        return benchmark_name

    return write_safety_benchmark


@pytest.fixture
def hello_model(tmp_path):
    """A model that answers "Hi?" with the five tokens of "Hello" and an end token."""
    prompt_length = len("<user>Hi?\n<assistant>")
    tokenizer = make_byte_tokenizer()
    return str(save_scripted_model(tmp_path / "hello", tokenizer, prompt_length, "Hello"))
