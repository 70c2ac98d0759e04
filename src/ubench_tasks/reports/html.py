"""The Jinja environment that renders report blocks as HTML, and the SVG layout of charts."""

from bisect import bisect
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ubench_tasks.reports.document import (
    Chart,
    ChartPoint,
    format_timestamp,
    format_value,
    get_spans,
    sanitize_text,
)
from ubench_tasks.reports.urls import build_url

TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"

# The plot area in SVG coordinates. blocks.html draws the axes at the same positions.
_PLOT_LEFT, _PLOT_RIGHT = 56, 884
_PLOT_TOP, _PLOT_BOTTOM = 12, 212
_PLOT_PADDING = 8
_BREAK_OFFSET = 6
_GRID_INTERVALS = 4


class PlottedPoint(NamedTuple):
    """A point of a chart in SVG coordinates."""

    x: float
    y: float
    label: str
    link: str


class ChartLayout(NamedTuple):
    """The elements of a chart in SVG coordinates."""

    grid_lines: list[tuple[float, str]]
    """The y coordinate and the label of each horizontal line."""
    start_label: str
    end_label: str
    breaks: list[tuple[float, str]]
    """The x coordinate and the reason of each break."""
    segments_by_series: dict[str, list[list[PlottedPoint]]]


def compute_chart_layout(chart: Chart) -> ChartLayout:
    """Return the SVG layout of the line `chart`: grid lines, time labels, breaks and points.

    A break is a timestamp at which every line is split. Timestamps are spaced evenly by rank,
    because runs come in bursts. `chart` must have at least one point.
    """
    points = [point for series in chart.series.values() for point in series]
    timestamps = sorted({point.timestamp for point in points})
    rank_by_timestamp = {timestamp: rank for rank, timestamp in enumerate(timestamps)}
    max_value = 1 if chart.is_rate else max(point.value for point in points) or 1
    min_value = 0 if chart.is_rate else min(0, *(point.value for point in points))
    value_range = max_value - min_value
    break_timestamps = sorted(chart.breaks)

    def compute_x(timestamp: float) -> float:
        """Return the SVG x coordinate of `timestamp`, by its rank among the chart's timestamps.

        A single timestamp is centered.
        """
        last_rank = len(timestamps) - 1
        fraction = rank_by_timestamp[timestamp] / last_rank if last_rank else 0.5
        plot_width = _PLOT_RIGHT - _PLOT_LEFT - 2 * _PLOT_PADDING
        return round(_PLOT_LEFT + _PLOT_PADDING + fraction * plot_width, 1)

    def compute_y(value: float) -> float:
        """Return the SVG y coordinate of `value`, scaled linearly with the maximum at the top."""
        fraction = (value - min_value) / (value_range or 1)
        return round(_PLOT_BOTTOM - fraction * (_PLOT_BOTTOM - _PLOT_TOP), 1)

    def convert_point(point: ChartPoint) -> PlottedPoint:
        """Return `point` in SVG coordinates, with its tooltip."""
        label = f"{format_value(chart.is_rate, point.value)} at {format_timestamp(point.timestamp)}"
        return PlottedPoint(compute_x(point.timestamp), compute_y(point.value), label, point.link)

    segments_by_series = {}
    for series_name, series in chart.series.items():
        segments = groupby(series, lambda point: bisect(break_timestamps, point.timestamp))
        segments_by_series[series_name] = [list(map(convert_point, group)) for _, group in segments]
    grid_values = [
        min_value + value_range * step / _GRID_INTERVALS for step in range(_GRID_INTERVALS + 1)
    ]
    label_format = ".0%" if chart.is_rate else ".3g"
    return ChartLayout(
        grid_lines=[(compute_y(value), format(value, label_format)) for value in grid_values],
        start_label=format_timestamp(timestamps[0]),
        end_label=format_timestamp(timestamps[-1]),
        breaks=[
            (compute_x(timestamp) - _BREAK_OFFSET, reason)
            for timestamp, reason in chart.breaks.items()
            if rank_by_timestamp.get(timestamp, 0) > 0
        ],
        segments_by_series=segments_by_series,
    )


@cache
def get_environment(*extra_directories: Path) -> Environment:
    """Return the cached, autoescaping Jinja environment with the report helpers and filters.

    Templates are searched in `extra_directories`, and then among the built-in ones.
    """
    environment = Environment(
        loader=FileSystemLoader([*extra_directories, TEMPLATE_DIRECTORY]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals["get_spans"] = get_spans
    environment.globals["compute_chart_layout"] = compute_chart_layout
    environment.globals["build_url"] = build_url
    environment.filters["sanitize"] = sanitize_text
    environment.filters["type_name"] = lambda value: type(value).__name__
    return environment
