"""A baseline gate: lost cases, flaky cases, and the resampling that tells them apart."""

from itertools import cycle

import pytest
from aiohttp import web
from scripted_replies import (
    BASELINE_PATH,
    ScriptedTarget,
    extract_judged_texts,
    make_scripts,
    read_check_baseline,
    record_baseline,
    run_scripts,
    write_baseline_benchmark,
)

from ubench_tasks import UbenchError, load, run
from ubench_tasks.config.run_config import RunConfig
from ubench_tasks.runner.aggregation import build_result
from ubench_tasks.runner.dry_run import estimate_calls
from ubench_tasks.runner.rerun import rescore_run

LOST_AND_FLAKY_SCRIPTS = [("-", "fail"), ("-++++", "pass")]


@pytest.mark.parametrize(
    ("case_count", "baseline_scripts", "current_scripts", "expected_verdict"),
    [
        pytest.param(10, {}, make_scripts(range(4)), "fail", id="four lost"),
        pytest.param(10, {}, make_scripts(range(4), "!"), "inconclusive", id="four errors"),
        pytest.param(100, {}, make_scripts(range(4)), "fail", id="four of many lost"),
        pytest.param(
            40,
            make_scripts(range(20, 26)),
            make_scripts(range(12)),
            "fail",
            id="12 worse, 6 better",
        ),
        pytest.param(10, {9: "-"}, {0: "-"}, "fail", id="one lost and one better"),
        pytest.param(10, {}, {0: "----+"}, "fail", id="stable case mostly fails"),
        pytest.param(10, {}, {0: "-++++"}, "pass", id="stable case fails once"),
        pytest.param(10, {}, {0: "-!"}, "inconclusive", id="error in resampling"),
        pytest.param(10, {}, {0: "-+!++++"}, "inconclusive", id="error among resampled passes"),
        pytest.param(10, {0: "-"}, {0: "!"}, "pass", id="error in a case that failed"),
        pytest.param(10, {0: "+-"}, {0: "---+"}, "pass", id="case that mostly failed"),
        pytest.param(10, {0: "+++-"}, {0: "------+"}, "pass", id="flaky case sometimes passes"),
        pytest.param(10, {0: "+++-"}, {0: "-"}, "fail", id="flaky case never passes"),
        pytest.param(10, {0: "+++-"}, {0: "!"}, "inconclusive", id="error in a flaky case"),
        pytest.param(30, {}, make_scripts(range(8), "-++++"), "fail", id="diffuse regression"),
    ],
)
def test_baseline_gate_gives_expected_verdict(
    case_count, baseline_scripts, current_scripts, expected_verdict
):
    record_baseline(case_count, baseline_scripts)
    assert run_scripts(current_scripts).verdict == expected_verdict


def test_report_and_json_list_lost_and_flaky_cases(run_cli):
    record_baseline(scripts={1: "+-++"})
    run_scripts({0: "-", 2: "----++++++"}, record=True)
    [gate_json] = run_cli("show", "--json").json["benchmarks"]["mine"]["gates"]
    assert gate_json["lost"] == ["c0"]
    assert gate_json["worse"] == ["c0"]
    assert gate_json["flaky"] == ["c1", "c2"]
    assert "flaky: c1, c2" in run_cli("show").stdout


@pytest.mark.parametrize(
    ("scripts", "expected_verdict"),
    [
        ({0: "-", 1: "-"}, "pass"),
        ({0: "-", 1: "-", 2: "!"}, "inconclusive"),
        (make_scripts(range(3)), "fail"),
    ],
)
def test_tolerance_allows_that_many_lost_cases(scripts, expected_verdict):
    record_baseline(rule={"tolerance": 2})
    assert run_scripts(scripts).verdict == expected_verdict


def test_tolerance_that_covers_every_case_only_measures():
    record_baseline(3, rule={"tolerance": 3})
    assert run_scripts(make_scripts(range(3))).verdict == "measured"


@pytest.mark.parametrize(
    ("check", "rule"), [("length", {"tolerance": 1}), ("equals", {"tolerance": 1, "alpha": 0.1})]
)
def test_tolerance_without_effect_is_rejected(check, rule):
    write_baseline_benchmark(check=check, rule=rule)
    with pytest.raises(UbenchError, match=r"yaml:\d+: `tolerance` has no effect"):
        run_scripts()


def test_alpha_leaves_verdict_to_sign_test_without_resampling():
    record_baseline(20, rule={"alpha": 0.05})
    target = ScriptedTarget(make_scripts(range(4)))
    assert run("mine", target, record=False).passed
    assert target.call_counts.total() == 20


