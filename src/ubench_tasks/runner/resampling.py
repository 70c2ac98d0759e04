"""Generates further replies, bypassing the cache and the journal, for baseline gates."""

from collections import Counter
from collections.abc import Callable, Sequence
from copy import replace

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.scoring import score_replies
from ubench_tasks.checks import Check
from ubench_tasks.errors import UbenchError
from ubench_tasks.gates import Gate
from ubench_tasks.gates.baseline import BaselineGate, CaseSelector
from ubench_tasks.gates.baseline_comparison import Resamples
from ubench_tasks.judges.client import JudgeClient
from ubench_tasks.records import Attempt, Case, Result, Score
from ubench_tasks.records.score_diff import group_scores_by_case
from ubench_tasks.runner.conversations import generate_case_replies
from ubench_tasks.runner.plan import build_requests
from ubench_tasks.targets import Target
from ubench_tasks.targets.generation_client import GenerationClient

MAX_RETRIES_PER_CASE = 3
"""While a baseline is written, a case that ends in an error this often stops the update."""
_SKIPPED_SCORE = Score(None, "the check skipped the new reply")


def apply_recorded_statuses(benchmark: Benchmark, result: Result) -> Benchmark:
    """Return `benchmark` with baseline gates that reuse the case statuses stored in `result`.

    A case is lost if it passed in the baseline and now keeps failing, and flaky if it passes only
    sometimes. Rescoring cannot resample to find that out again.
    """
    gates = (
        gate.apply_recorded_statuses(result) if isinstance(gate, BaselineGate) else gate
        for gate in benchmark.gates
    )
    return replace(benchmark, gates=tuple(gates))


