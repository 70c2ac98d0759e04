"""FastAPI dependencies for the objects that all routes of a server share."""

from typing import Annotated, cast

from fastapi import Depends, Request

from ubench_tasks.web.catalog import Catalog
from ubench_tasks.web.workers.runs import RunLauncher
from ubench_tasks.web.workers.trials import TrialRunner


async def _get_catalog(request: Request) -> Catalog:
    """Return the app's shared registry of benchmarks and models, as a FastAPI dependency."""
    return cast(Catalog, request.app.state.catalog)


async def _get_run_launcher(request: Request) -> RunLauncher:
    """Return the app's shared manager of background benchmark runs, as a FastAPI dependency."""
    return cast(RunLauncher, request.app.state.run_launcher)


async def _get_trial_runner(request: Request) -> TrialRunner:
    """Return the app's shared runner that tests unsaved prompts, as a FastAPI dependency."""
    return cast(TrialRunner, request.app.state.trial_runner)


CatalogDep = Annotated[Catalog, Depends(_get_catalog)]
RunLauncherDep = Annotated[RunLauncher, Depends(_get_run_launcher)]
TrialRunnerDep = Annotated[TrialRunner, Depends(_get_trial_runner)]
