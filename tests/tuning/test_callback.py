"""`UbenchCallback` evaluates, stops and selects during training, and does not disturb it."""

import random

import pytest
import torch
from datasets import load_dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer

from ubench_tasks import UbenchCallback, load, run
from ubench_tasks.errors import UbenchError
from ubench_tasks.targets.local.engine_target import EngineTarget

pytestmark = pytest.mark.slow

DEFAULT_TRAINING_OPTIONS = {
    "max_steps": 6,
    "learning_rate": 0.01,
    "use_cpu": True,
    "bf16": False,
    "report_to": "none",
    "disable_tqdm": True,
    "save_strategy": "no",
}


@pytest.fixture
def make_trainer(write_trainable_benchmark, run_cli, model_directory):
    """Return a factory of TRL trainers on an exported benchmark. Dropout makes them use the RNG."""
    write_trainable_benchmark()
    assert run_cli("export", "mine", "--chat", "--out=chats").exit_code == 0
    chat_datasets = load_dataset("chats/mine")

    def make_trainer(uses_lora=True, **training_options):
        torch.manual_seed(0)
        return SFTTrainer(
            AutoModelForCausalLM.from_pretrained(model_directory, attention_dropout=0.2),
            SFTConfig("out", **DEFAULT_TRAINING_OPTIONS | training_options),
            train_dataset=chat_datasets["train"],
            eval_dataset=chat_datasets["validation"],
            processing_class=AutoTokenizer.from_pretrained(model_directory),
            peft_config=LoraConfig(lora_dropout=0.2, task_type="CAUSAL_LM") if uses_lora else None,
        )

    return make_trainer


def judge_randomly(_):
    return "no" if random.random() + torch.rand(1).item() > 1 else "yes"


def list_reply_texts(finished_run):
    return [attempt.reply.text for attempt in finished_run["mine"].attempts]


@pytest.mark.parametrize("uses_lora", [True, False])
def test_callback_leaves_weights_and_random_state_unchanged(
    make_trainer, write_benchmark, run_cli, uses_lora
):
    judged_checks = [{"criterion": "It is kind."}]
    write_benchmark(name="judged", checks=judged_checks, generation={"max_new_tokens": 3})
    reference_trainer = make_trainer(uses_lora, logging_steps=2)
    reference_trainer.train()
    expected_python_draw = random.random()
    expected_torch_draw = torch.rand(1)

    trainer = make_trainer(uses_lora, logging_steps=2)
    callback = UbenchCallback(["mine", "judged"], trainer=trainer, every=2, judge=judge_randomly)
    trainer.add_callback(callback)
    trainer.train()

    assert random.random() == expected_python_draw
    assert torch.rand(1) == expected_torch_draw
    expected_weights = reference_trainer.model.state_dict()
    torch.testing.assert_close(trainer.model.state_dict(), expected_weights, rtol=0, atol=0)
    for metric_name in ("eval_ubench_mine_label", "loss"):
        log_entries = [entry for entry in trainer.state.log_history if metric_name in entry]
        assert [entry["step"] for entry in log_entries] == [2, 4, 6]
    assert run_cli("runs", "--json").json[0]["model"] == "out/checkpoint-6"


def test_stop_when_passing_uses_the_validation_cases(make_trainer, write_trainable_benchmark):
    write_trainable_benchmark(checks=["label", "latency"], gates={"latency": {"max": 600}})
    trainer = make_trainer()
    callback = UbenchCallback("mine", every=2, stop_when_passing=True)
    trainer.add_callback(callback)
    trainer.train()

    assert trainer.state.global_step == 2
    attempts = callback.runs[2]["mine.validation"].attempts
    asked_questions = {attempt.case.question for attempt in attempts}
    validation_rows = load_dataset("chats/mine")["validation"]
    assert asked_questions == {row["prompt"][-1]["content"] for row in validation_rows}
    assert asked_questions.isdisjoint(case.question for case in load("mine").cases)


def test_keep_best_restores_the_weights_of_the_best_step(make_trainer):
    trainer = make_trainer()
    callback = UbenchCallback("mine", every=1, patience=2, keep_best=True, split="test")
    trainer.add_callback(callback)
    trainer.train()

    assert trainer.state.global_step == callback.best_step + 2
    final_target = EngineTarget(trainer.model, trainer.processing_class, "kept")
    final_texts = list_reply_texts(run("mine", final_target))
    assert list_reply_texts(callback.runs[callback.best_step]) == final_texts
    assert list_reply_texts(callback.runs[trainer.state.global_step]) != final_texts


def test_metric_for_best_model_selects_the_best_step(make_trainer):
    trainer = make_trainer(
        eval_strategy="steps",
        save_strategy="steps",
        eval_steps=3,
        save_steps=3,
        load_best_model_at_end=True,
        metric_for_best_model="ubench_score",
    )
    callback = UbenchCallback("mine", every=None)
    trainer.add_callback(callback)
    trainer.train()
    assert trainer.state.best_model_checkpoint.endswith(f"checkpoint-{callback.best_step}")


def test_callback_logs_metrics_under_autocast(make_trainer):
    trainer = make_trainer(bf16=True, max_steps=2)
    trainer.add_callback(UbenchCallback("mine", trainer=trainer, every=2))
    trainer.train()
    assert trainer.accelerator.mixed_precision == "bf16"
    assert any("eval_ubench_mine_label" in entry for entry in trainer.state.log_history)


def test_callback_rejects_a_model_option(write_trainable_benchmark):
    write_trainable_benchmark()
    with pytest.raises(UbenchError, match="takes no `model`"):
        UbenchCallback("mine", model="python:app:answer")


def test_callback_rejects_an_interval_of_zero_steps():
    with pytest.raises(UbenchError, match="`every` must be at least 1 step, got 0"):
        UbenchCallback("mine", every=0)
