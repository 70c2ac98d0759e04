"""The combined report on the history: the leaderboard, the trend, the health and the last run."""

from collections.abc import Iterator, Sequence

from ubench_tasks.errors import UbenchError
from ubench_tasks.history.reader import History
from ubench_tasks.history.series import load_series
from ubench_tasks.reports.document import Block, Report, make_title
from ubench_tasks.reports.health import build_health_report
from ubench_tasks.reports.leaderboard import build_leaderboard_report
from ubench_tasks.reports.runs import build_run_report
from ubench_tasks.reports.trend import iter_trend_blocks


def build_overview_report(
    history: History,
    benchmark_names: Sequence[str],
    check_name: str | None,
    limit: int,
    *,
    include_trend: bool,
) -> Report:
    """Return a report with the leaderboard, each benchmark's difficulty, and the last run.

    An empty `benchmark_names` selects all benchmarks. The metrics are those of `check_name` or else
    of each main check, and each list has up to `limit` items. `include_trend` adds charts, which
    only HTML can show. The CSV rows are the leaderboard's. Raise `UbenchError` if `history` has no
    finished run of these benchmarks.
    """
    metrics = history.list_metrics(benchmark_names)
    if not metrics:
        raise UbenchError("no finished run is recorded yet")
    leaderboard_report = build_leaderboard_report(history, benchmark_names, check_name, limit)
    health_report = build_health_report(history, benchmark_names, check_name, limit)
    run_report = build_run_report(history.get_run(metrics[-1].run_id), limit, show_details=False)

    def iter_blocks() -> Iterator[Block]:
        """Yield the leaderboard, optional trend charts, benchmark health and last run, with titles.

        Health is each benchmark's difficulty, and its constant and flaky cases.
        """
        for section_report in (leaderboard_report, health_report, run_report):
            yield make_title(section_report.title)
            yield from section_report.build_blocks()
            if include_trend and section_report is leaderboard_report:
                yield make_title("Trend")
                yield from iter_trend_blocks(load_series(history, benchmark_names, check_name))

    def build_json() -> dict[str, object]:
        """Return the JSON of the three sections, under "leaderboard", "health" and "last_run".

        Health is each benchmark's difficulty, and its constant and flaky cases.
        """
        return {
            "leaderboard": leaderboard_report.build_json(),
            "health": health_report.build_json(),
            "last_run": run_report.build_json(),
        }

    return Report("Unit benchmarks", iter_blocks, build_json, leaderboard_report.build_rows)