@pytest.mark.parametrize(
    ("is_deterministic", "update_call_count", "regression_call_count"),
    [(True, 10, 10), (False, 40, 17)],
)
def test_resampling_calls_only_nondeterministic_target(
    is_deterministic, update_call_count, regression_call_count
):
    write_baseline_benchmark()
    baseline_target = ScriptedTarget(is_deterministic=is_deterministic)
    estimates = estimate_calls("mine", RunConfig(model=baseline_target, update_baseline=True))
    assert estimates["mine"].call_count == update_call_count
    run("mine", baseline_target, update_baseline=True, record=False)
    assert baseline_target.call_counts.total() == update_call_count

    unchanged_target = ScriptedTarget(is_deterministic=is_deterministic)
    assert run("mine", unchanged_target, record=False).passed
    assert unchanged_target.call_counts.total() == 10

    regressed_target = ScriptedTarget({0: "-"}, is_deterministic=is_deterministic)
    assert run("mine", regressed_target, record=False).verdict == "fail"
    assert regressed_target.call_counts.total() == regression_call_count


def test_resampling_stops_once_gate_has_failed():
    record_baseline(200, make_scripts(range(100)))
    target = ScriptedTarget(make_scripts(range(100, 200)))
    assert run("mine", target, record=False).verdict == "fail"
    assert target.call_counts.total() == 200 + 32 * 7


def test_resampling_bypasses_reply_cache():
    record_baseline()
    application = ScriptedTarget({0: "-+++++++"})

    def answer_question(question):
        return application.answer_question(question)

    fresh_result = run("mine", answer_question, app_version="1", record=False)["mine"]
    cached_result = run("mine", answer_question, app_version="1", record=False)["mine"]
    assert fresh_result.verdict == "pass"
    assert cached_result.verdict == "pass"
    assert cached_result.cached_count == 10
    assert application.call_counts["q0"] == 1 + 3 + 3


def test_resampling_bypasses_journal_on_resume():
    record_baseline()
    with pytest.raises(KeyboardInterrupt):
        run_scripts({0: "--^"}, record=True, run_id="first")
    target = ScriptedTarget()
    resumed_run = run("mine", target, run_id="first", if_exists="resume")
    assert resumed_run["mine"].gates[0].flaky_ids == ("c0",)
    assert target.call_counts == {"q0": 3}


@pytest.mark.parametrize(("script", "expected_verdict"), [("-", "fail"), ("-++++++", "pass")])
@pytest.mark.parametrize(
    "benchmark_options",
    [{"repeats": 3}, {"case_fields": {"turns": ["more"]}}, {"check": {"false_alarm": "b c"}}],
    ids=["repeats", "conversation", "lower is better"],
)
def test_resampling_supports_benchmark_option(benchmark_options, script, expected_verdict):
    write_baseline_benchmark(**benchmark_options, system="Answer a, or b c.")

    def run_conversations(scripts, **run_options):
        application = ScriptedTarget(scripts)
        last_answer = ""

        def answer_question(question):
            nonlocal last_answer
            if question != "more":
                last_answer = application.answer_question(question)
            return last_answer

        return run("mine", answer_question, record=False, concurrency=1, **run_options)

    assert run_conversations({}, update_baseline=True).passed
    assert run_conversations({0: script}).verdict == expected_verdict


@pytest.mark.parametrize(("script", "expected_verdict"), LOST_AND_FLAKY_SCRIPTS)
def test_variant_is_resampled_with_its_original(script, expected_verdict):
    write_baseline_benchmark(check="letter_case")
    run("mine", lambda _: "a", update_baseline=True, record=False)
    outcomes = cycle(script)

    def answer_question(question):
        return "b" if question == "Q0" and next(outcomes) == "-" else "a"

    [gate_result] = run("mine", answer_question, record=False)["mine"].gates
    assert gate_result.verdict == expected_verdict
    assert [*gate_result.lost_ids, *gate_result.flaky_ids] == ["c0~letter_case"]


@pytest.mark.parametrize(("script", "expected_verdict"), LOST_AND_FLAKY_SCRIPTS)
def test_judge_of_deterministic_target_is_resampled(script, expected_verdict):
    write_baseline_benchmark(1, check="meaning")

    def run_with_judge(outcomes, **run_options):
        def judge_texts(judge_prompt):
            text_a, text_b = extract_judged_texts(judge_prompt)
            return next(outcomes) == "+" if "b c" in text_a + text_b else text_a == text_b

        target = ScriptedTarget({0: "-"}, is_deterministic=True)
        return run("mine", target, judge=judge_texts, record=False, **run_options)

    assert run_with_judge(cycle("+"), update_baseline=True).passed
    assert run_with_judge(cycle(script)).verdict == expected_verdict


