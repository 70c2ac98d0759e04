"""Bias correction, and calibration on labelled examples."""

import json
from pathlib import Path

import pytest

from ubench_tasks import Reply, Target, run
from ubench_tasks.judges.bias import negate_sentence
from ubench_tasks.records.evidence import TargetCapabilities
from ubench_tasks.stats.calibrator import compute_sigmoid
from ubench_tasks.targets import TARGETS

FACTS = [f"Parcel {number} is late." for number in range(60)]
FACT_CASES = [{"question": fact, "answer": fact} for fact in FACTS]
BIASED_JUDGE = "biased:one"


class BiasedJudge(Target):
    """Ranks replies correctly, but says yes to all, and depends on the order of the two texts."""

    capabilities = TargetCapabilities(supports_logprobs=True)

    def __init__(self, name, options):
        self.name = f"biased:{name}"

    def generate(self, requests):
        for index, request in enumerate(requests):
            first_text, second_text = (
                line.partition(": ")[2] for line in request.question.split("\n")[:2]
            )
            if "roughly" in first_text + second_text:
                yes_logit = 7
            elif first_text == second_text or "arrive" in first_text + second_text:
                yes_logit = 9
            else:
                yes_logit = 3
            position_bias = 1 if first_text < second_text else 0
            yes_probability = compute_sigmoid(yes_logit + position_bias)
            yield index, Reply("yes", choice_probabilities=(yes_probability, 1 - yes_probability))


@pytest.fixture(autouse=True)
def write_fact_benchmark(monkeypatch, write_benchmark):
    """Register `BiasedJudge`, and write a benchmark whose answers equal its questions."""
    monkeypatch.setitem(TARGETS._loaded_plugins, "biased", BiasedJudge)
    write_benchmark(FACT_CASES, checks=["meaning"], gates={"meaning": 0.7})


def write_examples(examples):
    Path("pairs.jsonl").write_text("".join(json.dumps(example) + "\n" for example in examples))


def calibrate_biased_judge(run_cli, incorrect_prefix="roughly"):
    """Calibrate on facts that fail with `incorrect_prefix`, and return the command's JSON."""
    write_examples(
        {"question": "q", "answer": fact, "reply": reply_text, "pass": reply_text == fact}
        for fact in FACTS[:30]
        for reply_text in (fact, f"{incorrect_prefix} {fact}")
    )
    options = ["--pairs=pairs.jsonl", "--judge", BIASED_JUDGE, "--json"]
    return run_cli("calibrate", "mine", *options).json


def measure_mean_score(model):
    return run("mine", model, judge=BIASED_JUDGE)["mine"].metrics["meaning"].value


def answer_roughly(question):
    return f"roughly {question}"


def test_bias_is_removed_without_labels():
    assert measure_mean_score(str) == 1
    assert measure_mean_score(negate_sentence) == 0


def test_bias_is_removed_when_gate_implies_direction_of_grade(write_benchmark):
    checks = [{"meaning": {"measure": True}}]
    write_benchmark(FACT_CASES, checks=checks, gates={"meaning": {"min": 0.7}})
    assert measure_mean_score(str) > 0.7
    assert measure_mean_score(negate_sentence) < 0.5


@pytest.mark.slow
def test_calibrator_is_saved_with_benchmark_and_applied(run_cli):
    assert measure_mean_score(answer_roughly) == 1
    summary = calibrate_biased_judge(run_cli)
    assert summary["kappa_without_a_fit"] == 0
    assert summary["kappa"] == 1
    assert summary["fit"] == "threshold"
    assert Path(summary["file"]).name == "mine.calibration.json"
    assert measure_mean_score(answer_roughly) == 0
    assert run("mine", str, judge=BIASED_JUDGE).passed
    assert "another judge" in run("mine", str, judge="biased:two")["mine"].notes[-1]
    assert calibrate_biased_judge(run_cli, incorrect_prefix="not")["fit"] == "none"


