"""`UbenchCallback` never validates on a case that the trainer trains on."""

import pytest
from datasets import Dataset
from saved_models import make_byte_tokenizer
from transformers import AutoModelForCausalLM
from trl import SFTConfig, SFTTrainer
from tuning_cases import make_case_rows

from ubench_tasks import UbenchCallback, UbenchError, load
from ubench_tasks.records.chat import to_openai_messages
from ubench_tasks.tuning.overlap import OverlapDetector
from ubench_tasks.tuning.splits import load_splits, split_benchmarks


@pytest.fixture
def train_with_callback(write_trainable_benchmark, model_directory):
    """Return a function that trains on the questions of a dataset, and returns the callback."""
    write_trainable_benchmark()

    def train_with_callback(case_dataset, *, is_streamed=False, max_steps=1):
        text_rows = [{"text": f"Q: {row['question']}\nA: a"} for row in case_dataset]
        text_dataset = Dataset.from_list(text_rows)
        cpu_options = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
        trainer = SFTTrainer(
            AutoModelForCausalLM.from_pretrained(model_directory),
            SFTConfig("out", max_steps=max_steps, disable_tqdm=True, **cpu_options),
            train_dataset=text_dataset.to_iterable_dataset() if is_streamed else text_dataset,
            processing_class=make_byte_tokenizer(),
        )
        callback = UbenchCallback("mine", every=None, keep_best=True)
        trainer.add_callback(callback)
        trainer.train()
        return callback

    return train_with_callback


@pytest.mark.parametrize("is_streamed", [False, True])
def test_callback_rejects_training_on_all_training_cases(train_with_callback, is_streamed):
    with pytest.raises(UbenchError, match=r"train\.jsonl:\d+: .* contains the validation case"):
        train_with_callback(load("mine").dataset("train"), is_streamed=is_streamed, max_steps=5)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_callback_validates_on_the_validation_split(train_with_callback, is_streamed):
    datasets = load_splits("mine")
    [result] = train_with_callback(datasets["train"], is_streamed=is_streamed).runs[1].results
    assert [attempt.case.id for attempt in result.attempts] == list(datasets["validation"]["id"])


TRAINING_SETS = {
    "prefixes": [{"question": " ".join(["go"] * count), "answer": "a"} for count in range(1, 9)]
    + [{"question": f"{number}", "answer": "b"} for number in range(40)],
    "one question in many contexts": [
        {"question": "Is it so?", "context": row["question"], "answer": "a"}
        for row in make_case_rows(40, seed=1)
    ],
}


@pytest.mark.parametrize("is_tokenized", [False, True])
@pytest.mark.parametrize("training_set", TRAINING_SETS)
def test_detector_flags_exactly_the_validation_cases(
    write_trainable_benchmark, training_set, is_tokenized
):
    system_prompt = "Rate it: 1, 2, 3, 4, 5, 6, 7, 8 or 9."
    write_trainable_benchmark(TRAINING_SETS[training_set], system=system_prompt)
    benchmark = load("mine")
    tokenizer = make_byte_tokenizer()
    [split] = split_benchmarks([benchmark], [], seed=0)
    detector = OverlapDetector([split], tokenizer)

    def build_row(case):
        messages = to_openai_messages(benchmark.build_messages(case))
        return tokenizer.apply_chat_template(messages) if is_tokenized else {"messages": messages}

    detector.verify_rows(map(build_row, split.training_cases))
    for case in split.validation.cases:
        with pytest.raises(UbenchError, match=case.id):
            detector.verify_rows([build_row(case)])
