"""The state of one running benchmark. A quick run takes several rounds of shuffled cases."""

from copy import replace
from functools import partial
from random import Random

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.scoring import score_replies
from ubench_tasks.gates.early_stopping import (
    compute_round_size,
    evaluate_gates_early,
    forecast_required_fraction,
)
from ubench_tasks.gates.judge_correction import apply_judge_correction
from ubench_tasks.judges.client import JudgeClient
from ubench_tasks.records import Attempt, Case, GateResult, Reply, Result, combine_verdicts
from ubench_tasks.runner.aggregation import build_result
from ubench_tasks.runner.evidence import find_missing_evidence
from ubench_tasks.runner.resampling import Resampler
from ubench_tasks.runner.selection import SelectedBenchmark
from ubench_tasks.targets import Target
from ubench_tasks.targets.generation_client import GenerationClient
from ubench_tasks.targets.pool import TargetPool


class BenchmarkExecution:
    """The remaining cases of the `selected` benchmark, and the attempts at the others.

    With a `shuffle_seed`, the run is quick: the cases are shuffled, and it may stop early.
    """

    def __init__(
        self,
        selected: SelectedBenchmark,
        target: Target,
        pool: TargetPool,
        client: GenerationClient,
        shuffle_seed: int | None,
    ) -> None:
        """Prepare to run `selected` on `target` through `client`, with judges from `pool`.

        This already calls the judges, to test them on examples with known answers. It also sets up
        the rerunning of cases for baseline gates. A `shuffle_seed` other than None shuffles the
        cases and allows early stopping.
        """
        self.benchmark = selected.benchmark
        self.target = target
        project_root = discovery.get_project_root(self.benchmark)
        self.judges = JudgeClient(pool, project_root, client)
        # The judges take their sanity checks first, while their budget lasts.
        self._juries = self.judges.evaluate_juries(self.benchmark.checks)
        self.get_user_simulator = partial(pool.get_user_simulator, project_root)
        self.resampler = Resampler(
            self.benchmark, selected.cases, target, self.judges, client, self.get_user_simulator
        )
        if self.resampler.baseline_gates:
            self.benchmark = replace(self.benchmark, gates=self.resampler.gates)
        self.attempts: list[Attempt] = []
        self._selected = selected
        self._remaining_cases = list(selected.cases)
        self._early_gate_results: list[GateResult] = []
        """The results of the gates, once they are decided without the remaining cases."""
        self._forecast_case_count = 0
        """The number of cases that the gates are expected to need."""
        self._may_stop_early = shuffle_seed is not None and self._allows_early_stopping()
        if shuffle_seed is not None:
            Random(shuffle_seed).shuffle(self._remaining_cases)

    def _allows_early_stopping(self) -> bool:
        """Return whether this benchmark may stop before its last case, once its verdict is known.

        The run's selection of cases must allow it, and the benchmark must have gates, none of which
        corrects its pass rate for a judge's measured error rates.
        """
        if not (self._selected.allows_early_stopping and self.benchmark.gates):
            return False
        # Early stopping uses the judge's raw verdicts, which a calibrated gate corrects.
        calibrations = {check_name: jury.calibration for check_name, jury in self._juries.items()}
        return all(
            apply_judge_correction(gate, calibrations.get(gate.check.name)) is gate
            for gate in self.benchmark.gates
        )

    @property
    def is_finished(self) -> bool:
        """Whether all cases have run, or the gates were decided early."""
        return not self._remaining_cases or bool(self._early_gate_results)

    def take_next_round(self) -> list[Case]:
        """Remove and return the next batch of the remaining cases.

        That is all of them, unless the run may stop early. Then its size follows from the completed
        cases and the forecast of how many the gates need.
        """
        case_count = len(self._remaining_cases)
        if self._may_stop_early:
            completed_count = len(self._selected.cases) - case_count
            case_count = compute_round_size(completed_count, self._forecast_case_count)
        round_cases = self._remaining_cases[:case_count]
        del self._remaining_cases[:case_count]
        return round_cases

    def evaluate_round(self) -> None:
        """After a batch of cases, rerun possible regressions and test for early stopping.

        Cases that passed in a baseline and now fail are rerun to detect flakiness. If cases remain
        and the gates' verdict is already decided, the execution is marked finished. It also updates
        the estimate of how many cases the gates need, which sizes the next batch.
        """
        self.resampler.resolve_failures(self.attempts)
        if not self._remaining_cases:
            return
        gates = self.benchmark.gates
        cases = [case for case, _ in self.benchmark.build_requests(self._remaining_cases)]
        placeholder_attempts = score_replies(
            self.benchmark, cases, [Reply(error="not run")] * len(cases)
        )
        gate_results = evaluate_gates_early(gates, self.attempts, placeholder_attempts)
        verdict = combine_verdicts(gate_result.verdict for gate_result in gate_results)
        if verdict == "fail" or (verdict != "inconclusive" and self._has_evidence()):
            self._early_gate_results = gate_results
        forecast_fraction = forecast_required_fraction(gates, self.attempts, placeholder_attempts)
        self._forecast_case_count = round(forecast_fraction * len(self._selected.cases))

    def _has_evidence(self) -> bool:
        """Return whether the replies so far have all the data that the gated checks need.

        That data is tool calls, a finish reason, label probabilities or a system prompt.
        """
        missing_evidence = find_missing_evidence(self.benchmark, self.attempts)
        return not any(gate.check.name in missing_evidence for gate in self.benchmark.gates)

    def build_result(self) -> Result:
        """Apply the gates to the attempts so far, and return the benchmark's result."""
        return build_result(
            self.benchmark,
            self.attempts,
            self.target.name,
            self._juries,
            is_partial=self._selected.is_partial or bool(self._remaining_cases),
            missed_labels=self._selected.missed_labels,
            early_gate_results=self._early_gate_results,
        )
