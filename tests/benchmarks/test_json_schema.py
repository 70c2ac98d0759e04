from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from ubench_tasks.benchmarks.json_schema import build_benchmark_schema

ROOT = Path(__file__).parents[2]
BENCHMARK_PATHS = sorted(
    path for directory in ("src", "examples") for path in (ROOT / directory).rglob("*.ubench.yaml")
)
MINIMAL_DEFINITION = {"name": "a", "data": {"test": "a.jsonl"}}


@pytest.fixture(scope="module", name="validator")
def build_validator():
    schema = build_benchmark_schema()
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


@pytest.mark.parametrize("path", BENCHMARK_PATHS, ids=lambda path: path.name)
def test_schema_accepts_built_in_and_example_files(validator, path):
    validator.validate(YAML(typ="safe", pure=True).load(path.read_text()))


@pytest.mark.parametrize(
    "invalid_keys",
    [
        {"check": ["label"]},
        {"checks": ["lable"]},
        {"checks": [{"length": {"maximum": 3}}]},
        {"gates": {"label": {"least": 0.9}}},
        {"system": {"path": "prompt.txt"}},
    ],
)
def test_schema_rejects_misspelled_keys(validator, invalid_keys):
    assert validator.is_valid(
        MINIMAL_DEFINITION | {"checks": [{"contains": ["a", 1]}, {"length": {"max": 3}}]}
    )
    assert not validator.is_valid(MINIMAL_DEFINITION | invalid_keys)


def test_init_points_editors_to_the_schema(run_cli, validator):
    run_cli("init", "tests/shop")
    benchmark_text = Path("tests/shop.ubench.yaml").read_text()
    schema_reference = benchmark_text.splitlines()[0].removeprefix(
        "# yaml-language-server: $schema="
    )
    assert Path("tests", schema_reference).read_text() == run_cli("schema").stdout
    validator.validate(YAML(typ="safe", pure=True).load(benchmark_text))
