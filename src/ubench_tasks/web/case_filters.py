"""Selects the cases of recorded runs by check, outcome, tag, category, text and change."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal

from pydantic import BaseModel, Field

from ubench_tasks.history.comparison import diff_stored_scores
from ubench_tasks.history.reader import History
from ubench_tasks.history.traces import Trace
from ubench_tasks.records import Attempt, as_text, group_attempts_by_case
from ubench_tasks.records.serialization import deserialize_attempt
from ubench_tasks.web.catalog import get_choice

_MAX_RUNS = 8


class CaseFilters(BaseModel):
    """The query parameters of the case grid. An empty one selects everything."""

    benchmark: str = ""
    run: list[str] = Field(default=[], max_length=_MAX_RUNS)
    check: str = ""
    tag: str = ""
    category: str = ""
    outcome: Literal["", "pass", "fail", "error"] = ""
    flip: Literal["", "any", "worse", "better"] = ""
    """The direction of a change from the first run to a later one."""
    text: str = ""
    expected: str = ""
    replied: str = ""
    """With `expected`, a cell of the latest run's confusion matrix."""
    skip: int = Field(default=0, ge=0)


class RunColumn:
    """The result of `benchmark_name` in the run `run_id`, whose traces are loaded on demand."""

    def __init__(self, history: History, run_id: str, benchmark_name: str) -> None:
        """Read the result of `benchmark_name` in the run `run_id` from `history`.

        Raise `UbenchError` if that run is unknown, is unfinished, or has no such benchmark.
        """
        self._history = history
        self.run = history.get_finished_run(run_id)
        results_by_name = {result.name: result for result in self.run.results}
        self.result = get_choice("benchmark", benchmark_name, results_by_name)

    @cached_property
    def traces(self) -> Sequence[Trace]:
        """The attempts of this benchmark result, as JSON objects read once from the run history.

        They are cheaper to filter than `Attempt` objects.
        """
        return self._history.read_traces(self.run.id, self.result.name)

    @cached_property
    def traces_by_case(self) -> dict[str, list[Trace]]:
        """The result's attempts as stored JSON objects, grouped by case id."""
        traces_by_case = defaultdict(list)
        for trace in self.traces:
            traces_by_case[trace["id"]].append(trace)
        return dict(traces_by_case)

    def load_attempts(self, case_ids: Sequence[str]) -> dict[str, list[Attempt]]:
        """Return this benchmark result's attempts at `case_ids`, grouped by case id.

        They come from memory if all attempts are loaded already, and else from the run history. An
        id that is not in this run is omitted or has an empty list.
        """
        if "traces" in vars(self):
            return {
                case_id: list(map(deserialize_attempt, self.traces_by_case.get(case_id, ())))
                for case_id in case_ids
            }
        attempts = self._history.iter_attempts(self.run.id, self.result.name, set(case_ids))
        return group_attempts_by_case(attempts)

    def get_case_ids(self, attempt_indices: Iterable[int]) -> set[str]:
        """Return the case ids of the attempts at `attempt_indices`."""
        return {self.traces[index]["id"] for index in attempt_indices}

    def find_failing_ids(self, check_name: str) -> set[str]:
        """Return the ids of the cases that fail, are in error, or count against an unmet gate.

        Only the check `check_name` counts, or every check if that is empty.
        """
        indices_by_check = [
            *self.result.gate_failure_indices.items(),
            *((gate.check_name, gate.worst_attempt_indices) for gate in self.result.gates),
        ]
        case_ids = self.find_errored_ids(check_name)
        for gated_check, attempt_indices in indices_by_check:
            if check_name in ("", gated_check):
                case_ids |= self.get_case_ids(attempt_indices)
        if check_name:
            return case_ids | {
                trace["id"] for trace in self.traces if check_name in trace["faults"]
            }
        return case_ids | {trace["id"] for trace in self.traces if trace["faults"]}

    def find_errored_ids(self, check_name: str) -> set[str]:
        """Return the ids of the cases whose reply is an error, or whose score is.

        Only the score under `check_name` counts, or every score if that is empty.
        """
        if not self.result.error_count:
            return set()
        return {trace["id"] for trace in self.traces if _has_error(trace, check_name)}


def find_latest_failures(history: History, benchmark_name: str) -> set[str]:
    """Return the ids of the cases that failed in the latest run of `benchmark_name` in `history`.

    Errors count as failures. A perturbed variant is reported under the id of its original case. The
    set is empty if there is no such run.
    """
    metrics = history.list_metrics([benchmark_name])
    if not metrics:
        return set()
    column = RunColumn(history, metrics[-1].run_id, benchmark_name)
    return {
        column.traces_by_case[case_id][0]["variant_of"] or case_id
        for case_id in column.find_failing_ids("")
    }


