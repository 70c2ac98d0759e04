"""Stamps, which detect a write to a file without reading it."""

from collections.abc import Mapping
from pathlib import Path

type FileStamp = tuple[int, ...]


def read_file_stamp(path: Path) -> FileStamp:
    """Return the inode, size and timestamps of `path`, or `()` if it cannot be accessed.

    The result changes with every write, even one that restores the modification time.
    """
    try:
        file_status = path.stat()
    except OSError:
        return ()
    return (
        file_status.st_ino,
        file_status.st_size,
        file_status.st_mtime_ns,
        file_status.st_ctime_ns,
    )


def read_file_stamps(paths_by_role: Mapping[str, Path]) -> dict[str, FileStamp]:
    """Return the inode, size and timestamps of each file in `paths_by_role`, under the same key.

    A file that cannot be accessed gives `()`.
    """
    return {role: read_file_stamp(path) for role, path in paths_by_role.items()}
