"""The format of a baseline file. Field names are its JSON keys, and must not change."""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import MAX_DATA_BYTES, read_json
from ubench_tasks.files.validation import StrictModel

SCORE_DECIMALS = 6
"""The precision of stored scores and pass rates."""
UNBOUNDED_SCORE = 1e300
"""Stands for infinity, which JSON cannot represent."""


class CheckBaseline(StrictModel):
    """The baseline of one check. `scores` and `pass_rates` are by case id."""

    definition: dict[str, object]
    scores: dict[str, float]
    """The mean score in one run of the benchmark. The sign test pairs it with one later run."""
    trials: int = Field(default=1, ge=1)
    """How often each case was scored to find the flaky ones."""
    pass_rates: dict[str, Annotated[float, Field(ge=0, le=1)]] = {}
    """The fraction of trials that passed, where `scores` does not imply it."""

    def get_pass_rate(self, case_id: str, *, higher_is_better: bool) -> float:
        """Return the stored pass rate of `case_id`, or else the one that its score implies."""
        score = self.scores[case_id]
        return self.pass_rates.get(case_id, score if higher_is_better else 1 - score)


class Baseline(StrictModel):
    """The content of a baseline file."""

    format: Literal[1]
    benchmark: str
    model: str
    cases: dict[str, str]
    """The fingerprint of each case, by id."""
    checks: dict[str, CheckBaseline]

    def to_json(self) -> str:
        """Return the text of the baseline file."""
        return json.dumps(self.model_dump(exclude_defaults=True), indent=1) + "\n"


def read_baseline(baseline_path: Path, benchmark_name: str) -> Baseline | None:
    """Return the baseline at `baseline_path`, or None if the file does not exist.

    Raises:
        UbenchError: If the file is invalid, or belongs to another benchmark than `benchmark_name`.
    """
    if not baseline_path.exists():
        return None
    try:
        baseline_json = read_json(baseline_path, MAX_DATA_BYTES)
        baseline = Baseline.parse_data(
            baseline_json, lambda _: f"{baseline_path}: invalid baseline"
        )
    except UbenchError as error:
        advice = "repair the file, or delete it and run with --update-baseline"
        raise UbenchError(f"{error}; {advice}") from None
    if baseline.benchmark != benchmark_name:
        message = f"this is the baseline of {baseline.benchmark}, not of {benchmark_name}"
        raise UbenchError(message, baseline_path)
    return baseline
