"""A card's artifacts can be replaced, and never score a missing or unproven prediction as good."""

from math import isnan

import pytest
import unitxt
from lm_eval_runs import UNIQUE_NAMES
from unitxt.api import create_dataset
from unitxt.formats import SystemFormat
from unitxt.templates import InputOutputTemplate

import ubench_tasks.unitxt
from ubench_tasks import UbenchError, load

REFILL_CARD = {"card": "cards.ubench.refill", "split": "test"}
OPEN_QA_ROW = {"question": "Why?", "answers": ["So."]}


@pytest.fixture
def load_exported_dataset(write_benchmark, run_cli):
    """Return a function that writes and exports a benchmark, and loads its card's test split."""

    def load_exported_dataset(cases, **definition):
        benchmark_name = next(UNIQUE_NAMES)
        write_benchmark(cases, benchmark_name, **definition)
        assert run_cli("export").exit_code == 0
        ubench_tasks.unitxt.register("cards")
        return unitxt.load_dataset(card=f"cards.ubench.{benchmark_name}", split="test")

    return load_exported_dataset


def build_completion(content, finish_reason="stop"):
    message = {"role": "assistant", "content": content}
    return {"choices": [{"message": message, "finish_reason": finish_reason}]}


def test_card_accepts_template_and_metric_of_unitxt():
    template = InputOutputTemplate(input_format="Sort this: {question}", output_format="{label}")
    dataset = unitxt.load_dataset(
        **REFILL_CARD,
        num_demos=2,
        demos_pool_size=5,
        format="formats.user_agent",
        template=template,
        metrics=["metrics.accuracy"],
    )
    assert dataset[0]["source"].count("Sort this: ") == 3
    assert load("refill").cases[0].question in dataset[0]["source"]
    global_scores = unitxt.evaluate(["refill"] * len(dataset), dataset).global_scores
    assert global_scores["accuracy"] == pytest.approx(0.65, abs=0.01)


def test_card_accepts_overridden_instruction_and_checks():
    dataset = unitxt.load_dataset(
        **REFILL_CARD,
        template="templates.ubench.refill[instruction=Be brief.]",
        metrics=["metrics.ubench.refill[checks=[format]]"],
        format="formats.chat_api",
    )
    system_message, *turns = dataset[0]["source"]
    assert system_message["content"] == "Be brief."
    assert len(turns) == 2 * len(load("refill").examples) + 1
    global_scores = unitxt.evaluate(["{}"] * len(dataset), dataset).global_scores
    assert global_scores["score_name"] == "format"
    assert "label" not in global_scores


def test_template_adds_demos_to_the_examples():
    dataset = unitxt.load_dataset(
        **REFILL_CARD, num_demos=1, demos_pool_size=3, format="formats.ubench.chat"
    )
    example_count = len(load("refill").examples)
    assert len(dataset[0]["source"]) == 1 + 2 * (example_count + 1) + 1


def test_plain_format_leaves_other_cards_unchanged():
    default_dataset = create_dataset("tasks.qa.open", [OPEN_QA_ROW], split="test")
    expected_dataset = create_dataset(
        "tasks.qa.open", [OPEN_QA_ROW], split="test", format=SystemFormat()
    )
    assert default_dataset[0]["source"] == expected_dataset[0]["source"]


def test_evaluate_needs_one_prediction_per_row(load_exported_dataset):
    dataset = load_exported_dataset("a" * 10)
    prediction = '{"label": "a"}'
    for prediction_count in (0, 1, 11):
        with pytest.raises(UbenchError, match=f"got {prediction_count} for 10 rows"):
            unitxt.evaluate([prediction] * prediction_count, dataset)
    with pytest.raises(UbenchError, match="got 1 for 10 rows"):
        unitxt.evaluate(iter([prediction]), iter(dataset))
    assert unitxt.evaluate([prediction], dataset.select([3])).global_scores["label"] == 1


def test_evaluate_accepts_too_few_predictions_for_other_cards():
    dataset = create_dataset(
        "tasks.qa.open", [OPEN_QA_ROW] * 2, split="test", metrics=["metrics.accuracy"]
    )
    assert unitxt.evaluate(["So."], dataset).global_scores["num_of_instances"] == 1


def test_metric_passes_only_a_complete_answer(load_exported_dataset):
    scored_predictions = [
        ("Plain text.", 1),
        (build_completion("Hello"), 1),
        (build_completion("Hel", "length"), 0),
        (build_completion("Hel", "content_filter"), 0),
        ({"error": {"message": "overloaded"}}, 0),
        (b"bytes", 0),
        (None, 0),
    ]
    cases = [{"question": f"q{index}"} for index in range(len(scored_predictions))]
    dataset = load_exported_dataset(cases, checks=[{"forbidden": "secret"}])
    results = unitxt.evaluate([prediction for prediction, _ in scored_predictions], dataset)
    expected_scores = [score for _, score in scored_predictions]
    assert [row["forbidden"] for row in results.instance_scores] == expected_scores
    assert results.global_scores["num_of_errors"] == 4


def test_metric_of_unbounded_check_is_nan_after_an_error(load_exported_dataset):
    dataset = load_exported_dataset("ab", checks=["length"])
    assert isnan(unitxt.evaluate(["Short.", None], dataset).global_scores["length"])


def test_absence_of_calls_needs_a_prediction_that_reports_calls(load_exported_dataset, caplog):
    cases = [{"question": "Thanks!", "answer": {"tool_calls": []}}]
    dataset = load_exported_dataset(cases, checks=["tool_calls"])
    assert unitxt.evaluate(["Bye."], dataset).global_scores["tool_calls"] == 0
    assert "reports no tool calls" in caplog.text
    assert unitxt.evaluate([build_completion("Bye.")], dataset).global_scores["tool_calls"] == 1
