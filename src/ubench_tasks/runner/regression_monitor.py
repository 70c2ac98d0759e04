"""Runs the cases that are likely to regress first, and reports regressions during the run."""

from collections.abc import Sequence
from copy import replace
from math import isfinite
from random import Random
from time import perf_counter

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.scoring import score_replies
from ubench_tasks.checks import Check
from ubench_tasks.checks.hooks import get_components
from ubench_tasks.checks.judged import JudgedCheck
from ubench_tasks.checks.perturbations import PerturbationCheck
from ubench_tasks.config.run_config import RegressionCallback
from ubench_tasks.history import packed_scores
from ubench_tasks.history.reader import History
from ubench_tasks.records import Attempt, Case, Reply, Request, Score
from ubench_tasks.records.score_diff import compute_case_score, diff_case_scores

_RECENT_RUN_COUNT = 4
_MAX_PRIORITIZED_FAILURES = 16
_MAX_PRIORITIZED_CASES = 256
_MAX_REPORTED_REGRESSIONS = 5
_QUIET_SECONDS = 0.25
"""No regression is reported this early, since a run that ends by then prints its report anyway."""
_MAX_OVERHEAD_FRACTION = 0.05
"""The fraction of the elapsed time that may be spent on scoring replies as they arrive."""


class RegressionMonitor:
    """Compares the replies to `benchmark` with its recent runs on `model_name` in `history`.

    It passes each of the first regressions to `on_regression`.
    """

    def __init__(
        self,
        history: History,
        benchmark: Benchmark,
        model_name: str,
        on_regression: RegressionCallback,
    ) -> None:
        """Load from `history` the recent scores of `benchmark` on `model_name`.

        `on_regression` is later called with each of the first few attempts that score worse.
        """
        checks = _select_monitored_checks(benchmark)
        self._benchmark = replace(benchmark, checks=tuple(filter(_can_score_single_reply, checks)))
        self._on_regression = on_regression
        self._reported_count = 0
        self._overhead_seconds = 0.0
        self._start_time = perf_counter()
        self._cases_by_request_id: dict[int, Case] = {}
        """Keyed by `id(request)`, since hashing each request would slow a large run."""
        self._last_scores: dict[str, dict[str, float]] = {}
        """The scores of the last run by check name and case id, without its failures."""
        self._last_fingerprints: dict[str, str] = {}
        self._failed_ids_by_run: list[set[str]] = []
        """The ids of the failed cases of each recent run, latest first."""
        for result_number in history.list_latest_result_numbers(
            benchmark.name, model_name, _RECENT_RUN_COUNT
        ):
            self._load_recent_result(history, result_number, checks)

    def _load_recent_result(
        self, history: History, result_number: int, checks: Sequence[Check]
    ) -> None:
        """Record which cases failed `checks` in the result `result_number` of `history`.

        The first result loaded, the latest, also supplies the case fingerprints and the scores to
        compare with: all of a numeric check, and only the passes of any other. A numeric check
        contributes no failures.
        """
        is_latest = not self._failed_ids_by_run
        cases = history.read_cases(result_number)
        failed_ids: set[str] = set()
        for check in checks:
            case_scores = _read_scores(history, result_number, check, cases.ids)
            if not check.numeric:
                best_score = float(check.higher_is_better)
                failed_ids.update(
                    case_id for case_id, value in case_scores.items() if value != best_score
                )
                case_scores = {
                    case_id: value for case_id, value in case_scores.items() if value == best_score
                }
            if is_latest:
                self._last_scores[check.name] = case_scores
        if not self._last_fingerprints:
            self._last_fingerprints = dict(zip(cases.ids, cases.fingerprints, strict=True))
        self._failed_ids_by_run.append(failed_ids)

    def prioritize_requests(
        self, case_requests: Sequence[tuple[Case, Request]]
    ) -> list[tuple[Case, Request]]:
        """Return `case_requests` in the same order, with priorities set, and start monitoring.

        Cases that recently failed or can regress get a negative priority, so they run first. The
        single-turn requests are registered for `observe_reply`, and the clock restarts. Without an
        earlier run, nothing changes.
        """
        if not self._failed_ids_by_run:
            return list(case_requests)
        priorities = self._compute_priorities([case.id for case, _ in case_requests])
        prioritized_requests = []
        for case, request in case_requests:
            if case.id in priorities:
                request = replace(request, priority=priorities[case.id])
            prioritized_requests.append((case, request))
        self._cases_by_request_id = {
            id(request): case for case, request in prioritized_requests if not case.is_conversation
        }
        self._start_time = perf_counter()
        return prioritized_requests

    def _compute_priorities(self, case_ids: Sequence[str]) -> dict[str, int]:
        """Return a negative priority for those of `case_ids` that are to run before the others.

        Lower runs earlier. First come up to 16 that were flaky or failed in recent runs, then those
        that passed in the last run and so can regress, up to 256 in total. The other ids are
        omitted.
        """
        ever_failed_ids = set[str]().union(*self._failed_ids_by_run)
        flaky_ids = ever_failed_ids - set.intersection(*self._failed_ids_by_run)
        passed_ids = set[str]().union(*self._last_scores.values())
        shuffled_ids = list(dict.fromkeys(case_ids))
        Random(0).shuffle(shuffled_ids)
        failed_ids = sorted(
            (case_id for case_id in shuffled_ids if case_id in ever_failed_ids),
            key=lambda case_id: case_id not in flaky_ids,
        )
        candidate_ids = failed_ids[:_MAX_PRIORITIZED_FAILURES]
        candidate_ids += (case_id for case_id in shuffled_ids if case_id in passed_ids)
        ranked_ids = dict.fromkeys(candidate_ids[:_MAX_PRIORITIZED_CASES])
        return {case_id: rank - _MAX_PRIORITIZED_CASES for rank, case_id in enumerate(ranked_ids)}

    def observe_reply(self, request: Request, reply: Reply) -> None:
        """Score the `reply` to `request`, and report it if it is worse than in the last run.

        Reporting calls `on_regression` with the benchmark name and the attempt. The reply is
        ignored if it is an error or its case was edited, in the first 0.25 seconds, after 5
        reports, and while scoring exceeds 5% of the elapsed time.
        """
        observation_start = perf_counter()
        elapsed_seconds = observation_start - self._start_time
        if (
            self._reported_count >= _MAX_REPORTED_REGRESSIONS
            or elapsed_seconds < _QUIET_SECONDS
            or self._overhead_seconds > _MAX_OVERHEAD_FRACTION * elapsed_seconds
        ):
            return
        case = self._cases_by_request_id.pop(id(request), None)
        if case and not reply.error and case.fingerprint == self._last_fingerprints.get(case.id):
            [attempt] = score_replies(self._benchmark, [case], [reply])
            if worse_scores := self._find_worse_scores(attempt):
                self._reported_count += 1
                regression = replace(
                    attempt, scores=worse_scores, failed_checks=tuple(worse_scores)
                )
                self._on_regression(self._benchmark.name, regression)
        self._overhead_seconds += perf_counter() - observation_start

    def _find_worse_scores(self, attempt: Attempt) -> dict[str, Score]:
        """Return the scores of `attempt` that are worse than in the last run, with a reason."""
        case_id = attempt.case.id
        worse_scores = {}
        for check in self._benchmark.checks:
            new_score = attempt.scores.get(check.name)
            if new_score is None:
                continue
            old_values = self._last_scores[check.name]
            new_value = compute_case_score(check.scale, [new_score])
            score_diff = diff_case_scores(
                old_values,
                {case_id: new_value},
                direction=check.direction,
                worst_score=check.scale.worst_score,
            )
            if score_diff.worse:
                reason = new_score.reason or f"from {old_values[case_id]:g} to {new_value:g}"
                worse_scores[check.name] = replace(new_score, reason=reason)
        return worse_scores


