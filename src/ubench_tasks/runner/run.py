"""A run from top to bottom: plan, generate, score, apply the gates, and record."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import replace
from itertools import islice
from pathlib import Path
from typing import Unpack

from ubench_tasks.benchmarks.scoring import score_replies
from ubench_tasks.config.run_config import (
    GroupedOptions,
    ModelReference,
    ProgressCallback,
    RegressionCallback,
    RunConfig,
)
from ubench_tasks.errors import UbenchError
from ubench_tasks.history.reader import open_history
from ubench_tasks.history.writer import IfExists
from ubench_tasks.records import Reply, Request
from ubench_tasks.records.result import Provenance, Run
from ubench_tasks.runner.baseline_writer import update_baselines
from ubench_tasks.runner.conversations import generate_case_replies
from ubench_tasks.runner.execution import BenchmarkExecution
from ubench_tasks.runner.plan import BenchmarkReferences, RunPlan, build_requests, build_run_plan
from ubench_tasks.runner.provenance import build_provenance
from ubench_tasks.runner.recording import (
    RunRecorder,
    build_finished_run,
    generate_run_id,
    open_recorder,
)
from ubench_tasks.runner.regression_monitor import RegressionMonitor
from ubench_tasks.targets import Model
from ubench_tasks.targets.generation_client import GenerationClient
from ubench_tasks.targets.pool import TargetPool
from ubench_tasks.user_code.exit_guard import guard_process_exit


def run(
    benchmarks: BenchmarkReferences,
    model: Model | None = None,
    *,
    judge: ModelReference | None = None,
    user_model: ModelReference | None = None,
    system: str | Path | None = None,
    quick: bool = False,
    seed: int = 0,
    cache: bool = True,
    record: bool = True,
    run_id: str | None = None,
    if_exists: IfExists = "fail",
    update_baseline: bool = False,
    accept_regression: bool = False,
    progress: ProgressCallback | None = None,
    on_regression: RegressionCallback | None = None,
    **options: Unpack[GroupedOptions],
) -> Run:
    """Run `benchmarks` on `model`, apply their gates, and record the run in the history.

    Passing None for a keyword selects its default.

    Args:
        benchmarks: A benchmark name, group, file, directory or `Benchmark`, or several of them.
        model: A `--model` value, a function from question to answer, a transformers pipeline, a
            transformers model with its tokenizer, or an open `Target`. By default, the model that
            the benchmark names, or else that of its level in `[tool.ubench]`.
        judge: The model for judged checks. By default, `UBENCH_JUDGE` or `judge` in
            `[tool.ubench]`.
        user_model: The model that simulates the user in conversations. By default, the judge.
        system: A system prompt, or the `Path` of one, to use in place of the benchmarks' own.
        quick: Run the cases in random order, and stop once the verdict is decided.
        seed: The seed for the case order of a `quick` run.
        cache: Whether to reuse and save replies.
        record: Whether to store the run in the history.
        run_id: The id of the run in the history. By default, a new one.
        if_exists: What to do if `run_id` is taken: "fail", "resume" or "restart".
        update_baseline: Write this run as the baseline of its gates.
        accept_regression: With `update_baseline`, write it even if cases regressed.
        progress: Called with the number of completed calls and the total number of calls.
        on_regression: Called during the run with a benchmark name and an `Attempt` that scores
            worse than in the last recorded run.
        **options: The other options of `ubench run`, with underscores: those of the model
            (`TargetOptions`, such as `timeout`), of the judge (`JudgeOptions`, such as
            `judge_timeout`) and of the selection (`Selection`, such as `tag` and `limit`).

    Returns:
        The finished run, with one `Result` for each benchmark.

    Raises:
        UbenchError: A keyword, a benchmark or a model is invalid.
    """
    keywords = {
        "model": model,
        "judge": judge,
        "user_model": user_model,
        "system": system,
        "quick": quick,
        "seed": seed,
        "cache": cache,
        "record": record,
        "run_id": run_id,
        "if_exists": if_exists,
        "update_baseline": update_baseline,
        "accept_regression": accept_regression,
        "progress": progress,
        "on_regression": on_regression,
        **options,
    }
    return run_benchmarks(benchmarks, RunConfig.from_keywords(keywords))


def run_benchmarks(
    benchmarks: BenchmarkReferences, config: RunConfig, pool: TargetPool | None = None
) -> Run:
    """Plan and execute a run of `benchmarks` with the options in `config`.

    Return the finished run. A `pool` keeps targets open between runs, and supplies the models
    instead of `config`. Raise `UbenchError` for `update_baseline` with `phase`, `system` or
    `quick`, and for `accept_regression` without `update_baseline`.
    """
    start_time = time.time()
    if config.update_baseline and (config.selection.get("phase") or config.system or config.quick):
        raise UbenchError(
            "--update-baseline needs a full run, without --phase, --system or --quick"
        )
    if config.accept_regression and not config.update_baseline:
        raise UbenchError("--accept-regression requires --update-baseline")
    return execute_plan(build_run_plan(benchmarks, config, pool), config, start_time)


def execute_plan(run_plan: RunPlan, config: RunConfig, start_time: float | None = None) -> Run:
    """Generate and score the replies of `run_plan`, apply the gates, and record the run.

    Return the finished run. It is stored in the history only with `config.record`, and
    `config.update_baseline` writes the baseline files. `start_time` is the Unix time at which
    planning began, by default now.
    """
    pending_run = _build_pending_run(run_plan, config, start_time or time.time())
    recorder_context: AbstractContextManager[RunRecorder | None] = nullcontext()
    if config.record and run_plan.benchmarks_by_target:
        recorder_context = open_recorder(
            pending_run,
            config.if_exists,
            run_plan.benchmarks_by_target,
            is_resumable=not config.update_baseline,  # `resume` would write no baseline.
        )
    shuffle_seed = config.seed if config.quick else None
    with guard_process_exit(), recorder_context as recorder:
        client = GenerationClient(config.cache, config.progress, journal=recorder)
        executions: list[BenchmarkExecution] = []
        for target, selected_benchmarks in run_plan.benchmarks_by_target.items():
            target_executions = [
                BenchmarkExecution(selected, target, run_plan.pool, client, shuffle_seed)
                for selected in selected_benchmarks
            ]
            _generate_and_score(target_executions, client, config)
            executions += target_executions
        regressions_by_baseline = {}
        if config.update_baseline and executions:
            regressions_by_baseline = update_baselines(executions, config.accept_regression)
        results = [execution.build_result() for execution in executions]
        if recorder:
            results = [
                recorder.attach_setup(result, execution, client.usage)
                for result, execution in zip(results, executions, strict=True)
            ]
        finished_run = build_finished_run(
            pending_run.id,
            results,
            started=pending_run.started_at,
            seconds=time.time() - pending_run.started_at,
            usage=client.usage,
            provenance=pending_run.provenance,
            skip_reasons=run_plan.skip_reasons,
            regressions_by_baseline=regressions_by_baseline,
        )
        if recorder:
            recorder.finish_run(finished_run)
    return finished_run


def _generate_and_score(
    executions: Sequence[BenchmarkExecution], client: GenerationClient, config: RunConfig
) -> None:
    """Generate and score the replies of `executions`, and append them to their `attempts`.

    All must have the same target, whose batches they share. A run that may stop early takes several
    rounds. Regressions are reported to `config.on_regression` as replies arrive. Unless a baseline
    is being updated, failures under baseline gates are rerun after each round.
    """
    target = executions[0].target
    get_user_simulator = executions[0].get_user_simulator
    monitors = _build_monitors(executions, config)

    def notify_monitors(request: Request, reply: Reply) -> None:
        """Pass the new `reply` to `request` to each benchmark's regression monitor.

        A monitor scores the reply, and reports it if it is worse than in the last run.
        """
        for monitor in monitors.values():
            monitor.observe_reply(request, reply)

    if monitors:
        client = replace(client, on_reply=notify_monitors)
    while unfinished := [execution for execution in executions if not execution.is_finished]:
        rounds = {
            execution: build_requests(execution.benchmark, execution.take_next_round(), target)
            for execution in unfinished
        }
        for execution, monitor in monitors.items():
            rounds[execution] = monitor.prioritize_requests(rounds[execution])
        batch = []
        max_steps = []
        for execution, case_requests in rounds.items():
            batch += case_requests
            max_steps += [execution.benchmark.max_steps] * len(case_requests)
        replies = iter(generate_case_replies(client, target, get_user_simulator, batch, max_steps))
        for execution, case_requests in rounds.items():
            cases = [case for case, _ in case_requests]
            case_replies = list(islice(replies, len(cases)))
            execution.attempts += score_replies(
                execution.benchmark, cases, case_replies, execution.judges
            )
        if not config.update_baseline:  # An update resamples the cases by stricter rules.
            for execution in unfinished:
                execution.evaluate_round()


def _build_monitors(
    executions: Sequence[BenchmarkExecution], config: RunConfig
) -> dict[BenchmarkExecution, RegressionMonitor]:
    """Return a regression monitor for each of `executions`, if `config` has `on_regression`.

    A monitor compares arriving replies with recent runs in the history. The result is empty without
    that callback, without `config.record`, or with `config.quick`, whose cases must stay in random
    order.
    """
    if not config.on_regression or config.quick or not config.record:
        return {}
    with open_history() as history:
        return {
            execution: RegressionMonitor(
                history, execution.benchmark, execution.target.name, config.on_regression
            )
            for execution in executions
        }


def _build_pending_run(run_plan: RunPlan, config: RunConfig, start_time: float) -> Run:
    """Return the `Run` that represents `run_plan` in the history until it has results.

    It has `config.run_id` or a new id, the model and benchmark names, `start_time`, the expected
    reply count and, with `config.record`, the provenance. Nothing is stored.
    """
    selected_benchmarks = run_plan.selected_benchmarks
    benchmarks = [selected.benchmark for selected in selected_benchmarks]
    provenance = Provenance()
    if config.record:
        provenance = build_provenance(benchmarks, run_plan.pool, config.get_repeated_keywords())
    reply_count = sum(
        len(selected.benchmark.add_variants(selected.cases)) * selected.benchmark.repeats
        for selected in selected_benchmarks
    )
    return Run(
        id=generate_run_id() if config.run_id is None else config.run_id,
        model=", ".join(dict.fromkeys(target.name for target in run_plan.benchmarks_by_target)),
        benchmarks=[benchmark.name for benchmark in benchmarks],
        started_at=start_time,
        total_reply_count=reply_count,
        provenance=provenance,
    )