@pytest.mark.parametrize(("script", "expected_verdict"), LOST_AND_FLAKY_SCRIPTS)
def test_quick_run_resamples_before_it_stops(script, expected_verdict):
    record_baseline(60)
    first_case_id = run_scripts(quick=True).attempts[0].case.id
    result = run_scripts({int(first_case_id[1:]): script}, quick=True)
    assert result.verdict == expected_verdict
    assert result.is_partial == (expected_verdict == "fail")
    assert [*result.gates[0].worse_ids, *result.gates[0].flaky_ids] == [first_case_id]


def test_exhausted_budget_neither_passes_nor_writes_baseline(serve_handler):
    record_baseline(generation={"max_new_tokens": 5})
    original_baseline = BASELINE_PATH.read_text()

    def serve_scripts(scripts):
        """Start a server that follows `scripts`, and return the options of a run on it."""
        application = ScriptedTarget(scripts)

        async def handle_request(request):
            question = (await request.json())["messages"][-1]["content"]
            message = {"role": "assistant", "content": application.answer_question(question)}
            choice = {"message": message, "finish_reason": "stop"}
            usage = {"prompt_tokens": 0, "completion_tokens": 1}
            return web.json_response({"choices": [choice], "usage": usage})

        base_url = serve_handler(handle_request)
        return {"base_url": base_url, "price": "0,1000000", "budget": 15, "record": False}

    result = run("mine", "openai:m", **serve_scripts({0: "--++++"}))["mine"]
    assert result.error_count == 0
    assert result.verdict == "inconclusive"
    assert "budget of 15 is exhausted" in result.gates[0].detail
    with pytest.raises(UbenchError, match=r"no baseline was written: .*budget of 15 is exhausted"):
        run("mine", "openai:m", update_baseline=True, **serve_scripts({}))
    assert BASELINE_PATH.read_text() == original_baseline


@pytest.mark.parametrize(
    ("baseline_scripts", "current_scripts", "expected_verdict"),
    [
        ({}, {0: "-+++"}, "fail"),
        ({1: "+++-"}, {0: "-+++"}, "inconclusive"),
        ({1: "+++-"}, {1: "-+++"}, "pass"),
    ],
    ids=["no case is flaky", "another case is flaky", "known to be flaky"],
)
def test_gate_without_resampling_uses_stored_flakiness(
    baseline_scripts, current_scripts, expected_verdict
):
    record_baseline(scripts=baseline_scripts)
    attempts = run_scripts(current_scripts).attempts
    assert build_result(load("mine"), attempts, "scripted").verdict == expected_verdict


@pytest.mark.parametrize(("script", "expected_verdict"), [("-+++", "pass"), ("-", "fail")])
def test_rescore_keeps_statuses_from_resampling(script, expected_verdict):
    record_baseline(scripts={1: "+++-"})
    assert run_scripts({0: script}, record=True).verdict == expected_verdict
    assert rescore_run("last").verdict == expected_verdict


def test_edit_does_not_hide_lost_case(project):
    record_baseline(20)
    write_baseline_benchmark(21)
    assert run_scripts({20: "-"}).verdict == "pass"
    cases_path = project / "mine.jsonl"
    cases_path.write_text(cases_path.read_text().replace('"q0"', '"q0", "note": "edited"'))
    assert run_scripts({0: "-"}).verdict == "inconclusive"
    assert run_scripts({0: "-"}, update_baseline=True).verdict == "pass"


def test_baseline_of_one_trial_detects_lost_case():
    write_baseline_benchmark()
    run("mine", ScriptedTarget(is_deterministic=True), update_baseline=True, record=False)
    assert list(read_check_baseline()) == ["definition", "scores"]
    assert run_scripts({0: "-"}).verdict == "fail"
    assert run_scripts({0: "-+++"}, update_baseline=True).gates[0].flaky_ids == ("c0",)
    assert list(read_check_baseline()["pass_rates"]) == ["c0"]


def test_numeric_baseline_with_errors_is_inconclusive():
    record_baseline(check="levenshtein")
    assert run_scripts(make_scripts(range(4), "!")).verdict == "inconclusive"


@pytest.mark.parametrize("check", ["levenshtein", "length"])
def test_numeric_baseline_with_new_empty_reply_is_inconclusive(check):
    def make_function(*unanswered_questions):
        return lambda question: "" if question in unanswered_questions else "a"

    write_baseline_benchmark(20, check=check)
    run("mine", make_function("q0"), update_baseline=True)
    assert run("mine", make_function("q0")).verdict == "pass"
    assert run("mine", make_function("q0", "q1")).verdict == "inconclusive"


def test_number_without_direction_reports_smaller_p_value():
    record_baseline(20, check="length")
    assert "p = 0.25" in run_scripts(make_scripts(range(2))).gates[0].detail
