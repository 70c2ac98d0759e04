"""Balances synthetic cases over the scenarios and styles of a recipe."""

from collections import Counter
from collections.abc import Hashable
from random import Random
from typing import NamedTuple

from ubench_tasks.curation.recipe import Recipe
from ubench_tasks.records import Case

_NEAR_MISS_FRACTION = 1 / 3
_ATTEMPTS_PER_CASE = 10
"""This many attempts count as one case, so that a cell that always fails cannot fill each round."""


class GridCell(NamedTuple):
    """The names of a scenario and a style. They become the first two tags of a synthetic case."""

    scenario: str
    style: str


class ScenarioGrid:
    """Counts cases and attempts for each scenario, style and cell, and picks the emptiest cells."""

    def __init__(self, recipe: Recipe) -> None:
        """Start counting synthetic cases and attempts by scenario and writing style, at zero.

        `recipe` is the generation spec that lists the scenarios (topics) and styles.
        """
        self._recipe = recipe
        self._case_counts: Counter[Hashable] = Counter()
        self._attempt_counts: Counter[Hashable] = Counter()

    def add_case(self, case: Case) -> None:
        """Count the synthetic `case` for its scenario, its style and the pair of both.

        The first two tags of `case` must be the names of its scenario and its style.
        """
        cell_tags = case.tags[:2]
        self._case_counts.update([*cell_tags, cell_tags])

    def choose_cells(self, cell_count: int, rng: Random) -> list[GridCell]:
        """Return `cell_count` scenario and style pairs to generate next, least covered first.

        Each counts as an attempt, which lowers its priority in later calls. `rng` breaks ties.
        """
        target_fractions = self._compute_target_fractions()
        planned_counts: Counter[Hashable] = Counter()

        def sample_occupancy(key: Hashable) -> float:
            """Return how well the scenario, style or pair `key` is covered, with noise.

            It is the number of existing and planned cases, plus 0.1 for each attempt, plus a random
            tie-breaker below 1.
            """
            attempt_weight = self._attempt_counts[key] / _ATTEMPTS_PER_CASE
            return self._case_counts[key] + planned_counts[key] + attempt_weight + rng.random()

        def choose_style(scenario: str) -> str:
            """Return the recipe's writing style with the fewest cases in the topic `scenario`.

            Ties go to the style with the fewest cases overall.
            """
            return min(
                self._recipe.styles,
                key=lambda style: (
                    int(sample_occupancy((scenario, style))),
                    sample_occupancy(style),
                ),
            )

        cells = []
        for _ in range(cell_count):
            scenario = min(
                target_fractions, key=lambda name: sample_occupancy(name) / target_fractions[name]
            )
            cell = GridCell(scenario, choose_style(scenario))
            planned_counts.update([scenario, cell.style, cell])
            self._attempt_counts.update([scenario, cell])
            cells.append(cell)
        return cells

    def _compute_target_fractions(self) -> dict[str, float]:
        """Return the fraction of all synthetic cases that each scenario (topic) should get.

        The keys are scenario names. Hard negatives, scenarios that are worded like another label,
        divide one third equally, and the others two thirds. The fractions are not renormalized if
        one kind is absent.
        """
        scenarios = self._recipe.scenarios
        near_miss_count = sum(scenario.near_miss for scenario in scenarios.values())
        near_miss_fraction = _NEAR_MISS_FRACTION / max(near_miss_count, 1)
        regular_fraction = (1 - _NEAR_MISS_FRACTION) / max(len(scenarios) - near_miss_count, 1)
        return {
            scenario_name: near_miss_fraction if scenario.near_miss else regular_fraction
            for scenario_name, scenario in scenarios.items()
        }
