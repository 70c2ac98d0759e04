"""A pass must have been able to fail, and whatever was skipped is named."""

import subprocess
from pathlib import Path

import pytest
from programs import UBENCH_EXECUTABLE
from scripted_replies import answer_correctly, answer_wrongly, extract_judged_texts, make_cases

from ubench_tasks import UbenchError, run
from ubench_tasks.benchmarks import discovery
from ubench_tasks.curation.mutation import run_mutation_test

BUILT_IN_PATHS = [entry.path for entry in discovery.list_suite_entries()]
EXAMPLE_PATHS = sorted(Path(__file__).parents[2].glob("examples/*/*.ubench.yaml"))
BENCHMARKS_WITH_UNTRIED_CHECKS = ("clinic_answers", "handbook", "leak", "meeting_actions")


@pytest.mark.parametrize(
    ("gates", "arguments"), [({}, []), ({"label": 0}, []), ({"label": 1}, ["--phase=write"])]
)
def test_run_without_gate_that_can_fail_is_measured(write_benchmark, run_cli, gates, arguments):
    write_benchmark(checks=["label", "length"], gates=gates)
    cli_result = run_cli("run", "--model=python:builtins:str", *arguments)
    assert cli_result.exit_code == 0
    assert "MEASURED" in cli_result.stdout
    assert "PASS" not in cli_result.stdout
    assert run_cli("show", "--json").json["verdict"] == "measured"


def test_per_case_check_is_gated_by_default(write_benchmark):
    write_benchmark(make_cases(2, checks=[{"contains": "zebra"}]), gates={"label": 1})
    assert run("mine", answer_correctly).verdict == "fail"


def test_check_with_bounds_is_gated_unless_gate_names_it(write_benchmark):
    checks = ["label", {"length": {"min": 2}}, "json"]
    write_benchmark(make_cases(2), checks=checks, gates={"label": 1})
    assert run("mine", answer_correctly).verdict == "fail"
    write_benchmark(make_cases(2), checks=checks, gates={"label": 1, "length": 0})
    assert run("mine", answer_correctly).passed


def test_run_names_benchmark_skipped_by_phase(write_benchmark, run_cli):
    write_benchmark(name="first")
    deploy_checks = [{"label": {"phases": "deploy"}}, "json"]
    write_benchmark(name="second", checks=deploy_checks, gates={"label": 1})
    command = ["run", "first", "second", "--model=python:builtins:str", "--phase=merge"]
    assert "second was skipped: it has no gate in the phase merge" in run_cli(*command).stdout
    assert list(run_cli(*command, "--json").json["left_out"]) == ["second"]


def test_limit_that_omits_label_cannot_pass(write_benchmark, run_cli):
    write_benchmark(
        [
            {"question": f"q{index}", "answer": label, "tags": label}
            for index, label in enumerate("aaaabbbb")
        ]
    )
    assert run("mine", answer_correctly, limit=4).verdict == "inconclusive"
    assert run_cli("rescore").exit_code == 3
    assert run("mine", answer_correctly, tag="a", limit=2).verdict == "pass"
    assert run("mine", answer_wrongly, limit=4).verdict == "fail"


@pytest.mark.parametrize("option", ["--base-url", "--judge"])
def test_run_rejects_duplicate_option(run_cli, option):
    cli_result = run_cli("run", f"{option}=a", f"{option}=b")
    assert cli_result.exit_code == 2
    assert "given twice" in cli_result.stderr


@pytest.mark.parametrize(
    ("input_key", "input_value"),
    [("history", [{"role": "assistant", "content": "Hello"}]), ("System", "text")],
)
def test_run_rejects_case_input_that_target_cannot_receive(write_benchmark, input_key, input_value):
    write_benchmark(make_cases(1, **{input_key: input_value}))
    expected_message = rf"jsonl:1: .* would not be sent this case's {input_key.lower()}"
    with pytest.raises(UbenchError, match=expected_message):
        run("mine", answer_correctly)


