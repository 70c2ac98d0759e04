"""Threshold gates: their verdicts, and the validation of their rules."""

from collections import Counter

import pytest
from scripted_replies import make_label_function

from ubench_tasks import UbenchError, run


@pytest.mark.parametrize(
    ("gate", "outcomes", "expected_verdict"),
    [
        ("all", "++++", "pass"),
        ("all", "+++!", "inconclusive"),
        ("all", "++-!", "fail"),
        ({"min": 1, "tag": "Odd"}, "-+-+", "pass"),
        ({"min": 0.5, "per_tag": True}, "-+-+", "fail"),
        ({"min": 0.5, "per_tag": True}, "++--", "pass"),
        ({"min": 0.8, "confident": True}, "+" * 15, "fail"),
        ({"min": 0.8, "confident": True}, "+" * 16, "pass"),
        ({"min": 0.8, "confident": True}, "+" * 15 + "!", "inconclusive"),
        ([0.5, {"max": 0.6}], "+++-", "fail"),
    ],
)
def test_threshold_gate_gives_expected_verdict(write_benchmark, gate, outcomes, expected_verdict):
    cases = [
        {"question": f"q{index}", "answer": "a", "tags": "odd" if index % 2 else "even"}
        for index in range(len(outcomes))
    ]
    benchmark_path = write_benchmark(cases, gates={"label": gate})
    assert run(benchmark_path, make_label_function(outcomes)).verdict == expected_verdict


@pytest.mark.parametrize(("min_passes", "expected_verdict"), [(2, "pass"), (3, "fail")])
def test_repeats_gate_requires_that_many_passes(write_benchmark, min_passes, expected_verdict):
    call_counts = Counter()

    def fail_one_repeat(question):
        call_counts[question] += 1
        return {"label": "b" if question == "q0" and call_counts[question] == 2 else "a"}

    benchmark_path = write_benchmark("aa", repeats=3, gates={"label": {"repeats": min_passes}})
    assert run(benchmark_path, fail_one_repeat).verdict == expected_verdict


@pytest.mark.parametrize(
    ("gates", "expected_message"),
    [
        ({"label": {"min": 1, "tag": "none"}}, "unknown tag"),
        ({"label": {"repeats": 2}}, "`repeats` is 2, but the benchmark has only 1 repeat$"),
        ({"label": []}, "needs min or max"),
        ({"length": 20}, "min: …"),
        ({"label": {"min": 0.5, "quantile": 0.5}}, "numeric"),
    ],
)
def test_gate_reader_rejects_invalid_rule(write_benchmark, gates, expected_message):
    with pytest.raises(UbenchError, match=rf"yaml:\d+: .*{expected_message}"):
        run(write_benchmark(checks=["label", "length"], gates=gates), str)
