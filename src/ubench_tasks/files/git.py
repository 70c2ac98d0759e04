"""Queries git for the current commit, the ignored files and the changed files."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ubench_tasks.errors import UbenchError


def _run_git(directory: Path, subcommand: str, *arguments: str) -> str:
    """Return the output of `git subcommand` in `directory`; raise `UbenchError` if it fails."""
    command = ["git", subcommand, *arguments]
    try:
        process = subprocess.run(command, cwd=directory, capture_output=True, check=False)
    except OSError as error:
        raise UbenchError(f"--changed needs git: {error.strerror}") from None
    if process.returncode:
        # `git merge-base` fails silently if the commits have no common ancestor.
        reason = os.fsdecode(process.stderr).strip() or "no common history; is the clone shallow?"
        raise UbenchError(f"--changed: git {subcommand}: {reason}")
    return os.fsdecode(process.stdout)


def _list_paths(directory: Path, subcommand: str, *arguments: str) -> list[str]:
    """Return the relative paths that `git subcommand` prints in `directory`.

    It runs with `-z` and `arguments`. Raise `UbenchError` if git fails.
    """
    output = _run_git(directory, subcommand, "-z", *arguments)
    return [relative_path for relative_path in output.split("\0") if relative_path]


def get_commit(directory: Path) -> str | None:
    """Return the commit checked out in `directory`, or None outside a repository.

    It has the suffix `-dirty` if a tracked file differs from the commit.
    """
    git_options = ("--always", "--dirty", "--abbrev=40", "--exclude=*")
    try:
        return _run_git(directory, "describe", *git_options).strip()
    except UbenchError:
        return None


def list_ignored_paths(directory: Path) -> set[Path]:
    """Return the files and directories below `directory` that git ignores.

    The set is empty outside a repository or without git.
    """
    git_options = ("--others", "--ignored", "--exclude-standard", "--directory")
    try:
        relative_paths = _list_paths(directory, "ls-files", *git_options)
    except UbenchError:
        return set()
    return {directory / relative_path for relative_path in relative_paths}


@dataclass(frozen=True)
class GitChanges:
    """The differences between a working tree and an earlier commit."""

    changed_paths: set[Path]
    """The files that were edited, added or deleted."""
    tracked_paths: set[Path]

    def may_affect(self, file_path: Path) -> bool:
        """Return whether `file_path` has changed, or is untracked so that git cannot know."""
        resolved_path = file_path.resolve()
        return resolved_path in self.changed_paths or resolved_path not in self.tracked_paths


def find_changes(directory: Path, git_reference: str) -> GitChanges:
    """Return the repository's changed and tracked files, relative to `git_reference`.

    The repository is the one containing `directory`. Changes are counted from the merge base, and
    include uncommitted and untracked files. Raise `UbenchError` if git fails, or if `git_reference`
    is HEAD and nothing changed.
    """
    top_level = _run_git(directory, "rev-parse", "--show-toplevel").rstrip("\n")
    repository_root = Path(top_level).resolve()
    merge_base = _run_git(repository_root, "merge-base", "--end-of-options", git_reference, "HEAD")

    def list_source_paths(subcommand: str, *arguments: str) -> set[Path]:
        """Return the absolute paths that `git subcommand` prints, without bytecode caches."""
        return {
            repository_root / relative_path
            for relative_path in _list_paths(repository_root, subcommand, *arguments)
            if "__pycache__/" not in relative_path
        }

    diff_options = ("--name-only", "--no-renames")
    changed_paths = list_source_paths("diff", *diff_options, merge_base.strip(), "--")
    changed_paths |= list_source_paths("ls-files", "--others", "--exclude-standard")
    if not changed_paths and git_reference == "HEAD":
        advice = "name the branch to compare with, as in --changed origin/main"
        raise UbenchError(f"--changed: no file differs from HEAD, so nothing would run; {advice}")
    return GitChanges(changed_paths, list_source_paths("ls-files"))
