"""Evaluates candidate prompts on training cases, within a budget of calls and time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass, field
from itertools import batched
from math import fsum, inf
from statistics import fmean
from time import perf_counter
from typing import NamedTuple

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.editing import EditablePrompt
from ubench_tasks.errors import UbenchError
from ubench_tasks.formatting import format_count
from ubench_tasks.records import Attempt, Case, Run, as_text, group_attempts_by_case, hash_json
from ubench_tasks.tuning.budget import TIMEOUT_STOP_REASON, TimeBudget
from ubench_tasks.tuning.evaluation import MessageCallback
from ubench_tasks.tuning.prompts.state import CaseTrial, SearchState
from ubench_tasks.tuning.scores import iter_attempt_scores

_BATCH_SIZE = 24
_PRUNING_THRESHOLD = 0.08
"""A prompt is pruned once its mean score is this far below the best one's on the same cases."""


class BudgetExhaustedError(Exception):
    """The search has used up its calls or its time. The message is the stop reason."""


@dataclass
class SearchBudget:
    """The limits of a prompt search: `time_budget` and `max_calls`."""

    time_budget: TimeBudget
    max_calls: int
    seconds_per_reply: float = 0
    stage_fraction: float = 1
    """The fraction of both limits that may be used by the end of the current stage."""
    start_time: float = field(default_factory=perf_counter)

    def verify_available(self, used_calls: int, requested_calls: int) -> None:
        """Raise `BudgetExhaustedError` unless `requested_calls` more model calls fit the limits.

        The prompt search may so far use the fraction `stage_fraction` of `max_calls` and of its
        time limit. `used_calls` have been made, and each new one is estimated to take
        `seconds_per_reply`.
        """
        if used_calls + requested_calls > self.stage_fraction * self.max_calls:
            raise BudgetExhaustedError("the calls are used up")
        search_deadline = self.time_budget.get_search_deadline(self.seconds_per_reply)
        stage_deadline = self.start_time + self.stage_fraction * (search_deadline - self.start_time)
        if perf_counter() + requested_calls * self.seconds_per_reply > stage_deadline:
            raise BudgetExhaustedError(TIMEOUT_STOP_REASON)


class ScoredPrompt(NamedTuple):
    """A candidate `prompt` with its mean `score` on `case_count` validation cases."""

    description: str
    prompt: EditablePrompt
    score: float
    case_count: int


