"""The reply cache: an SQLite file that processes share, and that is safe to delete."""

import hashlib
import json
import logging
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from ubench_tasks.errors import UbenchError
from ubench_tasks.files.project import ensure_state_directory, get_state_directory
from ubench_tasks.records import Reply, Request
from ubench_tasks.records.serialization import (
    deserialize_reply,
    serialize_reply,
)
from ubench_tasks.targets.base import Identity
from ubench_tasks.targets.declared_identity import TrackedIdentity, omit_directory_files
from ubench_tasks.targets.file_stamps import read_file_stamp, read_file_stamps
from ubench_tasks.targets.input_manifest import MAX_GENERATIONS, InputManifest
from ubench_tasks.user_code.signatures import SETTLED_SECONDS
from ubench_tasks.user_code.tracking import FileRecord

_SCHEMA = """
CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS digests (stamp TEXT PRIMARY KEY, digest TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS inputs (
    target TEXT, generation INTEGER, path BLOB, signature TEXT,
    PRIMARY KEY (target, generation, path, signature)
) WITHOUT ROWID;
"""
_LOCK_TIMEOUT_SECONDS = 60


class ReplyCache:
    """The saved replies of one target, valid while its identity is unchanged."""

    def __init__(self, connection: sqlite3.Connection, identity: Identity) -> None:
        """Open the cache of one target's replies in the SQLite database `connection`.

        `identity` has the target's settings and files, whose hash keys the replies. For a Python
        function, the key also depends on the state of the files that it read in earlier runs. Raise
        `UbenchError` if a file of `identity` cannot be read.
        """
        self._connection = connection
        self._identity = identity
        self._initial_stamps = read_file_stamps(identity.files)
        self.file_digests = {role: self._hash_file(path) for role, path in identity.files.items()}
        """The SHA-256 hash of each file of the identity, by role."""
        identity_json = json.dumps(
            [identity.settings, omit_directory_files(identity, self.file_digests)], sort_keys=True
        )
        self.identity_hash = hashlib.sha256(identity_json.encode()).hexdigest()
        self._has_new_replies = False
        self._manifest = None
        self._key_prefix = self.identity_hash
        if isinstance(identity, TrackedIdentity):
            declared_digests = identity.select_directory_digests(self.file_digests)
            self._manifest = InputManifest(identity.tracker, self._read_inputs(), declared_digests)
            self._key_prefix += f"/{self._manifest.generation}"

    def get_reply(self, request: Request) -> Reply | None:
        """Return the saved reply to `request`, marked as cached, or None."""
        query = "SELECT reply FROM replies WHERE key = ?"
        row = self._connection.execute(query, (request.compute_key(self._key_prefix),)).fetchone()
        return deserialize_reply(json.loads(row[0]) | {"cached": True}) if row else None

    def save_reply(self, request: Request, reply: Reply) -> None:
        """Save `reply` to `request`, unless it is an error or the target's files have changed."""
        if reply.error is None and self._are_inputs_unchanged():
            self._has_new_replies = True
            self.save_inputs()
            row = request.compute_key(self._key_prefix), json.dumps(serialize_reply(reply))
            self._connection.execute("INSERT OR REPLACE INTO replies VALUES (?, ?)", row)

    def save_inputs(self) -> None:
        """Store which files the Python function under test has newly opened, and their state.

        A later change to one of them invalidates the cached replies. Do nothing for another kind of
        target, or if no reply was saved yet. Call this again at the end: a call that gave no reply
        may also have written a file.
        """
        if not (self._has_new_replies and self._manifest):
            return
        rows = [
            (self.identity_hash, self._manifest.generation, os.fsencode(project_path), signature)
            for project_path, signature in self._manifest.take_new_records()
        ]
        if rows:
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                statement = "INSERT OR IGNORE INTO inputs VALUES (?, ?, ?, ?)"
                self._connection.executemany(statement, rows)

    def _read_inputs(self) -> dict[int, list[FileRecord]]:
        """Return the stored `(path, signature)` of the files that the tested function has read.

        A signature identifies a file's state. The pairs are grouped by generation, a version number
        of that set of files, and only the last `MAX_GENERATIONS` are returned.
        """
        query = """
            SELECT generation, path, signature FROM inputs WHERE target = :target
            AND generation > (SELECT max(generation) FROM inputs WHERE target = :target) - :count
        """
        records_by_generation = defaultdict(list)
        parameters = {"target": self.identity_hash, "count": MAX_GENERATIONS}
        for generation, encoded_path, signature in self._connection.execute(query, parameters):
            records_by_generation[generation].append((os.fsdecode(encoded_path), signature))
        return records_by_generation

    def _are_inputs_unchanged(self) -> bool:
        """Return whether the files in the cache key are unchanged since the cache was opened.

        It compares inode, size and timestamps. Files that the target itself writes are ignored.
        """
        return all(
            file_stamp == self._initial_stamps[role] or self._is_output_file(role)
            for role, file_stamp in read_file_stamps(self._identity.files).items()
        )

    def _is_output_file(self, role: str) -> bool:
        """Return whether the target itself writes the file named `role` in its cache key.

        `role` is a key of `Identity.files`, the files that the cached replies depend on. The result
        can be True only if the target is a Python function, and the file is a non-Python file in a
        directory given with `--app-source`.
        """
        identity = self._identity
        if not isinstance(identity, TrackedIdentity):
            return False
        return identity.tracker.is_output(identity.directory_files.get(role, ""))

    def _hash_file(self, path: Path) -> str:
        """Return the SHA-256 hash of the file at `path`, or raise `UbenchError` if unreadable.

        The hash is cached under the file's inode, size and timestamps, unless the file is very
        recent.
        """
        file_stamp = read_file_stamp(path)
        stamp_key = ascii((str(path.resolve()), file_stamp))
        query = "SELECT digest FROM digests WHERE stamp = ?"
        if row := self._connection.execute(query, (stamp_key,)).fetchone():
            return str(row[0])
        try:
            # File times are coarse, so a recent file could change again under the same stamp.
            is_stamp_reliable = time.time() - path.stat().st_ctime > SETTLED_SECONDS
            with path.open("rb") as file:
                file_digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise UbenchError(f"cannot read the file: {error.strerror}", path) from None
        if is_stamp_reliable:
            statement = "INSERT OR REPLACE INTO digests VALUES (?, ?)"
            self._connection.execute(statement, (stamp_key, file_digest))
        return file_digest


