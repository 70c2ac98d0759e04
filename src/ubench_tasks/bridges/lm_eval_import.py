"""Imports lm-eval runs into the history, from the files that `--log_samples` writes."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.bridges.documents import decode_case
from ubench_tasks.bridges.lm_eval_log_upgrade import (
    has_scored_finish_reasons,
    infer_truncated_cases,
    upgrade_finish_reasons,
    upgrade_text_replies,
)
from ubench_tasks.bridges.lm_eval_logs import (
    MODEL_HASH_KEY,
    REPLIES_KEY,
    LoggedResults,
    LoggedSample,
    add_finish_advice,
    assume_complete,
    decode_replies,
)
from ubench_tasks.errors import UbenchError, describe_exception
from ubench_tasks.files import project
from ubench_tasks.files.disk import MAX_DATA_BYTES, read_json, read_text
from ubench_tasks.history.reader import open_history
from ubench_tasks.judges.client import JudgeClient
from ubench_tasks.records import Attempt, hash_json
from ubench_tasks.records.result import ModelVersion, Provenance, Result, ResultSetup
from ubench_tasks.runner.provenance import get_benchmark_reference
from ubench_tasks.runner.recording import build_finished_run, save_run
from ubench_tasks.runner.rerun import rescore_attempts
from ubench_tasks.targets.generation_client import GenerationClient
from ubench_tasks.targets.pool import TargetPool

_STORED_ARGUMENTS = ("dtype", "revision", "subfolder", "peft", "delta", "gguf_file", "quantization")
"""The only `--model_args` that are stored, as any other may contain a credential."""
_RUNTIME_ARGUMENTS = {
    *("device", "batch_size", "max_batch_size", "parallelize", "trust_remote_code", "cache_dir"),
    *("num_concurrent", "concurrency", "max_retries", "timeout", "gpu_memory_utilization"),
}
"""The `--model_args` that, like credentials, are no part of a model's identity."""
_CREDENTIAL_ARGUMENT = re.compile(
    r"(^|_)key$|^(\w*auth_|access_|hf_)?token$|header|secret|password"
)
_FINISH_ADVICE = (
    "this log has no finish reasons; run lm_eval again with --model ubench, or if no reply "
    "reached max_gen_toks, delete this run and import it with --assume-complete"
)


def find_results_files(log_path: Path) -> list[Path]:
    """Return the paths of lm-eval's results files for `log_path`.

    For a directory they are all below it, and `UbenchError` is raised if there is none. For a
    samples file it is the results file of the same run. Any other path is returned itself.
    """
    if log_path.is_dir():
        json_paths = project.iter_files(log_path, ".json")
        results_paths = [path for path in json_paths if path.name.startswith("results")]
        if not results_paths:
            raise UbenchError("this directory contains no lm-eval results file", log_path)
        return results_paths
    if log_path.name.startswith("samples_"):
        matching_paths = log_path.parent.glob(f"*_{_get_timestamp(log_path)}.json")
        return [next(matching_paths, log_path.with_suffix(".json"))]
    return [log_path]


def _get_timestamp(log_path: Path) -> str:
    """Return the text after the last "_" in the stem of `log_path`: its lm-eval run's timestamp."""
    return log_path.stem.rpartition("_")[2]


