"""Reads runs, results and metrics from the history."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import replace
from functools import cached_property, partial
from itertools import batched
from typing import Any, NamedTuple

import sqlalchemy as sa

from ubench_tasks.errors import UbenchError
from ubench_tasks.history.database import connect_to_history
from ubench_tasks.history.locks import acquire_lock
from ubench_tasks.history.schema import details, measures, results, runs, traces
from ubench_tasks.history.traces import Trace, decode_attempts, decode_case_attempts, decode_traces
from ubench_tasks.records import Attempt, Usage, Verdict
from ubench_tasks.records.redaction import redact_summary
from ubench_tasks.records.result import Provenance, Result, Run, RunStatus
from ubench_tasks.records.serialization import deserialize, deserialize_result

RUN_ID_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_RELATIVE_REFERENCE_PATTERN = re.compile(r"last(?:~(\d{1,9}))?")
_MAX_IDS_PER_QUERY = 500
_COMPRESSED_ATTEMPTS = sa.type_coerce(traces.c.attempts, sa.LargeBinary)


class RunNotFoundError(UbenchError):
    """The history has no run with the requested id."""


class _LazyList[Item](Sequence[Item]):
    """A read-only list that calls `load_items` when it is first used."""

    def __init__(self, load_items: Callable[[], Iterable[Item]]) -> None:
        """Store `load_items`, without calling it."""
        self._load_items = load_items

    @cached_property
    def _items(self) -> list[Item]:
        """The items, loaded on first access."""
        return list(self._load_items())

    def __getitem__(self, index: Any) -> Any:
        """Return the item or slice at `index`, loading the items if necessary."""
        return self._items[index]

    def __iter__(self) -> Iterator[Item]:
        """Iterate over the items, loading them if necessary."""
        return iter(self._items)

    def __len__(self) -> int:
        """Return the number of items, loading them if necessary."""
        return len(self._items)

    def __eq__(self, value: object) -> bool:
        """Return whether the loaded list equals `value`."""
        return self._items == value


class StoredMetric(NamedTuple):
    """One check's metric in one result, with the fields that decide whether it is comparable."""

    result_number: int
    run_id: str
    created_at: float
    benchmark: str
    model: str
    model_version: str
    prompt_hash: str
    prompt_name: str
    cases_hash: str
    is_complete: bool
    """Whether all cases and gates of the benchmark ran."""
    verdict: Verdict
    case_count: int
    error_count: int
    calls_per_second: float | None
    cost: float | None
    check_name: str
    definition_hash: str
    numeric: bool
    bounded: bool
    higher_is_better: bool
    value: float | None
    low: float | None
    high: float | None


_METRIC_COLUMNS = (
    measures.c.result,
    runs.c.id,
    *results.c["made", "benchmark", "model", "version", "prompt", "prompt_name", "data"],
    *results.c["whole", "verdict", "cases", "errors", "speed", "cost"],
    *measures.c["name", "definition", "numeric", "bounded", "higher_is_better"],
    *measures.c["value", "low", "high"],
)
"""The column of each field of `StoredMetric`, in order."""


class StoredCases(NamedTuple):
    """The cases of a result, as parallel lists in the order of its packed scores."""

    ids: list[str]
    clusters: list[str]
    fingerprints: list[str]