def filter_case_ids(
    history: History,
    columns: Sequence[RunColumn],
    source_columns: Sequence[RunColumn],
    filters: CaseFilters,
) -> list[str]:
    """Return the ids of the cases that match all `filters` in the runs of `columns`.

    Each column is one run's result in `history` for the same benchmark, oldest first. The cases
    come from `source_columns`, which has one column for each distinct set of cases; those of the
    latest run come first. For the outcome filter, a case fails if it fails in any run, and passes
    if it fails in none.
    """
    trace_by_case: dict[str, Trace] = {}
    for column in reversed(source_columns):
        for case_id, traces in column.traces_by_case.items():
            trace_by_case.setdefault(case_id, traces[0])
    case_ids = {
        case_id
        for case_id, trace in trace_by_case.items()
        if filters.tag in ("", *trace["tags"]) and filters.category in ("", trace["category"])
    }
    if check_name := filters.check:
        case_ids &= {
            trace["id"]
            for column in columns
            for trace in column.traces
            if check_name in trace["scores"]
        }
    if filters.outcome == "error":
        case_ids &= set().union(*(column.find_errored_ids(check_name) for column in columns))
    elif filters.outcome:
        failing_ids = set().union(*(column.find_failing_ids(check_name) for column in columns))
        case_ids = case_ids - failing_ids if filters.outcome == "pass" else case_ids & failing_ids
    if filters.flip:
        case_ids &= find_changed_ids(history, columns, filters)
    if filters.expected:
        confusion_row = columns[-1].result.confusion_indices.get(filters.expected, {})
        case_ids &= columns[-1].get_case_ids(confusion_row.get(filters.replied, ()))
    if search_text := filters.text.strip().casefold():
        reply_matches = {
            trace["id"]
            for column in columns
            for trace in column.traces
            if trace["id"] in case_ids
            and _contains_text(trace, ("reply", "tool_calls"), search_text)
        }
        case_ids = {
            case_id
            for case_id in case_ids
            if case_id in reply_matches
            or _contains_text(trace_by_case[case_id], ("id", "question", "answer"), search_text)
        }
    return [case_id for case_id in trace_by_case if case_id in case_ids]


def find_changed_ids(
    history: History, columns: Sequence[RunColumn], filters: CaseFilters
) -> set[str]:
    """Return the ids of the cases whose score differs between the first run and a later one.

    Each of `columns` is one run's result in `history` for the same benchmark. `filters.check`
    selects the check, or all if empty, and `filters.flip` the direction: "worse", "better" or
    "any".
    """
    benchmark_name = columns[0].result.name
    metrics_by_column = [
        {
            metric.check_name: metric
            for metric in history.list_metrics([benchmark_name], run_id=column.run.id)
        }
        for column in columns
    ]
    result_numbers = {
        metric.result_number for metrics in metrics_by_column for metric in metrics.values()
    }
    case_lists = {
        result_number: history.read_cases(result_number) for result_number in result_numbers
    }
    first_metrics = metrics_by_column[0]
    changed_ids: set[str] = set()
    for column, metrics in zip(columns[1:], metrics_by_column[1:], strict=True):
        for check_name, metric in metrics.items():
            if check_name not in first_metrics or filters.check not in ("", check_name):
                continue
            check = column.result.checks[check_name]
            diff = diff_stored_scores(history, first_metrics[check_name], metric, case_lists, check)
            if filters.flip != "better":
                changed_ids.update(diff.worse)
            if filters.flip != "worse":
                changed_ids.update(diff.better)
            if filters.flip == "any":
                changed_ids.update(diff.changed)
    return changed_ids


def _has_error(trace: Trace, check_name: str) -> bool:
    """Return whether the stored attempt `trace` has an error in its reply or in a score.

    Only the score under `check_name` counts, or every score if that is empty.
    """
    if trace["error"] is not None:
        return True
    if check_name:
        return trace["scores"].get(check_name, 0) is None
    return None in trace["scores"].values()


def _contains_text(trace: Trace, keys: Sequence[str], search_text: str) -> bool:
    """Return whether the stored attempt `trace` has `search_text` under any of `keys`.

    The values are case-folded, and `search_text` must be so already.
    """
    return any(
        search_text in as_text(value).casefold() for key in keys if (value := trace.get(key))
    )
