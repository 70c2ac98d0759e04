"""Cases that are exported to a Hugging Face dataset are read back unchanged."""

import pytest
from datasets import load_dataset
from hypothesis import given, settings
from hypothesis import strategies as st

from ubench_tasks import Case, UbenchError, load, run
from ubench_tasks.data.flat_rows import decode_row, encode_case
from ubench_tasks.data.loader import build_cases, read_cases

CASES = [
    {"question": "a", "answer": "42", "checks": [{"forbidden": "42"}], "category": "billing"},
    {"question": "b", "answer": 42, "source": "ticket 7", "tags": ["rare", "two words"]},
    {"question": "c", "answer": '{"a": 1}', "filter": ["slow"], "plan": "gold", "seats": 3},
    {"question": "d", "answer": {"a": 1}, "turns": ["And then?"], "origin": "shared"},
    {"question": "e", "answer": ["x", "y"], "context": ["One.", "Two."], "output": "logged"},
    {"question": "g", "answer": {"a": 1, "A": 2}, "unit": "mg", "Unit": "Mg"},
    {"question": "[1]", "answer": True, "mission": 2, "note": None},
]
SILENT_CASE = {"question": "f", "answer": ""}
TRAINING_CASES = [{"question": "t", "answer": "u", "region": "north"}]
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda items: st.lists(items, max_size=2) | st.dictionaries(st.text(), items, max_size=2),
    max_leaves=4,
)


@pytest.fixture
def exported_benchmark(write_benchmark, run_cli):
    write_benchmark(TRAINING_CASES, name="train").unlink()
    data_files = {"test": "mine.jsonl", "train": "train.jsonl"}
    write_benchmark([*CASES, SILENT_CASE], data=data_files, checks=["equals"])
    assert run_cli("export", "mine", "--dataset", "--out=export").exit_code == 0
    return load("mine")


@pytest.mark.parametrize("split", ["test", "train"])
def test_export_round_trips_every_key(exported_benchmark, project, split):
    assert read_cases(project / f"export/mine/{split}.parquet") == exported_benchmark.load_split(
        split
    )


def test_export_with_different_keys_in_each_split_loads(exported_benchmark):
    assert list(load_dataset("export/mine")["train"]["region"]) == ["north"]


def test_export_round_trips_through_json_lines(exported_benchmark, project):
    exported_benchmark.dataset().to_json(project / "copy.jsonl")
    assert read_cases(project / "copy.jsonl") == exported_benchmark.cases


def test_export_round_trips_through_csv(exported_benchmark, project):
    exported_benchmark.dataset().select(range(len(CASES))).to_csv(project / "copy.csv")
    assert read_cases(project / "copy.csv") == exported_benchmark.cases[: len(CASES)]


@pytest.mark.parametrize("source", ["export/mine/test.parquet", "hf:export/mine"])
def test_import_of_an_export_keeps_per_case_checks(exported_benchmark, run_cli, project, source):
    assert run_cli("import", source, "--out=copy.jsonl").exit_code == 0
    assert read_cases(project / "copy.jsonl")[0].checks == exported_benchmark.cases[0].checks


def test_failing_benchmark_still_fails_on_its_export(write_benchmark, run_cli):
    write_benchmark(CASES[:1], checks=["equals"])
    run_cli("export", "mine", "--dataset", "--out=export")
    write_benchmark(name="copy", data={"test": "export/mine/test.parquet"}, checks=["equals"])
    assert run("copy", lambda question: "42").verdict == "fail"


def test_edited_cell_that_is_not_json_raises_error_with_row_number(exported_benchmark, project):
    exported_benchmark.dataset().map(lambda row: {"answer": "{"}).to_parquet("edited.parquet")
    with pytest.raises(UbenchError, match="row 2: the cell in column `answer` must be JSON"):
        read_cases(project / "edited.parquet")


@settings(max_examples=40)
@given(answer=JSON_VALUES, extra=JSON_VALUES)
def test_flat_row_round_trips_any_json_value(answer, extra):
    case = Case("id", "question", answer, fields={"extra": extra})
    assert build_cases([(decode_row(encode_case(case)), "")]) == (case,)


def test_flat_row_round_trips_keys_that_differ_only_in_case():
    case = Case("id", "question", {"a": 1, "A": 2})
    assert build_cases([(decode_row(encode_case(case)), "")]) == (case,)
