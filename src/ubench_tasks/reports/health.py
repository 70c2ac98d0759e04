"""The health report: each benchmark's difficulty, and its constant and flaky cases."""

from collections.abc import Iterator, Sequence
from functools import partial

from ubench_tasks.formatting import format_count
from ubench_tasks.history.health import USEFUL_PASS_RATE_RANGE, BenchmarkHealth, compute_health
from ubench_tasks.history.reader import History
from ubench_tasks.history.series import load_series
from ubench_tasks.records.serialization import serialize
from ubench_tasks.reports.document import (
    Block,
    Cell,
    Report,
    Span,
    Table,
    make_heading,
    make_id_links,
    make_line,
)
from ubench_tasks.reports.urls import build_case_url

_NO_RUNS_MESSAGE = "No complete run has a pass/fail check as its main check, or as --check."
_ADVICE_BY_DIFFICULTY = {
    "too easy": "too easy to show progress; add harder cases",
    "nearly too easy": "above the useful band",
    "useful": "within the useful band",
    "hard": "below the useful band",
}


def build_health_report(
    history: History, benchmark_names: Sequence[str], check_name: str | None, max_ids: int | None
) -> Report:
    """Return a report on each benchmark's difficulty, and on its constant and flaky cases.

    Difficulty is rated by the best pass rate in the stored runs of `history`, where constant cases
    never fail or always fail. An empty `benchmark_names` selects all benchmarks. The report is
    based on `check_name`, or else on each benchmark's main check, and lists up to `max_ids` cases
    of each kind (None for all).
    """
    assessments = []
    for series in load_series(history, benchmark_names, check_name):
        if assessment := compute_health(history, series):
            assessments.append(assessment)

    def iter_blocks() -> Iterator[Block]:
        """Yield each benchmark's difficulty and case table, or a note if none has a run."""
        for assessment in assessments:
            yield from _iter_health_blocks(assessment, max_ids)
        if not assessments:
            yield make_line(_NO_RUNS_MESSAGE)

    def serialize_report() -> dict[str, object]:
        """Return each benchmark's difficulty rating as JSON, by benchmark name.

        Each also has the ids of the cases that never fail, always fail or are flaky.
        """
        return {assessment.benchmark: serialize(assessment) for assessment in assessments}

    def iter_rows() -> Iterator[dict[str, object]]:
        """Yield one CSV row for each case that never fails, always fails or is flaky."""
        for assessment in assessments:
            ids_by_finding = {
                "never_fail": assessment.never_failing_ids,
                "always_fail": assessment.always_failing_ids,
                "flip": assessment.flaky_ids,
            }
            for finding, case_ids in ids_by_finding.items():
                for case_id in case_ids:
                    yield {
                        "benchmark": assessment.benchmark,
                        "difficulty": assessment.difficulty,
                        "finding": finding,
                        "case": case_id,
                    }

    return Report("Suite health", iter_blocks, serialize_report, iter_rows)


def _iter_health_blocks(assessment: BenchmarkHealth, max_ids: int | None) -> Iterator[Block]:
    """Yield a heading, the best pass rate with advice, and a case table for one `assessment`.

    The table has up to `max_ids` ids each of the cases that never fail, always fail or are flaky.
    """
    run_count = format_count(assessment.run_count, "run")
    entry_count = format_count(assessment.entry_count, "model or prompt", "models or prompts")
    subtitle = f" {assessment.check_name}, in {run_count} of {entry_count}"
    yield make_heading(assessment.benchmark, Span(subtitle))
    min_useful_rate, max_useful_rate = USEFUL_PASS_RATE_RANGE
    yield make_line(
        f"The best entry passes {assessment.best_pass_rate:.1%}: "
        f"{_ADVICE_BY_DIFFICULTY[assessment.difficulty]} "
        f"({min_useful_rate:.0%} to {max_useful_rate:.0%} is useful).",
        "warn" if assessment.difficulty == "too easy" else "",
    )
    ids_by_label = {
        "never fail": assessment.never_failing_ids,
        "always fail": assessment.always_failing_ids,
        "are flaky": assessment.flaky_ids,
    }
    build_link = partial(build_case_url, assessment.latest_run_id, assessment.benchmark)
    rows: list[list[Cell]] = [
        [label, len(case_ids), make_id_links(case_ids, max_ids, build_link)]
        for label, case_ids in ids_by_label.items()
    ]
    yield Table(["cases that", "count", "ids"], rows, prose=True)
