"""HTML responses, redirects and pagination."""

from http import HTTPStatus
from pathlib import Path
from typing import Annotated

from fastapi import Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from ubench_tasks.files import project
from ubench_tasks.records import as_text
from ubench_tasks.redaction import SECRETS
from ubench_tasks.reports.document import Line, Span
from ubench_tasks.reports.html import get_environment
from ubench_tasks.reports.urls import build_url

PACKAGE_DIRECTORY = Path(__file__).parent
PAGE_SIZE = 50
RowOffset = Annotated[int, Query(alias="skip", ge=0, le=10**9)]
"""The query parameter with the index of a page's first row."""


def render_page(
    template_name: str, title: str, status_code: int = HTTPStatus.OK, **variables: object
) -> HTMLResponse:
    """Return an HTML response with `template_name` rendered under `title`, with `variables`.

    The variable "blocks" has report lines and tables to append to the template's content.
    """
    default_variables = {
        "title": title,
        "project_name": project.find_root().name,
        "blocks": (),
        "as_text": as_text,
        "redact": SECRETS.redact_text,
    }
    template = get_environment(PACKAGE_DIRECTORY / "templates").get_template(template_name)
    html = template.render(default_variables | variables)
    return HTMLResponse(html.encode(errors="replace"), status_code)


def redirect_to(*segments: str, **query: object) -> RedirectResponse:
    """Return a redirect to the page with the path `segments` and the parameters `query`."""
    return RedirectResponse(build_url(*segments, **query), HTTPStatus.SEE_OTHER)


def accepts_html(request: Request) -> bool:
    """Return whether the Accept header of `request` has `text/html`."""
    return "text/html" in request.headers.get("accept", "")


def build_pagination(request: Request, row_offset: int, row_count: int) -> Line:
    """Return a line such as "51 to 100 of 120", with links to the previous and next page.

    The current page starts at `row_offset` of `row_count` rows. The links keep the other query
    parameters of `request`.
    """

    def build_page_link(text: str, target_offset: int) -> Span:
        """Return a link with `text` to this page with the rows from `target_offset`."""
        url = request.url.include_query_params(skip=target_offset)
        return Span(text, link=f"{url.path}?{url.query}")

    next_offset = row_offset + PAGE_SIZE
    first_number = min(row_offset + 1, row_count)
    last_number = min(next_offset, row_count)
    spans = []
    if row_offset > 0:
        spans += [build_page_link("← previous", max(row_offset - PAGE_SIZE, 0)), Span(" · ")]
    spans.append(Span(f"{first_number:,} to {last_number:,} of {row_count:,}", "dim"))
    if next_offset < row_count:
        spans += [Span(" · "), build_page_link("next →", next_offset)]
    return Line(spans)
