"""Searches for the training cases that work best as few-shot examples."""

from collections import Counter
from collections.abc import Sequence
from copy import replace
from itertools import cycle
from math import ceil
from random import Random
from typing import Literal

from ubench_tasks.checks.labels import get_expected_labels
from ubench_tasks.formatting import format_count
from ubench_tasks.records import Case
from ubench_tasks.tuning.prompts.evaluator import PromptEvaluator

type _Move = Literal["shuffle", "swap", "add", "resample"]

_MOVE_SCHEDULE: tuple[_Move, ...] = ("shuffle", "swap", "add", "swap", "resample")
_MAX_MOVES_WITHOUT_PROGRESS = 10
_PROBE_CASE_COUNT = 12
_MAX_ADDED_FAILURES = 2
_MAX_POOL_SIZE = 1000
_MAX_STRATIFIED_CASES = 256


def search_examples(
    evaluator: PromptEvaluator, example_pool: Sequence[Case], max_examples: int, rng: Random
) -> None:
    """Search `example_pool` for up to `max_examples` few-shot examples, scored by `evaluator`.

    It first adds examples, and then reorders, swaps, adds or resamples them with `rng` until ten
    changes in a row bring no gain or the score is perfect. `evaluator` must have scored a prompt
    already; the result is its best candidate. Raise `BudgetExhaustedError` if its calls or time run
    out.

    A large model usually gains from more examples. A small one often loses, and is sensitive to
    their order.
    """
    initial_prompt = evaluator.best_candidate.prompt

    def try_examples(description: str, examples: Sequence[Case]) -> bool:
        """Score the prompt with the few-shot `examples`, and return whether it is the new best.

        The evaluator records it as a candidate under the label `description`.
        """
        previous_best = evaluator.best_candidate
        evaluator.evaluate_candidate(description, replace(initial_prompt, examples=tuple(examples)))
        return evaluator.best_candidate is not previous_best

    free_slot_count = max(max_examples - len(initial_prompt.examples), 0)
    extra_examples = _sample_stratified(example_pool, rng)[:free_slot_count]
    for extra_count in sorted({ceil(len(extra_examples) / 2), len(extra_examples)}):
        examples = [*initial_prompt.examples, *extra_examples[:extra_count]]
        if not try_examples(format_count(extra_count, "more example"), examples):
            break
    moves_without_progress = 0
    for move in cycle(_MOVE_SCHEDULE):
        is_stalled = moves_without_progress == _MAX_MOVES_WITHOUT_PROGRESS
        if is_stalled or evaluator.best_candidate.score == 1:
            break
        description, examples = _apply_move(move, evaluator, example_pool, max_examples, rng)
        if try_examples(description, examples):
            moves_without_progress = 0
        else:
            moves_without_progress += 1


def _apply_move(
    move: _Move,
    evaluator: PromptEvaluator,
    example_pool: Sequence[Case],
    max_examples: int,
    rng: Random,
) -> tuple[str, list[Case]]:
    """Return a description of `move`, and the best prompt's few-shot examples as changed by it.

    "shuffle" reorders them, and "resample" draws as many anew from `example_pool`. "swap" replaces
    one with a case that the prompt fails, or else acts like "add", which appends up to two such
    cases within `max_examples`.
    """
    examples = list(evaluator.best_candidate.prompt.examples)
    if move == "shuffle":
        return "another order", rng.sample(examples, len(examples))
    if move == "resample":
        return "other examples", _sample_stratified(example_pool, rng)[: len(examples)]
    unused_cases = [case for case in example_pool if case not in examples]
    failing_cases = _sample_failing_cases(evaluator, unused_cases, rng)
    if move == "swap" and examples and failing_cases:
        examples[rng.randrange(len(examples))] = failing_cases[0]
        return "a failing case in place of one", examples
    free_slot_count = max(max_examples - len(examples), 0)
    return "failing cases added", [*examples, *failing_cases[:free_slot_count]]


def _sample_failing_cases(
    evaluator: PromptEvaluator, cases: Sequence[Case], rng: Random
) -> list[Case]:
    """Return up to two random `cases` that the best prompt of `evaluator` fails.

    To save calls, only the first 12 are tried.
    """
    probe_cases = cases[:_PROBE_CASE_COUNT]
    trials = evaluator.run_trials(evaluator.best_candidate.prompt, probe_cases)
    failing_cases = [
        case for case, trial in zip(probe_cases, trials, strict=True) if trial.score < 1
    ]
    return rng.sample(failing_cases, min(len(failing_cases), _MAX_ADDED_FAILURES))


def _sample_stratified(example_pool: Sequence[Case], rng: Random) -> list[Case]:
    """Return up to 256 cases of `example_pool`, so ordered that every prefix is stratified.

    The strata are the labels. Within one, the case whose tags have been used least comes first, and
    `rng` breaks ties.
    """
    remaining_cases = rng.sample(example_pool, min(len(example_pool), _MAX_POOL_SIZE))
    label_totals = Counter(map(_get_first_label, remaining_cases))
    label_counts = Counter[str]()
    tag_counts = Counter[str]()
    selected_cases: list[Case] = []
    while remaining_cases and len(selected_cases) < _MAX_STRATIFIED_CASES:
        next_label = min(
            label_totals, key=lambda label: (label_counts[label] + 0.5) / label_totals[label]
        )
        label_cases = [case for case in remaining_cases if _get_first_label(case) == next_label]
        next_case = min(label_cases, key=lambda case: sum(tag_counts[tag] for tag in case.tags))
        selected_cases.append(next_case)
        remaining_cases.remove(next_case)
        label_counts[next_label] += 1
        tag_counts.update(next_case.tags)
    return selected_cases


def _get_first_label(case: Case) -> str:
    """Return the first expected label of `case`, or "" if it has none."""
    return next(iter(get_expected_labels(case)), "")
