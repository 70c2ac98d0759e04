"""The pages of recorded runs: their list, one run, one result and the trace of one case."""

from collections.abc import Sequence
from copy import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from ubench_tasks.formatting import format_count
from ubench_tasks.history.reader import open_history
from ubench_tasks.records import Attempt, Case, Result, Run
from ubench_tasks.records.serialization import deserialize_attempt
from ubench_tasks.reports.document import Block, Line, Span
from ubench_tasks.reports.result_tables import (
    MAX_DETAILED_BENCHMARKS,
    build_overview_table,
    iter_result_blocks,
    iter_usage_lines,
)
from ubench_tasks.reports.runs import (
    build_run_list_report,
    iter_provenance_lines,
    make_status_span,
    summarize_run,
)
from ubench_tasks.reports.trace import build_trace_report
from ubench_tasks.reports.urls import build_url
from ubench_tasks.web.case_fields import format_fields
from ubench_tasks.web.catalog import filter_project_benchmarks, get_choice
from ubench_tasks.web.dependencies import CatalogDep, RunLauncherDep
from ubench_tasks.web.recorded_cases import RecordedCase
from ubench_tasks.web.rendering import (
    PAGE_SIZE,
    RowOffset,
    build_pagination,
    redirect_to,
    render_page,
)

router = APIRouter(include_in_schema=False)


@router.get("/runs")
def show_run_list(request: Request, row_offset: RowOffset = 0) -> Response:
    """Render one page of the list of all runs in the history, starting at index `row_offset`.

    If there are none, render instructions for a first run.
    """
    with open_history() as history:
        all_runs = history.list_runs()
        partial_run_ids = history.list_partial_run_ids()
    if not all_runs:
        return render_page("empty.html", "Runs")
    page_runs = all_runs[row_offset : row_offset + PAGE_SIZE]
    report = build_run_list_report(page_runs, len(all_runs), partial_run_ids)
    return render_page(
        "runs.html",
        "Runs",
        blocks=[*report.build_blocks(), build_pagination(request, row_offset, len(all_runs))],
        finished_runs=[run for run in all_runs if run.status == "finished"],
    )


@router.get("/run/{run_id}")
def show_run(run_id: str, launcher: RunLauncherDep) -> Response:
    """Render the status, provenance, usage and benchmark results of the run `run_id`.

    The page has a progress bar while the run is starting or running, and only an overview if it has
    many benchmarks.
    """
    run = launcher.find_run(run_id)
    if run is None:
        return render_page("run.html", f"Run {run_id}", run_id=run_id, status="running")
    blocks: list[Block] = [_build_status_line(run), *iter_provenance_lines(run)]
    blocks += iter_usage_lines(run.usage)
    if len(run.results) > 1:
        blocks.append(build_overview_table(run))
    if len(run.results) <= MAX_DETAILED_BENCHMARKS:
        for result in run.results:
            blocks += _build_result_blocks(run.id, result)
    return render_page(
        "run.html",
        f"Run {run.id}",
        blocks=blocks,
        run_id=run.id,
        status=run.status,
        can_restart=not (run.provenance.rescored_from or run.provenance.imported_from),
        reply_count_text=format_count(run.completed_reply_count, "reply", "replies"),
    )


@router.get("/progress/{run_id}")
def get_run_progress(run_id: str, launcher: RunLauncherDep) -> dict[str, object]:
    """Return a JSON summary of the run `run_id`, which its progress bar polls.

    It has the "status" and the "done" and "total" reply counts, with the verdict, model and other
    metadata. A run that is still starting has only the status "running" and counts of 0.
    """
    run = launcher.find_run(run_id)
    if run is None:
        return {"status": "running", "done": 0, "total": 0}
    return summarize_run(run)


@router.post("/run/{run_id}/{action}")
def apply_run_action(
    run_id: str, action: Literal["resume", "restart", "delete"], launcher: RunLauncherDep
) -> Response:
    """Resume, restart or delete the run `run_id`, according to `action`.

    Redirect to the run's page, or after a deletion to the list of runs.
    """
    if action == "delete":
        launcher.delete_run(run_id)
        return redirect_to("runs")
    return redirect_to("run", launcher.repeat_run(run_id, action))


