"""The identity of an application, which its owner declares with `app_version` or `app_source`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ubench_tasks.config.options import TargetOptions
from ubench_tasks.errors import UbenchError
from ubench_tasks.files import project
from ubench_tasks.targets.base import Identity
from ubench_tasks.user_code.tracking import FileTracker


@dataclass(frozen=True)
class TrackedIdentity(Identity):
    """The identity of a function, whose replies also depend on the files that `tracker` sees."""

    tracker: FileTracker
    directory_files: Mapping[str, str]
    """The project path, by role, of each of `files` that was found in an `app_source` directory.

    `InputManifest` compares these, and ignores those that the function writes.
    """

    def select_directory_digests(self, digests: Mapping[str, str]) -> dict[str, str]:
        """Return the hashes of the non-Python files in the application's source directories.

        Those are the directories given with `--app-source`. `digests` has file hashes under the
        keys of `self.files`, and the result has them by project-relative path. A missing hash
        becomes "".
        """
        return {
            project_path: digests.get(role, "")
            for role, project_path in self.directory_files.items()
        }


def build_declared_identity(
    options: TargetOptions, settings: Mapping[str, object], code_files: Sequence[Path] = ()
) -> Identity | None:
    """Return an application's cache identity: the settings and files that key its cached replies.

    It has `settings`, `code_files`, and the `app_version` and the files under `app_source` of
    `options`. Return None if neither option is set. An `app_source` path without files raises
    `UbenchError`.
    """
    app_version = options.get("app_version")
    source_paths = get_app_source_paths(options)
    if not app_version and not source_paths:
        return None
    code_by_role = {f"code/{index}": path for index, path in enumerate(code_files)}
    files_by_role = _expand_source_paths(source_paths) | code_by_role
    return Identity({**settings, "version": app_version}, files_by_role)


def attach_tracker(
    identity: Identity, options: TargetOptions, tracker: FileTracker
) -> TrackedIdentity:
    """Return a copy of `identity` with `tracker`, which records the files that a function opens.

    `identity` has the settings and files that key the reply cache. The copy's `directory_files`
    lists those non-Python project files that were found by searching a directory in the option
    `app_source` (the application's source paths), so that the ones that the function writes can be
    ignored.
    """
    explicit_roles = {source_path.as_posix() for source_path in get_app_source_paths(options)}
    directory_files = {}
    for role, file_path in identity.files.items():
        if role in explicit_roles or file_path.suffix == ".py":
            continue
        if project_path := tracker.get_relative_path(str(file_path)):
            directory_files[role] = project_path
    return TrackedIdentity(identity.settings, identity.files, tracker, directory_files)


def omit_directory_files[Value](
    identity: Identity | None, values_by_role: Mapping[str, Value]
) -> dict[str, Value]:
    """Return a copy of `values_by_role` without the entries of files that a function may write.

    Its keys are those of `identity.files`, the files that key a target's reply cache. If the target
    is a Python function, the non-Python project files found in its source directories
    (`--app-source`) are omitted, because their changes are detected separately. For any other
    target, or if `identity` is None, all entries are kept.
    """
    omitted_roles = identity.directory_files if isinstance(identity, TrackedIdentity) else ()
    return {role: value for role, value in values_by_role.items() if role not in omitted_roles}


def get_app_source_paths(options: TargetOptions) -> list[Path]:
    """Return the option `app_source` as a list of paths, also if it is a single one."""
    app_source = options.get("app_source") or ()
    return list(map(Path, [app_source] if isinstance(app_source, str | Path) else app_source))


def _expand_source_paths(source_paths: Sequence[Path]) -> dict[str, Path]:
    """Return the absolute path of each file in or under `source_paths`, by its path as given.

    Raise `UbenchError` for a path that does not exist or contains no file.
    """
    files_by_role: dict[str, Path] = {}
    for source_path in source_paths:
        if source_path.is_file():
            file_paths = [source_path]
        else:
            file_paths = list(project.iter_files(source_path, ""))
        if not file_paths:
            raise UbenchError("--app-source names no file and no directory with files", source_path)
        files_by_role |= {file_path.as_posix(): file_path.absolute() for file_path in file_paths}
    return files_by_role
