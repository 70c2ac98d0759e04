"""One benchmark gives the same prompts and scores through lm-eval, Unitxt and `ubench run`."""

import json
from typing import NamedTuple

import pytest
import unitxt
from lm_eval import simple_evaluate
from lm_eval.api.model import LM
from lm_eval.loggers import EvaluationTracker
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from lm_eval_runs import UNIQUE_NAMES
from saved_models import CHAT_TEMPLATE, save_model

import ubench_tasks.unitxt
from ubench_tasks import load, run
from ubench_tasks.targets.prompting.prompts import (
    TRANSCRIPT_STOP,
    add_instructions,
    render_model_prompt,
    render_transcript,
)

CHECK_NAMES = ["label", "placeholders", "format"]
CORRECT_REPLY = '{"label": "refill", "body-part": "_B_"}'
SCORED_REPLIES = {
    "plain": (CORRECT_REPLY, [1, 1, 1]),
    "fenced": (f"```json\n{CORRECT_REPLY}\n```", [1, 1, 0]),
    "pretty": (json.dumps(json.loads(CORRECT_REPLY), indent=2), [1, 1, 1]),
    "prose": ('Sure!\n\n{"Label": "REFILL", "body_part": "_b_"} Anything else?', [1, 1, 0]),
    "reasoning": ('<think>{"label": "other"}</think>' + CORRECT_REPLY, [1, 1, 0]),
    "only reasoning": (f"<think>{CORRECT_REPLY}", [0, 0, 0]),
    "empty": ("", [0, 0, 0]),
    "cut off": (CORRECT_REPLY[:-1], [0, 0, 0]),
    r"odd {text} \N": ('{"label": "other", "body-part": "_B_"}', [0, 1, 1]),
}
"""By question, the reply and its scores for `CHECK_NAMES`."""


def answer_question(question):
    return SCORED_REPLIES[question][0] if question in SCORED_REPLIES else CORRECT_REPLY


class RecordingBackend(LM):
    """Answers with `answer_question`, and records each prompt and its generation settings."""

    tokenizer_name = "scripted"
    loglikelihood = loglikelihood_rolling = None

    def __init__(self):
        super().__init__()
        self.prompts = []
        self.settings = []

    def apply_chat_template(self, chat_history, add_generation_prompt=True):
        return json.dumps(chat_history)

    def generate_until(self, requests):
        self.prompts += [request.args[0] for request in requests]
        self.settings += [request.args[1] for request in requests]
        return [answer_question(request.doc["question"]) for request in requests]


class RecordedRun(NamedTuple):
    prompts: list
    settings: list
    samples: list
    metrics: dict


def evaluate_task(backend, task_name, **options):
    task_manager = TaskManager(include_path="tasks", include_defaults=False)
    return simple_evaluate(backend, tasks=[task_name], task_manager=task_manager, **options)


def run_lm_eval(benchmark_name, **options):
    backend = RecordingBackend()
    task_name = f"ubench_{benchmark_name}"
    lm_eval_output = evaluate_task(backend, task_name, **options)
    samples = lm_eval_output["samples"][task_name]
    metrics = lm_eval_output["results"][task_name]
    return RecordedRun(backend.prompts, backend.settings, samples, metrics)


def load_card_dataset(benchmark_name, **options):
    ubench_tasks.unitxt.register("cards")
    return unitxt.load_dataset(card=f"cards.ubench.{benchmark_name}", split="test", **options)


@pytest.fixture
def benchmark_name(write_benchmark, run_cli):
    """Export a benchmark with a case for each of `SCORED_REPLIES`, and return its name."""
    benchmark_name = next(UNIQUE_NAMES)
    train_rows = [{"question": f"train {i}", "answer": {"label": "other"}} for i in range(3)]
    write_benchmark([{"question": "plain", "answer": "leaked"}, *train_rows], name="spare").unlink()
    write_benchmark(
        [{"question": text, "answer": json.loads(CORRECT_REPLY)} for text in SCORED_REPLIES],
        name=benchmark_name,
        system='Reply as {"label": ...}, never absent.',
        examples=[{"question": "Hello?", "answer": {"label": "other", "body-part": ""}}],
        data={"test": f"{benchmark_name}.jsonl", "train": "spare.jsonl"},
        generation={"max_new_tokens": 20},
        checks=[*CHECK_NAMES, {"recall": "absent"}],
    )
    assert run_cli("export").exit_code == 0
    return benchmark_name


