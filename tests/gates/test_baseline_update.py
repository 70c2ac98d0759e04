"""`--update-baseline` never weakens a baseline, unless the regression is accepted."""

import pytest
from scripted_replies import (
    BASELINE_PATH,
    make_scripts,
    read_check_baseline,
    record_baseline,
    run_scripts,
    write_baseline_benchmark,
)

from ubench_tasks import UbenchError, run


def test_update_retries_transient_error():
    assert record_baseline(scripts={0: "+!+++++"}).verdict == "pass"
    assert read_check_baseline()["trials"] == 4


@pytest.mark.parametrize(
    "benchmark_options",
    [
        {},
        {"rule": {"tolerance": 4}},
        {"rule": {"alpha": 0.05}},
        {"check": {"length": {"better": "lower"}}},
    ],
    ids=["default", "tolerance", "alpha", "numeric"],
)
def test_update_rejects_every_loss(benchmark_options):
    record_baseline(100, **benchmark_options)
    original_baseline = BASELINE_PATH.read_text()
    for start_index in (0, 4, 8):
        expected_message = rf"got worse on c{start_index}, .*--accept-regression"
        with pytest.raises(UbenchError, match=expected_message):
            run_scripts(make_scripts(range(start_index, start_index + 4)), update_baseline=True)
    assert BASELINE_PATH.read_text() == original_baseline
    result = run_scripts(make_scripts(range(4)), update_baseline=True, accept_regression=True)
    assert result.verdict == "pass"


def test_update_rejects_lost_case_that_passed_its_first_trial():
    record_baseline()
    with pytest.raises(UbenchError, match="got worse on c0"):
        run_scripts({0: "+" + "-" * 20}, update_baseline=True)


def test_update_keeps_case_stable_that_has_turned_flaky():
    record_baseline()
    assert run_scripts({0: "++-"}, update_baseline=True).verdict == "pass"
    assert run_scripts({0: "----+"}).verdict == "fail"


def test_update_does_not_accumulate_diffuse_regression():
    record_baseline(30)
    run_scripts(make_scripts(range(4), "-++"), update_baseline=True)
    assert set(read_check_baseline()["scores"].values()) == {1}


def test_update_does_not_accumulate_noise_in_numeric_check():
    record_baseline(30, check={"length": {"better": "lower"}})
    run_scripts(make_scripts(range(4), "-+"), update_baseline=True)
    assert set(read_check_baseline("length")["scores"].values()) == {1}


@pytest.mark.parametrize("script", ["-", "+-", "+++-"])
def test_update_marks_fixed_case_as_stable(script):
    record_baseline(scripts={0: script})
    assert run_scripts(update_baseline=True).gates[0].flaky_ids == ()
    assert run_scripts({0: "----+"}).verdict == "fail"


def test_update_stores_median_run():
    record_baseline(scripts=make_scripts(range(6), "+-------"))
    assert sum(read_check_baseline()["scores"].values()) == 4


def test_update_after_edit_of_check_rejects_lost_cases():
    record_baseline()
    write_baseline_benchmark(check={"equals": {"case_sensitive": True}})
    with pytest.raises(UbenchError, match="got worse on c0, c1"):
        run_scripts(make_scripts(range(2)), update_baseline=True)
    assert run_scripts(update_baseline=True).verdict == "pass"


@pytest.mark.parametrize(
    ("old_options", "new_options"),
    [({}, {"max": 80}), ({"max": 80}, {}), ({}, {"unit": "characters"})],
    ids=["number-to-boolean", "boolean-to-number", "other-unit"],
)
def test_update_after_change_of_scale_finds_no_regression(old_options, new_options):
    for check_options in (old_options, new_options):
        write_baseline_benchmark(check={"length": check_options})
        assert run("mine", lambda _: "one two three", update_baseline=True).verdict == "pass"


def test_update_keeps_malformed_baseline_and_gives_advice():
    record_baseline()
    BASELINE_PATH.write_text("<<<<<<< HEAD")
    with pytest.raises(UbenchError, match="repair the file, or delete it") as error_info:
        run_scripts(update_baseline=True, accept_regression=True, record=True)
    assert not hasattr(error_info.value, "__notes__")
    assert BASELINE_PATH.read_text() == "<<<<<<< HEAD"


def test_skipped_case_is_inconclusive_and_stays_in_baseline(project):
    (project / "rules.py").write_text(
        "import ubench_tasks\n"
        "@ubench_tasks.check\n"
        "def is_short(output) -> bool:\n"
        "    if output != 'a': raise ubench_tasks.Skip('not applicable')\n"
        "    return True\n"
    )
    gates = {"is_short": {"baseline": "base.json"}}
    write_baseline_benchmark(checks=[{"python": "rules:is_short"}], gates=gates)
    assert run_scripts({1: "+---"}, update_baseline=True).verdict == "pass"
    assert "c0 had a score and is now skipped" in run_scripts({0: "-"}).gates[0].detail
    two_skips_detail = run_scripts({0: "-", 2: "-"}).gates[0].detail
    assert "c0, c2 had a score and are now skipped" in two_skips_detail
    assert run_scripts({0: "-"}, update_baseline=True).verdict == "inconclusive"
    assert read_check_baseline("is_short")["scores"]["c0"] == 1
    assert run_scripts({0: "-"}, update_baseline=True, accept_regression=True).verdict == "pass"
    with pytest.raises(UbenchError, match="6 of 10 scores were skipped"):
        run_scripts(make_scripts(range(6)), update_baseline=True)


def test_update_requires_evidence_for_its_check():
    write_baseline_benchmark(check="tool_calls", case_fields={"answer": {"tool_calls": []}})
    with pytest.raises(UbenchError, match="no baseline was written for tool_calls: the target"):
        run("mine", lambda _: "Done.", update_baseline=True)
    assert not BASELINE_PATH.exists()
