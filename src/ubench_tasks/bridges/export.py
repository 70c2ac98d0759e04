"""Exports a benchmark as an lm-eval task and a Unitxt card.

Both only point to the benchmark file, so an edit to the prompt, cases or checks needs no export.
"""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import MAX_DATA_BYTES, read_text, write_text

EXPORT_MARKER = "Written by `ubench export`"
"""Every exported file contains this text, and only such a file may be overwritten."""
# Users' exported tasks contain this path, so the class cannot be moved or renamed.
_TASK_CLASS_LINE = "class: !function ubench_tasks.bridges.lm_eval_task.UbenchTask\n"


def export_benchmarks(benchmarks: Sequence[Benchmark], output_directory: Path) -> None:
    """Write lm-eval tasks and Unitxt cards for `benchmarks` into `output_directory`.

    They go to its subdirectories `tasks` and `cards`, and include the other members of their
    groups.
    """
    write_exported_files(build_exported_files(benchmarks, output_directory))


def write_exported_files(contents_by_path: Mapping[Path, str]) -> None:
    """Write each text in `contents_by_path` to its path.

    If a file exists that no export wrote, raise `UbenchError` before writing any.
    """
    for file_path in contents_by_path:
        if file_path.exists() and EXPORT_MARKER not in read_text(file_path, MAX_DATA_BYTES):
            message = "cannot overwrite a file that `ubench export` did not write"
            raise UbenchError(message, file_path)
    for file_path, contents in contents_by_path.items():
        write_text(file_path, contents)


def build_exported_files(
    benchmarks: Sequence[Benchmark], output_directory: Path
) -> dict[Path, str]:
    """Return the lm-eval task files and Unitxt catalog files for `benchmarks`, as text by path.

    The paths are in `output_directory`; nothing is written. A benchmark group is exported with all
    its members, whether or not they are among `benchmarks`. Raise `UbenchError` for a benchmark
    that is a JSON file (the format of Google's Litmus) or is named like a group.
    """
    group_names = {group_name for benchmark in benchmarks for group_name in benchmark.groups}
    exported_benchmarks = _add_group_members(benchmarks, group_names)
    tasks_directory = output_directory / "tasks"
    catalog_directory = output_directory / "cards"
    contents_by_path = {}
    for benchmark in exported_benchmarks:
        _verify_exportable(benchmark, group_names)
        task_path = tasks_directory / f"ubench_{benchmark.name}.yaml"
        contents_by_path[task_path] = _format_task(benchmark)
        for artifact_kind, artifact in _build_artifacts(benchmark, catalog_directory).items():
            artifact["__description__"] = format_card_description(benchmark)
            artifact_path = catalog_directory / artifact_kind / "ubench" / f"{benchmark.name}.json"
            contents_by_path[artifact_path] = json.dumps(artifact, indent=2) + "\n"
    for group_name in group_names:
        members = [member for member in exported_benchmarks if group_name in member.groups]
        group_path = tasks_directory / f"{_get_group_task_name(group_name)}.yaml"
        contents_by_path[group_path] = _format_group(group_name, members)
    return contents_by_path


def format_card_description(benchmark: Benchmark) -> str:
    """Return `EXPORT_MARKER` followed by the description of `benchmark`, for a Unitxt card.

    The marker lets a later export overwrite the file, and JSON has no comment to put it in.
    """
    return f"{EXPORT_MARKER}. {benchmark.description}".strip()


def format_task_yaml(task_config: Mapping[str, object]) -> str:
    """Return lm-eval's `task_config` as YAML, below a comment that marks it as exported."""
    return f"# {EXPORT_MARKER}.\n{yaml.safe_dump(task_config, sort_keys=False)}"


