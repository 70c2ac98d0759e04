"""Stores a run in the history: its replies as they arrive, and its results at the end."""

import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import replace
from datetime import UTC, datetime
from functools import cache
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from ubench_tasks.errors import UbenchError, describe_exception
from ubench_tasks.history.writer import IfExists, RunWriter, open_run_writer
from ubench_tasks.records import Reply, Request, Usage, combine_verdicts
from ubench_tasks.records.redaction import redact_identifiers, redact_result
from ubench_tasks.records.result import Provenance, Result, ResultSetup, Run
from ubench_tasks.records.serialization import deserialize_reply, serialize_reply
from ubench_tasks.redaction import SECRETS
from ubench_tasks.runner.execution import BenchmarkExecution
from ubench_tasks.runner.provenance import describe_prompt, get_benchmark_reference
from ubench_tasks.targets import Target
from ubench_tasks.targets.function import FunctionTarget
from ubench_tasks.targets.input_manifest import InputManifest
from ubench_tasks.targets.model_version import compute_model_version

_FLUSH_INTERVAL_SECONDS = 0.5


def generate_run_id() -> str:
    """Return a new run id: the UTC time and a random suffix."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


class RunRecorder:
    """The `Journal` of a `run` in progress, which a thread flushes to `writer` twice a second.

    Only the replies of `evaluated_targets` count towards its progress, not those of judges.
    """

    def __init__(self, writer: RunWriter, run: Run, evaluated_targets: Iterable[Target]) -> None:
        """Load the replies that `run` saved before an interruption, and start the flush thread.

        That thread periodically writes new replies and the progress to the history through
        `writer`. It also hashes the model version of each of `evaluated_targets`, the targets under
        test.
        """
        self._writer = writer
        self._run = run
        self._get_model_version = cache(compute_model_version)
        self._previous_rows = defaultdict(list)
        """The journal rows from before an interruption, by key."""
        for journal_key, row in writer.read_journal():
            self._previous_rows[journal_key].append(row)
        self._manifests: dict[Target, InputManifest] = {}
        self._evaluated_versions = {
            target: self._get_model_version(target) for target in evaluated_targets
        }
        self._pending_replies: list[tuple[Target, Request, Reply]] = []
        self._pending_input_rows: list[tuple[str, object]] = []
        self._completed_count = 0
        self._stop_event = threading.Event()
        self._flush_thread = threading.Thread(target=self._flush_periodically, daemon=True)
        self._flush_thread.start()

    def _build_reply_key(self, target: Target, request: Request) -> str:
        """Return the hex key under which the reply of `target` to `request` is saved for resuming.

        It hashes the request, the target's model version and, for a Python function, the version
        number of the files that it reads.
        """
        key_prefix = self._get_model_version(target).key
        manifest = self._manifests.get(target)
        if manifest and manifest.generation:
            key_prefix += f"/{manifest.generation}"
        return request.compute_key(key_prefix).hex()

    def _build_inputs_key(self, target: Target) -> str:
        """Return the history key for the list of files that `target` has read during this run.

        It is `inputs/` plus the key that identifies the target's model version. A resumed run uses
        the list to detect changed files.
        """
        return f"inputs/{self._get_model_version(target).key}"

    def register_target(self, target: Target) -> None:
        """Hash the files of `target` before its first call, during which they can change.

        For a Python function, also restore the record of the files that it read before an
        interruption.
        """
        model_version = self._get_model_version(target)
        if not isinstance(target, FunctionTarget) or target in self._manifests:
            return
        records_by_generation = defaultdict[int, list[Any]](list)
        for row in self._previous_rows.get(self._build_inputs_key(target), ()):
            records_by_generation[row["generation"]] += map(tuple, row["records"])
        identity = target.identity()
        source_digests = (
            identity.select_directory_digests(model_version.file_hashes) if identity else {}
        )
        manifest = InputManifest(target.tracker, records_by_generation, source_digests)
        self._manifests[target] = manifest

    def pop_reply(self, target: Target, request: Request) -> Reply | None:
        """Pop the reply of `target` to `request` from before an interruption; None if missing."""
        if not self._previous_rows:  # A new run is spared the hashing of each request.
            return None
        rows = self._previous_rows.get(self._build_reply_key(target, request))
        return deserialize_reply(rows.pop()) if rows else None

    def add_reply(self, target: Target, request: Request, reply: Reply) -> None:
        """Queue the `reply` of `target` to `request` to be saved in the history, for resuming.

        It also queues the records of any new files that `target` has read.
        """
        self._queue_input_records(target)
        self._pending_replies.append((target, request, reply))

    def _queue_input_records(self, target: Target) -> None:
        """Queue the paths and signatures of files that `target` newly read, to be saved later.

        A resumed run uses them to detect changed files. Do nothing unless `target` is a Python
        function that was passed to `register_target` and has read new files.
        """
        manifest = self._manifests.get(target)
        if manifest and (new_records := manifest.take_new_records()):
            row = {"generation": manifest.generation, "records": new_records}
            self._pending_input_rows.append((self._build_inputs_key(target), row))

    def advance_progress(self, target: Target, reply_count: int) -> None:
        """Count `reply_count` more replies as done, if `target` is one that the run evaluates.

        Other targets, such as judges, are ignored. The count is capped at the run's total.
        """
        if target in self._evaluated_versions:
            self._completed_count = min(
                self._completed_count + reply_count, self._run.total_reply_count
            )

    def _flush_periodically(self) -> None:
        """Write the queued replies and progress to the history twice a second, until stopped."""
        while not self._stop_event.wait(_FLUSH_INTERVAL_SECONDS):
            self._flush_journal()

    def _flush_journal(self, error_message: str | None = None) -> None:
        """Write the queued replies, file records, progress and `error_message` to the history.

        A database error is suppressed, and the rows then stay queued for the next flush.
        """
        replies = self._pending_replies[:]
        # Copied after the replies, so that no reply is saved without the records of its inputs.
        input_rows = self._pending_input_rows[:]
        reply_rows = [
            (self._build_reply_key(target, request), serialize_reply(reply))
            for target, request, reply in replies
        ]
        run_state = replace(
            self._run, completed_reply_count=self._completed_count, error=error_message
        )
        with suppress(SQLAlchemyError):
            self._writer.save_progress(run_state, [*input_rows, *reply_rows])
            del self._pending_replies[: len(replies)]
            del self._pending_input_rows[: len(input_rows)]

    def _stop_flush_thread(self) -> None:
        """Stop and join the thread that saves progress, and queue the last records of files read.

        Those are the files that Python function targets have opened. Nothing is written here.
        """
        self._stop_event.set()
        self._flush_thread.join()
        for target in self._manifests:  # A call that gave no reply may have written a file.
            self._queue_input_records(target)

    def record_interruption(self, error: BaseException, *, is_resumable: bool) -> None:
        """Stop the flush thread, and store the queued replies and the `error` that ended the run.

        If `is_resumable` and a reply was completed, add a note with the `ubench resume` command to
        `error`.
        """
        self._stop_flush_thread()
        if isinstance(error, UbenchError):
            self._flush_journal(str(error))
        else:
            self._flush_journal(SECRETS.redact_text(describe_exception(error)))
        if self._completed_count and is_resumable:
            error.add_note(f"`ubench resume {self._run.id}` continues this run.")

    def attach_setup(
        self, result: Result, execution: BenchmarkExecution, usage: Mapping[str, Usage]
    ) -> Result:
        """Return a copy of `result` whose `setup` has the model version, prompt and throughput.

        The first two come from `execution`, the benchmark's run. The throughput is in calls per
        second, from `usage` by model name, and is None if at least half of the replies were cached
        or errors.
        """
        benchmark = execution.benchmark
        capabilities = execution.target.capabilities
        model_usage = usage.get(result.model)
        is_mostly_generated = 2 * (result.cached_count + result.error_count) < result.reply_count
        calls_per_second = None
        if model_usage and model_usage.seconds and is_mostly_generated:
            calls_per_second = model_usage.call_count / model_usage.seconds
        setup = ResultSetup(
            get_benchmark_reference(benchmark),
            self._evaluated_versions[execution.target],
            describe_prompt(benchmark) if capabilities.accepts_messages else None,
            benchmark.prompt_name,
            calls_per_second,
            time.time(),
            capabilities.accepts_case_fields,
        )
        return replace(result, setup=setup)

    def finish_run(self, run: Run) -> None:
        """Stop the flush thread, and store the finished `run` in the history.

        If it has errors, the queued replies are saved first, so that `ubench resume` can reuse
        them.
        """
        self._stop_flush_thread()
        if run.error_count:
            self._flush_journal()
        self._writer.finish_run(run)


@contextmanager
def open_recorder(
    run: Run, if_exists: IfExists, evaluated_targets: Iterable[Target], *, is_resumable: bool
) -> Iterator[RunRecorder]:
    """Add `run` to the history and yield its recorder. An exception marks it as interrupted.

    The recorder saves replies as they arrive, and counts those of `evaluated_targets` as progress.
    `if_exists` is "fail", "resume" or "restart", for a run id that is taken. If `is_resumable`, the
    exception gets a note on how to resume.
    """
    with open_run_writer(run, if_exists) as writer:
        recorder = RunRecorder(writer, run, evaluated_targets)
        try:
            yield recorder
        except BaseException as error:
            recorder.record_interruption(error, is_resumable=is_resumable)
            raise


def build_finished_run(
    run_id: str,
    results: Sequence[Result],
    *,
    started: float,
    seconds: float | None,
    usage: Mapping[str, Usage],
    provenance: Provenance,
    skip_reasons: Mapping[str, str] | None = None,
    regressions_by_baseline: Mapping[str, Sequence[str]] | None = None,
) -> Run:
    """Build a finished `Run` of `results`, with secrets redacted.

    Everything that is shown or stored comes from it. `skip_reasons` are by benchmark name, and
    `regressions_by_baseline` has the regressed case ids for each baseline file that was written.
    """
    results = list(map(redact_result, results))
    reply_count = sum(result.reply_count for result in results)
    return Run(
        id=run_id,
        model=", ".join(dict.fromkeys(result.model for result in results)),
        benchmarks=[result.name for result in results],
        started_at=started,
        total_reply_count=reply_count,
        completed_reply_count=reply_count,
        status="finished",
        verdict=combine_verdicts(result.verdict for result in results),
        seconds=seconds,
        results=results,
        usage=usage,
        skipped_benchmarks=skip_reasons or {},
        updated_baselines=redact_identifiers(regressions_by_baseline or {}),
        provenance=provenance,
    )


def save_run(run: Run) -> None:
    """Store a finished `run`, whose replies were generated earlier, in the history."""
    with open_run_writer(run) as writer:
        writer.finish_run(run)
