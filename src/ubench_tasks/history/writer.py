"""Writes runs to the history. All results of a run are committed in one transaction."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, Literal

import sqlalchemy as sa

from ubench_tasks.errors import UbenchError
from ubench_tasks.history.database import write_transaction
from ubench_tasks.history.locks import acquire_lock
from ubench_tasks.history.reader import RUN_ID_PATTERN, History, open_history
from ubench_tasks.history.result_writer import insert_result
from ubench_tasks.history.schema import journal, results, runs
from ubench_tasks.records import Run
from ubench_tasks.records.serialization import serialize

type IfExists = Literal["fail", "resume", "restart"]

_LOCK_TIMEOUT_SECONDS = 2
"""A reader briefly takes a run's lock to test whether it is free."""
_MAX_QUOTED_ID_LENGTH = 200
_MAX_ARCHIVE_PREFIX_LENGTH = 120


class RunWriter:
    """Writes the run `run_number`, whose lock this process has acquired.

    If `was_finished`, a finished run is being resumed, and stays unchanged until it finishes again.
    """

    def __init__(
        self, connection: sa.Connection, run_number: int, was_finished: bool = False
    ) -> None:
        """Prepare to write the run with the row id `run_number` over `connection`.

        If `was_finished`, the run already has results, so `save_progress` only appends replies for
        resuming and leaves the run's row unchanged.
        """
        self._connection = connection
        self._run_number = run_number
        self._was_finished = was_finished
        self._update_statement = sa.update(runs).where(runs.c.number == run_number)

    def read_journal(self) -> list[Any]:
        """Return the (key, JSON) pairs, mostly replies, that were saved to resume the run."""
        query = sa.select(journal.c.replies).where(journal.c.run == self._run_number)
        return [entry for entries in self._connection.scalars(query) for entry in entries]

    def save_progress(self, run: Run, journal_entries: Sequence[object]) -> None:
        """Store the progress of `run`, and append `journal_entries` to its journal.

        The journal is the log of replies from which a run is resumed. The progress of a run that
        had already finished is not updated.
        """
        with write_transaction(self._connection):
            if not self._was_finished:
                self._connection.execute(self._update_statement, _build_run_row(run))
            if journal_entries:
                journal_row = {"run": self._run_number, "replies": journal_entries}
                self._connection.execute(sa.insert(journal), journal_row)

    def finish_run(self, run: Run) -> None:
        """Store the results and verdict of `run` in one transaction, replacing earlier results.

        The replies that were saved for resuming are deleted, unless the run has errors to retry.
        """
        connection = self._connection
        with write_transaction(connection):
            connection.execute(sa.delete(results).where(results.c.run == self._run_number))
            for result in run.results:
                insert_result(connection, self._run_number, result)
            if not run.error_count:
                connection.execute(sa.delete(journal).where(journal.c.run == self._run_number))
            run_row = _build_run_row(run) | {"verdict": run.verdict}
            connection.execute(self._update_statement, run_row)


def validate_run_id(run_id: str) -> None:
    """Raise `UbenchError` unless `run_id` is a valid id for a new run.

    That is up to 128 letters, digits, dots, hyphens and underscores, starting with a letter or
    digit, and not `last`.
    """
    if not RUN_ID_PATTERN.fullmatch(run_id) or run_id == "last":
        raise UbenchError(
            "a run id must be up to 128 letters, digits, dots, hyphens and underscores, and not "
            f"`last`, got {run_id[:_MAX_QUOTED_ID_LENGTH]!r}"
        )


@contextmanager
def open_run_writer(run: Run, if_exists: IfExists = "fail") -> Iterator[RunWriter]:
    """Lock the id of `run`, record its start, and yield its writer.

    If the id is taken, `if_exists` decides. "fail" raises `UbenchError`, and "resume" continues
    that run. "restart" deletes it, or renames it to `ID.1` or the next free number if it finished.
    An invalid id, or one that is still running, raises `UbenchError`.
    """
    validate_run_id(run.id)
    with open_history(create=True) as history, _lock_run(history, run.id) as existing_row:
        connection = history.connection
        if existing_row and if_exists == "fail":
            raise UbenchError(f"the run {run.id} already exists; choose another id, or restart it")
        if existing_row and if_exists == "resume":
            yield _resume_run(connection, run, existing_row)
        else:
            yield _start_run(connection, run, existing_row)


