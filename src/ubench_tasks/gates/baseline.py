"""The gate that fails on a regression against a baseline file."""

from collections.abc import Callable, Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field

from ubench_tasks.checks.hooks import get_components
from ubench_tasks.files.validation import StrictModel
from ubench_tasks.gates.base import Gate, decide_verdict
from ubench_tasks.gates.baseline_comparison import (
    BaselineComparison,
    Resamples,
    ScoredCase,
    SignTest,
)
from ubench_tasks.gates.baseline_details import (
    UPDATE_ADVICE,
    describe_sign_test,
    describe_undecided_cases,
    describe_unscored_cases,
)
from ubench_tasks.gates.baseline_file import (
    SCORE_DECIMALS,
    UNBOUNDED_SCORE,
    Baseline,
    CheckBaseline,
    read_baseline,
)
from ubench_tasks.gates.flakiness import CaseStatus, is_expected_to_pass
from ubench_tasks.records import (
    Attempt,
    GateResult,
    Result,
    Score,
    combine_verdicts,
    group_attempts_by_case,
)
from ubench_tasks.stats.paired_tests import ALPHA

MAX_RESAMPLED_CASES = 32
"""How many cases beyond the tolerance are resampled at a time. A failed gate starts no more."""

type CaseSelector = Callable[[], Sequence[str]]
"""Returns the ids of the cases that need another trial, given the resamples so far."""


# The name and any docstring of this class appear in the JSON schema of benchmark files.
class BaselineRule(StrictModel):
    baseline: str
    alpha: float | None = Field(default=None, gt=0, le=1)
    tolerance: int = Field(default=0, ge=0)


