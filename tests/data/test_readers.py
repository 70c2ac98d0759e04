"""Every file format gives the same cases, and no invalid row is dropped silently."""

import csv
import json
from datetime import date
from pathlib import Path

import pytest
from datasets import ClassLabel, Dataset, load_dataset
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from ubench_tasks import UbenchError, load
from ubench_tasks.data.loader import read_cases

PAIRS = [("Is it; on?", "no"), ('Say "it", Bond', "007"), ("When?", "2024-01-01")]
ROWS = [{"Query": question, "Response": answer} for question, answer in PAIRS]
JSON_OBJECTS = list(map(json.dumps, ROWS))
TSV_LINES = "".join(f"{question}\t{answer}\n" for question, answer in PAIRS)
TEXTS_BY_FILE_NAME = {
    "a.jsonl": "\n".join(JSON_OBJECTS),
    "together.txt": "```json\n" + "".join(JSON_OBJECTS) + "\n```",
    "a.json": json.dumps({"name": "x", "rows": ROWS}, indent=2),
    "a.yaml": "".join(f"- input: {question}\n  output: {answer}\n" for question, answer in PAIRS),
    "a.csv": 'My tests\n\nINPUT;Output\n"Is it; on?";no\n;\nSay "it", Bond; 007\nWhen?;2024-01-01',
    "fenced.tsv": f"```\ninput\toutput\n{TSV_LINES}```",
    "a.tsv": f"question\tanswer\n{TSV_LINES}",
}
TEXTS = st.text('ab,;"\n{}\\é ', min_size=1, max_size=700).map(lambda text: f"x{text}x")


def get_pairs(cases):
    return [(case.question, case.answer) for case in cases]


def read_pairs(file_name):
    return get_pairs(read_cases(Path(file_name)))


def write_workbook(file_name):
    workbook = Workbook()
    for cells in (["Tests"], [], ["Question", "Answer"], PAIRS[0], [PAIRS[1][0], 7]):
        workbook.active.append(cells)
    workbook.active["B5"].number_format = "000"
    workbook.active.append(["When?", date(2024, 1, 1)])
    workbook.save(file_name)


@pytest.mark.parametrize("file_name", [*TEXTS_BY_FILE_NAME, "a.xlsx", "a.parquet"])
def test_import_and_load_read_same_cases_from_every_format(file_name, run_cli, write_benchmark):
    if file_name == "a.xlsx":
        write_workbook(file_name)
    elif file_name == "a.parquet":
        Dataset.from_list(ROWS).to_parquet(file_name)
    else:
        Path(file_name).write_text(TEXTS_BY_FILE_NAME[file_name])
    assert run_cli("import", file_name, "--out=out.jsonl").exit_code == 0
    assert read_pairs("out.jsonl") == PAIRS
    assert get_pairs(load(write_benchmark(data={"test": file_name})).cases) == PAIRS


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_read_cases_round_trips_any_text_in_csv_and_json(expected_pairs, separator):
    with Path("any.csv").open("w", newline="") as csv_file:
        csv_writer = csv.writer(csv_file, delimiter=separator)
        csv_writer.writerows([("question", "answer"), *expected_pairs])
    json_rows = [{"input": question, "output": answer} for question, answer in expected_pairs]
    Path("any.json").write_text("".join(map(json.dumps, json_rows)))
    assert read_pairs("any.csv") == expected_pairs
    assert read_pairs("any.json") == expected_pairs


def test_import_reports_every_skipped_row_and_load_skips_none(run_cli, write_benchmark):
    conflicting_object = '{"question": "when?", "answer": "never"}'
    raw_lines = ["Sure, here:", conflicting_object, *JSON_OBJECTS, JSON_OBJECTS[2], '{"quest']
    Path("raw.txt").write_text("\n".join(raw_lines))

    import_result = run_cli("import", "raw.txt", "--out=out.jsonl")

    assert sorted(read_pairs("out.jsonl")) == sorted(PAIRS)
    skipped_line_numbers = [line.split(":")[1] for line in import_result.stderr.splitlines()]
    assert skipped_line_numbers == ["1", "7", "2", "6"]
    assert "raw.txt:2: CONFLICT" in import_result.stderr
    assert "ubench import" in run_cli("cases", write_benchmark(data={"test": "raw.txt"})).stderr
    assert "--overwrite" in run_cli("import", "raw.txt", "--out=out.jsonl").stderr
    assert run_cli("import", "raw.txt", "--out=raw.txt", "--overwrite").exit_code == 2


