"""Reports on recorded runs: the list of runs, and a single run."""

from collections.abc import Container, Iterator, Sequence

from ubench_tasks.records import Run
from ubench_tasks.records.serialization import serialize, serialize_attempt, serialize_run
from ubench_tasks.reports.document import (
    Block,
    Cell,
    Line,
    Report,
    Span,
    Table,
    format_timestamp,
    make_line,
    make_verdict_span,
    truncate_text,
)
from ubench_tasks.reports.result_tables import (
    build_overview_table,
    iter_footer_lines,
    iter_run_blocks,
    iter_warning_lines,
)
from ubench_tasks.reports.urls import build_url

_MAX_LISTED_BENCHMARKS = 3
_MAX_ERROR_LENGTH = 2000
_CSV_ATTEMPT_KEYS = (
    *("id", "question", "answer", "reply", "error"),
    *("seconds", "cost", "tags", "reasons"),
)


def summarize_run(run: Run) -> dict[str, object]:
    """Return a JSON summary of `run`, without its results.

    It has the id, start time, status, verdict, model, reply counts, seconds, benchmark names, git
    commit, package versions and error. The verdict is None unless the run has finished.
    """
    return {
        "run_id": run.id,
        "started": format_timestamp(run.started_at),
        "status": run.status,
        "verdict": run.verdict if run.status == "finished" else None,
        "model": run.model,
        "done": run.completed_reply_count,
        "total": run.total_reply_count,
        "seconds": run.seconds,
        "benchmarks": run.benchmarks,
        "commit": run.provenance.commit,
        "versions": run.provenance.versions,
        "error": run.error,
    }


def make_status_span(run: Run) -> Span:
    """Return the verdict of `run` if it has finished, or else its status and progress."""
    if run.status == "finished":
        return make_verdict_span(run.verdict)
    return Span(
        f"{run.status} at {run.completed_reply_count:,} of {run.total_reply_count:,}", "warn"
    )


def iter_provenance_lines(run: Run) -> Iterator[Line]:
    """Yield a line with the start time, git commit and package versions of `run`, then any error.

    The line also names the run or file from which its replies were rescored or imported.
    """
    provenance = run.provenance
    values_by_label = {
        "started": format_timestamp(run.started_at),
        "commit": provenance.commit,
        "rescored from": provenance.rescored_from,
        "imported from": provenance.imported_from,
    }
    phrases = [f"{label} {value}" for label, value in values_by_label.items() if value]
    versions = ", ".join(f"{name} {version}" for name, version in provenance.versions.items())
    yield make_line(" · ".join([*phrases, versions]), "dim")
    if run.error:
        yield make_line(truncate_text(run.error, _MAX_ERROR_LENGTH), "warn")


def build_run_list_report(
    runs: Sequence[Run], total_count: int, partial_run_ids: Container[str]
) -> Report:
    """Return a report that lists `runs`, which are some of `total_count` recorded runs.

    Those in `partial_run_ids`, which ran only some of a benchmark's cases, are marked "partial".
    """

    def iter_blocks() -> Iterator[Block]:
        """Yield the table of runs, or a note if there are none."""
        if not total_count:
            yield make_line("No run is recorded yet.")
            return
        rows = [_build_run_row(run, is_partial=run.id in partial_run_ids) for run in runs]
        first_header = "run"
        if len(runs) != total_count:
            first_header = f"run ({len(runs):,} of {total_count:,})"
        yield Table([first_header, "started", "outcome", "model", "benchmarks", "seconds"], rows)

    def summarize_runs() -> list[dict[str, object]]:
        """Return one JSON object for each run."""
        return [summarize_run(run) for run in runs]

    return Report("Runs", iter_blocks, summarize_runs, summarize_runs)


def _build_run_row(run: Run, *, is_partial: bool) -> list[Cell]:
    """Return table cells with the id, start time, outcome, model, benchmarks and seconds of `run`.

    `is_partial` marks the outcome of a run of only some cases. Of more than three benchmarks, only
    the first is named.
    """
    if len(run.benchmarks) <= _MAX_LISTED_BENCHMARKS:
        benchmark_names = ", ".join(run.benchmarks)
    else:
        benchmark_names = f"{run.benchmarks[0]} and {len(run.benchmarks) - 1} more"
    outcome_spans = [make_status_span(run)]
    if is_partial:
        outcome_spans.append(Span(" partial", "warn"))
    return [
        Span(run.id, link=build_url("run", run.id)),
        format_timestamp(run.started_at),
        outcome_spans,
        Span(truncate_text(run.model), "name"),
        benchmark_names,
        "" if run.seconds is None else f"{run.seconds:.1f}",
    ]


def build_run_report(run: Run, max_failures: int, show_details: bool) -> Report:
    """Return the report on `run`, with up to `max_failures` failing cases for each benchmark.

    `show_details` adds the tables of every benchmark, and all breakdowns by label and tag.
    """

    def iter_blocks() -> Iterator[Block]:
        """Yield the run's result tables, or its status if it has none, then its metadata.

        The metadata is the start time, git commit, package versions and any error.
        """
        if run.results:
            yield from iter_run_blocks(run, max_failures, show_details)
        else:
            yield Line([make_status_span(run)])
        yield from iter_provenance_lines(run)

    def serialize_report() -> dict[str, object]:
        """Return the output of `ubench run --json`, with the run's metadata added.

        That is its status, progress, start time, git commit, package versions and arguments.
        """
        extra_fields = {"seconds": run.seconds, "arguments": serialize(run.provenance.arguments)}
        return summarize_run(run) | serialize_run(run) | extra_fields

    def iter_rows() -> Iterator[dict[str, object]]:
        """Yield one CSV row for each attempt, with a column for each score and extracted answer."""
        for result in run.results:
            for attempt in result.attempts:
                attempt_fields = serialize_attempt(attempt)
                yield {
                    "benchmark": result.name,
                    **{key: attempt_fields[key] for key in _CSV_ATTEMPT_KEYS},
                    **{f"score {name}": score.value for name, score in attempt.scores.items()},
                    **{f"extracted {name}": text for name, text in attempt.extracted.items()},
                }

    def iter_summary_blocks() -> Iterator[Block]:
        """Yield the run's verdict, usage and skips, a table of its benchmarks, and its warnings."""
        yield from reversed(list(iter_footer_lines(run)))
        yield build_overview_table(run)
        yield from iter_warning_lines([run])

    summary_builder = iter_summary_blocks if run.results else None
    return Report(f"Run {run.id}", iter_blocks, serialize_report, iter_rows, summary_builder)
