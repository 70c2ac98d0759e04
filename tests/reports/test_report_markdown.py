"""Reports as Markdown."""

import pytest
from report_records import make_report

from ubench_tasks.reports.document import Line, Table, make_heading, make_line, make_verdict_span
from ubench_tasks.reports.markdown import render_markdown

GITHUB_COMMENT_LIMIT = 65_536


def render_block(block):
    return render_markdown(make_report(block)).removeprefix("## Title\n\n").removesuffix("\n")


@pytest.mark.parametrize(
    "text",
    [
        *("**bold**", "<img src=x>", "[a](b)", "@somebody", "#12", "gh-12", "_a_", ":smile:"),
        *("www.example.org", "https://example.org", "- item", "1. item", "> quote"),
    ],
)
def test_render_markdown_puts_markup_in_code_span(text):
    assert render_block(make_line(text)) == f"` {text} `"


@pytest.mark.parametrize("text", ["93.3% (28/30)", "snake_case >= 0.9", "label: 3 cases"])
def test_render_markdown_leaves_plain_text_unchanged(text):
    assert render_block(make_line(text)) == text


def test_render_markdown_fence_is_longer_than_backticks_in_text():
    assert render_block(make_line("a `` b")) == "``` a `` b ```"


def test_render_markdown_emphasizes_verdict():
    assert render_block(Line([make_verdict_span("fail")])) == "**FAIL**"


def test_render_markdown_prefixes_heading():
    assert render_block(make_heading("mine")) == "### mine"


def test_render_markdown_keeps_pipe_and_newline_inside_cell():
    assert render_block(Table(["h"], [["a|b\nc"]])) == "| h |\n|---|\n| ` a\\|b c ` |"


def test_render_markdown_collapses_content_below_summary():
    report = make_report(make_line("content"), build_summary=lambda: [make_line("summary")])
    assert render_markdown(report).split("\n\n") == [
        *("## Title", "summary", "<details><summary>Details</summary>", "content"),
        "</details>\n",
    ]


def test_render_markdown_with_summary_fits_github_comment():
    long_lines = [make_line("x" * 10_000)] * 10
    markdown = render_markdown(make_report(*long_lines, build_summary=list))
    assert len(markdown) <= GITHUB_COMMENT_LIMIT
    assert markdown.endswith("`ubench show` has it.\n\n</details>\n")
