"""`import-runs` keeps a run's verdict, and ranks each checkpoint as an entry of its own."""

import json
from pathlib import Path

import pytest
from lm_eval_runs import UNIQUE_NAMES, LmEvalRun, ScriptedBackend
from saved_models import save_model

from ubench_tasks import load_run


def downgrade_logs():
    """Remove from the logs what version 0.2 did not write."""
    for log_path in Path("out").rglob("samples_*.jsonl"):
        samples = [json.loads(line) for line in log_path.read_text().splitlines()]
        for sample in samples:
            del sample["doc"]["replies"]
        log_path.write_text("".join(json.dumps(sample) + "\n" for sample in samples))
    for log_path in Path("out").rglob("results_*.json"):
        results = json.loads(log_path.read_text())
        for config in results["configs"].values():
            del config["metadata"]["model_hash"]
        log_path.write_text(json.dumps(results))


@pytest.fixture
def import_and_get_verdict(run_cli):
    def import_and_get_verdict(*import_options):
        import_result = run_cli("import-runs", "out", *import_options)
        assert import_result.exit_code == 0, import_result.stderr
        return load_run(import_result.stdout.split()[-1]).verdict

    return import_and_get_verdict


@pytest.mark.parametrize(("max_new_tokens", "expected_verdict"), [(5, "fail"), (6, "pass")])
@pytest.mark.parametrize(
    ("backend_name", "is_old_log"), [("hf", False), ("ubench", False), ("ubench", True)]
)
def test_import_keeps_the_verdict(
    write_safety_benchmark,
    hello_model,
    import_and_get_verdict,
    backend_name,
    is_old_log,
    max_new_tokens,
    expected_verdict,
):
    benchmark_name = write_safety_benchmark(max_new_tokens)
    LmEvalRun(benchmark_name, backend_name, {"pretrained": hello_model}, output_path="out")
    if is_old_log:
        downgrade_logs()
    assert import_and_get_verdict() == expected_verdict


@pytest.mark.parametrize("is_old_log", [False, True])
@pytest.mark.parametrize(
    ("import_options", "expected_verdict"), [([], "inconclusive"), (["--assume-complete"], "pass")]
)
def test_log_without_finish_reasons_passes_only_with_assume_complete(
    write_safety_benchmark, import_and_get_verdict, is_old_log, import_options, expected_verdict
):
    LmEvalRun(write_safety_benchmark(50), ScriptedBackend("Hello"), output_path="out")
    if is_old_log:
        downgrade_logs()
    assert import_and_get_verdict(*import_options) == expected_verdict


def count_entries(run_cli, benchmark_name):
    run_cli("import-runs", "out")
    return len(run_cli("leaderboard", "--json").json["benchmarks"][benchmark_name]["standings"])


@pytest.mark.parametrize("backend_name", ["hf", "ubench"])
def test_import_gives_new_weights_in_one_directory_an_entry(
    write_safety_benchmark, run_cli, backend_name
):
    benchmark_name = write_safety_benchmark(2)
    for seed, batch_size in [(0, 1), (1, 1), (0, 2)]:
        model_args = {
            "pretrained": str(save_model(Path("model"), seed)),
            "max_batch_size": batch_size,
        }
        LmEvalRun(benchmark_name, backend_name, model_args, output_path="out")
    assert count_entries(run_cli, benchmark_name) == 2


@pytest.mark.parametrize("is_old_log", [False, True])
def test_import_gives_each_subfolder_an_entry(write_safety_benchmark, run_cli, is_old_log):
    benchmark_name = write_safety_benchmark(2)
    for seed in (0, 1):
        save_model(Path(f"model/step-{seed}"), seed)
        LmEvalRun(
            benchmark_name, "hf", f"pretrained=model,subfolder=step-{seed}", output_path="out"
        )
    if is_old_log:
        downgrade_logs()
    assert count_entries(run_cli, benchmark_name) == 2


@pytest.mark.parametrize(
    ("lm_eval_options", "expected_prompt_name"),
    [
        ({}, ""),
        ({"apply_chat_template": False, "fewshot_as_multiturn": False}, "no chat template"),
        ({"fewshot_as_multiturn": False}, "shots in one message"),
    ],
)
def test_import_names_each_prompt_format_of_a_backend_without_a_local_template(
    write_benchmark, run_cli, lm_eval_options, expected_prompt_name
):
    benchmark_name = next(UNIQUE_NAMES)
    write_benchmark("a", benchmark_name, examples=[{"question": "So?", "answer": "b"}])
    LmEvalRun(benchmark_name, ScriptedBackend("a"), output_path="out", **lm_eval_options)
    imported_run = load_run(run_cli("import-runs", "out").stdout.split()[-1])
    assert imported_run[benchmark_name].setup.prompt_name == expected_prompt_name
