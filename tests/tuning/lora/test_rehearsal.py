"""Regression benchmarks are rehearsed without any held-out case."""

from collections import Counter

from tuning_cases import make_case_rows

from ubench_tasks import load, open_target
from ubench_tasks.tuning.lora.rehearsal import select_rehearsal_cases
from ubench_tasks.tuning.splits import split_benchmarks


def test_select_rehearsal_cases_omits_held_out_cases(write_trainable_benchmark, write_benchmark):
    write_trainable_benchmark()
    test_rows = make_case_rows(6, seed=5)
    write_benchmark([*test_rows[:2], *make_case_rows(30, seed=6)], name="more").unlink()
    data_files = {"test": "trained.jsonl", "train": "more.jsonl"}
    write_benchmark(test_rows, name="trained", data=data_files)
    write_benchmark(test_rows, name="untrained", system="Say it.")
    write_benchmark(test_rows, name="same_prompt", system="Pick.")
    regression_benchmarks = [load(name) for name in ("trained", "untrained", "same_prompt")]
    [split] = split_benchmarks([load("mine")], regression_benchmarks, seed=0)
    base_target = open_target(lambda question: "as before")

    rehearsal_cases = select_rehearsal_cases(regression_benchmarks, [split], base_target, seed=0)

    case_counts = Counter(item.benchmark.name for item in rehearsal_cases)
    assert case_counts == {"trained": 8, "untrained": 8}
    assert {item.case.answer for item in rehearsal_cases[8:]} == {"as before"}
    held_out_benchmarks = (regression_benchmarks[0], split.validation, split.benchmark)
    held_out_questions = {
        case.question for benchmark in held_out_benchmarks for case in benchmark.cases
    }
    assert held_out_questions.isdisjoint(item.case.question for item in rehearsal_cases)
