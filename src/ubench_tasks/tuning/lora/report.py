"""The sections of the report and the JSON keys that are specific to `ubench tune`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ubench_tasks.formatting import format_count
from ubench_tasks.records import Verdict
from ubench_tasks.records.serialization import serialize, serialize_record
from ubench_tasks.reports.document import Block, Cell, Span, Table, make_heading, make_verdict_span
from ubench_tasks.stats.paired_tests import ALPHA, compute_sign_test_p_value, count_cluster_changes
from ubench_tasks.tuning.lora.baseline_classifier import ClassifierComparison
from ubench_tasks.tuning.lora.state import CurvePoint, TrainingRound
from ubench_tasks.tuning.strategy import StrategyReport

_PLOT_WIDTH = 40
_MIN_VALIDATION_CLUSTERS = 20
_REPORTED_ROUND_KEYS = ("number", "cases", "loss", "score", "verdict", "run_id", "failing")


@dataclass(frozen=True)
class TrainingSummary:
    """What the training loop did."""

    stop_reason: str
    rounds: Sequence[TrainingRound]
    best_round: TrainingRound
    learning_curve: Sequence[CurvePoint]


def build_lora_report(
    summary: TrainingSummary,
    comparisons: Sequence[ClassifierComparison],
    adapter_directory: Path,
    job_verdict: Verdict,
) -> StrategyReport:
    """Return the report sections and JSON keys of `ubench tune`, with `job_verdict` as the verdict.

    They describe the training in `summary`, its `comparisons` with an embedding classifier, and the
    `adapter_directory`.
    """
    data_assessment = _assess_data_sufficiency(summary)
    warnings = []
    if summary.best_round.score <= summary.rounds[0].score:
        warnings.append("No round did better than the base model on the validation cases.")
    return StrategyReport(
        title="Rounds",
        stop_reason=summary.stop_reason,
        search_parts=[
            _build_round_table(summary),
            make_heading("Were there enough examples?", Span(f" {data_assessment}")),
            _build_curve_table(summary.learning_curve),
        ],
        comparison_parts=list(_iter_classifier_parts(comparisons)),
        warnings=warnings,
        change_name="adapter",
        verdict=job_verdict,
        conclusion=f"The adapter is in {adapter_directory}",
        json_fields={
            "yardsticks": serialize(comparisons),
            "adapter": str(adapter_directory),
            "stopped": summary.stop_reason,
            "best_round": summary.best_round.number,
            "rounds": [
                {key: round_json[key] for key in _REPORTED_ROUND_KEYS}
                for round_json in serialize(summary.rounds)
            ],
            "learning_curve": [
                serialize_record(point, exclude=["merits"]) for point in summary.learning_curve
            ],
            "enough_examples": data_assessment,
        },
    )


def _assess_data_sufficiency(summary: TrainingSummary) -> str:
    """Return a sentence on whether there were enough training cases, judged from `summary`.

    It is "No" with fewer than 20 independent validation cases, "Yes" if their gates pass, and
    "Unknown" without a learning curve. Otherwise a sign test between training on half and on all of
    the cases decides whether more would likely help.
    """
    half_point, full_point = summary.learning_curve[-2:]
    cluster_count = len(full_point.cluster_scores)
    if cluster_count < _MIN_VALIDATION_CLUSTERS:
        return f"No: {cluster_count} validation cases are too few even to tell a good round."
    if summary.best_round.verdict == "pass":
        return "Yes, as far as the validation cases tell: their gates pass."
    if not half_point.case_count:
        return "Unknown, as no time was left for the learning curve, or it was turned off."
    differences = np.subtract(full_point.cluster_scores, half_point.cluster_scores)
    worse_count, better_count = count_cluster_changes(differences, np.arange(cluster_count))
    score_gain = 100 * (full_point.score - half_point.score)
    effect = (
        f"doubling the cases moved the score by {score_gain:+.1f} points "
        f"({format_count(better_count, 'origin')} better, {worse_count} worse)"
    )
    if compute_sign_test_p_value(better_count, worse_count) < ALPHA:
        return f"No: {effect}, so more would likely help."
    return f"No sign that more of the same would help: {effect}, which may be chance."


def _build_round_table(summary: TrainingSummary) -> Table:
    """Return a table of each training round's case count, loss, validation score and verdict.

    The best round of `summary` is marked "(kept)".
    """
    rows: list[list[Cell]] = []
    for training_round in summary.rounds:
        kept_suffix = " (kept)" if training_round is summary.best_round else ""
        mean_loss = training_round.mean_loss
        rows.append(
            [
                f"{training_round.number}{kept_suffix}",
                training_round.case_count,
                "" if mean_loss is None else f"{mean_loss:.3f}",
                f"{training_round.score:.1%}",
                make_verdict_span(training_round.verdict),
            ]
        )
    return Table(["round", "training cases", "loss", "validation score", "gates"], rows)


def _build_curve_table(learning_curve: Sequence[CurvePoint]) -> Table:
    """Return `learning_curve` as a table with a bar chart."""
    rows: list[list[Cell]] = [
        [point.case_count, f"{point.score:.1%}", "█" * round(point.score * _PLOT_WIDTH)]
        for point in learning_curve
    ]
    return Table(["training cases", "validation score", ""], rows)


def _iter_classifier_parts(comparisons: Sequence[ClassifierComparison]) -> Iterator[Block]:
    """Yield a heading and a table that compare the tuned model with an embedding classifier.

    Each of `comparisons` is a row with both accuracies, the p-value and the winner. Yield nothing
    if there are none.
    """
    if not comparisons:
        return
    rows: list[list[Cell]] = [
        [
            comparison.benchmark_name,
            comparison.check_name,
            comparison.case_count,
            f"{comparison.classifier_accuracy:.1%}",
            f"{comparison.tuned_accuracy:.1%}",
            f"{comparison.p_value:.2g}",
            comparison.winner,
        ]
        for comparison in comparisons
    ]
    yield make_heading("Against a classifier", Span(" logistic regression on embeddings", "dim"))
    yield Table(["benchmark", "check", "cases", "classifier", "tuned model", "p", "ahead"], rows)
