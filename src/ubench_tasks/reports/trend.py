"""Charts of each benchmark's metric over its recorded runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ubench_tasks.formatting import format_count
from ubench_tasks.history.reader import StoredMetric
from ubench_tasks.history.series import MetricSeries
from ubench_tasks.reports.document import (
    Block,
    Chart,
    ChartPoint,
    Span,
    make_heading,
    truncate_text,
)
from ubench_tasks.reports.leaderboard import SHORT_HASH_LENGTH
from ubench_tasks.reports.urls import build_url

_MAX_LINES = 8
_MAX_POINTS = 200


def iter_trend_blocks(benchmark_series: Sequence[MetricSeries]) -> Iterator[Block]:
    """Yield a heading and a chart of the metric over time for each of `benchmark_series`.

    Only runs of all cases count, and a benchmark without one is omitted.
    """
    for series in benchmark_series:
        metrics = _select_recent_metrics(series)
        if not metrics:
            continue
        latest_metric = metrics[-1]
        run_count = format_count(len(metrics), "complete run")
        yield make_heading(
            series.benchmark, Span(f" {latest_metric.check_name}, in the last {run_count}")
        )
        yield Chart(
            title=f"{series.benchmark} over time",
            is_rate=latest_metric.bounded,
            series=_group_points(metrics),
            breaks=_find_breaks(metrics),
        )


def _select_recent_metrics(series: MetricSeries) -> list[StoredMetric]:
    """Return the metrics of `series` to plot: those of its last 200 runs of all cases.

    Only the latest run's check and the latest eight combinations of model and prompt are kept.
    """
    known_metrics = [metric for metric in series.complete_metrics if metric.value is not None]
    metrics = known_metrics[-_MAX_POINTS:]
    metrics = [metric for metric in metrics if metric.check_name == metrics[-1].check_name]
    line_keys = dict.fromkeys((metric.model, metric.prompt_hash) for metric in reversed(metrics))
    recent_keys = list(line_keys)[:_MAX_LINES]
    return [metric for metric in metrics if (metric.model, metric.prompt_hash) in recent_keys]


def _group_points(metrics: Sequence[StoredMetric]) -> dict[str, list[ChartPoint]]:
    """Return `metrics` as chart points (time, value and the run's URL), by line name.

    A line is named after its model, and also after its prompt if that model has several.
    """
    line_keys = {(metric.model, metric.prompt_hash) for metric in metrics}
    prompt_counts = Counter(model for model, _ in line_keys)
    points_by_line = defaultdict(list)
    for metric in metrics:
        line_name = truncate_text(metric.model)
        if prompt_counts[metric.model] > 1:
            line_name += f", prompt {metric.prompt_name or metric.prompt_hash[:SHORT_HASH_LENGTH]}"
        link = build_url("run", metric.run_id, metric.benchmark)
        points_by_line[line_name].append(ChartPoint(metric.created_at, metric.value or 0, link))
    return points_by_line


def _find_breaks(metrics: Sequence[StoredMetric]) -> dict[float, str]:
    """Return the timestamps in `metrics` at which the cases or the check changed, with a reason.

    A chart draws no line across them, because the values on both sides are not comparable.
    """
    reasons_by_timestamp = {}
    for previous_metric, metric in pairwise(metrics):
        if previous_metric.cases_hash != metric.cases_hash:
            reasons_by_timestamp[metric.created_at] = "the cases have changed"
        elif previous_metric.definition_hash != metric.definition_hash:
            reasons_by_timestamp[metric.created_at] = "the check has changed"
    return reasons_by_timestamp
