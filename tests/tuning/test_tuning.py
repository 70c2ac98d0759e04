"""`ubench tune`, from the command line to the adapter and the report."""

import json
import os

import pytest
from saved_models import REAL_MODEL
from tuning_cases import make_case_rows

from ubench_tasks import load, open_target
from ubench_tasks.checks import CHECKS, Check
from ubench_tasks.records import Score
from ubench_tasks.tuning import evaluation
from ubench_tasks.tuning.lora.trainer import LoraTrainer
from ubench_tasks.tuning.splits import split_benchmarks

# For a benchmark with the check `label`, the baseline classifier loads a sentence encoder.
pytestmark = pytest.mark.model

SHORT_JOB_OPTIONS = ["--rounds=2", "--no-curve", "--json"]
ALWAYS_PASSING_GATE = {"checks": ["label", "latency"], "gates": {"latency": {"max": 600}}}


@pytest.fixture
def run_tune(run_cli, model_directory):
    """Return a function that tunes a small random model on the benchmark `mine`."""
    return lambda *options: run_cli("tune", "mine", "--model", model_directory, *options)


@pytest.mark.parametrize(
    ("wrong_count", "gates", "expected_broken"),
    [
        (0, {"label": "all"}, []),
        (1, {"label": "all"}, ["other: label >= 1"]),
        (1, {"label": 0.5}, []),
        (20, {}, ["other: label"]),
    ],
)
def test_tune_fails_if_adapter_breaks_another_benchmark(
    write_trainable_benchmark,
    write_benchmark,
    run_tune,
    monkeypatch,
    wrong_count,
    gates,
    expected_broken,
):
    case_rows = make_case_rows(30, seed=3)
    correct_answers = {row["question"]: row["answer"] for row in case_rows}
    wrong_answers = dict.fromkeys(list(correct_answers)[:wrong_count], "c")
    original_run_benchmarks = evaluation.run_benchmarks

    def run_with_scripted_answers(benchmarks, run_config, target_pool):
        if benchmarks[0].name == "other":
            has_adapter = bool(run_config.model.files.adapter_directory)
            answers = correct_answers | wrong_answers if has_adapter else correct_answers
            run_config = run_config.with_model(open_target(lambda question: answers[question]))
        return original_run_benchmarks(benchmarks, run_config, target_pool)

    monkeypatch.setattr(evaluation, "run_benchmarks", run_with_scripted_answers)
    write_trainable_benchmark(**ALWAYS_PASSING_GATE)
    write_benchmark(case_rows, name="other", gates=gates)

    tune_result = run_tune(*SHORT_JOB_OPTIONS)

    assert tune_result.json["benchmarks"]["mine"]["verdict"] == "pass"
    assert tune_result.json["broken"] == expected_broken
    assert tune_result.exit_code == (1 if expected_broken else 0)
    assert tune_result.json["verdict"] == ("fail" if expected_broken else "pass")


def test_tune_resumed_after_interruption_gives_same_adapter(
    write_trainable_benchmark, run_tune, project, monkeypatch
):
    trained_questions = set()
    original_train_epoch = LoraTrainer.train_epoch

    def interrupt_second_round(self, training_cases, round_number, **options):
        trained_questions.update(item.case.question for item in training_cases)
        if round_number == 2:
            raise KeyboardInterrupt
        return original_train_epoch(self, training_cases, round_number, **options)

    def read_weights(output_directory):
        return (project / output_directory / "round-2/adapter_model.safetensors").read_bytes()

    def list_losses(cli_result):
        return [round_json["loss"] for round_json in cli_result.json["rounds"]]

    write_trainable_benchmark()
    reference_result = run_tune(*SHORT_JOB_OPTIONS, "--out=reference")
    with monkeypatch.context() as patch:
        patch.setattr(LoraTrainer, "train_epoch", interrupt_second_round)
        assert run_tune(*SHORT_JOB_OPTIONS, "--out=resumed").exit_code == 130
    resumed_result = run_tune(*SHORT_JOB_OPTIONS, "--out=resumed")

    assert "Round 1" not in resumed_result.stderr
    assert list_losses(resumed_result) == list_losses(reference_result)
    assert read_weights("resumed") == read_weights("reference")
    assert len(trained_questions) == 32

    assert "--overwrite" in run_tune(*SHORT_JOB_OPTIONS, "--out=reference", "--seed=1").stderr
    run_tune(*SHORT_JOB_OPTIONS, "--out=resumed", "--seed=1", "--overwrite")
    assert read_weights("resumed") != read_weights("reference")

    rejected_result = run_tune(*SHORT_JOB_OPTIONS, "--out=.", "--overwrite")
    assert "--out must be an empty directory" in rejected_result.stderr