class PromptEvaluator:
    """Scores prompts with `run_benchmark`, caches each trial in `state`, and tracks the best."""

    def __init__(
        self,
        validation: Benchmark,
        run_benchmark: Callable[[Benchmark], Run],
        state: SearchState,
        budget: SearchBudget,
        on_message: MessageCallback,
    ) -> None:
        """Prepare to score prompts on the cases of `validation`, by calling `run_benchmark`.

        `state` stores each case's outcome and the call count, `budget` limits the calls and the
        time, and `on_message` receives each prompt's score.
        """
        self.validation = validation
        self.state = state
        self.budget = budget
        self.candidates: list[ScoredPrompt] = []
        self._run_benchmark = run_benchmark
        self._on_message = on_message
        self._stored_trials = state.trials
        self._error_trials: dict[tuple[str, str], CaseTrial] = {}
        """By prompt hash and case id. They are not stored, so a resumed search retries them."""
        self._min_seconds_per_reply: dict[str, float] = {}

    @property
    def best_candidate(self) -> ScoredPrompt:
        """The earliest top-scoring prompt among those that were scored on all validation cases."""
        case_count = len(self.validation.cases)
        unpruned_candidates = [item for item in self.candidates if item.case_count == case_count]
        return max(unpruned_candidates, key=lambda candidate: candidate.score)

    def spend_calls(self, call_count: int) -> None:
        """Add `call_count` model calls to the number that the prompt search has used.

        Raise `BudgetExhaustedError` instead if they would exceed its call limit or time limit. The
        limits do not apply until the first prompt has been scored.
        """
        if self.candidates:  # the benchmark's own prompt is always evaluated
            self.budget.verify_available(self.state.call_count, call_count)
        self.state.add_calls(call_count)

    def run_trials(self, prompt: EditablePrompt, cases: Sequence[Case]) -> list[CaseTrial]:
        """Return the score, reply and failure reasons of each of `cases` under `prompt`.

        Only cases without a cached outcome are run and charged to the budget, which may raise
        `BudgetExhaustedError`.
        """
        prompt_hash = _hash_prompt(prompt)
        stored_trials = self._stored_trials.setdefault(prompt_hash, {})
        uncached_cases = tuple(
            case
            for case in cases
            if case.id not in stored_trials and (prompt_hash, case.id) not in self._error_trials
        )
        if uncached_cases:
            benchmark = prompt.apply_to(replace(self.validation, cases=uncached_cases))
            request_count = len(benchmark.build_requests(uncached_cases))
            self.spend_calls(request_count)
            start_time = perf_counter()
            self._record_trials(prompt_hash, self._run_benchmark(benchmark))
            seconds_per_reply = (perf_counter() - start_time) / request_count
            self._min_seconds_per_reply[prompt_hash] = min(
                seconds_per_reply, self._min_seconds_per_reply.get(prompt_hash, inf)
            )
        return [
            self._error_trials.get((prompt_hash, case.id)) or CaseTrial(*stored_trials[case.id])
            for case in cases
        ]

    def _record_trials(self, prompt_hash: str, run: Run) -> None:
        """Cache the outcome of each case in `run` under `prompt_hash`, and save the state.

        A case with an error counts as wrong and is cached only in memory. Raise `UbenchError` if
        every reply under the first prompt is an error.
        """
        [result] = run.results
        if result.error_count == result.reply_count and not self.candidates:
            first_attempt = result.attempts[0]
            first_error = first_attempt.reply.error or _format_failure_reasons(first_attempt)
            raise UbenchError(f"every case ends in an error: {first_error}")
        scores_by_id = defaultdict(list)
        for attempt, attempt_score in iter_attempt_scores(result):
            scores_by_id[attempt.case.variant_of or attempt.case.id].append(attempt_score)
        attempts_by_id = group_attempts_by_case(result.attempts, merge_variants=True)
        for case_id, case_attempts in attempts_by_id.items():
            worst_attempt = max(case_attempts, key=lambda attempt: len(attempt.failed_checks))
            worst_reply = worst_attempt.reply
            trial = CaseTrial(
                score=fmean(scores_by_id[case_id] or [1]),
                reply_text="\n".join([worst_reply.text, *map(as_text, worst_reply.tool_calls)]),
                failure_reasons=_format_failure_reasons(worst_attempt),
            )
            if any(attempt.has_error for attempt in case_attempts):
                self._error_trials[prompt_hash, case_id] = trial
            else:
                self._stored_trials[prompt_hash][case_id] = trial
        self.state.save()

    def evaluate_candidate(self, description: str, prompt: EditablePrompt) -> None:
        """Score `prompt` on the validation cases, and append it to `candidates` as `description`.

        Scoring stops early once its mean score is more than 0.08 below the best prompt's. The score
        is logged, and the budget's latency estimate is updated. A prompt that is already among the
        candidates is ignored. Raise `BudgetExhaustedError` if the calls or the time run out.
        """
        if any(prompt == candidate.prompt for candidate in self.candidates):
            return
        case_scores: list[float] = []
        score_lead = 0.0
        for cases in batched(self.validation.cases, _BATCH_SIZE, strict=False):
            batch_scores = [trial.score for trial in self.run_trials(prompt, cases)]
            case_scores += batch_scores
            if self.candidates:
                best_trials = self.run_trials(self.best_candidate.prompt, cases)
                score_lead += fsum(batch_scores) - fsum(trial.score for trial in best_trials)
            if score_lead < -_PRUNING_THRESHOLD * len(case_scores):
                break
        candidate = ScoredPrompt(description, prompt, fmean(case_scores), len(case_scores))
        self.candidates.append(candidate)
        self.budget.seconds_per_reply = self._min_seconds_per_reply.get(
            _hash_prompt(self.best_candidate.prompt), self.budget.seconds_per_reply
        )
        case_count_text = format_count(candidate.case_count, "validation case")
        self._on_message(f"{description}: {candidate.score:.1%} on {case_count_text}")


def _hash_prompt(prompt: EditablePrompt) -> str:
    """Return a hash of the system prompt and examples of `prompt`, to cache its scores under."""
    return hash_json([prompt.system, [case.fingerprint for case in prompt.examples]])


def _format_failure_reasons(attempt: Attempt) -> str:
    """Return "CHECK: REASON" for each check that `attempt` failed, joined by semicolons."""
    return "; ".join(
        f"{check_name}: {attempt.scores[check_name].reason}" for check_name in attempt.failed_checks
    )