class History:
    """Queries on an open history. Use `open_history` to get one."""

    def __init__(self, connection: sa.Connection) -> None:
        """Use `connection`, which the caller must keep open, for all queries."""
        self.connection = connection

    def list_runs(self, limit: int | None = None, offset: int = 0) -> list[Run]:
        """Return up to `limit` runs, the latest first, after skipping `offset` of them.

        Their results are loaded lazily, and so only while the history is open.
        """
        query = sa.select(runs).order_by(runs.c.started.desc(), runs.c.number.desc())
        return self._fetch_runs(query.limit(limit).offset(offset))

    def count_runs(self) -> int:
        """Return the number of recorded runs."""
        return self.connection.scalar(sa.select(sa.func.count()).select_from(runs)) or 0

    def find_run_by_id(self, run_id: str) -> Run | None:
        """Return the run whose id is exactly `run_id`, with lazy results, or None."""
        if not RUN_ID_PATTERN.fullmatch(run_id):
            return None
        return next(iter(self._fetch_runs(sa.select(runs).where(runs.c.id == run_id))), None)

    def get_run(self, run_reference: str) -> Run:
        """Return the run `run_reference` with its results: an id, `last`, `last~1` and so on.

        Raises:
            RunNotFoundError: If there is no such run.
        """
        run = self.find_run_by_id(run_reference)
        relative_match = _RELATIVE_REFERENCE_PATTERN.fullmatch(run_reference)
        if run is None and relative_match:
            run = next(iter(self.list_runs(limit=1, offset=int(relative_match[1] or 0))), None)
        if run is None:
            raise RunNotFoundError(f"there is no run {run_reference!r}; `ubench runs` lists them")
        return replace(run, results=list(run.results))

    def get_finished_run(self, run_reference: str) -> Run:
        """Return the run `run_reference`, or raise `UbenchError` if it has not finished.

        `run_reference` is an id, `last` or `last~N`. Raise `RunNotFoundError` if there is no such
        run.
        """
        run = self.get_run(run_reference)
        if run.status == "finished":
            return run
        message = f"the run {run.id} has no results, as it is {run.status}"
        if run.status == "interrupted":
            message += f"; finish it with `ubench resume {run.id}`"
        raise UbenchError(message)

    def iter_attempts(
        self, run_id: str, benchmark_name: str, case_ids: Container[str]
    ) -> Iterator[Attempt]:
        """Yield the stored attempts at `case_ids` of `benchmark_name` in the run `run_id`.

        This is faster than loading all attempts. Secrets are redacted.
        """
        yield from decode_case_attempts(self._fetch_trace_batches(run_id, benchmark_name), case_ids)

    def read_traces(self, run_id: str, benchmark_name: str) -> Sequence[Trace]:
        """Return the stored attempts of `benchmark_name` in the run `run_id`, as JSON objects.

        They are cached, so callers must not mutate them.
        """
        return decode_traces(self._fetch_trace_batches(run_id, benchmark_name))

    def list_partial_run_ids(self) -> set[str]:
        """Return the ids of the runs that skipped some cases or gates of a benchmark."""
        query = sa.select(runs.c.id).join_from(results, runs).where(sa.not_(results.c.whole))
        return set(self.connection.scalars(query))

    def list_benchmark_names(self) -> list[str]:
        """Return the sorted names of the benchmarks that have a recorded result."""
        return sorted(self.connection.scalars(sa.select(results.c.benchmark).distinct()))

    def list_check_names(self, benchmark_names: Sequence[str]) -> list[str]:
        """Return the sorted names of the checks recorded for `benchmark_names` (all if empty)."""
        query = sa.select(measures.c.name).join_from(measures, results).distinct()
        if benchmark_names:
            query = query.where(results.c.benchmark.in_(benchmark_names))
        return sorted(self.connection.scalars(query))

    def read_cases(self, result_number: int) -> StoredCases:
        """Return the ids, cluster ids and content hashes of the cases of one stored result.

        `result_number` is the row id of that benchmark result. A cluster is a group of correlated
        cases, such as paraphrases.
        """
        query = sa.select(details.c.cases).where(details.c.result == result_number)
        cases_json = self.connection.execute(query).scalar_one()
        return StoredCases(cases_json["ids"], cases_json["clusters"], cases_json["fingerprints"])

    def list_metrics(
        self,
        benchmark_names: Sequence[str] = (),
        check_name: str | None = None,
        run_id: str | None = None,
    ) -> list[StoredMetric]:
        """Return the metrics of `benchmark_names` (all if empty), the oldest replies first.

        With `run_id`, return those of every check in that run. Otherwise return those of
        `check_name`, or of each result's main check if it is None.
        """
        query = sa.select(*_METRIC_COLUMNS).select_from(measures.join(results).join(runs))
        if run_id:
            query = query.where(runs.c.id == run_id)
        elif check_name:
            query = query.where(measures.c.name == check_name)
        else:
            query = query.where(measures.c.main)
        if benchmark_names:
            query = query.where(results.c.benchmark.in_(benchmark_names))
        query = query.order_by(results.c.made, results.c.number, measures.c.main.desc())
        return list(map(StoredMetric._make, self.connection.execute(query)))

    def list_latest_result_numbers(
        self, benchmark_name: str, model_name: str, limit: int
    ) -> list[int]:
        """Return the row ids of the last `limit` results of `benchmark_name` on `model_name`.

        The latest comes first.
        """
        query = sa.select(results.c.number).where(
            results.c.benchmark == benchmark_name, results.c.model == model_name
        )
        return list(self.connection.scalars(query.order_by(results.c.number.desc()).limit(limit)))

    def read_packed_scores(
        self, check_name: str, result_numbers: Iterable[int]
    ) -> dict[int, bytes]:
        """Return the compressed per-case scores of `check_name`, by each of `result_numbers`.

        These are row ids of results. A result without that check is omitted.
        """
        query = sa.select(measures.c.result, measures.c.scores).where(measures.c.name == check_name)
        scores_by_result: dict[int, bytes] = {}
        for number_batch in batched(result_numbers, _MAX_IDS_PER_QUERY, strict=False):
            rows = self.connection.execute(query.where(measures.c.result.in_(number_batch)))
            scores_by_result.update((row.result, row.scores) for row in rows)
        return scores_by_result

    def _fetch_runs(self, query: sa.Select[Any]) -> list[Run]:
        """Return the runs that `query` selects, with lazy results and their status.

        A run with a verdict is "finished". Any other is "running" if a process has its lock, and
        otherwise "interrupted".
        """
        fetched_runs = []
        for run_row in self.connection.execute(query).all():
            status: RunStatus = "finished"
            if run_row.verdict is None:
                with acquire_lock(self.connection, run_row.id) as was_unlocked:
                    # The run may have finished since its row was read.
                    row_query = sa.select(runs).where(runs.c.number == run_row.number)
                    run_row = self.connection.execute(row_query).first() or run_row
                if run_row.verdict is None:
                    status = "interrupted" if was_unlocked else "running"
            fetched_runs.append(self._build_run(run_row, status))
        return fetched_runs

    def _build_run(self, run_row: sa.Row[Any], status: RunStatus) -> Run:
        """Build a run with lazy results from `run_row`, a row of the `runs` table."""
        run_metadata = dict(run_row.about)
        usage_json = run_metadata.pop("usage", {})
        skipped_benchmarks = run_metadata.pop("left_out", {})
        updated_baselines = run_metadata.pop("baselines", {})
        error_message = run_metadata.pop("error", None)
        return Run(
            id=run_row.id,
            model=run_row.model,
            benchmarks=run_row.benchmarks.split(),
            started_at=run_row.started,
            total_reply_count=run_row.total,
            completed_reply_count=run_row.done,
            status=status,
            verdict=run_row.verdict or "inconclusive",
            seconds=run_row.seconds,
            results=_LazyList(partial(self._iter_results, run_row.number)),
            usage={
                target_name: deserialize(Usage, target_usage)
                for target_name, target_usage in usage_json.items()
            },
            skipped_benchmarks=skipped_benchmarks,
            updated_baselines=updated_baselines,
            error=error_message,
            provenance=deserialize(Provenance, run_metadata),
        )

    def _iter_results(self, run_number: int) -> Iterator[Result]:
        """Yield the results of the run `run_number`. Their attempts are decoded on first use."""
        result_query = (
            sa.select(results.c.benchmark, results.c.number, details.c.summary, details.c.setup)
            .join_from(results, details)
            .where(results.c.run == run_number)
            .order_by(results.c.number)
        )
        batch_query = sa.select(_COMPRESSED_ATTEMPTS).order_by(traces.c.part)
        for row in self.connection.execute(result_query).all():
            batches = self.connection.scalars(
                batch_query.where(traces.c.result == row.number)
            ).all()
            attempts = _LazyList(partial(decode_attempts, batches))
            result_json = row.summary | {"setup": row.setup}
            yield redact_summary(deserialize_result(row.benchmark, result_json, attempts))

    def _fetch_trace_batches(self, run_id: str, benchmark_name: str) -> tuple[bytes, ...]:
        """Return the compressed batches of attempts of `benchmark_name` in the run `run_id`."""
        query = (
            sa.select(_COMPRESSED_ATTEMPTS)
            .select_from(traces.join(results).join(runs))
            .where(runs.c.id == run_id, results.c.benchmark == benchmark_name)
            .order_by(traces.c.part)
        )
        return tuple(self.connection.scalars(query))


@contextmanager
def open_history(create: bool = False) -> Iterator[History]:
    """Yield a reader of the project's database of recorded runs.

    A missing database is created if `create` is set, and is otherwise empty and in memory.
    """
    with connect_to_history(create) as connection:
        yield History(connection)


def load_run(name: str = "last") -> Run:
    """Load a recorded run. `name` is its id, `last`, or `last~N` for the Nth run before that.

    Raise `RunNotFoundError` if there is no such run.
    """
    with open_history() as history:
        return history.get_run(name)