@router.get("/run/{run_id}/{benchmark_name}")
def show_result(run_id: str, benchmark_name: str) -> Response:
    """Render the verdict, metrics and gates of `benchmark_name` in the run `run_id`."""
    result, breadcrumbs = _load_result(run_id, benchmark_name)
    blocks = [breadcrumbs, *_build_result_blocks(run_id, result)]
    return render_page("page.html", benchmark_name, blocks=blocks)


@router.get("/run/{run_id}/{benchmark_name}/case")
def show_trace(
    run_id: str,
    benchmark_name: str,
    case_id: Annotated[str, Query(alias="id")],
    catalog: CatalogDep,
) -> Response:
    """Render the prompt, reply and scores of each attempt at `case_id` in the run `run_id`.

    If one has failed, the page has a form that copies its case to one of the project's benchmarks.
    """
    result, breadcrumbs = _load_result(run_id, benchmark_name)
    with open_history() as history:
        traces = history.read_traces(history.get_run(run_id).id, benchmark_name)
    attempts = [
        deserialize_attempt(trace)
        for trace in traces
        if case_id in (trace["id"], trace["variant_of"])
    ]
    if attempts:  # Otherwise the report needs all attempts, to suggest a similar id.
        result = replace(result, attempts=attempts)
    report = build_trace_report([result], case_id)
    failing_case = _find_failing_case(attempts)
    field_texts: dict[str, str] = {}
    destination_names: list[str] = []
    if failing_case:
        field_texts = format_fields(RecordedCase(failing_case, catalog, benchmark_name).row)
        destination_names = list(filter_project_benchmarks(catalog.list_benchmarks()))
    return render_page(
        "trace.html",
        report.title,
        trace_blocks=[breadcrumbs, *report.build_blocks()],
        benchmark_name=benchmark_name,
        case=failing_case,
        field_texts=field_texts,
        destination_names=destination_names,
    )


def _find_failing_case(attempts: Sequence[Attempt]) -> Case | None:
    """Return the case of the first of `attempts` that failed a check, or None.

    A perturbed variant takes precedence over its original case.
    """
    failing_cases = [attempt.case for attempt in attempts if attempt.failed_checks]
    for case in failing_cases:
        if case.variant_of:
            return case
    return failing_cases[0] if failing_cases else None


def _build_status_line(run: Run) -> Line:
    """Return a report line with the verdict or status of `run`, and its model's name.

    It says "partial" if a benchmark was run on only a subset. The status "running" is omitted.
    """
    spans = []
    if run.status != "running":  # The progress bar shows that status.
        spans += [make_status_span(run), Span(" ")]
    if any(result.is_partial for result in run.results):
        spans += [Span("partial", "inconclusive"), Span(" ")]
    return Line([*spans, Span(run.model)])


def _build_result_blocks(run_id: str, result: Result) -> list[Block]:
    """Return the report lines and tables of `result`: its verdict, metrics, gates and breakdowns.

    Links to its failing cases and to all its cases in the run `run_id` follow the heading.
    """
    failing_cases_url = build_url("run", run_id, result.name, "cases", outcome="fail")
    all_cases_url = build_url("run", run_id, result.name, "cases")
    case_links = [
        Span("Failing cases", link=failing_cases_url),
        Span(" · "),
        Span("All cases", link=all_cases_url),
    ]
    heading_line, *body_blocks = iter_result_blocks(run_id, result, show_details=True)
    return [heading_line, Line(case_links), *body_blocks]


def _load_result(run_id: str, benchmark_name: str) -> tuple[Result, Line]:
    """Return the result of `benchmark_name` in the run `run_id`, and a line of breadcrumb links.

    Raise `UbenchError` if the run is unknown, is unfinished, or has no such benchmark.
    """
    with open_history() as history:
        run = history.get_finished_run(run_id)
    results_by_name = {result.name: result for result in run.results}
    result = get_choice("benchmark", benchmark_name, results_by_name)
    breadcrumb_spans = [
        Span(f"Run {run.id}", link=build_url("run", run.id)),
        Span(f" · {result.model} · "),
        Span(benchmark_name, link=build_url("run", run.id, benchmark_name)),
    ]
    return result, Line(breadcrumb_spans)
