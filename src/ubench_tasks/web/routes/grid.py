"""The case grid: a row for each case of one benchmark, and a column for each selected run."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.background import BackgroundTask

from ubench_tasks.history.reader import StoredMetric, open_history
from ubench_tasks.history.series import get_entry_key
from ubench_tasks.history.traces import CACHED_RESULT_COUNT
from ubench_tasks.reports.breakdowns import build_confusion_table
from ubench_tasks.reports.case_tables import build_question_cell
from ubench_tasks.reports.document import (
    Block,
    Cell,
    Span,
    Table,
    format_value,
    make_line,
    make_verdict_span,
    truncate_text,
)
from ubench_tasks.reports.side_by_side import build_side_by_side_cells
from ubench_tasks.reports.urls import build_url
from ubench_tasks.web.case_filters import CaseFilters, RunColumn, filter_case_ids
from ubench_tasks.web.catalog import get_choice
from ubench_tasks.web.rendering import PAGE_SIZE, build_pagination, render_page

router = APIRouter(include_in_schema=False)

_DEFAULT_RUN_COUNT = 3
_MAX_OFFERED_RUNS = 30
_MAX_HEADER_LENGTH = 60


@router.get("/run/{run_id}/{benchmark_name}/cases")
def show_run_cases(
    request: Request, run_id: str, benchmark_name: str, filters: Annotated[CaseFilters, Query()]
) -> Response:
    """Render a table of the cases of `benchmark_name` with their replies in the run `run_id`.

    It has one page of the cases that match `filters`.
    """
    run_filters = filters.model_copy(update={"benchmark": benchmark_name, "run": [run_id]})
    return show_grid(request, run_filters)


@router.get("/grid")
def show_grid(request: Request, filters: Annotated[CaseFilters, Query()]) -> Response:
    """Render a table with a row for each case that matches `filters`, and a column for each run.

    It has one page of rows. By default, it shows recent runs of the benchmark that ran last.
    """
    with open_history() as history:
        benchmark_names = history.list_benchmark_names()
        if not benchmark_names:
            return render_page("empty.html", "Cases")
        benchmark_name = filters.benchmark or history.list_metrics()[-1].benchmark
        get_choice("recorded benchmark", benchmark_name, dict.fromkeys(benchmark_names))
        metric_by_run = {metric.run_id: metric for metric in history.list_metrics([benchmark_name])}
        run_ids = list(dict.fromkeys(filters.run))
        if not run_ids:
            run_ids = _select_default_runs(list(metric_by_run.values()))
        columns = [RunColumn(history, run_id, benchmark_name) for run_id in run_ids]
        columns.sort(key=lambda column: column.run.started_at)
        column_by_cases_hash = {
            metric_by_run[column.run.id].cases_hash: column
            for column in columns
            if column.run.id in metric_by_run
        }
        source_columns = list(column_by_cases_hash.values()) or columns
        case_ids = filter_case_ids(history, columns, source_columns, filters)
        blocks: list[Block] = [make_line("No case matches.")]
        if case_ids:
            page_ids = case_ids[filters.skip : filters.skip + PAGE_SIZE]
            blocks = [
                _build_grid_table(columns, page_ids, filters.check),
                build_pagination(request, filters.skip, len(case_ids)),
            ]
        filter_options = _list_filter_options(columns)
    latest_column = columns[-1]
    confusion_table = None
    if latest_column.result.confusion:
        confusion_table = build_confusion_table(
            latest_column.run.id, latest_column.result, PAGE_SIZE
        )
    selected_ids = [column.run.id for column in columns]
    recent_ids = list(reversed(metric_by_run))[:_MAX_OFFERED_RUNS]
    offered_runs = [
        (run_id, metric_by_run[run_id].model, metric_by_run[run_id].is_complete)
        for run_id in dict.fromkeys([*selected_ids, *recent_ids])
        if run_id in metric_by_run
    ]
    response = render_page(
        "grid.html",
        f"Cases of {benchmark_name}",
        blocks=blocks,
        summary_table=_build_summary_table(columns),
        confusion_table=confusion_table,
        benchmark_name=benchmark_name,
        benchmark_names=benchmark_names,
        filters=filters,
        filter_options=filter_options,
        selected_ids=selected_ids,
        offered_runs=offered_runs,
    )
    response.background = BackgroundTask(_preload_traces, run_ids, benchmark_name)
    return response


def _preload_traces(run_ids: Sequence[str], benchmark_name: str) -> None:
    """Cache the attempts of `benchmark_name` in the last few of `run_ids`.

    A filter request is likely to follow, and reads all of them.
    """
    with open_history() as history:
        for run_id in run_ids[-CACHED_RESULT_COUNT:]:
            history.read_traces(run_id, benchmark_name)


def _select_default_runs(metrics: Sequence[StoredMetric]) -> list[str]:
    """Return the ids of the runs to show by default, given one of `metrics` per run, oldest first.

    They are the latest run of each of the last three combinations of model and prompt, or the last
    two runs if there is only one combination.
    """
    run_ids = [metric.run_id for metric in metrics]
    latest_run_by_entry = {get_entry_key(metric): metric.run_id for metric in metrics}
    latest_run_ids = set(latest_run_by_entry.values())
    if len(latest_run_ids) <= 1:
        return run_ids[-2:]
    return [run_id for run_id in run_ids if run_id in latest_run_ids][-_DEFAULT_RUN_COUNT:]


def _list_filter_options(columns: Sequence[RunColumn]) -> dict[str, list[str]]:
    """Return the choices of each filter of the case table, whose `columns` are runs' results.

    The keys are "check", "outcome", "tag", "category" (from the latest run only), and "flip", the
    direction of a score change, which has no choices for a single run.
    """
    return {
        "check": list(dict.fromkeys(name for column in columns for name in column.result.checks)),
        "outcome": ["fail", "error", "pass"],
        "flip": ["any", "worse", "better"] if len(columns) > 1 else [],
        "tag": sorted({tag for column in columns for tag in column.result.tags}),
        "category": sorted({trace["category"] for trace in columns[-1].traces} - {""}),
    }


def _build_summary_table(columns: Sequence[RunColumn]) -> Table:
    """Return a table with the model, verdict and metrics of each run in `columns`."""
    is_rate_by_check = {
        name: check.bounded for column in columns for name, check in column.result.checks.items()
    }
    rows: list[list[Cell]] = []
    for column in columns:
        result = column.result
        values = {name: metric.value for name, metric in result.metrics.items()}
        rows.append(
            [
                Span(column.run.id, link=build_url("run", column.run.id)),
                Span(truncate_text(result.model), "name"),
                [
                    make_verdict_span(result.verdict),
                    Span(" partial" if result.is_partial else "", "warn"),
                ],
                *(
                    format_value(is_rate, values.get(name))
                    for name, is_rate in is_rate_by_check.items()
                ),
            ]
        )
    return Table(["run", "model", "verdict", *is_rate_by_check], rows)


def _build_grid_table(
    columns: Sequence[RunColumn], case_ids: Sequence[str], check_name: str
) -> Table:
    """Return a table with each of `case_ids`, its expected answer, and its reply in each run.

    `columns` are the runs' results; each id must be in at least one. A reply's verdict is that
    under `check_name`, or under all checks if that is empty.
    """
    attempts_by_column = [column.load_attempts(case_ids) for column in columns]
    rows: list[list[Cell]] = []
    for case_id in case_ids:
        attempts_by_run = [attempts.get(case_id, []) for attempts in attempts_by_column]
        latest_index = max(index for index, attempts in enumerate(attempts_by_run) if attempts)
        latest_column = columns[latest_index]
        case = attempts_by_run[latest_index][0].case
        question_cell = build_question_cell(latest_column.run.id, latest_column.result.name, case)
        rows.append([question_cell, *build_side_by_side_cells(attempts_by_run, check_name)])
    run_headers = (
        f"{truncate_text(column.result.model, _MAX_HEADER_LENGTH)}\n{column.run.id}"
        for column in columns
    )
    return Table(["case", "expected", *run_headers], rows, prose=True)
