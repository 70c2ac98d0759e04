"""Computes metrics over attempts: each check's mean with its interval, and the breakdowns."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from copy import replace
from math import fsum
from operator import itemgetter
from typing import NamedTuple

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.checks import Check, Context
from ubench_tasks.checks.classifier_metrics import LOW_MARGIN_THRESHOLD, MarginCheck
from ubench_tasks.checks.hooks import AggregateMetricMixin, list_constant_answers
from ubench_tasks.checks.label_reading import read_predicted_label
from ubench_tasks.checks.labels import (
    ExactMatchCheck,
    FieldMatchCheck,
    LabelCheck,
    find_field_mismatches,
    get_expected_fields,
    get_expected_labels,
)
from ubench_tasks.records import Attempt, Metric
from ubench_tasks.stats.distributions import Distribution, compute_distribution
from ubench_tasks.stats.intervals import compute_mean_interval, compute_rate_interval

UNREADABLE_LABEL = "(unreadable)"
UNKNOWN_LABEL = "(another)"


class LabelPrediction(NamedTuple):
    """The expected and the predicted label of one attempt."""

    expected: str
    predicted: str | None
    """None if the reply is an error."""
    cluster_id: str
    attempt_index: int


def compute_metric(check: Check, attempts: Sequence[Attempt]) -> Metric:
    """Return the metric of `check` over `attempts`: the mean, unless the check defines its own.

    The mean has a 95% confidence interval, and the counts of scores and errors. Attempts that
    `check` did not score are ignored; without values, the mean is None.
    """
    if isinstance(check, AggregateMetricMixin):
        return check.compute_metric(attempts)
    check_name = check.name
    get_counted_value = check.scale.get_effective_value
    values = []
    cluster_ids = []
    scored_count = 0
    error_count = 0
    for attempt in attempts:
        check_score = attempt.scores.get(check_name)
        if check_score is None:
            continue
        scored_count += 1
        error_count += check_score.is_error
        value = get_counted_value(check_score)
        if value is not None:
            values.append(value)
            cluster_ids.append(attempt.case.cluster)
    metric = _compute_mean_metric(values, cluster_ids, error_count, is_rate=check.bounded)
    return replace(metric, case_count=scored_count)


def _compute_mean_metric(
    values: Sequence[float], cluster_ids: Sequence[str], error_count: int, *, is_rate: bool = True
) -> Metric:
    """Return the mean of `values`, with a confidence interval clustered by `cluster_ids`.

    The interval is Wilson's if `is_rate`, and otherwise Student's. `error_count` is only stored.
    Without `values`, the mean and the bounds are None.
    """
    if not values:
        return Metric(None, None, None, 0, error_count)
    compute_interval = compute_rate_interval if is_rate else compute_mean_interval
    lower_bound, upper_bound = compute_interval(values, cluster_ids) or (None, None)
    return Metric(fsum(values) / len(values), lower_bound, upper_bound, len(values), error_count)


def compute_case_means(benchmark: Benchmark, case_attempts: Sequence[Attempt]) -> dict[str, float]:
    """Return, by check name, the mean score over `case_attempts`, the repeats of one case.

    A check of `benchmark` without a value is omitted.
    """
    means_by_check = {}
    for check in benchmark.checks:
        counted_values = (
            check.scale.get_effective_value(attempt.scores[check.name])
            for attempt in case_attempts
            if check.name in attempt.scores
        )
        values = [value for value in counted_values if value is not None]
        if values:
            means_by_check[check.name] = fsum(values) / len(values)
    return means_by_check


def group_attempts_by_tag(attempts: Sequence[Attempt]) -> dict[str, list[Attempt]]:
    """Group `attempts` by each tag of their cases, in the order of the tags' names."""
    attempts_by_tag = defaultdict(list)
    for attempt in attempts:
        for tag in set(attempt.case.tags):
            attempts_by_tag[tag].append(attempt)
    return {tag: attempts_by_tag[tag] for tag in sorted(attempts_by_tag)}


