"""`ubench compare` pairs only unchanged cases under unchanged checks."""

import pytest
from labelling_targets import make_target

from ubench_tasks import run


def test_compare_rejects_check_with_another_judge(run_cli, write_benchmark):
    write_benchmark("a", checks=[{"criterion": "It is polite."}])
    for judge_name in ("one", "two"):
        run("mine", str, judge=make_target(judge_name, []))
    assert "its judge has changed" in run_cli("compare").stderr


def test_compare_rejects_python_check_with_edited_code(run_cli, write_benchmark, project):
    write_benchmark("a", checks=[{"python": "rules:ok"}])
    check_source = (
        "from ubench_tasks import check\n@check\ndef ok(output): return len(output) < MAX"
    )
    for max_length in (1, 100):
        (project / "rules.py").write_text(f"{check_source}\nMAX = {max_length}")
        run("mine", str)
    assert "has changed" in run_cli("compare").stderr


def test_compare_pairs_only_unedited_cases(run_cli, write_benchmark):
    cases = [
        {"id": f"c{index:02}", "question": f"q{index}", "answer": {"label": "a"}}
        for index in range(20)
    ]
    write_benchmark(cases)
    run("mine", make_target("a", range(10)))
    write_benchmark([*cases[:19], cases[19] | {"answer": {"label": "b"}}])
    run("mine", make_target("b", [0, 10]))

    comparison = run_cli("compare", "--json").json
    [difference] = comparison["differences"]
    assert difference["cases"] == 19
    assert difference["better"] == ["c10"]
    assert len(difference["worse"]) == 9
    assert difference["difference"] == pytest.approx(-8 / 19)
    assert difference["low"] < difference["difference"]
    assert difference["finding"] == "worse"
    assert difference["p"] == pytest.approx(22 / 1024)
    assert comparison["left_out"][0] == "mine: 1 case edited or in only one run"
    assert "worse (5 of 9)" in run_cli("compare").stdout

    [self_difference] = run_cli("compare", "last", "last", "--json").json["differences"]
    assert self_difference["low"] < 0 < self_difference["high"]
