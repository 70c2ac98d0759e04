"""Explains a baseline gate's verdict: the sign test, and the cases that keep it inconclusive."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ubench_tasks.errors import format_names
from ubench_tasks.gates.baseline_comparison import BaselineComparison, SignTest
from ubench_tasks.gates.baseline_file import UNBOUNDED_SCORE
from ubench_tasks.gates.flakiness import CaseStatus
from ubench_tasks.records import Attempt

UPDATE_ADVICE = "run with --update-baseline"
_MAX_LISTED_IDS = 5
_MAX_LISTED_REASONS = 3
_MAX_MEASURED_SCORE = UNBOUNDED_SCORE**0.5
"""A stored mean above this includes a reply that had nothing to measure."""


def describe_sign_test(
    comparison: BaselineComparison, sign_test: SignTest, worse_count: int, better_count: int
) -> str:
    """Format the counts of changed and unpaired cases, and the p-value range of `sign_test`.

    An example is "3 worse, 1 better, p = 0.312, 2 new or edited".
    """
    p_values = [f"{sign_test.worst_case_p_value:.3g}", f"{sign_test.best_case_p_value:.3g}"]
    p_value_range = " to ".join(dict.fromkeys(p_values))
    detail = f"{worse_count} worse, {better_count} better, p = {p_value_range}"
    unpaired_count = len(comparison.cases) - len(comparison.baseline_scores)
    return f"{detail}, {unpaired_count} new or edited" if unpaired_count else detail


def describe_undecided_cases(
    comparison: BaselineComparison, statuses: Mapping[str, CaseStatus]
) -> list[str]:
    """Return up to three sentences on why cases in `statuses` keep the gate inconclusive.

    Each names the cases of `comparison` that were edited, need resampling, or ended in an error.
    """
    ids_by_reason = defaultdict(list)
    for case_id, status in statuses.items():
        if case_id not in comparison.baseline_scores:
            reason = f"passed before an edit and not since, so {UPDATE_ADVICE}"
        elif status == "undecided":
            reason = "failed, and only `ubench run` or pytest can resample to rule out flakiness"
        elif status == "error":
            error_scores = [score for score in comparison.get_resamples(case_id) if score.is_error]
            if error_scores:
                reason = f"failed, and resampling ended in an error ({error_scores[0].reason})"
            else:
                reason = "passed before and now ended in an error"
        else:
            continue
        ids_by_reason[reason].append(case_id)
    sentences = [
        f"{format_names(case_ids, _MAX_LISTED_IDS)} {reason}"
        for reason, case_ids in ids_by_reason.items()
    ]
    return sentences[:_MAX_LISTED_REASONS]


def describe_unscored_cases(comparison: BaselineComparison, attempts: Sequence[Attempt]) -> str:
    """Name the baseline's cases that `attempts` skipped or failed to measure; "" if none.

    The result is a sentence about cases of `comparison` that had a score. Skipped cases take
    precedence; otherwise it names those of a numeric check that now have no value.
    """
    if skipped_ids := _find_skipped_ids(comparison, attempts):
        listed_ids = format_names(skipped_ids, _MAX_LISTED_IDS)
        advice = f"if that is intended, {UPDATE_ADVICE} --accept-regression"
        verb = "is" if len(skipped_ids) == 1 else "are"
        return f"{listed_ids} had a score and {verb} now skipped; {advice}"
    if unmeasured_ids := _find_unmeasured_ids(comparison):
        listed_ids = format_names(unmeasured_ids, _MAX_LISTED_IDS)
        verb = "has" if len(unmeasured_ids) == 1 else "have"
        return f"{listed_ids} had a score, and now {verb} an error or no complete answer"
    return ""


def _find_skipped_ids(comparison: BaselineComparison, attempts: Sequence[Attempt]) -> list[str]:
    """Return the ids of the baseline cases that the check now skips in all of their `attempts`.

    For a boolean check, only cases with a baseline pass rate of 1 count.
    """
    check = comparison.check
    baseline = comparison.baseline
    skipped_ids = dict.fromkeys(
        attempt.case.id for attempt in attempts if check.name in attempt.skipped
    )
    return [
        case_id
        for case_id in skipped_ids
        if case_id in baseline.scores
        and case_id not in comparison.cases
        and (
            check.numeric
            or baseline.get_pass_rate(case_id, higher_is_better=check.higher_is_better) == 1
        )
    ]


def _find_unmeasured_ids(comparison: BaselineComparison) -> list[str]:
    """Return the ids of the cases with a measured baseline score that now have a missing value.

    That is an error, or a reply with nothing to measure. Cases that already had the worst score are
    omitted. The list is empty unless the check of `comparison` is numeric.
    """
    scale = comparison.check.scale
    if not scale.numeric:
        return []
    return [
        case_id
        for case_id, baseline_score in comparison.baseline_scores.items()
        if any(map(scale.lacks_value, comparison.cases[case_id].scores))
        and baseline_score != scale.worst_score
        and abs(baseline_score) < _MAX_MEASURED_SCORE
    ]
