import pytest


@pytest.mark.parametrize(
    ("model", "expected_advice"),
    [
        ("anthropic:claude-x", "write litellm:anthropic/claude-x"),
        ("google:gemini-x", "write litellm:gemini/gemini-x"),
        ("azure_openai:mine", "write litellm:azure/mine"),
        ("litellm:claude-x", "names no provider"),
        ("litellm:ollama/m", "write ollama/m"),
    ],
)
def test_model_in_foreign_syntax_gets_a_suggestion(
    write_benchmark, run_cli, model, expected_advice
):
    cli_result = run_cli("run", write_benchmark(), "--model", model)
    assert cli_result.exit_code == 2
    assert expected_advice in cli_result.stderr
