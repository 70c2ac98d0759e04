"""Counts the calls and tokens that a run would need, without making a call."""

from dataclasses import dataclass
from math import ceil
from typing import Annotated

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.config.run_config import RunConfig
from ubench_tasks.gates.baseline import BaselineGate
from ubench_tasks.gates.flakiness import MIN_BASELINE_TRIALS
from ubench_tasks.json_keys import JsonKey
from ubench_tasks.runner.plan import BenchmarkReferences, build_requests, build_run_plan
from ubench_tasks.targets import count_prompt_tokens
from ubench_tasks.targets.generation_client import open_pending_batch


@dataclass(frozen=True)
class CallEstimate:
    """What a run would send to the target for one benchmark."""

    case_count: Annotated[int, JsonKey("cases")]
    cached_count: Annotated[int, JsonKey("cached")]
    call_count: Annotated[int, JsonKey("calls")]
    prompt_tokens: Annotated[int, JsonKey("prompt_tokens")]
    max_reply_tokens: Annotated[int, JsonKey("max_reply_tokens")]


def estimate_calls(benchmarks: BenchmarkReferences, config: RunConfig) -> dict[str, CallEstimate]:
    """Estimate, by benchmark name, the calls and tokens of running `benchmarks` with `config`.

    It makes no call. Cached replies are counted separately, and a call that benchmarks share counts
    for the first. Later turns of conversations and calls to judges are not counted. With
    `config.update_baseline`, it includes the minimum reruns that detect flaky cases.
    """
    estimates = {}
    run_plan = build_run_plan(benchmarks, config)
    for target, selected_benchmarks in run_plan.benchmarks_by_target.items():
        request_groups = [
            [request for _, request in build_requests(selected.benchmark, selected.cases, target)]
            for selected in selected_benchmarks
        ]
        all_requests = [request for requests in request_groups for request in requests]
        with open_pending_batch(target, all_requests, use_cache=config.cache) as batch:
            # A call that several benchmarks share is counted for the first.
            calls_by_index = {indices[0]: request for request, indices in batch.calls}
        start_index = 0
        for selected, requests in zip(selected_benchmarks, request_groups, strict=True):
            request_indices = range(start_index, start_index + len(requests))
            start_index += len(requests)
            calls = [calls_by_index[index] for index in request_indices if index in calls_by_index]
            if config.update_baseline and not target.capabilities.is_deterministic:
                calls += requests * _count_extra_runs(selected.benchmark)
            estimates[selected.benchmark.name] = CallEstimate(
                case_count=len(selected.cases),
                cached_count=sum(index in batch.replies for index in request_indices),
                call_count=len(calls),
                prompt_tokens=count_prompt_tokens(target, calls) if calls else 0,
                max_reply_tokens=sum(call.max_new_tokens for call in calls),
            )
    return estimates


def _count_extra_runs(benchmark: Benchmark) -> int:
    """Return how many more times `--update-baseline` runs `benchmark` if no case is flaky.

    That is enough for `MIN_BASELINE_TRIALS` replies to each case, given its repeats. It is 0 unless
    a baseline gate counts individual regressed cases.
    """
    if any(isinstance(gate, BaselineGate) and gate.counts_lost_cases for gate in benchmark.gates):
        return ceil(MIN_BASELINE_TRIALS / benchmark.repeats) - 1
    return 0