def delete_run(history: History, run_id: str) -> None:
    """Delete the run `run_id` with its results, or raise `UbenchError` if it is running."""
    with _lock_run(history, run_id), write_transaction(history.connection):
        history.connection.execute(sa.delete(runs).where(runs.c.id == run_id))


@contextmanager
def _lock_run(history: History, run_id: str) -> Iterator[sa.Row[Any, Any] | None]:
    """Lock `run_id` for the block, and yield the run's row id and verdict, or None if it is new.

    Raise `UbenchError` if the run is still running, so that the lock times out.
    """
    with acquire_lock(history.connection, run_id, _LOCK_TIMEOUT_SECONDS) as is_acquired:
        if not is_acquired:
            raise UbenchError(f"the run {run_id} is still running")
        query = sa.select(runs.c.number, runs.c.verdict).where(runs.c.id == run_id)
        yield history.connection.execute(query).first()


def _resume_run(connection: sa.Connection, run: Run, existing_row: sa.Row[Any, Any]) -> RunWriter:
    """Return a writer that continues `existing_row`, which must be unfinished or have errors.

    Raise `UbenchError` otherwise. An unfinished row is updated from `run`; a finished one is left
    unchanged.
    """
    run_number = existing_row.number
    if existing_row.verdict:
        error_query = sa.select(sa.func.sum(results.c.errors)).where(results.c.run == run_number)
        if not connection.scalar(error_query):
            raise UbenchError(f"the run {run.id} has finished; `ubench restart` runs it again")
        return RunWriter(connection, run_number, was_finished=True)
    with write_transaction(connection):
        connection.execute(sa.update(runs).where(runs.c.number == run_number), _build_run_row(run))
    return RunWriter(connection, run_number)


def _start_run(
    connection: sa.Connection, run: Run, existing_row: sa.Row[Any, Any] | None
) -> RunWriter:
    """Insert `run`, after renaming `existing_row` if it is finished, or else deleting it.

    A finished run is renamed to the first free `ID.N`. Return the writer of the new row.
    """
    with write_transaction(connection):
        if existing_row:
            is_existing_run = runs.c.number == existing_row.number
            if existing_row.verdict:
                archive_id = _find_archive_id(connection, run.id)
                connection.execute(sa.update(runs).where(is_existing_run), {"id": archive_id})
            else:
                connection.execute(sa.delete(runs).where(is_existing_run))
        insert_statement = sa.insert(runs).returning(runs.c.number)
        run_number = connection.execute(insert_statement, _build_run_row(run)).scalar_one()
    return RunWriter(connection, run_number)


def _find_archive_id(connection: sa.Connection, run_id: str) -> str:
    """Return the first unused id among `run_id.1`, `run_id.2` and so on."""
    id_prefix = f"{run_id[:_MAX_ARCHIVE_PREFIX_LENGTH]}."
    query = sa.select(runs.c.id).where(runs.c.id.startswith(id_prefix, autoescape=True))
    used_ids = set(connection.scalars(query))
    candidate_ids = (f"{id_prefix}{suffix}" for suffix in count(1))
    return next(candidate_id for candidate_id in candidate_ids if candidate_id not in used_ids)


def _build_run_row(run: Run) -> dict[str, object]:
    """Return the columns of `run`, except `verdict`, which would mark it as finished."""
    run_metadata = {
        "usage": serialize(run.usage),
        "left_out": serialize(run.skipped_benchmarks),
        "baselines": serialize(run.updated_baselines),
        "error": run.error,
        **serialize(run.provenance),
    }
    return {
        "id": run.id,
        "started": run.started_at,
        "model": run.model,
        "done": run.completed_reply_count,
        "total": run.total_reply_count,
        "seconds": run.seconds,
        "benchmarks": " ".join(run.benchmarks),
        "about": {key: value for key, value in run_metadata.items() if value},
    }
