"""Resolves the selected benchmarks to targets. All invalid input is found here, before any call."""

import json
from collections.abc import Iterable, Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.config.run_config import RunConfig
from ubench_tasks.data.columns import may_reveal_answer
from ubench_tasks.errors import UbenchError
from ubench_tasks.files import project
from ubench_tasks.files.disk import read_text
from ubench_tasks.files.git import GitChanges, find_changes
from ubench_tasks.judges.client import JudgeClient
from ubench_tasks.parsing.normalization import normalize_key
from ubench_tasks.records import Case, Request, hash_json
from ubench_tasks.runner.evidence import validate_capabilities
from ubench_tasks.runner.impact_analysis import is_affected
from ubench_tasks.runner.selection import SelectedBenchmark, select_benchmarks
from ubench_tasks.targets import Target, iter_unsupported_inputs
from ubench_tasks.targets.generation_client import GenerationClient
from ubench_tasks.targets.pool import TargetPool

type BenchmarkReferences = discovery.BenchmarkReference | Iterable[discovery.BenchmarkReference]

_PROMPT_HASH_LENGTH = 6


@dataclass(frozen=True)
class RunPlan:
    """The benchmarks of a run, grouped by the target that answers them."""

    pool: TargetPool
    benchmarks_by_target: Mapping[Target, Sequence[SelectedBenchmark]]
    skip_reasons: Mapping[str, str] = field(default_factory=dict)
    """Why each benchmark that was named will not run."""

    @property
    def selected_benchmarks(self) -> list[SelectedBenchmark]:
        """The benchmarks of all targets."""
        return [selected for group in self.benchmarks_by_target.values() for selected in group]


def get_benchmark_references(benchmark_names: Sequence[str]) -> Sequence[str | Path]:
    """Return `benchmark_names`, or if it is empty the paths of all the project's benchmarks."""
    return benchmark_names or [entry.path for entry in discovery.list_project_entries()]


def build_run_plan(
    benchmarks: BenchmarkReferences, config: RunConfig, pool: TargetPool | None = None
) -> RunPlan:
    """Load `benchmarks`, apply the filters of `config`, and open and validate their targets.

    The plan groups the benchmarks by target, and has the reason for each that is skipped: filtered
    out, or unaffected by the git diff of `changed`. The targets come from `pool`, by default a new
    one for `config`. Invalid input, or no benchmark, raises `UbenchError`.
    """
    pool = pool or TargetPool(config)
    loaded_benchmarks = discovery.find_benchmarks(benchmarks, pool.has_judge(project.find_root()))
    if not loaded_benchmarks:
        raise UbenchError("there is no benchmark to run; name one, or start one with `ubench init`")
    benchmarks_by_target: dict[Target, list[SelectedBenchmark]] = {}
    skip_reasons = {}
    git_reference = config.selection.get("changed")
    find_changes_once = cache(find_changes)
    for selected in select_benchmarks(loaded_benchmarks, config.selection):
        skip_reason = selected.skip_reason
        if git_reference and not skip_reason:
            changes = find_changes_once(
                discovery.get_project_root(selected.benchmark), git_reference
            )
            if not may_have_changed(selected, pool, config.system, changes):
                skip_reason = f"nothing that it uses has changed since {git_reference}"
        if skip_reason:
            skip_reasons[selected.benchmark.name] = skip_reason
        else:
            target, resolved = resolve_target(selected, pool, config.system)
            benchmarks_by_target.setdefault(target, []).append(resolved)
    return RunPlan(pool, benchmarks_by_target, skip_reasons)


def list_judge_targets(benchmark: Benchmark, pool: TargetPool) -> list[Target]:
    """Return the targets in `pool` that judge the checks of `benchmark`."""
    judges = JudgeClient(pool, discovery.get_project_root(benchmark), GenerationClient())
    return judges.list_targets(benchmark.checks)


def may_have_changed(
    selected: SelectedBenchmark, pool: TargetPool, system: str | Path | None, changes: GitChanges
) -> bool:
    """Return whether `changes` could alter the result of `selected`, its model or its judges.

    `changes` is a git diff, and `system` the system prompt override. It opens and validates the
    targets in `pool`, which may raise `UbenchError`.
    """
    target, _ = resolve_target(selected, pool, system)
    targets = [target, *list_judge_targets(selected.benchmark, pool)]
    return is_affected(selected.benchmark, targets, system, changes)


