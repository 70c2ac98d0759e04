"""Connects to the history: SQLite in `.ubench/`, or the database that `UBENCH_STORE` names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import sqlalchemy as sa

from ubench_tasks.dependencies import require_extra
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.project import ensure_state_directory, get_state_directory
from ubench_tasks.history.locks import acquire_lock, create_access_error
from ubench_tasks.history.schema import REVISION, metadata

_DATABASE_FILENAME = "runs.sqlite"
_LOCK_TIMEOUT_SECONDS = 60
_CONNECT_TIMEOUT_SECONDS = 10


@contextmanager
def connect_to_history(create: bool) -> Iterator[sa.Connection]:
    """Yield a connection to the database of recorded runs, after migrating its schema.

    Database errors in the block become `UbenchError`. Unless `create` is set, a project without
    that database gets an empty one in memory.
    """
    url = _resolve_database_url(create)
    is_sqlite = url.drivername == "sqlite"
    try:
        with _get_engine(url).connect() as connection:
            if is_sqlite:
                connection.exec_driver_sql("PRAGMA foreign_keys = ON")
            if is_sqlite and not url.database:
                metadata.create_all(connection)
            elif _read_schema_revision(connection) != REVISION:
                _migrate_schema(connection)
            yield connection
    except sa.exc.SQLAlchemyError as error:
        if isinstance(error, sa.exc.PendingRollbackError | sa.exc.ResourceClosedError):
            cause = "the connection was lost"
        else:
            cause = " ".join(str(getattr(error, "orig", None) or error).split())
        database_location = url.database if is_sqlite else f"{url.host or ''}/{url.database}"
        raise create_access_error(cause, database_location) from None


@contextmanager
def write_transaction(connection: sa.Connection) -> Iterator[None]:
    """Run the block in one transaction on `connection`, and roll it back on an exception."""
    # SQLite must take its write lock first. Upgrading a read lock fails without waiting.
    is_sqlite = connection.dialect.name == "sqlite"
    connection.exec_driver_sql("BEGIN IMMEDIATE" if is_sqlite else "BEGIN")
    try:
        yield
        connection.exec_driver_sql("COMMIT")
    finally:
        connection.rollback()  # This has no effect after the commit.


def _resolve_database_url(create: bool) -> sa.URL:
    """Return the URL of the run database: `UBENCH_STORE`, or else the project's SQLite file.

    If that file is missing, `create` creates its directory; otherwise the URL is in-memory. Raise
    `UbenchError` if `UBENCH_STORE` is neither a PostgreSQL nor an SQLite file URL.
    """
    configured_url = os.environ.get("UBENCH_STORE")
    if not configured_url:
        if create or (get_state_directory() / _DATABASE_FILENAME).exists():
            return sa.URL.create(
                "sqlite", database=str(ensure_state_directory().resolve() / _DATABASE_FILENAME)
            )
        return sa.URL.create("sqlite")
    try:
        url = sa.make_url(configured_url)
    except sa.exc.ArgumentError, ValueError:
        url = sa.URL.create("")
    if url.get_backend_name() in ("postgres", "postgresql"):
        require_extra("postgres", "psycopg")
        return url.set(drivername="postgresql+psycopg")
    if url.drivername != "sqlite" or not url.database:
        # The value is not quoted, because it may contain a password.
        raise UbenchError("UBENCH_STORE must be postgresql://USER@HOST/DATABASE or sqlite:///FILE")
    return url


@lru_cache(maxsize=4)
def _get_engine(url: sa.URL) -> sa.Engine:
    """Return an autocommit engine for `url`. Only `write_transaction` opens transactions."""
    if url.drivername == "sqlite":
        connect_arguments = {"timeout": _LOCK_TIMEOUT_SECONDS, "check_same_thread": False}
    else:
        connect_arguments = {"connect_timeout": _CONNECT_TIMEOUT_SECONDS}
    return sa.create_engine(
        url,
        poolclass=sa.NullPool,
        isolation_level="AUTOCOMMIT",
        hide_parameters=True,
        connect_args=connect_arguments,
    )


def _read_schema_revision(connection: sa.Connection) -> str | None:
    """Return the Alembic revision of the database behind `connection`, or None if it is empty."""
    if not sa.inspect(connection).has_table("ubench_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM ubench_version").scalar()


def _migrate_schema(connection: sa.Connection) -> None:
    """Upgrade the database behind `connection` to `REVISION`, under a lock.

    Alembic applies the migrations in one transaction, and SQLite is switched to WAL mode. Raise
    `UbenchError` if a later version wrote the database.
    """
    from alembic import command, config, util

    alembic_config = config.Config(attributes={"connection": connection})
    migrations_directory = str(Path(__file__).parent / "migrations")
    alembic_config.set_main_option("script_location", migrations_directory.replace("%", "%%"))
    with acquire_lock(connection, "(migration)", _LOCK_TIMEOUT_SECONDS):
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        try:
            with write_transaction(connection):
                command.upgrade(alembic_config, REVISION)
        except util.CommandError:
            message = "the history was written by a later ubench-tasks; upgrade this installation"
            raise UbenchError(message) from None