def _select_monitored_checks(benchmark: Benchmark) -> list[Check]:
    """Return the gated checks of `benchmark` (without gates, all) where one reply can regress.

    Those are the pass/fail checks and, if cases are not repeated, the numeric checks that have a
    better direction and do not measure time.
    """
    gated_checks = [gate.check for gate in benchmark.gates] or benchmark.checks
    checks_by_name = {check.name: check for check in gated_checks}
    # One reply cannot show that a mean over repeats, or a latency, has regressed.
    return [
        check
        for check in checks_by_name.values()
        if not check.numeric or (check.direction and not check.timed and benchmark.repeats == 1)
    ]


def _can_score_single_reply(check: Check) -> bool:
    """Return whether no component of `check` needs a judge, a perturbed case or repeats."""
    return not any(
        isinstance(component, JudgedCheck | PerturbationCheck) or component.needs_repeats
        for component in get_components(check)
    )


def _read_scores(
    history: History, result_number: int, check: Check, case_ids: Sequence[str]
) -> dict[str, float]:
    """Return the finite scores of `case_ids` under `check` in the result `result_number`.

    They are keyed by case id, and empty if `history` has none. `case_ids` must be all cases of that
    result, in their stored order.
    """
    score_bytes = history.read_packed_scores(check.name, [result_number]).get(result_number)
    if not score_bytes:
        return {}
    case_scores = zip(case_ids, packed_scores.unpack_to_tuple(score_bytes), strict=True)
    return {case_id: value for case_id, value in case_scores if isfinite(value)}
