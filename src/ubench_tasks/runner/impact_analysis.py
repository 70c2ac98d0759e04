"""Test impact analysis for `--changed`: whether a diff could alter a benchmark's result."""

import glob
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import cast

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.config.options import TargetOptions
from ubench_tasks.files import project
from ubench_tasks.files.git import GitChanges
from ubench_tasks.targets import Target, list_source_files
from ubench_tasks.targets.declared_identity import get_app_source_paths


def is_affected(
    benchmark: Benchmark, targets: Iterable[Target], system: str | Path | None, changes: GitChanges
) -> bool:
    """Return whether `changes` could alter the result of `benchmark`. In doubt, return True.

    `changes` is a git diff. It is compared with the benchmark's files and `sources`,
    `pyproject.toml`, and the files of `targets`, which are its model and judges. Any change affects
    an application if there are no `sources`. `system` is the system prompt override: a file is
    compared too, and text always gives True.
    """
    # An input file counts even if it is only untracked. A watched path counts if git reports a
    # change to it or below it, which includes a deletion.
    input_files = [] if discovery.is_built_in(benchmark) else list(benchmark.files)
    if isinstance(system, Path):
        input_files.append(system)
    watched_paths = [
        discovery.get_project_root(benchmark) / project.PYPROJECT_FILENAME,
        *benchmark.files,
    ]
    for target in targets:
        # Without `sources`, an application may depend on any file.
        if target.capabilities.is_application and not benchmark.sources and changes.changed_paths:
            return True
        input_files += filter(project.is_project_file, list_source_files(target))
        for local_path in _list_local_paths(target):
            if local_path.is_file():
                input_files.append(local_path)
            else:
                input_files += project.iter_files(local_path, "")
            watched_paths.append(local_path)
    if isinstance(system, str) or any(map(changes.may_affect, input_files)):
        return True
    patterns = [_build_glob_pattern(benchmark.path.parent, source) for source in benchmark.sources]
    patterns += (glob.escape(watched_path.resolve().as_posix()) for watched_path in watched_paths)
    changed_paths = {
        path.as_posix()
        for changed_file in changes.changed_paths
        for path in (changed_file, *changed_file.parents)
    }
    return any(fnmatchcase(path, pattern) for path in changed_paths for pattern in patterns)


def _list_local_paths(target: Target) -> list[Path]:
    """Return the model, adapter and `app_source` paths of `target` that exist on disk."""
    path_texts = [
        str(target.open_arguments.model).removeprefix("hf:"),
        target.open_arguments.options.get("adapter"),
        *get_app_source_paths(cast(TargetOptions, target.open_arguments.options)),
    ]
    return [Path(path_text) for path_text in path_texts if path_text and Path(path_text).exists()]


def _build_glob_pattern(directory: Path, source_pattern: str) -> str:
    """Return an absolute `fnmatch` pattern for `source_pattern`, which is relative to `directory`.

    In `fnmatch`, `*` also matches across directories, so it replaces `**/`.
    """
    escaped_directory = Path(glob.escape(str(directory.resolve())))
    return (escaped_directory / source_pattern.replace("**/", "*")).resolve().as_posix()
