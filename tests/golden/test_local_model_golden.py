"""Pins the identity and the `setup.model` record that a run stores for a local model."""

import hashlib
import json
import sqlite3
from contextlib import closing

import pytest

from ubench_tasks import open_target
from ubench_tasks.cli import main

pytestmark = pytest.mark.slow

CHAT_TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
MODEL_FILE_NAMES = [
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
]
BENCHMARK = """
name: mine
data: {test: mine.jsonl}
checks: [equals]
generation: {max_new_tokens: 3}
"""


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    """Save a random Llama model with a byte-level tokenizer."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

    directory = tmp_path_factory.mktemp("model")
    vocabulary = ["</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    token_ids = {token: token_id for token_id, token in enumerate(vocabulary)}
    backend = Tokenizer(models.BPE(token_ids, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="</s>", chat_template=CHAT_TEMPLATE
    ).save_pretrained(directory)
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        "llama",
        vocab_size=len(vocabulary),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        eos_token_id=0,
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    return directory


def test_identity_has_pinned_settings(model_directory):
    settings = open_target(str(model_directory)).identity().settings
    assert list(settings) == ["torch", "transformers", "peft", "tokenizers", "dtype", "device"]
    assert settings["dtype"] == "float32"
    assert settings["device"] == "auto"


def test_identity_has_pinned_reasoning_setting(model_directory):
    target = open_target(str(model_directory), reasoning="low", reasoning_tokens=64)
    assert target.identity().settings["reasoning"] == "ReasoningOptions(effort='low', tokens=64)"


def test_identity_names_files_by_role(model_directory):
    roles = open_target(str(model_directory)).identity().files
    model_roles = sorted(role for role in roles if not role.startswith("code/"))
    assert model_roles == [f"model/{file_name}" for file_name in MODEL_FILE_NAMES]
    assert "code/engine/attention.py" in roles


def test_run_stores_pinned_model_record(model_directory, project, capsys):
    (project / "mine.ubench.yaml").write_text(BENCHMARK)
    (project / "mine.jsonl").write_text('{"question": "q", "answer": "a"}\n')
    main(["run", "mine", f"--model={model_directory}", "--device=cpu", "--json"])
    model_record = json.loads(capsys.readouterr().out)["benchmarks"]["mine"]["setup"]["model"]

    assert list(model_record) == ["name", "version", "settings", "place", "files", "key"]
    assert model_record["name"] == str(model_directory)
    assert model_record["settings"] == {}
    assert model_record["place"] == ""
    assert model_record["files"] == {
        f"model/{file_name}": hashlib.sha256((model_directory / file_name).read_bytes()).hexdigest()
        for file_name in MODEL_FILE_NAMES
    }

    with closing(sqlite3.connect(project / ".ubench/replies.sqlite")) as database:
        cached_rows = [json.loads(row) for (row,) in database.execute("SELECT reply FROM replies")]
    assert '["packed", "", Infinity, ' in str(cached_rows)