@contextmanager
def open_cache(identity: Identity) -> Iterator[ReplyCache]:
    """Yield the project's reply cache for `identity`. An SQLite error becomes a `UbenchError`.

    `identity` has the settings and files of a target, which key its replies. The database is
    created if needed. On exit, the records of the files that a function target read are saved.
    """
    cache_path = _get_cache_path()
    try:
        with closing(
            sqlite3.connect(cache_path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)
        ) as connection:
            _enable_write_ahead_log(connection)
            connection.executescript(f"PRAGMA synchronous = NORMAL; {_SCHEMA}")
            reply_cache = ReplyCache(connection, identity)
            try:
                yield reply_cache
            finally:
                reply_cache.save_inputs()
    except sqlite3.Error as error:
        advice = "delete the file, which is safe"
        raise UbenchError(f"cannot use the reply cache ({error}); {advice}", cache_path) from error


def _get_cache_path() -> Path:
    """Return the path of `replies.sqlite` in the project's state directory, which it creates.

    If that is read-only, warn and return a path in a temporary directory that ends with the
    process.
    """
    cache_path = get_state_directory().absolute() / "replies.sqlite"
    existing_directory = next(parent for parent in cache_path.parents if parent.exists())
    is_file_writable = os.access(cache_path, os.W_OK) or not cache_path.exists()
    if os.access(existing_directory, os.W_OK) and is_file_writable:
        return ensure_state_directory() / cache_path.name
    return Path(_create_temporary_directory(cache_path).name, cache_path.name)


@cache
def _create_temporary_directory(read_only_path: Path) -> TemporaryDirectory[str]:
    """Warn that `read_only_path` is read-only and return a substitute directory, once per path."""
    logging.getLogger(__name__).warning("%s is read-only, so no reply is saved", read_only_path)
    return TemporaryDirectory(prefix="ubench-")


def _enable_write_ahead_log(connection: sqlite3.Connection) -> None:
    """Switch the database to WAL mode, unless another process is doing so at this moment."""
    try:
        connection.execute("PRAGMA journal_mode = WAL")
    except sqlite3.OperationalError as error:
        # SQLite ignores the lock timeout here. The other process's switch applies to this one too.
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
