"""Models that `[tool.ubench.models]` names, alone and several in one command."""

import pytest
from mock_providers import API_KEY, MockOpenAI

from ubench_tasks import UbenchError, open_target, run

PYPROJECT_TEMPLATE = """[tool.ubench]
acceptance = "good"
[tool.ubench.models]
app = "python:app:answer"
bad = {{model = "openai:m", base_url = "{bad_url}", extra_body = {{seed = 1}}}}
[tool.ubench.models.good]
model = "openai:m"
base_url = "{good_url}"
api_key_env = "GOOD_KEY"
price = [1, 2.5]
"""


@pytest.fixture
def mock_services(serve_handler, project, write_benchmark, monkeypatch):
    """Write a project with the named models `good`, `bad` and `app`; return the first two."""
    cases = [{"question": letter, "answer": letter} for letter in "abc"]
    write_benchmark(cases, checks=["equals"], gates={"equals": 1})
    monkeypatch.setenv("GOOD_KEY", API_KEY)
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    good_service = MockOpenAI()
    bad_service = MockOpenAI(answer=lambda _: "a")
    (project / "app.py").write_text("def answer(question):\n    return question\n")
    pyproject_text = PYPROJECT_TEMPLATE.format(
        good_url=serve_handler(good_service.handle_request),
        bad_url=serve_handler(bad_service.handle_request),
    )
    (project / "pyproject.toml").write_text(pyproject_text)
    return good_service, bad_service


def test_several_models_give_a_run_each_and_a_leaderboard(mock_services, run_cli):
    good_service, bad_service = mock_services
    failing_command = run_cli("run", "--model=bad", "--model=good", "--concurrency=2", "--json")
    assert failing_command.exit_code == 1
    assert [run_json["verdict"] for run_json in failing_command.json["runs"]] == ["fail", "pass"]
    top_entry, bottom_entry = failing_command.json["leaderboard"]["benchmarks"]["mine"]["standings"]
    assert top_entry["model"] == "good (openai:m)"
    assert bottom_entry["model"] == "bad (openai:m)"
    assert top_entry["cost_of_1000_cases"]
    assert not bottom_entry["cost_of_1000_cases"]
    assert "seed" not in good_service.bodies[-1]
    assert "seed" in bad_service.bodies[-1]

    passing_command = run_cli("run", "--model=app", "--model=good")
    assert passing_command.exit_code == 0
    assert "not greedy" in passing_command.stdout
    assert "bad" not in passing_command.stdout
    assert run_cli("restart", "last").exit_code == 0


def test_base_url_does_not_apply_to_a_named_model(mock_services, run_cli, serve_handler):
    unnamed_service = MockOpenAI()
    base_url = serve_handler(unnamed_service.handle_request)
    assert run_cli("run", "--model=good", "--model=openai:x", "--base-url", base_url).exit_code == 0
    assert {body["model"] for body in unnamed_service.bodies} == {"x"}
    rejected_command = run_cli("run", "--model=good", "--model=bad", "--base-url", base_url)
    assert "--base-url applies to none" in rejected_command.stderr


def test_error_of_one_model_leaves_the_others_ranked(mock_services, run_cli, monkeypatch):
    monkeypatch.setenv("GOOD_KEY", "a-wrong-key-123")
    cli_result = run_cli("run", "--model=good", "--model=app")
    assert cli_result.exit_code == 2
    assert "HTTP 401" in cli_result.stderr
    assert "app (" in cli_result.stdout


def test_model_name_works_as_target_level_and_judge(mock_services, write_benchmark):
    assert run("mine", open_target("good")).passed
    cases = [{"question": "a", "answer": "a"}]
    write_benchmark(cases, "final", checks=["equals"], level="acceptance")
    assert run("final")["final"].metrics["equals"].value == 1
    assert run("final", "good")["final"].metrics["equals"].value == 1
    with pytest.raises(UbenchError, match="acceptance benchmarks run only on"):
        run("final", "bad")
    write_benchmark(cases, "judged", checks=["meaning"])
    assert "bad (openai:m)" in run("judged", "app", judge="bad").usage


@pytest.mark.parametrize("flag_name", ["--update-baseline", "--accept-regression", "--quick"])
def test_several_models_reject_a_single_model_option(run_cli, flag_name):
    cli_result = run_cli("run", "--model=python:app:a", "--model=python:app:b", flag_name)
    assert cli_result.exit_code == 2
    assert f"{flag_name} requires a single --model" in cli_result.stderr
