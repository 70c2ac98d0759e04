"""Describes what produced a run: the commit, the libraries, the prompt and the arguments."""

import os
import platform
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.files import project
from ubench_tasks.files.git import get_commit
from ubench_tasks.records.result import Provenance, RunArguments
from ubench_tasks.records.serialization import serialize
from ubench_tasks.redaction import SECRETS
from ubench_tasks.targets import Target
from ubench_tasks.targets.model_version import is_storable_option
from ubench_tasks.targets.pool import TargetPool

_RECORDED_LIBRARIES = ("ubench-tasks", "torch", "transformers", "peft", "lm-eval", "unitxt")


@cache
def _get_library_versions() -> dict[str, str]:
    """Return the versions of Python and of the installed libraries that can affect a result."""
    library_versions = {"python": platform.python_version()}
    for library_name in _RECORDED_LIBRARIES:
        with suppress(PackageNotFoundError):
            library_versions[library_name] = version(library_name)
    return library_versions


def build_provenance(
    benchmarks: Iterable[Benchmark], pool: TargetPool, keywords: Mapping[str, object]
) -> Provenance:
    """Return the git commit, library versions and repeatable arguments of a run of `benchmarks`.

    The arguments are the model and judge options of `pool`, and the run's other `keywords`.
    """
    commit = get_commit(project.find_root())
    return Provenance(commit, _get_library_versions(), _build_arguments(benchmarks, pool, keywords))


def describe_prompt(benchmark: Benchmark) -> dict[str, object]:
    """Return, as redacted JSON data, all that `benchmark` sends to a model besides a question.

    That is the system prompt and few-shot messages, the generation settings, and any template,
    tools, response format and `documents` flag. Secrets are redacted from the messages and the
    template.
    """
    prefix_messages = SECRETS.redact_json(benchmark.build_prompt_prefix(benchmark.examples))
    optional_fields = {
        "template": benchmark.template and SECRETS.redact_text(benchmark.template.text),
        "tools": benchmark.tools,
        "response_format": benchmark.response_format,
        "documents": benchmark.as_documents,
    }
    return {
        "messages": serialize(prefix_messages),
        **benchmark.generation.model_dump(),
        **{key: value for key, value in optional_fields.items() if value},
    }


def get_benchmark_reference(benchmark: Benchmark) -> str:
    """Return the name of a built-in `benchmark`, or else its path relative to the project root."""
    if discovery.is_built_in(benchmark):
        return benchmark.name
    return os.path.relpath(benchmark.path, project.find_root())


def _build_arguments(
    benchmarks: Iterable[Benchmark], pool: TargetPool, keywords: Mapping[str, object]
) -> RunArguments:
    """Return the arguments that repeat a run. Of an unserializable one, only the name is kept.

    They are the references of `benchmarks`, the working directory relative to the project root, and
    `keywords` merged with the model options of `pool`. None values and `changed` are dropped, and a
    `system` path becomes `system_file`.
    """
    run_keywords = {**keywords, **pool.get_model_keywords()}
    # `benchmarks` already is the result of `changed`, which would select others later.
    run_keywords.pop("changed", None)
    model = run_keywords["model"]
    if isinstance(model, Target) and model.open_arguments.model:
        run_keywords |= {"model": model.open_arguments.model, **model.open_arguments.options}
    if isinstance(run_keywords.get("system"), Path):
        run_keywords["system_file"] = run_keywords.pop("system")
    stored_keywords = {}
    unserializable_keywords = []
    for keyword, value in run_keywords.items():
        if value is None:
            continue
        json_value = _convert_paths_to_strings(value)
        if is_storable_option(keyword, json_value):
            stored_keywords[keyword] = json_value
        else:
            unserializable_keywords.append(keyword)
    references = list(map(get_benchmark_reference, benchmarks))
    working_directory = os.path.relpath(Path.cwd(), project.find_root())
    return RunArguments(
        references, working_directory, stored_keywords, sorted(unserializable_keywords)
    )


def _convert_paths_to_strings(value: object) -> object:
    """Return `value` with each path as a string and each tuple as a list."""
    if isinstance(value, list | tuple):
        return list(map(_convert_paths_to_strings, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