def test_discovery_finds_benchmark_files_that_git_would_track(write_benchmark, project):
    subprocess.run(["git", "init", "-q"], check=True)
    (project / ".gitignore").write_text("scratch/\n")
    tracked_paths = ["x.ubench.yml", "build/b.ubench.yaml", ".github/g.ubench.yaml"]
    ignored_paths = ["scratch/s.ubench.yaml", "env/e.ubench.yaml", "node_modules/n.ubench.yaml"]
    for benchmark_path in map(project.joinpath, tracked_paths + ignored_paths):
        benchmark_path.parent.mkdir(exist_ok=True)
        benchmark_name = benchmark_path.name[0]
        data_files = {"test": str(project / f"{benchmark_name}.jsonl")}
        write_benchmark(name=benchmark_name, data=data_files).rename(benchmark_path)
    (project / "env/pyvenv.cfg").touch()
    assert sorted(entry.name for entry in discovery.list_project_entries()) == ["b", "g", "x"]


@pytest.mark.parametrize("source_code", ["def f(q): _exit(0)", "_exit(0)"])
@pytest.mark.slow
def test_function_that_exits_process_is_inconclusive(write_benchmark, project, source_code):
    write_benchmark()
    (project / "app.py").write_text(f"from os import _exit\n{source_code}")
    assert subprocess.run([UBENCH_EXECUTABLE, "run", "--model=python:app:f"]).returncode == 3


@pytest.mark.parametrize("constant_verdict", ["yes", "no"])
def test_judge_that_fails_sanity_checks_decides_no_gate(write_benchmark, constant_verdict):
    write_benchmark(make_cases(2), checks=["meaning", {"criterion": "It is polite."}])
    gate_results = run("mine", answer_correctly, judge=lambda _: constant_verdict)["mine"].gates
    assert {gate_result.verdict for gate_result in gate_results} == {"inconclusive"}
    for gate_result in gate_results:
        assert "failed 3 of 6" in gate_result.detail


def test_judge_that_passes_sanity_checks_decides_gate(write_benchmark):
    def compare_texts(judge_prompt):
        text_a, text_b = extract_judged_texts(judge_prompt)
        return text_a == text_b

    write_benchmark(make_cases(2), checks=["meaning"])
    assert run("mine", answer_correctly, judge=compare_texts).verdict == "pass"
    assert run("mine", answer_wrongly, judge=compare_texts).verdict == "fail"


@pytest.mark.parametrize("check", [{"criterion": "Apt."}, {"judge": "{input} {output} {{x}}?"}])
def test_judge_receives_entire_conversation(write_benchmark, check):
    judge_prompts = []

    def record_prompt(judge_prompt):
        judge_prompts.append(judge_prompt)
        return "yes"

    write_benchmark([{"question": "One?", "turns": ["Two?"]}], checks=[check])
    run("mine", str.upper, judge=record_prompt)
    assert r"user: One?\nassistant: ONE?\nuser: Two?" in judge_prompts[-1]


@pytest.mark.parametrize(
    "benchmark_path", [*BUILT_IN_PATHS, *EXAMPLE_PATHS], ids=lambda path: path.name
)
@pytest.mark.slow
def test_built_in_benchmark_kills_every_mutant_and_passes_oracle(benchmark_path):
    benchmark = discovery.load(benchmark_path)
    mutation_result = run_mutation_test(benchmark)
    assert mutation_result.survivors == []
    assert mutation_result.oracle_failures == []
    assert mutation_result.killed[0] == "silence"
    assert bool(mutation_result.not_tried) == (benchmark.name in BENCHMARKS_WITH_UNTRIED_CHECKS)


def test_audit_reports_surviving_mutants_and_failing_answers(write_benchmark, run_cli):
    write_benchmark(
        [{"question": f"Is it {city}?", "answer": city} for city in ("Oslo", "Rome", "Bern")],
        checks=["contains", {"forbidden": "Bern"}],
        gates={"contains": "all", "forbidden": 0},
    )
    cli_result = run_cli("audit", "mine", "--json")
    mutation_json = cli_result.json["mine"]["mutations"]
    assert cli_result.exit_code == 1
    assert mutation_json["survivors"] == ["an echo of the question", "the answer negated"]
    failure_locations = [line.partition(": ")[0] for line in mutation_json["oracle_failures"]]
    assert failure_locations == ["mine.jsonl:3"]
    assert mutation_json["not_tried"] == []
    assert "mutants that pass" in run_cli("audit", "mine").stdout
