"""An invalid `[tool.ubench]` table is reported with its line."""

import pytest

from ubench_tasks import UbenchError, run


@pytest.mark.parametrize(
    ("toml_line", "expected_error"),
    [
        ('prod = {model = "openai:m", api_key = "x"}', r"toml:3: prod: api_key must not be stored"),
        ('prod = {model = "openai:m", prize = [1, 2]}', r"toml:3: .*did you mean 'price'"),
        ('prod = {model = "ollama/m", price = [1]}', "--price must be IN,OUT"),
        ('prod = {base_url = "x"}', "model is required"),
        ('"a:b" = "x"', "toml:3: a model name must contain only"),
        ('prods = "openai:m"', "did you mean 'prods'"),
    ],
)
def test_models_table_rejects_invalid_entry(write_benchmark, project, toml_line, expected_error):
    pyproject_text = f'[tool.ubench.models]\nother = "org/prod"\n{toml_line}'
    (project / "pyproject.toml").write_text(pyproject_text)
    with pytest.raises(UbenchError, match=expected_error):
        run(write_benchmark(), "prod")


def test_level_entry_rejects_invalid_value_with_its_line(write_benchmark, project):
    write_benchmark()
    pyproject_text = '[tool.ubench]\nunit = {model = "python:builtins:str", concurrency = 0}'
    (project / "pyproject.toml").write_text(pyproject_text)
    with pytest.raises(UbenchError, match=r"pyproject.toml:2: unit: concurrency must be"):
        run("mine")
