"""The checks on one label, on other fields, and on sets of labels."""

import pytest

from ubench_tasks import run

ANSWER = {"label": "refill", "body-part": ""}
LABELS = {"labels": [{"label": "a", "confidence": 1.0}, {"label": "b", "confidence": 1.0}]}


@pytest.mark.parametrize(
    ("check_entry", "answer", "reply", "expected_value"),
    [
        ("label", {"label": ["a", "b"]}, '{"label": "B"}', True),
        ("label", {"label": "a"}, '{"label": ["a", "b"]}', False),
        ("label", {"label": "a"}, "a", False),
        ("label", "yes", "**Yes.**", True),
        ("label", "yes", "yes and no", False),
        ("placeholders", ANSWER, '{"label": "x", "bodyPart": null}', True),
        ("placeholders", ANSWER, '{"label": "refill"}', False),
        ("exact", ANSWER, '{"label": "refill", "body_part": "arm"}', False),
        ("format", ANSWER, '{"label": "x", "body-part": "y"}', True),
        ("format", ANSWER, '{"label": "x", "body-part": "y", "more": 1}', False),
        ({"false_alarm": "alarm"}, ANSWER, '{"label": "other"}', False),
        ({"false_alarm": "alarm"}, ANSWER, "nonsense", True),
        ("label_set", LABELS, {"labels": LABELS["labels"][::-1]}, True),
        ("set_recall", LABELS, {"labels": LABELS["labels"][:1]}, 0.5),
        ("set_precision", LABELS, {"labels": LABELS["labels"][:1]}, 1.0),
        ("set_precision", LABELS, "nonsense", 0.0),
    ],
)
def test_label_check_returns_known_value(score_reply, check_entry, answer, reply, expected_value):
    actual_value = score_reply(check_entry, reply, answer, system_prompt="Is it an alarm?")
    assert actual_value == expected_value


def test_label_result_has_breakdowns_by_tag_and_label(write_benchmark):
    cases = [
        {"question": f"q{index}", "answer": label, "tags": "early" if index < 2 else "late"}
        for index, label in enumerate("aaab")
    ]
    replies_by_question = {"q0": "a", "q1": "a", "q2": "b", "q3": ""}
    benchmark_path = write_benchmark(cases, checks=["label", {"recall": "a"}, {"false_alarm": "a"}])
    result = run(benchmark_path, replies_by_question.get)["mine"]

    assert [metric.value for metric in result.metrics.values()] == [0.5, 2 / 3, 1]
    assert [metric.case_count for metric in result.metrics.values()] == [4, 3, 1]
    rates_by_tag = {tag: metrics["label"].value for tag, metrics in result.tags.items()}
    assert rates_by_tag == {"early": 1, "late": 0}
    assert result.confusion == {"a": {"a": 2, "b": 1}, "b": {"(unreadable)": 1}}
    assert result.majority_baselines == {"label": 0.75}


def test_placeholders_result_has_metric_for_each_field(write_benchmark):
    def extract_fields(question):
        return {"city": "rome", "size": 1} if question < "4" else "Sorry"

    cases = [
        {"question": str(size), "answer": {"city": "Rome", "size": size}} for size in range(1, 5)
    ]
    write_benchmark(cases, checks=["placeholders"])
    result = run("mine", extract_fields)["mine"]
    rates_by_field = {name: metric.value for name, metric in result.metrics_by_field.items()}
    assert rates_by_field == {"city": 0.75, "size": 0.25}


def test_recall_gate_without_cases_is_inconclusive(write_benchmark):
    benchmark_path = write_benchmark(
        "a", checks=[{"recall": "absent"}], gates={"recall": 0}, system="a, or absent?"
    )
    assert run(benchmark_path, lambda _: {"label": "a"}).verdict == "inconclusive"


def test_error_message_does_not_count_as_label(write_benchmark):
    cases = [{"question": f"question {label}", "answer": label} for label in "ab"]
    write_benchmark(cases, checks=["padding", {"false_alarm": "b"}, {"addition": "More."}])
    result = run("mine", lambda _: "Server error")["mine"]
    assert {gate.verdict for gate in result.gates} == {"fail"}
