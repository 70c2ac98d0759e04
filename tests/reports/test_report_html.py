"""Reports as HTML, and the layout of their charts."""

import pytest
from jinja2 import UndefinedError
from report_records import SECRET, make_report

from ubench_tasks.redaction import SECRETS
from ubench_tasks.reports.document import Bar, Chart, ChartPoint, Line, Span, Table, make_heading
from ubench_tasks.reports.html import compute_chart_layout, get_environment
from ubench_tasks.reports.renderers import render_html

SCRIPT = '"><script>alert(1)</script>'


def make_chart(values, *, is_rate=True, series_name="model", breaks=None):
    """Return a chart of one series, whose timestamps are 1, 10, 100 and so on."""
    points = [ChartPoint(10**index, value, "/run/r1") for index, value in enumerate(values)]
    return Chart("title", is_rate, {series_name: points}, breaks or {})


@pytest.mark.parametrize(
    "block",
    [
        Line([Span(SCRIPT)]),
        Line([Span(SCRIPT, "warn", "/run/r1")]),
        make_heading(SCRIPT),
        Table([SCRIPT, "b", "c"], [[SCRIPT, "b", "c"]], prose=True),
        make_chart([0, 1], series_name=SCRIPT, breaks={10: SCRIPT}),
    ],
    ids=["line", "styled_line", "heading", "table", "chart"],
)
def test_render_html_escapes_untrusted_text(block):
    html = render_html(make_report(block, title=SCRIPT))
    assert "<script>" not in html
    assert "&lt;script&gt;" in html.partition("</h1>")[2]


def test_render_html_redacts_secret():
    SECRETS.add_secrets(SECRET)
    assert SECRET not in render_html(make_report(Line([Span(SECRET)])))


def test_render_html_is_self_contained():
    html = render_html(make_report(Line([Span("r1", link="/run/r1")]), make_chart([1])))
    assert "href=" not in html
    assert "<style>" in html


def test_render_html_draws_bar():
    assert 'class="value" width="50.0"' in render_html(make_report(Table([""], [[Bar(0.5, 0, 1)]])))


def test_environment_rejects_undefined_attribute():
    with pytest.raises(UndefinedError):
        get_environment().from_string("{{ span.renamed }}").render(span=Span(""))


def test_chart_layout_spaces_timestamps_evenly():
    [segment] = compute_chart_layout(make_chart([0, 0.5, 1])).segments_by_series["model"]
    assert [(point.x, point.y) for point in segment] == [(64, 212), (470, 112), (876, 12)]


def test_chart_layout_centers_single_point():
    [[point]] = compute_chart_layout(make_chart([1])).segments_by_series["model"]
    assert point.x == 470


def test_chart_layout_splits_line_at_break():
    layout = compute_chart_layout(make_chart([0, 0.5, 1], breaks={100: "the cases have changed"}))
    assert [len(segment) for segment in layout.segments_by_series["model"]] == [2, 1]
    assert layout.breaks == [(870, "the cases have changed")]


def test_chart_layout_scales_grid_to_unbounded_values():
    layout = compute_chart_layout(make_chart([-2, 6], is_rate=False))
    assert [label for _, label in layout.grid_lines] == ["-2", "0", "2", "4", "6"]