def test_tune_without_progress_stops_and_reports(
    write_trainable_benchmark, write_benchmark, run_tune, run_cli
):
    write_trainable_benchmark()
    write_benchmark(name="other", generation={"max_new_tokens": 2})

    tune_result = run_tune("--learning-rate=0", "--json")

    report = tune_result.json
    assert tune_result.exit_code == 1
    assert report["stopped"] == "3 rounds brought no progress"
    assert [point["cases"] for point in report["learning_curve"]] == [0, 8, 16, 32]
    assert list(report["benchmarks"]) == ["mine"]
    assert list(report["before"]["benchmarks"]) == ["mine"]
    assert report["others"]["differences"][0]["benchmark"] == "other"
    leaderboards = run_cli("leaderboard", "--json").json["benchmarks"]
    assert len(leaderboards["mine"]["standings"]) == 2
    assert len(leaderboards["mine.validation"]["standings"]) == 5


def test_tune_stops_at_the_time_budget(write_trainable_benchmark, write_benchmark, run_tune):
    write_trainable_benchmark()
    write_benchmark(name="other", generation={"max_new_tokens": 2})
    assert "time budget" in run_tune("--minutes=0", "--no-curve", "--others").stdout


def test_tune_stops_when_the_gates_pass(write_trainable_benchmark, run_tune):
    write_trainable_benchmark(**ALWAYS_PASSING_GATE)
    assert "the gates pass" in run_tune(*SHORT_JOB_OPTIONS).json["stopped"]


class EnvironmentCheck(Check):
    """Simulates a judge or a check whose behaviour is not covered by the job hash."""

    def needs_complete_reply(self, context):
        return False

    def score(self, context):
        return Score(not os.environ.get("REJECT_ALL"))


def test_tune_revalidates_a_stored_pass(write_trainable_benchmark, run_tune, monkeypatch):
    monkeypatch.setitem(CHECKS, "approved", EnvironmentCheck)
    write_trainable_benchmark(checks=["approved"])
    tune_options = ["--rounds=1", "--no-curve", "--json"]
    assert run_tune(*tune_options).json["stopped"] == "the gates pass on the validation cases"

    monkeypatch.setenv("REJECT_ALL", "1")
    resumed_result = run_tune(*tune_options)
    assert resumed_result.json["stopped"] == "the last round is done"
    assert resumed_result.exit_code == 1


def test_teacher_adds_cases_without_seeing_held_out_cases(
    write_trainable_benchmark, run_tune, project
):
    (project / "teacher.py").write_text(
        "import random\n"
        "def write(question, messages):\n"
        "    print(messages, file=open('prompts.txt', 'a'))\n"
        "    return ' '.join(str(random.random()) for _ in range(2))"
    )
    train_rows, test_rows = (
        [row | {"answer": {"label": row["answer"]}} for row in make_case_rows(count, seed=count)]
        for count in (40, 10)
    )
    write_trainable_benchmark(train_rows, test_rows)

    teacher_options = ["--teacher=python:teacher:write", "--teacher-cases=6"]
    report = run_tune(*SHORT_JOB_OPTIONS, *teacher_options).json

    assert [round_json["cases"] for round_json in report["rounds"]] == [0, 32, 38]
    [split] = split_benchmarks([load("mine")], [], seed=0)
    teacher_prompts = (project / "prompts.txt").read_text()
    assert any(cluster[0].question in teacher_prompts for cluster in split.training_clusters)
    held_out_cases = (*split.validation.cases, *split.benchmark.cases)
    assert not any(case.question in teacher_prompts for case in held_out_cases)


def load_refill_rows(split_name, row_count):
    cases = load("refill").load_split(split_name)[:row_count]
    return [{"question": case.question, "answer": case.answer} for case in cases]


def test_tune_improves_real_model_with_portable_adapter(
    write_trainable_benchmark, run_cli, project
):
    from lm_eval import simple_evaluate
    from lm_eval.tasks import TaskManager
    from peft import AutoPeftModelForCausalLM

    write_trainable_benchmark(
        load_refill_rows("train", 80),
        load_refill_rows("test", 16),
        checks=["label", "format"],
        system="Route it, as JSON.",
        generation={"max_new_tokens": 28},
    )

    tune_options = [*SHORT_JOB_OPTIONS, "--batch-size=4"]
    report = run_cli("tune", "mine", "--model", REAL_MODEL, *tune_options).json

    metrics_before = report["before"]["benchmarks"]["mine"]["metrics"]
    metrics_after = report["benchmarks"]["mine"]["metrics"]
    assert metrics_after["format"]["value"] >= metrics_before["format"]["value"] + 0.75
    assert metrics_after["label"]["value"] >= metrics_before["label"]["value"] + 0.25

    adapter_config = json.loads((project / report["adapter"] / "adapter_config.json").read_text())
    assert adapter_config["base_model_name_or_path"] == REAL_MODEL
    peft_model = AutoPeftModelForCausalLM.from_pretrained(report["adapter"])
    lora_weights = [weight for name, weight in peft_model.named_parameters() if "lora_B" in name]
    assert any(weight.abs().sum() > 0 for weight in lora_weights)

    run_cli("export")
    lm_eval_output = simple_evaluate(
        "hf",
        f"pretrained={REAL_MODEL},peft={report['adapter']},dtype=float32",
        ["ubench_mine"],
        task_manager=TaskManager(include_path="tasks", include_defaults=False),
        apply_chat_template=True,
        device="cpu",
        batch_size=16,
    )
    assert lm_eval_output["results"]["ubench_mine"]["label,none"] == metrics_after["label"]["value"]