@pytest.mark.slow
def test_stale_calibration_makes_gate_inconclusive(run_cli, write_benchmark):
    calibrate_biased_judge(run_cli)
    edited_check = {"meaning": {"glossary": {"late": "after its date"}}}
    write_benchmark(FACT_CASES, checks=[edited_check], gates={"meaning": 0.7})
    [gate] = run("mine", str, judge=BIASED_JUDGE)["mine"].gates
    assert gate.verdict == "inconclusive"
    assert "stale" in gate.detail


@pytest.mark.slow
def test_gate_decides_on_corrected_rate(run_cli, write_benchmark):
    calibrate_biased_judge(run_cli)
    calibration_path = Path("mine.calibration.json")
    document = json.loads(calibration_path.read_text())
    counts = {"true_passes": 29, "false_fails": 1, "false_passes": 9, "true_fails": 21}
    document["calibrations"][0]["counts"] = counts
    calibration_path.write_text(json.dumps(document))

    def evaluate_gate(correct_count, min_rate):
        def answer_question(question):
            return question if question in FACTS[:correct_count] else "No."

        write_benchmark(FACT_CASES, checks=["meaning"], gates={"meaning": min_rate})
        return run("mine", answer_question, judge=BIASED_JUDGE, quick=True)["mine"].gates[0]

    assert evaluate_gate(60, 0.7).verdict == "pass"
    assert evaluate_gate(60, "all").verdict == "pass"
    assert evaluate_gate(24, 0.7).verdict == "fail"
    assert evaluate_gate(43, 0.7).verdict == "inconclusive"  # The uncorrected rate would pass.
    assert "more labelled examples would decide the gate" in evaluate_gate(46, 0.53).detail


@pytest.mark.slow
def test_shared_calibration_corrects_rate_and_distrusts_useless_judge(write_benchmark, run_cli):
    labelled_replies = [("golden", True)] * 16 + [("gilded", True)] * 4 + [("lead", False)] * 20
    write_examples(
        {"question": "q", "answer": "golden", "reply": reply_text, "pass": should_pass}
        for reply_text, should_pass in labelled_replies
    )
    cases = [
        {"question": f"{'golden' if index < 4 else 'tin'} {index}", "answer": "golden"}
        for index in range(10)
    ]
    write_benchmark(cases, checks=["meaning"], gates={"meaning": 0.3})

    def calibrate_and_run(judge_function):
        options = [f"--judge=python:judges:{judge_function}", "--json"]
        summary = run_cli("calibrate", "--pairs=pairs.jsonl", *options).json
        run_json = run_cli("run", "mine", "--model=python:builtins:str", *options).json
        return summary, run_json["benchmarks"]["mine"]

    summary, result = calibrate_and_run("match_strictly")
    assert summary["kappa"] == 0.8
    assert summary["false_fail_rate"] == 0.2
    assert summary["swap_flip_rate"] == 0
    corrected_metric = result["corrected"]["meaning"]
    assert corrected_metric["value"] == pytest.approx(0.5)
    assert corrected_metric["low"] < corrected_metric["value"]

    summary, result = calibrate_and_run("say_yes")
    assert summary["beats_chance"] is False
    assert result["metrics"]["meaning"]["value"] == 1
    assert result["verdict"] == "inconclusive"


def test_calibrate_command_prints_rates_with_intervals(run_cli):
    write_examples(
        {"question": "q", "answer": "golden", "reply": reply_text, "pass": reply_text == "golden"}
        for reply_text in ["golden", "lead"] * 5
    )
    judge_option = "--judge=python:judges:match_strictly"
    output_lines = run_cli("calibrate", "mine", "--pairs=pairs.jsonl", judge_option).stdout
    assert "agreement            100.0% (72.2% to 100.0%)\n" in output_lines
    assert "swap flip rate       0.0%\n" in output_lines
    assert "mine.calibration.json; commit it.\n" in output_lines
