"""Quantiles and histograms of a numeric check's scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Annotated

from ubench_tasks.json_keys import JsonKey

_BIN_COUNT = 10
_QUANTILE_LEVELS = {
    "min": 0,
    "p5": 0.05,
    "p25": 0.25,
    "median": 0.5,
    "p75": 0.75,
    "p95": 0.95,
    "max": 1,
}


@dataclass(frozen=True)
class Distribution:
    """Named `quantiles`, and a `histogram` with equal bins from the minimum to the maximum."""

    quantiles: Annotated[dict[str, float], JsonKey("quantiles")]
    histogram: Annotated[list[int], JsonKey("histogram")]


def compute_quantile(values: Sequence[float], level: float) -> float:
    """Return the smallest of `values` that at least the fraction `level` of them do not exceed."""
    # Rounding keeps floating-point error in the product from raising the rank by one.
    rank = max(ceil(round(level * len(values), 9)), 1)
    return sorted(values)[rank - 1]


def compute_distribution(values: Sequence[float]) -> Distribution:
    """Return the quantiles and the histogram of `values`, which must not be empty."""
    sorted_values = sorted(values)
    min_value = sorted_values[0]
    value_range = (sorted_values[-1] - min_value) or 1
    histogram = [0] * _BIN_COUNT
    for value in sorted_values:
        bin_index = int((value - min_value) / value_range * _BIN_COUNT)
        histogram[min(bin_index, _BIN_COUNT - 1)] += 1
    quantiles = {
        quantile_name: compute_quantile(sorted_values, level)
        for quantile_name, level in _QUANTILE_LEVELS.items()
    }
    return Distribution(quantiles, histogram)
