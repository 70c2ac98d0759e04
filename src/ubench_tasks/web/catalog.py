"""The benchmarks, models and files that the server offers.

A request selects among these by name, and never supplies a path or a model of its own.
"""

import hashlib
import os
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.editing import open_case_file
from ubench_tasks.benchmarks.litmus import sanitize_template_id
from ubench_tasks.benchmarks.litmus_template import read_litmus_template
from ubench_tasks.config import options
from ubench_tasks.config.pyproject import load_project_settings
from ubench_tasks.config.run_config import RunConfig
from ubench_tasks.curation.review import REVIEW_SUFFIX
from ubench_tasks.data.editing.references import Row, RowReference
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files import project
from ubench_tasks.files.disk import read_text
from ubench_tasks.files.git import list_ignored_paths
from ubench_tasks.targets import distribute_options
from ubench_tasks.targets.file_stamps import FileStamp, read_file_stamp
from ubench_tasks.targets.pool import TargetPool

type RunKeywords = dict[str, object]
"""Flat options for `RunConfig.from_keywords`."""

_DEFAULT_MODEL_LABEL = "the benchmark's own, or its level's"
_TIMESTAMP_TOLERANCE_NS = 50_000_000
"""How far the timestamps of files can lag behind the system clock."""
_MAX_REMEMBERED_ROWS = 1000
_MAX_ECHOED_NAME_LENGTH = 200


class NotFoundError(UbenchError):
    """A request names something that the server does not offer."""


class LoadedBenchmark(NamedTuple):
    """A benchmark, with the hash of the file contents from which it was loaded."""

    benchmark: Benchmark
    content_hash: str


class Catalog:
    """The project's benchmarks and files, and `model_names` with the command's `keywords`."""

    def __init__(self, model_names: Sequence[str], keywords: Mapping[str, object]) -> None:
        """Create the registry of the benchmarks and models that the web server's users can select.

        `model_names` are the command line's models. `keywords` has its options, which are divided
        among those models and the judge; a value of None is ignored.
        """
        target_keywords = {name: value for name, value in keywords.items() if value is not None}
        self.judge_keywords: RunKeywords = {
            name: target_keywords.pop(name)
            for name in options.JUDGE_OPTIONS
            if name in target_keywords
        }
        options_by_model = distribute_options(model_names, target_keywords)
        self._command_line_models: dict[str, RunKeywords] = {
            model_name: {"model": model_name, **model_options}
            for model_name, model_options in zip(model_names, options_by_model, strict=True)
        }
        self._loaded_by_path: dict[Path, LoadedBenchmark] = {}
        self._remembered_rows: deque[tuple[str, Row]] = deque(maxlen=_MAX_REMEMBERED_ROWS)

    def remember_row(self, reference: RowReference, row: Row) -> None:
        """Cache the case `row` under `reference`, so that it can be copied after its removal.

        It is called when an editor opens. Only the latest 1,000 rows are kept.
        """
        self._remembered_rows.append((reference.content, row))

    def get_remembered_row(self, reference: RowReference) -> Row | None:
        """Return the cached case row whose content hash is that in `reference`, or None.

        A row is cached when the case editor shows it, so it may no longer be in its file.
        """
        return dict(self._remembered_rows.copy()).get(reference.content)

    def list_models(self) -> dict[str, RunKeywords]:
        """Return the keyword arguments of `run` for each model that a user can select, by label.

        The order is: the command line's models; the default, without arguments; the models that
        `pyproject.toml` sets for unit, integration and acceptance tests; those that it defines by
        name.
        """
        roles, named_models = load_project_settings(project.find_root())
        models = self._command_line_models.copy()
        models[_DEFAULT_MODEL_LABEL] = {}
        for level in options.LEVELS:
            if level in roles:
                models[f"{level}: {roles[level]['model']}"] = roles[level]
        for model_name in named_models:
            if model_name not in self._command_line_models:
                models[model_name] = {"model": model_name}
        return models

    def list_request_templates(self, benchmark: Benchmark) -> dict[str, Path]:
        """Return the HTTP request template files that `benchmark` can be run on, by relative path.

        They are the PATH of each model named `http:PATH` that the benchmark sets, the server
        offers, or the project's `pyproject.toml` defines.
        """
        model_names = [benchmark.model or ""]
        model_names += (str(keywords.get("model", "")) for keywords in self.list_models().values())
        model_names += (
            entry["model"] for entry in load_project_settings(project.find_root()).models.values()
        )
        template_paths = (
            Path(name.removeprefix("http:")) for name in model_names if name.startswith("http:")
        )
        return {os.path.relpath(path): path for path in template_paths}

    def list_benchmarks(self) -> dict[str, Path]:
        """Return the file of each benchmark by name: the project's, sorted, then the built-in ones.

        The project's include its JSON templates for Google's Litmus, and shadow built-in ones of
        the same name.
        """
        paths_by_name = {
            entry.name: entry.path for entry in reversed(discovery.list_project_entries())
        }
        project_root = project.find_root()
        for path in project.iter_files(project_root, ".json", list_ignored_paths(project_root)):
            if template_name := _read_litmus_name(path, read_file_stamp(path)):
                paths_by_name.setdefault(template_name, Path(os.path.relpath(path)))
        builtin_paths = {
            name: path for name, path in self._builtin_paths.items() if name not in paths_by_name
        }
        return dict(sorted(paths_by_name.items())) | builtin_paths

    def list_review_files(self) -> dict[str, Path]:
        """Return the project's `*.review.jsonl` files, by relative path.

        They contain the cases that `ubench validate` left for a person to accept or reject.
        """
        review_paths = project.iter_files(project.find_root(), REVIEW_SUFFIX)
        return {os.path.relpath(path): path for path in review_paths}

    def get_path(self, benchmark_name: str) -> Path:
        """Return the file that defines `benchmark_name`, or raise `NotFoundError`."""
        return get_choice("benchmark", sanitize_template_id(benchmark_name), self.list_benchmarks())

    def load_benchmark(self, benchmark_name: str) -> Benchmark:
        """Return the benchmark `benchmark_name` as it is on disk, or raise `NotFoundError`.

        It comes from the cache while its files are unchanged.
        """
        return self.load_file(self.get_path(benchmark_name)).benchmark

    def load_file(self, path: Path) -> LoadedBenchmark:
        """Return the benchmark at `path`, with a hash of the contents of its files.

        It is cached while that hash is unchanged. Loading is repeated if a file changes meanwhile.
        """
        loaded = self._loaded_by_path.get(path)
        while not loaded or loaded.content_hash != _hash_files(loaded.benchmark.files):
            previous_files = loaded.benchmark.files if loaded else ()
            started_at_ns = time.time_ns() - _TIMESTAMP_TOLERANCE_NS
            content_hash = _hash_files(previous_files)
            benchmark = self._read_benchmark(path)
            # A newly found file has no earlier hash. Only its ctime shows that it was stable.
            if benchmark.files != previous_files and not any(
                _was_changed_since(file_path, started_at_ns) for file_path in benchmark.files
            ):
                content_hash = _hash_files(benchmark.files)
            loaded = LoadedBenchmark(benchmark, content_hash)
        self._loaded_by_path[path] = loaded
        return loaded

    def preload_benchmarks(self) -> None:
        """Load the project's benchmarks and their case files into the cache, skipping invalid ones.

        Built-in benchmarks are not loaded. This speeds up the first page, as 10,000 cases take half
        a second to load.
        """
        for path in filter_project_benchmarks(self.list_benchmarks()).values():
            with suppress(UbenchError):  # The benchmark's page reports the error.
                open_case_file(self.load_file(path).benchmark)

    @cached_property
    def _builtin_paths(self) -> dict[str, Path]:
        """The file of each built-in benchmark by name, cached because listing them is slow."""
        return {entry.name: entry.path for entry in discovery.list_suite_entries()}

    def _read_benchmark(self, path: Path) -> Benchmark:
        """Load the benchmark at `path` without the cache.

        For a JSON template of Google's Litmus without a judge prompt, the default check depends on
        whether the server has a judge model.
        """
        has_judge = TargetPool(RunConfig.from_keywords(self.judge_keywords)).has_judge(
            project.find_root()
        )
        return discovery.find_benchmarks([path], has_judge)[0]