def _add_group_members(benchmarks: Sequence[Benchmark], group_names: set[str]) -> list[Benchmark]:
    """Return `benchmarks` and the other members of `group_names`.

    Built-in benchmarks count as members only if all of `benchmarks` are built in.
    """
    entries = list(discovery.list_project_entries())
    if all(map(discovery.is_built_in, benchmarks)):
        entries += discovery.list_suite_entries()
    member_paths = [entry.path for entry in entries if group_names & set(entry.groups)]
    return discovery.find_benchmarks([*benchmarks, *member_paths])


def _verify_exportable(benchmark: Benchmark, group_names: set[str]) -> None:
    """Raise `UbenchError` if `benchmark` cannot be exported as an lm-eval task.

    It cannot if its file is JSON (the format of Google's Litmus), or if its name is in
    `group_names`.
    """
    if benchmark.path.suffix.lower() == ".json":
        message = "a Litmus template cannot be exported; run it with `ubench run`"
        raise UbenchError(message, benchmark.path)
    if benchmark.name in group_names:
        message = f"`name` must differ from every exported group's name, got {benchmark.name!r}"
        raise UbenchError(message, benchmark.path)


def _get_group_task_name(group_name: str) -> str:
    """Return lm-eval's name for `group_name`: with the prefix `ubench_`, except for `ubench`."""
    return group_name if group_name == "ubench" else f"ubench_{group_name}"


def _format_task(benchmark: Benchmark) -> str:
    """Return the YAML of an lm-eval task that points to the Unitxt card of `benchmark`.

    The task is named `ubench_NAME` and has the class `UbenchTask`.
    """
    metadata = {"version": 1, "card": f"cards.ubench.{benchmark.name}", "catalog": "../cards"}
    task_config = {"task": f"ubench_{benchmark.name}", "metadata": metadata}
    return format_task_yaml(task_config) + _TASK_CLASS_LINE


def _format_group(group_name: str, members: Sequence[Benchmark]) -> str:
    """Return the YAML of the lm-eval group `group_name`, whose tasks are `members`.

    It reports the size-weighted mean of each check that all `members` have.
    """
    member_check_names = [[check.name for check in member.checks] for member in members]
    aggregate_metrics = [
        {"metric": check_name, "aggregation": "mean", "weight_by_size": True}
        for check_name in member_check_names[0]
        if all(check_name in check_names for check_names in member_check_names)
    ]
    group_config = {
        "group": _get_group_task_name(group_name),
        "task": sorted(f"ubench_{member.name}" for member in members),
        "aggregate_metric_list": aggregate_metrics or None,
        "metadata": {"version": 1},
    }
    return format_task_yaml(group_config)


def _build_artifacts(benchmark: Benchmark, catalog_directory: Path) -> dict[str, dict[str, object]]:
    """Return the Unitxt card, task, template and metric of `benchmark` as JSON objects.

    The keys are their subdirectories of `catalog_directory`, from which they point to the benchmark
    file by a relative path.
    """
    pointer = {"benchmark": benchmark.name}
    if not discovery.is_built_in(benchmark):
        relative_path = os.path.relpath(benchmark.path.resolve(), catalog_directory.resolve())
        pointer["file"] = Path(relative_path).as_posix()
    return {
        "cards": {
            "__type__": "task_card",
            "loader": {"__type__": "ubench_loader", **pointer},
            "preprocess_steps": [],
            "task": f"tasks.ubench.{benchmark.name}",
            "templates": [f"templates.ubench.{benchmark.name}"],
        },
        "tasks": {
            "__type__": "task",
            "input_fields": dict.fromkeys(("question", "context", "system", "message"), "str"),
            "reference_fields": dict.fromkeys(("answer", "reply", "label", "case"), "str"),
            "defaults": dict.fromkeys(("context", "system", "message"), ""),
            "prediction_type": "str",
            "metrics": [f"metrics.ubench.{benchmark.name}"],
        },
        "templates": {
            "__type__": "ubench_template",
            **pointer,
            "instruction": "{system}",
            "input_format": "{message}",
            "output_format": "{reply}",
            "postprocessors": [],
        },
        "metrics": {"__type__": "ubench_metric", **pointer, "checks": None},
    }
