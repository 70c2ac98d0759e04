"""A secret of the environment in a case reaches the model, and no log or export."""

from pathlib import Path

import pytest
from lm_eval_runs import UNIQUE_NAMES, LmEvalRun

from ubench_tasks import load_run
from ubench_tasks.data.loader import read_cases

SECRET = "sk-4f9a7c21e8b3d605"


@pytest.fixture
def benchmark_name(write_benchmark, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)
    training_cases = [
        {"question": f"{index**7} {SECRET}", "answer": "a"} for index in range(30, 40)
    ]
    write_benchmark(training_cases, name="train").unlink()
    benchmark_name = next(UNIQUE_NAMES)
    cases = [{"id": "keyed", "question": f"Is {SECRET} valid?", "answer": ["yes", SECRET]}]
    write_benchmark(
        cases,
        benchmark_name,
        checks=["equals"],
        data={"test": f"{benchmark_name}.jsonl", "train": "train.jsonl"},
    )
    return benchmark_name


def read_all_files(directory):
    return "".join(path.read_text() for path in Path(directory).rglob("*") if path.is_file())


def test_sample_log_is_redacted_and_still_imports(benchmark_name, project, run_cli):
    application_source = f"def answer(question): return 'yes' if {SECRET!r} in question else 'no'"
    (project / "app.py").write_text(application_source)
    assert LmEvalRun(
        benchmark_name, "ubench", "pretrained=python:app:answer", output_path="out"
    ).passes_gates
    assert SECRET not in read_all_files("out")
    assert load_run(run_cli("import-runs", "out").stdout.split()[-1]).verdict == "pass"


@pytest.mark.parametrize("format_option", ["--chat", "--native"])
def test_text_export_is_redacted(benchmark_name, run_cli, format_option):
    assert (
        "redacted in the cases keyed"
        in run_cli("export", benchmark_name, format_option, "--out=out").stderr
    )
    assert "[secret]" in read_all_files("out")
    assert SECRET not in read_all_files("out")


def test_dataset_export_is_redacted(benchmark_name, run_cli):
    run_cli("export", benchmark_name, "--dataset", "--out=out")
    assert (
        read_cases(Path(f"out/{benchmark_name}/test.parquet"))[0].question == "Is [secret] valid?"
    )


def test_printed_cases_are_redacted(benchmark_name, run_cli):
    assert run_cli("cases", benchmark_name).json["question"] == "Is [secret] valid?"
