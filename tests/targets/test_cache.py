"""A reply is reused exactly while everything that produced it is unchanged."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from saved_models import save_adapter, save_model

from ubench_tasks import UbenchError, open_target, run
from ubench_tasks.config.run_config import RunConfig
from ubench_tasks.runner.dry_run import estimate_calls

SHORT_GENERATION = {"max_new_tokens": 4}
CLI_THEN_LIST_MODULES = [
    sys.executable,
    "-c",
    "import sys, ubench_tasks.cli as cli; cli.main(); print(*sys.modules)",
]


def count_cached(model, **options):
    return run("mine", model, **options)["mine"].cached_count


def generate_texts(model, **options):
    return [attempt.reply.text for attempt in run("mine", model, **options)["mine"].attempts]


@pytest.mark.slow
def test_cache_misses_only_changed_requests(write_benchmark, model_directory):
    write_benchmark("abc", generation=SHORT_GENERATION)
    assert count_cached(model_directory) == 0
    assert count_cached(model_directory) == 3
    assert count_cached(model_directory, cache=False) == 0

    write_benchmark(
        "xyz", generation=SHORT_GENERATION, checks=["label", "format"], gates={"format": 0.5}
    )
    assert count_cached(model_directory) == 3

    write_benchmark(["a", {"question": "edited", "answer": "b"}, "c"], generation=SHORT_GENERATION)
    call_estimate = estimate_calls("mine", RunConfig(model=model_directory))["mine"]
    assert call_estimate.cached_count == 2
    assert call_estimate.call_count == 1
    assert call_estimate.max_reply_tokens == 4
    assert call_estimate.prompt_tokens == len("<user>edited\n<assistant>")
    assert count_cached(model_directory) == 2
    assert count_cached(model_directory, system="Another prompt") == 0
    assert count_cached(model_directory, dtype="bfloat16") == 0

    write_benchmark("abc", generation={"max_new_tokens": 5})
    assert count_cached(model_directory) == 0


@pytest.mark.slow
def test_cache_detects_weights_overwritten_with_the_same_mtime(
    write_benchmark, model_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr("ubench_tasks.targets.cache.SETTLED_SECONDS", -1)
    write_benchmark(generation=SHORT_GENERATION)
    target = open_target(model_directory)
    original_texts = generate_texts(target)
    weights_path = model_directory / "model.safetensors"
    original_status = weights_path.stat()
    other_directory = save_model(tmp_path / "other", seed=1)
    shutil.copyfile(other_directory / weights_path.name, weights_path)
    os.utime(weights_path, ns=(original_status.st_atime_ns, original_status.st_mtime_ns))

    new_texts = generate_texts(target)

    assert new_texts != original_texts
    assert new_texts == generate_texts(other_directory, cache=False)


@pytest.mark.slow
def test_cache_detects_an_overwritten_adapter_or_chat_template(
    write_benchmark, model_directory, tmp_path
):
    write_benchmark(generation=SHORT_GENERATION)
    adapter_directory = str(save_adapter(model_directory, tmp_path / "adapter"))
    assert count_cached(model_directory) == 0
    assert count_cached(model_directory, adapter=adapter_directory) == 0
    assert count_cached(adapter_directory) == 2

    save_adapter(model_directory, adapter_directory, seed=1)
    assert count_cached(adapter_directory) == 0

    (model_directory / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    assert count_cached(model_directory) == 0


@pytest.mark.slow
def test_cache_is_shared_by_copies_of_a_model(write_benchmark, model_directory, tmp_path):
    write_benchmark(generation=SHORT_GENERATION)
    assert count_cached(model_directory) == 0
    assert count_cached(shutil.copytree(model_directory, tmp_path / "copy")) == 2


@pytest.mark.slow
def test_fully_cached_run_does_not_import_torch(write_benchmark, model_directory):
    write_benchmark(generation=SHORT_GENERATION)
    count_cached(model_directory)

    command = [*CLI_THEN_LIST_MODULES, "run", "mine", "--model", model_directory]
    output_text = subprocess.check_output(command, text=True)

    assert "2 cached" in output_text
    assert not {"torch", "transformers"} & set(output_text.split())


def test_function_is_cached_only_with_app_version_or_app_source(write_benchmark, project):
    def answer_question(question):
        return "a"

    write_benchmark()
    assert [count_cached(answer_question) for _ in range(2)] == [0, 0]
    assert [count_cached(answer_question, app_version=version) for version in "112"] == [0, 2, 0]

    (project / "prompts").mkdir()
    (project / "prompts/one.txt").write_text("one")
    assert [count_cached(answer_question, app_source=["prompts"]) for _ in range(2)] == [0, 2]
    (project / "prompts/two.txt").write_text("two")
    assert count_cached(answer_question, app_source=["prompts"]) == 0

    with pytest.raises(UbenchError, match="names no file"):
        count_cached(answer_question, app_source=["missing"])


def test_cache_is_disabled_for_code_edited_after_import(write_benchmark, project):
    write_benchmark()
    (project / "app.py").write_text("def answer(question): return 'a'")
    assert [count_cached("python:app:answer", app_source=["app.py"]) for _ in range(2)] == [0, 2]

    time.sleep(0.05)  # file timestamps are coarse
    (project / "app.py").write_text("def answer(question): return 'b'")
    assert [count_cached("python:app:answer", app_source=["app.py"]) for _ in range(2)] == [0, 0]


def test_cache_keeps_replies_of_an_interrupted_run_but_no_errors(write_benchmark):
    pending_errors = {"q1": RuntimeError, "q3": KeyboardInterrupt}

    def answer_question(question):
        if question in pending_errors:
            raise pending_errors.pop(question)
        return "a"

    write_benchmark("aaaaa")
    with pytest.raises(KeyboardInterrupt):
        count_cached(answer_question, app_version="1")

    attempts = run("mine", answer_question, app_version="1")["mine"].attempts
    assert [attempt.reply.is_cached for attempt in attempts] == [True, False, True, False, False]


@pytest.mark.slow
def test_cache_is_shared_by_concurrent_processes(write_benchmark, project):
    write_benchmark("a" * 500)
    (project / "app.py").write_text("def answer(question): return {'label': 'a'}")
    cli_arguments = ["run", "mine", "--model=python:app:answer", "--app-version=1", "--json"]
    command = [*CLI_THEN_LIST_MODULES, *cli_arguments]

    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    run_reports = [json.loads(process.communicate()[0].splitlines()[0]) for process in processes]

    assert [run_report["verdict"] for run_report in run_reports] == ["pass"] * 4
    assert count_cached("python:app:answer", app_version="1") == 500


def test_corrupt_cache_raises_an_error_with_advice(write_benchmark, project):
    write_benchmark()
    (project / ".ubench").mkdir()
    (project / ".ubench/replies.sqlite").write_text("not a database" * 100)
    with pytest.raises(UbenchError, match="delete the file"):
        count_cached(str, app_version="1")


def test_cache_distinguishes_functions_with_the_same_name(write_benchmark):
    def make_classifier(label):
        return lambda _: {"label": label}

    write_benchmark("aa")
    functions = [
        make_classifier("a"),
        make_classifier("b"),
        lambda _: {"label": "a"},
        lambda _: {"label": "b"},
    ]
    has_passed = [run("mine", function, app_version="1").passed for function in functions]
    assert has_passed == [True, False, True, False]
