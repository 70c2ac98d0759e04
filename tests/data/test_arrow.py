"""Parquet files and datasets: class labels are decoded, and the size is limited."""

import json

import pyarrow
import pytest
from datasets import ClassLabel, Dataset, Features, List, Value
from pyarrow import parquet

from ubench_tasks import UbenchError, run
from ubench_tasks.data import tables
from ubench_tasks.data.arrow import decode_class_labels
from ubench_tasks.data.loader import read_cases
from ubench_tasks.files.disk import MEGABYTE


def write_labelled_parquet(labels, label_feature):
    columns = {"text": [f"q{index}" for index in range(len(labels))], "label": labels}
    features = Features({"text": Value("string"), "label": label_feature})
    Dataset.from_dict(columns, features).to_parquet("labelled.parquet")


def test_perfect_classifier_passes_on_class_labels(write_benchmark):
    write_labelled_parquet([1, 0], ClassLabel(names=["ham", "spam"]))
    write_benchmark(data={"test": "labelled.parquet"})
    labels_by_question = {"q0": "spam", "q1": "ham"}
    [result] = run("mine", lambda question: {"label": labels_by_question[question]}).results
    assert result.metrics["label"].value == 1


def test_list_of_class_labels_has_names(project):
    write_labelled_parquet([[1, 0]], List(ClassLabel(names=["ham", "spam"])))
    assert read_cases(project / "labelled.parquet")[0].answer == {"label": ["spam", "ham"]}


def test_unlabelled_row_has_no_answer(project):
    write_labelled_parquet([-1], ClassLabel(names=["ham", "spam"]))
    assert read_cases(project / "labelled.parquet")[0].answer is None


def test_import_reads_class_labels(run_cli, project):
    write_labelled_parquet([1, 0], ClassLabel(names=["ham", "spam"]))
    run_cli("import", "labelled.parquet", "--out=cases.jsonl")
    assert "spam" in json.dumps(read_cases(project / "cases.jsonl")[0].answer)


def test_sequence_of_structs_from_datasets_3_has_names():
    item_feature = {"kind": {"_type": "ClassLabel", "names": ["a", "b"]}}
    feature = {"spans": {"_type": "Sequence", "feature": item_feature}}
    assert decode_class_labels({"spans": {"kind": [1]}}, feature) == {"spans": {"kind": ["b"]}}


def test_class_index_without_a_name_is_rejected():
    with pytest.raises(ValueError, match="class index 2 is out of range"):
        decode_class_labels(2, {"_type": "ClassLabel", "names": ["a", "b"]})


def test_oversized_parquet_file_is_rejected_before_it_is_read(project, monkeypatch):
    monkeypatch.setattr(tables, "MAX_DATA_BYTES", MEGABYTE)
    parquet.write_table(pyarrow.table({"question": ["x" * 2 * MEGABYTE]}), project / "c.parquet")
    with pytest.raises(UbenchError, match=r"c.parquet: .* decompresses to 2 MB"):
        read_cases(project / "c.parquet")