@pytest.mark.parametrize(
    ("csv_text", "expected_error"),
    [
        ("question,answer\nHi, you,a\n", "bad.csv:2: the row has more cells"),
        ('question,answer\nq,a\n"open,a\nr,b\n', "bad.csv:3: a quote"),
        ("first,second\nq,a\n", "among first, second"),
        ("prompt,input,answer\np,q,a\n", "both prompt and input"),
    ],
)
def test_ambiguous_table_is_rejected(run_cli, write_benchmark, csv_text, expected_error):
    Path("bad.csv").write_text(csv_text)
    assert expected_error in run_cli("cases", write_benchmark(data={"test": "bad.csv"})).stderr


def test_row_without_answer_cell_is_rejected(run_cli):
    Path("short.csv").write_text("question,label,answer.city,tags\nq,a,Ede\nr,a\n")
    assert "short.csv:3: the row is short" in run_cli("init", "other", "--from=short.csv").stderr


def test_object_nested_in_invalid_row_does_not_become_case(run_cli):
    Path("raw.txt").write_text('{"question": "q", "answer": {"text": "inner"}\n' + JSON_OBJECTS[0])
    run_cli("import", "raw.txt", "--out=out.jsonl")
    assert read_pairs("out.jsonl") == PAIRS[:1]


def test_filtered_dataset_is_imported_and_exported(run_cli, write_benchmark):
    source_dataset = Dataset.from_dict({"sentence": ["a", "b", "c"], "label": [0, 1, 1]})
    source_dataset = source_dataset.cast_column("label", ClassLabel(names=["sad", "glad"]))
    source_dataset.to_parquet("public/test.parquet")
    import_options = ["--map=question=sentence", "--where=label=glad", "--out=slice.jsonl"]

    assert run_cli("import", "hf:public", *import_options).exit_code == 0
    assert read_pairs("slice.jsonl") == [("b", {"label": "glad"}), ("c", {"label": "glad"})]

    benchmark_path = write_benchmark(data={"test": "slice.jsonl"})
    assert run_cli("export", benchmark_path, "--dataset").exit_code == 0
    assert load_dataset("mine")["test"]["question"] == ["b", "c"]


@pytest.mark.parametrize(
    ("file_name", "file_text"),
    [
        ("cases.jsonl", '{"question": "q", "answer": {"a": 1, "A": 2}}'),
        ("cases.yaml", "- {question: q, answer: {a: 1, A: 2}}"),
        ("cases.csv", 'question,answer\nq,"{""a"": 1, ""A"": 2}"'),
    ],
)
def test_import_round_trips_keys_that_differ_only_in_case(run_cli, file_name, file_text):
    Path(file_name).write_text(file_text)
    assert run_cli("import", file_name, "--out=out.jsonl").exit_code == 0
    assert read_pairs(file_name) == [("q", {"a": 1, "A": 2})]
    assert read_pairs("out.jsonl") == [("q", {"a": 1, "A": 2})]


def test_identical_key_with_two_values_is_rejected():
    Path("cases.jsonl").write_text('{"question": "q", "answer": {"a": 1, "a": 2}}')
    with pytest.raises(UbenchError, match=r"cases.jsonl:1: .*the key 'a' has two values"):
        read_pairs("cases.jsonl")


@pytest.mark.parametrize("file_name", ["cases.json", "cases.yaml"])
@pytest.mark.parametrize("key", ["answer", "label", "id", "context"])
def test_two_spellings_of_reserved_key_with_different_values_are_rejected(file_name, key):
    Path(file_name).write_text(json.dumps([{"question": "q", key: "a", key.upper(): "b"}]))
    expected_error = f"{file_name}:1: '{key}' and '{key.upper()}' are one key with two values"
    with pytest.raises(UbenchError, match=expected_error):
        read_pairs(file_name)


def test_two_spellings_of_answer_column_with_different_values_are_rejected():
    Path("cases.csv").write_text("question,Answer,answer\nq,a,b\n")
    with pytest.raises(UbenchError, match=r"cases\.csv:2: 'Answer' and 'answer' are one key"):
        read_pairs("cases.csv")