def import_lm_eval_run(
    results_path: Path, target_pool: TargetPool, *, assumes_complete: bool = False
) -> str:
    """Record the lm-eval run at `results_path` in the history, and return a status message.

    Its ubench tasks are scored with the benchmarks' current checks and the judges of `target_pool`.
    With `assumes_complete`, a reply without a finish reason counts as complete. A run that was
    imported before is skipped. Raise `UbenchError` if the logs are invalid.
    """
    logged_results = read_json(results_path)
    try:
        run_id = f"lm-eval-{hash_json([logged_results['model_name'], logged_results['date']])}"
        task_names = [name for name in logged_results["configs"] if name.startswith("ubench_")]
        with open_history() as history:
            if history.find_run_by_id(run_id) is not None:
                return f"{results_path} was imported before, as {run_id}"
        if not task_names:
            raise UbenchError("this results file contains no ubench task", results_path)
        generation_client = GenerationClient()
        results = []
        for task_name in task_names:
            samples = _read_samples(results_path, task_name)
            benchmark = discovery.load(task_name)
            judges = JudgeClient(
                target_pool, discovery.get_project_root(benchmark), generation_client
            )
            results.append(
                _score_samples(
                    logged_results, task_name, samples, benchmark, judges, assumes_complete
                )
            )
        duration_seconds = float(logged_results["total_evaluation_time_seconds"])
        start_time = float(logged_results["date"])
        library_versions = {
            "lm-eval": logged_results["lm_eval_version"],
            "transformers": logged_results["transformers_version"],
        }
        skipped_tasks = sorted(set(logged_results["configs"]) - set(task_names))
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        message = f"invalid lm-eval results file ({describe_exception(error)})"
        raise UbenchError(message, results_path) from None
    commit_hash = logged_results.get("git_hash")
    imported_run = build_finished_run(
        run_id,
        results,
        started=start_time,
        seconds=duration_seconds,
        usage=generation_client.usage,
        provenance=Provenance(commit_hash, library_versions, imported_from=results_path.name),
    )
    save_run(imported_run)
    status_message = f"Imported {results_path} as {run_id}"
    if skipped_tasks:
        status_message += f"; skipped, as only ubench tasks are read: {', '.join(skipped_tasks)}"
    return status_message


def _read_samples(results_path: Path, task_name: str) -> list[LoggedSample]:
    """Return the samples of `task_name` from the JSON Lines file beside `results_path`.

    Raise `UbenchError` if that file is missing or invalid.
    """
    file_name = f"samples_{task_name}_{_get_timestamp(results_path)}.jsonl"
    samples_path = results_path.with_name(file_name)
    if not samples_path.exists():
        raise UbenchError("samples file not found; run lm_eval with --log_samples", samples_path)
    samples = []
    for line_number, line in enumerate(read_text(samples_path, MAX_DATA_BYTES).split("\n"), 1):
        if not line.strip():
            continue
        try:
            samples.append(json.loads(line))
        except ValueError as error:
            raise UbenchError(f"invalid JSON: {error}", f"{samples_path}:{line_number}") from None
    return samples


def _score_samples(
    logged_results: LoggedResults,
    task_name: str,
    samples: Sequence[LoggedSample],
    benchmark: Benchmark,
    judges: JudgeClient,
    assumes_complete: bool,
) -> Result:
    """Return the result of scoring the logged replies in `samples` with `benchmark` and `judges`.

    With `assumes_complete`, a reply without a finish reason counts as complete. For a log of
    version 0.2, which has only texts, truncation is inferred from the logged scores.
    """
    setup = _build_setup(logged_results, task_name, samples[0], benchmark)
    is_partial = len(samples) < logged_results["n-samples"][task_name]["original"]
    has_scored_finish = has_scored_finish_reasons(logged_results, task_name)
    attempts = []
    for sample in samples:
        case = decode_case(sample["doc"])
        replies = decode_replies(sample["doc"])
        if replies is None:
            tools = benchmark.get_case_tools(case)
            replies = list(upgrade_text_replies(sample, tools, finish_known=has_scored_finish))
        if assumes_complete:
            replies = [assume_complete(reply) for reply in replies]
        attempts += [
            Attempt(case, add_finish_advice(reply, _FINISH_ADVICE), {}) for reply in replies
        ]
    result = rescore_attempts(benchmark, setup, attempts, is_partial, judges)
    if REPLIES_KEY in samples[0]["doc"] or not has_scored_finish or assumes_complete:
        return result
    truncated_ids = infer_truncated_cases(samples, result)
    if not truncated_ids:
        return result
    attempts = upgrade_finish_reasons(attempts, truncated_ids)
    return rescore_attempts(benchmark, setup, attempts, is_partial, judges)


