"""Makes `unitxt.evaluate` reject too few or too many predictions for a benchmark's rows.

Unitxt pairs predictions and rows with `zip` before any metric runs, so a metric cannot tell.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import wraps

from unitxt.metric_utils import FromPredictionsAndOriginalData

from ubench_tasks.errors import UbenchError
from ubench_tasks.formatting import format_count

_TASK_FIELDS = {"case", "reply", "message"}


def require_one_prediction_per_row() -> None:
    """Patch `unitxt.evaluate` to raise `UbenchError` unless each row has one prediction.

    The datasets of cards that are not ubench's are not affected.
    """
    original_process = FromPredictionsAndOriginalData.process

    @wraps(original_process)
    def verify_and_process(
        self: object,
        predictions: Iterable[object] | None = None,
        references: Iterable[object] | None = None,
        *args: object,
        **kwargs: object,
    ) -> object:
        """Call Unitxt's original `process` with these arguments, and return its result.

        First raise `UbenchError` if `references` are rows of a ubench benchmark and differ in
        number from `predictions`.
        """
        if predictions is not None and references is not None:
            predictions = _make_reiterable(predictions)
            references = _make_reiterable(references)
            _verify_counts(predictions, references)
        return original_process(self, predictions, references, *args, **kwargs)

    FromPredictionsAndOriginalData.process = verify_and_process


def _make_reiterable(items: Iterable[object]) -> Iterable[object]:
    """Return `items`; as a list if they can be iterated only once."""
    return list(items) if isinstance(items, Iterator) else items


def _verify_counts(predictions: Iterable[object], rows: Iterable[object]) -> None:
    """Raise `UbenchError` if `rows` of a benchmark and `predictions` differ in length."""
    if isinstance(rows, Sized) and isinstance(predictions, Sized) and len(rows) == len(predictions):
        return
    if not any(map(_is_benchmark_row, rows)):
        return
    prediction_count = sum(1 for _ in predictions)
    row_count = sum(1 for _ in rows)
    if prediction_count != row_count:
        raise UbenchError(
            f"unitxt.evaluate needs one prediction per row, got {prediction_count:,} for "
            f"{format_count(row_count, 'row')}; to score a subset, pass the same subset of the "
            "dataset"
        )


def _is_benchmark_row(row: object) -> bool:
    """Return whether the "task_data" of the Unitxt `row` has the fields of a ubench benchmark.

    Those are "case", "reply" and "message". The task data may be a mapping or JSON text.
    """
    task_data = row.get("task_data") if isinstance(row, Mapping) else None
    if isinstance(task_data, str):
        task_data = json.loads(task_data)
    return isinstance(task_data, Mapping) and task_data.keys() >= _TASK_FIELDS