def get_choice[Value](kind: str, name: str, choices: Mapping[str, Value]) -> Value:
    """Return `choices[name]`, or raise `NotFoundError`, which the server sends as a 404.

    `kind` is the noun for the item in the error message, such as "benchmark".
    """
    if name not in choices:
        raise NotFoundError(format_unknown_choice(kind, name[:_MAX_ECHOED_NAME_LENGTH], choices))
    return choices[name]


def filter_project_benchmarks(paths_by_name: Mapping[str, Path]) -> dict[str, Path]:
    """Return `paths_by_name` without the built-in benchmarks."""
    builtin_paths = {entry.path for entry in discovery.list_suite_entries()}
    return {name: path for name, path in paths_by_name.items() if path not in builtin_paths}


def _hash_files(paths: Iterable[Path]) -> str:
    """Return one hash of the contents of the readable files among `paths`."""
    combined_hash = hashlib.sha256()
    for path in paths:
        with suppress(OSError), path.open("rb") as file:
            combined_hash.update(hashlib.file_digest(file, "sha256").digest())
    return combined_hash.hexdigest()


def _was_changed_since(path: Path, timestamp_ns: int) -> bool:
    """Return whether `path` exists and has a ctime of `timestamp_ns` or later."""
    try:
        return path.stat().st_ctime_ns >= timestamp_ns
    except OSError:
        return False


@lru_cache(maxsize=4096)
def _read_litmus_name(path: Path, file_stamp: FileStamp) -> str | None:
    """Return the benchmark name of the JSON file `path` if it is a template of Google's Litmus.

    Return None for any other or an invalid file. `file_stamp` only keys the cache.
    """
    with suppress(UbenchError):
        if '"template_data"' in read_text(path):
            return sanitize_template_id(read_litmus_template(path).name)
    return None
