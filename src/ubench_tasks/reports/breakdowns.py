"""Tables that break a result down by label, field, tag and quantile."""

from collections.abc import Iterator, Mapping, Sequence
from math import ceil, inf

from ubench_tasks.records import Metric, Result
from ubench_tasks.reports.document import (
    Cell,
    Span,
    Table,
    format_interval,
    format_value,
    truncate_text,
)
from ubench_tasks.reports.urls import build_url

_MAX_MATRIX_LABELS = 8
_WEAKEST_ROW_COUNT = 5
_HISTOGRAM_BARS = " ▁▂▃▄▅▆▇█"


def iter_distribution_tables(result: Result) -> Iterator[Table]:
    """Yield one table with the quantiles and a histogram of each check's values in `result`.

    Only checks with a recorded distribution get a row; yield nothing if there is none.
    """
    rows = []
    for check_name, distribution in result.distributions.items():
        check = result.checks[check_name]
        quantile_texts = (
            format_value(check.bounded, value) if check.numeric else f"{value:.3g}"
            for value in distribution.quantiles.values()
        )
        rows.append([check_name, *quantile_texts, _format_histogram(distribution.histogram)])
    if rows:
        yield Table(["distribution", *distribution.quantiles, "min to max"], rows)


def _format_histogram(bin_counts: Sequence[int]) -> str:
    """Return `bin_counts` as block characters. Heights round up, so only an empty bin is blank."""
    max_height = len(_HISTOGRAM_BARS) - 1
    max_count = max(bin_counts, default=0)
    return "".join(_HISTOGRAM_BARS[ceil(count * max_height / max_count)] for count in bin_counts)


def build_confusion_table(run_id: str, result: Result, max_rows: int = _MAX_MATRIX_LABELS) -> Table:
    """Return the confusion matrix of `result`, in which each count links to its cases.

    With too many labels for a matrix, list the `max_rows` most frequent misclassifications.
    """
    matrix = result.confusion
    unexpected_labels = {label for row in matrix.values() for label in row} - set(matrix)
    column_labels = [*matrix, *sorted(unexpected_labels)]

    def build_count_cell(expected_label: str, predicted_label: str) -> Span:
        """Return a cell with the number of cases with `expected_label` that got `predicted_label`.

        It is bold on the diagonal, a warning for a misclassification, and else dim. A non-zero
        count links to those cases if the result stores their indices.
        """
        case_count = matrix[expected_label].get(predicted_label, 0)
        style = "warn" if case_count else "dim"
        if expected_label == predicted_label:
            style = "bold"
        link = ""
        if case_count and result.confusion_indices:
            query = {"expected": expected_label, "replied": predicted_label}
            link = build_url("run", run_id, result.name, "cases", **query)
        return Span(f"{case_count:,}", style, link)

    if len(column_labels) > _MAX_MATRIX_LABELS:
        error_counts = {
            (expected, predicted): count
            for expected, row in matrix.items()
            for predicted, count in row.items()
            if expected != predicted
        }
        label_pairs = sorted(error_counts, key=lambda pair: -error_counts[pair])[:max_rows]
        error_rows = [(*pair, build_count_cell(*pair)) for pair in label_pairs]
        return Table(["expected", "predicted", "cases"], error_rows)
    rows: list[list[Cell]] = [
        [truncate_text(expected), *(build_count_cell(expected, label) for label in column_labels)]
        for expected in matrix
    ]
    return Table(["expected / predicted", *map(truncate_text, column_labels)], rows)


def build_label_table(
    metrics_by_label: Mapping[str, Mapping[str, Metric]], *, show_all: bool
) -> Table:
    """Return a table of each label's precision and recall, each with its 95% confidence interval.

    If `metrics_by_label` has more than eight labels, only the five with the lowest precision or
    recall are listed, unless `show_all`.
    """

    def get_lowest_metric(label: str) -> float:
        """Return the lower of the precision and the recall of `label`."""
        return min(metric.value or 0 for metric in metrics_by_label[label].values())

    labels = list(metrics_by_label)
    first_header = "label"
    if not show_all and len(labels) > _MAX_MATRIX_LABELS:
        labels = sorted(labels, key=get_lowest_metric)[:_WEAKEST_ROW_COUNT]
        first_header = f"weakest labels ({len(labels)} of {len(metrics_by_label)})"
    rows = [
        [
            truncate_text(label),
            *_format_rate_cells(metrics_by_label[label]["precision"]),
            *_format_rate_cells(metrics_by_label[label]["recall"]),
        ]
        for label in labels
    ]
    return Table([first_header, "precision", "95% interval", "recall", "95% interval"], rows)


def build_field_table(result: Result) -> Table:
    """Return a table of the accuracy on each key of the JSON answers that `result` expects."""
    rows: list[list[Cell]] = [
        [truncate_text(field_name), *_format_rate_cells(metric), metric.case_count]
        for field_name, metric in result.metrics_by_field.items()
    ]
    return Table(["field", "accuracy", "95% interval", "cases"], rows)


def build_tag_table(run_id: str, result: Result, *, show_all: bool) -> Table:
    """Return a table of the metrics of `result` for each case tag, the worst first.

    The first check decides the order, and only five tags are listed unless `show_all`. Each tag
    links to its cases in the run `run_id`.
    """
    first_check_name = next(iter(result.checks))
    direction = 1 if result.checks[first_check_name].higher_is_better else -1

    def get_sort_key(tag: str) -> tuple[float, int]:
        """Return a key that sorts `tag` by its first check's metric, worst first and None last.

        Of tags with equal metrics, the one with more cases comes first.
        """
        value = result.tags[tag][first_check_name].value
        return (inf if value is None else direction * value), -result.case_counts_by_tag[tag]

    tags = sorted(result.tags, key=get_sort_key)
    if not show_all:
        tags = tags[:_WEAKEST_ROW_COUNT]
    rows: list[list[Cell]] = []
    for tag in tags:
        tag_link = Span(tag, link=build_url("run", run_id, result.name, "cases", tag=tag))
        metric_texts = (
            format_value(check.bounded, result.tags[tag][check_name].value)
            for check_name, check in result.checks.items()
        )
        rows.append([tag_link, result.case_counts_by_tag[tag], *metric_texts])
    tag_count = len(result.case_counts_by_tag)
    first_header = "tag" if len(tags) == tag_count else f"weakest tags ({len(tags)} of {tag_count})"
    return Table([first_header, "cases", *result.checks], rows)


def _format_rate_cells(metric: Metric) -> list[Cell]:
    """Return one cell for the rate in `metric` and one for its interval."""
    return [format_value(True, metric.value), format_interval(True, metric.low, metric.high)]
