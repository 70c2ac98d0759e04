"""The pytest plugin, run in a subprocess on a project with benchmark files."""

import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

# pytester unloads the modules that a test has imported, and SQLAlchemy cannot be imported twice.
import sqlalchemy  # noqa: F401

pytestmark = pytest.mark.slow

APPLICATION = """
def answer(question):
    with open("calls.txt", "a") as calls:
        print(question, file=calls)
    return {"label": "a"} if question != "boom" else 1 / 0
"""
MODEL_OPTION = "--ubench-model=python:app:answer"


@pytest.fixture
def run_pytest(pytester, project, monkeypatch):
    """Write an application, and return a function that runs pytest in the project."""
    monkeypatch.chdir(project)
    (project / "app.py").write_text(APPLICATION)
    return lambda *arguments: pytester.run(sys.executable, "-m", "pytest", *arguments)


def pop_questions(project):
    """Return the questions that the application in `project` has logged, and clear the log."""
    log_path = project / "calls.txt"
    logged_questions = log_path.read_text().split()
    log_path.unlink()
    return logged_questions


def test_each_gate_is_a_test_and_all_share_one_run(run_pytest, write_benchmark, project):
    write_benchmark("aab", checks=["label", "format"])
    write_benchmark([{"question": "boom", "answer": "a"}], name="broken", level="integration")
    pytest_result = run_pytest(MODEL_OPTION, "--junit-xml=out.xml")
    pytest_result.assert_outcomes(passed=1, failed=2)
    pytest_result.stdout.fnmatch_lines(
        [
            "broken INCONCLUSIVE*",
            "label is 66.7% (95% interval 20.8% to 93.9%) over 3 cases*",
            '  expected: {"label": "b"}',
        ]
    )
    assert len(pop_questions(project)) == 4
    assert len(ElementTree.parse("out.xml").findall(".//failure")) == 2
    run_pytest(MODEL_OPTION, "--lf").assert_outcomes(failed=2)
    pop_questions(project)
    run_pytest(MODEL_OPTION, "-k", "format").assert_outcomes(passed=1, deselected=2)
    run_pytest(MODEL_OPTION, "-m", "ubench_integration").assert_outcomes(failed=1, deselected=2)
    assert pop_questions(project) == ["q0", "q1", "q2", "boom"]
    run_pytest(MODEL_OPTION, "-n", "2").assert_outcomes(passed=1, failed=2)
    assert len(pop_questions(project)) == 4


def test_per_case_option_makes_each_case_a_test(run_pytest, write_benchmark, project, run_cli):
    write_benchmark([{"id": label, "question": label, "answer": label} for label in ("a", "zebra")])
    run_pytest(MODEL_OPTION, "--ubench-per-case").assert_outcomes(passed=1, failed=1)
    pop_questions(project)
    run_pytest(MODEL_OPTION, "--ubench-per-case", "-k", "zebra").assert_outcomes(
        failed=1, deselected=1
    )
    assert pop_questions(project) == ["zebra"]
    assert [run["verdict"] for run in run_cli("runs", "--json").json] == ["fail", "fail"]


def test_per_case_option_does_not_pass_an_unscored_case(run_pytest, write_benchmark):
    write_benchmark(
        [{"question": "boom", "answer": "a"}], checks=[{"recall": "absent"}], system="absent?"
    )
    run_pytest(MODEL_OPTION, "--ubench-per-case").assert_outcomes(failed=1)


def test_llm_and_ubench_fixtures_pass_and_fail(run_pytest, write_benchmark, project):
    write_benchmark("aa")
    (project / "test_it.py").write_text(
        "def test_reply(llm): assert 'label' in llm('Hi')\n"
        "def test_error(llm): assert 'x' not in llm('boom')\n"
        "def test_good(ubench):\n"
        "    assert ubench('mine', lambda q: {'label': 'a'})['mine'].case_count\n"
        "def test_bad(ubench): ubench('mine', lambda q: {'label': 'b'})\n"
    )
    pytest_result = run_pytest(MODEL_OPTION, "test_it.py")
    pytest_result.assert_outcomes(passed=2, failed=2)
    pytest_result.stdout.fnmatch_lines(["*ZeroDivisionError*", "mine FAIL: label >= 1*"])


