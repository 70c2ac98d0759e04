"""Collects benchmark files as pytest tests, whose outcomes all come from one batched run."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import replace
from itertools import chain
from pathlib import Path

import pytest

from ubench_tasks.benchmarks.loader import read_benchmark
from ubench_tasks.errors import UbenchError
from ubench_tasks.gates.threshold import ThresholdGate
from ubench_tasks.pytest_plugin.session import ItemOutcome, PluginState, get_plugin_state
from ubench_tasks.records import Result
from ubench_tasks.redaction import SECRETS
from ubench_tasks.reports.explanations import explain_cases, explain_result
from ubench_tasks.reports.result_tables import describe_ungated_checks
from ubench_tasks.runner.plan import RunPlan, resolve_target
from ubench_tasks.runner.run import execute_plan
from ubench_tasks.runner.selection import SelectedBenchmark, apply_selection
from ubench_tasks.targets import Target
from ubench_tasks.targets.pool import MissingModelError

_PASSED = ItemOutcome("passed")
_UNGATED = ItemOutcome("skipped", "it only measures: no gate here can fail")
_MISSING_MODEL_ADVICE = (
    'Under pytest, pass --ubench-model MODEL, or deselect these with -m "not ubench".'
)


class BenchmarkFile(pytest.File):
    """A benchmark file, with one test per gate, or with `--ubench-per-case` one per case."""

    selected: SelectedBenchmark
    is_per_case: bool

    def collect(self) -> Iterator[pytest.Item]:
        """Load the benchmark, apply the filters, and yield a test per gate or per case.

        A benchmark without gates yields one test. One that the filters exclude yields none, and
        adds a note to the summary. The tests get the ubench markers, and are skipped if
        `--ubench-changed` finds no relevant change. An invalid file raises `CollectError`.
        """
        state = get_plugin_state(self.config)
        SECRETS.add_environment()
        try:
            benchmark = read_benchmark(self.path)
            state.benchmarks.append(benchmark)
            self.selected = apply_selection(benchmark, state.run_config.selection)
            is_unchanged = not self.selected.skip_reason and state.is_unchanged(self.selected)
        except UbenchError as error:
            raise self.CollectError(str(error)) from None
        if self.selected.skip_reason:
            state.notes.append(f"{benchmark.name} was skipped: {self.selected.skip_reason}")
            return
        self.add_marker("ubench")
        self.add_marker(f"ubench_{benchmark.level}")
        if is_unchanged:
            self.add_marker(pytest.mark.skip(reason="its files have not changed"))
        case_ids = self._list_gated_case_ids() if self.config.getoption("ubench_per_case") else []
        self.is_per_case = bool(case_ids)
        gate_names = [gate.name for gate in self.selected.benchmark.gates]
        for test_name in case_ids or gate_names or ["measured"]:
            yield BenchmarkItem.from_parent(self, name=SECRETS.redact_identifier(test_name))

    def _list_gated_case_ids(self) -> list[str]:
        """Return the ids of the selected cases that a gate scores, without duplicates.

        Return an empty list unless every gate is a threshold that requires all cases to pass. A
        perturbed variant counts as its original case.
        """
        gates = self.selected.benchmark.gates
        if not gates or not all(
            isinstance(gate, ThresholdGate) and gate.requires_all_cases for gate in gates
        ):
            return []
        # A case that no gate scores could not fail, so it is no test.
        case_ids = (
            case.variant_of or case.id
            for case in self.selected.benchmark.add_variants(self.selected.cases)
            if any(gate.check.covers_case(case) for gate in gates)
        )
        return list(dict.fromkeys(case_ids))

    def select_for_tests(self, test_names: set[str]) -> SelectedBenchmark:
        """Return the benchmark with only the cases, or the gates, that `test_names` names.

        The names are case ids if the file has one test per case, and otherwise gate names. Per
        case, only the gates' checks are kept, and early stopping is disabled.
        """
        benchmark = self.selected.benchmark
        if not self.is_per_case:
            gates = [
                gate
                for gate in benchmark.gates
                if SECRETS.redact_identifier(gate.name) in test_names
            ]
            return replace(self.selected, benchmark=benchmark.select_gates(gates))
        cases = [
            case for case in self.selected.cases if SECRETS.redact_identifier(case.id) in test_names
        ]
        return SelectedBenchmark(
            replace(benchmark, checks=tuple(gate.check for gate in benchmark.gates)),
            cases,
            is_partial=len(cases) < len(benchmark.cases),
            allows_early_stopping=False,
        )


class BenchmarkItem(pytest.Item):
    """The test of one gate or one case."""

    parent: BenchmarkFile

    def runtest(self) -> None:
        """Pass, skip or fail this test according to the result of its gate or case.

        The first such test runs all benchmarks of the session, and stores the outcomes for the
        others.
        """
        state = get_plugin_state(self.config)
        if state.outcomes is None:
            state.outcomes = _run_session_items(self.session, state)
        if self.nodeid not in state.outcomes:  # It was added or unskipped after collection.
            state.outcomes |= _run_items([self], state)
        outcome = state.outcomes[self.nodeid]
        if outcome.status == "skipped":
            pytest.skip(outcome.reason)
        if outcome.status == "failed":
            pytest.fail(outcome.reason, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        """Return the file, line and title ("benchmark: test") for pytest's reports."""
        return self.path, 0, f"{self.parent.selected.benchmark.name}: {self.name}"


