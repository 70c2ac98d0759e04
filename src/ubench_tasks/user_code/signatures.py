"""Signatures that change when a file, a directory listing or an SQLite database does."""

import hashlib
import stat
import time
from functools import lru_cache
from pathlib import Path

from ubench_tasks.files.disk import MEGABYTE

# The kinds of signature. The reply cache stores these values.
CONTENT = "content"
LISTING = "listing"
DATABASE = "database"
PRESENCE = "presence"
_MAX_HASHED_BYTES = 64 * MEGABYTE
# Some file systems keep time this coarsely, so a younger file could change and keep its times.
SETTLED_SECONDS = 2


def compute_signature(path: Path, kind: str) -> str:
    """Return a string `KIND:VALUE` that changes when `path` does.

    `kind` selects what is compared: its "content", its directory "listing", the state of an SQLite
    "database", or only its "presence". The value is "missing" if the path is unreadable.
    """
    try:
        if kind == PRESENCE:
            return f"{kind}:{path.exists()}"
        if kind == LISTING:
            return f"{kind}:{_hash_listing(path)}"
        if kind == DATABASE:
            return f"{kind}:{_get_database_state(path)}"
        return f"{kind}:{_get_content_state(path)}"
    except OSError:
        return f"{kind}:missing"


def _hash_listing(directory: Path) -> str:
    """Return a hash of the entry names in `directory`, except modules and hidden files.

    Modules are tracked by their imports, and tools leave hidden files and caches anywhere.
    """
    entry_names = (entry.name for entry in directory.iterdir() if entry.suffix != ".py")
    listing = sorted(name for name in entry_names if not name.startswith((".", "__pycache__")))
    return hashlib.sha256(ascii(listing).encode()).hexdigest()


def _get_database_state(path: Path) -> str:
    """Return the size and modification times of the SQLite database `path` and its WAL.

    The file is not opened, as closing it would release the application's locks on it.
    """
    file_status = path.stat()
    wal_path = path.with_name(f"{path.name}-wal")
    has_wal = wal_path.exists() and wal_path.stat().st_size > 0
    wal_mtime = wal_path.stat().st_mtime_ns if has_wal else 0
    return f"{file_status.st_size}-{file_status.st_mtime_ns}-{wal_mtime}"


def _get_content_state(path: Path) -> str:
    """Return a string that changes with the content of `path`: normally its SHA-256.

    For a file above 64 MB it is the inode, size and timestamps, and for anything but a regular file
    it is "special".
    """
    file_status = path.stat()
    if not stat.S_ISREG(file_status.st_mode):
        return "special"
    file_stamp = (
        f"{file_status.st_ino}-{file_status.st_size}-"
        f"{file_status.st_mtime_ns}-{file_status.st_ctime_ns}"
    )
    if file_status.st_size > _MAX_HASHED_BYTES:
        return file_stamp
    is_settled = time.time() - file_status.st_ctime > SETTLED_SECONDS
    return _hash_settled_file(path, file_stamp) if is_settled else _hash_file(path)


@lru_cache(maxsize=2**16)
def _hash_settled_file(path: Path, file_stamp: str) -> str:
    """Return the SHA-256 of the content of `path`, memoized by `path` and `file_stamp`.

    `file_stamp` is the file's inode, size and timestamps. The file must be old enough that another
    write would change them.
    """
    return _hash_file(path)


def _hash_file(path: Path) -> str:
    """Return the SHA-256 of the content of `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