class Resampler:
    """Collects further trials of `cases`, to distinguish lost cases from flaky ones.

    Its `gates` are those of `benchmark`, with the baseline gates connected to the trials.
    """

    def __init__(
        self,
        benchmark: Benchmark,
        cases: Sequence[Case],
        target: Target,
        judges: JudgeClient,
        client: GenerationClient,
        get_user_simulator: Callable[[], Target],
    ) -> None:
        """Prepare to rerun `cases` of `benchmark` on `target` through `client`, scored by `judges`.

        `get_user_simulator` returns the model that simulates the user, and is called only if a case
        has one. `gates` becomes the benchmark's gates, with each baseline gate copied and given an
        empty store for the scores of reruns; `baseline_gates` lists those copies.
        """
        self._benchmark = benchmark
        self._cases = cases
        self._target = target
        self._judges = judges
        self._client = client
        self._get_user_simulator = get_user_simulator
        self._round_count = 0
        self._resamples = {
            gate.check.name: Resamples(self._is_score_deterministic(gate.check))
            for gate in benchmark.gates
            if isinstance(gate, BaselineGate)
        }
        self.gates: tuple[Gate, ...] = tuple(
            replace(gate, resamples=self._resamples[gate.check.name])
            if isinstance(gate, BaselineGate)
            else gate
            for gate in benchmark.gates
        )
        self.baseline_gates = [gate for gate in self.gates if isinstance(gate, BaselineGate)]

    def _is_score_deterministic(self, check: Check) -> bool:
        """Return whether rerunning the cases must give the same scores from `check`.

        That is so if it does not measure time, and the target, its judges and any simulated user
        are deterministic.
        """
        involved_targets = [self._target, *self._judges.list_targets([check])]
        if any(case.max_simulated_turns for case in self._cases):
            involved_targets.append(self._get_user_simulator())
        return not check.timed and all(
            target.capabilities.is_deterministic for target in involved_targets
        )

    def resolve_failures(self, attempts: Sequence[Attempt]) -> None:
        """Rerun the cases that passed in a baseline but fail in `attempts`, to classify them.

        A case is lost if it keeps failing, and otherwise flaky. The new scores are stored for the
        baseline gates. Deterministic scores are not resampled.
        """
        selectors = [
            (gate, gate.build_case_selector(gate.build_comparison(attempts, gate.read_baseline())))
            for gate in self.baseline_gates
            if gate.counts_lost_cases and not self._resamples[gate.check.name].is_deterministic
        ]
        self.resample(selectors)

    def resample(
        self, selectors: Sequence[tuple[BaselineGate, CaseSelector]], *, retry_errors: bool = False
    ) -> None:
        """Rerun the cases that `selectors` return, in rounds, until they return none.

        Each selector is paired with the baseline gate that stores the new scores. With
        `retry_errors`, an error or a skipped score is not stored and the case may be retried. After
        `MAX_RETRIES_PER_CASE` of them, an error raises `UbenchError`, and a skipped case is no
        longer run.
        """
        retry_counts = Counter[tuple[str, str]]()
        gates_by_check = {gate.check.name: gate for gate, _ in selectors}
        while True:
            ids_by_check: dict[str, set[str]] = {check_name: set() for check_name in gates_by_check}
            for gate, select_cases in selectors:
                ids_by_check[gate.check.name].update(
                    case_id
                    for case_id in select_cases()
                    if retry_counts[gate.check.name, case_id] < MAX_RETRIES_PER_CASE
                )
            if not any(ids_by_check.values()):
                return
            attempts = self._run_round(ids_by_check)
            for check_name, gate in gates_by_check.items():
                scores_by_case = group_scores_by_case(check_name, attempts)
                for case_id in sorted(ids_by_check[check_name]):
                    case_scores = scores_by_case.get(case_id, [_SKIPPED_SCORE])
                    error_score = next((trial for trial in case_scores if trial.is_error), None)
                    if not (error_score and retry_errors):
                        trials = self._resamples[check_name].scores.setdefault(case_id, [])
                        trials += gate.select_independent_scores(case_scores)
                        continue
                    retry_counts[check_name, case_id] += 1
                    is_last_try = retry_counts[check_name, case_id] == MAX_RETRIES_PER_CASE
                    if is_last_try and error_score is not _SKIPPED_SCORE:
                        reason = f"resampling {case_id} ended in an error: {error_score.reason}"
                        raise UbenchError(f"no baseline was written: {reason}", gate.path)

    def _run_round(self, ids_by_check: dict[str, set[str]]) -> list[Attempt]:
        """Rerun the cases in `ids_by_check`, and score each with only the checks that list its id.

        The original of a perturbed case is run too. The cache is bypassed, except for deterministic
        judges, and a deterministic target without a simulated user. Each call uses new repeat
        indices.
        """
        self._round_count += 1
        benchmark = self._benchmark
        case_ids = set[str]().union(*ids_by_check.values())
        # A variant is scored against the reply to its original.
        variant_ids = case_ids.difference(case.id for case in self._cases)
        case_ids.update(variant_id.rpartition("~")[0] for variant_id in variant_ids)
        original_cases = [case for case in self._cases if case.id in case_ids]
        # Without a simulated user, a deterministic target's replies are reused and judged again.
        has_missions = any(case.max_simulated_turns for case in original_cases)
        reuses_replies = self._target.capabilities.is_deterministic and not has_missions
        first_repeat = self._round_count * benchmark.repeats
        case_requests = [
            (case, replace(request, repeat=0 if reuses_replies else first_repeat + request.repeat))
            for case, request in build_requests(benchmark, original_cases, self._target)
            if case.id in case_ids
        ]
        uncached_client = replace(self._client, cache=False, journal=None, on_reply=None)
        target_client = replace(uncached_client, cache=reuses_replies and self._client.cache)
        max_steps = [benchmark.max_steps] * len(case_requests)
        replies = generate_case_replies(
            target_client, self._target, self._get_user_simulator, case_requests, max_steps
        )
        checks = [check for check in benchmark.checks if ids_by_check.get(check.name)]
        judges = self._judges
        if not all(judge.capabilities.is_deterministic for judge in judges.list_targets(checks)):
            judges = replace(judges, generation_client=uncached_client)
        return score_replies(
            benchmark,
            [case for case, _ in case_requests],
            replies,
            judges,
            should_score=lambda check, context: context.case.id in ids_by_check.get(check.name, ()),
        )