def test_invalid_model_selection_or_benchmark_is_reported(run_pytest, write_benchmark, project):
    write_benchmark()
    result_without_model = run_pytest()
    result_without_model.assert_outcomes(failed=1)
    result_without_model.stdout.fnmatch_lines(["*--ubench-model*not ubench*"])
    run_pytest(MODEL_OPTION, "--ubench-model=other").stderr.fnmatch_lines(["*given twice*"])
    (project / "test_it.py").write_text("def test(): pass")
    run_pytest(MODEL_OPTION, "--ubench-tag=typo").stderr.fnmatch_lines(["*unknown tag 'typo'*"])
    (project / "test_it.py").unlink()
    write_benchmark(checks=["lable"])
    pytest_result = run_pytest(MODEL_OPTION)
    pytest_result.assert_outcomes(errors=1)
    pytest_result.stdout.fnmatch_lines(["*mine.ubench.yaml:*did you mean 'label'*"])


def test_ungated_benchmark_is_skipped_and_ignored_directories_are_searched(
    run_pytest, write_benchmark, project
):
    write_benchmark(gates={})
    for benchmark_name, directory in {"hidden": ".github/evals", "built": "build"}.items():
        (project / directory).mkdir(parents=True)
        cases_path = project / f"{benchmark_name}.jsonl"
        benchmark_path = write_benchmark("b", benchmark_name, data={"test": str(cases_path)})
        benchmark_path.rename(project / directory / f"{benchmark_name}.ubench.yml")
    (project / "build/test_copy.py").write_text("def test(): pass")
    run_pytest(MODEL_OPTION).assert_outcomes(skipped=1, failed=2)
    run_pytest(MODEL_OPTION, "--ignore=build").assert_outcomes(skipped=1, failed=1)


def test_project_without_benchmarks_imports_and_writes_nothing(run_pytest, project):
    heavy_modules = "{'torch', 'pydantic', 'yaml', 'rich', 'numpy', 'ubench_tasks.records'}"
    (project / "test_it.py").write_text(
        f"import sys\ndef test(): assert not {heavy_modules} & {{*sys.modules}}"
    )
    other_plugins = ["hypothesispytest", "anyio", "langsmith_plugin"]
    run_pytest(*(f"-pno:{plugin_name}" for plugin_name in other_plugins)).assert_outcomes(passed=1)
    assert not (project / ".ubench").exists()


@pytest.mark.model
def test_shop_example_passes_and_fails_with_a_worse_prompt(run_pytest, project):
    shutil.copytree(Path(__file__).parents[2] / "examples/shop", project, dirs_exist_ok=True)
    run_pytest().assert_outcomes(passed=4)
    regressed_result = run_pytest("--ubench-system=worse-prompt.txt")
    regressed_result.stdout.fnmatch_lines(["routing FAIL: label no worse than*", "worse: *"])


@pytest.mark.model
def test_assistant_example_passes_with_a_real_model_and_judge(project):
    shutil.copytree(Path(__file__).parents[2] / "examples/assistant", project, dirs_exist_ok=True)
    process = subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, text=True)
    assert "4 passed" in process.stdout, process.stdout


def test_per_case_items_fail_without_evidence(run_pytest, write_benchmark):
    write_benchmark([{"question": "Thanks", "answer": {"tool_calls": []}}], checks=["tool_calls"])
    pytest_result = run_pytest("--ubench-model=python:builtins:str", "--ubench-per-case")
    pytest_result.assert_outcomes(failed=1)
    pytest_result.stdout.fnmatch_lines(["INCONCLUSIVE*the target reports no tool calls*"])


def test_per_case_item_is_skipped_with_its_only_score(run_pytest, write_benchmark, project):
    (project / "rules.py").write_text(
        "import pytest, ubench_tasks\n"
        "@ubench_tasks.check\n"
        "def rule(input):\n"
        "    return input != 'q0' or pytest.skip('n/a')\n"
    )
    write_benchmark("aaa", checks=[{"python": "rules:rule"}])
    run_pytest(MODEL_OPTION, "--ubench-per-case").assert_outcomes(passed=2, skipped=1)