def _build_model_version(logged_results: LoggedResults, task_name: str) -> ModelVersion:
    """Return the name, version hash and settings of the model in lm-eval's `logged_results`.

    The settings are a fixed list of arguments that cannot be credentials, such as `dtype`. The hash
    covers all arguments but credentials and runtime options, and the weights' hash logged for
    `task_name`. For local weights without that hash it covers the run's date.
    """
    run_config = logged_results["config"]
    model_name = logged_results["model_name"]
    model_arguments = run_config["model_args"] or {}
    if isinstance(model_arguments, str):
        assignments = [text.partition("=") for text in model_arguments.split(",") if text]
        model_arguments = {key: value for key, _, value in assignments}
    settings = {
        key: str(model_arguments[key]) for key in _STORED_ARGUMENTS if key in model_arguments
    }
    settings |= {key: run_config.get(f"model_{key}") for key in ("dtype", "sha")}
    identity = settings | {
        key: str(value)
        for key, value in model_arguments.items()
        if key not in settings.keys() | _RUNTIME_ARGUMENTS
        and not _CREDENTIAL_ARGUMENT.search(key)
        and str(value) != model_name
    }
    if model_hash := logged_results["configs"][task_name].get("metadata", {}).get(MODEL_HASH_KEY):
        identity[MODEL_HASH_KEY] = model_hash
    elif settings["sha"] == "" or Path(model_name).exists():
        identity["date"] = logged_results["date"]  # local weights that the log does not identify
    display_name = f"{model_name} (lm-eval {logged_results['model_source']})"
    return ModelVersion(display_name, hash_json(identity), settings)


def _build_setup(
    logged_results: LoggedResults, task_name: str, sample: LoggedSample, benchmark: Benchmark
) -> ResultSetup:
    """Return the benchmark reference, model version, prompt and date of lm-eval's `task_name`.

    The prompt is the messages before the last one in `sample`, which is any logged sample of the
    task, with the generation settings and a label for lm-eval options that changed it.
    """
    *prefix_turns, _ = json.loads(sample["doc"]["messages"])
    prompt = {"messages": [[turn["role"], turn["content"]] for turn in prefix_turns]}
    prompt |= logged_results["configs"][task_name]["generation_kwargs"]
    prompt_name = _describe_prompt_overrides(logged_results, task_name, benchmark)
    return ResultSetup(
        get_benchmark_reference(benchmark),
        _build_model_version(logged_results, task_name),
        prompt | {"lm-eval": prompt_name},
        prompt_name,
        None,
        float(logged_results["date"]),
    )


def _describe_prompt_overrides(
    logged_results: LoggedResults, task_name: str, benchmark: Benchmark
) -> str:
    """Return a label for the lm-eval options that changed the prompt of `benchmark`, or "".

    An example is "no chat template, 3 shots". Runs with different labels are ranked separately.
    """
    overrides = []
    # lm-eval logs None without `--apply_chat_template`, and "" if the template is the server's.
    chat_template = logged_results["chat_template"]
    # A `TargetLM` logs "" too, but is sent the same messages either way, and so has one label.
    is_target_backend = chat_template == "" and logged_results["model_source"] == "ubench"
    if chat_template is None or is_target_backend:
        overrides.append("no chat template")
    shot_count = logged_results["n-shot"][task_name] or 0
    if shot_count != len(benchmark.examples):
        overrides.append(f"{shot_count} shots")
    if shot_count and chat_template is not None and not logged_results["fewshot_as_multiturn"]:
        overrides.append("shots in one message")
    if system_instruction := logged_results["system_instruction"]:
        overrides.append(f"system {hash_json(system_instruction)[:6]}")
    if generation_settings := logged_results["config"]["gen_kwargs"]:
        overrides.append(f"decoding {hash_json(generation_settings)[:6]}")
    return ", ".join(overrides)