def test_front_ends_agree_on_prompts_scores_and_intervals(benchmark_name):
    sent_prompts = []

    def record_and_answer(question, messages):
        sent_prompts.append(messages)
        return SCORED_REPLIES[question][0]

    result = run(benchmark_name, record_and_answer)[benchmark_name]
    lm_eval_run = run_lm_eval(benchmark_name, apply_chat_template=True)
    dataset = load_card_dataset(benchmark_name, format="formats.ubench.chat")
    unitxt_results = unitxt.evaluate([reply for reply, _ in SCORED_REPLIES.values()], dataset)

    assert [json.loads(prompt) for prompt in lm_eval_run.prompts] == sent_prompts
    assert [row["source"] for row in dataset] == sent_prompts
    extracted_labels = [attempt.extracted.get("label") for attempt in result.attempts]
    assert any(extracted_labels)
    assert [
        row.get("label_extracted") for row in unitxt_results.instance_scores
    ] == extracted_labels
    global_scores = unitxt_results.global_scores
    for check_index, check_name in enumerate(CHECK_NAMES):
        expected_scores = [scores[check_index] for _, scores in SCORED_REPLIES.values()]
        assert [attempt.scores[check_name].value for attempt in result.attempts] == expected_scores
        assert [sample[check_name] for sample in lm_eval_run.samples] == expected_scores
        assert [row[check_name] for row in unitxt_results.instance_scores] == expected_scores
        metric = result.metrics[check_name]
        lm_eval_value = pytest.approx(lm_eval_run.metrics[f"{check_name},none"])
        assert metric.value == lm_eval_value
        assert global_scores[check_name] == lm_eval_value
        assert global_scores[f"{check_name}_ci_low"] == metric.low
        assert global_scores[f"{check_name}_ci_high"] == metric.high
        assert lm_eval_run.metrics[f"{check_name}_stderr,none"] > 0


def test_prompt_without_a_chat_template_is_a_transcript(benchmark_name):
    lm_eval_run = run_lm_eval(benchmark_name)
    assert lm_eval_run.prompts == [row["source"] for row in load_card_dataset(benchmark_name)]
    assert lm_eval_run.prompts[-1].endswith("User: odd {text} \\N\nAssistant:")
    assert all(settings["until"] == [TRANSCRIPT_STOP] for settings in lm_eval_run.settings)


def test_lm_eval_options_override_prompt_and_generation(benchmark_name):
    lm_eval_run = run_lm_eval(
        benchmark_name,
        apply_chat_template=True,
        num_fewshot=3,
        system_instruction="Be brief.",
        gen_kwargs="max_gen_toks=7",
        limit=2,
    )
    assert len(lm_eval_run.prompts) == 2
    system_prompt, *turns = (message["content"] for message in json.loads(lm_eval_run.prompts[0]))
    assert system_prompt == 'Be brief.\n\nReply as {"label": ...}, never absent.'
    assert turns[::2] == ["Hello?", "train 0", "train 1", "plain"]
    assert lm_eval_run.settings[0]["max_gen_toks"] == 7
    assert lm_eval_run.settings[0]["until"] == []

    zero_shot_run = run_lm_eval(benchmark_name, apply_chat_template=True, num_fewshot=0)
    assert len(json.loads(zero_shot_run.prompts[0])) == 2

    with pytest.raises(SystemExit, match="only 4 examples"):
        run_lm_eval(benchmark_name, num_fewshot=5)


def test_task_reflects_an_edit_without_another_export(benchmark_name, project):
    run_lm_eval(benchmark_name)
    definition_path = project / f"{benchmark_name}.ubench.yaml"
    cases_path = project / f"{benchmark_name}.jsonl"
    definition_path.write_text(definition_path.read_text().replace("Reply as", "Answer as"))
    cases_path.write_text(cases_path.read_text().splitlines()[0])
    [prompt] = run_lm_eval(benchmark_name).prompts
    assert prompt.startswith("Answer as")

    cases_path.write_text("{")
    with pytest.raises(SystemExit, match=r"jsonl:1: not a JSON object"):
        run_lm_eval(benchmark_name)


def test_front_ends_agree_on_repeats_variants_and_case_checks(write_benchmark, run_cli):
    benchmark_name = next(UNIQUE_NAMES)
    cases = [
        {"question": question, "answer": "refill", "checks": {"contains": "{"}}
        for question in SCORED_REPLIES
    ]
    cases.append({"question": "x", "answer": "y", "block": True})
    checks = ["consistency", "letter_case", "levenshtein", "leaks", "json"]
    write_benchmark(cases, benchmark_name, checks=checks, repeats=2)
    run_cli("export")

    result = run(benchmark_name, answer_question)[benchmark_name]
    lm_eval_metrics = run_lm_eval(benchmark_name).metrics
    dataset = load_card_dataset(benchmark_name)
    predictions = [answer_question(json.loads(row["task_data"])["question"]) for row in dataset]
    unitxt_scores = unitxt.evaluate(predictions, dataset).global_scores

    assert len(result.metrics) == 6
    for check_name, metric in result.metrics.items():
        lm_eval_value = pytest.approx(lm_eval_metrics[f"{check_name},none"])
        assert metric.value == lm_eval_value
        assert unitxt_scores[check_name] == lm_eval_value


