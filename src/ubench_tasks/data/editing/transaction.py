"""Saves edits of several files all or nothing, and never over a concurrent change."""

import difflib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ubench_tasks.data.editing.lines import read_raw_text
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import replace_atomically


class EditConflictError(UbenchError):
    """An edit was rejected because its file has changed on disk."""


class TextChange(NamedTuple):
    """The text of a file before and after an edit."""

    old_text: str
    new_text: str


class FileTransaction(dict[Path, TextChange]):
    """Pending edits by path, each with the text that it is based on."""

    def get_text(self, path: Path) -> str:
        """Return the text of `path` with the pending edits applied, or else as it is on disk.

        A missing file gives "".
        """
        return self[path].new_text if path in self else read_raw_text(path)

    def edit_file(self, path: Path, transform: Callable[[str], str]) -> None:
        """Add an edit that applies `transform` to the text of `path`. Nothing is written yet."""
        current_text = self.get_text(path)
        original_text = self[path].old_text if path in self else current_text
        self[path] = TextChange(original_text, transform(current_text))

    def commit(self, validate: Callable[[], object]) -> None:
        """Write the pending edits to their files in order, then call `validate`.

        If either step raises, restore the written files and raise again; a `UbenchError` gets the
        prefix "nothing was saved". A file that has changed since it was read raises
        `EditConflictError`.
        """
        rollback_changes: dict[Path, TextChange] = {}
        try:
            for path, change in self.items():
                _write_change(path, change)
                rollback_changes[path] = TextChange(read_raw_text(path), change.old_text)
            validate()
        except BaseException as error:
            for path, change in reversed(rollback_changes.items()):
                _write_change(path, change)
            if not isinstance(error, UbenchError):
                raise
            raise type(error)(f"nothing was saved: {error}") from None


def _write_change(path: Path, change: TextChange) -> None:
    """Atomically write the new text of `change` to `path`, unless it equals the old text.

    Raise `EditConflictError` if the file no longer has the old text.
    """
    if change.new_text == change.old_text:
        return
    with replace_atomically(path) as file:
        file.write(change.new_text.encode(errors="backslashreplace"))
        if read_raw_text(path) != change.old_text:
            raise EditConflictError("the file has just been changed elsewhere", path)


def iter_diff_lines(changes: Mapping[Path, TextChange], base_directory: Path) -> Iterator[str]:
    """Yield the lines of a unified diff of `changes`, with paths relative to `base_directory`."""
    for path, change in changes.items():
        file_name = Path(os.path.relpath(path, base_directory)).as_posix()
        old_lines = change.old_text.splitlines()
        new_lines = change.new_text.splitlines()
        yield from difflib.unified_diff(old_lines, new_lines, file_name, file_name, lineterm="")
