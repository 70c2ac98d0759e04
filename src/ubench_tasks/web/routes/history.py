"""The pages that span several runs: leaderboard, trend, health and comparison."""

from collections.abc import Iterable
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ubench_tasks.history.comparison import compare_runs
from ubench_tasks.history.reader import History, open_history
from ubench_tasks.history.series import load_series
from ubench_tasks.reports.comparison import (
    iter_changed_case_blocks,
    iter_comparison_blocks,
    list_changed_cases,
    validate_check_name,
)
from ubench_tasks.reports.document import Block, make_line
from ubench_tasks.reports.health import build_health_report
from ubench_tasks.reports.leaderboard import NO_RUNS_MESSAGE, build_leaderboard_report
from ubench_tasks.reports.result_changes import NO_CHANGES_MESSAGE
from ubench_tasks.reports.trend import iter_trend_blocks
from ubench_tasks.web.rendering import PAGE_SIZE, RowOffset, build_pagination, render_page

router = APIRouter(include_in_schema=False)

BenchmarkFilter = Annotated[str, Query(alias="benchmark")]
CheckFilter = Annotated[str, Query(alias="check")]

_MAX_OVERVIEW_ITEMS = 10
"""The number of entries or case ids for each benchmark, on a page that shows all benchmarks."""
_MAX_LEADERBOARD_ENTRIES = 4 * PAGE_SIZE
_MAX_HEALTH_IDS = 1000


@router.get("/")
def show_leaderboard(
    benchmark_name: BenchmarkFilter = "", check_name: CheckFilter = ""
) -> Response:
    """Render the ranking of models and prompts on `benchmark_name`, by `check_name` if given.

    It has up to 200 entries. If `benchmark_name` is empty, render the top ten of each benchmark.
    """
    max_entries = _MAX_LEADERBOARD_ENTRIES if benchmark_name else _MAX_OVERVIEW_ITEMS
    with open_history() as history:
        benchmark_names = _to_name_list(benchmark_name)
        report = build_leaderboard_report(history, benchmark_names, check_name or None, max_entries)
        return _render_history(
            history, report.title, benchmark_name, check_name, report.build_blocks()
        )


@router.get("/trend")
def show_trend(benchmark_name: BenchmarkFilter = "", check_name: CheckFilter = "") -> Response:
    """Render a page that charts the metric of `check_name` over the runs of `benchmark_name`.

    An empty `benchmark_name` selects all benchmarks. An empty `check_name` selects the check of
    each benchmark's first gate, or else its first check.
    """
    with open_history() as history:
        series = load_series(history, _to_name_list(benchmark_name), check_name or None)
        blocks = list(iter_trend_blocks(series)) or [make_line(NO_RUNS_MESSAGE)]
        return _render_history(history, "Trend", benchmark_name, check_name, blocks)


@router.get("/health")
def show_health(benchmark_name: BenchmarkFilter = "", check_name: CheckFilter = "") -> Response:
    """Render a benchmark's difficulty, and its cases that never fail, always fail or are flaky.

    An empty `benchmark_name` selects all benchmarks. An empty `check_name` selects the check of
    each benchmark's first gate, or else its first check.
    """
    max_ids = _MAX_HEALTH_IDS if benchmark_name else _MAX_OVERVIEW_ITEMS
    with open_history() as history:
        report = build_health_report(
            history, _to_name_list(benchmark_name), check_name or None, max_ids
        )
        return _render_history(
            history, report.title, benchmark_name, check_name, report.build_blocks()
        )


@router.get("/compare")
def show_comparison(
    request: Request,
    run_id_a: Annotated[str, Query(alias="a")],
    run_id_b: Annotated[str, Query(alias="b")],
    check_name: CheckFilter = "",
    row_offset: RowOffset = 0,
) -> Response:
    """Render the metric and prompt differences from the run `run_id_a` to the run `run_id_b`.

    One page of the cases whose score changed follows, from `row_offset`, under `check_name` or else
    under all checks.
    """
    with open_history() as history:
        run_a = history.get_finished_run(run_id_a)
        run_b = history.get_finished_run(run_id_b)
        comparison = compare_runs(history, run_a, run_b)
        validate_check_name(comparison, check_name)
        differences = comparison.differences
        changed_cases = list_changed_cases(
            difference for difference in differences if check_name in ("", difference.check_name)
        )
        page_cases = changed_cases[row_offset : row_offset + PAGE_SIZE]
        blocks = list(iter_comparison_blocks(comparison, run_a, run_b))
        blocks += iter_changed_case_blocks(history, run_a, run_b, page_cases)
    if changed_cases:
        blocks.append(build_pagination(request, row_offset, len(changed_cases)))
    else:
        blocks.append(make_line(NO_CHANGES_MESSAGE, "dim"))
    return render_page(
        "compare.html",
        "Two runs side by side",
        blocks=blocks,
        run_id_a=run_a.id,
        run_id_b=run_b.id,
        check_name=check_name,
        check_names=list(dict.fromkeys(difference.check_name for difference in differences)),
        benchmark_names=list(dict.fromkeys(difference.benchmark for difference in differences)),
    )


def _to_name_list(benchmark_name: str) -> list[str]:
    """Return `benchmark_name` in a list, or for "" the empty list, which selects all benchmarks."""
    return [benchmark_name] if benchmark_name else []


def _render_history(
    history: History, title: str, benchmark_name: str, check_name: str, blocks: Iterable[Block]
) -> Response:
    """Render a page with `title` that has `blocks` below a benchmark and a check selector.

    `benchmark_name` and `check_name` are preselected. If `history` has no finished run, render
    instructions for a first run instead.
    """
    benchmark_names = history.list_benchmark_names()
    if not benchmark_names:
        return render_page("empty.html", title)
    return render_page(
        "history.html",
        title,
        blocks=list(blocks),
        benchmark_name=benchmark_name,
        benchmark_names=benchmark_names,
        check_name=check_name,
        check_names=history.list_check_names(_to_name_list(benchmark_name)),
    )