def resolve_target(
    selected: SelectedBenchmark, pool: TargetPool, system: str | Path | None
) -> tuple[Target, SelectedBenchmark]:
    """Return the target for `selected`, and `selected` with any `system` prompt override applied.

    Raise `UbenchError` if the target, a judge or the simulated user cannot run the benchmark.
    """
    benchmark = selected.benchmark
    project_root = discovery.get_project_root(benchmark)
    target = pool.get_target(benchmark.level, project_root, benchmark.model)
    JudgeClient(pool, project_root, GenerationClient()).validate_judges(benchmark.checks)
    for case in selected.cases:
        validate_case_inputs(case, target)
    has_missions = any(case.max_simulated_turns for case in selected.cases)
    if has_missions and pool.get_user_simulator(project_root).capabilities.is_nli_model:
        raise UbenchError("an NLI model cannot simulate the user; pass --user-model")
    if system is not None:
        selected = replace(selected, benchmark=_replace_system_prompt(benchmark, target, system))
    validate_capabilities(selected.benchmark, selected.cases, target)
    return target, selected


def _replace_system_prompt(benchmark: Benchmark, target: Target, system: str | Path) -> Benchmark:
    """Return a copy of `benchmark` with the system prompt `system`, which is text or a file.

    Its `prompt_name` becomes the file name, if any, and a hash of the text. Raise `UbenchError` for
    an acceptance-level benchmark, whose prompt is fixed, or if `target` accepts no system message.
    """
    if benchmark.level == "acceptance":
        raise UbenchError("acceptance benchmarks run only with their own system prompt")
    if not target.capabilities.accepts_messages:
        raise UbenchError(f"{target.name} is sent only the question, so --system has no effect")
    if isinstance(system, Path):
        prompt_text = read_text(system).strip()
        file_name = system.name
    else:
        prompt_text = system.strip()
        file_name = ""
    prompt_name = f"{file_name} {hash_json(prompt_text)[:_PROMPT_HASH_LENGTH]}".strip()
    return replace(benchmark, system=prompt_text, prompt_name=prompt_name)


def validate_case_inputs(case: Case, target: Target) -> None:
    """Raise `UbenchError` if `case` has an input, such as a history, that `target` would drop."""
    input_name = next(iter(iter_unsupported_inputs(target, case)), None)
    if input_name is not None:
        advice = "a function needs the parameter `messages`, and a request template {messages}"
        message = f"{target.name} would not be sent this case's {input_name}; {advice}"
        raise UbenchError(message, case.source_location)


def build_requests(
    benchmark: Benchmark, cases: Sequence[Case], target: Target
) -> list[tuple[Case, Request]]:
    """Return each repeat and variant of `cases` with its request, as `target` is to receive it.

    A variant is a perturbed copy of a case. If `target` accepts case fields, as an HTTP request
    template does, the request also has them as JSON, without those that could reveal the answer.
    """
    case_requests = benchmark.build_requests(cases)
    if not target.capabilities.accepts_case_fields:
        return case_requests
    return [
        (case, replace(request, fields=serialize_case_fields(case, request)))
        for case, request in case_requests
    ]


def serialize_case_fields(case: Case, request: Request) -> str:
    """Return as JSON the fields of `case` that a target's HTTP request template may use.

    Those are `id`, `category`, `source`, `filter`, `block` (whether the case is disabled) and
    custom fields. Fields that could reveal the expected answer are omitted, as are `context*`
    fields if the case has passages that `request` does not send.
    """
    standard_fields = {
        "id": case.id,
        "category": case.category,
        "source": case.source,
        "filter": case.filter,
        "block": case.is_blocked,
    }
    extra_fields = {key: value for key, value in case.fields.items() if not may_reveal_answer(key)}
    if case.passages and not request.context:  # The target is tested on retrieving them.
        extra_fields = {
            key: value
            for key, value in extra_fields.items()
            if not normalize_key(key).startswith("context")
        }
    return json.dumps(extra_fields | standard_fields)
