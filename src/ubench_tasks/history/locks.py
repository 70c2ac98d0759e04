"""Named locks that are released when their process dies. A run has one while it is running."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from ubench_tasks.errors import UbenchError
from ubench_tasks.records import hash_json

_POLL_INTERVAL_SECONDS = 0.02


def create_access_error(cause: object, database_location: str | None) -> UbenchError:
    """Return the error for an unusable run database at `database_location`, naming `cause`.

    Its message suggests `--no-record`.
    """
    message = f"cannot use the history ({cause}); to run without it, pass --no-record"
    return UbenchError(message, database_location)


@contextmanager
def acquire_lock(
    connection: sa.Connection, lock_name: str, timeout_seconds: float = 0
) -> Iterator[bool]:
    """Acquire the cross-process lock `lock_name` for the block, and yield whether it succeeded.

    It is retried for up to `timeout_seconds`, after which the block runs without it. It is a file
    lock for SQLite, and an advisory lock for PostgreSQL.
    """
    try_lock = _try_file_lock if connection.dialect.name == "sqlite" else _try_advisory_lock
    deadline = time.monotonic() + timeout_seconds
    while True:
        with try_lock(connection, hash_json(lock_name)) as is_acquired:
            if is_acquired or time.monotonic() >= deadline:
                yield is_acquired
                return
        time.sleep(_POLL_INTERVAL_SECONDS)


@contextmanager
def _try_file_lock(connection: sa.Connection, lock_key: str) -> Iterator[bool]:
    """Try once to lock the file `lock_key` beside the SQLite database, and yield the success.

    It is released after the block. An in-memory database always yields True. Raise `UbenchError` if
    the lock file is inaccessible.
    """
    from filelock import FileLock, Timeout

    database_path = connection.engine.url.database
    if not database_path:
        yield True  # No other process can see an in-memory database.
        return
    file_lock = FileLock(Path(f"{database_path}-locks", lock_key), blocking=False)
    try:
        with suppress(Timeout):
            file_lock.acquire()
    except OSError as error:
        raise create_access_error(error.strerror, database_path) from None
    try:
        yield file_lock.is_locked
    finally:
        file_lock.release()


@contextmanager
def _try_advisory_lock(connection: sa.Connection, lock_key: str) -> Iterator[bool]:
    """Try once to take the PostgreSQL advisory lock `lock_key` (hex), and yield the success.

    It is released after the block.
    """
    lock_id = sa.literal(int(lock_key, 16), sa.BigInteger)
    is_acquired = bool(connection.scalar(sa.select(sa.func.pg_try_advisory_lock(lock_id))))
    try:
        yield is_acquired
    finally:
        if is_acquired and not connection.invalidated:
            connection.execute(sa.select(sa.func.pg_advisory_unlock(lock_id)))
