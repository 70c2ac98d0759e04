"""Tests whether a local teacher is confident in a case's label, allowing for its label bias."""

from collections.abc import Sequence
from statistics import median_low

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.checks.labels import get_expected_labels
from ubench_tasks.curation.rating import MAX_RATING, rate_by_label_probability
from ubench_tasks.records import Case, hash_json
from ubench_tasks.targets import Target
from ubench_tasks.targets.generation_client import GenerationClient

_MAX_CONTROL_CASES = 9
_MAX_THRESHOLD = 0.95
"""A new case never needs a higher probability, however confident the teacher is on known cases."""


class LabelConfidenceFilter:
    """Requires a new case to get the median probability of the known cases with its label.

    A teacher that is biased towards a label also assigns it to ambiguous messages, but with lower
    probability.
    """

    def __init__(
        self,
        benchmark: Benchmark,
        teacher: Target,
        client: GenerationClient,
        known_cases: Sequence[Case],
    ) -> None:
        """Set up a filter that accepts a new case only if the model `teacher` is sure of its label.

        No call is made yet. Later, `client` gets label probabilities on the prompt of `benchmark`,
        and `known_cases`, except few-shot examples, set the threshold of each label.
        """
        self._benchmark = benchmark
        self._teacher = teacher
        self._client = client
        # Few-shot examples cannot be controls, because the prompt reveals their labels.
        example_ids = {case.id for case in benchmark.examples}
        control_cases = (case for case in known_cases if case.id not in example_ids)
        self._control_cases = sorted(control_cases, key=lambda case: hash_json(case.id))
        self._thresholds_by_label: dict[str, float] = {}

    def check_confidence(self, cases: Sequence[Case]) -> list[bool]:
        """Return for each of `cases` whether the teacher model is confident in its expected label.

        The label must be the most probable one, and reach the median probability of the known cases
        that have it, capped at 0.95. All pass if the teacher or the benchmark has no label
        probabilities.
        """
        ratings = rate_by_label_probability(self._benchmark, cases, self._teacher, self._client)
        if not ratings:
            return [True] * len(cases)
        return [
            rating.value == MAX_RATING
            and rating.label_probability >= self._get_threshold(self._get_label(case))
            for case, rating in zip(cases, ratings, strict=True)
        ]

    def _get_label(self, case: Case) -> str:
        """Return the first expected label of `case`, or "" if it has none."""
        label_check = self._benchmark.label_check
        projected_case = label_check.project_case(case) if label_check else case
        return next(iter(get_expected_labels(projected_case)), "")

    def _get_threshold(self, label: str) -> float:
        """Return the probability that a new case with `label` must reach, and cache it.

        It is the teacher's median on up to 9 known cases with `label`, capped at 0.95, or 0 if
        there are none.
        """
        if label not in self._thresholds_by_label:
            label_cases = [case for case in self._control_cases if self._get_label(case) == label]
            ratings = rate_by_label_probability(
                self._benchmark, label_cases[:_MAX_CONTROL_CASES], self._teacher, self._client
            )
            probabilities = [rating.label_probability for rating in ratings or ()]
            median_probability = median_low(probabilities) if probabilities else 0
            self._thresholds_by_label[label] = min(median_probability, _MAX_THRESHOLD)
        return self._thresholds_by_label[label]