@dataclass(frozen=True)
class BaselineGate(Gate):
    """Fails if more than `tolerance` cases are lost, or if the sign test finds a regression."""

    benchmark_name: str
    path: Path
    alpha: float | None
    """If set, the sign test alone decides, at this level."""
    tolerance: int
    case_ids: frozenset[str]
    """All ids of the benchmark, to distinguish a removed case from one that a run skipped."""
    resamples: Resamples | None = field(default=None, compare=False)
    """Set by a front end that can request additional replies."""
    recorded_statuses: Mapping[str, CaseStatus] = field(default_factory=dict, compare=False)
    """The statuses that resampling found in the run that is being rescored."""

    @property
    def name(self) -> str:
        """The stored name of the gate, such as "label no worse than baseline.json"."""
        return f"{self.check.name} no worse than {self.path.name}"

    @property
    def counts_lost_cases(self) -> bool:
        """Whether cases that passed in the baseline and now keep failing can alone fail the gate.

        For a numeric check, or if `alpha` is set, only the sign test decides.
        """
        return self.alpha is None and not self.check.numeric

    def apply_recorded_statuses(self, result: Result) -> BaselineGate:
        """Return a copy that reuses the lost and flaky case ids that this gate stored in `result`.

        A lost case passed in the baseline and kept failing when resampled. Rescoring needs these,
        since it cannot resample.
        """
        statuses: dict[str, CaseStatus] = {}
        for gate_result in result.gates:
            if gate_result.gate_name == self.name:
                statuses |= dict.fromkeys(gate_result.flaky_ids, "flaky")
                statuses |= dict.fromkeys(gate_result.lost_ids, "lost")
        return replace(self, recorded_statuses=statuses)

    def select_independent_scores(self, scores: Sequence[Score]) -> Sequence[Score]:
        """Return those `scores` of one case's repeats that are statistically independent.

        That is only the first if the scores are deterministic or the check compares the repeats,
        and otherwise all.
        """
        is_deterministic = self.resamples is not None and self.resamples.is_deterministic
        components = get_components(self.check)
        if is_deterministic or any(component.needs_repeats for component in components):
            return scores[:1]
        return scores

    def collect_scored_cases(self, attempts: Sequence[Attempt]) -> dict[str, ScoredCase]:
        """Return the check's scores in `attempts`, by case id.

        Each entry has the case, its independent scores, and its mean score with errors at the
        minimum and at the maximum. Cases that the check did not score are omitted.
        """
        attempts_by_case = group_attempts_by_case(self.select_scored_attempts(attempts))
        scored_cases = {}
        for case_id, case_attempts in attempts_by_case.items():
            scores = [attempt.scores[self.check.name] for attempt in case_attempts]
            lower_bounds, upper_bounds = self.compute_score_bounds(case_attempts)
            scored_cases[case_id] = ScoredCase(
                case_attempts[0].case,
                self.select_independent_scores(scores),
                _compute_storable_mean(lower_bounds),
                _compute_storable_mean(upper_bounds),
            )
        return scored_cases

    def read_baseline(self) -> Baseline | None:
        """Return the content of the baseline file, or None if it does not exist."""
        return read_baseline(self.path, self.benchmark_name)

    def build_comparison(
        self, attempts: Sequence[Attempt], baseline: Baseline | None, *, allow_edited: bool = False
    ) -> BaselineComparison | None:
        """Return the scores of `attempts` paired by case with those stored in `baseline`.

        Return None if `baseline` has no scores for the gate's check, or if the check's options or
        code have changed since. With `allow_edited`, such a change is accepted if the scores have
        the same scale.
        """
        if baseline is None or self.check.name not in baseline.checks:
            return None
        check_baseline = baseline.checks[self.check.name]
        is_edited = check_baseline.definition != self.check.build_definition()
        if is_edited and not (allow_edited and self._has_same_scale(check_baseline)):
            return None
        return BaselineComparison(
            self.check,
            self.collect_scored_cases(attempts),
            check_baseline,
            baseline.cases,
            self.resamples,
            self.recorded_statuses,
        )

    def build_case_selector(self, comparison: BaselineComparison | None) -> CaseSelector:
        """Return a function that lists the case ids in `comparison` that need resampling.

        These passed in the baseline and now failed, and may be either regressed or flaky. It lists
        none if `comparison` is None, if only the sign test decides the gate, or if that test has
        already failed.
        """
        if not (self.counts_lost_cases and comparison and comparison.baseline_scores):
            return _select_no_cases
        if comparison.run_sign_test(self.check.direction).best_case_p_value < ALPHA:
            return _select_no_cases

        def select_undecided_cases() -> list[str]:
            """Return the ids of the failing cases that need resampling to rule out flakiness.

            At most `tolerance` + `MAX_RESAMPLED_CASES` are listed. Once confirmed regressions
            exceed `tolerance`, only cases whose resampling has begun are.
            """
            statuses = comparison.classify_cases()
            undecided_ids = _select_ids_by_status(statuses, "undecided")
            if len(_select_ids_by_status(statuses, "lost")) > self.tolerance:
                return [case_id for case_id in undecided_ids if comparison.get_resamples(case_id)]
            return undecided_ids[: self.tolerance + MAX_RESAMPLED_CASES]

        return select_undecided_cases

    def evaluate(self, attempts: Sequence[Attempt]) -> GateResult:
        """Compare `attempts` with the baseline file, and return the verdict.

        It fails on a regression, and is inconclusive if the file has no scores for the check's
        current definition. It cannot pass if baseline cases were removed or, unless `alpha` is set,
        are now unscored.
        """
        comparison = self.build_comparison(attempts, self.read_baseline())
        if comparison is None:
            detail = f"no baseline for the current definition of this check; {UPDATE_ADVICE}"
            return self.build_result("inconclusive", detail)
        gate_result = self.evaluate_comparison(comparison)
        if gate_result.verdict == "pass" and self.alpha is None:
            unscored_detail = describe_unscored_cases(comparison, attempts)
            if unscored_detail:
                detail = f"{gate_result.detail}; {unscored_detail}"
                gate_result = replace(gate_result, verdict="inconclusive", detail=detail)
        removed_ids = self._find_removed_ids(comparison.baseline)
        if not removed_ids:
            return gate_result
        return replace(
            gate_result,
            verdict=combine_verdicts([gate_result.verdict, "inconclusive"]),
            detail=f"{gate_result.detail}; {len(removed_ids)} removed, so {UPDATE_ADVICE}",
            removed_ids=removed_ids,
        )

    def evaluate_comparison(self, comparison: BaselineComparison) -> GateResult:
        """Return the verdict on the cases in `comparison`, ignoring removed and skipped ones.

        It fails if the sign test finds a regression against the baseline. For a boolean check
        without `alpha`, it also fails if more than `tolerance` formerly passing cases keep failing.
        It is inconclusive if no case is paired with the baseline.
        """
        if not comparison.baseline_scores:
            detail = f"the baseline has none of these cases; {UPDATE_ADVICE}"
            return self.build_result("inconclusive", detail)
        if self.counts_lost_cases:
            return self._evaluate_lost_cases(comparison)
        # If neither direction is better, a change in either is a regression.
        directions = [self.check.direction] if self.check.direction else [1, -1]
        sign_tests = [comparison.run_sign_test(direction) for direction in directions]
        alpha = self.alpha or ALPHA
        if self.alpha is None and all(min(test.best_case_changes) < 0 for test in sign_tests):
            alpha /= len(sign_tests)  # Scores that vary both ways can trigger either test.
        sign_tests.sort(key=lambda test: test.worst_case_p_value)
        gate_results = [self._evaluate_sign_test(comparison, test, alpha) for test in sign_tests]
        verdict = combine_verdicts(gate_result.verdict for gate_result in gate_results)
        return next(gate_result for gate_result in gate_results if gate_result.verdict == verdict)

    def _has_same_scale(self, check_baseline: CheckBaseline) -> bool:
        """Return whether `check_baseline`, of an earlier definition, is on the current scale.

        For a boolean check, all stored scores must be from 0 to 1. For a numeric check, the two
        definitions must be equal except for the check's code.
        """
        if not self.check.numeric:
            return all(0 <= score <= 1 for score in check_baseline.scores.values())
        # Any option, such as `unit`, may change what a number measures.
        ignored_keys = {"code": None}
        current_options = self.check.build_definition() | ignored_keys
        return check_baseline.definition | ignored_keys == current_options

    def _find_removed_ids(self, check_baseline: CheckBaseline) -> tuple[str, ...]:
        """Return the ids in `check_baseline` that are no current case, nor a variant of one.

        A variant is a perturbed copy of a case, with the id `CASE_ID~SUFFIX`.
        """
        return tuple(
            case_id
            for case_id in check_baseline.scores
            if case_id not in self.case_ids and case_id.rpartition("~")[0] not in self.case_ids
        )

    def _evaluate_sign_test(
        self, comparison: BaselineComparison, sign_test: SignTest, alpha: float
    ) -> GateResult:
        """Return the verdict of `sign_test` alone, at the level `alpha`.

        It is inconclusive if it depends on errors or unpaired cases, or if scores regressed in too
        few independent cases to test. The result lists the worse and better cases of `comparison`.
        """
        score_diff = comparison.diff_scores()
        worse_ids = (*score_diff.worse, *score_diff.changed)
        detail = describe_sign_test(comparison, sign_test, len(worse_ids), len(score_diff.better))
        verdict = decide_verdict(
            surely_met=sign_test.worst_case_p_value >= alpha,
            surely_missed=sign_test.best_case_p_value < alpha,
        )
        is_bounded = self.check.bounded
        if verdict == "pass" and sign_test.has_undetectable_regression(
            sign_test.worst_case_changes, alpha, is_bounded
        ):
            verdict = "inconclusive"
            detail += ": too few clusters to test this regression"
        has_regressed = verdict == "fail" or sign_test.has_undetectable_regression(
            sign_test.best_case_changes, alpha, is_bounded
        )
        return replace(
            self.build_result(verdict, detail),
            worse_ids=worse_ids,
            better_ids=tuple(score_diff.better),
            has_regressed=has_regressed,
        )

    def _evaluate_lost_cases(self, comparison: BaselineComparison) -> GateResult:
        """Return the verdict on `comparison` from the sign test and the number of lost cases.

        A lost case passed in the baseline and now keeps failing. More than `tolerance` of them, or
        a significant sign test, fail the gate; it is inconclusive while either is possible. The
        result lists the worse, better, lost and flaky cases.
        """
        sign_test = comparison.run_sign_test(self.check.direction)
        passes_sign_test = sign_test.worst_case_p_value >= ALPHA
        statuses = comparison.classify_cases()
        lost_ids = _select_ids_by_status(statuses, "lost")
        flaky_ids = comparison.find_flaky_ids(statuses)
        possibly_lost_count = sum(status != "flaky" for status in statuses.values())
        losable_count = sum(map(is_expected_to_pass, comparison.baseline_pass_rates.values()))
        verdict = decide_verdict(
            surely_met=possibly_lost_count <= self.tolerance and passes_sign_test,
            surely_missed=len(lost_ids) > self.tolerance or sign_test.best_case_p_value < ALPHA,
            could_fail=losable_count > self.tolerance or sign_test.min_attainable_p_value < ALPHA,
        )
        # A change of a flaky case is noise, unless the sign test shows that such changes add up.
        noise_ids = set(flaky_ids) if passes_sign_test else set()
        score_diff = comparison.diff_scores()
        lower_ids = dict.fromkeys([*lost_ids, *score_diff.worse])
        worse_ids = tuple(case_id for case_id in lower_ids if case_id not in noise_ids)
        better_ids = tuple(case_id for case_id in score_diff.better if case_id not in noise_ids)
        details = [describe_sign_test(comparison, sign_test, len(worse_ids), len(better_ids))]
        if self.tolerance:
            details.append(f"{len(lost_ids)} lost of {self.tolerance} allowed")
        elif lost_ids:
            details.append(f"{len(lost_ids)} lost")
        if flaky_ids:
            details.append(f"{len(flaky_ids)} flaky")
        if verdict == "inconclusive":
            details += describe_undecided_cases(comparison, statuses)
        return replace(
            self.build_result(verdict, "; ".join(details)),
            worse_ids=worse_ids,
            better_ids=better_ids,
            lost_ids=tuple(lost_ids),
            flaky_ids=tuple(flaky_ids),
            has_regressed=verdict == "fail",
        )


def _select_no_cases() -> Sequence[str]:
    """Return no case ids. This is the `CaseSelector` of a gate that needs no resampling."""
    return ()


def _select_ids_by_status(
    statuses: Mapping[str, CaseStatus], expected_status: CaseStatus
) -> list[str]:
    """Return the case ids in `statuses` that have `expected_status`."""
    return [case_id for case_id, status in statuses.items() if status == expected_status]


def _compute_storable_mean(scores: Sequence[float]) -> float:
    """Return the mean of `scores`, finite and rounded as a baseline file stores it."""
    finite_scores = (max(-UNBOUNDED_SCORE, min(score, UNBOUNDED_SCORE)) for score in scores)
    return round(sum(finite_scores) / len(scores), SCORE_DECIMALS)
