"""The FastAPI application: its routes, middleware, error responses and lifespan."""

import json
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.metadata import version

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.security import HTTPBasic, HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from ubench_tasks.data.editing.transaction import EditConflictError
from ubench_tasks.errors import UbenchError
from ubench_tasks.history.reader import RunNotFoundError
from ubench_tasks.reports.html import TEMPLATE_DIRECTORY
from ubench_tasks.web.auth import AuthMiddleware
from ubench_tasks.web.catalog import Catalog, NotFoundError
from ubench_tasks.web.forms import ORIGINAL_PREFIX, FieldConflictError
from ubench_tasks.web.rendering import PACKAGE_DIRECTORY, accepts_html, render_page
from ubench_tasks.web.routes import (
    benchmarks,
    cases,
    grid,
    history,
    labelling,
    litmus_api,
    prompts,
    requests,
    review,
    runs,
)
from ubench_tasks.web.workers.runs import RunLauncher
from ubench_tasks.web.workers.trials import TrialRunner

_STATUS_BY_ERROR_TYPE: dict[type[Exception], int] = {
    RunNotFoundError: HTTPStatus.NOT_FOUND,
    NotFoundError: HTTPStatus.NOT_FOUND,
    EditConflictError: HTTPStatus.CONFLICT,
    FieldConflictError: HTTPStatus.CONFLICT,
}
_CONTROL_FIELDS = (
    *("action", "file", "id", "reference", "fingerprint", "check", "model", "into"),
    *("examples", "pile", "removed_id"),
)
"""The form fields that contain no user-typed text."""
_PAGE_MODULES = (history, runs, grid, benchmarks, cases, prompts, requests, review, labelling)


def create_app(catalog: Catalog, auth_middleware: AuthMiddleware) -> FastAPI:
    """Return the FastAPI application with the web pages and REST API for the current project.

    `catalog` has the benchmarks and models to offer, and `auth_middleware` guards every request.
    Benchmarks are preloaded at startup, and worker processes are stopped at shutdown.
    """
    run_launcher = RunLauncher(catalog)
    trial_runner = TrialRunner()

    @asynccontextmanager
    async def manage_lifespan(_: FastAPI) -> AsyncIterator[None]:
        """Preload the benchmarks in a thread at startup, and end worker processes at shutdown."""
        threading.Thread(target=catalog.preload_benchmarks, daemon=True).start()
        yield
        run_launcher.terminate_workers()
        trial_runner.kill_worker()

    app = FastAPI(
        title="ubench",
        version=version("ubench-tasks"),
        # FastAPI's own documentation pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        lifespan=manage_lifespan,
    )
    app.state.catalog = catalog
    app.state.run_launcher = run_launcher
    app.state.trial_runner = trial_runner
    app.middleware("http")(auth_middleware)
    # These only document the schemes in OpenAPI. The middleware enforces them.
    auth_schemes = [Depends(HTTPBasic(auto_error=False)), Depends(HTTPBearer(auto_error=False))]
    app.include_router(litmus_api.router, dependencies=auth_schemes)
    for page_module in _PAGE_MODULES:
        app.include_router(page_module.router)
    for error_type in (UbenchError, RequestValidationError, HTTPException):
        app.add_exception_handler(error_type, _handle_error)

    @app.get("/docs", include_in_schema=False)
    def show_api_docs() -> Response:
        """Render the reference of the REST API from its OpenAPI document."""
        return render_page("docs.html", "REST API", api=app.openapi())

    @app.get("/static/style.css", include_in_schema=False)
    def get_report_stylesheet() -> Response:
        """Return the stylesheet that the pages share with HTML reports."""
        return FileResponse(TEMPLATE_DIRECTORY / "style.css")

    app.mount("/static", StaticFiles(directory=PACKAGE_DIRECTORY / "static"))
    return app


async def _handle_error(request: Request, error: Exception) -> Response:
    """Return the response for `error`, as HTML if `request` accepts that and else as JSON.

    The HTML page repeats the text of the submitted form, so that a rejected edit is not lost. For
    an edit conflict, both forms include the conflicting texts from the file.
    """
    status_code, message = _describe_error(error)
    disk_texts = error.disk_texts if isinstance(error, FieldConflictError) else {}
    if not accepts_html(request):
        body: dict[str, object] = {"error": message}
        if disk_texts:
            body["on_disk"] = disk_texts
        return Response(json.dumps(body), status_code, media_type="application/json")
    form = await request.form() if isinstance(error, UbenchError) else {}
    typed_texts = {
        name: text
        for name, text in form.items()
        if text and name not in _CONTROL_FIELDS and not name.startswith(ORIGINAL_PREFIX)
    }
    return render_page(
        "error.html",
        "The request failed",
        status_code,
        message=message,
        typed_texts=typed_texts,
        disk_texts=disk_texts,
    )


def _describe_error(error: Exception) -> tuple[int, str]:
    """Return the HTTP status code and the message for `error`.

    An `HTTPException` keeps its code. Otherwise the code is 404 for an unknown name, 409 for an
    edit conflict, and 400 for any other invalid input.
    """
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        parameter_path = ".".join(map(str, first_error["loc"]))
        return HTTPStatus.BAD_REQUEST, f"{parameter_path}: {first_error['msg']}"
    return _STATUS_BY_ERROR_TYPE.get(type(error), HTTPStatus.BAD_REQUEST), str(error)