def compute_distributions(
    checks: Sequence[Check], attempts: Sequence[Attempt]
) -> dict[str, Distribution]:
    """Return, by check name, the quantiles and histogram of the scores in `attempts`.

    A numeric check uses its values, and any other its judge's grades. None and False are ignored,
    and one of `checks` with nothing left is omitted.
    """
    distributions_by_check = {}
    for check in checks:
        check_scores = [
            attempt.scores[check.name] for attempt in attempts if check.name in attempt.scores
        ]
        if check.numeric:
            raw_values = [check_score.value for check_score in check_scores]
        else:
            raw_values = [check_score.grade for check_score in check_scores]
        # False is a failure without a number, which differs from the value 0.
        values = [value for value in raw_values if value is not None and value is not False]
        if values:
            distributions_by_check[check.name] = compute_distribution(values)
    return distributions_by_check


def compute_majority_baselines(
    checks: Sequence[Check], attempts: Sequence[Attempt]
) -> dict[str, float]:
    """Return, for each of `checks`, the best pass rate of giving one answer to all `attempts`.

    That is the majority-class baseline over the attempts that the check scored, by check name. A
    check that no constant answer passes is omitted.
    """
    baselines_by_check = {}
    for check in checks:
        cases = [attempt.case for attempt in attempts if check.name in attempt.scores]
        answer_counts = Counter(
            answer
            for case in cases
            for answer in set(list_constant_answers(check, check.project_case(case)))
        )
        if answer_counts:
            baselines_by_check[check.name] = max(answer_counts.values()) / len(cases)
    return baselines_by_check


def _build_check_context(check: Check, attempt: Attempt) -> Context | None:
    """Return the scoring context of `attempt`, narrowed to any JSON `path` of `check`.

    Return None if the reply has no value at that path.
    """
    context = Context(attempt.case, (), attempt.reply)
    return context.project_to_path(check.path) if check.path else context


def _get_predicted_label(benchmark: Benchmark, check: LabelCheck, attempt: Attempt) -> str | None:
    """Return the label that `check` of `benchmark` reads in `attempt`, or None if there is none.

    It is extracted again unless the check's score, whose copy may be shortened, has a known one.
    """
    score = attempt.scores.get(check.name)
    if score and (score.extracted == "" or score.extracted in benchmark.labels):
        return score.extracted or None
    context = _build_check_context(check, attempt)
    if context is None:
        return None
    context.vocabulary = benchmark.label_index.get_vocabulary([attempt.case])
    context.has_label_column = benchmark.has_label_column
    try:
        return read_predicted_label(context, check).label
    except TimeoutError:
        return None


def list_label_predictions(
    benchmark: Benchmark, attempts: Sequence[Attempt]
) -> list[LabelPrediction]:
    """Return the expected and the predicted label of each of `attempts`.

    Perturbed variants and cases without an expected label are omitted. The list is empty if
    `benchmark` has no label check. The prediction is None for an error reply, `UNREADABLE_LABEL` if
    none can be extracted, and `UNKNOWN_LABEL` if it is none of the benchmark's labels. Of several
    accepted labels, the predicted one is expected, or else the first.
    """
    label_check = benchmark.label_check
    if not label_check:
        return []
    predictions = []
    for attempt_index, attempt in enumerate(attempts):
        if attempt.case.variant_of:
            continue
        accepted_labels = get_expected_labels(label_check.project_case(attempt.case))
        if not accepted_labels:
            continue
        predicted_label = _get_predicted_label(benchmark, label_check, attempt)
        if attempt.reply.error:
            predicted_label = None
        elif predicted_label is None:
            predicted_label = UNREADABLE_LABEL
        elif predicted_label not in benchmark.labels:
            predicted_label = UNKNOWN_LABEL
        expected_label = accepted_labels[0]
        if predicted_label is not None and predicted_label in accepted_labels:
            expected_label = predicted_label
        predictions.append(
            LabelPrediction(expected_label, predicted_label, attempt.case.cluster, attempt_index)
        )
    return predictions