def _run_session_items(session: pytest.Session, state: PluginState) -> dict[str, ItemOutcome]:
    """Run the unskipped benchmark tests of `session`, and return their outcomes by node id.

    Under xdist, the first worker runs them all, and the others read its outcomes from a file.
    """
    items = [
        item
        for item in session.items
        if isinstance(item, BenchmarkItem) and not item.get_closest_marker("skip")
    ]
    is_xdist_worker = hasattr(session.config, "workerinput") and session.config.option.basetemp
    if not is_xdist_worker:
        return _run_items(items, state)
    from filelock import FileLock

    outcomes_path = Path(session.config.option.basetemp).parent / "ubench.json"
    with FileLock(outcomes_path.with_suffix(".lock")):
        if not outcomes_path.exists():
            outcomes_path.write_text(json.dumps(_run_items(items, state)))
        stored_outcomes = json.loads(outcomes_path.read_text())
    return {node_id: ItemOutcome(*fields) for node_id, fields in stored_outcomes.items()}


def _run_items(items: Sequence[BenchmarkItem], state: PluginState) -> dict[str, ItemOutcome]:
    """Run the benchmarks of the tests `items`, one run per target; return outcomes by node id.

    A `UbenchError` becomes a failed outcome of the affected tests. The results' notes are appended
    to `state.notes`.
    """
    items_by_file: defaultdict[BenchmarkFile, list[BenchmarkItem]] = defaultdict(list)
    for item in items:
        items_by_file[item.parent].append(item)
    outcomes: dict[str, ItemOutcome] = {}
    benchmarks_by_target: defaultdict[Target, list[SelectedBenchmark]] = defaultdict(list)
    items_by_benchmark = {}
    for benchmark_file, file_items in items_by_file.items():
        selected = benchmark_file.select_for_tests({item.name for item in file_items})
        try:
            target, selected = resolve_target(selected, state.pool, state.run_config.system)
        except UbenchError as error:
            advice = f"\n{_MISSING_MODEL_ADVICE}" if isinstance(error, MissingModelError) else ""
            for item in file_items:
                outcomes[item.nodeid] = ItemOutcome("failed", f"{error}{advice}")
            continue
        benchmarks_by_target[target].append(selected)
        items_by_benchmark[selected.benchmark] = file_items
    for target, selected_benchmarks in benchmarks_by_target.items():
        item_groups = [items_by_benchmark[selected.benchmark] for selected in selected_benchmarks]
        try:
            run = execute_plan(RunPlan(state.pool, {target: selected_benchmarks}), state.run_config)
            for file_items, result in zip(item_groups, run.results, strict=True):
                outcomes |= _build_outcomes(result, file_items)
                state.notes += _iter_result_notes(result)
        except UbenchError as error:
            for item in chain.from_iterable(item_groups):
                outcomes.setdefault(item.nodeid, ItemOutcome("failed", str(error)))
    return outcomes


def _iter_result_notes(result: Result) -> Iterator[str]:
    """Yield each note of `result`, then its checks without a gate, for pytest's summary.

    Each line starts with the benchmark's name.
    """
    for note in result.notes:
        yield f"{result.name}: {note}"
    if ungated_note := describe_ungated_checks(result):
        yield f"{result.name}: {ungated_note}"


def _build_outcomes(result: Result, items: Sequence[BenchmarkItem]) -> dict[str, ItemOutcome]:
    """Return, by node id, the outcome in `result` of each of `items`, the tests of one file.

    The tests are either all per case or all per gate, and `items` must not be empty.
    """
    if items[0].parent.is_per_case:
        outcomes_by_case = _build_case_outcomes(result)
        return {item.nodeid: outcomes_by_case.get(item.name, _PASSED) for item in items}
    return {item.nodeid: _build_gate_outcome(result, item.name) for item in items}


def _build_case_outcomes(result: Result) -> dict[str, ItemOutcome]:
    """Return, by case id, the outcome of each case of `result` that failed or was skipped."""
    scored_ids = {
        attempt.case.variant_of or attempt.case.id for attempt in result.attempts if attempt.scores
    }
    outcomes_by_case = {
        attempt.case.id: ItemOutcome("skipped", "; ".join(attempt.skipped.values()))
        for attempt in result.attempts
        if attempt.skipped and attempt.case.id not in scored_ids
    }
    for case_id, explanation in explain_cases(result).items():
        outcomes_by_case[case_id] = ItemOutcome("failed", explanation) if explanation else _PASSED
    return outcomes_by_case


def _build_gate_outcome(result: Result, gate_name: str) -> ItemOutcome:
    """Return the pytest outcome of the gate `gate_name`, or of `result` if it has no such gate.

    "pass" passes, and "measured" (no gate can fail) skips the test. A failing or inconclusive
    verdict fails it with an explanation.
    """
    gate_result = next((gate for gate in result.gates if gate.gate_name == gate_name), None)
    verdict = (gate_result or result).verdict
    if verdict == "measured":
        return _UNGATED
    if verdict == "pass":
        return _PASSED
    return ItemOutcome("failed", explain_result(result, gate_result))
