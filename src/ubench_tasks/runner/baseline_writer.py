"""Writes the scores of a run to the baseline files of its gates (`--update-baseline`)."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ubench_tasks.errors import UbenchError, format_names
from ubench_tasks.files.disk import write_text
from ubench_tasks.formatting import format_count
from ubench_tasks.gates.baseline import BaselineGate
from ubench_tasks.gates.baseline_file import Baseline
from ubench_tasks.gates.baseline_update import BaselineUpdate
from ubench_tasks.runner.evidence import find_missing_evidence
from ubench_tasks.runner.execution import BenchmarkExecution
from ubench_tasks.runner.skips import describe_excess_skips

type _UpdatesByExecution = Mapping[BenchmarkExecution, Sequence[BaselineUpdate]]


def update_baselines(
    executions: Sequence[BenchmarkExecution], accept_regression: bool
) -> dict[str, list[str]]:
    """Write all baseline files of `executions`, or raise `UbenchError` and write none.

    It first reruns cases to distinguish regressions from flakiness. Return the ids of the cases
    that got worse, by file. It is an error if no gate has a baseline, a run is partial or has
    errors, or a case regressed without `accept_regression`.
    """
    executions = [execution for execution in executions if execution.resampler.baseline_gates]
    if not executions:
        raise UbenchError("no gate names a baseline; add one such as {baseline: baseline.json}")
    _validate_executions(executions)
    updates_by_execution = {
        execution: [
            BaselineUpdate(gate, execution.attempts, accept_regression=accept_regression)
            for gate in execution.resampler.baseline_gates
        ]
        for execution in executions
    }
    # Finding a regression takes few calls, so that comes before the search for flaky cases.
    _reject_regressions(updates_by_execution)
    for execution, updates in updates_by_execution.items():
        case_selectors = [(update.gate, update.select_undersampled_cases) for update in updates]
        execution.resampler.resample(case_selectors, retry_errors=True)
    _reject_regressions(updates_by_execution)
    baselines_by_path: dict[Path, Baseline] = {}
    worse_ids_by_path: dict[str, list[str]] = {}
    for execution, updates in updates_by_execution.items():
        baselines_by_path |= _build_baselines(execution, updates)
        for update in updates:
            worse_ids = worse_ids_by_path.setdefault(str(update.gate.path), [])
            if gate_result := update.evaluate_previous_baseline():
                worse_ids += gate_result.worse_ids
    for baseline_path, baseline in baselines_by_path.items():
        write_text(baseline_path, baseline.to_json())
    return {path: list(dict.fromkeys(case_ids)) for path, case_ids in worse_ids_by_path.items()}


def _validate_executions(executions: Sequence[BenchmarkExecution]) -> None:
    """Raise `UbenchError` unless each of `executions` is fit to become a baseline.

    It must have run all cases without errors, and share no baseline file with another. No check
    with a baseline may have an untrusted judge, mostly skipped scores, or replies without data that
    it needs, such as tool calls.
    """
    used_paths: set[Path] = set()
    for execution in executions:
        result = execution.build_result()
        if result.is_partial or result.error_count:
            error_count_text = format_count(result.error_count, "error")
            cause = "is partial" if result.is_partial else f"has {error_count_text}"
            raise UbenchError(f"no baseline was written: the run of {result.name} {cause}")
        missing_evidence = find_missing_evidence(execution.benchmark, execution.attempts)
        gates = execution.resampler.baseline_gates
        for gate in gates:
            if gate.path in used_paths:
                raise UbenchError("two benchmarks name this file as their baseline", gate.path)
            check_name = gate.check.name
            if check_name in missing_evidence:
                cause = missing_evidence[check_name].message
            else:
                cause = result.checks[check_name].untrusted_reason
            cause = cause or describe_excess_skips(gate, execution.attempts)
            if cause:
                raise UbenchError(f"no baseline was written for {check_name}: {cause}")
        used_paths.update(gate.path for gate in gates)


def _reject_regressions(updates_by_execution: _UpdatesByExecution) -> None:
    """Rerun the cases that seem worse than their baseline, and raise `UbenchError` if one is.

    `updates_by_execution` has the pending baseline updates of each benchmark that was run.
    """
    for execution, updates in updates_by_execution.items():
        case_selectors = [(update.gate, update.select_suspect_cases) for update in updates]
        execution.resampler.resample(case_selectors, retry_errors=True)
        for update in updates:
            if regressed_ids := update.find_regressed_ids():
                raise _build_regression_error(update.gate, regressed_ids)


def _build_baselines(
    execution: BenchmarkExecution, updates: Sequence[BaselineUpdate]
) -> dict[Path, Baseline]:
    """Return, by path, the new content of each baseline file in `updates`.

    Raise `UbenchError` if the scores of `execution` would be a regression against that content.
    """
    fingerprints = {attempt.case.id: attempt.case.fingerprint for attempt in execution.attempts}
    baselines_by_path = {}
    for baseline_path in dict.fromkeys(update.gate.path for update in updates):
        baselines_by_path[baseline_path] = Baseline(
            format=1,
            benchmark=execution.benchmark.name,
            model=execution.target.name,
            cases=fingerprints,
            checks={
                update.gate.check.name: update.build_baseline()
                for update in updates
                if update.gate.path == baseline_path
            },
        )
    for update in updates:
        # Cases that improved may have hidden a regression of the others from the sign test.
        gate = update.gate
        comparison = gate.build_comparison(execution.attempts, baselines_by_path[gate.path])
        if comparison is None:
            continue
        gate_result = gate.evaluate_comparison(comparison)
        if gate_result.has_regressed:
            raise _build_regression_error(gate, gate_result.worse_ids)
    return baselines_by_path


def _build_regression_error(gate: BaselineGate, case_ids: Sequence[str]) -> UbenchError:
    """Return the error for an update of `gate` in which `case_ids` got worse."""
    cause = f"{gate.check.name} got worse on {format_names(case_ids)}"
    advice = "to take that as the new baseline, add --accept-regression"
    return UbenchError(f"no baseline was written: {cause}; {advice}", gate.path)
