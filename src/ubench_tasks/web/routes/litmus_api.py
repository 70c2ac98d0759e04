"""The REST API of Google's Litmus, with each route under its current path and its older one.

The model classes and the route names are part of the OpenAPI document, so clients depend on them.
"""

import json
from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict, Field

from ubench_tasks.errors import UbenchError
from ubench_tasks.records import Attempt, Run
from ubench_tasks.targets.http.request_templates import (
    LITMUS_KEYS,
    convert_litmus_application,
    read_application_template,
)
from ubench_tasks.web import request_policy
from ubench_tasks.web.dependencies import CatalogDep, RunLauncherDep

LitmusCaseStatus = Literal["Passed", "Failed", "Error"]
LitmusRunStatus = Literal["Not Started", "Running", "Completed", "Interrupted"]


class RunOfTemplate(BaseModel):
    """The body of a request that starts or restarts a run."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    run_id: str = Field(min_length=1, description="The run's name in the history.")
    template_id: str = Field(description="A Litmus template in the project, or a benchmark.")


class RunWithRequest(RunOfTemplate):
    """The body of a request that starts a run with its own HTTP request templates."""

    test_request: dict[str, object] | str = Field(description="To a host that the project names.")
    pre_request: dict[str, object] | str | None = Field(None, description="Sent before each case.")
    post_request: dict[str, object] | str | None = Field(None, description="Sent after each case.")


class Done(BaseModel):
    """The body of a successful response."""

    message: str


class Refusal(BaseModel):
    """The body of an error response."""

    error: str


class TestCase(BaseModel):
    """One case of a completed run, with its reply and scores."""

    id: str
    benchmark: str
    query: str
    golden_response: Any
    response: str
    status: LitmusCaseStatus
    scores: dict[str, bool | float | None]
    reasons: dict[str, str]


class Status(BaseModel):
    """The progress of a run, and its results once it has completed."""

    status: LitmusRunStatus
    progress: str = Field(description="Such as 3/10.")
    verdict: str | None = Field(None, description="pass, fail, inconclusive or measured.")
    error: str | None = Field(None, description="What interrupted it, if that is known.")
    testCases: list[TestCase] = Field([], description="Filled once it has completed.")


_RUN_STATUSES: dict[str, LitmusRunStatus] = {
    "finished": "Completed",
    "running": "Running",
    "interrupted": "Interrupted",
}
_CASE_STATUSES: dict[str, LitmusCaseStatus] = {"pass": "Passed", "fail": "Failed", "error": "Error"}

router = APIRouter(responses={code: {"model": Refusal} for code in (400, 404, "4XX")})


@router.post("/submit_run_simple", name="submit_simple")
@router.post("/runs/submit_simple", name="submit_simple")
def submit_simple_run(body: RunOfTemplate, catalog: CatalogDep, launcher: RunLauncherDep) -> Done:
    """Start a background run of the benchmark `template_id`, under the name `run_id`.

    It uses the model or HTTP request that the benchmark defines, or else the server's first model.
    """
    has_own_model = catalog.load_benchmark(body.template_id).model
    model_keywords = {} if has_own_model else next(iter(catalog.list_models().values()))
    launcher.start_run([body.template_id], model_keywords, body.run_id)
    return Done(message=f"The run {body.run_id} has started.")


@router.post("/submit_run", name="submit")
@router.post("/runs/submit", name="submit")
def submit_run(body: RunWithRequest, catalog: CatalogDep, launcher: RunLauncherDep) -> Done:
    """Start a background run of the benchmark `template_id` on the HTTP requests in the body.

    The requests call the application under test. The JSON paths of the question and the reply come
    from the project's request template file. The requests are rejected if they use a host or a
    secret in a way that the project's templates do not. The response is a confirmation message.
    """
    benchmark = catalog.load_benchmark(body.template_id)
    project_templates = list(catalog.list_request_templates(benchmark).values())
    template_data = (
        read_application_template(project_templates[0]).model_dump() if project_templates else {}
    )
    template_data |= {
        "request": body.test_request,
        "pre": body.pre_request,
        "post": body.post_request,
    }
    litmus_data = {LITMUS_KEYS[key]: value for key, value in template_data.items()}
    application = convert_litmus_application(litmus_data, "the body")
    model_name = request_policy.store_template(application, project_templates)
    launcher.start_run([body.template_id], {"model": model_name}, body.run_id)
    return Done(message=f"The run {body.run_id} has started.")


@router.post("/invoke_run", name="invoke")
@router.post("/runs/invoke", name="invoke")
def restart_run(body: RunOfTemplate, catalog: CatalogDep, launcher: RunLauncherDep) -> Done:
    """Restart the run `run_id` in the background, with its original options.

    Its earlier results stay in the history, as ID.1. The request is rejected if `template_id` is
    not a benchmark of that run.
    """
    benchmark_name = catalog.load_benchmark(body.template_id).name
    run = launcher.find_run(body.run_id)
    if run is not None and benchmark_name not in run.benchmarks:
        recorded_names = ", ".join(run.benchmarks)
        raise UbenchError(f"the run {run.id} is of {recorded_names}, not of {benchmark_name}")
    run_id = launcher.repeat_run(body.run_id, "restart")
    return Done(message=f"The run {run_id} has restarted.")


@router.delete("/delete_run/{run_id}", name="delete")
@router.delete("/runs/{run_id}", name="delete")
def delete_run(run_id: str, launcher: RunLauncherDep) -> Done:
    """Delete a run, and stop it if this server has started it."""
    launcher.delete_run(run_id)
    return Done(message=f"The run {run_id} is deleted.")


@router.get("/runs/status/{run_id}", name="status", response_model=Status)
def get_run_status(run_id: str, launcher: RunLauncherDep) -> Response:
    """Return the progress of a run, and once it has completed, the outcome of each case."""
    run_status = _build_run_status(launcher.find_run(run_id))
    # Unlike pydantic's encoder, `json.dumps` escapes lone surrogates.
    return Response(json.dumps(run_status.model_dump()), media_type="application/json")


def _build_run_status(run: Run | None) -> Status:
    """Return the status, progress and per-case results of `run` as the REST API's response.

    None stands for a run that is still starting.
    """
    if run is None:
        return Status.model_validate({"status": "Not Started", "progress": "0/0"})
    return Status(
        status=_RUN_STATUSES[run.status],
        progress=f"{run.completed_reply_count}/{run.total_reply_count}",
        verdict=run.verdict if run.status == "finished" else None,
        error=run.error,
        testCases=[
            _build_test_case(result.name, attempt)
            for result in run.results
            for attempt in result.attempts
        ],
    )


def _build_test_case(benchmark_name: str, attempt: Attempt) -> TestCase:
    """Return the question, answer, reply and scores of `attempt` as a REST API test case."""
    return TestCase(
        benchmark=benchmark_name,
        id=attempt.case.id,
        query=attempt.case.question,
        golden_response=attempt.case.answer,
        response=attempt.reply.text,
        status=_CASE_STATUSES[attempt.outcome],
        scores={name: score.value for name, score in attempt.scores.items()},
        reasons={name: score.reason for name, score in attempt.scores.items() if score.reason},
    )
