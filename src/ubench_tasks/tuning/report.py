"""The terminal report and the JSON output of a tuning job."""

from collections.abc import Iterator

from ubench_tasks.records.serialization import serialize, serialize_run
from ubench_tasks.reports.comparison import build_difference_table
from ubench_tasks.reports.document import (
    Block,
    Line,
    Span,
    make_heading,
    make_line,
    make_verdict_span,
)
from ubench_tasks.reports.result_tables import build_overview_table
from ubench_tasks.tuning.driver import TuningOutcome
from ubench_tasks.tuning.evaluation import RunPair


def serialize_outcome(outcome: TuningOutcome) -> dict[str, object]:
    """Return the JSON object that `--json` prints for `outcome`.

    It is the tuned benchmarks' run after the change, with `before`, `differences`, the job's
    `verdict`, the untuned benchmarks' runs (`others`) and regressions (`broken`), the counts of
    excluded training cases (`set_aside`), and the strategy's own keys.
    """
    evaluation = outcome.evaluation
    regression_runs = evaluation.regression_runs
    return {
        **_serialize_run_pair(evaluation.tuned_runs),
        "verdict": outcome.strategy_report.verdict,
        "broken": evaluation.broken_benchmarks,
        "others": _serialize_run_pair(regression_runs) if regression_runs else None,
        "set_aside": outcome.excluded_case_counts,
        **outcome.strategy_report.json_fields,
    }


def _serialize_run_pair(run_pair: RunPair) -> dict[str, object]:
    """Return the later run of `run_pair` as a JSON object, with two additional keys.

    "before" is the earlier run, and "differences" has the metric changes between the two.
    """
    return serialize_run(run_pair.after) | {
        "before": serialize_run(run_pair.before),
        "differences": serialize(run_pair.differences),
    }


def iter_outcome_parts(outcome: TuningOutcome) -> Iterator[Block]:
    """Yield the lines and tables of the terminal report on the tuning job `outcome`.

    They show the search, the metrics before and after if anything changed, the final test results,
    warnings, the other benchmarks that regressed, and the verdict.
    """
    evaluation = outcome.evaluation
    report = outcome.strategy_report
    yield make_heading(report.title, Span(f" stopped because {report.stop_reason}"))
    yield from report.search_parts
    if report.has_change:
        if evaluation.regression_runs:
            yield from _iter_run_pair_parts("Other benchmarks", evaluation.regression_runs)
        yield from _iter_run_pair_parts("Test cases", evaluation.tuned_runs)
    yield from report.comparison_parts
    yield build_overview_table(evaluation.tuned_runs.after)
    for warning in report.warnings:
        yield make_line(warning, "warn")
    if evaluation.broken_benchmarks:
        regression_list = "; ".join(evaluation.broken_benchmarks)
        yield make_line(
            f"The {report.change_name} breaks other benchmarks: {regression_list}.", "fail"
        )
    yield Line([make_verdict_span(report.verdict), Span(f" {report.conclusion}")])


def _iter_run_pair_parts(title: str, run_pair: RunPair) -> Iterator[Block]:
    """Yield the heading `title`, and a table of metric changes between the runs of `run_pair`."""
    yield make_heading(
        title, Span(f" ubench compare {run_pair.before.id} {run_pair.after.id}", "dim")
    )
    yield build_difference_table(run_pair.differences, ["before", "after"])