def test_front_ends_agree_on_a_judged_check(write_benchmark, run_cli, project, monkeypatch):
    benchmark_name = next(UNIQUE_NAMES)
    cases = [{"question": question, "answer": "x"} for question in SCORED_REPLIES]
    write_benchmark(cases, benchmark_name, checks=["meaning"])
    (project / "judges.py").write_text("def is_fenced(prompt): return '```' in prompt")
    run_cli("export")
    with pytest.raises(SystemExit, match="needs a judge"):
        run_lm_eval(benchmark_name)

    monkeypatch.setenv("UBENCH_JUDGE", "python:judges:is_fenced")
    expected_score = 1 / len(SCORED_REPLIES)
    result = run(benchmark_name, answer_question)[benchmark_name]
    assert result.metrics["meaning"].value == expected_score
    assert run_lm_eval(benchmark_name).metrics["meaning,none"] == expected_score
    predictions = list(map(answer_question, SCORED_REPLIES))
    unitxt_results = unitxt.evaluate(predictions, load_card_dataset(benchmark_name))
    assert unitxt_results.global_scores["meaning"] == expected_score


@pytest.mark.slow
def test_imported_run_is_comparable_with_ubench_run(benchmark_name, run_cli, project):
    task_name = f"ubench_{benchmark_name}"
    tracker = EvaluationTracker(output_path="out")
    lm_eval_output = evaluate_task(
        RecordingBackend(), task_name, evaluation_tracker=tracker, apply_chat_template=True
    )
    samples = lm_eval_output.pop("samples")
    lm_eval_output["config"]["model_args"] = "pretrained=x,api_key=hunter22"
    tracker.save_results_aggregated(lm_eval_output, samples)
    assert "--log_samples" in run_cli("import-runs", "out").stderr

    tracker.save_results_samples(task_name, samples[task_name])
    samples_path = next(project.glob("out/**/samples*"))
    assert run_cli("import-runs", samples_path).stdout.startswith("Imported")
    assert "imported before" in run_cli("import-runs", "out").stdout
    assert "hunter22" not in run_cli("show", "--json").stdout

    run(benchmark_name, answer_question)
    differences = run_cli("compare", "--json").json["differences"]
    assert [difference["cases"] for difference in differences] == [9] * 3
    assert [difference["worse"] for difference in differences] == [[]] * 3
    assert [difference["better"] for difference in differences] == [[]] * 3
    leaderboard = run_cli("leaderboard", "--json").json["benchmarks"][benchmark_name]
    assert len(leaderboard["standings"]) == 2

    card_path = next(project.glob("cards/**/*.json"))
    assert "invalid lm-eval results file" in run_cli("import-runs", card_path).stderr


LOOK_TOOL = {
    "name": "look",
    "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}},
}
CASES_WITH_INPUTS = [
    {
        "question": "One?",
        "plan": "gold",
        "context": ["A.", "B."],
        "history": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}],
        "answer": {"tool_calls": [{"name": "look"}]},
    },
    {
        "question": "Two?",
        "plan": "free",
        "system": "Own.",
        "tools": [LOOK_TOOL | {"name": "find"}],
        "answer": {"tool_calls": [{"name": "find"}]},
    },
]


@pytest.fixture
def tool_benchmark(write_benchmark, run_cli):
    """Export and return a benchmark whose cases have their own context, history and tools."""
    write_benchmark(
        CASES_WITH_INPUTS,
        name="case_inputs",
        checks=["tool_calls"],
        tools=[LOOK_TOOL],
        generation={"max_new_tokens": 64},
        system="Default.",
        prompt="{{ plan }}: {{ question }}",
        examples=[{"question": "So?", "plan": "x", "answer": {"tool_calls": [{"name": "look"}]}}],
    )
    run_cli("export")
    return load("case_inputs")


def test_lm_eval_sends_case_inputs_and_parses_calls(tool_benchmark, tmp_path):
    model_path = save_model(tmp_path / "model", template="{{ tools | tojson }}" + CHAT_TEMPLATE)
    backend = HFLM(str(model_path), device="cpu")
    reply_text = '<tool_call>{"name": "look"}</tool_call>'
    backend.generate_until = lambda requests: [reply_text] * len(requests)

    lm_eval_output = evaluate_task(backend, "ubench_case_inputs", apply_chat_template=True)

    samples = lm_eval_output["samples"]["ubench_case_inputs"]
    requests = [tool_benchmark.build_request(case) for case in tool_benchmark.cases]
    expected_prompts = [render_model_prompt(request, backend.tokenizer) for request in requests]
    assert [sample["arguments"][0][0] for sample in samples] == expected_prompts
    assert [sample["tool_calls"] for sample in samples] == [1, 0]


def test_unitxt_sends_case_inputs_and_parses_calls(tool_benchmark):
    dataset = load_card_dataset("case_inputs")
    requests = [tool_benchmark.build_request(case) for case in tool_benchmark.cases]
    expected_prompts = [render_transcript(add_instructions(request)) for request in requests]
    assert list(dataset["source"]) == expected_prompts
    unitxt_results = unitxt.evaluate(['{"name": "look", "arguments": {}}'] * 2, dataset)
    assert [row["tool_calls"] for row in unitxt_results.instance_scores] == [1, 0]