def build_confusion_indices(
    predictions: Sequence[LabelPrediction],
) -> dict[str, dict[str, list[int]]]:
    """Return the attempt indices of `predictions`, by expected and then by predicted label.

    Predictions of None, which are error replies, are omitted.
    """
    confusion_matrix: dict[str, dict[str, list[int]]] = {}
    for prediction in predictions:
        if prediction.predicted is not None:
            row = confusion_matrix.setdefault(prediction.expected, {})
            row.setdefault(prediction.predicted, []).append(prediction.attempt_index)
    return dict(sorted(confusion_matrix.items()))


def compute_label_metrics(predictions: Sequence[LabelPrediction]) -> dict[str, dict[str, Metric]]:
    """Return the precision and the recall of each label that `predictions` expect."""
    by_predicted_label: defaultdict[str | None, list[LabelPrediction]] = defaultdict(list)
    by_expected_label: defaultdict[str, list[LabelPrediction]] = defaultdict(list)
    for prediction in predictions:
        by_predicted_label[prediction.predicted].append(prediction)
        by_expected_label[prediction.expected].append(prediction)
    return {
        label: {
            "precision": _compute_accuracy(by_predicted_label[label]),
            "recall": _compute_accuracy(by_expected_label[label]),
        }
        for label in sorted(by_expected_label)
    }


def _compute_accuracy(predictions: Sequence[LabelPrediction]) -> Metric:
    """Return the fraction of `predictions` that are correct. An error counts as incorrect."""
    return _compute_mean_metric(
        [float(prediction.expected == prediction.predicted) for prediction in predictions],
        [prediction.cluster_id for prediction in predictions],
        sum(prediction.predicted is None for prediction in predictions),
    )


def compute_field_metrics(
    checks: Sequence[Check], attempts: Sequence[Attempt]
) -> dict[str, Metric]:
    """Return, by field name, how often the replies in `attempts` match that field of the answer.

    It uses the first of `checks` that compares all fields of a JSON answer, and is empty if there
    is none. An error counts as a mismatch in every field.
    """
    field_check = next(
        (check for check in checks if isinstance(check, FieldMatchCheck | ExactMatchCheck)), None
    )
    if field_check is None:
        return {}
    values_by_field = defaultdict(list)
    cluster_ids_by_field = defaultdict(list)
    error_counts = Counter[str]()
    for attempt in attempts:
        check_score = attempt.scores.get(field_check.name)
        if not check_score:
            continue
        field_names = get_expected_fields(field_check.project_case(attempt.case))
        incorrect_fields: Collection[str] = ()
        if not check_score.value:
            context = _build_check_context(field_check, attempt)
            incorrect_fields = find_field_mismatches(context) if context else field_names
        for field_name in field_names:
            is_correct = not check_score.is_error and field_name not in incorrect_fields
            values_by_field[field_name].append(float(is_correct))
            cluster_ids_by_field[field_name].append(attempt.case.cluster)
            error_counts[field_name] += check_score.is_error
    return {
        field_name: _compute_mean_metric(
            values, cluster_ids_by_field[field_name], error_counts[field_name]
        )
        for field_name, values in values_by_field.items()
    }


def find_low_margin_cases(checks: Sequence[Check], attempts: Sequence[Attempt]) -> dict[str, float]:
    """Return, by case id and smallest first, the small margins by which a correct label leads.

    A margin is the lead in probability over the next label, as scored in `attempts` by the first
    `MarginCheck` of `checks`. Only those above 0 and below `LOW_MARGIN_THRESHOLD` are returned;
    without such a check, none.
    """
    margin_check = next((check for check in checks if isinstance(check, MarginCheck)), None)
    if margin_check is None:
        return {}
    margins_by_case = {}
    for attempt in attempts:
        if margin_check.name in attempt.scores:
            margin = attempt.scores[margin_check.name].value
            if margin and 0 < margin < LOW_MARGIN_THRESHOLD:
                margins_by_case[attempt.case.id] = margin
    return dict(sorted(margins_by_case.items(), key=itemgetter(1)))
