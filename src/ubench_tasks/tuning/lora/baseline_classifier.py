"""A logistic regression on sentence embeddings: the baseline for a tuned model's labels."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from numpy.typing import NDArray

from ubench_tasks.checks.embeddings import DEFAULT_EMBEDDING_MODEL, embed_texts, load_encoder
from ubench_tasks.checks.labels import LabelCheck, get_expected_labels
from ubench_tasks.json_keys import JsonKey
from ubench_tasks.records import Case, Result
from ubench_tasks.stats.paired_tests import (
    compute_two_sided_p_value,
    count_cluster_changes,
    encode_clusters,
    is_significant_change,
)
from ubench_tasks.tuning.splits import Split

if TYPE_CHECKING:
    from sklearn.linear_model import LogisticRegression

type _Embeddings = NDArray[np.floating]
type _Winner = Literal["classifier", "tuned model", "neither"]

_REGULARIZATION_STRENGTHS = (1, 0.1, 0.01)
_MAX_ITERATIONS = 1000


@dataclass(frozen=True)
class ClassifierScores:
    """Whether the classifier predicts the label that `check_name` expects, by test case id."""

    check_name: str
    is_correct_by_id: Mapping[str, bool]


@dataclass(frozen=True)
class ClassifierComparison:
    """The accuracies of the classifier and of the tuned model on the same test cases."""

    benchmark_name: Annotated[str, JsonKey("benchmark")]
    check_name: Annotated[str, JsonKey("check")]
    case_count: Annotated[int, JsonKey("cases")]
    classifier_accuracy: Annotated[float, JsonKey("classifier")]
    tuned_accuracy: Annotated[float, JsonKey("tuned")]
    p_value: Annotated[float, JsonKey("p")]
    winner: Annotated[_Winner, JsonKey("ahead")]
    """The winner is "neither" if the difference is not significant."""


def evaluate_baseline_classifiers(splits: Sequence[Split]) -> dict[str, ClassifierScores]:
    """Fit logistic regressions on sentence embeddings; return which test cases they get right.

    Each of `splits` has one benchmark's training, validation and test cases. The result is by
    benchmark name, and omits one without a `label` check or with fewer than two training labels.
    Benchmarks with the same system prompt share one classifier.
    """
    tasks_by_prompt: defaultdict[str, list[tuple[Split, LabelCheck]]] = defaultdict(list)
    for split in splits:
        label_checks = [check for check in split.benchmark.checks if type(check) is LabelCheck]
        if label_checks:
            tasks_by_prompt[split.benchmark.system].append((split, label_checks[0]))
    scores_by_benchmark = {}
    for task in tasks_by_prompt.values():
        training_cases = [
            check.project_case(case) for split, check in task for case in split.training_cases
        ]
        training_cases = [case for case in training_cases if get_expected_labels(case)]
        if len(set(_list_labels(training_cases))) < 2:
            continue
        validation_cases = [
            check.project_case(case) for split, check in task for case in split.validation.cases
        ]
        classifier = _fit_classifier(training_cases, validation_cases)
        for split, check in task:
            test_cases = [check.project_case(case) for case in split.benchmark.cases]
            case_scores = _score_predictions(classifier, test_cases, _embed_cases(test_cases))
            is_correct_by_id = {
                case.id: is_correct
                for case, is_correct in zip(test_cases, case_scores, strict=True)
            }
            scores_by_benchmark[split.benchmark.name] = ClassifierScores(
                check.name, is_correct_by_id
            )
    return scores_by_benchmark


def _embed_cases(cases: Sequence[Case]) -> _Embeddings:
    """Return a sentence embedding of the input of each of `cases`."""
    embeddings: _Embeddings = embed_texts(
        load_encoder(DEFAULT_EMBEDDING_MODEL), [case.deduplication_text for case in cases]
    )
    return embeddings


def _fit_classifier(
    training_cases: Sequence[Case], validation_cases: Sequence[Case]
) -> LogisticRegression:
    """Return a logistic regression from embeddings to labels, fitted on both sets of cases.

    Its regularization is the one that does best on `validation_cases` when fitted on
    `training_cases` alone.
    """
    from sklearn.linear_model import LogisticRegression

    training_embeddings = _embed_cases(training_cases)
    validation_embeddings = _embed_cases(validation_cases)
    training_labels = _list_labels(training_cases)
    classifiers = [
        LogisticRegression(alpha=strength, max_iter=_MAX_ITERATIONS).fit(
            training_embeddings, training_labels
        )
        for strength in _REGULARIZATION_STRENGTHS
    ]
    best_classifier = max(
        classifiers,
        key=lambda model: sum(_score_predictions(model, validation_cases, validation_embeddings)),
    )
    all_embeddings = np.vstack([training_embeddings, validation_embeddings])
    return best_classifier.fit(all_embeddings, training_labels + _list_labels(validation_cases))


def _list_labels(cases: Sequence[Case]) -> list[str]:
    """Return the first expected label of each of `cases`."""
    return [get_expected_labels(case)[0] for case in cases]


def _score_predictions(
    classifier: LogisticRegression, cases: Sequence[Case], embeddings: _Embeddings
) -> list[bool]:
    """Return whether `classifier` gives each of `cases` an expected label, from `embeddings`."""
    return [
        predicted_label in get_expected_labels(case)
        for case, predicted_label in zip(cases, classifier.predict(embeddings), strict=True)
    ]


def compare_with_classifier(
    classifier_scores: ClassifierScores, tuned_result: Result
) -> ClassifierComparison:
    """Compare the accuracy of an embedding classifier with the tuned model's on the same cases.

    `classifier_scores` and `tuned_result` have the per-case outcomes. Return both accuracies, the
    p-value of a paired sign test, and the winner: "tuned model", "classifier", or "neither" if not
    significant. An error counts as wrong, and perturbed variants of cases are ignored.
    """
    check_name = classifier_scores.check_name
    attempts = [
        attempt
        for attempt in tuned_result.attempts
        if check_name in attempt.scores and not attempt.case.variant_of
    ]
    classifier_values = [classifier_scores.is_correct_by_id[item.case.id] for item in attempts]
    tuned_values = [attempt.scores[check_name].value is True for attempt in attempts]
    cluster_indices = encode_clusters(attempt.case.cluster for attempt in attempts)
    differences = np.subtract(tuned_values, classifier_values, dtype=int)
    worse_count, better_count = count_cluster_changes(differences, cluster_indices)
    accuracy_gain = fmean(tuned_values) - fmean(classifier_values)
    winner: _Winner = "neither"
    if is_significant_change(worse_count, better_count, accuracy_gain):
        winner = "tuned model" if accuracy_gain > 0 else "classifier"
    return ClassifierComparison(
        benchmark_name=tuned_result.name,
        check_name=check_name,
        case_count=len({attempt.case.id for attempt in attempts}),
        classifier_accuracy=fmean(classifier_values),
        tuned_accuracy=fmean(tuned_values),
        p_value=compute_two_sided_p_value(worse_count, better_count),
        winner=winner,
    )
