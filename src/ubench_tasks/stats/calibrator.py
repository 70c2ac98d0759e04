"""Fits a logistic calibrator of a judge's verdicts to labels, with cross-validation."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from math import fsum, log, sqrt, tanh
from typing import TYPE_CHECKING, Annotated

from ubench_tasks.json_keys import JsonKey

if TYPE_CHECKING:
    from numpy import bool_, float64, intp
    from numpy.typing import NDArray

type _FeatureMatrix = NDArray[float64]
type _BooleanVector = NDArray[bool_]

_FOLD_COUNT = 5
_CROSS_VALIDATION_ROUNDS = 5
_MIN_EXAMPLES_PER_CLASS = 10
_MIN_PROBABILITY = 1e-6


def compute_logit(probability: float) -> float:
    """Return the log-odds of `probability`, clamped so that 0 and 1 give finite values."""
    return log(max(probability, _MIN_PROBABILITY) / max(1 - probability, _MIN_PROBABILITY))


def compute_sigmoid(logit: float) -> float:
    """Return the probability whose log-odds are `logit`."""
    return (1 + tanh(logit / 2)) / 2


@dataclass(frozen=True)
class Calibrator:
    """A logistic regression on a judge's features, of which the first is the grade's logit."""

    weights: Annotated[Sequence[float], JsonKey("weights")]
    bias: Annotated[float, JsonKey("bias")]

    def predict_probability(self, features: Sequence[float]) -> float:
        """Return the logistic regression's probability that a reply with `features` passes.

        Features beyond the number of weights are ignored.
        """
        terms = (weight * feature for weight, feature in zip(self.weights, features, strict=False))
        return compute_sigmoid(self.bias + fsum(terms))


def fit_calibrator(
    features: Sequence[Sequence[float]], verdicts: Sequence[bool], labels: Sequence[bool]
) -> tuple[Calibrator | None, list[list[bool]]]:
    """Fit a calibrator that predicts `labels` from `features` better than the judge's `verdicts`.

    Returns:
        The calibrator, and its out-of-fold verdicts from each round of nested cross-validation, so
        that no example affects its own verdict. If no calibrator is better: None and `[verdicts]`.
    """
    import numpy as np

    uncalibrated = (None, [list(verdicts)])
    if not find_spec("sklearn"):
        logging.getLogger(__name__).warning("only measuring: to fit, pip install scikit-learn")
        return uncalibrated
    feature_matrix = np.array(features)
    verdict_vector = np.array(verdicts)
    label_vector = np.array(labels)
    if min(label_vector.sum(), (~label_vector).sum()) < _MIN_EXAMPLES_PER_CLASS:
        return uncalibrated
    calibrator = _select_calibrator(feature_matrix, verdict_vector, label_vector)
    if calibrator is None:
        return uncalibrated
    verdicts_by_round = []
    for seed in range(_CROSS_VALIDATION_ROUNDS):
        held_out_verdicts = verdict_vector.copy()
        for train_indices, test_indices in _split_folds(label_vector, seed):
            fold_calibrator = _select_calibrator(
                feature_matrix[train_indices],
                verdict_vector[train_indices],
                label_vector[train_indices],
            )
            if fold_calibrator is not None:
                held_out_verdicts[test_indices] = _predict_verdicts(
                    fold_calibrator, feature_matrix[test_indices]
                )
        verdicts_by_round.append(held_out_verdicts.tolist())
    calibrated_accuracy = np.mean(np.array(verdicts_by_round) == label_vector)
    if calibrated_accuracy > np.mean(verdict_vector == label_vector):
        return calibrator, verdicts_by_round
    return uncalibrated


def _select_calibrator(
    features: _FeatureMatrix, verdicts: _BooleanVector, labels: _BooleanVector
) -> Calibrator | None:
    """Return the better of a regression on the first feature and one on all `features`.

    Both are logistic regressions that predict `labels`, and the better is refitted on all rows.
    Return None unless its cross-validated accuracy exceeds that of the judge's raw `verdicts` by at
    least one standard error.
    """
    best_calibrator = None
    best_gain = 0
    for feature_count in dict.fromkeys([1, features.shape[1]]):
        held_out_verdicts = verdicts.copy()
        for train_indices, test_indices in _split_folds(labels, seed=0):
            fold_calibrator = _fit_logistic_regression(
                features[train_indices, :feature_count], labels[train_indices]
            )
            held_out_verdicts[test_indices] = _predict_verdicts(
                fold_calibrator, features[test_indices]
            )
        gain = int((held_out_verdicts == labels).sum() - (verdicts == labels).sum())
        changed_count = (held_out_verdicts != verdicts).sum()
        if gain > best_gain and gain >= sqrt(changed_count):
            best_calibrator = _fit_logistic_regression(features[:, :feature_count], labels)
            best_gain = gain
    return best_calibrator


def _split_folds(
    labels: _BooleanVector, seed: int
) -> Iterator[tuple[NDArray[intp], NDArray[intp]]]:
    """Yield the training and test indices of each fold, stratified by `labels`."""
    from sklearn.model_selection import StratifiedKFold

    yield from StratifiedKFold(_FOLD_COUNT, shuffle=True, random_state=seed).split(labels, labels)


def _predict_verdicts(calibrator: Calibrator, features: _FeatureMatrix) -> list[bool]:
    """Return, for each row of `features`, whether `calibrator` gives at least 0.5 for a pass."""
    return [calibrator.predict_probability(feature_row) >= 0.5 for feature_row in features]


def _fit_logistic_regression(features: _FeatureMatrix, labels: _BooleanVector) -> Calibrator:
    """Fit `labels` on standardized `features`, and return the weights in the original units."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(features)
    regression = LogisticRegression().fit(scaler.transform(features), labels)
    weights = regression.coef_[0] / scaler.scale_
    return Calibrator(weights.tolist(), float(regression.intercept_[0] - weights @ scaler.mean_))
