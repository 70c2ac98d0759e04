"""`LoraTrainer` trains on tool calls in a form that can be parsed back."""

from saved_models import CHAT_TEMPLATE, make_byte_tokenizer, save_model

from ubench_tasks import load, open_target
from ubench_tasks.records import Reply
from ubench_tasks.targets.local.tool_calls import extract_tool_calls
from ubench_tasks.tuning.lora.trainer import Hyperparameters, LoraTrainer, TrainingCase


def test_tokenize_cases_keeps_a_call_that_the_template_drops(write_benchmark, tmp_path):
    tool_call = {"name": "refund", "arguments": {"amount": 7}}
    cases = [{"question": "Refund 7.", "answer": {"tool_calls": [tool_call]}}]
    benchmark = load(write_benchmark(cases, checks=["tool_calls"], tools=[{"name": "refund"}]))
    chat_template = "{{ tools | tojson }}" + CHAT_TEMPLATE
    base_target = open_target(str(save_model(tmp_path / "model", template=chat_template)))
    trainer = LoraTrainer(base_target, Hyperparameters(rank=4, batch_size=1), case_count=1)

    [example] = trainer.tokenize_cases([TrainingCase(benchmark, benchmark.cases[0])])

    tokenizer = make_byte_tokenizer(chat_template)
    answer_ids = example.token_ids[example.answer_start :]
    reply = Reply(tokenizer.decode(answer_ids, skip_special_tokens=True))
    assert list(extract_tool_calls(reply, benchmark.tools, tokenizer).tool_calls) == [tool_call]
