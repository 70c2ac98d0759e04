"""Applies a benchmark's checks to logged inputs and outputs, and flags rows for review."""

from collections.abc import Iterator, Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.scoring import score_replies
from ubench_tasks.checks import Check, Context
from ubench_tasks.checks.case_checks import CaseChecks
from ubench_tasks.checks.classifier_metrics import MarginCheck
from ubench_tasks.checks.judged import JudgedCheck
from ubench_tasks.checks.perturbations import PerturbationCheck
from ubench_tasks.checks.retrieval import RetrievalCheck
from ubench_tasks.curation.logs import LogResolver, get_column, read_logged_reply
from ubench_tasks.data.duplicates import deduplicate_cases
from ubench_tasks.data.importers.answers import is_negative_feedback
from ubench_tasks.data.loader import parse_rows
from ubench_tasks.data.readers import read_rows
from ubench_tasks.records import Attempt, Case, Result
from ubench_tasks.runner.aggregation import build_result
from ubench_tasks.runner.evidence import find_missing_evidence

_CHECKS_NEEDING_MODEL = (JudgedCheck, PerturbationCheck, CaseChecks, MarginCheck, RetrievalCheck)


class FlaggedRow(NamedTuple):
    """A logged row that needs review, and the reasons."""

    attempt: Attempt
    reasons: list[str]


@dataclass(frozen=True)
class ScoredLog:
    """The result of applying the checks of `benchmark` to a log, and the flagged rows."""

    benchmark: Benchmark
    result: Result
    flagged_rows: Sequence[FlaggedRow]

    @property
    def is_conclusive(self) -> bool:
        """Whether a check was applied, and the log has all the data that the checks require.

        Such data is tool calls, finish reasons, label probabilities or a system prompt.
        """
        if not self.result.metrics:
            return False
        return not find_missing_evidence(self.benchmark, self.result.attempts)

    def list_unapplied_checks(self) -> list[str]:
        """Return the names of the benchmark's checks that scored no row."""
        check_names = (check.name for check in self.benchmark.checks)
        return [check_name for check_name in check_names if check_name not in self.result.metrics]

    def iter_notes(self) -> Iterator[str]:
        """Yield the warnings from scoring an application's log.

        They are those in `result.notes`, then one for each check that did not apply to some rows,
        with their count and the first one's location.
        """
        yield from self.result.notes
        attempts = self.result.attempts
        for check_name in self.result.metrics:
            unscored_cases = [
                attempt.case
                for attempt in attempts
                if check_name not in attempt.scores and check_name not in attempt.skipped
            ]
            if unscored_cases:
                yield (
                    f"{check_name} does not apply to {len(unscored_cases):,} of {len(attempts):,} "
                    f"rows, the first at {unscored_cases[0].source_location}"
                )

    def build_regression_cases(self) -> list[Case]:
        """Return the log rows that were flagged for review as deduplicated test cases.

        Each has the source "feedback", and its logged reply and flag reasons as fields. A case that
        is invalid for a check, usually for a missing answer, is marked as blocked, so that runs
        skip it.
        """
        cases = [
            replace(
                attempt.case,
                source="feedback",
                is_blocked=any(
                    check.fault(check.project_case(attempt.case)) for check in self.benchmark.checks
                ),
                fields={**attempt.case.inputs, "reply": attempt.reply.text, "flags": reasons},
            )
            for attempt, reasons in self.flagged_rows
        ]
        return deduplicate_cases(cases).cases


def score_log(
    benchmark: Benchmark, log_path: Path, baseline_path: Path | None, mapping: Mapping[str, str]
) -> ScoredLog:
    """Apply the checks of `benchmark` that need no model to the logged replies at `log_path`.

    Rows are flagged if they fail a check, have negative user feedback, or have a value outside the
    range in the optional log at `baseline_path`. `mapping` maps case keys to column names.
    """
    result = _score_rows(benchmark, log_path, mapping)
    baseline = _score_rows(benchmark, baseline_path, mapping) if baseline_path else None
    flagged_rows = []
    for attempt in result.attempts:
        if reasons := list(_iter_flag_reasons(attempt, baseline)):
            flagged_rows.append(FlaggedRow(attempt, reasons))
    return ScoredLog(benchmark, result, flagged_rows)


def _score_rows(benchmark: Benchmark, log_path: Path, mapping: Mapping[str, str]) -> Result:
    """Score the logged replies at `log_path`, and return their aggregated result, without gates.

    Only the checks of `benchmark` that apply to a row, and need neither a model nor repeats, are
    used. `mapping` maps case keys to column names.
    """
    log_rows = read_rows(log_path, LogResolver(mapping, is_log=True))
    logged_cases = parse_rows(log_rows).require_cases(log_path)
    replies = list(map(read_logged_reply, logged_cases))
    offline_checks = tuple(
        check
        for check in benchmark.checks
        if not (isinstance(check, _CHECKS_NEEDING_MODEL) or check.needs_repeats)
    )
    # The benchmark keeps its own cases, because they define the set of labels.
    benchmark = replace(benchmark, checks=offline_checks, gates=())
    attempts = score_replies(benchmark, logged_cases, replies, should_score=_is_check_applicable)
    applied_checks = tuple(
        check
        for check in offline_checks
        if any(check.name in attempt.scores for attempt in attempts)
    )
    return build_result(replace(benchmark, checks=applied_checks), attempts, str(log_path))


def _is_check_applicable(check: Check, context: Context) -> bool:
    """Return whether the logged row in `context` has the answer and timing that `check` needs."""
    if check.fault(check.project_case(context.case)):
        return False
    return not (check.timed and context.reply.seconds is None)


def _iter_flag_reasons(attempt: Attempt, baseline: Result | None) -> Iterator[str]:
    """Yield each reason why `attempt`, a scored row of an application's log, needs review.

    The reasons are a failed check, a score outside the minimum and maximum in `baseline`, and
    negative user feedback.
    """
    for check_name in attempt.failed_checks:
        yield f"{check_name}: {attempt.scores[check_name].reason}"
    distributions = baseline.distributions if baseline else {}
    for check_name, distribution in distributions.items():
        value = attempt.scores[check_name].value if check_name in attempt.scores else None
        if value is None:
            continue
        min_value = distribution.quantiles["min"]
        max_value = distribution.quantiles["max"]
        if not min_value <= value <= max_value:
            yield f"{check_name} is {value:.4g}, outside {min_value:.4g} to {max_value:.4g}"
    if is_negative_feedback(get_column(attempt.case, "feedback", "thumbs", "vote")):
        yield "thumbs-down"
