"""Macro-F1 and its 95% confidence interval."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from math import fsum, sqrt

from ubench_tasks.stats.intervals import compute_effective_sample_size, compute_wilson_interval

ERROR_LABEL = "\0"
"""The prediction of a case in error. It could have been any label, so it counts against all."""

type _LabelPair = tuple[str, str | None]


def compute_macro_f1(
    label_pairs: Sequence[_LabelPair], clusters: Sequence[Hashable]
) -> tuple[float, float, float]:
    """Return macro-F1 over the expected labels, and the bounds of its 95% interval.

    A label's F1 is 2J / (1 + J), where the Jaccard index J is the fraction of true positives among
    its true positives, false negatives and false positives, and so has a Wilson interval. These
    intervals are combined with MOVER. With few cases per label F1 is biased low, and averaging over
    labels does not shrink that bias, so it is added to the upper bound.

    Args:
        label_pairs: The expected and the predicted label of each case.
        clusters: The cluster id of each case.
    """
    expected_counts = Counter(expected for expected, _ in label_pairs)
    predicted_counts = Counter(predicted for _, predicted in label_pairs)
    confusion_counts = Counter(label_pairs)
    outcomes = [float(expected == predicted) for expected, predicted in label_pairs]
    case_weight = compute_effective_sample_size(outcomes, clusters) / len(label_pairs)
    f1_scores = []
    biases = []
    lower_margins = {}
    upper_margins = {}
    mistake_counts = {}
    for label, expected_count in expected_counts.items():
        hit_count = confusion_counts[label, label]
        other_error_count = predicted_counts[ERROR_LABEL] - confusion_counts[label, ERROR_LABEL]
        mistake_counts[label] = (
            expected_count + predicted_counts[label] - 2 * hit_count + other_error_count
        )
        union_size = hit_count + mistake_counts[label]
        effective_size = union_size * case_weight
        jaccard_index = hit_count / union_size
        f1_score = _convert_jaccard_to_f1(jaccard_index)
        low, high = compute_wilson_interval(jaccard_index, effective_size)
        f1_scores.append(f1_score)
        lower_margins[label] = f1_score - _convert_jaccard_to_f1(low)
        upper_margins[label] = _convert_jaccard_to_f1(high) - f1_score
        smoothed_index = (hit_count + 0.5) / (union_size + 1)
        curvature_term = 2 * smoothed_index * (1 - smoothed_index) / (1 + smoothed_index) ** 3
        biases.append(curvature_term / max(effective_size, 1))
    macro_f1 = fsum(f1_scores) / len(f1_scores)
    lower_margin = _combine_margins(lower_margins, confusion_counts, mistake_counts)
    upper_margin = _combine_margins(upper_margins, confusion_counts, mistake_counts)
    upper_bound = macro_f1 + upper_margin + fsum(biases) / len(biases)
    return macro_f1, max(macro_f1 - lower_margin, 0.0), min(upper_bound, 1.0)


def _convert_jaccard_to_f1(jaccard_index: float) -> float:
    """Return the F1 score that corresponds to `jaccard_index`."""
    return 2 * jaccard_index / (1 + jaccard_index)


def _combine_margins(
    margins: Mapping[str, float],
    confusion_counts: Mapping[_LabelPair, int],
    mistake_counts: Mapping[str, int],
) -> float:
    """Combine each label's interval half-width in `margins` into that of the mean over labels.

    One misclassification lowers the F1 of two labels, so labels that are confused are correlated.
    The correlation is estimated from `confusion_counts`, by (expected, predicted) label, and
    `mistake_counts`, each label's false positives plus false negatives.
    """
    covariances = (
        pair_count
        / sqrt(mistake_counts[expected] * mistake_counts[predicted])
        * margins[expected]
        * margins[predicted]
        for (expected, predicted), pair_count in confusion_counts.items()
        if predicted is not None and predicted != expected and predicted in margins
    )
    variance = fsum(margin * margin for margin in margins.values()) + 2 * fsum(covariances)
    return sqrt(variance) / len(margins)
