"""Focuses training on what the model fails: by loss weights, by sampling and with new cases."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import replace
from math import ceil, sqrt
from random import Random
from statistics import fmean

from ubench_tasks.checks.labels import get_expected_labels
from ubench_tasks.curation.recipe import load_recipe
from ubench_tasks.curation.synthesis import CaseSynthesizer
from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.records import Case, Result
from ubench_tasks.targets import Target
from ubench_tasks.targets.generation_client import GenerationClient
from ubench_tasks.tuning.lora.trainer import TrainingCase
from ubench_tasks.tuning.scores import iter_attempt_scores
from ubench_tasks.tuning.splits import Split

type FailureRates = Mapping[str, float]
"""By scenario, the fraction of its validation cases that fail."""

_MAX_EXTRA_WEIGHT = 2
_MIN_SAMPLING_WEIGHT = 0.05
"""The sampling weight of a case whose loss is zero."""


def _get_scenarios(case: Case) -> set[str]:
    """Return the non-empty tags, first expected label and normalized category of `case`."""
    return {*case.tags, *get_expected_labels(case)[:1], normalize_value(case.category)} - {""}


def compute_failure_rates(result: Result) -> dict[str, float]:
    """Return the fraction of failing attempts in `result` for each tag, label and category.

    Those without a failure are omitted. One passing attempt is added to each, so that a single
    failure weighs little.
    """
    failures_by_scenario: defaultdict[str, list[float]] = defaultdict(lambda: [0.0])
    for attempt, attempt_score in iter_attempt_scores(result):
        for scenario in _get_scenarios(attempt.case):
            failures_by_scenario[scenario].append(attempt_score < 1)
    return {
        scenario: round(fmean(failures), 4)
        for scenario, failures in sorted(failures_by_scenario.items())
        if any(failures)
    }


def compute_loss_weights(cases: Sequence[Case], failure_rates: FailureRates) -> list[float]:
    """Return a loss weight for each of `cases`, with a mean of 1.

    A case weighs up to three times as much as another, by the mean of the `failure_rates` of its
    tags, label and category.
    """
    raw_weights = []
    for case in cases:
        scenario_rates = [failure_rates.get(scenario, 0) for scenario in _get_scenarios(case)]
        raw_weights.append(1 + _MAX_EXTRA_WEIGHT * fmean(scenario_rates or [0]))
    mean_weight = fmean(raw_weights)
    return [weight / mean_weight for weight in raw_weights]


def sample_hard_cases(
    training_cases: Sequence[TrainingCase],
    case_losses: Mapping[str, float],
    fraction: float,
    rng: Random,
) -> list[TrainingCase]:
    """Return a `fraction` of `training_cases`, sampled without replacement.

    Cases that are not in `case_losses` come first. The rest are weighted towards a high loss.
    """

    def sample_sort_key(training_case: TrainingCase) -> float:
        """Return an exponential variate whose rate is the sampling weight of `training_case`."""
        if training_case.key not in case_losses:
            return 0
        return rng.expovariate(sqrt(case_losses[training_case.key]) + _MIN_SAMPLING_WEIGHT)

    return sorted(training_cases, key=sample_sort_key)[: ceil(fraction * len(training_cases))]


def synthesize_hard_cases(
    split: Split,
    training_cases: Sequence[Case],
    failure_rates: FailureRates,
    teacher: Target,
    case_count: int,
    seed: int,
) -> list[Case]:
    """Return `case_count` new training cases that the model `teacher` writes, using `seed`.

    They are for the half of the benchmark's scenarios (the kinds of case in its generation spec)
    with the highest `failure_rates`, omitting those without failures if any has some. The teacher
    sees only `training_cases`, and no validation or test case of `split`.
    """
    # Synthesis uses blocked cases only to reject near-duplicates of them.
    held_out_cases = (*split.validation.cases, *split.benchmark.all_cases)
    teacher_benchmark = replace(
        split.benchmark, cases=tuple(training_cases), blocked_cases=held_out_cases, train_file=None
    )
    recipe = load_recipe(teacher_benchmark)
    scenario_rates = {}
    for scenario_name, scenario in recipe.scenarios.items():
        label_rate = failure_rates.get(normalize_value(scenario.label), 0)
        scenario_rates[scenario_name] = failure_rates.get(
            normalize_value(scenario_name), label_rate
        )
    ranked_names = sorted(scenario_rates, key=scenario_rates.__getitem__, reverse=True)
    selected_names = ranked_names[: ceil(len(ranked_names) / 2)]
    if any(scenario_rates.values()):
        selected_names = [name for name in selected_names if scenario_rates[name]]
    selected_scenarios = {name: recipe.scenarios[name] for name in selected_names}
    recipe = recipe.model_copy(update={"scenarios": selected_scenarios})
    synthesis = CaseSynthesizer(
        teacher_benchmark, recipe, teacher, GenerationClient(cache=False), training_cases
    )
    return [case for batch in synthesis.iter_rounds(case_count, seed, 0, None) for case in batch]
