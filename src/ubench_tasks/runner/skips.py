"""Counts the scores that checks skipped, and keeps a mostly skipped gate from deciding."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import replace

from ubench_tasks.errors import format_names
from ubench_tasks.gates import Gate
from ubench_tasks.records import Attempt, GateResult, Score

_MAX_LISTED_NAMES = 5


def _replace_skips_with_errors(check_name: str, attempts: Sequence[Attempt]) -> list[Attempt]:
    """Return `attempts` with an error score wherever the check `check_name` was skipped."""
    error_score = {check_name: Score(None, "skipped")}
    return [
        replace(attempt, scores={**attempt.scores, **error_score})
        if check_name in attempt.skipped
        else attempt
        for attempt in attempts
    ]


def describe_excess_skips(gate: Gate, attempts: Sequence[Attempt]) -> str:
    """Return a message if over half of the scores of `gate` in `attempts` were skipped, or ""."""
    check_name = gate.check.name
    skip_count = sum(
        check_name in attempt.skipped and gate.applies_to_case(attempt.case) for attempt in attempts
    )
    if not skip_count:
        return ""
    total_count = skip_count + len(gate.select_scored_attempts(attempts))
    if 2 * skip_count <= total_count:
        return ""
    return f"{skip_count:,} of {total_count:,} scores were skipped, which is more than half"


def apply_skip_limit(
    gate: Gate, gate_result: GateResult, attempts: Sequence[Attempt]
) -> GateResult:
    """Return `gate_result`, as inconclusive if over half of the scores of `gate` were skipped.

    A failure stands if the gate would fail on `attempts` even with every skipped score as a pass.
    """
    detail = describe_excess_skips(gate, attempts)
    if not detail:
        return gate_result
    if gate_result.verdict == "fail":
        optimistic_result = gate.evaluate(_replace_skips_with_errors(gate.check.name, attempts))
        if optimistic_result.verdict == "fail":
            return gate_result
    return replace(gate_result, verdict="inconclusive", detail=detail)


def iter_skip_notes(attempts: Sequence[Attempt]) -> Iterator[str]:
    """Yield a note for each check that skipped some of `attempts`, with cases and reasons."""
    skips_by_check = defaultdict(list)
    for attempt in attempts:
        for check_name, reason in attempt.skipped.items():
            skips_by_check[check_name].append((attempt.case.id, reason))
    for check_name, skips in skips_by_check.items():
        case_ids = format_names(
            list(dict.fromkeys(case_id for case_id, _ in skips)), _MAX_LISTED_NAMES
        )
        reasons = format_names(
            list(dict.fromkeys(reason for _, reason in skips)), _MAX_LISTED_NAMES
        )
        skip_counts = f"{len(skips):,} of {len(attempts):,} skipped"
        yield f"{check_name}: {skip_counts} ({case_ids}): {reasons}"
